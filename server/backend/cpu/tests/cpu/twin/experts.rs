//! A mixture of experts.

use penstock_backend::graph::{ExpertGroups, Scoring};
use penstock_backend::{Expert, Mixture, Router, Tensor};

use super::functions::{activate, sigmoid};
use super::{Product, add, exp, sum_by_sixteen};

pub fn mix(
    product: Product,
    mixture: &Mixture,
    input: &[f32],
    scores: &[f32],
    mut sums: Vec<f32>,
) -> Vec<f32> {
    for (index, weight) in route(&mixture.router, mixture.used, scores) {
        let Expert { gate, up, down, biases } = &mixture.experts[index];
        let biased = |matrix: &Tensor, part: usize, input: &[f32]| match biases {
            Some(biases) => add(&product(matrix, input), &biases[part].to_f32()),
            None => product(matrix, input),
        };
        let ups = biased(up, 1, input);
        let hidden = match gate {
            Some(gate) => activate(mixture.activation, &biased(gate, 0, input), &ups),
            None => activate(mixture.activation, &ups, &vec![1.0; ups.len()]),
        };
        let output = biased(down, 2, &hidden);
        sums.iter_mut().zip(output).for_each(|(sum, x)| *sum = x.mul_add(weight, *sum));
    }
    sums
}

/// The picked experts in order, each with its weight.
fn route(router: &Router, used: usize, scores: &[f32]) -> Vec<(usize, f32)> {
    let (picked, weights, total) = match &router.scoring {
        Scoring::Softmax => {
            let picked = best(scores, used);
            let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let counts = |e| !router.renormalize || picked.contains(&e);
            let weight = |e| if counts(e) { exp(scores[e] - top) } else { 0.0 };
            let weights: Vec<f32> = (0..scores.len()).map(weight).collect();
            let total = sum_by_sixteen(&weights, |a, b| a + b);
            (picked, weights, total)
        }
        Scoring::Sigmoid { biases, groups } => {
            let weights: Vec<f32> = scores.iter().map(|&score| sigmoid(score)).collect();
            let mut ranks = add(&weights, biases);
            if let Some(groups) = groups {
                close_groups(*groups, &mut ranks);
            }
            let picked = best(&ranks, used);
            let sum = picked.iter().fold(0.0, |sum, &e| sum + weights[e]);
            (picked, weights, if router.renormalize { sum + 1e-20 } else { 1.0 })
        }
    };
    let scale = |e: usize| router.scales.as_ref().map_or(1.0, |scales| scales[e]);
    picked.into_iter().map(|e| (e, weights[e] / total * scale(e))).collect()
}

fn close_groups(ExpertGroups { count, used }: ExpertGroups, ranks: &mut [f32]) {
    let size = ranks.len() / count;
    let best_two = |group: &[f32]| best(group, 2).iter().map(|&e| group[e]).sum();
    let open = best(&ranks.chunks(size).map(best_two).collect::<Vec<f32>>(), used);
    for (group, ranks) in ranks.chunks_mut(size).enumerate() {
        if !open.contains(&group) {
            ranks.fill(f32::NEG_INFINITY);
        }
    }
}

fn best(ranks: &[f32], count: usize) -> Vec<usize> {
    let beats = |a: usize, b: usize| ranks[a] > ranks[b] || ranks[a] == ranks[b] && a < b;
    let all = 0..ranks.len();
    all.clone().filter(|&e| all.clone().filter(|&other| beats(other, e)).count() < count).collect()
}
