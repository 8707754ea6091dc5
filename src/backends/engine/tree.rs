//! The prefix tree of all pending sequences, one node a token, and the KV slots that nodes hold.
//!
//! A node lives while some [`Path`] passes through it. It is *pinned* while a running sequence does.
//! An unpinned node keeps its slot until another needs it, the longest idle going first.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use corvid_kernels::{Prediction, Slot, StateSlot};
use rustc_hash::FxHashMap;

use super::states::ClaimCounts;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeId(u32);

/// Keeps a node and its ancestors in the tree, until it is given to [`Tree::release`].
#[derive(Debug)]
#[must_use]
pub struct Path(NodeId);

impl Path {
    pub fn end(&self) -> NodeId {
        self.0
    }
}

/// The model's logits were not finite.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NotFinite;

#[derive(Debug, Default)]
pub struct Node {
    pub token: u32,
    pub parent: Option<NodeId>,
    pub position: u32,
    /// If a node has a slot, so have all its ancestors.
    pub slot: Option<Slot>,
    /// Where the recurrent state after this token is kept. Only a node with a slot has one.
    pub state: Option<StateSlot>,
    pub claims: ClaimCounts,
    /// The log-probability of this token after its ancestors.
    pub logprob: Option<Result<f32, NotFinite>>,
    /// The most likely next token.
    pub best: Option<Result<u32, NotFinite>>,
    /// This is set while its logits are awaited, and lists the children that need a log-probability.
    pub awaited: Option<Vec<NodeId>>,
    /// The number of its children, and of the paths that end here.
    references: u32,
    /// The number of its pinned children, and of the pins that end here.
    pins: u32,
    /// The time on the tree's clock when it last lost its pins.
    idle_since: u64,
}

impl Node {
    pub fn is_fork(&self) -> bool {
        self.references > 1
    }
}

#[derive(Default)]
pub struct Tree {
    nodes: Vec<Node>,
    spare_nodes: Vec<NodeId>,
    children: FxHashMap<(Option<NodeId>, u32), NodeId>,
    /// The tokens and nodes of the last sequence from the root, until a node is removed.
    last_inserted: Vec<(u32, NodeId)>,
    pinned: usize,
    /// The unpinned nodes that have slots. A child always comes before its parent.
    idle: BTreeMap<u64, NodeId>,
    clock: u64,
    /// This is copied only if it changes while a batch is under way.
    slot_parents: Arc<Vec<Option<Slot>>>,
    /// The lowest slot is reused first, which keeps the pages in use few.
    spare_slots: BinaryHeap<Reverse<Slot>>,
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }
}

impl IndexMut<NodeId> for Tree {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0 as usize]
    }
}

impl Tree {
    pub fn node_count(&self) -> usize {
        self.children.len()
    }

    pub fn pinned_count(&self) -> usize {
        self.pinned
    }

    pub fn slot_parents(&self) -> Arc<Vec<Option<Slot>>> {
        self.slot_parents.clone()
    }

