//! Towers with the layers of released ones, in any size.

use std::num::NonZeroUsize;
use std::sync::Arc;

use fastrand::Rng;
use penstock_backend::graph::{Function, Merging, TwoWayAttention};
use penstock_backend::{
    Activation, DType, Device, Error, GraphBuilder, Patches, Place, Rope, RopePairs, Tensor, Tower,
    TowerBackend, TowerLimits, Value,
};
use penstock_suite::fixtures::{floats, random};

pub const OUT_WIDTH: usize = 16;
/// A matrix repeats so many rows, which saves the time to draw more. It is a prime.
const RANDOM_ROWS: usize = 83;

#[derive(Clone, Copy)]
pub struct Shape {
    pub heads: usize,
    pub head_size: usize,
    pub hidden: usize,
    pub layers: usize,
    pub dtype: DType,
    /// Multiplies the inputs of some products, whose results are then divided by it.
    pub outliers: f32,
}

struct Builder {
    graph: GraphBuilder,
    rng: Rng,
    shape: Shape,
}

impl Builder {
    fn matrix(&mut self, rows: usize, input: Value) -> Tensor {
        let (dtype, columns) = (self.shape.dtype, input.width());
        let some = random(&mut self.rng, dtype, [rows.min(RANDOM_ROWS), columns]);
        let bytes = Arc::new(some.bytes().repeat(rows.div_ceil(RANDOM_ROWS)));
        Tensor::new("weight", dtype, [rows, columns], bytes, 0).unwrap()
    }

    fn project<const N: usize>(
        &mut self,
        input: Value,
        rows: [usize; N],
    ) -> Result<[Value; N], Error> {
        let weights = rows.map(|rows| self.matrix(rows, input));
        self.graph.project(input, weights)
    }

    fn copy(&mut self, value: Value) -> Result<Value, Error> {
        self.graph.gather(&[(value, 0..value.width())], 1)
    }

    fn layer_normed(&mut self, value: Value) -> Result<Value, Error> {
        let (normed, width) = (self.copy(value)?, value.width());
        let bias = random(&mut self.rng, DType::F32, [1, width]);
        self.graph.layer_norm(normed, [gain(width), bias], 1e-6).map(|()| normed)
    }

    fn attend(&mut self, inputs: [Value; 3]) -> Result<Value, Error> {
        let Shape { heads, head_size, .. } = self.shape;
        let axes = (0..head_size / 2).map(|pair| 1 + pair as u8 % 2).collect();
        let rope = Rope { axes, ..Rope::new(RopePairs::Halves, head_size, 100.0) };
        let shape = TwoWayAttention { rope, ..TwoWayAttention::new(heads, head_size) };
        self.graph.attend_both_ways(inputs, shape)
    }

    /// As Qwen3.5 has it.
    fn plain_layer(&mut self, stream: Value) -> Result<(), Error> {
        let (normed, width) = (self.layer_normed(stream)?, stream.width());
        let inputs = self.project(normed, [width; 3])?;
        let attended = self.attend(inputs)?;
        let weight = self.matrix(width, attended);
        self.graph.project_onto(stream, attended, weight)?;
        let normed = self.layer_normed(stream)?;
        let [hidden] = self.project(normed, [self.shape.hidden])?;
        self.graph.apply(hidden, Function::GeluTanh)?;
        self.graph.scale(hidden, self.shape.outliers)?;
        self.graph.scale(stream, self.shape.outliers)?;
        let weight = self.matrix(width, hidden);
        self.graph.project_onto(stream, hidden, weight)?;
        self.graph.scale(stream, self.shape.outliers.recip())
    }

