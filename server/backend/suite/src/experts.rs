//! The kinds of router and of expert, against the twin.

use penstock_backend::graph::{ExpertGroups, Scoring};
use penstock_backend::{Activation, DType, Expert, Mixture, Router};

use crate::Subject;
use crate::operations::check;
use crate::tables::Tables;

pub fn every_router_equals_the_twin(subject: &Subject) {
    let in_groups = |count, used| Some(ExpertGroups { count, used });
    // Scores and biases of size 0 make everything a tie.
    for (count, used, sigmoid, renormalize, has_scales, size) in [
        (5, 2, None, true, true, 3.0),
        (5, 2, Some(None), false, false, 3.0),
        (37, 4, Some(None), true, true, 3.0),
        (12, 3, Some(in_groups(4, 2)), true, true, 3.0),
        (70, 5, Some(in_groups(2, 1)), false, false, 3.0),
        (12, 3, Some(in_groups(6, 2)), true, false, 0.0),
    ] {
        let mut graph = Tables::new();
        let [sum, input] = [(); 2].map(|()| graph.input(7, 4.0));
        let scores = graph.input(count, size);
        // Some ranks are negative.
        let biases = graph.numbers(count, size / 10.0).iter().map(|bias| bias - 0.8).collect();
        let scoring =
            sigmoid.map_or(Scoring::Softmax, |groups| Scoring::Sigmoid { biases, groups });
        let router =
            Router { scoring, renormalize, scales: has_scales.then(|| graph.numbers(count, 3.0)) };
        let case = format!("{used} of {count} by {router:?}");
        let expert = |_| {
            let [gate, up] = [(); 2].map(|()| graph.weight(DType::F32, 5, 7));
            Expert::gated(gate, up, graph.weight(DType::F32, 7, 5))
        };
        let experts = (0..count).map(expert).collect();
        let mixture = Mixture { experts, activation: Activation::Silu, used, router };
        graph.scale(sum, 0.01).unwrap();
        graph.mix_onto(sum, input, scores, mixture).unwrap();
        check(subject, &graph.ending_in(sum), subject.tolerance.float, &case);
    }
}

pub fn experts_with_biases_or_no_gate_equal_the_twin(subject: &Subject) {
    for (dtype, [width, hidden, out]) in [(DType::F32, [20, 35, 261]), (DType::Q8_0, [64, 32, 33])]
    {
        for has_gate in [true, false] {
            let mut graph = Tables::new();
            let [input, scores] = [width, 3].map(|width| graph.input(width, 2.0));
            let expert = |_| Expert {
                gate: has_gate.then(|| graph.weight(dtype, hidden, width)),
                up: graph.weight(dtype, hidden, width),
                down: graph.weight(dtype, out, hidden),
                biases: has_gate
                    .then(|| [hidden, hidden, out].map(|it| graph.weight(DType::F32, 1, it))),
            };
            let experts = (0..3).map(expert).collect();
            let activation = if has_gate {
                Activation::ClampedSwiglu { limit: 0.7 }
            } else {
                Activation::ReluSquared
            };
            let mixture = Mixture { experts, activation, used: 2, router: Router::softmax(true) };
            let sum = graph.input(out, 0.01);
            graph.mix_onto(sum, input, scores, mixture).unwrap();
            let case = format!("{activation:?} in {dtype}");
            check(subject, &graph.ending_in(sum), subject.tolerance_in(dtype), &case);
        }
    }
}
