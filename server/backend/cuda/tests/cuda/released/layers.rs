//! One layer of each of the largest released models. Only the stream between layers is narrow.

use std::num::NonZeroUsize;
use std::sync::Arc;

use fastrand::Rng;
use penstock_backend::graph::{Convolution, ExpertGroups, Scan, ScanRule, Scoring};
use penstock_backend::{
    Activation, Attention, DType, Error, Expert, Graph, GraphBuilder, Mixture, Rope, RopePairs,
    Router, Tensor, Value,
};
use penstock_suite::fixtures::{VOCABULARY, floats, random};
use penstock_suite::samples::self_contained;

const WIDTH: usize = 64;
/// A prime, so that no two rows of a matrix are alike.
const RANDOM_NUMBERS: usize = 65_521;
/// The largest matrix has fewer than so many times those.
const REPEATS: usize = 32;

type Build = fn(&mut Layer) -> Result<Value, Error>;

pub fn all() -> impl Iterator<Item = (&'static str, Graph)> {
    let layers: [(_, Build); 8] = [
        ("Qwen3.5-397B's delta net", Layer::delta),
        ("Nemotron 3 Super's Mamba", Layer::mamba),
        ("Gemma 4 31B's attention", Layer::wide_heads),
        ("gpt-oss's attention", Layer::sinks),
        ("DeepSeek V3's attention", Layer::latent),
        ("Qwen3.5-397B's experts", Layer::softmax_experts),
        ("DeepSeek V3's experts", Layer::grouped_experts),
        ("gpt-oss-120b's experts", Layer::biased_experts),
    ];
    let numbers = random(&mut Rng::with_seed(2), DType::BF16, [1, RANDOM_NUMBERS]);
    let numbers = Arc::new(numbers.bytes().repeat(REPEATS));
    layers.into_iter().map(move |(name, build)| (name, graph_of(build, numbers.clone()).unwrap()))
}

fn graph_of(build: Build, numbers: Arc<Vec<u8>>) -> Result<Graph, Error> {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(1));
    let input = graph.embed(random(&mut rng, DType::F32, [VOCABULARY, WIDTH]));
    graph.scale(input, 7.0)?;
    let mut layer = Layer { graph, rng, numbers, input };
    let made = build(&mut layer)?;
    layer.input = layer.graph.keep_output_rows(made)?;
    let [logits] = layer.project([VOCABULARY])?;
    layer.graph.finish(logits)
}

struct Layer {
    graph: GraphBuilder,
    rng: Rng,
    /// Every matrix is a part of these, which saves the time to draw it.
    numbers: Arc<Vec<u8>>,
    input: Value,
}

impl Layer {
    fn weight(&mut self, shape: [usize; 2]) -> Tensor {
        let start = 2 * self.rng.usize(..RANDOM_NUMBERS);
        Tensor::new("weight", DType::BF16, shape, self.numbers.clone(), start).unwrap()
    }

    fn project<const N: usize>(&mut self, widths: [usize; N]) -> Result<[Value; N], Error> {
        let weights = widths.map(|rows| self.weight([rows, self.input.width()]));
        self.graph.project(self.input, weights)
    }

    fn numbers(&mut self, count: usize, scale: f32) -> Vec<f32> {
        (0..count).map(|_| scale * self.rng.f32()).collect()
    }

    fn scan(&mut self, sizes: [usize; 3], rule: ScanRule) -> Result<Value, Error> {
        let ([heads, key_heads, value_size], key_size) = (sizes, 128);
        let (keys, all) = (key_heads * key_size, 2 * key_heads * key_size + heads * value_size);
        let [mixed, step] = self.project([all, heads])?;
        let (weight, bias) = (self.weight([all, 4]), Some(self.weight([1, all])));
        let mixed = self.graph.convolve(mixed, Convolution { weight, bias, silu: true })?;
        let [query, key, value] = [0..keys, keys..2 * keys, 2 * keys..all]
            .map(|range| self.graph.gather(&[(mixed, range)], 1));
        let unit = floats([1, key_size], &vec![(key_size as f32).sqrt().recip(); key_size]);
        let key = self.graph.rms_norm_heads(key?, unit, 1e-6)?;
        let rates = self.numbers(heads, -0.1);
        let shape = Scan { heads, key_heads, is_tiled: false, key_size, value_size, rates, rule };
        self.graph.scan([query?, key, value?], step, shape)
    }

