//! Towers in each instruction set, against their scalar twin.

use std::num::NonZeroUsize;

use fastrand::Rng;
use half::f16;
use penstock_backend::{DType, Device, Patches, Place, Tensor, Tower, TowerBackend, TowerLimits};
use penstock_cpu::{CpuOptions, Isa};

use crate::fixtures::{DTYPES, assert_same_bits, random, tensor};
use crate::samples::samples;
use crate::tower_fixtures::{Grid, TOWER_LIMITS, encode, flat_tower, joining_tower, pooling_tower};
use crate::twin::tower::embeddings;
use crate::twin::{decode_row, dot, product, sum_by_sixteen};

/// The twin of a tower's products.
fn fixed_product(weight: &Tensor, input: &[f32]) -> Vec<f32> {
    if weight.dtype() == DType::F32 || weight.format().is_some_and(|format| format.bits < 8) {
        return product(weight, input);
    }
    let input: Vec<_> = input.chunks(256).map(fix).collect();
    let output = |row| {
        let weights = decode_row(weight, row);
        weights.chunks(256).map(fix).zip(&input).fold(0.0, |total, (weights, input)| {
            let sum: i64 = weights.1.iter().zip(&input.1).map(|(a, b)| a * b).sum();
            (sum as f32).mul_add(weights.0 * input.0, total)
        })
    };
    (0..weight.rows()).map(output).collect()
}

/// The stretch's scale, and the multiples of it that stand for its values.
fn fix(stretch: &[f32]) -> (f32, Vec<i64>) {
    let length = sum_by_sixteen(stretch, |sum, x| x.mul_add(x, sum)).sqrt();
    let scale = stretch.iter().map(|x| x.abs() / 32_767.0).fold(length / 46_300.0, f32::max);
    let inverse = if scale.is_normal() { 1.0 / scale } else { 0.0 };
    let round = |&x: &f32| (f64::from(x) * f64::from(inverse)).round_ties_even() as i64;
    (scale, stretch.iter().map(round).collect())
}

fn load(tower: &Tower, isa: Isa, threads: usize) -> Box<dyn TowerBackend> {
    let (isa, threads) = (Some(isa), NonZeroUsize::new(threads));
    CpuOptions { threads, isa, batch_threads: None }.load_tower(tower, TOWER_LIMITS).unwrap()
}

#[derive(Debug, Clone)]
struct Listed(Vec<Vec<f32>>);

impl Patches for Listed {
    fn rows(&self) -> usize {
        self.0.len()
    }

    fn place(&self, _: usize) -> Place {
        [0; 3]
    }

    fn write(&self, _: usize, row: usize, out: &mut [f32]) {
        out.copy_from_slice(&self.0[row]);
    }
}

#[test]
fn a_tower_equals_its_twin_for_any_slices_and_threads() {
    // The longest has several bands, segments of keys and tasks for each head.
    for (tower, rows) in [
        (joining_tower(DType::F32), 4),
        (joining_tower(DType::Q8_0), 100),
        (pooling_tower(DType::F32), 207),
        (pooling_tower(DType::BF16), 9),
    ] {
        let expected = embeddings(fixed_product, &tower, &Grid(rows));
        for isa in Isa::available() {
            for (threads, work) in [(1, u64::MAX), (2, 0), (3, 700_000)] {
                let found = encode(&mut *load(&tower, isa, threads), &tower, Grid(rows), work);
                assert_same_bits(&found, &expected, &format!("{rows} {isa} {threads} threads"));
            }
        }
    }
}

