//! Runs each side in turn, into a run folder of its own, until the comparison is made.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use anyhow::Result;
use corvid_models::Head;
use itertools::Itertools;

use super::analysis::{self, Rules};
use super::cache::StateCache;
use super::divergence::KlSamples;
use super::plan::{Plan, PlannedSide};
use super::text::ScoredText;
use super::timing::time_alternately;
use super::worker::{CachedStates, SideWorker};
use crate::backends::{LaunchSettings, LocalSpec};
use crate::context::JobContext;
use crate::jobs::cache::CacheKey;
use crate::jobs::model_record::Fingerprint;
use crate::jobs::worker::delegate;
use crate::records::comparison::{Comparison, PositionBand, Support};
use crate::records::run::SavedRun;

/// The number of episodes to answer of each task.
type Episodes = BTreeMap<String, usize>;

pub fn run(
    mut plan: Plan,
    margin: f64,
    context: &JobContext,
) -> Result<(Comparison, Vec<SavedRun>)> {
    let first_look = plan.samples.iter().map(|(task, own)| (task.clone(), own.look.episodes));
    let first_look = Episodes::from_iter(first_look);
    let mut states = Vec::new();
    while let Some(side) = plan.sides.get(states.len()) {
        let base = Some(plan.sides[0].name.clone());
        states.push(delegate(&SideWorker { base, ..worker(&plan, side, &first_look) }, context)?);
        if states.len() == 1 {
            plan.sides.extend(noise_floor(&plan)?);
        }
    }
    let (mut comparison, runs) = loop {
        let (comparison, runs) = analyse(&plan, margin)?;
        let episodes = next_looks(&mut plan, &comparison, &runs[0], context);
        if episodes.is_empty() {
            break (comparison, runs);
        }
        for side in &plan.sides {
            delegate(&worker(&plan, side, &episodes), context)?;
        }
    };
    comparison.notes.splice(..0, plan.notes.drain(..));
    for ((side, planned), own) in comparison.sides.iter_mut().zip(&plan.sides).zip(&states) {
        (side.run, side.text) =
            (planned.name.clone().into(), own.text.as_ref().map(|text| text.score));
    }
    add_divergence(&plan, &mut comparison, &states, context)?;
    time_alternately(&plan, &mut comparison.sides, context)?;
    // The last two steps read the models again, and no worker checked them there.
    let distinct = plan.sides.iter().unique_by(|side| (&side.model.name, &side.model.load.adapter));
    for PlannedSide { model, hashes, .. } in distinct {
        hashes
            .check_model(&model.name, &Fingerprint::of(&model.open(context)?, model.threads())?)?;
    }
    Ok((comparison, runs))
}

fn worker(plan: &Plan, side: &PlannedSide, episodes: &Episodes) -> SideWorker {
    SideWorker {
        folder: plan.folder.into(),
        name: side.name.clone(),
        model: side.model.clone(),
        items: plan.spec.items.clone(),
        episodes: episodes.clone(),
        base: None,
        text: plan.spec.text.clone(),
        kl_tokens: plan.spec.kl_tokens,
        hashes: side.hashes.clone(),
    }
}

/// Returns the base at another batch size. A GPU's last bits depend on the batch, so there even
/// the base differs from itself.
fn noise_floor(plan: &Plan) -> Result<Option<PlannedSide>> {
    let base = &plan.sides[0];
    let launch = SavedRun::manifest_of(&plan.folder.join(&base.name))?.launches.pop();
    let Some(LaunchSettings::Local(settings)) = launch.map(|launch| launch.settings) else {
        return Ok(None);
    };
    let mut model = base.model.clone();
    model.runtime.batch_tokens =
        NonZeroUsize::new(settings.batch_tokens / 3).or(NonZeroUsize::new(3));
    let is_wanted = plan.spec.noise_floor || !settings.device.starts_with("cpu");
    Ok(is_wanted.then(|| PlannedSide {
        name: format!("{}-noise", base.name),
        model,
        ..base.clone()
    }))
}

/// Only the present looks count, though a folder may hold more from an earlier call.
fn analyse(plan: &Plan, margin: f64) -> Result<(Comparison, Vec<SavedRun>)> {
    let mut runs = Vec::new();
    for side in &plan.sides {
        let mut run = SavedRun::read(&plan.folder.join(&side.name))?;
        run.manifest.tasks.retain(|task, _| plan.samples.contains_key(task));
        run.trials.retain(|task, trials| {
            let episodes = plan.samples.get(task).map_or(0, |sample| sample.look.episodes);
            trials.retain(|trial| trial.episode < episodes);
            !trials.is_empty()
        });
        runs.push(run);
    }
    let samples = plan.samples.iter().filter(|_| plan.spec.until_decided);
    let looks = samples.map(|(task, sample)| (task.clone(), sample.look)).collect();
    Ok((analysis::compare(&runs, &Rules { margin, looks })?, runs))
}

