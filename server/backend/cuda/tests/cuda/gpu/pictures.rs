//! A picture's rows in a decoder, over more keys than the suite's twin has time for.

use std::num::NonZeroUsize;
use std::ops::Range;

use fastrand::Rng;
use penstock_backend::PictureSight::{Ahead, Causal, Whole};
use penstock_backend::{
    Attention, Chunk, DType, Embeddings, Graph, GraphBuilder, KvType, Rope, RopePairs,
};
use penstock_cpu::CpuOptions;
use penstock_cuda::Cuda;
use penstock_suite::fixtures::{assert_same_bits, batch, chunk, random, tokens};
use penstock_suite::{Subject, assert_near};

use super::{subject, tuned_subject};
use crate::support::GPUS;

const HEAD: usize = 8;
const LENGTH: usize = 290;
/// It crosses the end of a segment in both sets of kernels, and is longer than the window. So few rows
/// would be spread if they were text.
const PICTURE: Range<usize> = 150..270;

/// A layer with a window for each sight of pictures, and one with none.
fn graph() -> Graph {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(1));
    let [mut query, stored] =
        [2 * HEAD, HEAD].map(|width| graph.embed(random(&mut rng, DType::F32, [2 * HEAD, width])));
    graph.take_embeddings(stored).unwrap();
    for (window, picture_sight) in [(20, Ahead), (0, Ahead), (20, Whole), (20, Causal)] {
        let rope = Rope { axes: vec![1, 2, 0, 1], ..Rope::new(RopePairs::Halves, HEAD, 100.0) };
        let (shape, window) = (Attention::new(2, 1, HEAD, rope), NonZeroUsize::new(window));
        let shape = Attention { window, picture_sight, ..shape };
        let attended = graph.attend([query, stored, stored], shape).unwrap();
        graph.add_onto(attended, query).unwrap();
        query = attended;
        graph.end_layer();
    }
    let kept = graph.keep_output_rows(query).unwrap();
    graph.finish(kept).unwrap()
}

/// Some rows of the one sequence. They take all of the picture's rows, or none.
fn part(rows: Range<usize>) -> Chunk {
    let ids: Vec<_> = tokens(1, LENGTH).iter().map(|id| id % (2 * HEAD) as u32).collect();
    let mut chunk = chunk(rows.start, &ids[rows.clone()], &(0..10).collect::<Vec<_>>());
    let place = |at: usize| match at.checked_sub(PICTURE.start) {
        None => [at; 3],
        Some(within) if at < PICTURE.end => {
            [0, within / 16, within % 16].map(|it| PICTURE.start + it)
        }
        Some(within) => [PICTURE.start + 16 + within - PICTURE.len(); 3],
    };
    chunk.places = rows.clone().map(place).collect();
    if rows.start < PICTURE.end && rows.end > PICTURE.start {
        let numbers = random(&mut Rng::with_seed(2), DType::F32, [PICTURE.len(), HEAD]).to_f32();
        chunk.embeddings.push(Embeddings {
            rows: PICTURE.start - rows.start..PICTURE.end - rows.start,
            numbers: numbers.iter().map(|it| 4.0 * it).collect(),
            first: 0,
        });
    }
    chunk
}

#[test]
#[ignore = "needs a driver"]
fn a_picture_across_segments_equals_the_cpu_with_the_same_bits_from_any_start() {
    for (kv_type, tolerance) in [(KvType::F16, 2e-3), (KvType::F32, 2e-5)] {
        let whole = || batch([part(0..LENGTH)]);
        let expected = Subject::new(CpuOptions::default()).load(&graph(), kv_type).run(whole());
        let mut model = subject().load(&graph(), kv_type);
        let prompt = model.run(whole());
        assert_near(&prompt, &expected, tolerance, &format!("{kv_type}"));
        // The last two take the usual kernels.
        for rows in [101..275, PICTURE, 130..150, 280..281] {
            let stream = LENGTH - 1..LENGTH;
            let found = model.run(batch([part(stream.clone()), part(rows.clone())]));
            let expected = [&prompt[stream], &prompt[rows.clone()]].concat();
            assert_same_bits(&found, &expected, &format!("{rows:?} in {kv_type}"));
        }
    }
}

#[test]
#[ignore = "needs a driver"]
fn splitting_the_layers_changes_no_bit_of_a_picture() {
    let [whole, split] = [&[1.0][..], &[1.0, 2.0]].map(|shares| {
        let device = Cuda::new(&[0, GPUS.len() - 1], Some(shares)).unwrap();
        tuned_subject(device).load(&graph(), KvType::F16).run(batch([part(0..LENGTH)]))
    });
    assert_same_bits(&split, &whole, "split");
}
