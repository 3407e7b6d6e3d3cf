//! The size of every buffer that a step uses. They are all allocated at the start.

use std::collections::BTreeSet;

use penstock_backend::graph::Op;
use penstock_backend::{Graph, Mixture, Value};

use crate::bounds::Bounds;
use crate::flash::part_numbers;
use crate::instruction::Instruction;
use crate::multiplication::{Method, Multiplication};
use crate::needs::Needs;
use crate::parameters::{GROUP_BYTES, MMA_ITEMS, SEGMENT, SPLITS};
use crate::program::Program;
use crate::tiles::Tile;
use crate::tops;

/// Buffers for what lives within one operation.
pub const SCRATCH_BUFFERS: usize = 8;
/// The one with the scales of rows that were made to fit F16.
pub const ROW_SCALES: usize = 1;

/// In bytes.
#[derive(Default)]
pub struct Sizes {
    pub tables: usize,
    pub values: Vec<usize>,
    /// Each of the two buffers for a product's input.
    pub operand: usize,
    /// The sums of slices that wait to be joined.
    pub partials: usize,
    pub scratch: [usize; SCRATCH_BUFFERS],
    pub best: usize,
    pub hidden: usize,
    pub candidates: usize,
}

impl Sizes {
    pub fn of(graph: &Graph, program: &Program, needs: &Needs) -> Self {
        let bounds = needs.bounds;
        let embeddings = if program.takes_embeddings() { needs.embedding_words() } else { 0 };
        let mut sizes = Self {
            tables: 4 * (needs.words() + embeddings),
            values: vec![0; program.buffers],
            best: 4 * bounds.rows,
            ..Self::default()
        };
        let narrow = with_logits_only(graph);
        let rows_of = |id| if narrow.contains(&id) { bounds.logits } else { bounds.rows };
        let used = program.instructions.iter().flat_map(|it| it.op.values());
        for value in used.chain(program.inputs.iter().copied()) {
            let bytes = 4 * rows_of(value.id()) * value.width();
            grow(&mut sizes.values[program.buffer_of[value.id()]], bytes);
            if value == graph.logits() {
                let edits = tops::most_edits(bounds.limits.sequences, value.width());
                sizes.fit_scratch(&tops::scratch_bytes(bounds.logits, edits, value.width()));
                sizes.candidates = 4 * tops::most_result_words(bounds.logits, value.width());
            }
        }
        for instruction in &program.instructions {
            let rows = rows_of(instruction.op.values()[0].id());
            if let Op::ReadHidden { input, .. } = instruction.op {
                sizes.hidden = 4 * rows * input.width();
            }
            sizes.fit_scratch(&attention_bytes(instruction, rows, &bounds));
            sizes.fit(program, instruction, rows);
        }
        sizes
    }

    /// Makes room for what lives within an operation, other than a decoder's attention.
    pub fn fit(&mut self, program: &Program, instruction: &Instruction, rows: usize) {
        self.fit_scratch(&scratch_bytes(instruction, rows));
        if instruction.may_overflow {
            grow(&mut self.scratch[ROW_SCALES], 4 * rows);
        }
        self.fit_products(program, instruction, rows);
    }

    fn fit_scratch(&mut self, bytes: &[usize]) {
        self.scratch.iter_mut().zip(bytes).for_each(|(size, &bytes)| grow(size, bytes));
    }

    fn fit_products(&mut self, program: &Program, instruction: &Instruction, rows: usize) {
        let sources = match &instruction.op {
            Op::Embed { .. } => return,
            Op::MixOnto { mixture, .. } => [rows, rows * mixture.used],
            Op::ProjectHeads { weights, .. } => [rows * weights.len(); 2],
            _ => [rows; 2],
        };
        for (product, sources) in instruction.products.iter().zip(sources) {
            for operand in product.operands() {
                grow(&mut self.operand, sources * operand.row_bytes(product.columns));
            }
            for pass in &product.passes {
                let Method::Fragments { shape, .. } = pass.method else { continue };
                // A product of more rows may need less, as it fills the GPU without splitting.
                for items in (MMA_ITEMS..rows).step_by(MMA_ITEMS).chain([rows]) {
                    grow(
                        &mut self.partials,
                        program.tuning.tiling(shape, items).partial_bytes(shape),
                    );
                }
            }
        }
    }

    pub fn total(&self) -> usize {
        let single =
            [self.tables, 2 * self.operand, self.partials, self.best, self.hidden, self.candidates];
        self.values.iter().chain(&self.scratch).chain(&single).sum()
    }
}

/// The ids of the values that have only the rows that want logits, which is where rows are widest.
fn with_logits_only(graph: &Graph) -> BTreeSet<usize> {
    let narrows = |op: &Op| matches!(op, Op::KeepOutputRows { .. } | Op::ReadHidden { .. });
    let last = graph.ops().iter().rposition(narrows).unwrap_or(graph.ops().len());
    // The first is the input of that operation.
    graph.ops()[last..].iter().flat_map(Op::values).skip(1).map(Value::id).collect()
}

pub fn grow(size: &mut usize, bytes: usize) {
    *size = bytes.max(*size);
}

/// What attention takes of each scratch buffer, from the first.
fn attention_bytes(instruction: &Instruction, rows: usize, bounds: &Bounds) -> Vec<usize> {
    let Op::Attend { shape, .. } = &instruction.op else { return Vec::new() };
    let part = 4 * part_numbers(shape);
    match instruction.flash {
        // The second has the queries in 16 bits.
        Some(_) => vec![bounds.parts * part, 2 * rows * shape.heads * shape.head_size],
        None => vec![rows * bounds.limits.context.div_ceil(SEGMENT).min(SPLITS) * part],
    }
}

/// Likewise for any other operation.
fn scratch_bytes(instruction: &Instruction, rows: usize) -> Vec<usize> {
    let is_gated = instruction.products.first().is_some_and(Multiplication::is_gated);
    match &instruction.op {
        Op::Gated { out, .. } => vec![if is_gated { 0 } else { 4 * rows * out.width() }],
        Op::Adapt { change, .. } => vec![4 * rows * change.down.rows()],
        Op::MixOnto { mixture, residual, .. } => {
            let Mixture { experts, used, .. } = mixture;
            let (items, count) = (rows * used, experts.len());
            let hidden = 4 * items * experts[0].up.rows();
            // Hidden rows, ups, outputs, picks, weights, members, counts and groups.
            vec![
                hidden,
                if is_gated || experts[0].gate.is_none() { 0 } else { hidden },
                4 * items * residual.width(),
                4 * items,
                4 * items,
                4 * count * rows,
                4 * count,
                GROUP_BYTES * expert_groups(items, count, Tile::SMALLEST.items()),
            ]
        }
        Op::ProjectHeads { weights, .. } => {
            let (heads, groups) = (weights.len(), rows.div_ceil(Tile::SMALLEST.items()));
            // The lists of a mixture, in the same buffers.
            vec![
                0,
                0,
                0,
                4 * rows * heads,
                0,
                4 * rows * heads,
                4 * heads,
                GROUP_BYTES * heads * groups,
            ]
        }
        _ => Vec::new(),
    }
}

/// The most groups that `items` can make among `count` experts.
pub fn expert_groups(items: usize, count: usize, group_items: usize) -> usize {
    items.min(items / group_items + count)
}
