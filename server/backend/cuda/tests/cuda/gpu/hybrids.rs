//! Models whose layers keep different kinds of state, on one GPU and on several.

use std::num::NonZeroUsize;

use fastrand::Rng;
use penstock_backend::graph::{Convolution, Function, Scan, ScanRule};
use penstock_backend::{
    Attention, Backend, Batch, BlockCopy, Chunk, DType, Device, Graph, GraphBuilder, KvCapacity,
    KvImport, KvPool, KvRange, KvType, Output, Outputs, Rope, RopePairs, StateImport, StateRange,
    StateSave, StepLimits, Value, Want,
};
use penstock_cpu::CpuOptions;
use penstock_cuda::Cuda;
use penstock_suite::assert_near;
use penstock_suite::fixtures::{
    VOCABULARY, assert_same_bits, batch, chunk, next_logits, random, tokens,
};

use super::every_gpu;
use crate::support::{GPUS, attention_alone};

const WIDTH: usize = 16;
const KV: KvCapacity = KvCapacity {
    blocks: 2,
    window_blocks: 3,
    states: 5,
    key_type: KvType::F16,
    value_type: KvType::Q8_0,
};
const LIMITS: StepLimits = StepLimits { rows: 40, sequences: 3, logits: 40, context: 64 };

struct Layers {
    graph: GraphBuilder,
    rng: Rng,
    stream: Value,
}

impl Layers {
    fn new() -> Self {
        let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(1));
        let stream = graph.embed(random(&mut rng, DType::F32, [VOCABULARY, WIDTH]));
        graph.scale(stream, 5.0).unwrap();
        Self { graph, rng, stream }
    }

    fn project<const N: usize>(&mut self, widths: [usize; N]) -> [Value; N] {
        let weights = widths.map(|rows| random(&mut self.rng, DType::F32, [rows, WIDTH]));
        self.graph.project(self.stream, weights).unwrap()
    }

    fn end(&mut self, made: Value) {
        let weight = random(&mut self.rng, DType::F32, [WIDTH, made.width()]);
        self.graph.project_onto(self.stream, made, weight).unwrap();
        self.graph.end_layer();
    }

    /// Two heads that share their keys.
    fn recurrent(&mut self, is_delta: bool, [key_size, value_size]: [usize; 2]) {
        let [query, key, value, step, strength] =
            self.project([key_size, key_size, 2 * value_size, 2, 2]);
        self.graph.scale(key, 2.0 / (key_size as f32).sqrt()).unwrap();
        let weight = random(&mut self.rng, DType::F32, [value.width(), 4]);
        let value =
            self.graph.convolve(value, Convolution { weight, bias: None, silu: true }).unwrap();
        let mamba = ScanRule::Mamba { skips: vec![0.5, -1.0], step_limits: [0.5, 0.8] };
        let rule = if is_delta { ScanRule::Delta { strength } } else { mamba };
        let rates = vec![-0.02, -0.3];
        let shape =
            Scan { heads: 2, key_heads: 1, is_tiled: false, key_size, value_size, rates, rule };
        let made = self.graph.scan([query, key, value], step, shape).unwrap();
        self.end(made);
    }

    fn finish(mut self) -> Graph {
        self.stream = self.graph.keep_output_rows(self.stream).unwrap();
        let [logits] = self.project([VOCABULARY]);
        self.graph.apply(logits, Function::SoftCap(1.5)).unwrap();
        self.graph.finish(logits).unwrap()
    }
}

