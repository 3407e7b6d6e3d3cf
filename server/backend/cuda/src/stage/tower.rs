//! The launches for one band of a tower's rows. `tower_plan.rs` says where everything lies.

use std::ops::Range;

use penstock_backend::graph::{Merging, Op};
use penstock_backend::{Error, Patches, Value};

use super::Stage;
use super::attention::heads_in;
use crate::driver::Address;
use crate::instruction::Instruction;
use crate::kernels::Kernel;
use crate::parameters::{Attention, FLASH_LINES, FlashAttention, THREADS};
use crate::step::Step;
use crate::texts::{ENCODER_QUERIES, TILE_WORDS};
use crate::tower_plan::{Plan, store_arrays};

/// Some rows of a run, on their way through one phase.
pub struct Band<'a> {
    pub plan: &'a Plan,
    pub patches: &'a dyn Patches,
    pub lane: usize,
    pub phase: usize,
    pub rows: Range<usize>,
}

/// As in `kernels/tower.cu`.
#[repr(C)]
struct MeanOfRows {
    input: Address,
    out: Address,
    width: i32,
    merged: i32,
}

impl Stage {
    pub fn run_band(&mut self, band: &Band) -> Result<(), Error> {
        let (program, phase) = (self.program.clone(), band.plan.phases[band.phase].clone());
        (self.rows, self.first_whole) = (band.rows.len(), band.plan.first_whole);
        self.skipped_rows = band.lane * band.plan.limits.rows + band.rows.start;
        self.operands.forget();
        for instruction in &program.instructions[phase.clone()] {
            match instruction.op {
                Op::Feed { input, out } => self.feed(input, out, band),
                Op::AttendBothWays { .. } => self.attend_to_all(instruction, band),
                _ => self.execute(instruction, &Step::default()),
            }?;
        }
        program.instructions.get(phase.end).map_or(Ok(()), |next| self.store(next, band))
    }

    fn feed(&self, input: usize, out: Value, band: &Band) -> Result<(), Error> {
        let mut numbers = vec![0.0; self.rows * out.width()];
        for (row, to) in band.rows.clone().zip(numbers.chunks_mut(out.width())) {
            band.patches.write(input, row, to);
        }
        self.gpu.write(self.output(out), &numbers)
    }

    pub(super) fn merge(
        &mut self,
        input: Value,
        merged: usize,
        how: Merging,
        out: Value,
    ) -> Result<(), Error> {
        self.rows /= merged;
        let (input, width, out) = (self.address(input), out.width(), self.output(out));
        if how == Merging::Join {
            return self.gpu.copy(out, input, 4 * self.rows * width);
        }
        let mean = MeanOfRows { input, out, width: width as i32, merged: merged as i32 };
        self.launch_rows(Kernel::MeanOfRows, [self.rows, width], mean)
    }

    /// Where the arrays start that `phase` fills for `attention`.
    fn arrays(&self, attention: &Instruction, band: &Band, phase: usize) -> [Address; 3] {
        let mut end = band.plan.store(band.lane, phase);
        store_arrays(attention, band.plan.limits.rows).map(|bytes| {
            end += bytes;
            self.caches[0].holding(end) + (end - bytes) as Address
        })
    }

    /// Leaves the band's queries, keys and values in a store, turned.
    fn store(&self, attention: &Instruction, band: &Band) -> Result<(), Error> {
        let Op::AttendBothWays { inputs, ref shape, .. } = attention.op else { unreachable!() };
        let turns =
            self.tables.address() + band.plan.turns(band.lane, &shape.rope, band.rows.start);
        if let Some(layer) = attention.layer.filter(|_| attention.flash.is_some()) {
            let [query, key, value] = inputs.map(|input| self.address(input));
            let all =
                Attention { query, key, value, turns, ..self.paged(attention, band, band.phase) };
            let grid = layer.store_grid(self.rows, shape.heads / shape.kv_heads);
            return self.launch(Kernel::StoreKv, grid, THREADS, all);
        }
        let mut arrays = self.arrays(attention, band, band.phase);
        for (to, input) in arrays.iter_mut().zip(inputs) {
            *to += (4 * band.rows.start * input.width()) as Address;
            self.gpu.copy(*to, self.address(input), 4 * self.rows * input.width())?;
        }
        self.turn_heads([arrays[0], arrays[1]], shape, turns)
    }

    fn attend_to_all(&mut self, attention: &Instruction, band: &Band) -> Result<(), Error> {
        let Op::AttendBothWays { ref shape, out, .. } = attention.op else { unreachable!() };
        let (first, stored_in) = (band.rows.start, band.phase - 1);
        let Some(flash) = &attention.flash else {
            let tiles =
                band.plan.tiles(band.lane) + (4 * TILE_WORDS * first / ENCODER_QUERIES) as u64;
            let tiles = (self.tables.address() + tiles, self.rows.div_ceil(ENCODER_QUERIES));
            // The kernel counts rows from the run's first, and writes only the band's.
            let out = self.output(out).wrapping_sub((4 * first * out.width()) as Address);
            let inputs = self.arrays(attention, band, stored_in);
            return self.attend_both_ways(attention, inputs, out, tiles);
        };
        let all = FlashAttention {
            narrowed: self.operands.feed(self.source(out), attention.feeds).narrowed,
            shape: Attention {
                out: self.floats(attention, out),
                ..self.paged(attention, band, stored_in)
            },
            last: band.patches.rows() as i32 - 1,
            ..FlashAttention::default()
        };
        let tiles = (self.rows * shape.heads / shape.kv_heads).div_ceil(FLASH_LINES);
        let grid = flash.grid(shape.kv_heads, tiles, 0, self.program.tuning.traits);
        self.launch_variant(&flash.variant, grid, THREADS, all)
    }

    /// A store as the KV cache of one sequence, whose blocks are in order.
    fn paged(&self, attention: &Instruction, band: &Band, phase: usize) -> Attention {
        let (Op::AttendBothWays { shape, out, .. }, Some(layer)) = (&attention.op, attention.layer)
        else {
            unreachable!()
        };
        let ([queries, cache, _], first) = (self.arrays(attention, band, phase), band.rows.start);
        let (counting, sizes) =
            (self.tables.address(), [shape.heads, shape.kv_heads, shape.head_size]);
        Attention {
            narrowed_query: queries + (2 * first * out.width()) as Address,
            positions: counting + 4 * first as Address,
            tables: counting + band.plan.zeros(),
            blocks: counting,
            cache,
            block_bytes: (shape.kv_heads * layer.head_bytes()) as u64,
            rows: self.rows as i32,
            ..heads_in(layer, sizes, &shape.rope, shape.scale)
        }
    }
}
