//! The scheduler against a path with no sharing, on a model whose output is a hash of its history.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, ensure};
use corvid_diagnostics::Monitor;
use corvid_kernels::{Batch, OutOfMemory, Previous, StateSlot};
use corvid_models::Forward;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::backends::engine::SPARE_STATES;

const VOCABULARY: u32 = 4;
const STOP: u32 = 0;

fn hash(history: &[u32]) -> u32 {
    let mut hasher = DefaultHasher::new();
    history.hash(&mut hasher);
    hasher.finish() as u32
}

/// The best token mostly follows from the last two, so that a guess is often right. It seldom stops.
fn best(history: &[u32]) -> u32 {
    match hash(history) % 64 {
        0 => STOP,
        surprise @ 1..8 => 1 + surprise % (VOCABULARY - 1),
        _ => 1 + hash(&history[history.len().saturating_sub(2)..]) % (VOCABULARY - 1),
    }
}

fn logprob(history: &[u32], next: u32) -> f32 {
    -((hash(&[history, &[next]].concat()) % 9973) as f32)
}

fn drawn(history: &[u32], draw: &Draw) -> u32 {
    hash(&[history, &Vec::from_iter(format!("{draw:?}").bytes().map(u32::from))].concat())
        % VOCABULARY
}

/// Reads each row's history out of the slots, as attention would. A recurrent state is a history
/// too, and must be the same one.
#[derive(Default)]
struct HashModel {
    slots: Vec<u32>,
    batches: usize,
    largest_batch: usize,
    rows: u64,
    /// With more rows it runs out of memory, having spoiled their slots.
    capacity: usize,
    is_recurrent: bool,
    states: HashMap<StateSlot, Vec<u32>>,
    states_written: usize,
}

impl HashModel {
    fn history(&self, batch: &Batch, row: Row) -> Vec<u32> {
        let path = std::iter::successors(Some(row.slot), |slot| batch.parents[slot.index()]);
        let mut history = Vec::from_iter(path.take(999).map(|slot| self.slots[slot.index()]));
        history.reverse();
        assert_eq!(history.len(), row.position as usize + 1);
        history
    }

    /// A batch that does not fit spoils the states that it was to keep.
    fn advance_states(&mut self, batch: &Batch, fits: bool) {
        assert_eq!(batch.states.len(), if self.is_recurrent { batch.rows.len() } else { 0 });
        let (mut after, mut written) = (Vec::<Vec<u32>>::new(), HashMap::new());
        for (&row, link) in batch.rows.iter().zip(batch.states) {
            let mut state = match link.previous {
                Previous::Start => Vec::new(),
                Previous::Row(parent) => after[parent].clone(),
                Previous::Kept(slot) => {
                    assert!(batch.states.iter().all(|other| other.keep != Some(slot)));
                    self.states[&slot].clone()
                }
            };
            state.push(row.token);
            assert!(!fits || state == self.history(batch, row), "{row:?} follows {link:?}");
            if let Some(slot) = link.keep {
                let kept = if fits { state.clone() } else { vec![u32::MAX] };
                assert!(written.insert(slot, kept).is_none());
            }
            after.push(state);
        }
        self.states_written += written.len();
        self.states.extend(written);
    }
}

impl Forward for HashModel {
    fn forward(&mut self, batch: &Batch) -> Result<Vec<Prediction>> {
        self.batches += 1;
        self.rows += batch.rows.len() as u64;
        self.largest_batch = self.largest_batch.max(batch.rows.len());
        self.slots.resize(batch.parents.len(), u32::MAX);
        let fits = batch.rows.len() <= self.capacity;
        for row in batch
            .rows
            .iter()
            .filter(|row| fits || self.slots[row.slot.index()] != row.token)
            .collect::<Vec<_>>()
        {
            self.slots[row.slot.index()] = if fits { row.token } else { u32::MAX };
        }
        self.advance_states(batch, fits);
        ensure!(fits, OutOfMemory);
        let predict = |request: &LogitsRequest| {
            let history = self.history(batch, batch.rows[request.row]);
            Prediction {
                best: best(&history),
                logprobs: request.targets.iter().map(|&next| logprob(&history, next)).collect(),
                drawn: request.draws.iter().map(|draw| drawn(&history, draw)).collect(),
                finite: true,
            }
        };
        Ok(batch.logits_requests.iter().map(predict).collect())
    }
}

type Case = (Vec<u32>, Goal);

/// The log-probabilities and the generated tokens.
type Results = (Vec<f32>, Vec<u32>);

fn alone((tokens, goal): &Case) -> Results {
    match *goal {
        Goal::Score { tokens: count } => {
            let scored = tokens.len() - count..tokens.len();
            (scored.map(|index| logprob(&tokens[..index], tokens[index])).collect(), Vec::new())
        }
        Goal::Generate { tokens: limit, sampling } => {
            let mut generated = Vec::new();
            while generated.len() < limit && generated.last() != Some(&STOP) {
                let history = [&tokens[..], &generated].concat();
                generated.push(match sampling {
                    None => best(&history),
                    Some(Sampling { temperature, seed }) => {
                        drawn(&history, &Draw::new(temperature, seed, history.len() as u32 - 1))
                    }
                });
            }
            (Vec::new(), generated)
        }
    }
}

