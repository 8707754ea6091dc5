//! Packs sequences of token ids into batches. It handles integers only: no text and no tensors.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use corvid_kernels::{Draw, LogitsRequest, Prediction, Row, StateLink};
use corvid_tasks::Sampling;
use rustc_hash::{FxHashMap, FxHashSet};

use super::batch::ScheduledBatch;
use super::guess::guess;
use super::sequence::{Goal, Sequence};
use super::states::{Claim, Claimant, States};
use super::tree::{Node, NodeId, NotFinite, Path, Tree};

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub batch_tokens: usize,
    /// A sequence that needs more runs alone.
    pub kv_tokens: usize,
    /// The number of recurrent states that can be kept, if the model has any.
    pub states: Option<usize>,
    /// A batch of fewer rows may be filled up to so many with guessed tokens.
    pub thin_batch: usize,
}

/// A sequence that has reached its goal. Its tokens stay in the tree while `trail` is kept.
pub struct Finished<Id> {
    pub id: Id,
    /// A generation has none.
    pub logprobs: Result<Vec<f32>, NotFinite>,
    /// Each scored token was the likeliest in its place.
    pub is_greedy: bool,
    pub trail: Trail,
}

/// What a sequence holds of the tree, until it is given to [`Scheduler::release`].
pub struct Trail {
    path: Path,
    /// The places where its episode's next turn may fork.
    turn_ends: Vec<Claim>,
}

/// Sequences run in the order of their ids.
pub struct Scheduler<Id> {
    budget: Budget,
    tree: Tree,
    states: Option<States>,
    waiting: BTreeMap<Id, Sequence>,
    /// Each has its tip pinned, and room for its growth, so none is ever pre-empted.
    running: Vec<(Id, Sequence)>,
    next: Selection,
    /// There is one for each logits request of the batch that is under way.
    pending_logits: Vec<PendingLogits>,
    /// The guesses of the batch that is under way, each pinned at its end.
    guesses: Vec<Path>,
    tokens_computed: u64,
}

/// The nodes and sequences that wait for one prediction.
struct PendingLogits {
    node: NodeId,
    children: Vec<NodeId>,
    /// The index of the running sequence that each draw is for.
    samplers: Vec<usize>,
}

/// The nodes of the next batch; a parent comes before its children.
#[derive(Default)]
struct Selection {
    nodes: Vec<NodeId>,
    members: FxHashSet<NodeId>,
}

impl Selection {
    /// Gives the node a slot if it has none, and tells whether it is new to the batch.
    fn add(&mut self, node: NodeId, tree: &mut Tree, kv_tokens: usize) -> bool {
        let is_new = self.members.insert(node);
        if is_new {
            if tree[node].slot.is_none() {
                tree.give_slot(node, kv_tokens);
            }
            self.nodes.push(node);
        }
        is_new
    }
}

