//! One choice or one generation, and what it needs of the tree.

use corvid_tasks::Sampling;

use super::states::{Claim, Claimant};
use super::tree::{NodeId, NotFinite, Path, Tree};

#[derive(Debug, Clone, Copy)]
pub enum Goal {
    /// It wants the log-probabilities of its last `tokens` tokens, which are not all of them.
    Score { tokens: usize },
    /// It wants from one to `tokens` more tokens, which are greedy without `sampling`.
    Generate { tokens: usize, sampling: Option<Sampling> },
}

/// An answer that has come to so many tokens counts as long.
const LONG_ANSWER: usize = 16;

pub struct Sequence {
    pub path: Path,
    pub goal: Goal,
    /// It has these claims only on a model with recurrent layers, and the first only while it waits.
    pub start: Option<Claim>,
    pub turn_ends: Vec<Claim>,
    /// Its next token, if it samples. Unlike the best one, that is no property of a node.
    pub drawn: Option<Result<u32, NotFinite>>,
    /// The number of tokens that it has generated.
    pub generated: usize,
    /// It has nodes in the next batch, which rely on its pin.
    pub scheduled: bool,
}

impl Sequence {
    pub fn sampling(&self) -> Option<Sampling> {
        match self.goal {
            Goal::Score { .. } => None,
            Goal::Generate { sampling, .. } => sampling,
        }
    }

    pub fn generates(&self) -> bool {
        matches!(self.goal, Goal::Generate { .. })
    }

    pub fn is_long_and_greedy(&self) -> bool {
        self.generated >= LONG_ANSWER && self.sampling().is_none()
    }

    /// Claims the deepest state that it could start from, and the one where the next turn forks.
    pub fn claim_states(&mut self, tree: &mut Tree, rewritten: usize) {
        let (tip, is_greedy) = (self.tip(tree), self.generates() && self.sampling().is_none());
        let start = if is_greedy { Some(tip) } else { tree[tip].parent };
        let turn_end = tree.ancestry(tip).nth(self.logit_rows() - 1 + rewritten);
        self.start = start.map(|node| Claim::new(tree, node, Claimant::Waiting));
        self.turn_ends.extend(turn_end.map(|node| Claim::new(tree, node, Claimant::NextTurn)));
    }

    /// Returns the deepest node that needs a forward pass: a choice's last token never does.
    pub fn tip(&self, tree: &Tree) -> NodeId {
        match self.goal {
            Goal::Score { .. } => {
                tree[self.path.end()].parent.expect("a context precedes a choice")
            }
            Goal::Generate { .. } => self.path.end(),
        }
    }

    /// Returns the slots that it may yet need beyond its tip.
    pub fn growth(&self) -> usize {
        match self.goal {
            Goal::Score { .. } => 0,
            Goal::Generate { tokens, .. } => tokens.saturating_sub(1),
        }
    }

    /// Returns the number of nodes, from the tip up, whose logits it needs.
    pub fn logit_rows(&self) -> usize {
        match self.goal {
            Goal::Score { tokens } => tokens,
            Goal::Generate { .. } => 1,
        }
    }

    /// Lists the nodes to compute, from the root down. A node that has its KV runs again only if
    /// its logits were asked for late.
    pub fn unfinished_nodes(&self, tree: &Tree) -> Vec<NodeId> {
        let mut nodes = Vec::new();
        for (height, id) in tree.ancestry(self.tip(tree)).enumerate() {
            let (node, gives_logits) = (&tree[id], height < self.logit_rows());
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

    /// Returns the node whose state it needs once the scheduled rows have run, unless it ends then.
    pub fn resume_point(&self, tree: &Tree) -> Option<NodeId> {
        match self.unfinished_nodes(tree).first() {
            Some(&next) => tree[next].parent,
            None => self.generates().then(|| self.path.end()),
        }
    }
}
