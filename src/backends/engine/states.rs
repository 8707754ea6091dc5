//! Decides at which nodes of the tree the recurrent layers keep their state.
//!
//! A row can run only after its parent's state, which is in the same batch or in a slot. Failing
//! that, its ancestors are replayed from the nearest state that is kept. So a state is only ever a
//! short cut, and there are few slots: each batch ranks the states that are kept and those that its
//! rows could keep, by who needs them and then by the rows that they save.

use corvid_kernels::{Previous, StateLink, StateSlot};
use rustc_hash::{FxHashMap, FxHashSet};

use super::batch::state_slot;
use super::tree::{NodeId, Tree};

/// A batch reads one state and writes another.
pub const FEWEST_STATES: usize = 2;

/// A generation reads its last state and writes the next. A conversation keeps its turn's end too.
pub const STATES_PER_GENERATION: usize = 2;
const STATES_PER_CONVERSATION: usize = STATES_PER_GENERATION + 1;

/// Replaying fewer rows than this costs about as much as copying a state.
const SHORT_REPLAY: u32 = 4;

/// Why a state is wanted, from the weakest reason to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Nobody,
    /// The tree forks here, so sequences that are yet to come may too.
    Fork,
    NextTurn,
    Waiting,
    Running,
    /// The oldest running sequence never loses its state, so the engine always gets on.
    Oldest,
}

