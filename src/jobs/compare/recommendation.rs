//! Picks the side to use: the smallest that is the same as the base, within the margin.

use corvid_kernels::KvType;
use corvid_models::KvPrecision;
use corvid_tasks::Direction;
use itertools::Itertools;

use crate::records::comparison::{Comparison, Pair, Remedy, Side, Verdict};
use crate::records::recommendation::{Ground, Recommendation};
use crate::records::run::{LocalModel, SavedRun};

/// A side, with what the choice rests on.
struct Candidate<'a> {
    side: &'a Side,
    run: &'a SavedRun,
    pairs: Vec<&'a Pair>,
}

/// Sides are ordered by their weights, and then by their KV cache.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Size {
    weight_bytes: usize,
    kv_bytes: usize,
}

/// Measures a cache's type by one head, which is whole blocks in every type.
fn kv_bytes(kv: KvType) -> usize {
    const HEAD_SIZE: usize = 128;
    kv.bytes(HEAD_SIZE)
}

/// Takes the runs in the order of the sides, and the margin in points.
pub fn recommend(comparison: &Comparison, runs: &[SavedRun], margin: f64) -> Recommendation {
    let all = Vec::from_iter(comparison.sides.iter().zip(runs).map(|(side, run)| Candidate {
        side,
        run,
        pairs: comparison.pairs_of(side).collect(),
    }));
    if let Some(cause) = why_uninformative(&all) {
        let text = vec![format!("No side can be recommended, since {cause}.")];
        return Recommendation { kind: Ground::Uninformative, side: None, undecided: vec![], text };
    }
    let base = &all[0];
    let others = all[1..].iter().filter(|own| !own.side.is_noise_floor);
    let others = Vec::from_iter(
        others.sorted_by_key(|own| (own.size().is_none(), own.size(), !own.is(Verdict::Better))),
    );
    let smaller = Vec::from_iter(others.iter().copied().filter(|own| own.is_smaller_than(base)));
    // Where any side is smaller, the question is how small to go.
    let rivals = if smaller.is_empty() { &others } else { &smaller };
    let mut undecided =
        Vec::from_iter(rivals.iter().copied().filter(|own| own.is(Verdict::Inconclusive)));

    let smallest = smaller.iter().find(|own| own.is(Verdict::Same) || own.is(Verdict::Better));
    let better = others.iter().find(|own| own.is(Verdict::Better));
    let (kind, chosen) = match (smallest, better) {
        (Some(&smallest), _) => {
            undecided.retain(|own| own.is_smaller_than(smallest));
            (Ground::Smallest, Some(smallest))
        }
        (None, Some(&better)) => (Ground::Better, Some(better)),
        _ if !undecided.is_empty() => (Ground::Undecided, None),
        _ => (Ground::Base, Some(base)),
    };

    let mut text = vec![match chosen {
        None => format!(
            "No side can be recommended yet, since the verdict is open on {}.",
            undecided.iter().map(|own| &own.side.name).join("; ")
        ),
        Some(chosen) if kind == Ground::Base => keep(chosen, &others, margin),
        Some(chosen) => chosen.case_against(base, kind, margin),
    }];
    if let Some(chosen) = chosen.filter(|_| kind != Ground::Base) {
        text.extend(chosen.caveats(base, margin));
    }
    text.extend(undecided.iter().map(|own| own.what_would_settle(base)));
    Recommendation {
        kind,
        side: chosen.map(|own| own.side.label.clone()),
        undecided: undecided.iter().map(|own| own.side.label.clone()).collect(),
        text,
    }
}

fn why_uninformative(all: &[Candidate]) -> Option<String> {
    let base = &all[0];
    let pairs = || all.iter().flat_map(|own| &own.pairs);
    let has_changed = |pair: &&Pair| matches!(pair.verdict, Verdict::Worse | Verdict::Better);
    let is_noisy = |own: &&Candidate| own.side.is_noise_floor && own.pairs.iter().any(has_changed);
    if all.iter().filter_map(Candidate::model).any(|model| model.random_weights) {
        Some("the scores of random weights mean nothing".into())
    } else if pairs().next().is_none() {
        Some("a text's perplexity and KL get no verdict; add a --task, such as wikitext".into())
    } else if let Some(noise) = all.iter().find(is_noisy) {
        let name = &noise.side.name;
        Some(format!("rounding alone changes a verdict ({name}); pass a wider --margin"))
    } else if !pairs().any(has_changed) && pairs().all(|pair| base.is_at_chance(pair)) {
        let name = &base.side.name;
        Some(format!(
            "{name} scores no better than chance, and so has nothing to lose; pass a --task that it can do"
        ))
    } else {
        None
    }
}

fn keep(base: &Candidate, others: &[&Candidate], margin: f64) -> String {
    let name = &base.side.name;
    let same = Vec::from_iter(others.iter().filter(|own| own.is(Verdict::Same)));
    if others.iter().any(|own| own.is_smaller_than(base)) {
        format!("Keep {name}: every smaller side is worse.")
    } else if others.is_empty() {
        format!("Keep {name}: only its noise floor was held against it.")
    } else if same.is_empty() {
        format!("Keep {name}: every other side is worse.")
    } else {
        let names = same.iter().map(|own| &own.side.name).join("; ");
        let is_known = same.iter().all(|own| own.size().and(base.size()).is_some());
        let sizes = if is_known { "and no smaller" } else { "with no sizes to choose by" };
        format!(
            "Keep {name}: no side is better. The same within {}, {sizes}: {names}.",
            points(margin)
        )
    }
}

