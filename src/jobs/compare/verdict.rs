//! Decides a verdict from a change and its interval.

use corvid_tasks::stats::Change;
use corvid_tasks::{Criterion, Direction};

use crate::records::comparison::Verdict;

/// The chance that any of one side's verdicts is wrong.
pub const ALPHA: f64 = 0.05;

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

pub struct DecisionRule {
    direction: Direction,
    /// The margin is in the measure's own unit.
    pub margin: f64,
    pub alpha: f64,
}

impl DecisionRule {
    /// Shares the error rate among that many `tests`, by Bonferroni's rule.
    pub fn new(criterion: Criterion, points: f64, tests: usize, look: Option<Look>) -> Self {
        let alpha = ALPHA / tests as f64 * look.map_or(1.0, Look::share_of_alpha);
        Self { direction: criterion.direction, margin: points * criterion.point, alpha }
    }

    pub fn verdict(&self, change: &Change) -> Verdict {
        match change.interval(self.alpha) {
            Some([low, high]) if -self.margin <= low && high <= self.margin => Verdict::Same,
            Some([low, high]) if low > 0.0 || high < 0.0 => {
                let is_better = (low > 0.0) == (self.direction == Direction::HigherIsBetter);
                if is_better { Verdict::Better } else { Verdict::Worse }
            }
            _ => Verdict::Inconclusive,
        }
    }

    /// Returns how many times larger a sample with the same findings would have to be.
    pub fn growth_to_settle(&self, change: &Change) -> Option<f64> {
        change.interval(self.alpha)?;
        let factors = std::iter::successors(Some(1.02), |factor| Some(factor * 1.02));
        let settles = |&factor: &f64| self.verdict(&change.grown(factor)) != Verdict::Inconclusive;
        factors.take_while(|&factor| factor < 1e6).find(settles)
    }
}

#[cfg(test)]
mod tests {
    use corvid_tasks::stats::Scale;
    use rand::{Rng, SeedableRng};

    use super::*;

    const ACCURACY: Criterion = Criterion { direction: Direction::HigherIsBetter, point: 0.01 };

    fn change(lost: usize, gained: usize, items: usize) -> Change {
        let differences =
            [vec![-1.0; lost], vec![1.0; gained], vec![0.0; items - lost - gained]].concat();
        Change::of(&Vec::from_iter(differences.into_iter().map(|one| vec![one])), Scale::Marks)
    }

    #[test]
    fn each_word_has_its_case() {
        let rule = DecisionRule::new(ACCURACY, 2.0, 1, None);
        let cases = [(60, 10, 500), (10, 60, 500), (12, 10, 2000), (12, 10, 100), (0, 0, 20)];
        let verdicts =
            cases.map(|(lost, gained, items)| rule.verdict(&change(lost, gained, items)));
        use Verdict::*;
        assert_eq!(verdicts, [Worse, Better, Same, Inconclusive, Inconclusive]);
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
                        rule.verdict(&Change::of(&sample, Scale::Marks)) != Verdict::Inconclusive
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