impl Need {
    /// Returns the fewest rows that a new state must save.
    fn least_saving(self) -> u32 {
        match self {
            Self::Nobody => u32::MAX,
            Self::Fork => 4 * SHORT_REPLAY,
            Self::NextTurn | Self::Waiting => SHORT_REPLAY,
            Self::Running | Self::Oldest => 0,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Claimant {
    /// A sequence that has not started.
    Waiting,
    /// The turn that may follow this one.
    NextTurn,
}

/// The number of claims on a node and on those below it, for each [`Claimant`].
pub type ClaimCounts = [u32; 2];

/// Asks for a state at a node, or as near above it as can be, until it is withdrawn.
#[derive(Debug)]
#[must_use]
pub struct Claim(NodeId, Claimant);

impl Claim {
    pub fn new(tree: &mut Tree, node: NodeId, claimant: Claimant) -> Self {
        let claim = Self(node, claimant);
        claim.count(tree, 1);
        claim
    }

    pub fn withdraw(self, tree: &mut Tree) {
        self.count(tree, -1);
    }

    fn count(&self, tree: &mut Tree, change: i32) {
        let mut next = Some(self.0);
        while let Some(node) = next {
            let count = &mut tree[node].claims[self.1 as usize];
            *count = count.wrapping_add_signed(change);
            next = tree[node].parent;
        }
    }
}

/// Returns the share of `slots` that one conversation takes.
pub fn conversation_share(slots: usize) -> f64 {
    STATES_PER_CONVERSATION as f64 / for_sequences(slots) as f64
}

/// Some slots are left for the prefixes that sequences share, and for where a batch is cut.
fn for_sequences(slots: usize) -> usize {
    slots - 1 - slots / 8
}

pub struct States {
    slots: usize,
    /// An entry is void once its node has lost the state, which goes with the node's KV.
    kept: Vec<(NodeId, StateSlot)>,
    /// The slots that the next batch starts from.
    read: FxHashSet<StateSlot>,
}

impl States {
    pub fn new(slots: usize) -> Self {
        assert!(slots >= FEWEST_STATES, "the memory plan refuses fewer states");
        Self { slots, kept: Vec::new(), read: FxHashSet::default() }
    }

    pub fn most_generations(&self) -> usize {
        (for_sequences(self.slots) / STATES_PER_GENERATION).max(1)
    }

    /// Takes nodes of one path, from the root down. Returns those that are not yet `selected`, each
    /// after the ancestors that must be replayed for it.
    pub fn with_replays(
        tree: &Tree,
        nodes: &[NodeId],
        selected: &FxHashSet<NodeId>,
    ) -> Vec<NodeId> {
        let mut all = Vec::new();
        for &node in nodes.iter().filter(|node| !selected.contains(node)) {
            let (start, last) = (all.len(), all.last().copied());
            all.extend(tree.ancestry(node).skip(1).take_while(|&above| {
                Some(above) != last && tree[above].state.is_none() && !selected.contains(&above)
            }));
            all[start..].reverse();
            all.push(node);
        }
        all
    }

    /// Holds the state that a node would start from in the next batch. It declines if that would
    /// leave the batch no slot to write.
    pub fn hold_start(&mut self, tree: &Tree, node: NodeId, selected: &FxHashSet<NodeId>) -> bool {
        let outside = tree[node].parent.filter(|parent| !selected.contains(parent));
        let Some(slot) = outside.and_then(|parent| tree[parent].state) else { return true };
        self.read.contains(&slot) || (self.read.len() + 1 < self.slots && self.read.insert(slot))
    }

    /// Links a batch's rows to their states, and chooses what is kept from now on. `resumes` has
    /// the node that each running sequence will go on from, if it goes on, with the oldest first.
    pub fn link(
        &mut self,
        tree: &mut Tree,
        rows: &[NodeId],
        resumes: &[Option<NodeId>],
    ) -> Vec<StateLink> {
        self.kept.retain(|&(node, slot)| tree[node].state == Some(slot));
        let mut places = FxHashMap::default();
        let mut links = Vec::from_iter(rows.iter().enumerate().map(|(row, &node)| {
            places.insert(node, row);
            let previous = tree[node].parent.map_or(Previous::Start, |parent| {
                let kept = || Previous::Kept(tree[parent].state.expect("its state is held"));
                places.get(&parent).map_or_else(kept, |&row| Previous::Row(row))
            });
            StateLink { previous, keep: None }
        }));

        let read = std::mem::take(&mut self.read);
        let fresh = rows.iter().copied().filter(|&node| tree[node].state.is_none());
        let nodes = self.kept.iter().map(|&(node, _)| node).chain(fresh).collect();
        let mut sites = Sites::new(tree, nodes, resumes, &read);
        sites.choose(self.slots);

        for site in sites.0.iter().filter(|site| !site.is_chosen) {
            tree[site.node].state = None;
        }
        self.kept.retain(|&(node, _)| tree[node].state.is_some());
        let taken = FxHashSet::from_iter(self.kept.iter().map(|&(_, slot)| slot));
        // The lowest slots go first, since the CPU allocates a slot when it is first written.
        let free = (0..self.slots).map(state_slot).filter(|slot| !taken.contains(slot));
        let new = sites.0.iter().filter(|site| site.is_chosen && !site.is_kept);
        for (site, slot) in new.zip(free) {
            (tree[site.node].state, links[places[&site.node]].keep) = (Some(slot), Some(slot));
            self.kept.push((site.node, slot));
        }
        links
    }
}

/// A node that has a state, or that could keep one in this batch.
struct Site {
    node: NodeId,
    /// The number of rows from the root down to it.
    depth: u32,
    /// The index of a site among its ancestors, with no chosen one in between.
    above: Option<usize>,
    need: Need,
    is_kept: bool,
    /// The batch starts from it, so its slot cannot be written.
    is_read: bool,
    is_chosen: bool,
}

/// These are in order of depth.
struct Sites(Vec<Site>);

impl Sites {
    /// Each claim counts for the nearest site at or above its node.
    fn new(
        tree: &Tree,
        mut nodes: Vec<NodeId>,
        resumes: &[Option<NodeId>],
        read: &FxHashSet<StateSlot>,
    ) -> Self {
        nodes.sort_by_key(|&node| tree[node].position);
        let indices = FxHashMap::from_iter(nodes.iter().copied().zip(0usize..));
        let nearest = |node| tree.ancestry(node).find_map(|node| indices.get(&node).copied());
        let above = Vec::from_iter(nodes.iter().map(|&node| tree[node].parent.and_then(nearest)));
        let mut claims = Vec::from_iter(nodes.iter().map(|&node| tree[node].claims));
        for (&node, above) in nodes.iter().zip(&above) {
            let Some(above) = *above else { continue };
            claims[above].iter_mut().zip(tree[node].claims).for_each(|(own, below)| *own -= below);
        }
        let mut sites = Vec::from_iter(nodes.iter().enumerate().map(|(index, &node)| {
            let is_claimed = |claimant: Claimant| claims[index][claimant as usize] > 0;
            Site {
                node,
                depth: tree[node].position + 1,
                above: above[index],
                need: match () {
                    () if is_claimed(Claimant::Waiting) => Need::Waiting,
                    () if is_claimed(Claimant::NextTurn) => Need::NextTurn,
                    () if tree[node].is_fork() => Need::Fork,
                    () => Need::Nobody,
                },
                is_kept: tree[node].state.is_some(),
                is_read: tree[node].state.is_some_and(|slot| read.contains(&slot)),
                is_chosen: true,
            }
        }));
        for (age, resume) in resumes.iter().enumerate().rev() {
            if let Some(index) = resume.and_then(nearest) {
                sites[index].need = if age == 0 { Need::Oldest } else { Need::Running };
            }
        }
        Self(sites)
    }

    /// Leaves at most `slots` sites chosen.
    fn choose(&mut self, slots: usize) {
        for index in 0..self.0.len() {
            self.0[index].above = self.chosen_above(index);
            if !self.0[index].is_kept && self.saving(index) < self.0[index].need.least_saving() {
                self.give_up(index);
            }
        }
        // A generation would otherwise leave a trail of states through all the slots.
        for index in self.chosen() {
            if let Some(above) = self.chosen_above(index)
                && (self.0[above].need == Need::Nobody && !self.0[above].is_read)
                && self.saving(index) < SHORT_REPLAY
            {
                self.give_up(above);
            }
        }
        let chosen = self.chosen();
        for _ in slots..chosen.len() {
            let spare = chosen.iter().filter(|&&own| self.0[own].is_chosen && !self.0[own].is_read);
            let worth = |&&own: &&usize| (self.0[own].need, self.saving(own), self.0[own].is_kept);
            self.give_up(*spare.min_by_key(worth).expect("a batch does not read every slot"));
        }
    }

    fn chosen(&self) -> Vec<usize> {
        (0..self.0.len()).filter(|&index| self.0[index].is_chosen).collect()
    }

    fn chosen_above(&self, index: usize) -> Option<usize> {
        std::iter::successors(self.0[index].above, |&above| self.0[above].above)
            .find(|&above| self.0[above].is_chosen)
    }

    /// Returns the number of rows that would be replayed without the site.
    fn saving(&self, index: usize) -> u32 {
        self.0[index].depth - self.chosen_above(index).map_or(0, |above| self.0[above].depth)
    }

    /// Whoever needed the site now needs the one above it.
    fn give_up(&mut self, index: usize) {
        self.0[index].is_chosen = false;
        if let Some(above) = self.chosen_above(index) {
            self.0[above].need = self.0[above].need.max(self.0[index].need);
        }
    }
}
