//! The activations that the CPU says a step takes.

use fastrand::Rng;
use penstock_backend::{DType, Device, Graph, KvType, StepLimits};
use penstock_cpu::CpuOptions;

use crate::fixtures::{capacity, decoder, one_product, random};

fn floats_of_a_step(graph: &Graph, rows: usize, logits: usize) -> usize {
    let limits = StepLimits { logits, ..StepLimits::new(rows, 1024) };
    let demands = CpuOptions::default().demands(graph, capacity(graph, KvType::F16), limits);
    demands.unwrap()[0].work / size_of::<f32>()
}

#[test]
fn only_the_rows_that_want_logits_are_counted_at_the_width_of_the_vocabulary() {
    let mut rng = Rng::with_seed(1);
    let [table, output] = [(); 2].map(|()| random(&mut rng, DType::F32, [1000, 32]));
    // The logits take over the buffer of the embeddings.
    let graph = one_product(table, output);
    assert_eq!(floats_of_a_step(&graph, 100, 10), 100 * 32 + 10 * 1000);
    assert_eq!(floats_of_a_step(&graph, 100, 1), 2 * 100 * 32);
}

#[test]
fn values_that_are_alive_together_are_counted_and_layers_share_their_buffers() {
    // The stream, and the second layer's queries, keys, values and result.
    let each = floats_of_a_step(&decoder(&[DType::F32]), 100, 1) / 100;
    let alive = 64 + 160 + 80 + 80 + 160;
    assert!((alive..2 * alive).contains(&each), "{each}");
}