    /// As Gemma 4 has it.
    fn gated_layer(&mut self, stream: Value) -> Result<(), Error> {
        let (width, Shape { head_size, hidden, outliers, .. }) = (stream.width(), self.shape);
        let normed = self.graph.rms_norm(stream, gain(width), 1e-6)?;
        let inputs = self.project(normed, [width; 3])?;
        let [query, key, value] =
            inputs.map(|it| self.graph.rms_norm_heads(it, gain(head_size), 1e-6));
        let attended = self.attend([query?, key?, value?])?;
        self.graph.apply(attended, Function::Clamp { min: -1.0, max: 0.5 })?;
        let [projected] = self.project(attended, [width])?;
        self.graph.add_onto(stream, projected)?;
        let normed = self.graph.rms_norm(stream, gain(width), 1e-6)?;
        self.graph.scale(normed, outliers)?;
        let [gate, up] = [(); 2].map(|()| self.matrix(hidden, normed));
        let hidden = self.graph.gated(normed, Activation::GeluTanh, gate, up)?;
        let [down] = self.project(hidden, [width])?;
        let down = self.graph.rms_norm(down, gain(width), 1e-6)?;
        self.graph.add_onto(stream, down)
    }
}

/// A norm's weight, with which a wide product's outputs are near 1.
fn gain(width: usize) -> Tensor {
    floats([1, width], &vec![(7.0 / (width as f32).sqrt()).min(1.0); width])
}

/// Plain layers and a join of 4, or gated layers and a mean of 9.
pub fn tower(shape: Shape, how: Merging) -> Result<Tower, Error> {
    let mut it = Builder { graph: GraphBuilder::default(), rng: Rng::with_seed(1), shape };
    let pixels = it.graph.feed(0, 32)?;
    let [stream] = it.project(pixels, [shape.heads * shape.head_size])?;
    let (layer, rows): (fn(&mut Builder, Value) -> _, _) = match how {
        Merging::Join => (Builder::plain_layer, 4),
        Merging::Mean => (Builder::gated_layer, 9),
    };
    (0..shape.layers).try_for_each(|_| layer(&mut it, stream))?;
    let merged = it.graph.merge(stream, NonZeroUsize::new(rows).unwrap(), how)?;
    it.graph.scale(merged, shape.outliers)?;
    let normed = it.graph.rms_norm(merged, gain(merged.width()), 1e-6)?;
    let [out] = it.project(normed, [OUT_WIDTH])?;
    it.graph.finish_tower(out)
}

#[derive(Debug)]
pub struct Noise {
    pub rows: usize,
    pub seed: u64,
}

impl Patches for Noise {
    fn rows(&self) -> usize {
        self.rows
    }

    fn place(&self, row: usize) -> Place {
        [0, row / 12, row % 12]
    }

    fn write(&self, _: usize, row: usize, out: &mut [f32]) {
        let mut rng = Rng::with_seed(self.seed << 32 | row as u64);
        out.fill_with(|| 4.0 * rng.f32() - 2.0);
    }
}

pub fn rows_of(embeddings: &[f32]) -> Vec<Vec<f32>> {
    embeddings.chunks(OUT_WIDTH).map(<[f32]>::to_vec).collect()
}

/// In one slice, on the first lane.
pub fn encode(backend: &mut dyn TowerBackend, patches: Noise) -> Vec<Vec<f32>> {
    backend.begin(0, Arc::new(patches)).unwrap();
    rows_of(&backend.advance(0, u64::MAX).unwrap().embeddings.expect("the run has ended"))
}

pub fn encode_on(device: &dyn Device, tower: &Tower, rows: usize) -> Vec<Vec<f32>> {
    let mut backend = device.load_tower(tower, TowerLimits { rows, lanes: 1 }).unwrap();
    encode(backend.as_mut(), Noise { rows, seed: 1 })
}

/// Two runs take turns with slices of `work`. Returns each one's embeddings, and the largest slice.
pub fn encode_in_turns(
    backend: &mut dyn TowerBackend,
    runs: [Noise; 2],
    work: u64,
) -> ([Vec<Vec<f32>>; 2], u64) {
    (0..).zip(runs).for_each(|(lane, run)| backend.begin(lane, Arc::new(run)).unwrap());
    let (mut found, mut largest) = ([None, None], 0);
    while found.contains(&None) {
        for (lane, found) in found.iter_mut().enumerate().filter(|(_, it)| it.is_none()) {
            let progress = backend.advance(lane, work).unwrap();
            (*found, largest) = (progress.embeddings, largest.max(progress.work));
        }
    }
    (found.map(|it| rows_of(&it.unwrap())), largest)
}
