//! Packs sequences of token ids into batches. It handles integers only: no text and no tensors.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use corvid_kernels::{Draw, LogitsRequest, Prediction, Row};
use corvid_tasks::Sampling;
use rustc_hash::{FxHashMap, FxHashSet};

use super::batch::ScheduledBatch;
use super::tree::{Node, NodeId, NotFinite, Path, Tree};

#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub batch_tokens: usize,
    /// A sequence that needs more runs alone.
    pub kv_tokens: usize,
}

#[derive(Debug, Clone, Copy)]
pub enum Goal {
    /// It wants the log-probabilities of its last `tokens` tokens, which are not all of them.
    Score { tokens: usize },
    /// It wants from one to `tokens` more tokens, which are greedy without `sampling`.
    Generate { tokens: usize, sampling: Option<Sampling> },
}

/// A sequence that has reached its goal. Its tokens stay in the tree while `path` is kept.
pub struct Finished<Id> {
    pub id: Id,
    /// A generation has none.
    pub logprobs: Result<Vec<f32>, NotFinite>,
    /// Each scored token was the likeliest in its place.
    pub is_greedy: bool,
    pub path: Path,
}

struct Sequence {
    path: Path,
    goal: Goal,
    /// Its next token, if it samples. Unlike the best one, that is no property of a node.
    drawn: Option<Result<u32, NotFinite>>,
    /// It has nodes in the next batch, which rely on its pin.
    scheduled: bool,
}

impl Sequence {
    fn sampling(&self) -> Option<Sampling> {
        match self.goal {
            Goal::Score { .. } => None,
            Goal::Generate { sampling, .. } => sampling,
        }
    }

    /// Returns the deepest node that needs a forward pass: a choice's last token never does.
    fn tip(&self, tree: &Tree) -> NodeId {
        match self.goal {
            Goal::Score { .. } => {
                tree[self.path.end()].parent.expect("a context precedes a choice")
            }
            Goal::Generate { .. } => self.path.end(),
        }
    }

    /// Returns the slots that it may yet need beyond its tip.
    fn growth(&self) -> usize {
        match self.goal {
            Goal::Score { .. } => 0,
            Goal::Generate { tokens, .. } => tokens.saturating_sub(1),
        }
    }

    /// Returns the number of nodes, from the tip up, whose logits it needs.
    fn logit_rows(&self) -> usize {
        match self.goal {
            Goal::Score { tokens } => tokens,
            Goal::Generate { .. } => 1,
        }
    }
}

/// Sequences run in the order of their ids.
pub struct Scheduler<Id> {
    budget: Budget,
    tree: Tree,
    waiting: BTreeMap<Id, Sequence>,
    /// Each has its tip pinned, and room for its growth, so none is ever pre-empted.
    running: Vec<(Id, Sequence)>,
    next: Selection,
    /// There is one for each logits request of the batch that is under way.
    pending_logits: Vec<PendingLogits>,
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

impl<Id: Ord + Copy> Scheduler<Id> {
    pub fn new(budget: Budget) -> Self {
        Self {
            budget,
            tree: Tree::default(),
            waiting: BTreeMap::new(),
            running: Vec::new(),
            next: Selection::default(),
            pending_logits: Vec::new(),
            tokens_computed: 0,
        }
    }

    pub fn tokens_computed(&self) -> u64 {
        self.tokens_computed
    }

    pub fn tokens_held(&self) -> usize {
        self.tree.node_count()
    }

    pub fn add(&mut self, id: Id, tokens: &[u32], goal: Goal) {
        let path = self.tree.insert(None, tokens);
        match goal {
            Goal::Score { tokens } => {
                for node in Vec::from_iter(self.tree.ancestry(path.end()).take(tokens)) {
                    self.tree.await_logprob(node);
                }
            }
            Goal::Generate { .. } => self.tree.await_best(path.end()),
        }
        self.waiting.insert(id, Sequence { path, goal, drawn: None, scheduled: false });
    }

    pub fn release(&mut self, path: Path) {
        self.tree.release(path);
    }

    /// Completes the next batch, which must be postprocessed before another is scheduled.
    pub fn schedule(&mut self) -> ScheduledBatch {
        self.select(self.budget.batch_tokens);
        let mut samplers = FxHashMap::<NodeId, Vec<(usize, Sampling)>>::default();
        for (index, (_, sequence)) in self.running.iter_mut().enumerate() {
            sequence.scheduled = false;
            if let Some(sampling) = sequence.sampling() {
                samplers.entry(sequence.path.end()).or_default().push((index, sampling));
            }
        }
        let (mut rows, mut logits_requests) = (Vec::new(), Vec::new());
        for (row, node) in std::mem::take(&mut self.next).nodes.into_iter().enumerate() {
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
        ScheduledBatch { rows, logits_requests, parents: self.tree.slot_parents() }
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
                finished.push(Finished { id, logprobs, is_greedy, path: sequence.path });
            } else {
                self.running.push((id, sequence));
            }
        }
        finished
    }

    /// Serves the running sequences, then starts waiting ones while the batch and the KV have room.
    fn select(&mut self, room: usize) {
        let mut growth: usize = self.running.iter().map(|(_, sequence)| sequence.growth()).sum();
        for index in 0.. {
            if self.next.nodes.len() >= room {
                break;
            }
            if index == self.running.len() {
                let Some(next) = self.waiting.first_entry() else { break };
                let tip = next.get().tip(&self.tree);
                growth += next.get().growth();
                let needed = self.tree.pinned_count() + self.tree.pin_cost(tip) + growth;
                if needed > self.budget.kv_tokens && index > 0 {
                    break;
                }
                self.tree.pin(tip);
                if next.get().sampling().is_some() {
                    self.tree.await_logits(tip);
                }
                self.running.push(next.remove_entry());
            }
            for node in self.unfinished_nodes(&self.running[index].1) {
                if self.next.nodes.len() < room && self.next.members.insert(node) {
                    if self.tree[node].slot.is_none() {
                        self.tree.give_slot(node, self.budget.kv_tokens);
                    }
                    self.next.nodes.push(node);
                    self.running[index].1.scheduled = true;
                }
            }
        }
    }

    /// Lists the nodes to compute, from the root down. A node that has its KV runs again only if
    /// its logits were asked for late.
    fn unfinished_nodes(&self, sequence: &Sequence) -> Vec<NodeId> {
        let tree = &self.tree;
        let mut nodes = Vec::new();
        for (height, id) in tree.ancestry(sequence.tip(tree)).enumerate() {
            let (node, gives_logits) = (&tree[id], height < sequence.logit_rows());
            if (gives_logits && node.awaited.is_some())
                || (!nodes.is_empty() && node.slot.is_none())
            {
                nodes.push(id);
            } else if !gives_logits {
                break;
            }
        }
        nodes.reverse();
        nodes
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
