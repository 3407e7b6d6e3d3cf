//! What the builder refuses, so that no back end has to.

use std::num::NonZeroUsize;

use penstock_backend::graph::{
    Convolution, ExpertGroups, Function, Merging, Scan, ScanRule, Scoring, TwoWayAttention,
};
use penstock_backend::{
    Activation, Attention, Error, Expert, GraphBuilder, Mixture, Rope, RopePairs, Router, Tensor,
};

fn ones(rows: usize, columns: usize) -> Tensor {
    Tensor::from_f32("weight", columns, &vec![1.0; rows * columns]).unwrap()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, cause: &str) {
    let error = result.err().expect("a refusal").to_string();
    assert!(error.contains(cause), "{error}, not {cause}");
}

#[test]
fn operations_within_a_row_need_widths_that_fit() {
    let mut graph = GraphBuilder::default();
    let [six, four] = [6, 4].map(|width| graph.zeros(width));
    assert_refused(graph.multiply(six, ones(1, 4)), "needs 1 x 6");
    assert_refused(graph.gate(Activation::Silu, six, four), "of width 6");
    assert_refused(graph.gate(Activation::Silu, six, six), "another value");
    assert_refused(graph.weigh(six, four), "of width 1");
    assert_refused(graph.gather(&[], 1), "needs a part");
    for (heads, range) in [(0, 0..1), (4, 0..1), (2, 1..4), (2, 1..1)] {
        assert_refused(graph.gather(&[(six, range)], heads), "numbers have no");
    }
    assert_refused(graph.project_heads(six, vec![]), "0 matrices do not divide 6");
    assert_refused(graph.project_heads(six, vec![ones(2, 3), ones(1, 3)]), "needs 2 x 3");
}

#[test]
fn a_convolution_and_a_scan_need_inputs_that_fit_and_every_row() {
    let mut graph = GraphBuilder::default();
    let [key, value, step] = [6, 8, 4].map(|width| graph.zeros(width));
    let filter = |weight, bias| Convolution { weight, bias, silu: false };
    assert_refused(graph.convolve(key, filter(ones(6, 1), None)), "two taps");
    assert_refused(graph.convolve(key, filter(ones(5, 3), None)), "6 channels");
    assert_refused(graph.convolve(key, filter(ones(6, 3), Some(ones(1, 5)))), "needs 1 x 6");

    let (rates, rule) = (vec![-1.0; 4], ScanRule::Delta { strength: step });
    let good =
        Scan { heads: 4, key_heads: 2, is_tiled: false, key_size: 3, value_size: 2, rates, rule };
    let mamba = |skips, step_limits| ScanRule::Mamba { skips: vec![1.0; skips], step_limits };
    let mut scan = |shape| graph.scan([key, key, value], step, shape);
    scan(good.clone()).unwrap();
    for shape in [
        Scan { key_heads: 3, key_size: 2, ..good.clone() },
        Scan { key_heads: 0, ..good.clone() },
        Scan { key_size: usize::MAX, ..good.clone() },
        Scan { value_size: 3, ..good.clone() },
        Scan { rates: vec![-1.0], ..good.clone() },
        Scan { rule: ScanRule::Delta { strength: key }, ..good.clone() },
        Scan { rule: mamba(3, [0.0, 1.0]), ..good.clone() },
    ] {
        assert_refused(scan(shape), "do not fit");
    }
    for limits in [[1.0, 0.0], [0.0, f32::NAN]] {
        assert_refused(scan(Scan { rule: mamba(4, limits), ..good.clone() }), "no step is from");
    }

    let kept = graph.keep_output_rows(key).unwrap();
    assert_refused(graph.convolve(kept, filter(ones(6, 3), None)), "needs every row");
    assert_refused(graph.scan([kept, kept, value], step, good), "needs every row");
}

#[test]
fn attention_needs_a_cache_that_fits() {
    let mut graph = GraphBuilder::default();
    let [query, key] = [16, 8].map(|width| graph.zeros(width));
    let plain = || Attention::new(2, 1, 8, Rope::new(RopePairs::Halves, 4, 100.0));
    let narrow = |value_size| Attention { value_size, ..plain() };
    assert_refused(graph.attend([query, key, key], narrow(4)), "differ in size");
    assert_refused(graph.attend_latent([query, key], narrow(5)), "the value would turn");
    assert_refused(graph.attend_latent([query, query], narrow(4)), "the key has width 16");
    let sinks = Some(vec![0.0]);
    assert_refused(graph.attend([query, key, key], Attention { sinks, ..plain() }), "a sink");

    graph.attend([query, key, key], plain()).unwrap();
    graph.attend_shared(query, 0, plain()).unwrap();
    assert_refused(graph.attend_shared(query, 1, plain()), "layer 1 of the cache");
    let window = NonZeroUsize::new(3);
    assert_refused(graph.attend_shared(query, 0, Attention { window, ..plain() }), "another shape");
}

