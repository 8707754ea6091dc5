//! Lookup tables that stay on the device from batch to batch, and grow on demand.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};

use crate::Rotary;

#[derive(Default)]
pub struct Tables {
    /// The RoPE tables. They are computed on the CPU, since Metal's fast sines lose their accuracy
    /// at large angles.
    angles: Vec<(Rotary, Tensor)>,
    arange: Option<Tensor>,
}

impl Tables {
    /// Returns the cosines and sines of every position up to at least `last`.
    pub fn angles(&mut self, rotary: &Rotary, last: u32, device: &Device) -> Result<Tensor> {
        const FEWEST: u32 = 256;
        self.angles.retain(|(known, table)| known != rotary || table.dims()[0] > last as usize);
        if let Some((_, table)) = self.angles.iter().find(|(known, _)| known == rotary) {
            return Ok(table.clone());
        }
        let (count, pairs) = ((last + 1).max(FEWEST).next_power_of_two(), rotary.frequencies.len());
        let (cos, sin) = rotary.table(0..count);
        let values = cos.chunks(pairs).zip(sin.chunks(pairs)).flat_map(|(cos, sin)| [cos, sin]);
        let table =
            Tensor::from_vec(Vec::from_iter(values).concat(), (count as usize, 2 * pairs), device)?;
        self.angles.push((rotary.clone(), table.clone()));
        Ok(table)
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
