//! Towers on tensor cores, with more patches and larger numbers than the suite has.

use penstock_backend::graph::Merging;
use penstock_backend::{DType, Device, TowerLimits};
use penstock_cpu::CpuOptions;
use penstock_suite::assert_near;
use penstock_suite::fixtures::assert_same_bits;

use super::every_gpu;
use crate::support::GPUS;
use crate::towers::{Noise, Shape, encode, encode_in_turns, encode_on, tower};

const TINY: Shape =
    Shape { heads: 1, head_size: 8, hidden: 12, layers: 1, dtype: DType::F16, outliers: 1.0 };

#[test]
#[ignore = "needs a driver"]
fn heads_of_72_and_numbers_beyond_f16_equal_the_cpu() {
    let beyond = Shape { outliers: 3e6, hidden: 64, head_size: 64, ..TINY };
    for (shape, how, rows) in [
        (Shape { heads: 2, head_size: 72, hidden: 80, ..TINY }, Merging::Join, 68),
        (beyond, Merging::Join, 20),
        (beyond, Merging::Mean, 18),
    ] {
        let (tower, case) = (tower(shape, how).unwrap(), format!("{how:?} of {rows}"));
        let expected = encode_on(&CpuOptions::default(), &tower, rows);
        assert_near(&encode_on(&every_gpu(), &tower, rows), &expected, 4e-3, &case);
    }
}

/// Heads of 6 take no tensor cores. The second of two layers fills the other store.
#[test]
#[ignore = "needs a driver"]
fn a_run_of_several_bands_equals_the_cpu_with_the_same_bits_in_any_slices() {
    let rows = (8 * GPUS[0].traits.multiprocessors).next_multiple_of(288) + 36;
    for (head_size, how) in [(8, Merging::Mean), (6, Merging::Join)] {
        let tower = tower(Shape { head_size, layers: 2, ..TINY }, how).unwrap();
        let mut backend = every_gpu().load_tower(&tower, TowerLimits { rows, lanes: 2 }).unwrap();
        let runs = || [Noise { rows: 36, seed: 2 }, Noise { rows, seed: 1 }];
        let whole = runs().map(|run| encode(backend.as_mut(), run));
        assert_near(&whole[1], &encode_on(&CpuOptions::default(), &tower, rows), 4e-3, "whole");
        let (sliced, largest) = encode_in_turns(backend.as_mut(), runs(), 1);
        assert_same_bits(&sliced.concat(), &whole.concat(), "sliced");
        assert!(largest < tower.work(rows) / 2, "a slice is less than a layer");
    }
}
