use std::num::NonZeroUsize;

use fastrand::Rng;
use half::f16;
use penstock_backend::{Backend, DType, Graph, KvCapacity, KvPool, KvType};
use penstock_cpu::{CpuBackend, CpuOptions, Isa};

use crate::fixtures::{
    BLOCKS, DTYPES, assert_same_bits, batch, capacity, chunk, decoder, floats, in_one_chunk, load,
    one_product, run, tensor, tokens, variant_decoder,
};
use crate::hybrid::hybrid_decoder;
use crate::sequences::{in_random_company, spoil};
use crate::twin;

#[test]
fn every_weight_type_and_tile_height_equals_the_twin() {
    let tokens = tokens(1, 55);
    for dtype in DTYPES {
        let graph = decoder(&[dtype]);
        let expected = twin::logits(&graph, KvType::F16, &tokens);
        for isa in Isa::available() {
            let mut backend = load(&graph, KvType::F16, isa, 1);
            for rows in (1..=13).chain([55]) {
                let found = in_one_chunk(&mut backend, &tokens[..rows]);
                assert_same_bits(&found, &expected[..rows], &format!("{dtype} {isa} {rows} rows"));
            }
        }
    }
}

#[test]
fn company_chunks_blocks_and_threads_never_change_a_row() {
    assert_equal_to_the_twin_in_any_company(
        &decoder(&DTYPES),
        &[KvType::F16, KvType::F32, KvType::Q4_0],
    );
}

#[test]
fn every_kv_type_equals_the_twin() {
    let (graph, tokens) = (decoder(&DTYPES), tokens(1, 40));
    for kv_type in KvType::ALL {
        let expected = twin::logits(&graph, kv_type, &tokens);
        for isa in Isa::available() {
            let found = in_one_chunk(&mut load(&graph, kv_type, isa, 1), &tokens);
            assert_same_bits(&found, &expected, &format!("{kv_type} {isa}"));
        }
    }
}

#[test]
fn windows_experts_and_the_other_variants_equal_the_twin_in_any_company() {
    assert_equal_to_the_twin_in_any_company(
        &variant_decoder(&DTYPES),
        &[KvType::F16, KvType::Q8_0],
    );
}

/// The cache starts full of NaN, so any place that is read before it is written shows.
#[test]
fn recurrent_latent_and_windowed_layers_equal_the_twin_in_any_company() {
    let (graph, sequences) =
        (hybrid_decoder(&DTYPES), [tokens(1, 270), tokens(2, 70), tokens(3, 9)]);
    for kv_type in [KvType::F16, KvType::Q4_1] {
        let expected = sequences.each_ref().map(|tokens| twin::logits(&graph, kv_type, tokens));
        let kv = KvCapacity { window_blocks: 16, ..capacity(&graph, kv_type) };
        for (isa, threads) in Isa::available().flat_map(|isa| [(isa, 1), (isa, 3)]) {
            let (isa, threads) = (Some(isa), NonZeroUsize::new(threads));
            let options = CpuOptions { threads, isa, ..CpuOptions::default() };
            let mut backend = CpuBackend::load(&graph, kv, options).unwrap();
            let info = backend.info().clone();
            for pool in [KvPool::Full, KvPool::Window] {
                for block in 0..kv.blocks_in(pool) as u32 {
                    run(&mut backend, spoil(&info, pool, block));
                }
            }
            let found = in_random_company(&info, &sequences, |batch| run(&mut backend, batch));
            assert_same_bits(
                &found.concat(),
                &expected.concat(),
                &format!("{kv_type} {options:?}"),
            );
        }
    }
}

