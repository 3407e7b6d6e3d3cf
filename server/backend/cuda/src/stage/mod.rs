//! A program on its GPU.

mod attention;
mod drawing;
mod encoder;
mod experts;
mod functions;
mod operands;
mod operations;
mod products;
mod recurrence;
mod sequences;
mod tower;

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_backend::graph::Op;
use penstock_backend::{Error, Graph, KvCapacity, Value};
use tracing::warn;

use self::operands::Operands;
pub use self::sequences::Staged;
pub use self::tower::Band;
use crate::driver::{Address, Buffer, Captured, Context, Gpu};
use crate::functions::Functions;
use crate::instruction::Instruction;
use crate::kernels::{Kernel, Variant};
use crate::needs::{Capture, Needs};
use crate::parameters::THREADS;
use crate::program::Program;
use crate::step::{Step, Table};
use crate::workspace::Sizes;

pub struct Stage {
    pub gpu: Arc<Gpu>,
    pub program: Arc<Program>,
    graphs: BTreeMap<Capture, Captured>,
    weights: Buffer,
    /// For each pool.
    caches: [Buffer; 2],
    states: Buffer,
    /// The step's tables.
    pub tables: Buffer,
    /// The best or drawn token in each output of the newest step.
    pub best: Buffer,
    /// The rows that want their hidden state.
    pub hidden: Buffer,
    pub candidates: Buffer,
    values: Vec<Buffer>,
    operands: Operands,
    partials: Buffer,
    /// For what lives within one operation.
    scratch: Vec<Buffer>,
    /// Dropping a buffer waits for the stream, so the kernels come after them.
    functions: Functions,
    /// Those of the values that are now in use.
    rows: usize,
    /// For a tower: the first buffer that holds whole runs, and the rows there before those in use.
    first_whole: usize,
    skipped_rows: usize,
}

impl Stage {
    /// Takes all the memory that it will ever need. `caches` are both pools and the recurrent states.
    pub fn new(
        context: &Arc<Context>,
        program: Program,
        sizes: &Sizes,
        [full, window, states]: [usize; 3],
    ) -> Result<Self, Error> {
        let gpu = Gpu::open(context)?;
        let functions = Functions::load(context, program.variants(), program.tuning.overlaps())?;
        let work = |bytes: usize| Buffer::new(&gpu, "a step", bytes);
        let each = |sizes: &[usize]| sizes.iter().copied().map(work).collect::<Result<_, _>>();
        let cache = |bytes| Buffer::new(&gpu, "the KV cache", bytes);
        let stage = Self {
            graphs: BTreeMap::new(),
            weights: Buffer::new(&gpu, "the weights", program.weights.bytes())?,
            caches: [cache(full)?, cache(window)?],
            states: Buffer::new(&gpu, "the recurrent states", states)?,
            tables: work(sizes.tables)?,
            best: work(sizes.best)?,
            hidden: work(sizes.hidden)?,
            candidates: work(sizes.candidates)?,
            values: each(&sizes.values)?,
            operands: Operands::new([work(sizes.operand)?, work(sizes.operand)?]),
            partials: work(sizes.partials)?,
            scratch: each(&sizes.scratch)?,
            functions,
            rows: 0,
            first_whole: program.buffers,
            skipped_rows: 0,
            program: Arc::new(program),
            gpu: gpu.clone(),
        };
        stage.program.weights.upload(&gpu, stage.weights.address()).map(|()| stage)
    }

    /// For a decoder or an encoder. It also records the CUDA graphs.
    pub fn load(
        context: &Arc<Context>,
        graph: &Graph,
        program: Program,
        kv: KvCapacity,
        needs: &mut Needs,
    ) -> Result<Self, Error> {
        let (sizes, caches) = (Sizes::of(graph, &program, needs), program.cache_bytes(kv));
        let mut stage = Self::new(context, program, &sizes, caches)?;
        let gpu = stage.gpu.clone();
        for capture in needs.captures() {
            let captured = Captured::new(&gpu, || stage.queue(&Step::blank(capture, needs)))?;
            // What a graph takes depends on the driver, so it cannot be planned for.
            let Some(captured) = captured else {
                warn!(
                    "The GPU has no room for more CUDA graphs, so steps of {} rows or more are \
                     launched more slowly. Lower --ctx-size or --parallel.",
                    capture.rows
                );
                break;
            };
            stage.graphs.insert(capture, captured);
        }
        gpu.finish().map(|()| stage)
    }

