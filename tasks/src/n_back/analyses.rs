//! The paper's tests of the blocks' d', and what a reader of the scores should know.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::block::Kind;
use super::scores::{self, DEMONSTRATIONS, INVALID, Key, LURES, Tally, WRONG_LABEL};
use super::stimuli::Rule;
use super::variant::{Manipulation, Variant};
use super::{PAPERS_N, figures};
use crate::stats::{self, ALPHA, Estimate, KruskalWallis, MannWhitney, SignedRank};
use crate::{Findings, Named, Trial};

/// With fewer blocks, not even perfect blocks give a p below `ALPHA`.
const BLOCKS_FOR_CAPACITY: usize = 5;

const AT_CHANCE: &str = "d' is not shown to be above chance even at n = 1";

const HISTOGRAM_BINS: usize = 20;

/// A value that one block gives.
pub type Statistic = fn(Tally) -> f64;

/// The whole blocks' tallies, by n.
pub struct Blocks(pub BTreeMap<u64, Vec<Tally>>);

pub fn the_papers_tests(trials: &[Trial], findings: &mut Findings) {
    let blocks = Blocks::new(trials, Key::AsAsked);
    blocks.report("", "", findings);
    match blocks.capacity() {
        Ok(capacity) => {
            let capacity = capacity.as_str().map_or(capacity.to_string(), String::from);
            findings.note(format!("The capacity is {capacity}; the paper gives 3 for people."));
        }
        Err(reason) if reason == AT_CHANCE => {
            findings.note(format!("No capacity is given, since {reason}."));
        }
        Err(_) => {}
    }
    if let [Ok(signed), Ok(absolute)] =
        [Tally::d_prime, Tally::d_prime_abs].map(|statistic| blocks.kruskal_wallis(statistic))
    {
        findings.note(format!(
            "The effect of n is H = {:.4} (p = {:.2e}) on d', and H = {:.4} (p = {:.2e}) on the paper's |d'|.",
            signed.h, signed.p, absolute.h, absolute.p
        ));
    }

    let wrong_labels = trials.iter().filter(|trial| trial.has_flag(WRONG_LABEL)).count();
    if wrong_labels > 0 {
        let blocks = Blocks::new(trials, Key::Relabelled);
        blocks.report("_relabelled", ", with the authors' wrong labels put right", findings);
        findings.note(format!(
            "The authors' labels stand, with {wrong_labels} wrong. With the right ones, d' is {}.",
            blocks.means()
        ));
    }
    if trials.iter().any(|trial| trial.details.contains_key(DEMONSTRATIONS)) {
        let blocks = Blocks::new(trials, Key::WithDemonstrations);
        blocks.report("_with_demonstrations", ", with the demonstrations scored", findings);
        findings.note(format!(
            "The demonstrations are not scored. The paper counts them as right answers, which makes d' {}.",
            blocks.means()
        ));
    }
}

pub fn lure_effect(trials: &[Trial], findings: &mut Findings) {
    let excess = |block: Vec<&Trial>| {
        let others = scores::false_alarms_on(&[Kind::NonMatch], &block)?;
        Some(scores::false_alarms_on(&LURES, &block)? - others)
    };
    let about = "Each block's false alarm rate on lures, less that on other non-matches, against 0";
    let excesses = Vec::from_iter(each_block(trials).filter_map(excess));
    findings.add("lure_effect", about, stats::t_test(&excesses, 0.0));
}

