//! Integer levels: how words hold them, and which of them share a scale.

use std::ops::RangeInclusive;

use anyhow::Result;
use corvid_kernels::{Grid, WeightType};

use crate::checkpoint::packed::RawTensor;
use crate::config::Config;

pub const WORD_BITS: usize = 32;
pub const WIDTHS: RangeInclusive<usize> = 2..=8;

/// The settings of a method that has one width and one size of group.
#[derive(Clone, Copy)]
pub struct Integers {
    pub bits: usize,
    /// Without a size, each row is one group.
    pub group: Option<usize>,
}

impl Integers {
    pub fn read(section: &Config) -> Result<Self> {
        let bits = section.require("bits")?;
        if !WIDTHS.contains(&bits) {
            return Err(section.unsupported("bits", bits));
        }
        let group = match section.require::<i64>("group_size")? {
            -1 => None,
            _ => Some(section.size(&["group_size"], None)?),
        };
        Ok(Self { bits, group })
    }

    pub fn name(self, method: &str) -> String {
        let group = self.group.map(|size| format!("-g{size}")).unwrap_or_default();
        format!("{method}-{}bit{group}", self.bits)
    }

    pub fn group_in(self, columns: usize) -> usize {
        self.group.unwrap_or(columns)
    }

    pub fn expected_type(self, columns: usize) -> Option<WeightType> {
        WeightType::repacked(with_zero_point(self.bits), self.group_in(columns), columns)
    }
}

/// Returns the narrowest grid that holds levels of so many bits.
pub fn with_zero_point(bits: usize) -> Grid {
    if bits <= 4 { Grid::Int4 } else { Grid::Int8 }
}

/// Returns the number of words that so many levels take.
pub fn words(levels: usize, bits: usize) -> usize {
    levels.saturating_mul(bits).div_ceil(WORD_BITS)
}

/// Returns one level of a stream in which each starts at the lowest free bit, across bytes if need be.
pub fn level_at(stream: &[u8], bits: usize, index: usize) -> u8 {
    let (byte, shift) = (index * bits / 8, index * bits % 8);
    let pair = u16::from_le_bytes([stream[byte], stream.get(byte + 1).copied().unwrap_or(0)]);
    (pair >> shift) as u8 & u8::MAX >> (8 - bits)
}

/// Reads the first levels of such a stream.
pub fn unpack(stream: &[u8], bits: usize, levels: &mut [u8]) {
    match bits {
        8 => levels.copy_from_slice(&stream[..levels.len()]),
        4 => {
            for (pair, byte) in levels.as_chunks_mut().0.iter_mut().zip(stream) {
                *pair = [byte & 15, byte >> 4];
            }
        }
        _ => (0..).zip(levels).for_each(|(index, level)| *level = level_at(stream, bits, index)),
    }
}

/// Lists the columns group by group, given the group of each. It is `None` if they are so already.
pub fn column_order(g_idx: &RawTensor, group_size: usize) -> Result<Option<Vec<u32>>> {
    let groups = g_idx.integers()?;
    let count = groups.len().div_ceil(group_size) as i64;
    if let Some(group) = groups.iter().find(|group| !(0..count).contains(group)) {
        return Err(g_idx.damaged(format!("names group {group}, where there are {count}")));
    }
    let mut order = Vec::from_iter(0..u32::try_from(groups.len())?);
    order.sort_by_key(|&column| groups[column as usize]);
    let group_of = |&column: &u32| groups[column as usize] as usize;
    if !order.iter().map(group_of).eq((0..groups.len()).map(|place| place / group_size)) {
        return Err(g_idx.damaged(format!("does not make groups of {group_size} inputs")));
    }
    Ok((!order.is_sorted()).then_some(order))
}
