//! The inputs of a matrix whose panels hold its columns out of order, as GPTQ's act-order needs.

use super::kernels::{ActivationBlock, Quantize, STRETCH};
use super::shared::scratch;
use super::simd::Cpu;
use penstock_backend::tensor::QUANT_BLOCK;

const STRETCH_COLUMNS: usize = STRETCH * QUANT_BLOCK;

/// One thread's copy of a band of rows, which serves all the panels that it takes of one matrix.
#[derive(Clone, Default)]
pub struct Reordered {
    quantized: Vec<[ActivationBlock; STRETCH]>,
    made_for: Option<(u64, usize)>,
}

impl Reordered {
    /// `[stretch][row]`. It is made afresh only if `band`, a loop and a place in it, has changed.
    pub fn of(
        &mut self,
        cpu: Cpu,
        band: (u64, usize),
        floats: &[f32],
        columns: usize,
        order: Option<&[u32]>,
    ) -> &[[ActivationBlock; STRETCH]] {
        let rows = floats.len() / columns;
        let quantized = scratch(&mut self.quantized, columns.div_ceil(STRETCH_COLUMNS) * rows);
        if self.made_for.replace(band) == Some(band) {
            return quantized;
        }
        let mut values = [0.0; STRETCH_COLUMNS];
        for (index, out) in quantized.iter_mut().enumerate() {
            let (first, row) = (index / rows * STRETCH_COLUMNS, &floats[index % rows * columns..]);
            let values = &mut values[..STRETCH_COLUMNS.min(columns - first)];
            for (at, value) in (first..).zip(&mut *values) {
                *value = row[order.map_or(at, |order| order[at] as usize)];
            }
            cpu.run(Quantize { values, out });
        }
        quantized
    }
}