pub fn cautions(variant: &Variant, trials: &[Trial], findings: &mut Findings) {
    let count = |flag| trials.iter().filter(|trial| trial.has_flag(flag)).count();
    if count(INVALID) > 0 {
        findings.note(format!(
            "{} first replies were invalid. As in the paper, a trial left without a valid one is \
             scored as the wrong answer, which lowers d'; --forced-choice avoids that.",
            count(INVALID)
        ));
    }
    let broken =
        each_block(trials).filter(|block| Tally::of(block, Key::AsAsked).is_none()).count();
    if count(Trial::NO_LOGPROBS) > 0 {
        findings.note("A forced choice needs log-probabilities; leave out --forced-choice.");
    } else if broken > 0 {
        findings.note(format!("Blocks that lack an answer are left out: {broken} here."));
    }
    if variant.manipulation == Manipulation::ChainOfThought {
        findings.note(
            "As in the paper, the answer comes before its reasons, and they are cut from the history, \
             so they cannot help.",
        );
    }
    let values = Vec::from_iter(Blocks::new(trials, Key::AsAsked).0.into_keys());
    if variant.rule == Rule::InLineElsewhere && values.contains(&1) {
        findings.note(
            "As in the paper, no cell comes twice running, so 1-back never tests the exception.",
        );
    }
    let forced = trials.iter().any(|trial| trial.choice_correct.is_some());
    let other_n = !values.is_empty() && values != PAPERS_N.map(|n| n as u64);
    if (forced || other_n) && figures::runs_of(variant).next().is_some() {
        findings.note("The paper's models generated their answers, at n = 1, 2 and 3.");
    }
}

fn each_block(trials: &[Trial]) -> impl Iterator<Item = Vec<&Trial>> {
    trials.chunk_by(|a, b| a.episode == b.episode).map(Vec::from_iter)
}

impl Blocks {
    pub fn new(trials: &[Trial], key: Key) -> Self {
        let mut blocks = BTreeMap::<_, Vec<_>>::new();
        for block in each_block(trials) {
            let n = block[0].condition.get("n").and_then(Value::as_u64);
            if let Some((n, tally)) = n.zip(Tally::of(&block, key)) {
                blocks.entry(n).or_default().push(tally);
            }
        }
        Self(blocks)
    }

    fn report(&self, suffix: &str, scoring: &str, findings: &mut Findings) {
        let mut add = |name: &str, about: &str, result: Estimate<Value>| {
            findings.add(&format!("{name}{suffix}"), &format!("{about}{scoring}"), result);
        };
        let about = "By n: the blocks' means with the paper's SEM, from the population's SD, and their \
                     d' in 20 bins from the worst possible to the best";
        let tables = self.0.iter().map(|(n, tallies)| (n.to_string(), Ok(describe(tallies))));
        add("blocks", about, table(tables));
        let statistics: [(_, _, Statistic); 2] = [
            ("d_prime", "signed d'", Tally::d_prime),
            ("d_prime_abs", "|d'|, as in the paper", Tally::d_prime_abs),
        ];
        for (name, what, statistic) in statistics {
            let about =
                format!("The effect of n (the paper calls eta_squared epsilon squared) on {what}");
            let test = self.kruskal_wallis(statistic).map(|test| json!(test));
            add(&format!("{name}_kruskal_wallis"), &about, test);
            let about = format!("Each pair of n, with Bonferroni's p, on {what}");
            add(&format!("{name}_mann_whitney"), &about, table(self.mann_whitney(statistic)));
            let about = format!("By n, whether it lies above 1, for {what}");
            let tests = self
                .values(statistic)
                .into_iter()
                .map(|(n, values)| (n.to_string(), above_one(&values)));
            add(&format!("{name}_wilcoxon"), &about, table(tests));
        }
        let about = "The first n at which signed d' is not above 1, by Wilcoxon's test at 0.05";
        add("capacity", about, self.capacity().map(|value| json!({"value": value})));
    }

    fn values(&self, statistic: Statistic) -> Vec<(u64, Vec<f64>)> {
        let values = |tallies: &[Tally]| tallies.iter().copied().map(statistic).collect();
        self.0.iter().map(|(&n, tallies)| (n, values(tallies))).collect()
    }

    fn means(&self) -> String {
        let values = self.values(Tally::d_prime);
        let means = values.iter().map(|(n, values)| format!("{:.3} at n = {n}", mean(values)));
        Vec::from_iter(means).join(", ")
    }

