//! Sizes, tables and caches that other devices need not take.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use penstock_backend::{
    Attention, Backend, DType, Error, Graph, GraphBuilder, KvPool, KvType, Outputs, Rope,
    RopePairs, Tensor, TensorBytes, Value,
};
use penstock_cpu::Isa;

use crate::fixtures::{
    VOCABULARY, assert_same_bits, batch, chunk, in_one_chunk, load, random, run, tokens,
};
use crate::sequences::spoil;
use crate::twin;

fn ending_in(mut graph: GraphBuilder, result: Value) -> Graph {
    let output = random(&mut Rng::with_seed(1), DType::F32, [VOCABULARY, result.width()]);
    let kept = graph.keep_output_rows(result).unwrap();
    let [logits] = graph.project(kept, [output]).unwrap();
    graph.finish(logits).unwrap()
}

#[test]
fn a_latent_of_any_size_equals_the_twin() {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(2));
    let inputs =
        [3, 1].map(|heads| graph.embed(random(&mut rng, DType::F32, [VOCABULARY, heads * 45])));
    let plain = Attention::new(3, 1, 45, Rope::new(RopePairs::Adjacent, 6, 500.0));
    let attended =
        graph.attend_latent(inputs, Attention { value_size: 37, scale: 9.0, ..plain }).unwrap();
    let (graph, tokens) = (ending_in(graph, attended), tokens(1, 35));
    for kv_type in [KvType::F32, KvType::BF16, KvType::Q5_0] {
        let expected = twin::logits(&graph, kv_type, &tokens);
        for isa in Isa::available() {
            let found = in_one_chunk(&mut load(&graph, kv_type, isa, 2), &tokens);
            assert_same_bits(&found, &expected, &format!("{kv_type} {isa}"));
        }
    }
}

/// An import can start within a block, after whatever the block held.
#[test]
fn nan_just_before_a_window_changes_nothing() {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(4));
    let inputs = [(); 3].map(|()| graph.embed(random(&mut rng, DType::F32, [VOCABULARY, 8])));
    let shape = Attention { window: NonZeroUsize::new(5), ..Attention::new(1, 1, 8, Rope::none()) };
    let attended = graph.attend(inputs, shape).unwrap();
    let (graph, tokens) = (ending_in(graph, attended), tokens(1, 24));
    let mut backend = load(&graph, KvType::F16, Isa::best(), 1);
    let expected = in_one_chunk(&mut backend, &tokens);
    let mut step = spoil(backend.info(), KvPool::Full, 0);
    step.imports[0].range.positions = 0..16;
    step.chunks.push(chunk(20, &tokens[20..], &[0]));
    assert_same_bits(&run(&mut backend, step), &expected[20..], "after NaN");
}

/// A file whose bytes move up by one when it is rewritten.
struct File {
    bytes: Vec<u8>,
    is_rewritten: AtomicBool,
}

impl TensorBytes for File {
    fn bytes(&self) -> &[u8] {
        &self.bytes[usize::from(self.is_rewritten.load(Relaxed))..]
    }
}

#[test]
fn a_second_table_that_is_too_large_to_copy_is_read_from_its_file_and_checked() {
    const COLUMNS: usize = 57_000;
    let pattern: Vec<u8> = (0..1009_u16).flat_map(|x| f32::from(x).to_le_bytes()).collect();
    let bytes = pattern.repeat(VOCABULARY * COLUMNS / 1009 + 2);
    let file = Arc::new(File { bytes, is_rewritten: AtomicBool::new(false) });
    let table = Tensor::new("per layer", DType::F32, [VOCABULARY, COLUMNS], file.clone(), 0);

    let mut graph = GraphBuilder::default();
    let stream = graph.embed(random(&mut Rng::with_seed(3), DType::Q8_0, [VOCABULARY, 32]));
    let all = graph.embed(table.unwrap());
    let part = graph.gather(&[(all, COLUMNS - 32..COLUMNS)], 1).unwrap();
    graph.add_onto(stream, part).unwrap();
    let (graph, tokens) = (ending_in(graph, stream), [0, 74, 31]);
    let mut backend = load(&graph, KvType::F16, Isa::best(), 1);
    let expected = twin::logits(&graph, KvType::F16, &tokens);
    assert_same_bits(&in_one_chunk(&mut backend, &tokens), &expected, "two tables");

    file.is_rewritten.store(true, Relaxed);
    backend.submit(batch([chunk(0, &tokens, &[0])])).unwrap();
    assert_eq!(backend.wait(&mut Outputs::default()), Err(Error::FileChanged));
}
