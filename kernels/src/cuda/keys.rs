//! Works out which keys each row sees, as the `Job`s and `Key`s of `keys.cu`.
//!
//! Neighbouring rows share most of their ancestors. So a row walks up the tree only until it meets
//! the path of the row before it, and a long prefix costs one copy for each group of rows.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{Batch, Heads, Row, Slot};

/// A key's mask has a bit for each row of its group.
const GROUP_ROWS: usize = u32::BITS as usize;

/// A group may have this many keys beyond one and a half times its longest path.
const SPARE_KEYS: usize = 64;

/// The merge of a job's splits gives each a lane.
const MAX_SPLITS: usize = 32;

/// A split takes a multiple of this many keys, which is whole tiles.
const SPLIT_KEYS: usize = 64;

/// Neighbouring rows, and where the list of their keys is.
#[derive(Debug)]
pub struct Group {
    rows: Range<usize>,
    /// The slots that all its rows see, from position 0 on.
    prefix: Range<usize>,
    /// Its other keys, as three words each: the slot, the position and the mask.
    branches: Range<usize>,
}

impl Group {
    fn keys(&self) -> usize {
        self.prefix.len() + self.branches.len() / 3
    }
}

/// Splits the batch into groups, and appends their keys to `lists`.
pub fn groups(batch: &Batch, lists: &mut Vec<u32>) -> Vec<Group> {
    let (mut groups, mut open, mut fresh) = (Vec::new(), OpenGroup::default(), Vec::new());
    for row in batch.rows {
        let shared = open.walk_up(row, batch.parents, &mut fresh);
        if !open.rows.is_empty() && !open.has_room(shared, fresh.len()) {
            groups.push(open.finish(lists));
        }
        open.add(shared, &fresh);
    }
    groups.extend((!open.rows.is_empty()).then(|| open.finish(lists)));
    groups
}

#[derive(Default)]
struct OpenGroup {
    rows: Range<usize>,
    /// The slots of the last row and its ancestors, by position.
    path: Vec<u32>,
    /// For each key of the path, the first of the group's rows that saw it.
    seen_since: Vec<u8>,
    /// The length of the path that all its rows share, and of the longest.
    prefix: usize,
    longest: usize,
    /// The keys that have left the path. One that returns to it is listed again, for other rows.
    branches: Vec<[u32; 3]>,
}

impl OpenGroup {
    /// Returns how much of the path the row shares. The rest of its own goes to `fresh`, last first.
    fn walk_up(&self, row: &Row, parents: &[Option<Slot>], fresh: &mut Vec<u32>) -> usize {
        fresh.clear();
        let (mut next, mut length) = (Some(row.slot), row.position as usize + 1);
        while let Some(slot) =
            next.filter(|slot| length > 0 && self.path.get(length - 1) != Some(&slot.0))
        {
            fresh.push(slot.0);
            (next, length) = (parents[slot.index()], length - 1);
        }
        length
    }

    /// Refuses a row that would make the group spend much of its work on masked keys.
    fn has_room(&self, shared: usize, fresh: usize) -> bool {
        let longest = self.longest.max(shared + fresh);
        self.rows.len() < GROUP_ROWS
            && self.branches.len() + self.path.len() + fresh <= longest + longest / 2 + SPARE_KEYS
    }

    fn add(&mut self, shared: usize, fresh: &[u32]) {
        let length = shared + fresh.len();
        if self.rows.is_empty() {
            self.prefix = length;
        } else {
            self.list_from(shared);
            self.prefix = self.prefix.min(shared);
        }
        self.path.truncate(shared);
        self.path.extend(fresh.iter().rev());
        self.seen_since.truncate(shared);
        self.seen_since.resize(length, self.rows.len() as u8);
        self.longest = self.longest.max(length);
        self.rows.end += 1;
    }

    /// Lists the path's keys from that position on, which no later row of the group sees.
    fn list_from(&mut self, first: usize) {
        let rows_so_far = u32::MAX >> (GROUP_ROWS - self.rows.len());
        self.branches.extend((first..self.path.len()).map(|position| {
            [
                self.path[position],
                position as u32,
                rows_so_far & (u32::MAX << self.seen_since[position]),
            ]
        }));
    }

    /// The next group starts from the same path.
    fn finish(&mut self, lists: &mut Vec<u32>) -> Group {
        self.list_from(self.prefix);
        let mut append = |words: &[u32]| {
            lists.extend_from_slice(words);
            lists.len() - words.len()..lists.len()
        };
        let (prefix, branches) =
            (append(&self.path[..self.prefix]), append(self.branches.as_flattened()));
        self.branches.clear();
        self.seen_since.clear();
        self.longest = 0;
        let end = self.rows.end;
        Group { rows: std::mem::replace(&mut self.rows, end..end), prefix, branches }
    }
}

