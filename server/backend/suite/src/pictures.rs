//! A decoder's rows that stand for pictures: their embeddings, their places and what they see.

use std::num::NonZeroUsize;
use std::ops::Range;

use fastrand::Rng;
use penstock_backend::PictureSight::{self, Ahead, Causal, Whole};
use penstock_backend::{
    AdapterScales, Attention, Chunk, DType, Embeddings, Graph, KvCapacity, KvPool, KvType, LowRank,
    Rope, RopePairs,
};

use crate::fixtures::{batch, capacity, chunk, random};
use crate::sequences::{Sequence, UNSEEN, spoil};
use crate::subject::assert_near;
use crate::tables::{Tables, tokens};
use crate::{Subject, twin};

const WIDTH: usize = 16;

/// Its queries are the embeddings. One layer for each window, where 0 is none, and one that shares
/// the first one's keys.
fn layers(windows: &[usize], picture_sight: PictureSight) -> Graph {
    let mut graph = Tables::new();
    let query = graph.input(WIDTH, 2.0);
    graph.take_embeddings(query).unwrap();
    let sum = graph.input(WIDTH, 0.01);
    let shape = |window| Attention {
        window: NonZeroUsize::new(window),
        picture_sight,
        ..Attention::new(
            2,
            1,
            8,
            Rope { axes: vec![2, 0, 1], ..Rope::new(RopePairs::Halves, 6, 50.0) },
        )
    };
    let copy = |graph: &mut Tables| graph.gather(&[(query, 0..WIDTH)], 1).unwrap();
    for &window in windows {
        let inputs = [copy(&mut graph), graph.input(8, 2.0), graph.input(8, 1.0)];
        let attended = graph.attend(inputs, shape(window)).unwrap();
        graph.add_onto(sum, attended).unwrap();
    }
    let attended = graph.attend_shared(query, 0, shape(windows[0])).unwrap();
    graph.add_onto(sum, attended).unwrap();
    graph.ending_in(sum)
}

/// A whole sequence, whose pictures are grids that are five wide.
fn conversation(length: usize, pictures: &[Range<usize>]) -> Chunk {
    let (mut whole, mut rng) = (chunk(0, &tokens(length), &[0]), Rng::with_seed(1));
    whole.places = (0..length).map(|row| [row / 2; 3]).collect();
    for rows in pictures {
        let numbers = (0..rows.len() * WIDTH).map(|_| 4.0 * rng.f32() - 2.0).collect();
        whole.embeddings.push(Embeddings { rows: rows.clone(), numbers, first: 0 });
        for (index, place) in whole.places[rows.clone()].iter_mut().enumerate() {
            *place = [0, index / 5, index % 5].map(|offset| rows.start + offset);
        }
    }
    whole
}

/// The chunk for some of a conversation's rows.
fn part(whole: &Chunk, rows: Range<usize>, sequence: &mut Sequence) -> Chunk {
    sequence.done = rows.start;
    let mut part = sequence.next(&tokens(whole.rows.len())[rows.clone()]);
    part.places = whole.places[rows.clone()].to_vec();
    for tile in &whole.embeddings {
        let (start, end) = (tile.rows.start.max(rows.start), tile.rows.end.min(rows.end));
        part.embeddings.extend((start < end).then(|| Embeddings {
            rows: start - rows.start..end - rows.start,
            numbers: tile.numbers.clone(),
            first: start - tile.rows.start,
        }));
    }
    part
}

pub fn embeddings_and_places_equal_the_twin_in_any_chunks(subject: &Subject) {
    let (graph, whole) = (layers(&[0], Causal), conversation(40, &[0..3, 9..22, 22..31, 39..40]));
    let mut model = subject.load(&graph, KvType::F32);
    let [mut own, mut other] = [0, 1].map(|at| Sequence::new(model.backend.info(), at, 2));
    let expected = model.run(batch([part(&whole, 0..40, &mut own)]));
    let (by_twin, _) = twin::run_chunk(subject.product, &graph, KvType::F32, &whole);
    assert_near(&expected, &by_twin, subject.tolerance.of_attention(KvType::F32), "whole");
    for rows in [0..1, 1..12, 12..13, 13..25, 25..40] {
        let step = batch([other.next(&tokens(2)), part(&whole, rows.clone(), &mut own)]);
        let found = model.run(step);
        model.assert_same(&found[2..], &expected[rows.clone()], &format!("{rows:?}"));
    }
}