fn points(margin: f64) -> String {
    format!("{margin} point{}", if margin == 1.0 { "" } else { "s" })
}

impl Candidate<'_> {
    fn is(&self, verdict: Verdict) -> bool {
        self.side.verdict == Some(verdict)
    }

    fn model(&self) -> Option<&LocalModel> {
        self.run.manifest.model.local()
    }

    fn size(&self) -> Option<Size> {
        let kv = self.model()?.kv_precision.parse::<KvPrecision>().ok()?.fixed()?;
        Some(Size { weight_bytes: self.side.weight_bytes?, kv_bytes: kv_bytes(kv) })
    }

    fn is_smaller_than(&self, other: &Self) -> bool {
        self.size().zip(other.size()).is_some_and(|(own, other)| own < other)
    }

    /// Tells whether this run, as the pair's base, does no better than guessing would.
    fn is_at_chance(&self, pair: &Pair) -> bool {
        let infos = self.run.manifest.known_tasks().into_iter().map(|task| task.info());
        let mut measures = infos.filter(|info| info.name == pair.task).flat_map(|own| own.measures);
        measures.find(|measure| measure.name == pair.metric).is_some_and(|measure| {
            match (measure.direction(), measure.chance) {
                (Some(Direction::LowerIsBetter), chance) => {
                    chance.is_some_and(|chance| pair.base_value >= chance)
                }
                (_, chance) => pair.base_value <= chance.unwrap_or(0.0),
            }
        })
    }

    fn case_against(&self, base: &Self, ground: Ground, margin: f64) -> String {
        let (name, base_name, margin) = (&self.side.name, &base.side.name, points(margin));
        let better = self.pairs.iter().filter(|pair| pair.verdict == Verdict::Better).count();
        let standing = match better {
            0 => format!("the same as {base_name} within {margin}"),
            _ if better == self.pairs.len() => format!("better than {base_name}"),
            _ => format!("better than {base_name}, or the same within {margin},"),
        };
        let scope = match self.pairs.len() {
            1 => "on the one measure".into(),
            count => format!("on all {count} measures"),
        };
        let size = match self.size().zip(base.size()) {
            Some((own, base)) if own.weight_bytes != base.weight_bytes => {
                let share = 100.0 * own.weight_bytes as f64 / base.weight_bytes as f64;
                format!(" Its weights take {share:.0}% of the base's.")
            }
            Some((own, base)) if own < base => " It has the smaller KV cache.".into(),
            _ => String::new(),
        };
        let rank = if ground == Ground::Smallest { "the smallest side that is " } else { "" };
        format!("Use {name}: it is {rank}{standing} {scope}.{size}")
    }

    /// Lists what the verdicts do not cover.
    fn caveats(&self, base: &Self, margin: f64) -> Vec<String> {
        let mut caveats = Vec::new();
        let adapter = |own: &Self| Some(own.model()?.adapter.as_ref()?.sha256.clone());
        if !self.side.differences.is_empty() || adapter(self) != adapter(base) {
            caveats.push(
                "It differs from the base in more than its precision, so this holds for these tasks alone.".into(),
            );
        }
        if self.run.manifest.model.thinking().is_some()
            && base.run.manifest.model.thinking().is_none()
        {
            caveats.push("It thinks first, which costs more tokens for each answer.".into());
        }
        let perplexities = self.side.perplexity_beside(base.side).zip(base.side.text);
        let rise = perplexities.map(|(own, base)| 100.0 * (own / base.perplexity - 1.0));
        if let Some(rise) = rise.filter(|&rise| rise > margin) {
            caveats.push(format!(
                "Its perplexity on the text is {rise:.1}% above the base's, which no verdict covers."
            ));
        }
        let is_cache_coarser =
            |(own, base): (Size, Size)| own.kv_bytes < base.kv_bytes.min(kv_bytes(KvType::F16));
        if self.size().zip(base.size()).is_some_and(is_cache_coarser) {
            caveats.push(
                "A quantized cache loses more as the context grows, so check --text at the --text-window that you will use.".into(),
            );
        }
        caveats
    }

    fn what_would_settle(&self, base: &Self) -> String {
        let open = self.pairs.iter().filter(|pair| pair.verdict == Verdict::Inconclusive);
        let (mut limit, mut margin, mut steps) = (None, None::<f64>, Vec::new());
        if base.side.is_unfinished || self.side.is_unfinished {
            steps.push("finish the runs".into());
        }
        if !self.side.missing.is_empty() {
            let missing = self.side.missing.iter().join("; ");
            steps.push(format!("get both sides' scores on the same items of {missing}"));
        }
        for pair in open {
            match pair.remedy {
                Some(Remedy::MoreEpisodes { limit: own }) => limit = limit.max(Some(own)),
                Some(Remedy::WiderMargin { points }) => {
                    margin = Some(margin.map_or(points, |widest| widest.max(points)));
                }
                Some(Remedy::MissingScores) => steps.push("mend the requests that failed".into()),
                None => steps.push(format!("find more items for {}", pair.task)),
            }
        }
        steps.extend(limit.map(|limit| format!("run with --limit {limit}")));
        steps.extend(
            margin.map(|points| format!("accept --margin {points} where the items run out")),
        );
        format!("To settle {}, {}.", self.side.name, steps.iter().unique().join(", and "))
    }
}
