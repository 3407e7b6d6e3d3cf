//! What one decoded token costs, as the stand-in counts it.

use std::collections::HashMap;
use std::num::NonZeroUsize;

use penstock_backend::graph::Op;
use penstock_backend::{Device, Graph, KvCapacity, KvType, StepLimits, Want};
use penstock_cuda::Cuda;
use penstock_model::Model;
use penstock_testkit::{Encoding, Shape, TinyModel};

use crate::support::{chunk, import, prepared, run_ignored, step};

const CONTEXT: usize = 128;

/// The size, in the file, of the matrices that a token is multiplied by.
fn weight_bytes(graph: &Graph) -> usize {
    let size = |op: &Op| match op {
        Op::Project { products, .. } => products.iter().map(|(weight, _)| weight.size()).sum(),
        Op::ProjectOnto { weight, .. } => weight.size(),
        Op::Gated { gate, up, .. } => gate.size() + up.size(),
        Op::MixOnto { mixture, .. } => mixture.experts[..mixture.used]
            .iter()
            .map(|it| it.gate.size() + it.up.size() + it.down.size())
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
    let token = chunk(CONTEXT - 1, &[1], Want::Top(NonZeroUsize::new(40).unwrap()));
    let past = vec![0; token.start * backend.info().kv_bytes_per_token];
    import(backend.as_mut(), past);
    step(backend.as_mut(), token);
}

/// Launches, bytes of device memory, bytes to the device and from it, and the weights' bytes.
fn measure(model: &str) -> [usize; 5] {
    let file = tempfile::NamedTempFile::new().unwrap();
    let variables = [
        ("LD_LIBRARY_PATH", &prepared("stand-in.sh", &["counting"])[..]),
        ("STAND_IN_GPUS", "100000"),
        ("STAND_IN_TRAFFIC", file.path().to_str().unwrap()),
        ("MODEL", model),
    ];
    run_ignored("traffic::decode_one_token", &variables);
    let lines = std::fs::read_to_string(file).unwrap();
    let pairs = lines.lines().last().unwrap().split(' ').map(|pair| pair.split_once('=').unwrap());
    let counts: HashMap<&str, usize> =
        pairs.map(|(name, count)| (name, count.parse().unwrap())).collect();
    let weights = weight_bytes(&Model::open(model).unwrap().graph());
    [counts["kernels"], counts["touched"], counts["uploaded"], counts["downloaded"], weights]
}

#[test]
fn a_token_reads_each_weight_once_and_sends_back_only_its_top() {
    let shape =
        Shape { width: 512, hidden_width: 1536, heads: 8, head_size: 64, ..Shape::default() };
    let model = TinyModel::random_with(shape, 1).temp_gguf(Encoding::Q4_0);
    let [launches, moved, _, from_device, weights] = measure(model.path().to_str().unwrap());
    assert!((weights..weights * 115 / 100).contains(&moved), "{moved} bytes for {weights}");
    assert_eq!((launches, from_device), (10 * shape.layers + 8, 40 * 8));
}

#[test]
#[ignore = "make gpu-traffic"]
fn print_table_rows() {
    for model in std::env::var("MODELS").expect("MODELS names some files").split_whitespace() {
        let [launches, moved, to_device, from_device, weights] = measure(model);
        let [moved, weights] = [moved, weights].map(|bytes| bytes as f64 / 1e6);
        let ratio = moved / weights;
        println!(
            "| {model} | {launches} | {weights:.1} | {moved:.1} | {ratio:.3} | {to_device} | {from_device} |"
        );
    }
}
