//! What one decoded token costs, as the stand-in counts it.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use fastrand::Rng;
use penstock_backend::graph::Op;
use penstock_backend::{
    AdapterScales, Chunk, DType, Device, Graph, KvCapacity, KvType, LowRank, Outputs, StepLimits,
    Tensor, Want,
};
use penstock_cuda::Cuda;
use penstock_model::Model;
use penstock_suite::fixtures::{DTYPES, VOCABULARY, batch, random, variant_decoder};
use penstock_testkit::{Encoding, Shape, TinyModel};

use crate::support::{chunk, import, on_stand_in, step};

const CONTEXT: usize = 128;

/// The size, in the file, of the matrices that a token is multiplied by.
fn weight_bytes(graph: &Graph) -> usize {
    let size = |op: &Op| match op {
        Op::Project { products, .. } => products.iter().map(|(weight, _)| weight.size()).sum(),
        Op::ProjectOnto { weight, .. } => weight.size(),
        Op::Gated { gate, up, .. } => gate.size() + up.size(),
        Op::MixOnto { mixture, .. } => mixture.experts[..mixture.used]
            .iter()
            .map(|it| it.gate.as_ref().map_or(0, Tensor::size) + it.up.size() + it.down.size())
            .sum(),
        _ => 0,
    };
    graph.ops().iter().map(size).sum()
}

#[test]
#[ignore = "needs the stand-in"]
fn decode_one_token() {
    let graph = Model::open(std::env::var("MODEL").unwrap()).unwrap().graph();
    let kv = KvCapacity::new(CONTEXT, KvType::F16, KvType::F16);
    let mut backend =
        Cuda::new(&[0], None).unwrap().load(&graph, kv, StepLimits::new(1, CONTEXT)).unwrap();
    let mut token = chunk(CONTEXT - 1, &[1], Want::Top(NonZeroUsize::new(40).unwrap()));
    // As after a picture.
    token.places = vec![[CONTEXT / 2; 3]];
    let past = vec![0; token.start * backend.info().kv_bytes_per_token];
    import(backend.as_mut(), past);
    step(backend.as_mut(), token);
}

/// The stand-in's counts, for each step that some ignored tests wait for.
fn counts_of(filter: &str, variables: &[(&str, &str)]) -> Vec<HashMap<String, usize>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let own = [("STAND_IN_GPUS", "100000"), ("STAND_IN_TRAFFIC", file.path().to_str().unwrap())];
    on_stand_in(filter, &[&own, variables].concat());
    let count = |pair: &str| {
        let (name, count) = pair.split_once('=').unwrap();
        (name.to_owned(), count.parse().unwrap())
    };
    let lines = std::fs::read_to_string(file).unwrap();
    lines.lines().map(|line| line.split(' ').map(count).collect()).collect()
}

/// The counts for a decoded token, and the weights' bytes.
fn measure(model: &str) -> (HashMap<String, usize>, usize) {
    let counts = counts_of("traffic::decode_one_token", &[("MODEL", model)]).pop().unwrap();
    (counts, weight_bytes(&Model::open(model).unwrap().graph()))
}

#[test]
fn a_token_is_one_graph_that_reads_each_weight_once_and_sends_back_only_its_top() {
    let shape =
        Shape { width: 512, hidden_width: 1536, heads: 8, head_size: 64, ..Shape::default() };
    for encoding in [Encoding::Q4_0, Encoding::F16] {
        let model = TinyModel::random_with(shape, 1).temp_gguf(encoding);
        let (counts, weights) = measure(model.path().to_str().unwrap());
        let moved = counts["touched"];
        assert!((weights..weights * 115 / 100).contains(&moved), "{moved} bytes for {weights}");
        let found = ["graphs", "launches", "kernels", "downloaded"].map(|name| counts[name]);
        assert_eq!(found, [1, 0, 9 * shape.layers + 9, 40 * 8]);
    }
}

