//! Times each tile of the products, for the trial. `SWEEP_SHAPES` has matrices as `OUTPUTSxINPUTS`,
//! and `SWEEP_ROWS` the rows of a step, both with commas between.

use std::time::Instant;

use fastrand::Rng;
use penstock_backend::{
    DType, Device, Graph, GraphBuilder, KvCapacity, KvType, StepLimits, Tensor, Want,
};
use penstock_cuda::plan::{Encoding, Shape, Tile, Tuning};
use penstock_cuda::{Cuda, KernelSet};
use penstock_suite::fixtures::{random, tensor};

use crate::support::{GPUS, chunk, step};

/// Copies of a matrix take turns, so that none is found in the GPU's cache.
const ROTATED_BYTES: usize = 192 << 20;
const MOST_COPIES: usize = 32;
/// The products in one step, so that its fixed costs count for little.
const PRODUCTS: usize = 64;

fn numbers(variable: &str) -> Vec<usize> {
    let text = std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set"));
    text.split([',', 'x']).map(|number| number.parse().unwrap()).collect()
}

fn copies(dtype: DType, [outputs, inputs]: [usize; 2]) -> Vec<Tensor> {
    let rows = random(&mut Rng::with_seed(1), dtype, [61, inputs]);
    let mut bytes = rows.bytes().repeat(outputs.div_ceil(rows.rows()));
    bytes.truncate(outputs * rows.row(0).len());
    let count = ROTATED_BYTES.div_ceil(bytes.len()).min(MOST_COPIES);
    (0..count).map(|_| tensor(dtype, [outputs, inputs], bytes.clone())).collect()
}

fn graph(copies: &[Tensor], products: usize) -> Graph {
    let (mut graph, shape) = (GraphBuilder::default(), [8, copies[0].columns()]);
    let input = graph.embed(random(&mut Rng::with_seed(2), DType::F32, shape));
    for matrix in copies.iter().cycle().take(products) {
        graph.project(input, [matrix.clone()]).unwrap();
    }
    let kept = graph.keep_output_rows(input).unwrap();
    let [logits] =
        graph.project(kept, [random(&mut Rng::with_seed(3), DType::F32, shape)]).unwrap();
    graph.finish(logits).unwrap()
}

#[test]
#[ignore = "needs a driver"]
fn tiles() {
    let (gpu, all_rows) = (&GPUS[0], numbers("SWEEP_ROWS"));
    let most = all_rows.iter().copied().max().unwrap();
    let limits = StepLimits { sequences: 1, logits: 1, ..StepLimits::new(most, most) };
    // On the stand-in the point is only that it runs.
    let products = if gpu.model.contains("Stand-in") { 2 } else { PRODUCTS };
    for &[outputs, inputs] in numbers("SWEEP_SHAPES").as_chunks().0 {
        for dtype in [DType::BF16, DType::Q4_K] {
            let copies = copies(dtype, [outputs, inputs]);
            let (graph, encoding) = (graph(&copies, products), Encoding::of(&copies[0]).unwrap());
            let shape = Shape::of(encoding, outputs, inputs);
            let tuning = Tuning { kernels: KernelSet::Tuned, traits: gpu.traits, tile: None };
            let is_hopper = gpu.traits.is_hopper();
            for tile in if is_hopper { tuning.tiles(encoding) } else { Tile::every(gpu.traits) } {
                let (device, kv) = (
                    Cuda::new(&[0], None).unwrap(),
                    KvCapacity::new(most, KvType::F16, KvType::F16),
                );
                let mut backend = device.with_tile(tile).load(&graph, kv, limits).unwrap();
                // A small tile would take long over many rows, and could not win.
                for &rows in
                    all_rows.iter().filter(|&&rows| tile.items() >= 64 || rows <= 4 * tile.items())
                {
                    let mut times = [(); 4].map(|()| {
                        let start = Instant::now();
                        step(backend.as_mut(), chunk(0, &vec![1; rows], Want::Logits));
                        start.elapsed().as_secs_f64() / products as f64
                    });
                    // The first warms up.
                    times[1..].sort_by(f64::total_cmp);
                    let (seconds, is_chosen) = (times[2], tuning.tiling(shape, rows).tile == tile);
                    println!(
                        r#"{{"shape":"{outputs}x{inputs}","type":"{dtype}","rows":{rows},"tile":"{tile}","is_chosen":{is_chosen},"seconds":{seconds:e}}}"#
                    );
                }
            }
        }
    }
}
