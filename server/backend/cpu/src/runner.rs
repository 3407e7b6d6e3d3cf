//! Runs a program over one batch.

use std::slice::ChunksExact;

use super::adapters::Adapting;
use super::attention::{Attender, Layer};
use super::buffers::{self, Buffers};
use super::embedding::take_embeddings;
use super::encoder::{TwoWayAttender, add_places};
use super::experts::{Mixer, wave_size};
use super::kv::KvCache;
use super::pool::Pools;
use super::products::Products;
use super::program::{Instruction, Program};
use super::recurrence::{Recurrence, ScanInputs, States};
use super::simd::Cpu;
use super::weights::WeightsBuilder;
use penstock_backend::graph::Op;
use penstock_backend::{Batch, Error, Graph, KvCapacity, StepLimits};

/// The activations of the largest step. Threads' scratch and the 8-bit copy of one product's input
/// are left out, as they are small beside these.
pub fn activation_bytes(graph: &Graph, limits: StepLimits) -> usize {
    let waves = graph.ops().iter().filter_map(|op| match op {
        Op::MixOnto { mixture, .. } => Some(wave_size(mixture, limits.rows)),
        _ => None,
    });
    let sizes = buffers::sizes(graph, limits).into_iter().chain(waves.max());
    sizes.fold(0, usize::saturating_add).saturating_mul(size_of::<f32>())
}

pub struct Runner {
    cpu: Cpu,
    pools: Pools,
    program: Program,
    products: Products,
    attender: Attender,
    two_way: TwoWayAttender,
    mixer: Mixer,
    adapting: Adapting,
    recurrence: Recurrence,
    cache: KvCache,
    states: States,
    buffers: Buffers,
}

impl Runner {
    pub fn new(graph: &Graph, kv: KvCapacity, cpu: Cpu, mut pools: Pools) -> Result<Self, Error> {
        let (cache, states) = (KvCache::new(graph, kv)?, States::new(graph, kv)?);
        let mut weights = WeightsBuilder::default();
        let mut program = Program::new(graph, &mut weights);
        let threads = pools.most_threads();
        let products = Products::new(cpu, weights.pack(cpu, pools.for_rows(usize::MAX))?, threads);
        for instruction in &mut program.instructions {
            if let Instruction::Embed { embedding, .. } = instruction
                && products.weights().packed(&embedding.table).is_none()
            {
                embedding.load()?;
            }
        }
        let attender = Attender::new(cpu, threads);
        let buffers = Buffers::new(program.buffers);
        let two_way = TwoWayAttender::new(cpu, threads);
        Ok(Self {
            cpu,
            pools,
            program,
            products,
            attender,
            two_way,
            mixer: Mixer::new(cpu, threads),
            adapting: Adapting::new(cpu),
            recurrence: Recurrence::new(cpu, threads),
            cache,
            states,
            buffers,
        })
    }

    pub fn cache(&self) -> &KvCache {
        &self.cache
    }

    pub fn states(&self) -> &States {
        &self.states
    }

    /// Returns the logits, then the hidden states, of the rows that want each. `tokens` has the id
    /// for each row of `batch`.
    pub fn run(
        &mut self,
        batch: &Batch,
        tokens: &[u32],
    ) -> Result<[ChunksExact<'_, f32>; 2], Error> {
        let Self { program, attender, cache, states, buffers, .. } = self;
        batch.copies.iter().for_each(|&copy| cache.copy(copy));
        batch.imports.iter().for_each(|import| cache.import(import));
        batch.state_imports.iter().for_each(|import| states.import(import));
        program.rotations.iter_mut().for_each(|rotations| rotations.prepare(batch));
        attender.prepare(batch);
        buffers.rows = tokens.len();

        for index in 0..program.instructions.len() {
            self.execute(index, batch, tokens);
            if let Instruction::Embed { embedding, .. } = &self.program.instructions[index] {
                embedding.check(tokens)?;
            }
        }
        let (Program { logits, hidden_width, .. }, buffers) = (&self.program, &self.buffers);
        Ok([
            buffers.read(*logits).chunks_exact(logits.width),
            buffers.hidden.chunks_exact(*hidden_width),
        ])
    }

    fn execute(&mut self, index: usize, batch: &Batch, tokens: &[u32]) {
        let Self {
            cpu,
            pools,
            program,
            products,
            attender,
            two_way,
            mixer,
            adapting,
            recurrence,
            cache,
            states,
            buffers,
        } = self;
        let pool = pools.for_rows(tokens.len());
        pool.note_caller();
        match &program.instructions[index] {
            Instruction::Embed { embedding, out } => buffers.write(*out, |_, rows| {
                pool.each_part(rows, out.width, |row, out| {
                    products.weights().decode_row(&embedding.table, tokens[row] as usize, out);
                });
            }),
            Instruction::TakeEmbeddings { value } => {
                buffers.write(*value, |_, rows| take_embeddings(batch, value.width, rows));
            }
            Instruction::Rowwise(rowwise) => rowwise.run(*cpu, pool, products, buffers),
            Instruction::MixOnto { input, scores, experts, residual } => {
                buffers.write(*residual, |buffers, out| {
                    mixer.route(pool, experts, buffers.read(*scores));
                    mixer.run(pool, products, experts, buffers.read(*input), out);
                });
            }
            Instruction::Attend { query, stored, layer, shape, rotations, out } => {
                buffers.write(*out, |buffers, out| {
                    let query = buffers.read(*query);
                    let [key, value] = [0, 1].map(|at| Some(buffers.read(*stored.get(at)?)));
                    let (index, rotations) = (*layer, &program.rotations[*rotations]);
                    let layer = Layer { index, shape, rotations, batch, query, key, value };
                    attender.run(pool, cache, &layer, out);
                });
            }
            Instruction::KeepOutputRows { input, out } => {
                let keeps: Vec<_> = batch.rows().map(|row| row.want.is_some()).collect();
                buffers.keep_rows(*input, &keeps, *out);
            }
            Instruction::ReadHidden { input, out } => buffers.read_hidden(batch, *input, *out),
            Instruction::AddPlaces { value, positions, types } => {
                buffers.write(*value, |_, rows| add_places(batch, positions, types, rows));
            }
            Instruction::Adapt { input, change, onto } => {
                adapting.pick(change, batch, buffers.read(*input));
                buffers.write(*onto, |_, out| adapting.run(pool, products, change, out));
            }
            Instruction::Convolve { input, filter, state, out } => {
                buffers.write(*out, |buffers, out| {
                    let states = (batch, &states.of_operation(*state));
                    recurrence.convolve(pool, states, filter, buffers.read(*input), out);
                });
            }
            Instruction::Scan { inputs, shape, state, out } => {
                buffers.write(*out, |buffers, out| {
                    let read = |at: usize| inputs.get(at).map_or(&[][..], |it| buffers.read(*it));
                    let [query_key_value @ .., steps, strengths] = [0, 1, 2, 3, 4].map(read);
                    let inputs = ScanInputs { query_key_value, steps, strengths };
                    recurrence.scan(
                        pool,
                        (batch, &states.of_operation(*state)),
                        shape,
                        &inputs,
                        out,
                    );
                });
            }
            Instruction::AttendBothWays { inputs, shape, out: slot } => {
                buffers.write(*slot, |buffers, out| {
                    let inputs = inputs.map(|slot| buffers.read(slot));
                    two_way.run(pool, batch, inputs, shape, out);
                });
            }
        }
    }
}
