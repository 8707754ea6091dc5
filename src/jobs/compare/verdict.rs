//! Decides a verdict from a change and its interval.

use corvid_tasks::stats::Change;
use corvid_tasks::{Criterion, Direction, Range};

use super::pairing::OneSided;
use super::spec::CompareSpec;
use crate::records::comparison::{Remedy, Verdict};

/// The chance that any of one side's verdicts is wrong.
pub const ALPHA: f64 = 0.05;

/// Nobody would run a sample that is more than this many times larger.
const MAX_GROWTH: f64 = 1e4;

/// A single cluster says nothing about the sample that is needed, so this many are advised.
const FEWEST_CLUSTERS: usize = 10;

/// One look of a sequential test, at a sample that doubles from each look to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Look {
    /// Looks count from 1.
    number: usize,
    pub episodes: usize,
}

impl Look {
    pub fn first(episodes: usize) -> Self {
        Self { number: 1, episodes }
    }

    pub fn next(self, budget: usize) -> Option<Self> {
        let episodes = self.episodes.saturating_mul(2).min(budget);
        (episodes > self.episodes).then_some(Self { number: self.number + 1, episodes })
    }

    /// The shares add up to 1, so the intervals of all looks hold together, whenever the looking stops.
    fn share_of_alpha(self) -> f64 {
        1.0 / (self.number * (self.number + 1)) as f64
    }
}

/// All that is known of the change in one measure.
#[derive(Debug, Clone, Copy)]
pub struct Evidence {
    /// The change over the items that both sides have a value for, and their share of the items.
    change: Change,
    paired_share: f64,
    /// The least and the most that the other items could add to the mean change of all.
    unpaired: [f64; 2],
    /// No change can be larger than the measure's range.
    span: f64,
}

impl Evidence {
    pub fn new(change: Change, pairs: usize, one_sided: OneSided, range: Range) -> Self {
        let (items, [lowest, highest]) = ((pairs + one_sided.count) as f64, range.limits());
        let unpaired = one_sided.bounds.map(|sum| sum / items);
        Self { change, paired_share: pairs as f64 / items, unpaired, span: highest - lowest }
    }

    /// Returns the evidence of the items that both sides have a value for.
    pub fn of_pairs(self) -> Self {
        Self { paired_share: 1.0, unpaired: [0.0; 2], ..self }
    }

    /// The interval holds whatever the missing values are, as in Manski's bounds.
    pub fn interval(&self, alpha: f64) -> Option<[f64; 2]> {
        let paired = self.change.interval(alpha)?.map(|end| end.clamp(-self.span, self.span));
        let ends = [0, 1].map(|end| self.paired_share * paired[end] + self.unpaired[end]);
        ends.iter().all(|end| end.is_finite()).then_some(ends)
    }
}

pub fn verdict_from(interval: Option<[f64; 2]>, margin: f64, direction: Direction) -> Verdict {
    match interval {
        Some([low, high]) if -margin <= low && high <= margin => Verdict::Same,
        Some([low, high]) if low > 0.0 || high < 0.0 => {
            let is_better = (low > 0.0) == (direction == Direction::HigherIsBetter);
            if is_better { Verdict::Better } else { Verdict::Worse }
        }
        _ => Verdict::Inconclusive,
    }
}

pub struct DecisionRule {
    criterion: Criterion,
    /// The margin is in the measure's own unit.
    pub margin: f64,
    pub alpha: f64,
}

impl DecisionRule {
    /// Shares the error rate among that many `tests`, by Bonferroni's rule.
    pub fn new(criterion: Criterion, points: f64, tests: usize, look: Option<Look>) -> Self {
        let alpha = ALPHA / tests as f64 * look.map_or(1.0, Look::share_of_alpha);
        Self { criterion, margin: points * criterion.point, alpha }
    }

    pub fn verdict(&self, evidence: &Evidence) -> Verdict {
        verdict_from(evidence.interval(self.alpha), self.margin, self.criterion.direction)
    }

    /// Returns how many times larger a sample with the same findings would have to be.
    pub fn growth_to_settle(&self, evidence: &Evidence) -> Option<f64> {
        evidence.interval(self.alpha)?;
        let factors = std::iter::successors(Some(1.02), |factor| Some(factor * 1.02));
        let grown = |factor| Evidence { change: evidence.change.grown(factor), ..*evidence };
        let settles = |&factor: &f64| self.verdict(&grown(factor)) != Verdict::Inconclusive;
        factors.take_while(|&factor| factor < MAX_GROWTH).find(settles)
    }

    /// Tells what would settle a verdict that rests on so many `episodes`, of those `available`.
    pub fn remedy(
        &self,
        evidence: &Evidence,
        episodes: usize,
        available: Option<usize>,
    ) -> Option<Remedy> {
        let (growth, interval) = (self.growth_to_settle(evidence), evidence.interval(self.alpha));
        let is_settled_by_pairs = self.verdict(&evidence.of_pairs()) != Verdict::Inconclusive;
        if evidence.paired_share < 1.0 && (is_settled_by_pairs || growth.is_none()) {
            return Some(Remedy::MissingScores);
        }
        let limit = match interval {
            Some(_) => growth.map(|factor| (factor * episodes as f64).ceil() as usize),
            None => Some((episodes * FEWEST_CLUSTERS).min(available.unwrap_or(usize::MAX))),
        };
        let is_possible = |&limit: &usize| episodes < limit && limit <= available.unwrap_or(limit);
        if let Some(limit) = limit.filter(is_possible) {
            return Some(Remedy::MoreEpisodes { limit });
        }
        let points = interval?.map(f64::abs).into_iter().fold(0.0, f64::max) / self.criterion.point;
        let points = points.floor() + 1.0;
        CompareSpec::POSSIBLE_MARGINS.contains(&points).then_some(Remedy::WiderMargin { points })
    }
}