    fn kruskal_wallis(&self, statistic: Statistic) -> Estimate<KruskalWallis> {
        let groups = self.values(statistic);
        stats::kruskal_wallis(&Vec::from_iter(groups.iter().map(|(_, values)| &values[..])))
    }

    fn mann_whitney(&self, statistic: Statistic) -> Vec<(String, Estimate<MannWhitney>)> {
        let groups = self.values(statistic);
        let pairs = (groups.len() * groups.len().saturating_sub(1) / 2) as f64;
        let mut tests = Vec::new();
        for (index, (lower, first)) in groups.iter().enumerate() {
            for (higher, second) in &groups[index + 1..] {
                let test = stats::mann_whitney(first, second);
                let test = test.map(|test| MannWhitney { p: (test.p * pairs).min(1.0), ..test });
                tests.push((format!("{lower}v{higher}"), test));
            }
        }
        tests
    }

    /// Returns a number, or a text such as ">3". It is read from n = 1 up to the first n that was
    /// not run.
    fn capacity(&self) -> Estimate<Value> {
        let mut highest = None;
        for (expected, (n, values)) in (1..).zip(self.values(Tally::d_prime)) {
            if n != expected || values.len() < BLOCKS_FOR_CAPACITY {
                break;
            } else if n == 1 && !is_above_chance(&values) {
                return Err(AT_CHANCE.into());
            } else if above_one(&values)?.p >= ALPHA {
                return Ok(n.into());
            }
            highest = Some(format!(">{n}").into());
        }
        highest.ok_or(format!("it needs {BLOCKS_FOR_CAPACITY} blocks at each n, from 1 up"))
    }
}

fn is_above_chance(values: &[f64]) -> bool {
    mean(values) > 0.0
        && stats::signed_rank(values.iter().copied()).is_ok_and(|test| test.p < ALPHA)
}

fn above_one(values: &[f64]) -> Estimate<SignedRank> {
    stats::signed_rank(values.iter().map(|value| value - 1.0))
}

fn table(rows: impl IntoIterator<Item = (String, Estimate<impl Serialize>)>) -> Estimate<Value> {
    let rows = Vec::from_iter(rows.into_iter().map(|(name, row)| {
        (name, row.map_or_else(|reason| json!({"unavailable": reason}), |row| json!(row)))
    }));
    if rows.is_empty() {
        Err("there are too few values of n".into())
    } else {
        Ok(json!(Named(rows)))
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Returns the mean over blocks with the paper's standard error, which is from the population's SD.
pub fn mean_and_sem(tallies: &[Tally], statistic: Statistic) -> (f64, f64) {
    let values = Vec::from_iter(tallies.iter().copied().map(statistic));
    let mean = mean(&values);
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, squares.sqrt() / values.len() as f64)
}

/// Counts the blocks in even bins of d', from the worst possible to the best.
pub fn histogram(tallies: &[Tally]) -> [u32; HISTOGRAM_BINS] {
    let (best, mut counts) = (2.0 * scores::z(1.0), [0; HISTOGRAM_BINS]);
    for tally in tallies {
        let bin = (tally.d_prime() / best + 1.0) / 2.0 * HISTOGRAM_BINS as f64;
        counts[(bin as usize).min(HISTOGRAM_BINS - 1)] += 1;
    }
    counts
}

fn describe(tallies: &[Tally]) -> Value {
    let summed_up = |statistic: Statistic| {
        let (mean, sem) = mean_and_sem(tallies, statistic);
        json!({"mean": mean, "sem": sem})
    };
    json!({
        "blocks": tallies.len(),
        "counts": tallies.iter().copied().sum::<Tally>(),
        "hit_rate": summed_up(Tally::hit_rate),
        "false_alarm_rate": summed_up(Tally::false_alarm_rate),
        "accuracy": summed_up(Tally::accuracy),
        "d_prime": summed_up(Tally::d_prime),
        "d_prime_abs": summed_up(Tally::d_prime_abs),
        "negative_blocks": tallies.iter().filter(|tally| tally.d_prime() < 0.0).count(),
        "histogram": histogram(tallies),
    })
}
