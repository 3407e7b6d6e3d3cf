//! The speeds that the machine's two limits allow a model.

use std::num::NonZero;
use std::path::Path;

use anyhow::Result;
use penstock_backend::graph::{Expert, Op};
use penstock_backend::{Graph, Tensor};
use penstock_cpu::{CpuBackend, CpuOptions, Isa, Limits};
use penstock_model::Model;

use super::workload::Workload;

pub struct Bounds {
    limits: Limits,
    bytes_per_token: f64,
    multiply_adds_per_token: f64,
}

/// One measurement of a limit.
#[derive(Clone, Copy)]
pub struct Bound {
    /// Billions a second.
    pub limit: f64,
    pub unit: &'static str,
    pub tokens_per_second: f64,
}

fn of_experts(experts: &[Expert]) -> impl Iterator<Item = &Tensor> {
    experts.iter().flat_map(|expert| expert.gate.iter().chain([&expert.up, &expert.down]))
}

/// The matrices that one token meets. All of a layer's experts have one size.
fn matrices(op: &Op) -> Vec<&Tensor> {
    match op {
        Op::Project { products, .. } => products.iter().map(|(matrix, _)| matrix).collect(),
        Op::ProjectOnto { weight, .. } => vec![weight],
        Op::ProjectHeads { weights, .. } => weights.iter().collect(),
        Op::Gated { gate, up, .. } => vec![gate, up],
        Op::MixOnto { mixture, .. } => of_experts(&mixture.experts[..mixture.used]).collect(),
        _ => Vec::new(),
    }
}

/// A decoded token reads the weights but for the experts that it passes over, and its state.
fn bytes_per_token(graph: &Graph) -> usize {
    let passed_over = |op: &Op| match op {
        Op::MixOnto { mixture, .. } => {
            of_experts(&mixture.experts[mixture.used..]).map(Tensor::size).sum()
        }
        _ => 0,
    };
    CpuBackend::weight_bytes(graph) - graph.ops().iter().map(passed_over).sum::<usize>()
        + graph.state_bytes()
}

/// A prompt's tokens only look up the embedding, and only the last one meets the output.
fn multiply_adds_per_token(graph: &Graph) -> usize {
    let layers = &graph.ops()[..graph.layer_ends().last().copied().unwrap_or(0)];
    layers.iter().flat_map(matrices).map(|matrix| matrix.rows() * matrix.columns()).sum()
}

impl Bounds {
    pub fn new(model: &Path, threads: usize, isa: Option<Isa>) -> Result<Self> {
        let graph = Model::open(model)?.graph();
        let mut options = CpuOptions::default();
        (options.threads, options.isa) = (NonZero::new(threads), isa);
        Ok(Self {
            limits: Limits::new(options)?,
            bytes_per_token: bytes_per_token(&graph) as f64,
            multiply_adds_per_token: multiply_adds_per_token(&graph) as f64,
        })
    }

    /// The best of three tries at the limit that binds the workload, if one does.
    pub fn measure(&mut self, workload: Workload) -> Option<Bound> {
        let (measure, cost, unit): (fn(&mut Limits) -> f64, _, _) = match workload {
            Workload::Prefill => (
                Limits::multiply_adds_per_second,
                self.multiply_adds_per_token,
                "billion 8-bit multiply-adds a second",
            ),
            Workload::Decode => (Limits::bytes_read_per_second, self.bytes_per_token, "GB/s read"),
            _ => return None,
        };
        std::thread::sleep(super::PAUSE);
        let limit = (0..3).map(|_| measure(&mut self.limits)).fold(0.0, f64::max);
        Some(Bound { limit: limit / 1e9, unit, tokens_per_second: limit / cost })
    }
}

#[cfg(test)]
mod tests {
    use penstock_testkit::{Encoding, Recording};

    use super::*;

    #[test]
    fn a_token_pays_only_for_the_experts_that_it_uses() {
        let costs = |used: u32| {
            let mut gguf = Recording::named("qwen-3-moe").gguf(Encoding::Q8_0);
            gguf.set("qwen3moe.expert_used_count", used);
            let graph = Model::open(gguf.temp()).unwrap().graph();
            (multiply_adds_per_token(&graph), bytes_per_token(&graph))
        };
        let ((one, fewer_bytes), (eight, more_bytes)) = (costs(1), costs(8));
        // In two layers, of width 128.
        let (expert, attention, router) = (2 * 128 * 3 * 64, 2 * 128 * 18 * 128, 2 * 128 * 32);
        assert_eq!(one, attention + router + expert);
        assert_eq!(eight - one, 7 * expert);
        assert_eq!(more_bytes - fewer_bytes, 7 * expert / 32 * 34);
    }
}
