//! Whichever thread blocks compute a product on tensor cores, its bits are the same.

use fastrand::Rng;
use penstock_backend::{
    Activation, AdapterScales, DType, Graph, GraphBuilder, KvType, LowRank, Tensor,
};
use penstock_cuda::plan::Tile;
use penstock_suite::assert_near;
use penstock_suite::fixtures::{
    VOCABULARY, assert_same_bits, batch, chunk, one_product, random, tokens, variant_decoder,
};

use super::{every_gpu, subject, tuned_subject, twin};
use crate::support::GPUS;

/// Three matrices in one launch, a gate with its up matrix, and a sum onto the stream.
fn block(dtype: DType, [width, hidden]: [usize; 2]) -> Graph {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(1));
    let stream = graph.embed(random(&mut rng, DType::F32, [VOCABULARY, width]));
    let mut weight = |rows, columns| random(&mut rng, dtype, [rows, columns]);
    let gated = graph
        .gated(stream, Activation::Silu, weight(hidden, width), weight(hidden, width))
        .unwrap();
    graph.project_onto(stream, gated, weight(width, hidden)).unwrap();
    let kept = graph.keep_output_rows(stream).unwrap();
    let matrices = [(); 3].map(|()| weight(VOCABULARY, width));
    let [logits, second, third] = graph.project(kept, matrices).unwrap();
    graph.add_onto(logits, second).unwrap();
    graph.add_onto(logits, third).unwrap();
    graph.finish(logits).unwrap()
}

#[test]
#[ignore = "needs a driver"]
fn every_tile_gives_the_same_bits() {
    for (graph, rows) in [
        (block(DType::BF16, [300, 64]), 131),
        (block(DType::Q4_0, [32, 2080]), 9),
        // Slices of five chunks, so that a stage of several ends early and crosses a span of factors.
        (block(DType::Q4_K, [256, 2304]), 3),
        (variant_decoder(&[DType::Q8_0]), 33),
    ] {
        let tokens = tokens(1, rows);
        let expected = subject().load(&graph, KvType::F16).in_one_chunk(&tokens);
        for tile in Tile::every(GPUS[0].traits) {
            let mut model = tuned_subject(every_gpu().with_tile(tile)).load(&graph, KvType::F16);
            assert_same_bits(
                &model.in_one_chunk(&tokens),
                &expected,
                &format!("{tile}, {rows} rows"),
            );
        }
    }
}

/// A matrix so tall that its tiles fill an H100 is summed whole by each block, and a short one by a
/// block for each slice.
#[test]
#[ignore = "needs a driver"]
fn a_row_of_weights_gives_the_same_bits_in_a_tall_matrix_as_in_a_short_one() {
    const COLUMNS: usize = 576;
    let mut rng = Rng::with_seed(2);
    let tall = random(&mut rng, DType::Q8_0, [132 * 128, COLUMNS]);
    let inputs = random(&mut rng, DType::Q8_0, [tall.rows(), COLUMNS]);
    let run = |rows: usize, count: usize| {
        let graph = one_product(inputs.slice(0..rows), tall.slice(0..rows));
        let logits = subject().load(&graph, KvType::F16).in_one_chunk(&tokens(1, 17)[..count]);
        logits.iter().map(|row| row[..VOCABULARY].to_vec()).collect::<Vec<_>>()
    };
    let whole = run(tall.rows(), 17);
    assert_same_bits(&run(VOCABULARY, 17), &whole, "split");
    assert_same_bits(&run(VOCABULARY, 1), &whole[..1], "by warps");
}

#[test]
#[ignore = "needs a driver"]
fn an_adapter_in_16_bits_changes_only_the_rows_that_take_it() {
    const WIDTH: usize = 300;
    let mut rng = Rng::with_seed(3);
    let table = random(&mut rng, DType::F32, [VOCABULARY, WIDTH]);
    let [base, down, up] = [[VOCABULARY, WIDTH], [5, WIDTH], [VOCABULARY, 5]]
        .map(|shape| random(&mut rng, DType::F16, shape));
    let mut graph = GraphBuilder::default();
    let embedded = graph.embed(table.clone());
    let [logits] = graph.project(embedded, [base.clone()]).unwrap();
    let kept = graph.keep_output_rows(logits).unwrap();
    let plain = graph.finish(kept).unwrap();
    let change = LowRank { adapter: 0, down: down.clone(), up: up.clone(), scale: 4.0 };
    let adapted = plain.adapted(|_: &Tensor| vec![change.clone()]).unwrap();

    for length in [1, 20] {
        let tokens = tokens(1, length);
        let chunks = [-0.5, 0.0].map(|scale| {
            let mut chunk = chunk(0, &tokens, &[0]);
            chunk.adapters = AdapterScales::new(&[scale]);
            chunk
        });
        let found = subject().load(&adapted, KvType::F16).run(batch(chunks));
        let before = subject().load(&plain, KvType::F16).in_one_chunk(&tokens);
        assert_same_bits(&found[length..], &before, "beside adapted rows");
        let after = tokens.iter().zip(&before).map(|(&token, before)| {
            let input = table.slice(token as usize..token as usize + 1).to_f32();
            let change = twin::product(&up, &twin::product(&down, &input));
            before.iter().zip(change).map(|(old, change)| old - 2.0 * change).collect()
        });
        assert_near(&found[..length], &after.collect::<Vec<_>>(), 1e-3, "adapted");
    }
}