/// Six layers. The third reads the second's keys, and the fifth takes a second embedding from the start.
fn hybrid() -> Graph {
    let mut model = Layers::new();
    let extra = model.graph.embed(random(&mut model.rng, DType::Q8_0, [VOCABULARY, 32]));
    model.recurrent(true, [5, 3]);
    let rope = Rope::new(RopePairs::Halves, 8, 100.0);
    let windowed =
        Attention { window: NonZeroUsize::new(4), ..Attention::new(2, 1, 8, rope.clone()) };
    let inputs = model.project([16, 8, 8]);
    let made = model.graph.attend(inputs, windowed.clone()).unwrap();
    model.end(made);
    let [query] = model.project([16]);
    let made = model.graph.attend_shared(query, 0, windowed).unwrap();
    model.end(made);
    let (inputs, latent) = (model.project([48, 24]), Attention::new(2, 1, 24, rope));
    let made = model.graph.attend_latent(inputs, Attention { value_size: 16, ..latent }).unwrap();
    model.end(made);
    model.end(extra);
    model.recurrent(false, [4, 7]);
    model.finish()
}

fn continuing(start: usize, tokens: &[u32], state: Option<u32>, saves: &[(usize, u32)]) -> Chunk {
    let saves = saves.iter().map(|&(rows, to)| StateSave { rows, to }).collect();
    Chunk { window_blocks: vec![2, 0], state, saves, ..chunk(start, tokens, &[1, 0]) }
}

fn run(backend: &mut dyn Backend, batch: Batch) -> Vec<Vec<f32>> {
    backend.submit(batch).unwrap();
    next_logits(backend)
}

/// With one GPU, the parts have a stream each on it.
fn shared_out(shares: &[f64]) -> Cuda {
    Cuda::new(&[0, GPUS.len() - 1, 0], Some(shares)).unwrap()
}

#[test]
#[ignore = "needs a driver"]
fn splitting_keeps_a_shared_layer_whole_and_changes_no_bit_of_any_state() {
    let (graph, tokens) = (hybrid(), tokens(1, 9));
    let load = |shares: &[f64], layers: &[usize]| {
        let limits = StepLimits { logits: 2, ..LIMITS };
        let backend = shared_out(shares).load(&graph, KV, limits).unwrap();
        let described = backend.info().description.split("layers: ").skip(1);
        assert_eq!(described.map(|it| it[..1].parse().unwrap()).collect::<Vec<usize>>(), layers);
        backend
    };
    let range = |pool, block| KvRange { pool, positions: 0..7, blocks: vec![block] };
    let parts = |state| [0..12, 12..graph.state_bytes()].map(|bytes| StateRange { state, bytes });
    let start = |backend: &mut dyn Backend| {
        let mut first = batch([continuing(0, &tokens[..7], None, &[(7, 3)])]);
        first.chunks[0].rows.iter_mut().for_each(|row| row.want = None);
        first.exports = vec![range(KvPool::Window, 2), range(KvPool::Full, 1)];
        first.state_exports = parts(3).into();
        let mut outputs = Outputs::default();
        backend.submit(first).and_then(|()| backend.wait(&mut outputs)).unwrap();
        outputs.exports
    };
    let rest = || batch([continuing(7, &tokens[7..], Some(3), &[])]);
    let mut whole = load(&[1.0], &[6]);
    let (exports, expected) = (start(whole.as_mut()), run(whole.as_mut(), rest()));
    assert_eq!(exports.iter().map(Vec::len).collect::<Vec<_>>()[..3], [7 * (16 + 10), 7 * 48, 12]);

    for (shares, layers) in [([2.0, 2.0, 2.0], [1, 3, 2]), ([3.0, 2.0, 1.0], [3, 2, 1])] {
        assert!(start(load(&shares, &layers).as_mut()) == exports, "{layers:?}");
        let (mut other, bytes) = (load(&shares, &layers), |at: usize| exports[at].clone().into());
        let imports = [(KvPool::Window, 1), (KvPool::Full, 0)].into_iter().enumerate();
        let imports = imports.map(|(at, (pool, block))| KvImport {
            range: range(pool, block),
            sequence: bytes(at),
            offset: 0,
        });
        let states = parts(3).into_iter().zip(2..).map(|(range, at)| StateImport {
            range,
            sequence: bytes(at),
            offset: 0,
        });
        let moved = Batch {
            imports: imports.collect(),
            state_imports: states.collect(),
            ..Batch::default()
        };
        run(other.as_mut(), moved);
        let copies = vec![
            BlockCopy { pool: KvPool::Window, from: 1, to: 2 },
            BlockCopy { pool: KvPool::Full, from: 0, to: 1 },
        ];
        assert_same_bits(&run(other.as_mut(), Batch { copies, ..rest() }), &expected, "imported");
    }
}