#[test]
fn a_mixture_needs_a_router_that_can_pick_and_experts_that_are_alike() {
    let mut graph = GraphBuilder::default();
    let [sum, input, scores] = [2, 2, 6].map(|width| graph.zeros(width));
    let gated = Expert::gated(ones(3, 2), ones(3, 2), ones(2, 3));
    let mut mix = |experts, activation, router| {
        graph.mix_onto(sum, input, scores, Mixture { experts, activation, used: 3, router })
    };
    let sigmoid = |biases, count, used| Router {
        scoring: Scoring::Sigmoid {
            biases: vec![0.0; biases],
            groups: Some(ExpertGroups { count, used }),
        },
        ..Router::softmax(true)
    };
    mix(vec![gated.clone(); 6], Activation::Silu, sigmoid(6, 3, 2)).unwrap();
    let scaled = Router { scales: Some(vec![1.0; 5]), ..Router::softmax(true) };
    let routers = [(5, 3, 2), (6, 3, 1), (6, 3, 4), (6, 4, 4), (6, 6, 3), (6, 0, 0)];
    for router in routers.map(|it| sigmoid(it.0, it.1, it.2)).into_iter().chain([scaled]) {
        assert_refused(mix(vec![gated.clone(); 6], Activation::Silu, router), "cannot pick 3 of 6");
    }

    let plain = Expert { gate: None, ..gated.clone() };
    let biased = |expert: &Expert, last| Expert {
        biases: Some([3, 3, last].map(|it| ones(1, it))),
        ..expert.clone()
    };
    let clamped = Activation::ClampedSwiglu { limit: 7.0 };
    for (first, others, activation, cause) in [
        (gated.clone(), plain.clone(), Activation::Silu, "differ in their parts"),
        (biased(&plain, 2), biased(&plain, 2), Activation::Silu, "biases and no gate"),
        (biased(&gated, 2), biased(&gated, 3), Activation::Silu, "needs 1 x 2"),
        (plain.clone(), plain, clamped, "need a gate"),
    ] {
        let experts = [vec![first], vec![others; 5]].concat();
        assert_refused(mix(experts, activation, Router::softmax(true)), cause);
    }
}

#[test]
fn a_rotation_needs_one_of_three_axes_for_each_pair() {
    let mut graph = GraphBuilder::default();
    let inputs = [4; 3].map(|width| graph.zeros(width));
    for (axes, fits) in [(vec![2, 1], true), (vec![1], false), (vec![0, 3], false)] {
        let rope = Rope { axes, ..Rope::new(RopePairs::Halves, 4, 10.0) };
        let two_way = TwoWayAttention { rope: rope.clone(), ..TwoWayAttention::new(1, 4) };
        assert_eq!(graph.attend_both_ways(inputs, two_way).is_ok(), fits);
        assert_eq!(graph.attend(inputs, Attention::new(1, 1, 4, rope)).is_ok(), fits);
    }
}

#[test]
fn a_clamp_needs_bounds_in_order() {
    let mut graph = GraphBuilder::default();
    let value = graph.zeros(1);
    for (min, max) in [(1.0, -1.0), (f32::NAN, 1.0), (0.0, f32::NAN)] {
        assert_refused(graph.apply(value, Function::Clamp { min, max }), "no number lies");
    }
}

#[test]
fn towers_and_decoders_refuse_each_others_operations() {
    let fed = || {
        let mut graph = GraphBuilder::default();
        let value = graph.feed(0, 4).unwrap();
        (graph, value)
    };
    let (mut graph, value) = fed();
    graph.take_embeddings(value).unwrap();
    assert_refused(graph.finish_tower(value), "may not hold its operation 1");
    let (mut graph, value) = fed();
    let shape = TwoWayAttention { reach: Some(1), ..TwoWayAttention::new(1, 4) };
    let attended = graph.attend_both_ways([value; 3], shape).unwrap();
    assert_refused(graph.finish_tower(attended), "may not hold its operation 1");
    let (mut graph, value) = fed();
    assert_refused(graph.merge(value, NonZeroUsize::MAX, Merging::Join), "cannot join");
    let merged = graph.merge(value, NonZeroUsize::MIN, Merging::Mean).unwrap();
    assert_refused(graph.finish(merged), "for a tower alone");
}

#[test]
fn a_towers_work_counts_each_operation_for_the_rows_that_it_has() {
    let mut graph = GraphBuilder::default();
    let pixels = graph.feed(0, 3).unwrap();
    let inputs = graph.project(pixels, [4, 4, 4].map(|rows| ones(rows, 3))).unwrap();
    let attended = graph.attend_both_ways(inputs, TwoWayAttention::new(2, 2)).unwrap();
    let joined = graph.merge(attended, NonZeroUsize::new(2).unwrap(), Merging::Join).unwrap();
    let embeddings = graph.gated(joined, Activation::Silu, ones(7, 8), ones(7, 8)).unwrap();
    let work: Vec<_> = graph.finish_tower(embeddings).unwrap().work_by_op(10).collect();
    assert_eq!(work, [10 * 3, 10 * 3 * 12, 10 * 2 * 4 * 10, 5 * 8, 5 * 2 * 7 * 8]);
}