/// Enlarges the sample of each task that is undecided and has more to give.
fn next_looks(
    plan: &mut Plan,
    comparison: &Comparison,
    base: &SavedRun,
    context: &JobContext,
) -> Episodes {
    let mut episodes = Episodes::new();
    for (task, sample) in &mut plan.samples {
        let last = base.trials.get(task).and_then(|trials| trials.last());
        let has_more = last.is_some_and(|trial| trial.episode + 1 == sample.look.episodes);
        let next = sample.look.next(sample.budget);
        if let Some(next) = next.filter(|_| has_more && !comparison.is_decided(task)) {
            context.monitor.info(format!(
                "{task} is undecided after {} episodes; going on to {}",
                sample.look.episodes, next.episodes
            ));
            sample.look = next;
            episodes.insert(task.clone(), next.episodes);
        }
    }
    episodes
}

/// Turns the sides' hidden states into the KL over the vocabulary, with only two output layers in
/// memory.
fn add_divergence(
    plan: &Plan,
    comparison: &mut Comparison,
    states: &[CachedStates],
    context: &JobContext,
) -> Result<()> {
    let placement = plan.sides[0].model.placement(&context.monitor)?;
    let head = |model: &LocalSpec| -> Result<Head> {
        model.open(context)?.load_head(model.precision, &placement)
    };
    let (cache, base, base_head) =
        (StateCache::of(plan.folder), &states[0], head(&plan.sides[0].model)?);
    for (index, (side, own)) in plan.sides.iter().zip(states).enumerate().skip(1) {
        let (head, label) = (head(&side.model)?, comparison.sides[index].label.clone());
        let mut kl_on = |what: &str, [base_key, key]: [CacheKey; 2]| -> Result<KlSamples> {
            let base = cache.states(base_key, base_head.hidden_size)?;
            let own = cache.states(key, head.hidden_size)?;
            if base.shared_with(&own).count() == base.len()
                && head.vocabulary == base_head.vocabulary
            {
                let sides = [(&base_head, &base), (&head, &own)];
                return KlSamples::over_vocabulary(sides, &placement.threads, &context.monitor);
            }
            comparison.notes.push(format!(
                "{label} has no KL over the vocabulary on {what}, since its tokens there are not the base's, or its logits are not finite."
            ));
            Ok(KlSamples::default())
        };
        // Transcripts hold no traces, so they cannot show what thinking changes.
        let [base_thinking, thinking] = [&plan.sides[0], side].map(|own| own.model.thinking);
        let tasks = base.tasks.iter().zip(own.tasks.values()).filter(|_| thinking == base_thinking);
        let by_task =
            tasks.map(|((task, &base), &own)| Ok((task.clone(), kl_on(task, [base, own])?)));
        let by_task = by_task.collect::<Result<_>>()?;
        let texts = base.text.as_ref().zip(own.text.as_ref());
        let on_text = texts.map(|(base, own)| by_position([base, own], &mut kl_on)).transpose()?;
        if thinking.is_some() && thinking == base_thinking {
            comparison
                .notes
                .push(format!("The KL of {label} is on the base's answers without their traces."));
        }
        analysis::use_vocabulary_kl(comparison, index, by_task);
        let side = &mut comparison.sides[index];
        if let Some((text, bands)) = side.text.as_mut().zip(on_text) {
            text.divergence = bands.last().map(|band| band.divergence);
            side.kl_by_position = bands;
        }
    }
    Ok(())
}

/// Returns the divergence in the bands of the text's windows, the last of which is the scored half.
/// Where that has none, no band has.
fn by_position(
    [base, own]: [&ScoredText; 2],
    mut kl_on: impl FnMut(&str, [CacheKey; 2]) -> Result<KlSamples>,
) -> Result<Vec<PositionBand>> {
    let mut bands = Vec::new();
    for ((positions, base_key), (_, key)) in base.bands.iter().rev().zip(own.bands.iter().rev()) {
        let (first, last) = (positions.start, positions.end - 1);
        let what = match bands.len() {
            0 => "the text".into(),
            _ => format!("the text's positions {first} to {last}"),
        };
        match kl_on(&what, [*base_key, *key])?.divergence(Support::Vocabulary) {
            Some(divergence) => bands.insert(0, PositionBand { first, last, divergence }),
            None if bands.is_empty() => break,
            None => {}
        }
    }
    Ok(bands)
}