    pub fn embeds(&self) -> bool {
        self.program.instructions.iter().any(|it| matches!(it.op, Op::Embed { .. }))
    }

    /// Queues the whole program, after the GPU before it. The step's tables must be uploaded.
    pub fn run(&mut self, step: &Step, previous: Option<&Self>) -> Result<(), Error> {
        self.rows = step.tokens.entries;
        if let Some(previous) = previous {
            for &value in &self.program.inputs {
                let (to, bytes) = (self.output(value), 4 * self.rows * value.width());
                self.gpu.take(to, &previous.gpu, previous.address(value), bytes)?;
            }
        }
        match step.capture.and_then(|capture| self.graphs.get(&capture)) {
            // SAFETY: the buffers are those that it was recorded with, and the tables lie as they did.
            Some(graph) => unsafe { graph.launch() },
            None => self.queue(step),
        }
    }

    /// Launches each kernel. For a graph's step, that may depend on nothing but its `capture`.
    fn queue(&mut self, step: &Step) -> Result<(), Error> {
        self.rows = step.tokens.entries;
        self.operands.forget();
        let program = self.program.clone();
        program.instructions.iter().try_for_each(|instruction| self.execute(instruction, step))?;
        program.logits.map_or(Ok(()), |logits| self.draw(step, logits))
    }

    pub fn address(&self, value: Value) -> Address {
        self.holding(value, 0)
    }

    /// The room for a value that is about to be made.
    fn output(&self, value: Value) -> Address {
        self.holding(value, self.rows)
    }

    fn holding(&self, value: Value, rows: usize) -> Address {
        let (buffer, row_bytes) = (self.program.buffer_of[value.id()], 4 * value.width());
        let skipped = if buffer >= self.first_whole { self.skipped_rows * row_bytes } else { 0 };
        self.values[buffer].holding(skipped + rows * row_bytes) + skipped as Address
    }

    /// Likewise, or null if it is wanted only in the form that `instruction` feeds.
    fn floats(&self, instruction: &Instruction, value: Value) -> Address {
        if instruction.only_feeds { 0 } else { self.output(value) }
    }

    fn table(&self, table: Table) -> Address {
        self.tables.address() + table.offset
    }

    fn launch<P>(
        &self,
        kernel: Kernel,
        grid: [usize; 3],
        threads: usize,
        parameters: P,
    ) -> Result<(), Error> {
        // SAFETY: this module pairs each kernel with its struct, and checks each buffer against the
        // grid. The graph's shapes and the batch's indices have been checked.
        unsafe { self.gpu.launch(self.functions.common(kernel), grid, threads, parameters) }
    }

    fn launch_variant<P>(
        &self,
        variant: &Variant,
        grid: [usize; 3],
        threads: usize,
        parameters: P,
    ) -> Result<(), Error> {
        let function = self.functions.specialized(variant).with_share(threads, variant.threads);
        let function = function.spread(grid.iter().product(), self.program.tuning.traits);
        // SAFETY: as above.
        unsafe { self.gpu.launch(function, grid, threads, parameters) }
    }

    /// Launches a thread for each number of so many rows.
    fn launch_rows<P>(
        &self,
        kernel: Kernel,
        [rows, width]: [usize; 2],
        parameters: P,
    ) -> Result<(), Error> {
        let (grid, function) = ([rows, width.div_ceil(THREADS), 1], self.functions.common(kernel));
        // Started early, many small blocks would crowd the first multiprocessors that are free.
        let is_large = rows * grid[1] > self.program.tuning.traits.multiprocessors;
        let function = if is_large { function.in_turn() } else { function };
        // SAFETY: as above.
        unsafe { self.gpu.launch(function, grid, THREADS, parameters) }
    }
}
