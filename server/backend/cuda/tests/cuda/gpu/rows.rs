//! Rows that are wider, or more, than the suite's twin has time for.

use fastrand::Rng;
use penstock_backend::graph::{ExpertGroups, Scoring};
use penstock_backend::{
    Activation, DType, Expert, Graph, GraphBuilder, KvType, Mixture, Router, Value,
};
use penstock_cpu::CpuOptions;
use penstock_suite::fixtures::{VOCABULARY, assert_same_bits, batch, chunk, random, tokens};
use penstock_suite::{Subject, assert_near};

use super::subject;

const WIDTH: usize = 64;

/// Its logits are a product in F16 of what `body` makes of a token's row.
fn graph_of(width: usize, body: impl FnOnce(&mut GraphBuilder, Value, &mut Rng) -> Value) -> Graph {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(1));
    let embedded = graph.embed(random(&mut rng, DType::F32, [VOCABULARY, width]));
    let made = body(&mut graph, embedded, &mut rng);
    let [logits] =
        graph.project(made, [random(&mut rng, DType::F16, [VOCABULARY, width])]).unwrap();
    let kept = graph.keep_output_rows(logits).unwrap();
    graph.finish(kept).unwrap()
}

/// A norm hands its output to the product in 16 bits, and writes no floats.
#[test]
#[ignore = "needs a driver"]
fn a_norm_of_a_long_row_or_of_each_head_equals_the_cpu() {
    for (width, head) in [(4224, 4224), (640, 320), (128, 32), (192, 3)] {
        let graph = graph_of(width, |graph, row, rng| {
            graph.rms_norm_heads(row, random(rng, DType::F32, [1, head]), 1e-5).unwrap()
        });
        let [found, expected] = [subject(), Subject::new(CpuOptions::default())]
            .map(|it| it.load(&graph, KvType::F16).in_one_chunk(&tokens(1, 11)));
        assert_near(&found, &expected, 2e-3, &format!("heads of {head} in {width}"));
    }
}

fn mix(graph: &mut GraphBuilder, row: Value, rng: &mut Rng) -> Value {
    let normed = graph.rms_norm(row, random(rng, DType::F32, [1, WIDTH]), 1e-5).unwrap();
    let [scores] = graph.project(normed, [random(rng, DType::F32, [3, WIDTH])]).unwrap();
    let expert = |_| {
        let [gate, up, down] = [(); 3].map(|()| random(rng, DType::Q4_0, [WIDTH; 2]));
        Expert::gated(gate, up, down)
    };
    let (experts, activation) = ((0..3).map(expert).collect(), Activation::Silu);
    let mixture = Mixture { experts, activation, used: 2, router: Router::softmax(true) };
    graph.mix_onto(row, normed, scores, mixture).unwrap();
    row
}

#[test]
#[ignore = "needs a driver"]
fn experts_can_be_left_with_no_row() {
    let (mut graph, mut rng) = (GraphBuilder::default(), Rng::with_seed(1));
    let embedded = graph.embed(random(&mut rng, DType::F32, [WIDTH; 2]));
    let kept = graph.keep_output_rows(embedded).unwrap();
    let mixed = mix(&mut graph, kept, &mut rng);
    let mut unwanted = chunk(0, &[1], &[0]);
    unwanted.rows[0].want = None;
    assert!(
        subject()
            .load(&graph.finish(mixed).unwrap(), KvType::F16)
            .run(batch([unwanted]))
            .is_empty()
    );
}

/// Several warps list each expert's items, which then fill more than one group.
#[test]
#[ignore = "needs a driver"]
fn a_row_among_hundreds_gets_from_its_experts_what_it_gets_alone() {
    let graph = graph_of(WIDTH, mix);
    let (tokens, mut model) = (tokens(1, 230), subject().load(&graph, KvType::F16));
    let together = model.in_one_chunk(&tokens);
    for at in (0..tokens.len()).step_by(23).chain([tokens.len() - 1]) {
        let alone = model.in_one_chunk(&tokens[at..=at]);
        assert_same_bits(&alone, &together[at..=at], &format!("row {at}"));
    }
}

/// More experts than a router has threads, as Nemotron has them.
#[test]
#[ignore = "needs a driver"]
fn twenty_two_of_512_experts_equal_the_cpu() {
    let graph = graph_of(8, |graph, row, rng| {
        let [scores] = graph.project(row, [random(rng, DType::F32, [512, 8])]).unwrap();
        let biases = random(rng, DType::F32, [1, 512]).to_f32().iter().map(|it| it / 8.0).collect();
        let scoring =
            Scoring::Sigmoid { biases, groups: Some(ExpertGroups { count: 256, used: 30 }) };
        let router = Router { scoring, renormalize: true, scales: Some(vec![50.0; 512]) };
        let [up, down] = [(); 2].map(|()| random(rng, DType::F16, [512 * 8, 8]));
        let expert = |at: usize| {
            let [up, down] = [&up, &down].map(|it| it.slice(8 * at..8 * at + 8));
            Expert { gate: None, up, down, biases: None }
        };
        let (experts, activation) = ((0..512).map(expert).collect(), Activation::ReluSquared);
        let out = graph.zeros(8);
        graph
            .mix_onto(out, row, scores, Mixture { experts, activation, used: 22, router })
            .unwrap();
        out
    });
    let [found, expected] = [subject(), Subject::new(CpuOptions::default())]
        .map(|it| it.load(&graph, KvType::F16).in_one_chunk(&tokens(1, 2)));
    assert_near(&found, &expected, 4e-3, "experts");
}

/// Each head's rows fill more than one group, in every kind of tile.
#[test]
#[ignore = "needs a driver"]
fn a_row_among_many_gets_from_its_heads_matrices_what_it_gets_alone() {
    let graph = graph_of(72, |graph, row, rng| {
        let weights = (0..3).map(|_| random(rng, DType::F16, [24, 24])).collect();
        graph.project_heads(row, weights).unwrap()
    });
    let (tokens, mut model) = (tokens(1, 131), subject().load(&graph, KvType::F16));
    let together = model.in_one_chunk(&tokens);
    let on_cpu =
        Subject::new(CpuOptions::default()).load(&graph, KvType::F16).in_one_chunk(&tokens);
    assert_near(&together, &on_cpu, 4e-3, "heads");
    for rows in [0..1, 60..77, 126..131] {
        assert_same_bits(&model.in_one_chunk(&tokens[rows.clone()]), &together[rows], "fewer");
    }
}