#[test]
fn every_type_and_tile_height_equals_the_twin() {
    let mut rng = Rng::with_seed(1);
    let mut weights = samples(&mut rng, 2, 32);
    weights.extend(DTYPES.map(|dtype| random(&mut rng, dtype, [3, 288])));
    weights.extend([[35, 1], [2, 255], [2, 513]].map(|shape| random(&mut rng, DType::F16, shape)));
    for (weight, rows) in weights.into_iter().zip((1..=13).cycle()) {
        let (case, tower) = (format!("{weight:?}"), flat_tower(weight));
        let expected = embeddings(fixed_product, &tower, &Grid(rows));
        for isa in Isa::available() {
            let found = encode(&mut *load(&tower, isa, 1), &tower, Grid(rows), 0);
            assert_same_bits(&found, &expected, &format!("{case} {isa}"));
        }
    }
}

#[test]
fn fixed_point_neither_overflows_nor_loses_more_than_halves_would() {
    // A row with itself gives the largest sum, and a lone number the largest code.
    let shaped = |shape: fn(usize) -> f32| (0..512).map(shape).collect::<Vec<_>>();
    let rows = vec![
        shaped(|_| 3.0),
        shaped(|_| -60_000.0),
        shaped(|at| if at == 7 { -5.0 } else { 0.0 }),
        shaped(|at| if at < 2 { 1.0 } else { 0.0 }),
        shaped(|at| if at < 3 { -1.0 } else { 0.001 }),
        shaped(|at| (at as f32).sin()),
        shaped(|_| 0.0),
    ];
    let halves = rows.iter().flatten().flat_map(|&x| f16::from_f32(x).to_le_bytes());
    let weight = tensor(DType::F16, [rows.len(), 512], halves.collect());
    let exact = |a: &[f32], b: &[f32]| dot(a.iter().copied().zip(b.iter().copied()));
    let tower = flat_tower(weight.clone());
    for isa in Isa::available() {
        let found = encode(&mut *load(&tower, isa, 1), &tower, Listed(rows.clone()), 0);
        for (input, found) in rows.iter().zip(found) {
            for (output, found) in found.into_iter().enumerate() {
                let weights = decode_row(&weight, output);
                let largest = exact(input, input).sqrt() * exact(&weights, &weights).sqrt();
                let error = (found - exact(input, &weights)).abs();
                assert!(error <= largest / 2048.0, "{isa}: {found} is off by {error}");
            }
        }
    }
}

#[test]
fn a_number_that_is_not_finite_is_not_lost_in_fixed_point() {
    let tower = flat_tower(random(&mut Rng::with_seed(1), DType::F16, [1, 3]));
    let rows = Listed(vec![vec![1.0, f32::NAN, 2.0], vec![1.0, f32::INFINITY, 2.0]]);
    for isa in Isa::available() {
        let found = encode(&mut *load(&tower, isa, 1), &tower, rows.clone(), 0);
        assert!(found.concat().iter().all(|x| !x.is_finite()), "{isa}: {found:?}");
    }
}

#[test]
fn only_the_stream_and_attentions_inputs_are_kept_for_every_patch() {
    let (tower, rows) = (joining_tower(DType::F16), 9600);
    let floats = |lanes| {
        let demands = CpuOptions::default().tower_demands(&tower, TowerLimits { rows, lanes });
        demands.unwrap()[0].work / size_of::<f32>()
    };
    assert_eq!(floats(2) - floats(1), rows * (32 + 3 * 72) + rows / 4 * 37);
    assert!(floats(0) < rows * 269 / 2);
}

/// A failure here means that `TOWER_VERSION` must rise, since pods would no longer agree.
#[test]
fn embeddings_have_the_committed_hashes() {
    const COMMITTED: [&str; 2] = ["7aaac24a94b169b8", "e88f4a11f9116c60"];
    let hash = |tower: Tower| {
        let found = encode(&mut *load(&tower, Isa::best(), 2), &tower, Grid(216), u64::MAX);
        let mix =
            |hash: u64, x: &f32| (hash ^ u64::from(x.to_bits())).wrapping_mul(0x100_0000_01b3);
        format!("{:016x}", found.iter().flatten().fold(0, mix))
    };
    assert_eq!([joining_tower(DType::F16), pooling_tower(DType::F32)].map(hash), COMMITTED);
}
