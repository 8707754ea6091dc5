//! What each run ran on, and how fast.

use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;

use super::plot::icon;
use super::reported_run::{ReportedRun, is_random, local_model};
use super::units::{bytes, duration, rate};
use crate::backends::LaunchSettings;
use crate::records::run::{Launch, ModelRecord};

#[derive(Serialize)]
pub struct RunDetails {
    icon: String,
    name: String,
    title: String,
    random_weights: bool,
    /// The run's last launch did not reach its end.
    unfinished: bool,
    trials: String,
    /// The tokens computed in a second. A server does not say what it computed.
    speed: Option<String>,
    /// Only a served run has the tokens requested in a second.
    requested_speed: Option<String>,
    time: Option<String>,
    weights: Option<String>,
    machine: Option<String>,
    /// The settings that are needed to repeat the run.
    record: Vec<(&'static str, String)>,
}

impl RunDetails {
    pub fn new(reported: &ReportedRun) -> Self {
        let (run, launches) = (reported.run, &reported.run.manifest.launches);
        let total =
            |count: fn(&Launch) -> u64| launches.iter().map(count).fold(0, u64::saturating_add);
        let computed = total(|launch| launch.usage.tokens_computed);
        let requested = total(|launch| launch.usage.tokens_requested);
        // A resume that found nothing left to do says nothing about speed.
        let busy = || launches.iter().filter(|launch| launch.usage.tokens_requested > 0);
        let seconds = busy().filter_map(|launch| launch.seconds).sum::<f64>();
        let machine = busy().map(machine).unique().join("; ");

        let mut record = model(&run.manifest.model);
        let budget = run.manifest.model.thinking().map(|own| own.reasoning_tokens);
        let budget = budget.map(|tokens| format!("On, within {tokens} tokens"));
        record.push(("Thinking", budget.unwrap_or_else(|| served_thinking(launches))));
        record.push(("Seed", run.manifest.seed.to_string()));
        let counts = [("Tokens computed", computed), ("Tokens requested", requested)];
        let counts = counts.into_iter().filter(|(_, count)| *count > 0);
        record.extend(counts.map(|(name, count)| (name, HumanCount(count).to_string())));
        let versions = launches.iter().map(|launch| &launch.corvid_version).unique().join(", ");
        record.extend([("Machine", machine.clone()), ("Corvid", versions)]);
        record.retain(|(_, value)| !value.is_empty());
        Self {
            icon: icon(reported.series),
            name: reported.name.clone(),
            title: reported.title.clone(),
            random_weights: is_random(run),
            unfinished: launches.last().is_some_and(|launch| launch.seconds.is_none()),
            trials: HumanCount(run.trials.values().map(Vec::len).sum::<usize>() as u64).to_string(),
            speed: (computed > 0 && seconds > 0.0).then(|| rate(computed as f64 / seconds)),
            requested_speed: (computed == 0 && requested > 0 && seconds > 0.0)
                .then(|| rate(requested as f64 / seconds)),
            time: (seconds > 0.0).then(|| duration(seconds)),
            weights: local_model(run).map(|model| bytes(model.weight_bytes)),
            machine: (!machine.is_empty()).then_some(machine),
            record,
        }
    }
}

fn model(subject: &ModelRecord) -> Vec<(&'static str, String)> {
    match subject {
        ModelRecord::Local(model) => vec![
            ("Family", model.family.clone()),
            ("Parameters", HumanCount(model.parameters as u64).to_string()),
            ("Precision", format!("{}, stored as {}", model.precision, model.stored_precision)),
            ("KV cache", model.kv_precision.clone()),
            ("Revision", model.revision.clone().unwrap_or_default()),
            ("SHA-256", model.sha256.clone()),
            ("Adapter's SHA-256", model.adapter.iter().map(|adapter| &adapter.sha256).join("")),
            ("Chat format", model.chat_format.clone()),
        ],
        ModelRecord::Served { reasoning_tokens, .. } => {
            vec![("Answers", format!("From a server, with {reasoning_tokens} reasoning tokens"))]
        }
        ModelRecord::Recorded { .. } => {
            vec![("Answers", "Recorded elsewhere, and graded here".into())]
        }
    }
}

/// The text is empty unless a served model thought, or was asked not to.
fn served_thinking(launches: &[Launch]) -> String {
    let served = launches.iter().filter_map(|launch| match &launch.settings {
        LaunchSettings::Served(server) => Some(server),
        LaunchSettings::Local(_) => None,
    });
    let traces = served.clone().filter_map(|server| server.replies_with_trace);
    match traces.fold(0, u64::saturating_add) {
        0 if served.clone().all(|server| server.thinking_switches.is_empty()) => String::new(),
        0 => "Asked to be off, and seen in no reply".into(),
        traces => format!("Seen in {} replies", HumanCount(traces)),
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
