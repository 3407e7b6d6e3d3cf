//! The launches for each operation.

use penstock_backend::graph::{Function, Op};
use penstock_backend::tensor::QUANT_BLOCK;
use penstock_backend::{Activation, Error, Value};

use super::Stage;
use super::functions::Change;
use super::operands::Source;
use super::products::Task;
use crate::driver::Address;
use crate::instruction::Instruction;
use crate::kernels::Kernel;
use crate::multiplication::Method;
use crate::parameters::{CHUNK, Embed, EmbedFragments, Finish, Gather, NORM_THREADS, Norm, WARP};
use crate::program::embedding_variant;
use crate::step::{Step, Table};

impl Stage {
    pub(super) fn execute(&mut self, instruction: &Instruction, step: &Step) -> Result<(), Error> {
        let Instruction { ref op, ref products, feeds, may_overflow, .. } = *instruction;
        match *op {
            Op::Embed { out, .. } => self.embed(products[0].passes[0].method, step, out),
            Op::RmsNorm { .. } => self.rms_norm(instruction),
            Op::Scale { value, factor } => {
                self.combine(self.source(value), Finish::Scale, 0, factor)
            }
            Op::AddBias { value, .. } => self.combine(
                self.source(value),
                Finish::AddVector,
                self.vector(instruction, 0),
                0.0,
            ),
            Op::AddOnto { input, residual } => {
                self.combine(self.source(residual), Finish::Add, self.address(input), 0.0)
            }
            Op::Gate { activation, up, gate } => {
                self.activate(self.source(gate), activation.into(), self.address(up))
            }
            Op::Apply { value, function: Function::ReluSquared } => {
                self.activate(self.source(value), Activation::ReluSquared.into(), 0)
            }
            Op::Apply { value, function: Function::SoftCap(cap) } => {
                self.map(self.source(value), Change::SoftCap, 0, [-cap, cap])
            }
            Op::Apply { value, function: Function::GeluTanh } => {
                self.activate(self.source(value), Activation::GeluTanh.into(), 0)
            }
            Op::Apply { value, function: Function::Clamp { min, max } } => {
                self.map(self.source(value), Change::Clamp, 0, [min, max])
            }
            Op::Zeros { out } => self.map(self.source(out), Change::ToZero, 0, [0.0; 2]),
            Op::Multiply { value, .. } => {
                let weight = self.vector(instruction, 0);
                self.map(self.source(value), Change::TimesVector, weight, [0.0; 2])
            }
            Op::TakeEmbeddings { value } => self.take_embeddings(value, step),
            Op::Merge { input, rows, how, out } => self.merge(input, rows.get(), how, out),
            Op::Weigh { score, value } => {
                let score = self.address(score);
                self.map(self.source(value), Change::TimesSigmoidOfRow, score, [0.0; 2])
            }
            Op::Gather { ref parts, heads, out } => self.gather_heads(parts, heads, out),
            Op::ProjectHeads { .. } => self.project_heads(instruction),
            Op::Convolve { .. } => self.convolve(instruction, step),
            Op::Scan { .. } => self.scan(instruction, step),
            Op::Project { input, products: ref outs } => {
                let outs: Vec<_> = outs.iter().map(|(_, out)| self.output(*out)).collect();
                let task = Task::new(self.source(input), &outs, Finish::Store);
                self.multiply(&products[0], Task { may_overflow, ..task })
            }
            Op::ProjectOnto { input, residual, .. } => {
                let outs = [self.address(residual)];
                let task = Task::new(self.source(input), &outs, Finish::Add);
                self.multiply(&products[0], Task { may_overflow, ..task })
            }
            Op::Gated { input, activation, out, .. } => {
                let outs = [self.floats(instruction, out)];
                let task = Task::new(self.source(input), &outs, Finish::Store);
                let task = Task { feeds, may_overflow, ..task };
                self.multiply_gated(&products[0], task, activation.into(), self.source(out), 0)
            }
            Op::Adapt { .. } => self.adapt(instruction, step),
            Op::MixOnto { .. } => self.mix(instruction),
            Op::Attend { .. } => self.attend(instruction, step),
            Op::KeepOutputRows { input, out } => self.keep(input, step.kept, out),
            Op::ReadHidden { input, out } => {
                let hidden = self.hidden.holding(4 * step.hidden.entries * input.width());
                self.gather(input, step.hidden, hidden)?;
                self.keep(input, step.with_logits, out)
            }
            _ => self.encode(instruction, step),
        }?;
        // Any other operation may have changed the value that an operand stands for.
        if feeds.is_none() && !matches!(op, Op::Project { .. }) {
            self.operands.forget();
        }
        Ok(())
    }

