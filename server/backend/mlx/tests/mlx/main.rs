//! The suite that every device must pass, and what it leaves open on MLX.

use std::sync::Arc;

use fastrand::Rng;
use half::{bf16, f16};
use penstock_backend::tensor::Encoding;
use penstock_backend::{
    Activation, Batch, Chunk, DType, Expert, Graph, GraphBuilder, Input, KvCapacity, KvType,
    Mixture, Output, Outputs, Router, Row, StepLimits, Tensor, Want,
};
use penstock_model::Model;
use penstock_suite::{Subject, Tolerance};
use penstock_testkit::Recording;

fn subject() -> Subject {
    Subject {
        device: penstock_mlx::open().unwrap().0,
        kv_types: vec![KvType::F32, KvType::F16],
        tolerance: Tolerance { float: 1e-4, quantized: 1e-3, compounded: 3e-2, narrowed: 0.0 },
        product,
        loss: |dtype| match dtype {
            DType::F16 => 2e-3,
            DType::BF16 | DType::Q2_K | DType::Q3_K | DType::Q6_K => 2e-2,
            _ => 0.0,
        },
    }
}

/// Inputs and outputs are F32, but beside 16-bit weights.
fn product(weight: &Tensor, input: &[f32]) -> Vec<f32> {
    let round = |x: f32| match weight.dtype() {
        DType::F16 => f16::from_f32(x).to_f32(),
        DType::BF16 => bf16::from_f32(x).to_f32(),
        _ => x,
    };
    let input: Vec<f32> = input.iter().copied().map(round).collect();
    let output = |row: &[f32]| round(row.iter().zip(&input).map(|(a, b)| a * b).sum());
    weight.to_f32().chunks(input.len()).map(output).collect()
}

penstock_suite::basic_suite!(subject());

/// The logits after each token, from chunks of `sizes` in turn, in blocks that run backwards.
fn logits(graph: &Graph, tokens: &[u32], sizes: &[usize]) -> Vec<Vec<f32>> {
    let kv = KvCapacity::new(tokens.len(), KvType::F32, KvType::F32);
    let mut backend =
        subject().device.load(graph, kv, StepLimits::new(tokens.len(), tokens.len())).unwrap();
    let (mut logits, mut outputs) = (Vec::new(), Outputs::default());
    for &size in sizes.iter().cycle() {
        let (start, mut batch) = (logits.len(), Batch::default());
        if start == tokens.len() {
            break;
        }
        let row = |&id| Row { input: Input::Token(id), want: Some(Want::Logits) };
        let rows = tokens[start..].iter().take(size).map(row).collect();
        batch.chunks.push(Chunk::new(start, rows, (0..kv.blocks as u32).rev().collect()));
        backend.submit(batch).unwrap();
        backend.wait(&mut outputs).unwrap();
        logits.extend((0..).map_while(|row| match outputs.get(row) {
            Some(Output::Logits(row)) => Some(row.to_vec()),
            _ => None,
        }));
    }
    logits
}

/// By the start of a recording's name.
const REFUSED: [(&str, &str); 12] = [
    ("deepseek", "latent attention"),
    ("gemma-2", "soft cap"),
    ("gemma-4-e2b", "share keys"),
    ("gemma-4-moe", "after the experts"),
    ("glm-4", "sigmoid router"),
    ("gpt-oss", "sinks"),
    ("granite-4-moe", "recurrent"),
    ("granite-4.", "recurrent"),
    ("kimi", "latent attention"),
    ("lfm", "recurrent"),
    ("nemotron", "recurrent"),
    ("qwen-3.5", "recurrent"),
];

#[test]
fn every_recording_matches_transformers_past_its_window_or_is_refused_by_name() {
    for (name, recording) in Recording::all().iter().filter(|(_, it)| it.flags.is_empty()) {
        let graph = Model::open(recording.folder().temp()).unwrap().graph_for(recording.context);
        if let Some((_, cause)) =
            REFUSED.iter().find(|(start, _)| format!("{name}.").starts_with(start))
        {
            let kv = KvCapacity::new(32, KvType::F32, KvType::F32);
            let refusal = subject().device.load(&graph, kv, StepLimits::new(1, 1)).err();
            let refusal = refusal.expect(name).to_string();
            assert!(refusal.contains(cause) && refusal.contains("on MLX"), "{name}: {refusal}");
            continue;
        }
        let all = logits(&graph, &recording.tokens, &[100, 1, 7]);
        let found: Vec<_> = recording.positions.iter().map(|&at| all[at].clone()).collect();
        let [distance, _] = recording.distances(&found);
        println!("{name}: {distance:.5}");
        assert!(distance < 0.001, "{name}: {distance}");
    }
}

#[test]
fn quantized_experts_give_what_their_values_give() {
    const WIDTH: usize = 64;
    let tensor = |dtype, rows, bytes: Vec<u8>| {
        Tensor::new("weight", dtype, [rows, WIDTH], Arc::new(bytes), 0).unwrap()
    };
    let floats = |values: Vec<f32>| {
        let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
        tensor(DType::F32, values.len() / WIDTH, bytes)
    };
    let [quantized, decoded] = [false, true].map(|is_decoded| {
        let mut rng = Rng::with_seed(1);
        let mut values = |rows| (0..rows * WIDTH).map(|_| rng.f32() - 0.5).collect::<Vec<_>>();
        let mut graph = GraphBuilder::default();
        let [stream, input] = [(); 2].map(|()| graph.embed(floats(values(WIDTH))));
        let [scores] = graph.project(input, [floats(values(5))]).unwrap();
        let mut matrix = |encoding: Encoding| {
            let mut bytes = Vec::new();
            encoding.encode(&values(WIDTH), &mut bytes);
            let matrix = tensor(encoding.dtype(), WIDTH, bytes);
            if is_decoded { floats(matrix.to_f32()) } else { matrix }
        };
        let experts = (0..5).map(|_| {
            let [gate, up, down] =
                [Encoding::Q4_0, Encoding::Q4_0, Encoding::Q8_0].map(&mut matrix);
            Expert::gated(gate, up, down)
        });
        let (experts, activation) = (experts.collect(), Activation::Silu);
        let mixture = Mixture { experts, activation, used: 2, router: Router::softmax(true) };
        graph.mix_onto(stream, input, scores, mixture).unwrap();
        let kept = graph.keep_output_rows(stream).unwrap();
        // The picks of the last chunk alone are many enough to be sorted.
        logits(&graph.finish(kept).unwrap(), &(0..60).collect::<Vec<_>>(), &[1, 9, 50]).concat()
    });
    assert_eq!(quantized.len(), 60 * WIDTH);
    assert!(quantized.iter().zip(&decoded).all(|(a, b)| (a - b).abs() < 1e-4));
}
