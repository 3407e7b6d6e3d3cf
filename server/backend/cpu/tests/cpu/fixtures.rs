//! Seeded graphs, and a way to run them.

use std::num::NonZeroUsize;
use std::sync::Arc;

use fastrand::Rng;
use half::{bf16, f16};
use penstock_backend::{
    Activation, Attention, Backend, Batch, Chunk, DType, Expert, Graph, GraphBuilder, Input,
    KvCapacity, KvType, Mixture, Output, Outputs, Rope, RopePairs, Router, Row, Tensor, Want,
};
use penstock_cpu::{CpuBackend, CpuOptions, Isa};

pub const DTYPES: [DType; 5] = [DType::F32, DType::F16, DType::BF16, DType::Q8_0, DType::Q4_0];
/// Not a whole number of panels.
pub const VOCABULARY: usize = 75;
pub const BLOCKS: u32 = 64;
pub const STATES: u32 = 6;

pub fn tensor(dtype: DType, shape: [usize; 2], bytes: Vec<u8>) -> Tensor {
    Tensor::new("weight", dtype, shape, Arc::new(bytes), 0).unwrap()
}

pub fn floats(shape: [usize; 2], values: &[f32]) -> Tensor {
    tensor(DType::F32, shape, values.iter().flat_map(|x| x.to_le_bytes()).collect())
}

/// Values up to about 0.25 in size. Quantized types use every code.
pub fn random(rng: &mut Rng, dtype: DType, shape: [usize; 2]) -> Tensor {
    let (values, size) = dtype.block();
    let mut bytes = Vec::new();
    for _ in 0..shape[0] * shape[1] / values {
        let x = f32::from(rng.i16(..)) / 131_071.0;
        match dtype {
            DType::F32 => bytes.extend(x.to_le_bytes()),
            DType::F16 => bytes.extend(f16::from_f32(x).to_le_bytes()),
            DType::BF16 => bytes.extend(bf16::from_f32(x).to_le_bytes()),
            DType::Q4_K => {
                // A scale and a minimum, each for multipliers of six bits.
                bytes.extend(
                    [x / 256.0, x / 32.0].map(|it| f16::from_f32(it).to_le_bytes()).concat(),
                );
                bytes.extend((4..size).map(|_| rng.u8(..)));
            }
            _ => {
                let largest_code = if dtype == DType::Q8_0 { 64.0 } else { 4.0 };
                bytes.extend(f16::from_f32(x / largest_code).to_le_bytes());
                bytes.extend((2..size).map(|_| rng.u8(..)));
            }
        }
    }
    tensor(dtype, shape, bytes)
}

/// Two layers that differ in heads, head size and rotation. Matrices take `dtypes` in turn.
pub fn decoder(dtypes: &[DType]) -> Graph {
    const WIDTH: usize = 64;
    let (mut rng, mut dtypes) = (Rng::with_seed(7), dtypes.iter().copied().cycle());
    let mut weight = |rows, columns| random(&mut rng, dtypes.next().unwrap(), [rows, columns]);
    let gain = floats([1, WIDTH], &(0..WIDTH).map(|i| 0.5 + i as f32 / 64.0).collect::<Vec<_>>());

    let mut graph = GraphBuilder::default();
    let stream = graph.embed(weight(VOCABULARY, WIDTH));
    for shape in [
        Attention::new(3, 1, 32, Rope::new(RopePairs::Adjacent, 32, 10_000.0)),
        Attention::new(4, 2, 40, Rope::new(RopePairs::Halves, 24, 500.0)),
    ] {
        let [queries, keys] = [shape.heads, shape.kv_heads].map(|heads| heads * shape.head_size);
        let normed = graph.rms_norm(stream, gain.clone(), 1e-5).unwrap();
        let inputs = graph.project(normed, [queries, keys, keys].map(|rows| weight(rows, WIDTH)));
        let attended = graph.attend(inputs.unwrap(), shape).unwrap();
        graph.project_onto(stream, attended, weight(WIDTH, queries)).unwrap();
        let normed = graph.rms_norm(stream, gain.clone(), 1e-5).unwrap();
        let hidden =
            graph.gated(normed, Activation::Silu, weight(96, WIDTH), weight(96, WIDTH)).unwrap();
        graph.project_onto(stream, hidden, weight(WIDTH, 96)).unwrap();
        graph.end_layer();
    }
    let kept = graph.keep_output_rows(stream).unwrap();
    let normed = graph.rms_norm(kept, gain, 1e-5).unwrap();
    let [logits] = graph.project(normed, [weight(VOCABULARY, WIDTH)]).unwrap();
    graph.finish(logits).unwrap()
}

