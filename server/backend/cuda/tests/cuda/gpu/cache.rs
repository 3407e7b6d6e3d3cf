//! What the KV cache stores, and in which bytes it leaves.

use std::sync::Arc;

use penstock_backend::{
    Attention, DType, Device, Graph, GraphBuilder, KvCapacity, KvType, Rope, RopePairs, StepLimits,
    Tensor, Want,
};
use penstock_cpu::CpuOptions;
use penstock_cuda::KernelSet;

use super::every_gpu;
use crate::support::{chunk, export, logits, step};

const TOKENS: usize = 8;
const HEADS: usize = 3;

/// Keys and values come straight from a table, whose rows are of very different kinds.
fn graph(head_size: usize, rope: Rope) -> Graph {
    let width = HEADS * head_size;
    let number = |i: usize| {
        let plain = (i * i % 1009) as f32 / 200.0 - 2.5;
        match i / width {
            // The farthest numbers tie, with either sign.
            0 => plain.round().clamp(-2.0, 2.0),
            1 => 0.0,
            2 => plain * 1e7,
            3 => plain * 1e-6,
            4 => plain + 100.0,
            _ => plain,
        }
    };
    let bytes: Vec<u8> = (0..width * width).flat_map(|i| number(i).to_le_bytes()).collect();
    let mut graph = GraphBuilder::default();
    let table = Tensor::new("table", DType::F32, [width, width], Arc::new(bytes), 0).unwrap();
    let inputs = [(); 3].map(|()| graph.embed(table.clone()));
    let attended = graph.attend(inputs, Attention::new(HEADS, HEADS, head_size, rope)).unwrap();
    let kept = graph.keep_output_rows(attended).unwrap();
    graph.finish(kept).unwrap()
}

/// Takes one side from the CPU's export, which has the factors and then a byte for each code of
/// every 32 dimensions. Returns it as a GPU exports it: low bits, fifth bits, then factors.
fn repacked(cpu: &mut &[u8], kv_type: KvType, head_size: usize) -> Vec<u8> {
    let mut take = |bytes: usize| cpu.split_off(..bytes).unwrap().to_vec();
    let (bits, factor_bytes) = match kv_type {
        KvType::F32 => return take(4 * head_size),
        KvType::F16 | KvType::BF16 => return take(2 * head_size),
        KvType::Q8_0 => (8, 2),
        KvType::Q5_1 => (5, 4),
        KvType::Q5_0 => (5, 2),
        KvType::Q4_1 => (4, 4),
        _ => (4, 2),
    };
    let (mut factors, mut codes) = (Vec::new(), Vec::new());
    for _ in 0..head_size.div_ceil(32) {
        factors.extend(take(factor_bytes));
        codes.extend(take(32));
    }
    let (mut low, mut fifths) = (codes[..head_size].to_vec(), Vec::new());
    if bits < 8 {
        low = low.chunks(2).map(|pair| pair[0] & 15 | pair[1] << 4).collect();
    }
    if bits == 5 {
        codes[head_size..].fill(0);
        fifths.extend(codes.chunks(8).map(|it| (0..8).map(|i| (it[i] >> 4 & 1) << i).sum::<u8>()));
    }
    [low, fifths, factors].concat()
}

/// Each type for the keys and for the values, but never for both.
fn mixed_types() -> impl Iterator<Item = (KvType, KvType)> {
    KvType::ALL.into_iter().zip(KvType::ALL.into_iter().cycle().skip(4))
}

#[test]
#[ignore = "needs a driver"]
fn every_kv_type_stores_the_bits_that_the_cpu_stores() {
    let (gpu, tokens) = (every_gpu(), (0..TOKENS as u32).collect::<Vec<_>>());
    for (head_size, pairs, turned) in
        [(40, RopePairs::Adjacent, 32), (40, RopePairs::Halves, 30), (64, RopePairs::Halves, 56)]
    {
        let graph = graph(head_size, Rope::new(pairs, turned, 500.0));
        for (keys, values) in mixed_types() {
            let stored = |device: &dyn Device| {
                let (kv, limits) = (KvCapacity::new(32, keys, values), StepLimits::new(TOKENS, 32));
                let mut backend = device.load(&graph, kv, limits).unwrap();
                step(backend.as_mut(), chunk(0, &tokens, Want::Logits));
                export(backend.as_mut(), TOKENS)
            };
            let (found, cpu) = (stored(&gpu), stored(&CpuOptions::default()));
            let (mut found, mut cpu) = (&found[..], &cpu[..]);
            for (side, &kv_type) in [keys, values].repeat(TOKENS * HEADS).iter().enumerate() {
                let expected = repacked(&mut cpu, kv_type, head_size);
                let found = found.split_off(..expected.len()).unwrap();
                assert_eq!(found, expected, "side {side} in {kv_type}, heads of {head_size}");
            }
            assert!(found.is_empty() && cpu.is_empty());
        }
    }
}

#[test]
#[ignore = "needs a driver"]
fn keys_and_values_of_different_types_give_the_cpus_attention() {
    let graph = graph(40, Rope::new(RopePairs::Halves, 40, 500.0));
    for (keys, values) in mixed_types() {
        let attended = |device: &dyn Device| {
            let (kv, limits) = (KvCapacity::new(32, keys, values), StepLimits::new(TOKENS, 32));
            let mut backend = device.load(&graph, kv, limits).unwrap();
            logits(&step(backend.as_mut(), chunk(0, &[5, 6, 7, 8, 9], Want::Logits))).to_vec()
        };
        let expected = attended(&CpuOptions::default());
        // The tuned kernels round numbers of up to 2.5 to f16.
        for (kernels, tolerance) in [(KernelSet::Simple, 1e-5), (KernelSet::Tuned, 5e-3)] {
            let found = attended(&every_gpu().with_kernels(kernels));
            let is_near = found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < tolerance);
            assert!(is_near, "{keys} and {values}, {kernels:?}: {found:?}, not {expected:?}");
        }
    }
}