/// One graph of eight rows serves steps whose runs, states and saves all differ.
#[test]
#[ignore = "needs a driver"]
fn a_recorded_step_follows_its_runs_with_states_of_a_real_size() {
    let mut model = Layers::new();
    model.recurrent(true, [128, 40]);
    model.recurrent(false, [20, 33]);
    let (graph, tokens) = (model.finish(), tokens(1, 24));
    let whole = || batch([continuing(0, &tokens, None, &[(2, 0), (17, 1), (17, 2)])]);
    let mut backend = every_gpu().load(&graph, KV, LIMITS).unwrap();
    let expected = run(backend.as_mut(), whole());
    let on_cpu = run(CpuOptions::default().load(&graph, KV, LIMITS).unwrap().as_mut(), whole());
    assert_near(&expected, &on_cpu, 2e-5, "a prompt");

    for chunks in [
        vec![(2..4, 0, vec![(1, 0), (2, 3)]), (17..20, 1, vec![(3, 1)])],
        vec![(3..4, 0, vec![]), (4..9, 3, vec![(1, 4)]), (20..22, 1, vec![])],
        vec![(17..18, 2, vec![]), (5..10, 4, vec![])],
    ] {
        let each = chunks.iter().map(|(rows, state, saves)| {
            continuing(rows.start, &tokens[rows.clone()], Some(*state), saves)
        });
        let wanted: Vec<_> = chunks.iter().flat_map(|it| expected[it.0.clone()].to_vec()).collect();
        assert_same_bits(&run(backend.as_mut(), batch(each)), &wanted, &format!("{chunks:?}"));
    }

    let mut top = continuing(0, &tokens[..1], None, &[]);
    top.rows[0].want = Some(Want::Top(NonZeroUsize::MIN));
    let mut outputs = Outputs::default();
    backend.submit(batch([top])).and_then(|()| backend.wait(&mut outputs)).unwrap();
    let Some(Output::Top(&[best])) = outputs.get(0) else { panic!("no top") };
    assert_eq!(Some(best.logit), expected[0].iter().copied().reduce(f32::max), "it is capped");
}

#[test]
#[ignore = "needs a driver"]
fn each_gpu_asks_for_its_own_pools_and_states() {
    let demands = shared_out(&[3.0, 2.0, 1.0]).demands(&hybrid(), KV, LIMITS).unwrap();
    let [delta, mamba] = [[5, 3], [4, 7]].map(|[keys, values]| 5 * 4 * 2 * values * (keys + 3));
    let (window, latent) = (3 * 32 * (16 + 10), 2 * 32 * 48);
    assert_eq!(
        demands.iter().map(|it| it.cache).collect::<Vec<_>>(),
        [delta + window, latent, mamba]
    );
}

#[test]
#[ignore = "needs a driver"]
fn shapes_that_no_kernel_takes_are_refused_by_name() {
    let mut model = Layers::new();
    model.recurrent(true, [513, 1]);
    let latent = Attention { value_size: 12, ..Attention::new(1, 1, 16, Rope::none()) };
    let crowded = attention_alone(Attention::new(128, 1, 8, Rope::none()));
    for (graph, rows, named) in [
        (model.finish(), 1, "keys of over 512"),
        (attention_alone(latent), 1, "heads of 12"),
        (crowded, 32_768, "lower --ubatch-size"),
    ] {
        let limits = StepLimits { rows, ..LIMITS };
        let error = every_gpu().load(&graph, KV, limits).err().unwrap().to_string();
        assert!(error.contains(named) && error.contains("--device cpu"), "{error}");
    }
}