    fn delta(&mut self) -> Result<Value, Error> {
        let [strength] = self.project([64])?;
        self.scan([64, 16, 128], ScanRule::Delta { strength })
    }

    fn mamba(&mut self) -> Result<Value, Error> {
        let (skips, step_limits) = (self.numbers(128, 1.0), [0.0, f32::INFINITY]);
        self.scan([128, 8, 64], ScanRule::Mamba { skips, step_limits })
    }

    fn attend(&mut self, shape: Attention) -> Result<Value, Error> {
        let heads = [shape.heads, shape.kv_heads, shape.kv_heads];
        let inputs = self.project(heads.map(|heads| heads * shape.head_size))?;
        self.graph.attend(inputs, shape)
    }

    fn wide_heads(&mut self) -> Result<Value, Error> {
        self.attend(Attention::new(32, 4, 512, Rope::new(RopePairs::Halves, 512, 1e6)))
    }

    fn sinks(&mut self) -> Result<Value, Error> {
        let mut shape = Attention::new(64, 8, 64, Rope::new(RopePairs::Halves, 64, 1.5e5));
        (shape.window, shape.sinks) = (NonZeroUsize::new(128), Some(self.numbers(64, 4.0)));
        self.attend(shape)
    }

    fn by_head(&mut self, input: Value, shape: [usize; 2]) -> Result<Value, Error> {
        let weights = [(); 3].map(|()| self.weight(shape)).into_iter().cycle();
        self.graph.project_heads(input, weights.take(input.width() / shape[1]).collect())
    }

    fn latent(&mut self) -> Result<Value, Error> {
        const HEADS: usize = 128;
        let [turning, plain, key] = self.project([HEADS * 64, HEADS * 128, 576])?;
        let absorbed = self.by_head(plain, [512, 128])?;
        let query = self.graph.gather(&[(turning, 0..64), (absorbed, 0..512)], HEADS)?;
        let shape = Attention::new(HEADS, 1, 576, Rope::new(RopePairs::Adjacent, 64, 1e4));
        let shape = Attention { value_size: 512, ..shape };
        let attended = self.graph.attend_latent([query, key], shape)?;
        self.by_head(attended, [128, 512])
    }

    /// The scores are in F32, so that the CPU picks the same experts.
    fn mix(&mut self, mixture: Mixture) -> Result<Value, Error> {
        let router = random(&mut self.rng, DType::F32, [mixture.experts.len(), WIDTH]);
        let [scores] = self.graph.project(self.input, [router])?;
        let sum = self.graph.zeros(WIDTH);
        self.graph.mix_onto(sum, self.input, scores, mixture).map(|()| sum)
    }

    fn small_experts(&mut self, count: usize, used: usize, router: Router) -> Result<Value, Error> {
        let expert = |_| {
            let [gate, up, down] =
                [[16, WIDTH], [16, WIDTH], [WIDTH, 16]].map(|it| self.weight(it));
            Expert::gated(gate, up, down)
        };
        let experts = (0..count).map(expert).collect();
        self.mix(Mixture { experts, activation: Activation::Silu, used, router })
    }

    fn softmax_experts(&mut self) -> Result<Value, Error> {
        self.small_experts(512, 10, Router::softmax(true))
    }

    fn grouped_experts(&mut self) -> Result<Value, Error> {
        let groups = Some(ExpertGroups { count: 8, used: 4 });
        let scoring = Scoring::Sigmoid { biases: self.numbers(256, 0.1), groups };
        let router = Router { scoring, renormalize: true, scales: Some(vec![2.5; 256]) };
        self.small_experts(256, 8, router)
    }

    fn biased_experts(&mut self) -> Result<Value, Error> {
        const HIDDEN: usize = 2880;
        let kinds = [(); 3].map(|()| {
            let [gate, up, down] = [[HIDDEN, WIDTH], [HIDDEN, WIDTH], [WIDTH, HIDDEN]]
                .map(|shape| self_contained(&mut self.rng, DType::MXFP4, shape));
            Expert::gated(gate, up, down)
        });
        let biased = |expert| {
            let biases = [HIDDEN, HIDDEN, WIDTH].map(|width| self.weight([1, width]));
            Expert { biases: Some(biases), ..expert }
        };
        let experts = kinds.into_iter().cycle().take(128).map(biased).collect();
        let activation = Activation::ClampedSwiglu { limit: 7.0 };
        self.mix(Mixture { experts, activation, used: 4, router: Router::softmax(true) })
    }
}
