//! Each operation against the scalar twin, at sizes that fill no tile, warp or block.

use std::num::NonZeroUsize;
use std::sync::Arc;

use fastrand::Rng;
use half::f16;
use penstock_backend::{
    Activation, Attention, DType, Expert, Graph, GraphBuilder, KvType, Mixture, Rope, RopePairs,
    Router, Tensor, Value,
};

use crate::fixtures::{DTYPES, decoder, one_product, random, tensor, tokens, variant_decoder};
use crate::subject::assert_near;
use crate::{Subject, twin};

/// Devices choose kernels by the number of rows.
const ROW_COUNTS: [usize; 3] = [1, 6, 67];

/// Every type, with MLX's in each size of group and each type of scale.
pub fn every_type(rng: &mut Rng, rows: usize, least_columns: usize) -> Vec<Tensor> {
    let mut all = Vec::new();
    let simpler = DType::GGUF.iter().take_while(|&&dtype| dtype != DType::IQ1_S);
    for &dtype in simpler.chain(&[DType::Mlx4, DType::Mlx8]) {
        let (values, size) = dtype.block();
        let scales: &[usize] = match dtype {
            DType::F32 | DType::F16 | DType::BF16 => {
                all.push(random(rng, dtype, [rows, least_columns]));
                all.push(random(rng, dtype, [rows, least_columns.next_multiple_of(8)]));
                continue;
            }
            DType::Mlx4 | DType::Mlx8 => {
                for (span, float) in [(32, DType::F32), (64, DType::BF16), (128, DType::F16)] {
                    let columns = least_columns.next_multiple_of(span);
                    let codes: Vec<u8> =
                        (0..rows * columns / 32 * size).map(|_| rng.u8(..)).collect();
                    let factors = [(); 2].map(|()| random(rng, float, [rows, columns / span]));
                    let (shape, codes) = ([rows, columns], Arc::new(codes));
                    all.push(
                        Tensor::with_factors("weight", dtype, shape, codes, 0, factors).unwrap(),
                    );
                }
                continue;
            }
            DType::Q2_K => &[80, 82],
            DType::Q3_K => &[108],
            DType::Q6_K => &[208],
            DType::Q4_1 | DType::Q5_1 | DType::Q4_K | DType::Q5_K => &[0, 2],
            _ => &[0],
        };
        let columns = least_columns.next_multiple_of(values);
        let mut bytes: Vec<u8> = (0..rows * columns / values * size).map(|_| rng.u8(..)).collect();
        for unit in bytes.chunks_exact_mut(size) {
            for &at in scales {
                let scale = f16::from_f32((rng.f32() - 0.4) / 64.0);
                unit[at..at + 2].copy_from_slice(&scale.to_le_bytes());
            }
        }
        all.push(tensor(dtype, [rows, columns], bytes));
    }
    all.extend(crate::samples::samples(rng, rows, least_columns));
    all
}

/// The logits are what `body` makes of a random row of `input` numbers, and are `output` wide.
fn graph_of(
    [input, output]: [usize; 2],
    body: impl FnOnce(&mut GraphBuilder, Value, &mut Rng) -> Value,
) -> Graph {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(input as u64));
    let embedded = graph.embed(random(&mut rng, DType::F32, [output, input]));
    graph.scale(embedded, 4.0).unwrap();
    let result = body(&mut graph, embedded, &mut rng);
    let kept = graph.keep_output_rows(result).unwrap();
    graph.finish(kept).unwrap()
}

#[track_caller]
pub(crate) fn check(subject: &Subject, graph: &Graph, tolerance: f32, case: &str) {
    let tokens: Vec<u32> = (0..67).map(|row| row % graph.vocabulary_size() as u32).collect();
    let expected = twin::logits_by(subject.product, graph, KvType::F32, &tokens);
    let mut model = subject.load(graph, KvType::F32);
    let most = model.in_one_chunk(&tokens);
    assert_near(&most, &expected, tolerance, case);
    for rows in &ROW_COUNTS[..2] {
        let found = model.in_one_chunk(&tokens[..*rows]);
        model.assert_same(&found, &most[..*rows], &format!("{case}, {rows} rows"));
    }
}

pub fn every_type_of_product_equals_the_twin(subject: &Subject) {
    let mut rng = Rng::with_seed(1);
    let long = [DType::Q4_0, DType::F16].map(|dtype| random(&mut rng, dtype, [5, 2208]));
    let tall = [DType::Q8_0, DType::BF16].map(|dtype| random(&mut rng, dtype, [131, 32]));
    for weight in [&every_type(&mut rng, 11, 531)[..], &long, &tall].concat() {
        let inputs = random(&mut rng, DType::F32, [weight.rows(), weight.columns()]);
        let exactness = subject.tolerance;
        let tolerance = weight.format().map_or(exactness.float, |_| exactness.quantized);
        let tolerance = tolerance.max((subject.loss)(weight.dtype()));
        check(subject, &one_product(inputs, weight.clone()), tolerance, &format!("{weight:?}"));
    }
}