fn assert_equal_to_the_twin_in_any_company(graph: &Graph, kv_types: &[KvType]) {
    // The long one reaches a third segment of keys, and finishes alone.
    let sequences = [tokens(1, 530), tokens(2, 70), tokens(3, 33)];
    for &kv_type in kv_types {
        let expected = sequences.each_ref().map(|tokens| twin::logits(graph, kv_type, tokens));
        for (seed, isa) in (0..).zip(Isa::available()) {
            for threads in 1..=3 {
                let mut rng = Rng::with_seed(seed * 10 + threads as u64);
                let mut backend = load(graph, kv_type, isa, threads);
                // Fill the cache first: what a block's last owner left must not matter.
                in_one_chunk(&mut backend, &tokens(4, 200));
                let mut blocks: Vec<u32> = (0..BLOCKS).collect();
                rng.shuffle(&mut blocks[..60]);

                let mut done = [0; 3];
                while done.iter().zip(&sequences).any(|(&done, tokens)| done < tokens.len()) {
                    let (mut chunks, mut wanted) = (Vec::new(), Vec::new());
                    for (i, tokens) in sequences.iter().enumerate() {
                        let size = rng.choice([0, 1, 1, 1, 2, 5, 19, 60]).unwrap();
                        let end = tokens.len().min(done[i] + size);
                        chunks.push(chunk(done[i], &tokens[done[i]..end], &blocks[20 * i..][..20]));
                        wanted.extend_from_slice(&expected[i][done[i]..end]);
                        done[i] = end;
                    }
                    let case = format!("{kv_type} {isa} {threads} threads, up to {done:?}");
                    assert_same_bits(&run(&mut backend, batch(chunks)), &wanted, &case);
                }
            }
        }
    }
}

/// A failure here means that `KERNEL_VERSION` must rise, since pods would no longer agree.
#[test]
fn logits_have_the_committed_hashes() {
    const COMMITTED: [&str; 5] = [
        "61bc9795a20c90d1",
        "6f469f9919efc96a",
        "96cd75c17a42626a",
        "e583b5c0360604be",
        "57ff60181d7967f3",
    ];
    let hash = |dtype, isa| {
        let logits =
            in_one_chunk(&mut load(&decoder(&[dtype]), KvType::F16, isa, 2), &tokens(1, 300));
        let mix =
            |hash: u64, x: &f32| (hash ^ u64::from(x.to_bits())).wrapping_mul(0x100_0000_01b3);
        format!("{:016x}", logits.iter().flatten().fold(0, mix))
    };
    for isa in Isa::available() {
        assert_eq!(DTYPES.map(|dtype| hash(dtype, isa)), COMMITTED, "{isa}");
    }
}

#[test]
fn extreme_codes_do_not_saturate() {
    let mut lopsided = [-255.0; 32];
    lopsided[31] = 0.0;
    let inputs = [[255.0; 32], [-255.0; 32], lopsided, [0.0; 32]];
    for (dtype, bytes, codes) in [
        (DType::Q8_0, [0x7f, 0x80, 0x01, 0x00], [127.0, -128.0, 1.0, 0.0]),
        (DType::Q4_0, [0xff, 0x00, 0x99, 0x88], [7.0, -8.0, 1.0, 0.0]),
    ] {
        let block =
            |byte| f16::ONE.to_le_bytes().into_iter().chain(vec![byte; dtype.block().1 - 2]);
        let weight = tensor(dtype, [4, 32], bytes.into_iter().flat_map(block).collect());
        let graph = one_product(floats([4, 32], inputs.as_flattened()), weight);
        let exact = inputs.map(|row| codes.map(|code| code * row.iter().sum::<f32>()).to_vec());
        for isa in Isa::available() {
            let found = in_one_chunk(&mut load(&graph, KvType::F16, isa, 1), &[0, 1, 2, 3]);
            assert_eq!(found, exact, "{dtype} {isa}");
        }
    }
}

#[test]
fn a_row_of_nan_stays_nan_through_quantization() {
    let weight = tensor(DType::Q8_0, [1, 32], vec![1; 34]);
    let graph = one_product(floats([1, 32], &[f32::NAN; 32]), weight);
    for isa in Isa::available() {
        assert!(in_one_chunk(&mut load(&graph, KvType::F16, isa, 1), &[0])[0][0].is_nan());
    }
}