    pub(super) fn source(&self, value: Value) -> Source {
        let (address, rows, columns) = (self.output(value), self.rows, value.width());
        Source { value: Some(value), address, rows, columns }
    }

    /// Null for one that the operation lacks.
    pub(super) fn vector(&self, instruction: &Instruction, index: usize) -> Address {
        instruction.vectors[index].map_or(0, |offset| self.weights.address() + offset)
    }

    fn embed(&self, table: Method, step: &Step, out: Value) -> Result<(), Error> {
        let (tokens, best, base) =
            (self.table(step.tokens), self.best.address(), self.weights.address());
        let (columns, out) = (out.width(), self.output(out));
        let grid = |threads: usize| [self.rows, threads.div_ceil(WARP), 1];
        match table {
            Method::Simple { table, is_quantized } => {
                let units = columns.div_ceil(if is_quantized { QUANT_BLOCK } else { 8 });
                let embed = Embed { table: base + table, tokens, best, out };
                self.launch(Kernel::Embed, grid(units), WARP, embed)
            }
            Method::Fragments { shape, arrays } => {
                let table = arrays.map(|offset| base + offset);
                let embed = EmbedFragments { table, tokens, best, out, columns: columns as i32 };
                let variant = embedding_variant(shape.encoding);
                self.launch_variant(&variant, grid(4 * columns.div_ceil(CHUNK)), WARP, embed)
            }
            Method::ExpertFragments { .. } => unreachable!("a table is one matrix"),
        }
    }

    fn take_embeddings(&self, value: Value, step: &Step) -> Result<(), Error> {
        step.embeddings.iter().try_for_each(|&(row, numbers)| {
            let to = self.output(value) + (4 * row * value.width()) as Address;
            self.gpu.copy(to, self.table(numbers), 4 * numbers.entries)
        })
    }

    fn rms_norm(&mut self, instruction: &Instruction) -> Result<(), Error> {
        let Op::RmsNorm { input, ref weight, epsilon, out } = instruction.op else {
            unreachable!()
        };
        let (width, feed) =
            (weight.columns(), self.operands.feed(self.source(out), instruction.feeds));
        let (heads, count) = (input.width() / width, self.rows * input.width() / width);
        let norm = Norm {
            input: self.address(input),
            weight: self.vector(instruction, 0),
            out: self.floats(instruction, out),
            quantized: feed.quantized,
            narrowed: feed.narrowed,
            width: width as i32,
            count: count as i32,
            heads: heads as i32,
            epsilon,
        };
        let teams = if width > NORM_THREADS { 1 } else { NORM_THREADS / WARP };
        self.launch(Kernel::RmsNorm, [count.div_ceil(teams), 1, 1], NORM_THREADS, norm)
    }

    fn adapt(&mut self, instruction: &Instruction, step: &Step) -> Result<(), Error> {
        let Op::Adapt { input, ref change, onto, rows } = instruction.op else { unreachable!() };
        let Some(scales) = step.scales(change.adapter, rows) else { return Ok(()) };
        let (rows, columns) = (self.rows, change.down.rows());
        let (address, outs) = (self.scratch[0].holding(4 * rows * columns), [self.address(onto)]);
        self.multiply(
            &instruction.products[0],
            Task::new(self.source(input), &[address], Finish::Store),
        )?;
        let up =
            Task::new(Source { value: None, address, rows, columns }, &outs, Finish::AddScaled);
        let up = Task { item_scales: self.table(scales), scale: change.scale, ..up };
        self.multiply(&instruction.products[1], up)
    }

    fn keep(&mut self, input: Value, rows: Table, out: Value) -> Result<(), Error> {
        self.rows = rows.entries;
        self.gather(input, rows, self.output(out))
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
}