pub fn whole_pictures_equal_the_twin_wherever_a_chunk_starts(subject: &Subject) {
    // Two pictures touch, one is wider than a window, and one passes the end of a segment of keys.
    let long = conversation(275, &[3..12, 12..50, 245..270]);
    let short = conversation(60, &[0..12, 12..50]);
    let of_long = [0..2, 2..50, 50..150, 150..240, 240..270, 245..275];
    let of_short = [0..12, 12..50, 12..51, 51..52, 52..60];
    for (windows, sight, kv_type, whole, chunks) in [
        (&[0, 5][..], Whole, KvType::F16, &long, &of_long[..]),
        (&[33], Ahead, KvType::Q8_0, &short, &of_short),
        (&[5], Whole, KvType::F32, &short, &of_short),
    ] {
        let (graph, length) = (layers(windows, sight), whole.rows.len());
        let mut one_pool = subject.load(&graph, kv_type);
        let mut sequence = Sequence::new(one_pool.backend.info(), 0, 1);
        let expected = one_pool.run(batch([part(whole, 0..length, &mut sequence)]));
        let (by_twin, _) = twin::run_chunk(subject.product, &graph, kv_type, whole);
        let case = format!("{windows:?} in {kv_type}");
        assert_near(&expected, &by_twin, subject.tolerance.of_attention(kv_type), &case);

        let kv = KvCapacity { window_blocks: 6, ..capacity(&graph, kv_type) };
        let mut model = subject.load_with(&graph, kv);
        let info = model.backend.info().clone();
        model.run(spoil(&info, KvPool::Window, UNSEEN));
        let mut sequence = Sequence::new(&info, 0, 1);
        for rows in chunks {
            let found = model.run(batch([part(whole, rows.clone(), &mut sequence)]));
            model.assert_same(&found, &expected[rows.clone()], &format!("{case} at {rows:?}"));
        }
    }
}

pub fn an_embedded_row_takes_a_control_vector_but_no_adapters_embedding(subject: &Subject) {
    let mut graph = Tables::new();
    let stream = graph.input(WIDTH, 1.0);
    graph.take_embeddings(stream).unwrap();
    graph.end_layer();
    let (plain, mut rng) = (graph.ending_in(stream), Rng::with_seed(1));
    let shapes = [[plain.vocabulary_size(), 2], [WIDTH, 2], [1, WIDTH]];
    let [down, up, direction] = shapes.map(|shape| random(&mut rng, DType::F32, shape));
    let change = LowRank { adapter: 0, down, up, scale: 2.0 };
    let adapted = plain.clone().with_adapted_embedding(change).unwrap();
    let steered = plain.steered(|_| Some(direction.clone())).unwrap();
    let step = Chunk { adapters: AdapterScales::new(&[1.0]), ..conversation(4, &[1..2, 2..3]) };
    let [plain, adapted, steered] = [plain, adapted, steered]
        .map(|graph| subject.load(&graph, KvType::F16).run(batch([step.clone()])));
    let changes = |rows: Vec<_>| rows.iter().zip(&plain).map(|(a, b)| a != b).collect::<Vec<_>>();
    assert_eq!(changes(adapted), [true, false, false, true]);
    assert_eq!(changes(steered), [true; 4]);
}

pub fn bad_embeddings_or_places_are_refused(subject: &Subject) {
    let mut model = subject.load(&layers(&[0], Ahead), KvType::F16);
    let good = conversation(9, &[1..4, 5..8]);
    let with = |rows, first, count: usize| {
        let mut bad = good.clone();
        bad.embeddings[1] = Embeddings { rows, numbers: vec![0.0; count].into(), first };
        bad
    };
    for (bad, cause) in [
        (Chunk { places: vec![[0; 3]; 8], ..good.clone() }, "a place for each row"),
        (with(3..6, 0, 3 * WIDTH), "must follow its rows"),
        (with(7..10, 0, 3 * WIDTH), "must follow its rows"),
        (with(5..5, 0, 0), "must follow its rows"),
        (with(5..8, 1, 3 * WIDTH), "lack the numbers"),
        (with(5..8, usize::MAX, 3 * WIDTH), "lack the numbers"),
        (with(5..8, 0, 3 * WIDTH + 1), "lack the numbers"),
        (with(6..9, 0, 4 * WIDTH), "part of a picture"),
        (with(5..8, 1, 4 * WIDTH), "part of a picture"),
    ] {
        let error = model.backend.submit(batch([bad])).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}, not {cause}");
    }
    assert_eq!(model.run(batch([good.clone()])).len(), 9);

    let mut graph = Tables::new();
    let stream = graph.input(WIDTH, 1.0);
    let mut text_only = subject.load(&graph.ending_in(stream), KvType::F16);
    let error = text_only.backend.submit(batch([good])).unwrap_err().to_string();
    assert!(error.contains("takes no embeddings"), "{error}");
}
