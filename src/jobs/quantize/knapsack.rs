//! The multiple-choice knapsack: one choice from each list, with the least loss that fits.

/// Partial solutions whose sizes differ by less than this share of the spare bytes count as one.
const BUCKETS: usize = 1 << 14;

#[derive(Debug, Clone, Copy)]
pub struct Choice {
    pub bytes: usize,
    pub loss: f64,
}

/// Returns the index of each list's choice. The smallest choices must fit the budget.
pub fn solve(lists: &[Vec<Choice>], budget: usize) -> Vec<usize> {
    let least = |list: &Vec<Choice>| list.iter().map(|choice| choice.bytes).min().unwrap_or(0);
    let spare = budget - lists.iter().map(least).sum::<usize>();
    let bucket_bytes = spare / BUCKETS + 1;

    // The front holds partial solutions that no smaller one matches, by their bytes above the least.
    let mut front = vec![Choice { bytes: 0, loss: 0.0 }];
    let mut steps = Vec::new();
    for list in lists {
        let (least, mut buckets) = (least(list), vec![None::<(Choice, [usize; 2])>; BUCKETS]);
        for (parent, before) in front.iter().enumerate() {
            for (index, choice) in list.iter().enumerate() {
                let (bytes, loss) =
                    (before.bytes + choice.bytes - least, before.loss + choice.loss);
                if bytes <= spare
                    && let bucket = &mut buckets[bytes / bucket_bytes]
                    && bucket.is_none_or(|(held, _)| (loss, bytes) < (held.loss, held.bytes))
                {
                    *bucket = Some((Choice { bytes, loss }, [parent, index]));
                }
            }
        }
        let mut step = Vec::new();
        front.clear();
        for (partial, origin) in buckets.into_iter().flatten() {
            if front.last().is_none_or(|smaller| partial.loss < smaller.loss) {
                front.push(partial);
                step.push(origin.map(|index| index as u32));
            }
        }
        steps.push(step);
    }

    let (mut place, mut chosen) = (front.len() - 1, vec![0; lists.len()]);
    for (chosen, step) in chosen.iter_mut().zip(steps).rev() {
        [place, *chosen] = step[place].map(|index| index as usize);
    }
    chosen
}

#[test]
fn it_finds_what_trying_every_combination_does() {
    use itertools::Itertools;
    use rand::{Rng, SeedableRng};

    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let total = |choices: Vec<&Choice>| {
        choices.iter().fold((0, 0.0), |(bytes, loss), own| (bytes + own.bytes, loss + own.loss))
    };
    for largest in [50, 1 << 30].repeat(10) {
        let mut choice =
            || Choice { bytes: random.random_range(1..largest), loss: random.random() };
        let lists =
            Vec::from_iter((1..=5).map(|count| Vec::from_iter((0..count).map(|_| choice()))));
        let all = Vec::from_iter(lists.iter().multi_cartesian_product().map(total));
        let budget = all[random.random_range(0..all.len())].0;
        let fitting = all.iter().filter(|own| own.0 <= budget).map(|own| own.1);
        let chosen = lists.iter().zip(solve(&lists, budget)).map(|(list, index)| &list[index]);
        let (bytes, loss) = total(chosen.collect());
        assert!(bytes <= budget && loss == fitting.fold(f64::MAX, f64::min), "{lists:?}, {budget}");
    }
}
