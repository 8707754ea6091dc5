//! Times the sides alternately on a part of their items, so that a slow minute hits them alike.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use corvid_tasks::stats::quantile;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::worker::first_episodes;
use crate::backends::LocalSpec;
use crate::context::JobContext;
use crate::jobs::episodes::EpisodeWorkload;
use crate::jobs::items::ItemSpec;
use crate::jobs::worker::{WorkerSpec, delegate};
use crate::records::comparison::Side;
use crate::records::run::{SavedEpisodes, Shard};
use crate::records::speed::BUSY_SPREAD;

/// A round takes one episode in this many, but enough of them to fill a batch.
const EPISODES_PER_TIMED: usize = 16;
const FEWEST_EPISODES: usize = 8;

/// Sets each side's speed, and its speed-up with the range of the rounds.
pub fn time_alternately(plan: &Plan, sides: &mut [Side], context: &JobContext) -> Result<()> {
    let episodes = BTreeMap::from_iter(plan.samples.iter().map(|(task, sample)| {
        let all = sample.look.episodes;
        (task.clone(), all.div_ceil(EPISODES_PER_TIMED).max(FEWEST_EPISODES).min(all))
    }));
    let (rounds, mut speeds) = (plan.spec.timing_rounds, vec![Vec::new(); sides.len()]);
    for round in 1..=rounds {
        context.monitor.info(format!("timing the sides, round {round} of {rounds}"));
        let mut order = Vec::from_iter(plan.sides.iter().zip(&mut speeds));
        // Going back and forth cancels a steady drift, such as that of a machine that warms up.
        if round % 2 == 0 {
            order.reverse();
        }
        for (side, speeds) in order {
            let (model, items) = (side.model.clone(), plan.spec.items.clone());
            speeds.push(delegate(
                &TimingWorker { model, items, episodes: episodes.clone() },
                context,
            )?);
        }
    }
    if speeds.iter().any(|own| own.is_empty() || own.contains(&0.0)) {
        return Ok(());
    }
    for (side, own) in sides.iter_mut().zip(&speeds) {
        let ratios = Vec::from_iter(own.iter().zip(&speeds[0]).map(|(own, base)| own / base));
        let [low, median, high] = [0.0, 0.5, 1.0].map(|share| quantile(&ratios, share));
        side.tokens_per_s = Some(quantile(own, 0.5));
        (side.speed_up, side.speed_up_range) = (Some(median), (rounds > 1).then_some([low, high]));
        if high - low > BUSY_SPREAD * median {
            context.monitor.warn(format!(
                "the speed-up of {} went from {low:.2} to {high:.2}, so the machine was probably busy; stop other programs, and run the same command to time it again",
                side.label
            ));
        }
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct TimingWorker {
    model: LocalSpec,
    items: ItemSpec,
    episodes: BTreeMap<String, usize>,
}

impl WorkerSpec for TimingWorker {
    const SUBCOMMAND: &str = "timing-worker";

    /// The tokens computed a second.
    type Output = f64;

    fn work(&self, context: &JobContext) -> Result<f64> {
        let tasks = first_episodes(&self.items, &self.episodes, context)?;
        let (mut model, saved) = (self.model.load(context)?, SavedEpisodes::new());
        let discard = |_: &_, _| Ok(());
        let mut workload =
            EpisodeWorkload::new(tasks, Shard::WHOLE, &saved, &context.monitor, discard);
        let clock = Instant::now();
        let usage = model.answer(&mut workload)?;
        Ok(usage.tokens_computed as f64 / clock.elapsed().as_secs_f64())
    }
}
