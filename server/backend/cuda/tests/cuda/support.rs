use std::ops::Range;
use std::process::Command;
use std::sync::LazyLock;

use fastrand::Rng;
use penstock_backend::{
    Attention, Backend, Batch, Chunk, DType, Graph, GraphBuilder, Input, KvBytes, KvImport, KvPool,
    KvRange, Output, Outputs, Row, Want, transfer_tokens,
};
use penstock_cuda::{GpuInfo, gpus};
use penstock_suite::fixtures::random;

/// Every GPU, held open to the end, since a card would take a second over a context for each load.
pub static GPUS: LazyLock<Vec<GpuInfo>> =
    LazyLock::new(|| gpus().unwrap().map(|index| GpuInfo::read(index).unwrap()).collect());

/// The standard output, then the standard error, of a command that must succeed.
pub fn run(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{command:?}\n{out}\n{errors}");
    [out, errors]
}

/// The folder that a script in `scripts/` prepares.
pub fn prepared(script: &str, arguments: &[&str]) -> String {
    let path = format!("{}/../../../scripts/{script}", env!("CARGO_MANIFEST_DIR"));
    run(Command::new(path).args(arguments))[0].trim().to_owned()
}

/// Runs the ignored tests that match `filter` in a new process, since libraries are found at start.
pub fn run_ignored(filter: &str, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([filter, "--ignored", "--nocapture"]).envs(variables.iter().copied());
    let [out, _] = run(&mut command);
    assert!(!out.contains("ok. 0 passed"), "no test matches {filter}");
    out
}

/// Only the last row wants anything.
pub fn chunk(start: usize, tokens: &[u32], want: Want) -> Chunk {
    let mut rows: Vec<Row> =
        tokens.iter().map(|&id| Row { input: Input::Token(id), want: None }).collect();
    rows.last_mut().unwrap().want = Some(want);
    Chunk::new(start, rows, (0..=((start + tokens.len() - 1) / 32) as u32).collect())
}

pub fn step(backend: &mut dyn Backend, chunk: Chunk) -> Outputs {
    step_with(backend, |batch| batch.chunks.push(chunk))
}

fn step_with(backend: &mut dyn Backend, fill: impl FnOnce(&mut Batch)) -> Outputs {
    let (mut batch, mut outputs) = (Batch::default(), Outputs::default());
    fill(&mut batch);
    backend.submit(batch).unwrap();
    backend.wait(&mut outputs).unwrap();
    outputs
}

/// In the blocks that [`chunk`] gives a sequence.
pub fn kv_range(positions: Range<usize>) -> KvRange {
    KvRange {
        pool: KvPool::Full,
        blocks: (0..positions.end.div_ceil(32) as u32).collect(),
        positions,
    }
}

pub fn export(backend: &mut dyn Backend, positions: usize) -> Vec<u8> {
    step_with(backend, |batch| batch.exports.push(kv_range(0..positions))).exports.concat()
}

pub fn import(backend: &mut dyn Backend, kv: Vec<u8>) {
    let size = backend.info().kv_bytes_per_token;
    let (positions, most, kv) = (kv.len() / size, transfer_tokens(size), KvBytes::from(kv));
    for start in (0..positions).step_by(most) {
        let range = kv_range(start..positions.min(start + most));
        step_with(backend, |batch| {
            batch.imports.push(KvImport { range, sequence: kv.clone(), offset: start * size });
        });
    }
}

pub fn logits(outputs: &Outputs) -> &[f32] {
    let Some(Output::Logits(logits)) = outputs.get(0) else { panic!("no logits") };
    logits
}

/// [`run_ignored`] on the stand-in's counting build.
pub fn on_stand_in(filter: &str, variables: &[(&str, &str)]) -> String {
    let folder = prepared("stand-in.sh", &["counting"]);
    run_ignored(filter, &[&[("LD_LIBRARY_PATH", &folder[..])], variables].concat())
}

/// The standard error of ignored tests that must fail.
pub fn failure_of(filter: &str, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([filter, "--ignored", "--nocapture"]).envs(variables.iter().copied());
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?} passed");
    String::from_utf8(output.stderr).unwrap()
}

/// Its logits are what attention makes of queries, keys and values that come straight from tables.
/// Values that are smaller than keys are a latent's.
pub fn attention_alone(shape: Attention) -> Graph {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(1));
    let [query, key, value] = [shape.heads, shape.kv_heads, shape.kv_heads].map(|heads| {
        let rows = shape.heads * shape.value_size;
        let input = graph.embed(random(&mut rng, DType::F32, [rows, heads * shape.head_size]));
        graph.scale(input, 7.0).unwrap();
        input
    });
    let attended = if shape.value_size == shape.head_size {
        graph.attend([query, key, value], shape)
    } else {
        graph.attend_latent([query, key], shape)
    };
    let kept = graph.keep_output_rows(attended.unwrap()).unwrap();
    graph.finish(kept).unwrap()
}