impl<Id: Ord + Copy> Scheduler<Id> {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            tree: Tree::default(),
            states: budget.states.map(States::new),
            waiting: BTreeMap::new(),
            running: Vec::new(),
            next: Selection::default(),
            pending_logits: Vec::new(),
            guesses: Vec::new(),
            tokens_computed: 0,
        }
    }

    pub fn tokens_computed(&self) -> u64 {
        self.tokens_computed
    }

    pub fn tokens_held(&self) -> usize {
        self.tree.node_count()
    }

    /// `rewritten` counts the last tokens of the context that a next turn would not repeat.
    pub fn add(&mut self, id: Id, tokens: &[u32], goal: Goal, rewritten: usize) {
        let path = self.tree.insert(None, tokens);
        match goal {
            Goal::Score { tokens } => {
                for node in Vec::from_iter(self.tree.ancestry(path.end()).take(tokens)) {
                    self.tree.await_logprob(node);
                }
            }
            Goal::Generate { .. } => self.tree.await_best(path.end()),
        }
        let mut sequence = Sequence {
            path,
            goal,
            start: None,
            turn_ends: Vec::new(),
            drawn: None,
            generated: 0,
            scheduled: false,
        };
        if self.states.is_some() {
            sequence.claim_states(&mut self.tree, rewritten);
        }
        self.waiting.insert(id, sequence);
    }

    pub fn release(&mut self, Trail { path, turn_ends }: Trail) {
        turn_ends.into_iter().for_each(|claim| claim.withdraw(&mut self.tree));
        self.tree.release(path);
    }

    /// Completes the next batch, which must be postprocessed before another is scheduled.
    pub fn schedule(&mut self) -> ScheduledBatch {
        self.select(self.budget.batch_tokens);
        self.add_guesses();
        let mut samplers = FxHashMap::<NodeId, Vec<(usize, Sampling)>>::default();
        for (index, (_, sequence)) in self.running.iter_mut().enumerate() {
            sequence.scheduled = false;
            if let Some(sampling) = sequence.sampling() {
                samplers.entry(sequence.path.end()).or_default().push((index, sampling));
            }
        }
        let (mut rows, mut logits_requests) = (Vec::new(), Vec::new());
        let nodes = std::mem::take(&mut self.next).nodes;
        for (row, &node) in nodes.iter().enumerate() {
            let Node { token, position, slot, .. } = self.tree[node];
            rows.push(Row { token, position, slot: slot.expect("a selected node has a slot") });
            let Some(children) = self.tree[node].awaited.take() else { continue };
            let targets = children.iter().map(|&child| self.tree[child].token).collect();
            let (samplers, draws) = (samplers.remove(&node).into_iter().flatten())
                .map(|(index, Sampling { temperature, seed })| {
                    (index, Draw::new(temperature, seed, position))
                })
                .unzip();
            logits_requests.push(LogitsRequest { row, targets, draws });
            self.pending_logits.push(PendingLogits { node, children, samplers });
        }
        self.tokens_computed += rows.len() as u64;
        let states = self.link_states(&nodes);
        ScheduledBatch { rows, logits_requests, parents: self.tree.slot_parents(), states }
    }

    /// Puts guessed tokens after long greedy answers, while the batch is thin. They only fill in the
    /// best tokens of more nodes, which [`Self::extend`] then follows as far as they were right.
    fn add_guesses(&mut self) {
        let Self { budget, tree, running, next, guesses, .. } = self;
        // A wrong guess would cost a recurrent model a state, or a replay.
        if budget.states.is_some() {
            return;
        }
        let rows = budget.thin_batch.min(budget.batch_tokens);
        for (_, sequence) in running.iter().filter(|(_, own)| own.is_long_and_greedy()) {
            let (end, free) =
                (sequence.path.end(), budget.kv_tokens.saturating_sub(tree.pinned_count()));
            let most = rows.saturating_sub(next.nodes.len()).min(sequence.growth()).min(free);
            if most == 0 || !next.members.contains(&end) {
                continue;
            }
            let tokens = guess(tree.tokens(end), most);
            let path = tree.insert(Some(end), &tokens);
            tree.pin(path.end());
            let nodes = Vec::from_iter(tree.ancestry(path.end()).take(tokens.len()));
            for &node in nodes.iter().rev() {
                tree.await_best(node);
                next.add(node, tree, budget.kv_tokens);
            }
            guesses.push(path);
        }
    }

    fn link_states(&mut self, rows: &[NodeId]) -> Vec<StateLink> {
        let Some(states) = &mut self.states else { return Vec::new() };
        let resumes = self.running.iter().map(|(_, sequence)| sequence.resume_point(&self.tree));
        let resumes = Vec::from_iter(resumes);
        states.link(&mut self.tree, rows, &resumes)
    }

    /// While a batch is under way, chooses as much of the next as does not wait on it. That leaves
    /// room for a token of each generation.
    pub fn plan_ahead(&mut self) {
        let generations = self.running.iter().filter(|(_, sequence)| sequence.growth() > 0).count();
        self.select(self.budget.batch_tokens.saturating_sub(generations));
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Takes in a batch's predictions. `on_token` gets each generated token, and may end its sequence.
    pub fn postprocess(
        &mut self,
        predictions: &[Prediction],
        mut on_token: impl FnMut(Id, u32) -> ControlFlow<()>,
    ) -> Vec<Finished<Id>> {
        for (pending, prediction) in self.pending_logits.drain(..).zip(predictions) {
            self.tree.record(pending.node, &pending.children, prediction);
            for (index, &token) in pending.samplers.into_iter().zip(&prediction.drawn) {
                self.running[index].1.drawn =
                    Some(prediction.finite.then_some(token).ok_or(NotFinite));
            }
        }
        let mut finished = Vec::new();
        for (id, mut sequence) in std::mem::take(&mut self.running) {
            let outcome = match sequence.goal {
                _ if sequence.scheduled => None,
                Goal::Score { tokens } => self.logprobs(&sequence.path, tokens),
                Goal::Generate { .. } => self.extend(&mut sequence, |token| on_token(id, token)),
            };
            if let Some(logprobs) = outcome {
                self.tree.unpin(sequence.tip(&self.tree));
                let is_greedy = self.is_greedy(&sequence);
                if self.states.is_some() && sequence.generates() {
                    let end = Claim::new(&mut self.tree, sequence.path.end(), Claimant::NextTurn);
                    sequence.turn_ends.push(end);
                }
                let trail = Trail { path: sequence.path, turn_ends: sequence.turn_ends };
                finished.push(Finished { id, logprobs, is_greedy, trail });
            } else {
                self.running.push((id, sequence));
            }
        }
        for guess in self.guesses.drain(..) {
            self.tree.unpin(guess.end());
            self.tree.release(guess);
        }
        finished
    }

    /// Serves the running sequences, then starts waiting ones while the batch, the KV and the
    /// states have room.
    fn select(&mut self, room: usize) {
        let mut growth: usize = self.running.iter().map(|(_, sequence)| sequence.growth()).sum();
        let mut generations = self.running.iter().filter(|(_, own)| own.generates()).count();
        let most_generations = self.states.as_ref().map_or(usize::MAX, States::most_generations);
        for index in 0.. {
            if self.next.nodes.len() >= room {
                break;
            }
            if index == self.running.len() {
                let Some(mut next) = self.waiting.first_entry() else { break };
                let tip = next.get().tip(&self.tree);
                growth += next.get().growth();
                let needed = self.tree.pinned_count() + self.tree.pin_cost(tip) + growth;
                generations += usize::from(next.get().generates());
                if (needed > self.budget.kv_tokens || generations > most_generations) && index > 0 {
                    break;
                }
                if let Some(claim) = next.get_mut().start.take() {
                    claim.withdraw(&mut self.tree);
                }
                self.tree.pin(tip);
                if next.get().sampling().is_some() {
                    self.tree.await_logits(tip);
                }
                self.running.push(next.remove_entry());
            }
            let mut nodes = self.running[index].1.unfinished_nodes(&self.tree);
            if self.states.is_some() {
                nodes = States::with_replays(&self.tree, &nodes, &self.next.members);
                nodes.truncate(room - self.next.nodes.len());
            }
            for node in nodes {
                if let Some(states) = &mut self.states
                    && !states.hold_start(&self.tree, node, &self.next.members)
                {
                    return;
                }
                if self.next.nodes.len() < room
                    && self.next.add(node, &mut self.tree, self.budget.kv_tokens)
                {
                    self.running[index].1.scheduled = true;
                }
            }
        }
    }

    fn logprobs(&self, path: &Path, tokens: usize) -> Option<Result<Vec<f32>, NotFinite>> {
        let scored = self.tree.ancestry(path.end()).take(tokens);
        let backwards = scored.map(|node| self.tree[node].logprob).collect::<Option<Vec<_>>>()?;
        Some(backwards.into_iter().rev().collect())
    }

    fn is_greedy(&self, sequence: &Sequence) -> bool {
        let is_best = |node: &Node| {
            node.parent.is_some_and(|parent| self.tree[parent].best == Some(Ok(node.token)))
        };
        self.tree
            .ancestry(sequence.path.end())
            .take(sequence.logit_rows())
            .all(|node| is_best(&self.tree[node]))
    }

    /// Follows the best tokens as far as they are known, which along a scored choice is several.
    fn extend(
        &mut self,
        sequence: &mut Sequence,
        mut on_token: impl FnMut(u32) -> ControlFlow<()>,
    ) -> Option<Result<Vec<f32>, NotFinite>> {
        while let Goal::Generate { tokens, sampling } = &mut sequence.goal {
            let end = sequence.path.end();
            let next = if sampling.is_some() { sequence.drawn.take() } else { self.tree[end].best };
            let token = match next? {
                Ok(token) => token,
                Err(error) => return Some(Err(error)),
            };
            *tokens -= 1;
            sequence.generated += 1;
            if on_token(token).is_break() || *tokens == 0 {
                break;
            }
            let longer = self.tree.insert(Some(end), &[token]);
            match sampling {
                Some(_) => self.tree.await_logits(longer.end()),
                None => self.tree.await_best(longer.end()),
            }
            self.tree.pin(longer.end());
            self.tree.unpin(end);
            self.tree.release(std::mem::replace(&mut sequence.path, longer));
        }
        Some(Ok(Vec::new()))
    }
}

#[cfg(test)]
mod tests;
