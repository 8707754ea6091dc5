//! Lookup tables that stay on the device from batch to batch, and grow on demand.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use crate::Rotary;

#[derive(Default)]
pub struct Tables {
    angles: Vec<(Rotary, Tensor)>,
    arange: Option<Tensor>,
    hadamards: Vec<Tensor>,
}

impl Tables {
    /// Returns the cosines and sines of every position up to at least `last`.
    pub fn angles(&mut self, rotary: &Rotary, last: u32, device: &Device) -> Result<Tensor> {
        self.angles.retain(|(known, table)| known != rotary || table.dims()[0] > last as usize);
        if let Some((_, table)) = self.angles.iter().find(|(known, _)| known == rotary) {
            return Ok(table.clone());
        }
        let (count, values) = rotary.table_past(last);
        let table = Tensor::from_vec(values, (count as usize, ()), device)?;
        self.angles.push((rotary.clone(), table.clone()));
        Ok(table)
    }

    /// Returns the orthonormal Walsh-Hadamard matrix of a `size` that is a power of two.
    pub fn hadamard(&mut self, size: usize, device: &Device) -> Result<Tensor> {
        if let Some(matrix) = self.hadamards.iter().find(|known| known.dims()[0] == size) {
            return Ok(matrix.clone());
        }
        let gain = (size as f32).sqrt().recip();
        let is_even = |index: usize| ((index / size) & index).count_ones().is_multiple_of(2);
        let values = (0..size * size).map(|index| if is_even(index) { gain } else { -gain });
        let matrix = Tensor::from_vec(values.collect(), (size, size), device)?;
        self.hadamards.push(matrix.clone());
        Ok(matrix)
    }

    /// Returns the numbers below `count`, as f32.
    pub fn arange(&mut self, count: usize, device: &Device) -> Result<Tensor> {
        ensure!(count <= 1 << f32::MANTISSA_DIGITS, "{count} tokens are too many to number");
        let numbers = match self.arange.take() {
            Some(numbers) if numbers.elem_count() >= count => numbers,
            _ => Tensor::arange(0.0, count as f32, device)?,
        };
        Ok(self.arange.insert(numbers).narrow(0, 0, count)?)
    }
}