#[cfg(test)]
mod tests {
    use corvid_tasks::stats::Scale;
    use rand::{Rng, SeedableRng};

    use super::*;

    const ACCURACY: Criterion = Criterion { direction: Direction::HigherIsBetter, point: 0.01 };

    fn change(lost: usize, gained: usize, items: usize) -> Evidence {
        let differences =
            [vec![-1.0; lost], vec![1.0; gained], vec![0.0; items - lost - gained]].concat();
        marks(&Vec::from_iter(differences.into_iter().map(|one| vec![one])))
    }

    fn marks(clusters: &[Vec<f64>]) -> Evidence {
        Evidence::new(Change::of(clusters, Scale::Marks), 1, OneSided::default(), Range::Fraction)
    }

    #[test]
    fn each_word_has_its_case() {
        let rule = DecisionRule::new(ACCURACY, 2.0, 1, None);
        let cases =
            [(60, 10, 500), (10, 60, 500), (12, 10, 2000), (12, 10, 100), (0, 0, 20), (4, 0, 4)];
        let verdicts =
            cases.map(|(lost, gained, items)| rule.verdict(&change(lost, gained, items)));
        use Verdict::*;
        assert_eq!(verdicts, [Worse, Better, Same, Inconclusive, Inconclusive, Inconclusive]);
        let rank = DecisionRule::new(
            Criterion { direction: Direction::LowerIsBetter, ..ACCURACY },
            2.0,
            1,
            None,
        );
        assert_eq!(rank.verdict(&change(60, 10, 500)), Better);
        // McNemar's z is 2.2, which passes as one test and not as one of five.
        assert_eq!(rule.verdict(&change(61, 39, 500)), Worse);
        assert_eq!(
            DecisionRule::new(ACCURACY, 2.0, 5, None).verdict(&change(61, 39, 500)),
            Inconclusive
        );
    }

    #[test]
    fn the_sample_that_is_said_to_settle_it_does() {
        let rule = DecisionRule::new(ACCURACY, 2.0, 1, None);
        for (lost, gained, items) in [(12, 7, 100), (5, 5, 100), (0, 0, 20)] {
            let factor = rule.growth_to_settle(&change(lost, gained, items)).unwrap();
            let grown =
                |times: usize| rule.verdict(&change(lost * times, gained * times, items * times));
            assert_ne!(grown(factor.ceil() as usize), Verdict::Inconclusive);
            assert_eq!(grown((factor / 1.02) as usize), Verdict::Inconclusive);
        }
    }

    #[test]
    fn missing_scores_count_against_every_verdict() {
        let rule = DecisionRule::new(ACCURACY, 2.0, 1, None);
        let verdict = |lost, count: usize, each: [f64; 2]| {
            let one_sided = OneSided { count, bounds: each.map(|end| end * count as f64) };
            let evidence =
                Evidence::new(change(lost, 0, 1000).change, 1000, one_sided, Range::Fraction);
            (
                rule.verdict(&evidence),
                rule.remedy(&evidence, 1000, None) == Some(Remedy::MissingScores),
            )
        };
        let (base_right, base_wrong) = ([-1.0, 0.0], [0.0, 1.0]);
        assert_eq!(verdict(0, 5, base_right).0, Verdict::Same);
        assert_eq!(verdict(0, 30, base_right), (Verdict::Inconclusive, true));
        assert_eq!(verdict(100, 200, base_right).0, Verdict::Worse);
        assert_eq!(verdict(100, 200, base_wrong), (Verdict::Inconclusive, true));
    }

    #[test]
    fn no_change_is_larger_than_the_range() {
        let change = Change::of(&[vec![-0.9], vec![0.8]], Scale::Scores { step: 0.1 });
        let evidence = Evidence::new(change, 2, OneSided::default(), Range::Fraction);
        assert_eq!(evidence.interval(ALPHA), Some([-1.0, 1.0]));
    }

    /// With no margin, nothing but a false alarm or the budget ends the looking.
    #[test]
    fn looking_again_and_again_raises_few_false_alarms() {
        const RUNS: usize = 1500;
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
        let mut false_alarms = |cluster: usize, corrected: bool| {
            let mut alarm = || {
                let mut sample = Vec::new();
                std::iter::successors(Some(Look::first(16)), |look| look.next(1024 / cluster)).any(
                    |look| {
                        sample.resize_with(look.episodes, || {
                            let up = random.random_range(0.0..0.3);
                            let flip =
                                |draw: f64| if draw < up { 1.0 } else { -f64::from(draw < 0.3) };
                            (0..cluster).map(|_| flip(random.random())).collect()
                        });
                        let rule = DecisionRule::new(ACCURACY, 0.0, 1, corrected.then_some(look));
                        rule.verdict(&marks(&sample)) != Verdict::Inconclusive
                    },
                )
            };
            (0..RUNS).filter(|_| alarm()).count() as f64 / RUNS as f64
        };
        let [single, clustered, naive] =
            [(1, true), (8, true), (1, false)].map(|(a, b)| false_alarms(a, b));
        println!("false alarms: {single:.3}, in clusters {clustered:.3}, uncorrected {naive:.3}");
        assert!(single <= ALPHA && clustered <= ALPHA && naive > 2.0 * ALPHA);
    }
}
