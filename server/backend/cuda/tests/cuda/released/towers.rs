//! One layer of each released tower.

use penstock_backend::graph::Merging;
use penstock_backend::{DType, Device, Tower, TowerLimits};
use penstock_cpu::CpuOptions;
use penstock_cuda::{Cuda, GpuInfo};
use penstock_suite::assert_near;
use penstock_suite::fixtures::assert_same_bits;

use crate::towers::{Noise, Shape, encode, encode_in_turns, encode_on, tower};

/// A multiple of both 4 and 9, as is every number of patches here.
const PATCHES_ON_CPU: usize = 288;

fn all() -> impl Iterator<Item = (&'static str, Tower)> {
    let towers = [
        ("SmolVLM's tower", [12, 64, 3072], DType::BF16, Merging::Join),
        ("Qwen3.5's tower", [16, 72, 4304], DType::F16, Merging::Join),
        ("Gemma 4 E2B's tower", [12, 64, 3072], DType::Q8_0, Merging::Mean),
        ("Gemma 4 31B's tower", [16, 72, 4304], DType::F16, Merging::Mean),
    ];
    towers.into_iter().map(|(name, [heads, head_size, hidden], dtype, how)| {
        let shape = Shape { heads, head_size, hidden, layers: 1, dtype, outliers: 1.0 };
        (name, tower(shape, how).unwrap())
    })
}

/// A run has about four patches for each of `rows`.
fn limits(rows: usize) -> TowerLimits {
    TowerLimits { rows: (4 * rows).next_multiple_of(36), lanes: 2 }
}

pub fn compare(rows: usize, tolerance: f32) {
    let (gpu, limits) = (Cuda::new(&[0], None).unwrap(), limits(rows));
    for (name, tower) in all() {
        let mut backend = gpu.load_tower(&tower, limits).unwrap();
        let few = PATCHES_ON_CPU.min(limits.rows);
        let runs = || [few, limits.rows].map(|rows| Noise { rows, seed: 1 });
        let whole = runs().map(|run| encode(backend.as_mut(), run));
        assert_near(&whole[0], &encode_on(&CpuOptions::default(), &tower, few), tolerance, name);
        let (sliced, _) = encode_in_turns(backend.as_mut(), runs(), 1);
        assert_same_bits(&sliced.concat(), &whole.concat(), name);
    }
}

pub fn launch(rows: usize) {
    let (gpu, limits) = (Cuda::new(&[0], None).unwrap(), limits(rows));
    for (name, tower) in all() {
        let mut backend = gpu.load_tower(&tower, limits).unwrap();
        let runs = || [36, limits.rows].map(|rows| Noise { rows, seed: 1 });
        let work = tower.work(limits.rows) / 5;
        let (_, largest) = encode_in_turns(backend.as_mut(), runs(), work);
        assert!(rows < 4096 || largest <= work, "{name} has a slice of {largest}, not {work}");
        let (card, demand) =
            (GpuInfo::read(0).unwrap(), &gpu.tower_demands(&tower, limits).unwrap()[0]);
        assert_eq!(card.total_bytes - card.memory.free, demand.weights + demand.work, "{name}");
    }
}