pub fn every_type_of_embedding_equals_the_twin(subject: &Subject) {
    let mut rng = Rng::with_seed(2);
    for table in every_type(&mut rng, 11, 259) {
        let head = random(&mut rng, DType::F32, [11, table.columns()]);
        let case = format!("{table:?}");
        let tolerance = subject.tolerance.float.max((subject.loss)(table.dtype()));
        check(subject, &one_product(table, head), tolerance, &case);
    }
}

pub fn norms_gates_and_sums_equal_the_twin(subject: &Subject) {
    for (width, head) in [(3, 3), (120, 40), (301, 43)] {
        let graph = graph_of([width, width], |graph, stream, rng| {
            let mut weight = |rows, columns| random(rng, DType::F32, [rows, columns]);
            let normed = graph.rms_norm(stream, weight(1, width), 1e-2).unwrap();
            graph.add_bias(normed, weight(1, width)).unwrap();
            let normed = graph.rms_norm_heads(normed, weight(1, head), 1e-6).unwrap();
            graph.add_onto(stream, normed).unwrap();
            for activation in [Activation::Silu, Activation::GeluTanh] {
                let hidden = graph.gated(stream, activation, weight(21, width), weight(21, width));
                graph.project_onto(stream, hidden.unwrap(), weight(width, 21)).unwrap();
            }
            stream
        });
        check(subject, &graph, subject.tolerance.float, &format!("width {width}"));
    }
}

pub fn experts_equal_the_twin(subject: &Subject) {
    for (count, used, renormalize, dtype, [width, hidden]) in [
        (1, 1, true, DType::F32, [20, 9]),
        (5, 2, false, DType::F32, [20, 9]),
        (37, 3, true, DType::F32, [20, 9]),
        (37, 3, false, DType::F16, [20, 9]),
        (3, 2, true, DType::Q8_0, [32, 64]),
    ] {
        let graph = graph_of([width; 2], |graph, stream, rng| {
            let normed = graph.rms_norm(stream, random(rng, DType::F32, [1, width]), 1e-5).unwrap();
            graph.scale(normed, 8.0).unwrap();
            let [scores] =
                graph.project(normed, [random(rng, DType::F32, [count, width])]).unwrap();
            let mut weight = |rows, columns| random(rng, dtype, [rows, columns]);
            let expert = |_| {
                let [gate, up] = [(); 2].map(|()| weight(hidden, width));
                Expert::gated(gate, up, weight(width, hidden))
            };
            let (experts, activation) = ((0..count).map(expert).collect(), Activation::Silu);
            let mixture =
                Mixture { experts, activation, used, router: Router::softmax(renormalize) };
            graph.mix_onto(stream, normed, scores, mixture).unwrap();
            stream
        });
        let tolerance = subject.tolerance_in(dtype);
        check(subject, &graph, tolerance, &format!("{used} of {count} in {dtype}"));
    }
}

pub fn attention_equals_the_twin(subject: &Subject) {
    for (heads, kv_heads, head_size, window, length) in
        [(6, 2, 40, 0, 35), (5, 1, 16, 130, 270), (1, 1, 256, 3, 35), (1, 1, 8, 0, 1100)]
    {
        let pairs = if heads == 6 { RopePairs::Adjacent } else { RopePairs::Halves };
        let rope = Rope { magnitude: 1.1, ..Rope::new(pairs, head_size * 3 / 4, 500.0) };
        let mut shape = Attention::new(heads, kv_heads, head_size, rope);
        shape.window = NonZeroUsize::new(window);
        let width = heads * head_size;
        // Keys and values come straight from tables, so both sides round the same numbers.
        let graph = graph_of([width, width], |graph, query, rng| {
            let [key, value] = [(); 2]
                .map(|()| graph.embed(random(rng, DType::F32, [width, kv_heads * head_size])));
            graph.scale(key, 9.0).unwrap();
            graph.attend([query, key, value], shape).unwrap()
        });
        let tokens: Vec<u32> = tokens(1, length).iter().map(|id| id % width as u32).collect();
        for &kv_type in &subject.kv_types[..if length > 35 { 2 } else { subject.kv_types.len() }] {
            let found = subject.load(&graph, kv_type).in_one_chunk(&tokens);
            let case = format!("{heads} heads of {head_size} in {kv_type}");
            let tolerance = subject.tolerance.of_attention(kv_type);
            assert_near(&found, &twin::logits(&graph, kv_type, &tokens), tolerance, &case);
        }
    }
}

pub fn whole_decoders_equal_the_twin(subject: &Subject) {
    let exactness = subject.tolerance;
    // A slight difference can tip the rounding of a later operand.
    let with_halves = exactness.float.max(8.0 * exactness.narrowed);
    for (dtypes, tolerance) in [(&DTYPES[..3], with_halves), (&DTYPES[..], exactness.compounded)] {
        let tolerance = dtypes.iter().map(|&it| (subject.loss)(it)).fold(tolerance, f32::max);
        check(subject, &decoder(dtypes), tolerance, &format!("plain in {dtypes:?}"));
        check(subject, &variant_decoder(dtypes), tolerance, &format!("variant in {dtypes:?}"));
    }
}
