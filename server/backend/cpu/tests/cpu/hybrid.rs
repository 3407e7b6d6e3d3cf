//! A seeded graph with a layer for each kind of state.

use std::num::NonZeroUsize;

use fastrand::Rng;
use penstock_backend::graph::{
    Convolution, ExpertGroups, Function, PositionScale, Scan, ScanRule, Scoring,
};
use penstock_backend::{
    Activation, Attention, DType, Error, Expert, Graph, GraphBuilder, Mixture, Rope, RopePairs,
    Router, Tensor, Value,
};

use crate::fixtures::{VOCABULARY, floats, random};

const WIDTH: usize = 32;

/// A delta net, a Mamba layer, windowed attention that a later layer shares, a latent, and two
/// mixtures. Matrices take `dtypes` in turn.
pub fn hybrid_decoder(dtypes: &[DType]) -> Graph {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(9));
    let stream = graph.embed(random(&mut rng, dtypes[0], [VOCABULARY, WIDTH]));
    let mut builder = Builder { graph, rng, dtypes: dtypes.to_vec(), stream };
    for layer in
        [Builder::delta, Builder::windowed, Builder::mamba, Builder::latent, Builder::mixtures]
    {
        let input = builder.normed(stream).unwrap();
        layer(&mut builder, input).unwrap();
        builder.graph.end_layer();
    }
    let kept = builder.graph.keep_output_rows(stream).unwrap();
    let [logits] = builder.project(kept, [VOCABULARY]).unwrap();
    builder.graph.apply(logits, Function::SoftCap(3.0)).unwrap();
    builder.graph.finish(logits).unwrap()
}

struct Builder {
    graph: GraphBuilder,
    rng: Rng,
    dtypes: Vec<DType>,
    stream: Value,
}

impl Builder {
    fn weight(&mut self, rows: usize, columns: usize) -> Tensor {
        self.dtypes.rotate_left(1);
        let dtype = if columns.is_multiple_of(32) { self.dtypes[0] } else { DType::F32 };
        random(&mut self.rng, dtype, [rows, columns])
    }

    fn normed(&mut self, input: Value) -> Result<Value, Error> {
        let gains: Vec<f32> = (0..input.width()).map(|_| 0.5 + self.rng.f32()).collect();
        self.graph.rms_norm(input, floats([1, gains.len()], &gains), 1e-5)
    }

    fn project<const N: usize>(
        &mut self,
        input: Value,
        widths: [usize; N],
    ) -> Result<[Value; N], Error> {
        let weights = widths.map(|rows| self.weight(rows, input.width()));
        self.graph.project(input, weights)
    }

    fn finish(&mut self, result: Value) -> Result<(), Error> {
        let weight = self.weight(WIDTH, result.width());
        self.graph.project_onto(self.stream, result, weight)
    }

    fn delta(&mut self, input: Value) -> Result<(), Error> {
        let [mixed, gate, step, strength] = self.project(input, [128, 80, 2, 2])?;
        let filter = Convolution { weight: self.weight(128, 4), bias: None, silu: true };
        let mixed = self.graph.convolve(mixed, filter)?;
        let [query, key, value] =
            [0..24, 24..48, 48..128].map(|range| self.graph.gather(&[(mixed, range)], 1));
        let key = self.graph.rms_norm(key?, floats([1, 24], &[0.2; 24]), 1e-6)?;
        let (rates, rule) = (vec![-0.02, -0.4], ScanRule::Delta { strength });
        let shape = Scan {
            heads: 2,
            key_heads: 1,
            is_tiled: true,
            key_size: 24,
            value_size: 40,
            rates,
            rule,
        };
        let scanned = self.graph.scan([query?, key, value?], step, shape)?;
        let scanned = self.normed(scanned)?;
        self.graph.gate(Activation::Silu, gate, scanned)?;
        self.finish(gate)
    }

