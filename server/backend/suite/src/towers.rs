//! Vision towers, against the twin.

use std::sync::Arc;

use fastrand::Rng;
use penstock_backend::{DType, KvType, Tensor, Tower, TowerBackend, TowerLimits};

use crate::Subject;
use crate::fixtures::{assert_same_bits, capacity, decoder, random};
use crate::subject::{LIMITS, assert_near};
use crate::tower_fixtures::{Grid, TOWER_LIMITS, encode, flat_tower, joining_tower, pooling_tower};
use crate::twin::tower::embeddings;
use crate::twin::{decode_row, dot};

/// A device may give the operands of a product 16 bits, unless its weights are F32.
const HALVES: f32 = 2e-3;

fn load(subject: &Subject, tower: &Tower) -> Box<dyn TowerBackend> {
    subject.device.load_tower(tower, TOWER_LIMITS).unwrap()
}

fn unrounded_product(weight: &Tensor, input: &[f32]) -> Vec<f32> {
    let output = |row| dot(decode_row(weight, row).into_iter().zip(input.iter().copied()));
    (0..weight.rows()).map(output).collect()
}

pub fn towers_equal_the_twin(subject: &Subject) {
    let exactness = subject.tolerance;
    let float = exactness.float.max(8.0 * exactness.narrowed);
    let rounded = exactness.compounded.max(HALVES);
    let tiny = flat_tower(random(&mut Rng::with_seed(1), DType::F32, [3, 5]));
    for (case, tower, rows, tolerance) in [
        ("tiny", tiny, 1, float),
        ("joining", joining_tower(DType::F32), 20, float),
        ("pooling", pooling_tower(DType::F32), 135, float),
        ("joining in Q8_0", joining_tower(DType::Q8_0), 8, rounded),
        ("pooling in BF16", pooling_tower(DType::BF16), 9, rounded),
    ] {
        let found = encode(&mut *load(subject, &tower), &tower, Grid(rows), u64::MAX);
        assert_near(&found, &embeddings(unrounded_product, &tower, &Grid(rows)), tolerance, case);
    }
}

pub fn a_run_gets_the_same_bits_in_any_slices_and_beside_any_other(subject: &Subject) {
    let tower = pooling_tower(DType::F16);
    let (mut backend, mut rng) = (load(subject, &tower), Rng::with_seed(1));
    let sizes = [144, 9, 54];
    let expected = sizes.map(|rows| encode(&mut *backend, &tower, Grid(rows), u64::MAX).concat());

    // Neither a run that is cancelled nor one that is replaced leaves a trace.
    for lane in 0..2 {
        backend.begin(lane, Arc::new(Grid(63))).unwrap();
        assert!(backend.advance(lane, 1).unwrap().embeddings.is_none(), "one slice did it all");
    }
    backend.cancel(0);
    for (lane, rows) in sizes.into_iter().enumerate() {
        backend.begin(lane, Arc::new(Grid(rows))).unwrap();
    }
    let (mut found, mut work) = ([const { Vec::new() }; 3], [0; 3]);
    while found.iter().any(Vec::is_empty) {
        let lane = rng.usize(..3);
        if found[lane].is_empty() {
            let progress = backend.advance(lane, rng.choice([0, 1, 300_000]).unwrap()).unwrap();
            work[lane] += progress.work;
            found[lane] = progress.embeddings.unwrap_or_default();
        }
    }
    assert_same_bits(&found, &expected, "in turns");
    assert_eq!(work, sizes.map(|rows| tower.work(rows)));
}

pub fn a_bad_run_is_refused_and_a_lane_lets_go_of_its_patches(subject: &Subject) {
    let mut backend = load(subject, &joining_tower(DType::F32));
    for (lane, rows, cause) in [
        (3, 4, "no lane 3"),
        (0, 404, "over the limit of 400"),
        (0, 6, "do not merge by 4"),
        (0, 0, "do not merge by 4"),
    ] {
        let error = backend.begin(lane, Arc::new(Grid(rows))).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}, not {cause}");
    }
    let patches = Arc::new(Grid(4));
    for lane in 0..2 {
        backend.begin(lane, patches.clone()).unwrap();
    }
    backend.cancel(0);
    while backend.advance(1, u64::MAX).unwrap().embeddings.is_none() {}
    assert_eq!(Arc::strong_count(&patches), 1);
    for lane in 0..4 {
        let error = backend.advance(lane, 1).unwrap_err().to_string();
        assert!(error.contains("has no run"), "{error}");
        backend.cancel(lane);
    }
}

pub fn a_towers_demands_grow_with_its_limits_in_the_decoders_memories(subject: &Subject) {
    let (tower, graph) = (joining_tower(DType::F16), decoder(&[DType::F32]));
    let demands = |rows, lanes| subject.device.tower_demands(&tower, TowerLimits { rows, lanes });
    let all = [(400, 1), (40_000, 1), (40_000, 2)].map(|it| demands(it.0, it.1).unwrap());
    let work = all.each_ref().map(|it| it.iter().map(|demand| demand.work).sum::<usize>());
    assert!(work.is_sorted_by(|a, b| a < b), "{work:?}");
    assert!(all[0].iter().any(|demand| demand.weights > 0));
    let decoders = subject.device.demands(&graph, capacity(&graph, KvType::F16), LIMITS).unwrap();
    let [own, decoders] = [&all[0], &decoders]
        .map(|all| all.iter().map(|it| Some(&it.memory.as_ref()?.name)).collect::<Vec<_>>());
    assert_eq!(own, decoders);
}
