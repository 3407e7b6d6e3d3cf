//! How one row of scores picks its experts, and weighs them.

use super::kernels::{Exponentiate, sigmoid};
use super::simd::Cpu;
use penstock_backend::Router;
use penstock_backend::graph::{ExpertGroups, Scoring};

/// A row that an expert works on, and the weight of its output there.
#[derive(Clone, Copy, Default)]
pub struct Pick {
    pub expert: usize,
    pub row: usize,
    pub weight: f32,
}

/// What one thread needs while it routes a row.
#[derive(Clone, Default)]
pub struct Routing {
    /// The experts in the running, and at last those that are picked.
    experts: Vec<usize>,
    weights: Vec<f32>,
    ranks: Vec<f32>,
    groups: Vec<usize>,
    group_ranks: Vec<f32>,
}

impl Routing {
    /// Fills `picks`, which has room for as many experts as a row uses.
    pub fn run(
        &mut self,
        cpu: Cpu,
        router: &Router,
        row: usize,
        scores: &[f32],
        picks: &mut [Pick],
    ) {
        refill(&mut self.experts, 0..scores.len());
        let sum = match &router.scoring {
            Scoring::Softmax => {
                keep_best(&mut self.experts, scores, picks.len());
                refill(&mut self.weights, scores.iter().copied());
                if router.renormalize {
                    self.weights.fill(f32::NEG_INFINITY);
                    for &expert in &self.experts {
                        self.weights[expert] = scores[expert];
                    }
                }
                cpu.run(Exponentiate(&mut self.weights)).1
            }
            Scoring::Sigmoid { biases, groups } => {
                refill(&mut self.weights, scores.iter().map(|&score| sigmoid(score)));
                refill(&mut self.ranks, self.weights.iter().zip(biases).map(|(a, b)| a + b));
                if let Some(groups) = groups {
                    self.keep_best_groups(*groups);
                }
                keep_best(&mut self.experts, &self.ranks, picks.len());
                let sum: f32 = self.experts.iter().map(|&expert| self.weights[expert]).sum();
                if router.renormalize { sum + 1e-20 } else { 1.0 }
            }
        };
        for (pick, &expert) in picks.iter_mut().zip(&self.experts) {
            let scale = router.scales.as_ref().map_or(1.0, |scales| scales[expert]);
            *pick = Pick { expert, row, weight: self.weights[expert] / sum * scale };
        }
    }

    fn keep_best_groups(&mut self, ExpertGroups { count, used }: ExpertGroups) {
        let size = self.ranks.len() / count;
        let best_two = |ranks: &[f32]| {
            let add =
                |[first, second]: [f32; 2], &x: &f32| [first.max(x), second.max(first.min(x))];
            let [first, second] = ranks.iter().fold([f32::NEG_INFINITY; 2], add);
            first + second
        };
        refill(&mut self.group_ranks, self.ranks.chunks_exact(size).map(best_two));
        refill(&mut self.groups, 0..count);
        keep_best(&mut self.groups, &self.group_ranks, used);
        let experts = self.groups.iter().flat_map(|group| group * size..(group + 1) * size);
        refill(&mut self.experts, experts);
    }
}

/// Leaves the `count` indices that rank highest, in ascending order. The lower wins a tie.
fn keep_best(indices: &mut Vec<usize>, ranks: &[f32], count: usize) {
    let by_rank = |&a: &usize, &b: &usize| ranks[b].total_cmp(&ranks[a]).then(a.cmp(&b));
    indices.select_nth_unstable_by(count - 1, by_rank);
    indices.truncate(count);
    indices.sort_unstable();
}

fn refill<T>(list: &mut Vec<T>, items: impl Iterator<Item = T>) {
    list.clear();
    list.extend(items);
}