/// Three layers with every operation that [`decoder`] lacks. Their windows are shorter than a span
/// of queries, shorter than a segment of keys, and longer than one.
pub fn variant_decoder(dtypes: &[DType]) -> Graph {
    const WIDTH: usize = 64;
    let (mut rng, mut dtypes) = (Rng::with_seed(8), dtypes.iter().copied().cycle());
    let mut weight = |rows, columns| random(&mut rng, dtypes.next().unwrap(), [rows, columns]);
    let gain = |n| floats([1, n], &(0..n).map(|i| 0.5 + i as f32 / 64.0).collect::<Vec<_>>());

    let mut graph = GraphBuilder::default();
    let stream = graph.embed(weight(VOCABULARY, WIDTH));
    graph.scale(stream, 7.5).unwrap();
    for (window, activation, renormalize) in [
        (3, Activation::Silu, true),
        (70, Activation::GeluTanh, false),
        (260, Activation::Silu, true),
    ] {
        let rope = Rope { magnitude: 1.2, ..Rope::new(RopePairs::Halves, 24, window as f32) };
        let mut shape = Attention::new(2, 1, 32, rope);
        (shape.scale, shape.window) = (0.1, NonZeroUsize::new(window));
        let normed = graph.rms_norm(stream, gain(WIDTH), 1e-5).unwrap();
        let fused = weight(128, WIDTH);
        let parts = [0..64, 64..96, 96..128].map(|rows| fused.slice(rows));
        let [query, key, value] = graph.project(normed, parts).unwrap();
        graph.add_bias(value, weight(1, 32)).unwrap();
        let [query, key] = [query, key].map(|v| graph.rms_norm_heads(v, gain(32), 1e-6).unwrap());
        let attended = graph.attend([query, key, value], shape).unwrap();
        graph.add_onto(stream, attended).unwrap();

        let normed = graph.rms_norm(stream, gain(WIDTH), 1e-5).unwrap();
        // The rows come in equal pairs, so the last pick is always a tie.
        let router = weight(3, WIDTH).to_f32().repeat(2);
        let [scores] = graph.project(normed, [floats([6, WIDTH], &router)]).unwrap();
        let expert = |_| Expert::gated(weight(32, WIDTH), weight(32, WIDTH), weight(WIDTH, 32));
        let mixture = Mixture {
            experts: (0..6).map(expert).collect(),
            activation,
            used: 3,
            router: Router::softmax(renormalize),
        };
        graph.mix_onto(stream, normed, scores, mixture).unwrap();
        graph.end_layer();
    }
    let kept = graph.keep_output_rows(stream).unwrap();
    let hidden = graph.gated(kept, Activation::GeluTanh, weight(32, WIDTH), weight(32, WIDTH));
    let [logits] = graph.project(hidden.unwrap(), [weight(VOCABULARY, 32)]).unwrap();
    graph.finish(logits).unwrap()
}

pub fn tokens(seed: u64, count: usize) -> Vec<u32> {
    let mut rng = Rng::with_seed(seed);
    (0..count).map(|_| rng.u32(..VOCABULARY as u32)).collect()
}

pub fn load(graph: &Graph, kv_type: KvType, isa: Isa, threads: usize) -> CpuBackend {
    let mut options = CpuOptions::default();
    (options.isa, options.threads) = (Some(isa), NonZeroUsize::new(threads));
    CpuBackend::load(graph, capacity(graph, kv_type), options).unwrap()
}

/// With no window pool.
pub fn capacity(graph: &Graph, kv_type: KvType) -> KvCapacity {
    let states = if graph.state_bytes() > 0 { STATES as usize } else { 0 };
    KvCapacity { states, ..KvCapacity::new(BLOCKS as usize * 32, kv_type, kv_type) }
}

/// A chunk that wants the logits of every row.
pub fn chunk(start: usize, tokens: &[u32], blocks: &[u32]) -> Chunk {
    let rows = tokens.iter().map(|&id| Row { input: Input::Token(id), want: Some(Want::Logits) });
    Chunk::new(start, rows.collect(), blocks.to_vec())
}

pub fn batch(chunks: impl IntoIterator<Item = Chunk>) -> Batch {
    let mut batch = Batch::default();
    batch.chunks.extend(chunks);
    batch
}

pub fn run(backend: &mut impl Backend, batch: Batch) -> Vec<Vec<f32>> {
    backend.submit(batch).unwrap();
    next_logits(backend)
}

pub fn next_logits(backend: &mut dyn Backend) -> Vec<Vec<f32>> {
    let mut outputs = Outputs::default();
    backend.wait(&mut outputs).unwrap();
    let logits = |output| match output {
        Output::Logits(row) | Output::Hidden(row) => row.to_vec(),
        Output::Top(top) => top.iter().map(|candidate| candidate.logit).collect(),
    };
    (0..).map_while(|index| outputs.get(index)).map(logits).collect()
}

#[track_caller]
pub fn assert_same_bits(found: &[Vec<f32>], expected: &[Vec<f32>], case: &str) {
    assert_eq!(found.len(), expected.len(), "{case}");
    let bits = |row: &[f32]| row.iter().map(|x| x.to_bits()).collect::<Vec<_>>();
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(expected.iter().all(|x| x.is_finite()), "{case}: row {index} is not finite");
        assert!(bits(found) == bits(expected), "{case}: row {index}\n{found:?}\n{expected:?}");
    }
}

pub fn in_one_chunk(backend: &mut impl Backend, tokens: &[u32]) -> Vec<Vec<f32>> {
    run(backend, batch([chunk(0, tokens, &(0..BLOCKS).collect::<Vec<_>>())]))
}

/// Logits are `weight` times the token's row of `inputs`.
pub fn one_product(inputs: Tensor, weight: Tensor) -> Graph {
    let mut graph = GraphBuilder::default();
    let embedded = graph.embed(inputs);
    let kept = graph.keep_output_rows(embedded).unwrap();
    let [logits] = graph.project(kept, [weight]).unwrap();
    graph.finish(logits).unwrap()
}