    /// Yields the node, then its parent, and so on.
    pub fn ancestry(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self[node].parent)
    }

    /// Returns the tokens from the root down to the node.
    pub fn tokens(&self, node: NodeId) -> Vec<u32> {
        let mut tokens = Vec::from_iter(self.ancestry(node).map(|node| self[node].token));
        tokens.reverse();
        tokens
    }

    /// Adds `tokens` below `parent`. Without a parent, there must be at least one.
    pub fn insert(&mut self, parent: Option<NodeId>, tokens: &[u32]) -> Path {
        let end = match parent {
            Some(_) => tokens.iter().fold(parent, |parent, &token| Some(self.child(parent, token))),
            None => self.insert_from_the_root(tokens),
        };
        let end = end.expect("a sequence has a token");
        self[end].references += 1;
        Path(end)
    }

    /// Choices come one after another, so most of a sequence is that of the one before.
    fn insert_from_the_root(&mut self, tokens: &[u32]) -> Option<NodeId> {
        let shared = self
            .last_inserted
            .iter()
            .zip(tokens)
            .take_while(|((known, _), token)| known == *token)
            .count();
        self.last_inserted.truncate(shared);
        for &token in &tokens[shared..] {
            let node = self.child(self.last_inserted.last().map(|&(_, node)| node), token);
            self.last_inserted.push((token, node));
        }
        self.last_inserted.last().map(|&(_, node)| node)
    }

    fn child(&mut self, parent: Option<NodeId>, token: u32) -> NodeId {
        if let Some(&known) = self.children.get(&(parent, token)) {
            return known;
        }
        let id = self.spare_nodes.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            NodeId(self.nodes.len() as u32 - 1)
        });
        let position = parent.map_or(0, |parent| self[parent].position + 1);
        self[id] = Node { token, parent, position, ..Node::default() };
        if let Some(parent) = parent {
            self[parent].references += 1;
        }
        self.children.insert((parent, token), id);
        id
    }

    /// Removes the nodes that only this path held. None of those may be pinned.
    pub fn release(&mut self, path: Path) {
        let mut next = Some(path.0);
        while let Some(id) = next {
            self[id].references -= 1;
            if self[id].references > 0 {
                break;
            }
            self.last_inserted.clear();
            next = self[id].parent;
            self.children.remove(&(next, self[id].token));
            self.take_slot(id);
            self.spare_nodes.push(id);
        }
    }

    /// Returns how many more nodes would be pinned if this one were.
    pub fn pin_cost(&self, node: NodeId) -> usize {
        self.ancestry(node).take_while(|&node| self[node].pins == 0).count()
    }

    pub fn pin(&mut self, node: NodeId) {
        let mut next = Some(node);
        while let Some(id) = next {
            self[id].pins += 1;
            if self[id].pins > 1 {
                break;
            }
            self.pinned += 1;
            self.idle.remove(&{ self[id].idle_since });
            next = self[id].parent;
        }
    }

    pub fn unpin(&mut self, node: NodeId) {
        let mut next = Some(node);
        while let Some(id) = next {
            self[id].pins -= 1;
            if self[id].pins > 0 {
                break;
            }
            self.pinned -= 1;
            self.clock += 1;
            self[id].idle_since = self.clock;
            if self[id].slot.is_some() {
                self.idle.insert(self.clock, id);
            }
            next = self[id].parent;
        }
    }

    /// Gives a slot to a pinned node whose parent has one. More than `capacity` slots come to exist
    /// only if more nodes than that are pinned.
    pub fn give_slot(&mut self, node: NodeId, capacity: usize) -> Slot {
        if self.slot_parents.len() - self.spare_slots.len() >= capacity
            && let Some((_, &longest_idle)) = self.idle.first_key_value()
        {
            self.take_slot(longest_idle);
        }
        let slot = self.spare_slots.pop().map_or_else(
            || {
                Arc::make_mut(&mut self.slot_parents).push(None);
                Slot(self.slot_parents.len() as u32 - 1)
            },
            |Reverse(slot)| slot,
        );
        let parent = self[node].parent.and_then(|parent| self[parent].slot);
        Arc::make_mut(&mut self.slot_parents)[slot.index()] = parent;
        self[node].slot = Some(slot);
        slot
    }

    fn take_slot(&mut self, node: NodeId) {
        if let Some(slot) = self[node].slot.take() {
            self[node].state = None;
            self.idle.remove(&{ self[node].idle_since });
            self.spare_slots.push(Reverse(slot));
        }
    }

    /// Awaits the node's log-probability, unless it is known. The node must have a parent.
    pub fn await_logprob(&mut self, node: NodeId) {
        if let (None, Some(parent)) = (self[node].logprob, self[node].parent) {
            let children = self[parent].awaited.get_or_insert_default();
            if !children.contains(&node) {
                children.push(node);
            }
        }
    }

    pub fn await_best(&mut self, node: NodeId) {
        if self[node].best.is_none() {
            self.await_logits(node);
        }
    }

    /// Marks the node to be computed, even if it has been before.
    pub fn await_logits(&mut self, node: NodeId) {
        self[node].awaited.get_or_insert_default();
    }

    /// Stores the node's prediction, whose targets were `children`.
    pub fn record(&mut self, node: NodeId, children: &[NodeId], prediction: &Prediction) {
        let checked = prediction.finite.then_some(()).ok_or(NotFinite);
        self[node].best = Some(checked.map(|()| prediction.best));
        for (&child, &logprob) in children.iter().zip(&prediction.logprobs) {
            self[child].logprob = Some(checked.map(|()| logprob));
        }
        // Whoever asked for these again while the batch was under way may now finish and free them.
        if let Some(awaited) = &mut self[node].awaited {
            awaited.retain(|child| !children.contains(child));
        }
    }
}
