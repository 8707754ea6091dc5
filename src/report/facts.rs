//! What each run ran on, and how fast.

use indicatif::HumanCount;
use serde::Serialize;

use super::entrant::{Entrant, is_random, local_model};
use super::plot::distinct;
use crate::run::{Launch, LaunchSettings, Subject};

#[derive(Serialize)]
pub struct Facts {
    icon: String,
    name: String,
    title: String,
    random_weights: bool,
    /// Its last launch did not reach its end.
    unfinished: bool,
    trials: String,
    /// Tokens computed a second. A server does not say what it computed.
    speed: Option<String>,
    time: Option<String>,
    weights: Option<String>,
    machine: Option<String>,
    /// Enough to repeat it.
    record: Vec<(&'static str, String)>,
}

impl Facts {
    pub fn new(entrant: &Entrant) -> Self {
        let (run, launches) = (entrant.run, &entrant.run.manifest.launches);
        let total =
            |count: fn(&Launch) -> u64| launches.iter().map(count).fold(0, u64::saturating_add);
        let computed = total(|launch| launch.usage.tokens_computed);
        let requested = total(|launch| launch.usage.tokens_requested);
        // A resume that found nothing left to do says nothing about speed.
        let busy = || launches.iter().filter(|launch| launch.usage.tokens_requested > 0);
        let seconds = busy().filter_map(|launch| launch.seconds).sum::<f64>();
        let machine = distinct(busy().map(machine)).join("; ");

        let mut record = model(&run.manifest.model);
        record.push(("Seed", run.manifest.seed.to_string()));
        let counts = [("Tokens computed", computed), ("Tokens requested", requested)];
        let counts = counts.into_iter().filter(|(_, count)| *count > 0);
        record.extend(counts.map(|(name, count)| (name, HumanCount(count).to_string())));
        let versions = distinct(launches.iter().map(|launch| launch.corvid_version.as_str()));
        record.extend([("Machine", machine.clone()), ("Corvid", versions.join(", "))]);
        record.retain(|(_, value)| !value.is_empty());
        Self {
            icon: entrant.look.icon(),
            name: entrant.name.clone(),
            title: entrant.title.clone(),
            random_weights: is_random(run),
            unfinished: launches.last().is_some_and(|launch| launch.seconds.is_none()),
            trials: HumanCount(run.trials.values().map(Vec::len).sum::<usize>() as u64).to_string(),
            speed: (computed > 0 && seconds > 0.0).then(|| rate(computed as f64 / seconds)),
            time: (seconds > 0.0).then(|| duration(seconds)),
            weights: local_model(run).map(|model| bytes(model.weight_bytes)),
            machine: (!machine.is_empty()).then_some(machine),
            record,
        }
    }
}

fn model(subject: &Subject) -> Vec<(&'static str, String)> {
    match subject {
        Subject::Local(model) => vec![
            ("Family", model.family.clone()),
            ("Parameters", HumanCount(model.parameters as u64).to_string()),
            ("Precision", format!("{}, stored as {}", model.precision, model.stored_precision)),
            ("Revision", model.revision.clone().unwrap_or_default()),
            ("SHA-256", model.sha256.clone()),
            ("Chat format", model.chat_format.clone()),
        ],
        Subject::Served { reasoning_tokens, .. } => {
            vec![("Answers", format!("From a server, with {reasoning_tokens} reasoning tokens"))]
        }
        Subject::Recorded { .. } => vec![("Answers", "Recorded elsewhere, and graded here".into())],
    }
}

/// A server's address stays out, since the page is made to be shared.
fn machine(Launch { settings, machine, .. }: &Launch) -> String {
    match settings {
        LaunchSettings::Served(server) => format!("a server, {} at a time", server.concurrency),
        LaunchSettings::Local(own) if own.device == "cpu" => {
            format!("{}, {} threads, {} kernels", machine.cpu, own.threads, own.kernels)
        }
        LaunchSettings::Local(own) => format!("{}, {} kernels", own.device, own.kernels),
    }
}

pub fn rate(tokens_per_s: f64) -> String {
    match tokens_per_s {
        ..100.0 => format!("{tokens_per_s:.1}"),
        _ => HumanCount(tokens_per_s.round() as u64).to_string(),
    }
}

pub const MIB: f64 = (1 << 20) as f64;
pub const GIB: f64 = (1 << 30) as f64;

pub fn bytes(count: usize) -> String {
    match count as f64 {
        count @ GIB.. => format!("{:.2} GiB", count / GIB),
        count if count < 10.0 * MIB => format!("{:.2} MiB", count / MIB),
        count => format!("{:.0} MiB", count / MIB),
    }
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..100.0 => format!("{seconds:.1} s"),
        ..6000.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}
