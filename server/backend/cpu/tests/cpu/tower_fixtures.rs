//! Seeded towers and patches, and a way to run them.

use std::num::NonZeroUsize;
use std::sync::Arc;

use fastrand::Rng;
use penstock_backend::graph::{Function, Merging, TwoWayAttention};
use penstock_backend::{
    Activation, DType, GraphBuilder, Patches, Place, Rope, RopePairs, Tensor, Tower, TowerBackend,
    TowerLimits,
};

use crate::fixtures::{floats, random};

pub const TOWER_LIMITS: TowerLimits = TowerLimits { rows: 400, lanes: 3 };
const WIDTH: usize = 32;

/// So many rows of random numbers, in a grid that is seven wide.
#[derive(Debug)]
pub struct Grid(pub usize);

impl Patches for Grid {
    fn rows(&self) -> usize {
        self.0
    }

    fn place(&self, row: usize) -> Place {
        [3, row / 7, row % 7]
    }

    fn write(&self, input: usize, row: usize, out: &mut [f32]) {
        let mut rng = Rng::with_seed((self.0 << 20 | row << 4 | input) as u64);
        out.fill_with(|| 2.0 * rng.f32() - 1.0);
    }
}

struct Weights(Rng, DType);

impl Weights {
    /// Where blocks do not fit it is in F16, as in real files.
    fn matrix(&mut self, rows: usize, columns: usize) -> Tensor {
        let fits = columns.is_multiple_of(self.1.block().0);
        random(&mut self.0, if fits { self.1 } else { DType::F16 }, [rows, columns])
    }

    fn vector(&mut self, width: usize, middle: f32) -> Tensor {
        let numbers: Vec<_> = (0..width).map(|_| middle + self.0.f32() - 0.5).collect();
        floats([1, width], &numbers)
    }
}

fn rope(pairs: RopePairs, dimensions: usize) -> Rope {
    let axes = (0..dimensions / 2).map(|pair| pair as u8 % 3).collect();
    Rope { axes, ..Rope::new(pairs, dimensions, 100.0) }
}

/// In the manner of Qwen's: layer norms, biases, and four patches joined.
pub fn joining_tower(dtype: DType) -> Tower {
    let (mut graph, mut weights) = (GraphBuilder::default(), Weights(Rng::with_seed(1), dtype));
    let [pixels, stream] = [(0, 27), (1, WIDTH)].map(|(at, width)| graph.feed(at, width).unwrap());
    graph.project_onto(stream, pixels, weights.matrix(WIDTH, 27)).unwrap();
    let turning =
        TwoWayAttention { rope: rope(RopePairs::Halves, 72), ..TwoWayAttention::new(1, 72) };
    for (shape, hidden_width) in [(TwoWayAttention::new(4, 8), 269), (turning, 32)] {
        let width = shape.heads * shape.head_size;
        let normed = graph.gather(&[(stream, 0..WIDTH)], 1).unwrap();
        graph.layer_norm(normed, [1.0, 0.0].map(|it| weights.vector(WIDTH, it)), 1e-6).unwrap();
        let inputs = graph.project(normed, [width; 3].map(|it| weights.matrix(it, WIDTH))).unwrap();
        graph.add_bias(inputs[0], weights.vector(width, 0.0)).unwrap();
        let attended = graph.attend_both_ways(inputs, shape).unwrap();
        graph.scale(attended, 4.0).unwrap();
        graph.project_onto(stream, attended, weights.matrix(WIDTH, width)).unwrap();
        let [hidden] = graph.project(stream, [weights.matrix(hidden_width, WIDTH)]).unwrap();
        graph.apply(hidden, Function::GeluTanh).unwrap();
        graph.project_onto(stream, hidden, weights.matrix(WIDTH, hidden_width)).unwrap();
        graph.end_layer();
    }
    let joined = graph.merge(stream, NonZeroUsize::new(4).unwrap(), Merging::Join).unwrap();
    let [embeddings] = graph.project(joined, [weights.matrix(37, 4 * WIDTH)]).unwrap();
    graph.apply(embeddings, Function::Gelu).unwrap();
    graph.finish_tower(embeddings).unwrap()
}

/// In the manner of Gemma's: clamps, norms of heads, gates, and the mean of nine patches. Its heads
/// share keys, and its pixels are used again after both attentions.
pub fn pooling_tower(dtype: DType) -> Tower {
    let (mut graph, mut weights) = (GraphBuilder::default(), Weights(Rng::with_seed(2), dtype));
    let pixels = graph.feed(0, 5).unwrap();
    let [stream] = graph.project(pixels, [weights.matrix(WIDTH, 5)]).unwrap();
    for (heads, kv_heads, size) in [(4, 2, 6), (3, 1, 13)] {
        let (rope, plain) = (rope(RopePairs::Adjacent, 6), TwoWayAttention::new(heads, size));
        let normed = graph.rms_norm(stream, weights.vector(WIDTH, 1.0), 1e-6).unwrap();
        graph.apply(normed, Function::Clamp { min: -1.5, max: f32::INFINITY }).unwrap();
        let matrices = [heads, kv_heads, kv_heads].map(|it| weights.matrix(it * size, WIDTH));
        let inputs = graph.project(normed, matrices).unwrap();
        let inputs =
            inputs.map(|it| graph.rms_norm_heads(it, weights.vector(size, 1.0), 1e-6).unwrap());
        let shape = TwoWayAttention { kv_heads, rope, scale: 0.6, ..plain };
        let attended = graph.attend_both_ways(inputs, shape).unwrap();
        let swapped = graph.gather(&[(attended, 2..size), (attended, 0..2)], heads).unwrap();
        graph.project_onto(stream, swapped, weights.matrix(WIDTH, heads * size)).unwrap();
        let [gate, up] = [(); 2].map(|()| weights.matrix(WIDTH, WIDTH));
        let hidden = graph.gated(stream, Activation::GeluTanh, gate, up).unwrap();
        graph.gate(Activation::Identity, hidden, normed).unwrap();
        graph.add_onto(stream, hidden).unwrap();
        graph.end_layer();
    }
    graph.project_onto(stream, pixels, weights.matrix(WIDTH, 5)).unwrap();
    let mean = graph.merge(stream, NonZeroUsize::new(9).unwrap(), Merging::Mean).unwrap();
    graph.multiply(mean, weights.vector(WIDTH, 1.0)).unwrap();
    graph.finish_tower(mean).unwrap()
}

/// One product, with no attention and no merge.
pub fn flat_tower(weight: Tensor) -> Tower {
    let mut graph = GraphBuilder::default();
    let pixels = graph.feed(0, weight.columns()).unwrap();
    let [embeddings] = graph.project(pixels, [weight]).unwrap();
    graph.finish_tower(embeddings).unwrap()
}

/// One run in lane 0, with `work` for each slice.
pub fn encode(
    backend: &mut dyn TowerBackend,
    tower: &Tower,
    patches: impl Patches + 'static,
    work: u64,
) -> Vec<Vec<f32>> {
    let (expected, mut done) = (tower.work(patches.rows()), 0);
    backend.begin(0, Arc::new(patches)).unwrap();
    loop {
        let progress = backend.advance(0, work).unwrap();
        done += progress.work;
        if let Some(embeddings) = progress.embeddings {
            assert_eq!(done, expected, "the work of the slices");
            return embeddings.chunks(tower.width()).map(<[_]>::to_vec).collect();
        }
    }
}
