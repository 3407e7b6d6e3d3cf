//! The launches for each operation.

use penstock_backend::graph::Op;
use penstock_backend::tensor::QUANT_BLOCK;
use penstock_backend::{Error, RopePairs, Value};

use super::Stage;
use super::products::gate_of;
use crate::driver::Address;
use crate::parameters::{
    Attention, Combine, Embed, Finish, Gather, Kernel, NORM_THREADS, Norm, QUANTIZED_UNIT_BYTES,
    QUERIES, SEGMENT, SPLITS, THREADS, WARP,
};
use crate::program::Instruction;
use crate::step::{Step, Table};

impl Stage {
    pub(super) fn execute(&mut self, instruction: &Instruction, step: &Step) -> Result<(), Error> {
        let Instruction { ref op, offsets, feeds_quantized, .. } = *instruction;
        let weights = offsets.map(|offset| self.weights.address() + offset);
        let made = op.values().pop().filter(|_| feeds_quantized);
        let quantized = made.map_or(Ok(0), |out| self.fit_quantized(self.rows * out.width()))?;
        match *op {
            Op::Embed { ref table, out } => {
                let (tokens, best) = (self.table(step.tokens), self.best.address());
                let units = out.width().div_ceil(table.format().map_or(8, |_| QUANT_BLOCK));
                let embed = Embed { table: weights[0], tokens, best, out: self.output(out)? };
                self.launch(Kernel::Embed, [self.rows, units.div_ceil(WARP), 1], WARP, embed)
            }
            Op::RmsNorm { input, ref weight, epsilon, out } => {
                let (width, grid) =
                    (weight.columns(), [self.rows * input.width() / weight.columns(), 1, 1]);
                let (input, out) = (self.address(input), self.output(out)?);
                let norm = Norm {
                    input,
                    weight: weights[0],
                    out,
                    quantized,
                    width: width as i32,
                    epsilon,
                };
                self.launch(
                    Kernel::RmsNorm,
                    grid,
                    if width > NORM_THREADS { NORM_THREADS } else { WARP },
                    norm,
                )
            }
            Op::Scale { value, factor } => self.combine(value, Finish::Scale, 0, factor),
            Op::AddBias { value, .. } => self.combine(value, Finish::AddVector, weights[0], 0.0),
            Op::AddOnto { input, residual } => {
                self.combine(residual, Finish::Add, self.address(input), 0.0)
            }
            Op::Gate { activation, up, gate } => {
                self.combine(gate, gate_of(activation)?, self.address(up), 0.0)
            }
            Op::Attend { .. } => self.attend(instruction, step, quantized),
            Op::KeepOutputRows { input, out } => self.keep(input, step.kept, out),
            Op::ReadHidden { input, out } => {
                let hidden = self.hidden.fit(4 * step.hidden.entries * input.width())?;
                self.gather(input, step.hidden, hidden)?;
                self.keep(input, step.with_logits, out)
            }
            _ => self.multiply(op, weights, step),
        }?;
        // Any other operation may have changed the value that was quantized.
        if !matches!(op, Op::Project { .. }) {
            self.quantized_value = made;
        }
        Ok(())
    }

    pub(super) fn fit_quantized(&mut self, numbers: usize) -> Result<Address, Error> {
        self.quantized.fit(numbers / QUANT_BLOCK * QUANTIZED_UNIT_BYTES)
    }

    fn combine(
        &self,
        value: Value,
        finish: Finish,
        other: Address,
        factor: f32,
    ) -> Result<(), Error> {
        let combine = Combine {
            value: self.address(value),
            other,
            width: value.width() as i32,
            finish,
            factor,
        };
        self.launch_rows(Kernel::Combine, [self.rows, value.width()], combine)
    }

    fn keep(&mut self, input: Value, rows: Table, out: Value) -> Result<(), Error> {
        self.rows = rows.entries;
        let out = self.output(out)?;
        self.gather(input, rows, out)
    }

    fn gather(&self, input: Value, rows: Table, out: Address) -> Result<(), Error> {
        let gather = Gather {
            input: self.address(input),
            rows: self.table(rows),
            out,
            width: input.width() as i32,
        };
        self.launch_rows(Kernel::Gather, [rows.entries, input.width()], gather)
    }

    fn attend(
        &mut self,
        instruction: &Instruction,
        step: &Step,
        quantized: Address,
    ) -> Result<(), Error> {
        let Op::Attend { query, key, value, ref shape, out } = instruction.op else {
            unreachable!()
        };
        let (program, rows) = (self.program.clone(), self.rows);
        let layer = &program.cache.layers[instruction.layer];
        let window = shape.window.map_or(0, |window| window.get().min(i32::MAX as usize));
        let seen = if window == 0 { usize::MAX } else { window.div_ceil(SEGMENT) + 1 };
        let splits = (step.last_position / SEGMENT + 1).min(seen).min(SPLITS);
        let attention = Attention {
            query: self.address(query),
            key: self.address(key),
            value: self.address(value),
            turns: self.table(step.turns(&shape.rope)),
            positions: self.table(step.positions),
            tables: self.table(step.tables),
            blocks: self.table(step.blocks),
            cache: self.cache.address() + layer.offset as u64,
            parts: self.scratch[0].fit(4 * rows * shape.heads * splits * (shape.head_size + 2))?,
            out: self.output(out)?,
            quantized,
            block_bytes: program.cache.block_bytes as u64,
            head_bytes: layer.head_bytes() as i32,
            key_bytes: layer.keys.bytes() as i32,
            key_type: layer.keys.cache_type,
            value_type: layer.values.cache_type,
            rows: rows as i32,
            heads: shape.heads as i32,
            kv_heads: shape.kv_heads as i32,
            head_size: shape.head_size as i32,
            pairs: shape.rope.frequencies.len() as i32,
            pairs_are_adjacent: (shape.rope.pairs == RopePairs::Adjacent).into(),
            window: window as i32,
            splits: splits as i32,
            scale: shape.scale,
        };
        let passes = shape.kv_heads * (shape.heads / shape.kv_heads).div_ceil(QUERIES);
        self.launch(Kernel::StoreKv, layer.store_grid(rows), THREADS, attention)?;
        self.launch(Kernel::Attend, [rows, passes, splits], THREADS, attention)?;
        self.launch_rows(Kernel::MergeSplits, [rows, out.width()], attention)
    }
}
