//! The speeds that the machine's two limits allow a model.

use std::num::NonZero;
use std::path::Path;

use anyhow::Result;
use penstock_backend::{Tensor, graph::Op};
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

fn matrices(op: &Op) -> Vec<&Tensor> {
    match op {
        Op::Project { products, .. } => products.iter().map(|(matrix, _)| matrix).collect(),
        Op::ProjectOnto { weight, .. } => vec![weight],
        Op::Gated { gate, up, .. } => vec![gate, up],
        _ => Vec::new(),
    }
}

impl Bounds {
    /// The costs are those of a model without experts.
    pub fn new(model: &Path, threads: usize, isa: Option<Isa>) -> Result<Self> {
        let model = Model::open(model)?;
        let (graph, info) = (model.graph(), model.info());
        let mut options = CpuOptions::default();
        (options.threads, options.isa) = (NonZero::new(threads), isa);
        // A prompt's tokens only look up the embedding, and only the last one meets the output.
        let multiplied: usize =
            graph.ops().iter().flat_map(matrices).map(|it| it.rows() * it.columns()).sum();
        let output = info.vocabulary_size * info.embedding_width;
        Ok(Self {
            limits: Limits::new(options)?,
            bytes_per_token: CpuBackend::weight_bytes(&graph) as f64,
            multiply_adds_per_token: (multiplied - output) as f64,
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
