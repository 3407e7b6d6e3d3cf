//! A mixture of experts. The rows that picked an expert are gathered, so that its weights are read
//! once in a step. A row takes its experts' outputs in the order of their indices, in any company.

use super::kernels::{Exponentiate, ScaleAdd};
use super::pool::Pool;
use super::products::{Finish, Products, Target};
use super::shared::scratch;
use super::simd::Cpu;
use super::weights::{Matrix, WeightsBuilder};
use penstock_backend::{Activation, Expert, Mixture};

/// A [`Mixture`] in the CPU's terms.
pub struct Experts {
    /// Gate, up and down.
    matrices: Vec<[Matrix; 3]>,
    activation: Activation,
    used: usize,
    renormalize: bool,
}

impl Experts {
    pub fn place<'a>(mixture: &'a Mixture, weights: &mut WeightsBuilder<'a>) -> Self {
        let Mixture { ref experts, activation, used, ref router } = *mixture;
        let renormalize = router.renormalize;
        let place = |Expert { gate, up, down, .. }: &'a Expert| {
            [gate.as_ref().unwrap_or_else(|| todo!()), up, down].map(|w| weights.place(w))
        };
        Self { matrices: experts.iter().map(place).collect(), activation, used, renormalize }
    }
}

/// A row that an expert works on, and the weight of its output there.
#[derive(Clone, Copy)]
struct Pick {
    expert: usize,
    row: usize,
    weight: f32,
}

pub struct Mixer {
    cpu: Cpu,
    /// In order of expert, then of row.
    picks: Vec<Pick>,
    inputs: Vec<f32>,
    hidden: Vec<f32>,
    outputs: Vec<f32>,
}

impl Mixer {
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, picks: Vec::new(), inputs: Vec::new(), hidden: Vec::new(), outputs: Vec::new() }
    }

    /// Picks each row's experts.
    pub fn route(&mut self, experts: &Experts, scores: &[f32]) {
        let count = experts.matrices.len();
        let (mut ranking, mut weights) = ((0..count).collect::<Vec<_>>(), vec![0.0; count]);
        self.picks.clear();
        for (row, scores) in scores.chunks_exact(count).enumerate() {
            let by_score = |&a: &usize, &b: &usize| scores[b].total_cmp(&scores[a]).then(a.cmp(&b));
            ranking.select_nth_unstable_by(experts.used - 1, by_score);
            let (picked, others) = ranking.split_at(experts.used);
            weights.copy_from_slice(scores);
            if experts.renormalize {
                for &expert in others {
                    weights[expert] = f32::NEG_INFINITY;
                }
            }
            let (_, sum) = self.cpu.run(Exponentiate(&mut weights));
            let pick = |&expert| Pick { expert, row, weight: weights[expert] / sum };
            self.picks.extend(picked.iter().map(pick));
        }
        self.picks.sort_unstable_by_key(|pick| (pick.expert, pick.row));
    }

    /// Adds the outputs of the experts that [`Self::route`] picked to `residual`.
    pub fn run(
        &mut self,
        pool: &mut Pool,
        products: &mut Products,
        experts: &Experts,
        input: &[f32],
        residual: &mut [f32],
    ) {
        let [gate, _, down] = &experts.matrices[0];
        let (input_width, hidden_width, width) = (gate.columns, gate.rows, down.rows);
        let jobs: Vec<_> = self.picks.chunk_by(|a, b| a.expert == b.expert).collect();
        // Experts with the same rows share one parallel loop, as all those of a lone stream do.
        let same_rows =
            |a: &&[Pick], b: &&[Pick]| a.iter().map(|p| p.row).eq(b.iter().map(|p| p.row));
        for jobs in jobs.chunk_by(same_rows) {
            let rows = jobs[0].len();
            self.inputs.clear();
            for pick in jobs[0] {
                self.inputs.extend_from_slice(&input[pick.row * input_width..][..input_width]);
            }
            let size = rows * hidden_width;
            let hidden = scratch(&mut self.hidden, jobs.len() * size);
            let targets = jobs.iter().zip(hidden.chunks_exact_mut(size)).map(|(picks, out)| {
                let [gate, up, _] = &experts.matrices[picks[0].expert];
                Target::new(gate, Finish::Gated(experts.activation, up), out)
            });
            products.run(pool, &self.inputs, &targets.collect::<Vec<_>>());

            for (picks, hidden) in jobs.iter().zip(hidden.chunks_exact(size)) {
                let [_, _, down] = &experts.matrices[picks[0].expert];
                let outputs = scratch(&mut self.outputs, rows * width);
                products.run(pool, hidden, &[Target::new(down, Finish::Store, outputs)]);
                for (pick, part) in picks.iter().zip(outputs.chunks_exact(width)) {
                    let total = &mut residual[pick.row * width..][..width];
                    self.cpu.run(ScaleAdd {
                        total,
                        total_scale: 1.0,
                        part,
                        part_scale: pick.weight,
                    });
                }
            }
        }
    }
}