const LIMITS: StepLimits = StepLimits { rows: 45, sequences: 5, logits: 11, context: 300 };

/// From the smallest step to the largest, with experts, windows, an adapter and every kind of want.
#[test]
#[ignore = "needs the stand-in"]
fn run_steps_up_to_the_limits() {
    let kv = KvCapacity::new(LIMITS.context, KvType::F16, KvType::Q8_0);
    let mut rng = Rng::with_seed(1);
    let change = |matrix: &Tensor| {
        let shapes = [[2, matrix.columns()], [matrix.rows(), 2]];
        let [down, up] = shapes.map(|shape| random(&mut rng, DType::F16, shape));
        vec![LowRank { adapter: 0, down, up, scale: 1.0 }]
    };
    // No other value is as wide as the hidden one, so none lends it a larger buffer.
    let dense = TinyModel::random_with(Shape { hidden_width: 160, ..Shape::default() }, 1);
    let graph = match std::env::var_os("DENSE") {
        Some(_) => Model::open(dense.temp_gguf(Encoding::Q8_0)).unwrap().graph(),
        None => variant_decoder(&DTYPES),
    };
    let graph = graph.adapted(change).unwrap();
    let mut backend = Cuda::new(&[0], None).unwrap().load(&graph, kv, LIMITS).unwrap();
    step(backend.as_mut(), chunk(0, &[1], Want::Logits));
    let top = Want::Top(NonZeroUsize::new(VOCABULARY).unwrap());
    for (lengths, want) in [([9; 5], top), ([3, 2, 2, 2, 2], Want::Logits), ([3, 2, 2, 2, 2], top)]
    {
        let ending = |length| {
            let mut chunk = chunk(LIMITS.context - length, &vec![1; length], want);
            chunk.rows.iter_mut().filter(|_| length < 9).for_each(|row| row.want = Some(want));
            Chunk { adapters: AdapterScales::new(&[1.0]), ..chunk }
        };
        backend.submit(batch(lengths.map(ending))).unwrap();
        backend.wait(&mut Outputs::default()).unwrap();
    }
    let over = backend.submit(batch([chunk(0, &[1; 46], Want::Logits)])).unwrap_err();
    assert_eq!(over.to_string(), "invalid step: 46 rows are over the limit of 45");
}

/// For each step, whether it allocated, and how many graphs it launched.
fn steps_up_to_the_limits(variables: &[(&str, &str)]) -> Vec<(bool, usize)> {
    let steps = counts_of("traffic::run_steps_up_to_the_limits", variables);
    let allocations = ["device_allocations", "pinned_allocations"];
    steps.iter().map(|step| (allocations.iter().any(|&it| step[it] > 0), step["graphs"])).collect()
}

#[test]
fn no_step_allocates() {
    for variables in [&[][..], &[("DENSE", "1")]] {
        // The first step's counts include the load.
        let expected = [(true, 1), (false, 0), (false, 1), (false, 1)];
        assert_eq!(steps_up_to_the_limits(variables), expected);
    }
}

#[test]
fn a_step_whose_graph_found_no_room_is_launched_directly() {
    let found = steps_up_to_the_limits(&[("DENSE", "1"), ("STAND_IN_GRAPHS", "3")]);
    assert_eq!(found, [(true, 1), (false, 0), (false, 0), (false, 0)]);
}

#[test]
#[ignore = "make gpu-traffic"]
fn print_table_rows() {
    for model in std::env::var("MODELS").expect("MODELS names some files").split_whitespace() {
        let (counts, weights) = measure(model);
        let [moved, weights] = [counts["touched"], weights].map(|bytes| bytes as f64 / 1e6);
        let [graphs, kernels, up, down] =
            ["graphs", "kernels", "uploaded", "downloaded"].map(|it| counts[it]);
        let ratio = moved / weights;
        println!(
            "| {model} | {graphs} | {kernels} | {weights:.1} | {moved:.1} | {ratio:.3} | {up} | {down} |"
        );
    }
}