fn random_cases(random: &mut ChaCha8Rng) -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    for _ in 0..random.random_range(1..60) {
        let mut tokens = cases
            .get(random.random_range(0..=cases.len()))
            .map_or(Vec::new(), |case| case.0.clone());
        tokens.truncate(random.random_range(0..20));
        while tokens.len() < 2 || (tokens.len() < 24 && random.random_bool(0.7)) {
            tokens.push(random.random_range(0..VOCABULARY));
        }
        let goal = match random.random() {
            true => Goal::Score { tokens: random.random_range(1..tokens.len()) },
            false => Goal::Generate {
                tokens: random.random_range(1..8),
                sampling: random
                    .random_bool(0.4)
                    .then(|| Sampling { temperature: 1.0, seed: random.random_range(0..3) }),
            },
        };
        cases.push((tokens, goal));
    }
    cases
}

#[derive(Clone, Copy)]
struct Scenario {
    /// The number of cases that arrive at each step.
    arrivals: usize,
    /// Cases arrive, and the next batch is planned, while a batch is under way.
    overlap: bool,
    capacity: usize,
}

/// Keeps each finished path for one step more.
fn together(
    cases: &[Case],
    budget: Budget,
    Scenario { arrivals, overlap, capacity }: Scenario,
) -> (Vec<Results>, u64, HashModel) {
    let mut model =
        HashModel { capacity, is_recurrent: budget.states.is_some(), ..HashModel::default() };
    let mut scheduler = Scheduler::new(budget);
    let mut results = vec![Results::default(); cases.len()];
    let (mut arriving, mut kept, mut left) = (cases.iter().enumerate(), Vec::new(), cases.len());
    let mut steps = 0..10_000;
    while left > 0 {
        steps.next().expect("the scheduler gets on");
        let early = overlap.then(|| scheduler.schedule());
        for (id, (tokens, goal)) in arriving.by_ref().take(arrivals) {
            scheduler.add(id, tokens, *goal, id % 3);
        }
        kept.drain(..).for_each(|trail| scheduler.release(trail));
        if overlap {
            scheduler.plan_ahead();
        }
        let predictions = early
            .unwrap_or_else(|| scheduler.schedule())
            .run(&mut model, &Monitor::default())
            .unwrap();
        let finished = scheduler.postprocess(&predictions, |id, token| {
            results[id].1.push(token);
            if token == STOP { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        for Finished { id, logprobs, trail, .. } in finished {
            results[id].0 = logprobs.unwrap();
            kept.push(trail);
            left -= 1;
        }
    }
    kept.into_iter().for_each(|trail| scheduler.release(trail));
    assert_eq!((scheduler.tokens_held(), scheduler.tree.pinned_count()), (0, 0), "nodes leaked");
    (results, scheduler.tokens_computed(), model)
}

#[test]
fn sharing_changes_no_result_and_keeps_within_every_budget() {
    for seed in 0..6000 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let cases = random_cases(&mut random);
        let budget = Budget {
            batch_tokens: random.random_range(1..50),
            kv_tokens: random.random_range(1..120),
            states: (seed >= 3000).then(|| random.random_range(2..[3, 6, 40][seed as usize % 3])),
            thin_batch: 0,
        };
        let scenario = Scenario {
            arrivals: random.random_range(1..if seed % 4 < 2 { 70 } else { 5 }),
            overlap: seed % 2 == 1,
            capacity: random.random_range(1..100),
        };
        let (results, _, model) = together(&cases, budget, scenario);
        assert_eq!(results, Vec::from_iter(cases.iter().map(alone)), "seed {seed}");
        assert!(model.largest_batch <= budget.batch_tokens, "seed {seed}");
        let longest = cases
            .iter()
            .zip(&results)
            .map(|(case, result)| case.0.len() + result.1.len() - 1)
            .max();
        assert!(Some(model.slots.len()) <= longest.max(Some(budget.kv_tokens)), "seed {seed}");
        let first = if scenario.capacity < budget.batch_tokens { 0 } else { SPARE_STATES };
        let allowed = first..SPARE_STATES + budget.states.unwrap_or(0);
        assert!(model.states.keys().all(|slot| allowed.contains(&slot.index())), "seed {seed}");
    }
}

/// Adds long answers, and other cases whose prompts run along those answers and so meet the guesses.
fn long_cases(random: &mut ChaCha8Rng) -> Vec<Case> {
    let mut cases = random_cases(random);
    cases.truncate(3);
    for index in 0..cases.len() {
        let long = Goal::Generate { tokens: random.random_range(16..50), sampling: None };
        let case = (cases[index].0.clone(), long);
        let mut along = [case.0.clone(), alone(&case).1].concat();
        along.truncate(random.random_range(case.0.len()..=along.len()));
        let goal = match cases[index].1 {
            Goal::Generate { sampling, .. } => Goal::Generate { tokens: 30, sampling },
            score => score,
        };
        cases.push(case);
        cases.extend(random.random_bool(0.7).then_some((along, goal)));
    }
    cases
}

#[test]
fn guessing_changes_no_result_and_saves_batches() {
    let (mut plain_batches, mut batches) = (0, 0);
    for seed in 0..1500 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let cases = long_cases(&mut random);
        let budget = Budget {
            batch_tokens: random.random_range(1..30),
            kv_tokens: random.random_range(1..250),
            states: (seed % 10 == 0).then_some(9),
            thin_batch: random.random_range(2..12),
        };
        let scenario = Scenario {
            arrivals: random.random_range(1..9),
            overlap: seed % 2 == 1,
            capacity: if seed % 3 == 0 { random.random_range(1..9) } else { usize::MAX },
        };
        let (results, computed, model) = together(&cases, budget, scenario);
        assert_eq!(results, Vec::from_iter(cases.iter().map(alone)), "seed {seed}");
        assert!(model.largest_batch <= budget.batch_tokens, "seed {seed}");
        let (_, _, plain) = together(&cases, Budget { thin_batch: 0, ..budget }, scenario);
        assert!(model.slots.len() <= plain.slots.len().max(budget.kv_tokens), "seed {seed}");
        if scenario.capacity == usize::MAX {
            assert_eq!(computed, model.rows, "seed {seed}");
            assert!(budget.states.is_none() || model.rows == plain.rows, "seed {seed}");
            (plain_batches, batches) = (plain_batches + plain.batches, batches + model.batches);
        }
    }
    assert!(batches * 10 < plain_batches * 9, "{batches} batches for {plain_batches}");
}

#[test]
fn scoring_computes_each_distinct_token_once() {
    for seed in 0..300 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut cases = random_cases(&mut random);
        cases.retain(|(_, goal)| matches!(goal, Goal::Score { .. }));
        let prefixes =
            cases.iter().flat_map(|(tokens, _)| (1..tokens.len()).map(|length| &tokens[..length]));
        let budget = Budget {
            batch_tokens: random.random_range(1..50),
            kv_tokens: 9999,
            states: None,
            thin_batch: 0,
        };
        let scenario = Scenario { arrivals: cases.len(), overlap: seed % 2 == 1, capacity: 20 };
        let (_, computed, _) = together(&cases, budget, scenario);
        assert_eq!(computed as usize, HashSet::<&[u32]>::from_iter(prefixes).len(), "seed {seed}");
    }
}

