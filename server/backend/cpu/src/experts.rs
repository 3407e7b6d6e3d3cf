//! A mixture of experts. The rows that picked an expert are gathered, so that its weights are read
//! once in a step. A row takes its experts' outputs in the order of their indices, in any company.
//!
//! Experts run in waves. A wave is one parallel loop over all its gate and up matrices, one over
//! its down matrices, and one that adds up the outputs. A lone row has a single wave.

use super::inputs::{Form, Input, Quantizer, Rows};
use super::kernels::ScaleAdd;
use super::memory::Floats;
use super::pool::Pool;
use super::products::{Finish, Products, Target};
use super::routing::{Pick, Routing};
use super::shared::SharedSlice;
use super::simd::Cpu;
use super::weights::{Matrix, WeightsBuilder};
use penstock_backend::{Activation, Mixture, Router, Tensor};

/// A wave ends with the expert that brings it to so many picks, which bounds its buffers.
const WAVE_PICKS: usize = 192;
/// Columns of the residual in a task, when a wave's outputs are added to it.
const STRIP: usize = 256;

struct Expert {
    gate: Option<Matrix>,
    up: Matrix,
    down: Matrix,
    /// Empty where there are none.
    biases: [Vec<f32>; 3],
}

/// A [`Mixture`] in the CPU's terms.
pub struct Experts {
    all: Vec<Expert>,
    activation: Activation,
    used: usize,
    router: Router,
    quantizes_input: bool,
}

impl Experts {
    pub fn place<'a>(mixture: &'a Mixture, weights: &mut WeightsBuilder<'a>) -> Self {
        let place = |expert: &'a penstock_backend::Expert| Expert {
            gate: expert.gate.as_ref().map(|gate| weights.place(gate)),
            up: weights.place(&expert.up),
            down: weights.place(&expert.down),
            biases: expert
                .biases
                .as_ref()
                .map(|all| all.each_ref().map(Tensor::to_f32))
                .unwrap_or_default(),
        };
        let all: Vec<_> = mixture.experts.iter().map(place).collect();
        let quantizes_input = all
            .iter()
            .flat_map(|it| it.gate.iter().chain([&it.up]))
            .any(|it| it.form() == Form::Quantized);
        let Mixture { activation, used, ref router, .. } = *mixture;
        Self { all, activation, used, router: router.clone(), quantizes_input }
    }
}

pub struct Mixer {
    cpu: Cpu,
    routing: Vec<Routing>,
    /// In order of expert, then of row.
    picks: Vec<Pick>,
    quantizer: Quantizer,
    wave: Wave,
}

/// Each buffer has one row for each pick of the wave.
#[derive(Default)]
struct Wave {
    rows: Vec<usize>,
    hidden: Floats,
    outputs: Floats,
}

impl Mixer {
    pub fn new(cpu: Cpu, threads: usize) -> Self {
        let (routing, quantizer) = (vec![Routing::default(); threads], Quantizer::new(cpu));
        Self { cpu, routing, picks: Vec::new(), quantizer, wave: Wave::default() }
    }

    /// Picks each row's experts.
    pub fn route(&mut self, pool: &mut Pool, experts: &Experts, scores: &[f32]) {
        let (cpu, count, used) = (self.cpu, experts.all.len(), experts.used);
        self.picks.resize(scores.len() / count * used, Pick::default());
        let picks = SharedSlice::new(&mut self.picks);
        pool.each_with(scores.len() / count, &mut self.routing, |routing, row| {
            // SAFETY: each task has a row of its own.
            let picks = unsafe { picks.part(row * used, used) };
            routing.run(cpu, &experts.router, row, &scores[row * count..][..count], picks);
        });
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
        let Expert { up, down, .. } = &experts.all[0];
        let wants = |form| form == Form::Quantized && experts.quantizes_input;
        let input = self.quantizer.prepare(pool, input, up.columns, wants);
        let (cpu, width, residual) = (self.cpu, down.rows, SharedSlice::new(residual));
        let mut rest = &self.picks[..];
        while let Some(last) = rest.get(WAVE_PICKS - 1).or(rest.last()) {
            let picks;
            (picks, rest) = rest.split_at(rest.partition_point(|pick| pick.expert <= last.expert));
            let outputs = self.wave.run(pool, products, experts, &input, picks);
            // A lone row's sums take less time than a parallel loop takes to start.
            let strip = if input.rows() == 1 { width } else { STRIP };
            pool.each(width.div_ceil(strip), |task| {
                let (first, count) = (task * strip, strip.min(width - task * strip));
                for (pick, output) in picks.iter().zip(outputs.chunks_exact(width)) {
                    // SAFETY: each task has columns of its own.
                    let total = unsafe { residual.part(pick.row * width + first, count) };
                    let (part, part_scale) = (&output[first..], pick.weight);
                    cpu.run(ScaleAdd { total, total_scale: 1.0, part, part_scale });
                }
            });
        }
    }
}

/// The most floats that a wave holds in a step of `rows` rows, all of which may pick its last expert.
pub fn wave_size(mixture: &Mixture, rows: usize) -> usize {
    let picks = rows.saturating_add(WAVE_PICKS).min(rows.saturating_mul(mixture.used));
    let down = &mixture.experts[0].down;
    picks.saturating_mul(down.rows() + down.columns())
}

impl Wave {
    /// The output for each of `picks`.
    fn run(
        &mut self,
        pool: &mut Pool,
        products: &mut Products,
        experts: &Experts,
        input: &Input,
        picks: &[Pick],
    ) -> &[f32] {
        let Matrix { rows: width, columns: hidden_width, .. } = experts.all[0].down;
        self.rows.clear();
        self.rows.extend(picks.iter().map(|pick| pick.row));
        // Each expert, with its range of the picks.
        let jobs = || {
            picks.chunk_by(|a, b| a.expert == b.expert).scan(0, |end, picks| {
                *end += picks.len();
                Some((&experts.all[picks[0].expert], *end - picks.len()..*end))
            })
        };

        let hidden = self.hidden.first(picks.len() * hidden_width);
        let mut rest = &mut *hidden;
        let targets = jobs().map(|(Expert { gate, up, biases, .. }, range)| {
            let out =
                rest.split_off_mut(..range.len() * hidden_width).expect("a row for each pick");
            let target = match gate {
                Some(gate) => Target::new(gate, Finish::Gated(experts.activation, up), out),
                None => Target::new(up, Finish::Activated(experts.activation), out),
            };
            target.reading(Rows::Listed(&self.rows[range])).with_biases([&biases[0], &biases[1]])
        });
        products.multiply(pool, input, &targets.collect::<Vec<_>>());

        let outputs = self.outputs.first(picks.len() * width);
        let mut rest = &mut *outputs;
        let targets = jobs().map(|(Expert { down, biases, .. }, range)| {
            let out = rest.split_off_mut(..range.len() * width).expect("a row for each pick");
            let rows = Rows::Every { first: range.start, step: 1 };
            Target::new(down, Finish::Store, out).reading(rows).with_biases([&biases[2], &[]])
        });
        products.run(pool, hidden, &targets.collect::<Vec<_>>());
        outputs
    }
}