/// The `Job` of `keys.cu`, which says what the fields mean.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Job {
    first_row: u32,
    first_query: u32,
    pub queries: u32,
    prefix: u32,
    prefix_keys: u32,
    branches: u32,
    begin: u32,
    pub end: u32,
    split: u32,
    splits: u32,
    partial: u32,
}

/// Makes jobs of up to `most_queries`, each with all of its group's keys.
pub fn jobs(groups: &[Group], heads: Heads, most_queries: usize) -> Vec<Job> {
    Vec::from_iter(groups.iter().flat_map(|group| {
        let queries = group.rows.len() * heads.queries_per_kv();
        (0..queries).step_by(most_queries).map(move |first| Job {
            first_row: group.rows.start as u32,
            first_query: first as u32,
            queries: most_queries.min(queries - first) as u32,
            prefix: group.prefix.start as u32,
            prefix_keys: group.prefix.len() as u32,
            branches: group.branches.start as u32,
            begin: 0,
            end: group.keys() as u32,
            split: 0,
            splits: 1,
            partial: 0,
        })
    }))
}

/// Splits the keys of long jobs, so that there are about as many jobs as are `wanted`. It also
/// returns the number of partial sums that they keep for each KV head.
pub fn split(jobs: &[Job], wanted: usize) -> (Vec<Job>, usize) {
    let even_share = jobs.iter().map(|job| job.end as usize).sum::<usize>().div_ceil(wanted);
    let (mut split_jobs, mut partials) = (Vec::new(), 0);
    for job in jobs {
        let (keys, queries) = (job.end as usize, job.queries as usize);
        // One block merges all the splits, which must not take longer than a split does.
        let share =
            even_share.max(4 * queries).max(keys.div_ceil(MAX_SPLITS)).next_multiple_of(SPLIT_KEYS);
        let splits = keys.div_ceil(share);
        split_jobs.extend((0..splits).map(|split| Job {
            begin: (split * share) as u32,
            end: keys.min((split + 1) * share) as u32,
            split: split as u32,
            splits: splits as u32,
            partial: partials as u32,
            ..*job
        }));
        partials += if splits > 1 { splits * queries } else { 0 };
    }
    (split_jobs, partials)
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn each_row_sees_its_ancestors_once_and_nothing_else() {
        for seed in 0..300 {
            let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
            let (count, forks) = (random.random_range(1..400), random.random_range(0.0..0.3));
            let (mut rows, mut parents) = (Vec::<Row>::new(), Vec::new());
            for index in 0..count {
                let parent = if random.random_bool(forks) {
                    rows.get(random.random_range(0..=index))
                } else {
                    rows.last()
                };
                parents.push(parent.map(|parent| parent.slot));
                let position = parent.map_or(0, |parent| parent.position + 1);
                rows.push(Row { token: 0, position, slot: Slot(index as u32) });
            }
            let rows = &mut rows[random.random_range(0..count)..];
            if seed % 3 == 0 {
                rows.shuffle(&mut random);
            }
            let (mut lists, mut next_row) = (Vec::new(), 0);
            for group in groups(
                &Batch { rows, logits_requests: &[], parents: &parents, states: &[] },
                &mut lists,
            ) {
                assert_eq!(std::mem::replace(&mut next_row, group.rows.end), group.rows.start);
                for (bit, row) in rows[group.rows].iter().enumerate() {
                    let prefix = (0..).zip(lists[group.prefix.clone()].iter().copied());
                    let branches = lists[group.branches.clone()]
                        .chunks(3)
                        .filter(|key| key[2] >> bit & 1 == 1);
                    let mut seen =
                        Vec::from_iter(prefix.chain(branches.map(|key| (key[1], key[0]))));
                    seen.sort_by(|a, b| b.cmp(a));
                    let path =
                        successors(Some(row.slot), |slot| parents[slot.index()]).map(|slot| slot.0);
                    assert_eq!(
                        seen,
                        Vec::from_iter((0..=row.position).rev().zip(path)),
                        "seed {seed}"
                    );
                }
            }
            assert_eq!(next_row, rows.len());
        }
    }

    #[test]
    fn one_long_stream_fills_a_large_gpu_and_a_large_batch_is_not_split() {
        let stream = |rows| Group { rows: 0..rows, prefix: 0..2000, branches: 0..0 };
        let heads = Heads { query: 32, kv: 8, size: 128 };
        let (alone, partials) = split(&jobs(&[stream(1)], heads, 128), 33);
        assert_eq!((alone.len(), partials, alone[31].end), (32, 128, 2000));
        let (many, partials) =
            split(&jobs(&Vec::from_iter((0..256).map(|_| stream(32))), heads, 128), 33);
        assert_eq!((many.len(), partials), (256, 0));
    }
}
