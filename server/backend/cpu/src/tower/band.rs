//! Takes one band of rows through a stage.

use std::ops::Range;

use super::activations::Activations;
use super::attention;
use super::stages::{Instruction, Stage};
use crate::buffers::Buffers;
use crate::pool::Pool;
use crate::products::Products;
use crate::simd::Cpu;
use penstock_backend::Patches;

/// All lanes share it, since nothing in it outlasts a band.
pub struct BandRunner {
    pub cpu: Cpu,
    pub products: Products,
    pub buffers: Buffers,
}

impl BandRunner {
    pub fn run(
        &mut self,
        pool: &mut Pool,
        (stage, patches): (&Stage, &dyn Patches),
        band: Range<usize>,
        activations: &mut Activations,
    ) {
        let Self { cpu, products, buffers } = self;
        let stride = activations.widths.carried;
        let carried = &mut activations.parts()[0][band.start * stride..band.end * stride];
        buffers.rows = band.len();
        for &(slot, start) in &stage.loads {
            buffers.write(slot, |_, rows| {
                pool.each_part(rows, slot.width, |row, out| {
                    out.copy_from_slice(&carried[row * stride + start..][..slot.width]);
                });
            });
        }
        for instruction in &stage.instructions {
            match *instruction {
                Instruction::Feed { input, out } => buffers.write(out, |_, rows| {
                    pool.each_part(rows, out.width, |row, out| {
                        patches.write(input, band.start + row, out);
                    });
                }),
                Instruction::Merge { input, rows, how, out } => {
                    buffers.merge(input, rows, how, out);
                }
                Instruction::Rowwise(ref rowwise) => rowwise.run(*cpu, pool, products, buffers),
            }
        }
        let Some((shape, inputs)) = &stage.attention else { return };
        pool.each_part(carried, stride, |row, out| {
            for &(slot, start) in &stage.stores {
                let numbers = &buffers.read(slot)[row * slot.width..][..slot.width];
                out[start..][..slot.width].copy_from_slice(numbers);
            }
        });
        let inputs = inputs.map(|slot| buffers.read(slot));
        attention::store(pool, (shape, patches), band, inputs, activations);
    }
}
