//! Products with weights whose columns are stored in an order of their own. Each row of activations
//! is put into that order as it is packed.

use super::Segment;
use super::driver::{InputRows, Sink, Strip};
use crate::cpu::Cpu;
use crate::cpu::memory::Buffer;
use crate::weights::ColumnOrder;

pub struct Reordered(pub Box<dyn Segment>, pub ColumnOrder);

impl Segment for Reordered {
    fn multiply(&self, strips: &[Strip], cpu: &Cpu, x: InputRows, sink: Sink) {
        let write_row = &|row, out: &mut [f32]| {
            let mut values = Buffer::for_overwrite(x.width);
            (x.write_row)(row, &mut values);
            out.iter_mut().zip(&*self.1).for_each(|(out, &column)| *out = values[column as usize]);
        };
        // Another matrix may have another order.
        self.0.multiply(strips, cpu, InputRows { write_row, shared: &[], ..x }, sink);
    }

    fn row(&self, row: usize) -> Vec<f32> {
        let mut values = self.0.row(row);
        crate::weights::restore_columns(&self.1, &mut values);
        values
    }
}