    fn mamba(&mut self, input: Value) -> Result<(), Error> {
        let [query, key, value, step] = self.project(input, [10, 10, 32, 4])?;
        let (weight, bias) = (self.weight(32, 2), Some(self.weight(1, 32)));
        let value = self.graph.convolve(value, Convolution { weight, bias, silu: false })?;
        let rates = vec![-0.01, -0.1, -1.0, -0.05];
        let rule = ScanRule::Mamba { skips: vec![1.0, 0.5, -2.0, 0.0], step_limits: [0.4, 1.0] };
        let shape = Scan {
            heads: 4,
            key_heads: 2,
            is_tiled: false,
            key_size: 5,
            value_size: 8,
            rates,
            rule,
        };
        let scanned = self.graph.scan([query, key, value], step, shape)?;
        let normed = self.normed(scanned)?;
        self.graph.apply(normed, Function::ReluSquared)?;
        self.graph.scale(normed, 0.2)?;
        self.finish(normed)
    }

    fn windowed(&mut self, input: Value) -> Result<(), Error> {
        let mut shape = Attention::new(2, 1, 32, Rope::new(RopePairs::Halves, 8, 100.0));
        (shape.window, shape.sinks) = (NonZeroUsize::new(21), Some(vec![2.0, -1.0]));
        let [query, key, value, gate, second] = self.project(input, [64, 32, 32, 64, 64])?;
        let layer = self.graph.kv_layer_count();
        let attended = self.graph.attend([query, key, value], shape.clone())?;
        self.graph.gate(Activation::Sigmoid, gate, attended)?;
        self.finish(gate)?;
        (shape.sinks, shape.soft_cap) = (None, Some(0.7));
        let attended = self.graph.attend_shared(second, layer, shape)?;
        self.finish(attended)
    }

    fn latent(&mut self, input: Value) -> Result<(), Error> {
        let [query, key] = self.project(input, [3 * 32, 40])?;
        let widening = (0..3).map(|_| self.weight(32, 32)).collect();
        let absorbed = self.graph.project_heads(query, widening)?;
        let query = self.graph.gather(&[(query, 24..32), (absorbed, 0..32)], 3)?;
        let mut shape = Attention::new(3, 1, 40, Rope::new(RopePairs::Adjacent, 8, 100.0));
        shape.value_size = 32;
        shape.position_scale =
            NonZeroUsize::new(16).map(|period| PositionScale { beta: 0.3, period });
        let attended = self.graph.attend_latent([query, key], shape)?;
        self.finish(attended)
    }

    fn mixtures(&mut self, input: Value) -> Result<(), Error> {
        let [scores, few, share] = self.project(input, [6, 2, 1])?;
        let sum = self.graph.zeros(WIDTH);
        let expert = |_| Expert {
            gate: None,
            up: self.weight(32, WIDTH),
            down: self.weight(WIDTH, 32),
            biases: None,
        };
        let experts = (0..6).map(expert).collect();
        let scoring = Scoring::Sigmoid {
            biases: vec![0.1, -0.1, 0.0, 0.05, -0.05, 0.0],
            groups: Some(ExpertGroups { count: 3, used: 2 }),
        };
        let router = Router { scoring, renormalize: true, scales: Some(vec![1.5; 6]) };
        let mixture = Mixture { experts, activation: Activation::ReluSquared, used: 3, router };
        self.graph.mix_onto(sum, input, scores, mixture)?;
        self.graph.weigh(sum, share)?;

        let expert = |_| {
            let [gate, up, down] = [(); 3].map(|()| self.weight(32, 32));
            Expert {
                biases: Some([(); 3].map(|()| self.weight(1, 32))),
                ..Expert::gated(gate, up, down)
            }
        };
        let (experts, activation) =
            ((0..2).map(expert).collect(), Activation::ClampedSwiglu { limit: 0.8 });
        let mixture = Mixture { experts, activation, used: 1, router: Router::softmax(false) };
        self.graph.mix_onto(sum, input, few, mixture)?;
        self.graph.multiply(sum, floats([1, WIDTH], &[[0.5, 2.0]; WIDTH / 2].concat()))?;
        self.graph.add_onto(self.stream, sum)
    }
}