/// Returns the tokens computed with recurrent layers and without, and the model that has them.
fn costs(cases: &[Case], budget: Budget, overlap: bool) -> ([u64; 2], HashModel) {
    let scenario = Scenario { arrivals: cases.len(), overlap, capacity: usize::MAX };
    let (_, recurrent, model) = together(cases, budget, scenario);
    ([recurrent, together(cases, Budget { states: None, ..budget }, scenario).1], model)
}

#[test]
fn a_few_states_compute_each_shared_prefix_once() {
    let mut cases = Vec::new();
    for (subject, item, choice) in itertools::iproduct!(0..5, 0..12, 0..4) {
        let tokens = [vec![subject; 150], vec![10 + item; 21], vec![30 + choice; 9]].concat();
        cases.push((tokens, Goal::Score { tokens: 9 }));
    }
    for (batch_tokens, overlap) in itertools::iproduct!([7, 50, 192, 9999], [false, true]) {
        let budget = Budget { batch_tokens, kv_tokens: 9999, states: Some(4), thin_batch: 0 };
        let ([recurrent, dense], _) = costs(&cases, budget, overlap);
        // A fork just below a cut keeps no state, and small batches have many such.
        assert!(recurrent * 100 <= dense * 110, "{recurrent} for {dense} in {batch_tokens}");
    }
}

#[test]
fn generations_replay_nothing_and_leave_no_trail_of_states() {
    let goal = Goal::Generate { tokens: 30, sampling: None };
    let cases = Vec::from_iter((0..40).map(|item| (vec![10 + item; 20], goal)));
    for (states, overlap) in itertools::iproduct!([2, 5, 16], [false, true]) {
        let budget =
            Budget { batch_tokens: 64, kv_tokens: 9999, states: Some(states), thin_batch: 0 };
        let ([recurrent, dense], _) = costs(&cases, budget, overlap);
        assert_eq!(recurrent, dense, "with {states} states");
    }
    let budget = Budget { batch_tokens: 64, kv_tokens: 9999, states: Some(99), thin_batch: 0 };
    let longest = cases.iter().max_by_key(|case| alone(case).1.len()).unwrap();
    let (_, model) = costs(std::slice::from_ref(longest), budget, false);
    assert!(model.states_written > 8 && model.states.len() <= 3);
}

#[test]
fn a_token_that_does_not_fit_alone_is_an_error() {
    let mut scheduler =
        Scheduler::new(Budget { batch_tokens: 9, kv_tokens: 9, states: None, thin_batch: 0 });
    scheduler.add(0, &[1, 2, 3, 1], Goal::Score { tokens: 1 }, 0);
    let error =
        scheduler.schedule().run(&mut HashModel::default(), &Monitor::default()).unwrap_err();
    assert!(error.to_string().contains("--kv-memory"), "{error}");
}
