//! The trial's work on models of a real size. `trial/` runs these, and sets their variables.

use std::ops::Range;
use std::path::Path;

use penstock_backend::{
    Backend, Batch, Chunk, Device, Input, KV_BLOCK_TOKENS, KvCapacity, KvType, Output, Outputs,
    Row, StepLimits, Want,
};
use penstock_cuda::{Cuda, KernelSet};
use penstock_model::Model;
use penstock_testkit::LargeModel;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|error| panic!("{name}: {error}"))
}

fn numbers(name: &str) -> Vec<usize> {
    variable(name).split(',').map(|number| number.parse().unwrap()).collect()
}

/// `MODEL` on the first GPU with `KERNELS`, for steps as large as the last of `ROWS`.
struct Trial {
    backend: Box<dyn Backend>,
    tokens: Vec<u32>,
    /// The positions whose logits are kept, from the last down. There are as many as the largest of
    /// the other `ROWS`.
    probes: Vec<usize>,
}

impl Trial {
    fn load(spare_positions: usize) -> Self {
        let &[.., probes, rows] = &numbers("ROWS")[..] else { panic!("ROWS has too few counts") };
        let graph = Model::open(variable("MODEL")).unwrap().graph();
        let kv = KvCapacity::new(spare_positions + rows, KvType::F16, KvType::F16);
        let limits =
            StepLimits { sequences: probes, logits: probes, ..StepLimits::new(rows, rows) };
        let mut sets = [KernelSet::Tuned, KernelSet::Simple].into_iter();
        let kernels = sets.find(|set| set.name() == variable("KERNELS")).unwrap();
        let backend =
            Cuda::new(&[0], None).unwrap().with_kernels(kernels).load(&graph, kv, limits).unwrap();
        let token = |i: usize| ((i + 7) * (i + 7919) % 1_000_003 % graph.vocabulary_size()) as u32;
        let probes = (0..probes).map(|i| rows - 1 - i * (rows / probes)).collect();
        Self { backend, tokens: (0..rows).map(token).collect(), probes }
    }

    fn chunk(&self, first_block: usize, positions: Range<usize>, wanted: &[usize]) -> Chunk {
        let row = |at: usize| Row {
            input: Input::Token(self.tokens[at]),
            want: wanted.contains(&at).then_some(Want::Logits),
        };
        let blocks = (first_block as u32..).take(positions.end.div_ceil(KV_BLOCK_TOKENS));
        Chunk::new(positions.start, positions.map(row).collect(), blocks.collect())
    }

    fn run(&mut self, chunks: Vec<Chunk>) -> Vec<Vec<f32>> {
        let (mut batch, mut outputs) = (Batch::default(), Outputs::default());
        batch.chunks = chunks;
        self.backend.submit(batch).unwrap();
        self.backend.wait(&mut outputs).unwrap();
        let logits = |output| match output {
            Output::Logits(row) => row.to_vec(),
            _ => panic!("no logits"),
        };
        (0..).map_while(|index| outputs.get(index)).map(logits).collect()
    }

    /// Every probe's logits, from one step with all the tokens.
    fn as_a_prompt(&mut self, first_block: usize) -> Vec<Vec<f32>> {
        let whole = self.chunk(first_block, 0..self.tokens.len(), &self.probes);
        self.run(vec![whole]).into_iter().rev().collect()
    }

    /// The first probe's logits, from a step with the last `rows` tokens.
    fn as_a_prompts_end(&mut self, first_block: usize, rows: usize) -> Vec<Vec<f32>> {
        let end = self.tokens.len();
        self.run(vec![self.chunk(first_block, end - rows..end, &[end - 1])])
    }

    /// The logits of the first `rows` probes, from a step in which each is a stream's next token.
    fn as_streams(&mut self, first_block: usize, rows: usize) -> Vec<Vec<f32>> {
        let stream = |&at: &usize| self.chunk(first_block, at..at + 1, &[at]);
        self.run(self.probes[..rows].iter().map(stream).collect())
    }
}

#[test]
#[ignore = "part of the trial"]
fn write_bf16() {
    let model = LargeModel::new(numbers("SHAPE").try_into().unwrap());
    model.write_folder(Path::new(&variable("MODEL"))).unwrap();
}

#[test]
#[ignore = "part of the trial"]
fn write_q4_k_m() {
    let model = LargeModel::new(numbers("SHAPE").try_into().unwrap());
    model.q4_k_m().write(variable("MODEL")).unwrap();
}

/// It also leaves the probes' logits in the file `LOGITS`, and prints what they are the logits of.
#[test]
#[ignore = "part of the trial"]
fn a_row_has_the_same_bits_among_any_rows_and_far_into_the_cache() {
    let (counts, far_position) = (numbers("ROWS"), numbers("FAR_POSITION")[0]);
    let far = far_position.max(counts[counts.len() - 1]).div_ceil(KV_BLOCK_TOKENS);
    let mut trial = Trial::load(far * KV_BLOCK_TOKENS);
    let expected = trial.as_a_prompt(0);
    let bytes: Vec<u8> = expected.iter().flatten().flat_map(|x| x.to_le_bytes()).collect();
    std::fs::write(variable("LOGITS"), bytes).unwrap();
    let far_bytes = far * KV_BLOCK_TOKENS * trial.backend.info().kv_bytes_per_token;
    let Trial { tokens, probes, .. } = &trial;
    println!("\n{{\"tokens\": {tokens:?}, \"probes\": {probes:?}, \"far_bytes\": {far_bytes}}}");
    assert!(expected.iter().flatten().all(|x| x.is_finite()), "a logit is not finite");

    let mut different = Vec::new();
    let mut compare = |found: Vec<Vec<f32>>, rows: usize, case: String| {
        let bits =
            |rows: &[Vec<f32>]| rows.iter().flatten().map(|x| x.to_bits()).collect::<Vec<_>>();
        if bits(&found) != bits(&expected[..rows]) {
            different.push(case);
        }
    };
    compare(trial.as_a_prompt(far), expected.len(), "the far end of the cache".into());
    // An address that wrapped round to the first blocks would now read another text.
    trial.tokens.reverse();
    assert!(trial.as_a_prompt(0) != expected, "another text gives the same logits");
    trial.tokens.reverse();
    for &rows in &counts[..counts.len() - 1] {
        compare(trial.as_a_prompts_end(far, rows), 1, format!("a chunk of {rows}"));
        compare(trial.as_streams(far, rows), rows, format!("{rows} streams"));
    }
    assert!(different.is_empty(), "other bits with {}", different.join(", "));
}

/// For a profiler to watch.
#[test]
#[ignore = "part of the trial"]
fn a_prompt_then_one_stream_then_many() {
    let mut trial = Trial::load(0);
    let expected = trial.as_a_prompt(0);
    for rows in [1, expected.len()] {
        assert!(trial.as_streams(0, rows) == expected[..rows], "other bits with {rows} streams");
    }
}
