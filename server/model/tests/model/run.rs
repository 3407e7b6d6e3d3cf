//! Runs a graph on the CPU back end.

use std::num::NonZeroUsize;
use std::path::Path;

use penstock_backend::{
    AdapterScales, Backend, Batch, Chunk, Graph, Input, KvCapacity, KvType, Output, Outputs, Row,
    Want,
};
use penstock_cpu::{CpuBackend, CpuOptions, Isa};
use penstock_model::Model;

/// How the work is cut up, none of which may change a logit.
pub struct Schedule {
    pub isa: Isa,
    pub threads: usize,
    /// The sizes of the chunks, in turn.
    pub chunks: &'static [usize],
    /// Whether another sequence shares each step.
    pub in_company: bool,
    pub adapters: AdapterScales,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            isa: Isa::best(),
            threads: 1,
            chunks: &[usize::MAX],
            in_company: false,
            adapters: AdapterScales::default(),
        }
    }
}

/// The logits after each token.
pub fn logits(path: impl AsRef<Path>, tokens: &[u32]) -> Vec<Vec<f32>> {
    Schedule::default().run(&Model::open(path).unwrap().graph(), tokens)
}

impl Schedule {
    pub fn run(&self, graph: &Graph, tokens: &[u32]) -> Vec<Vec<f32>> {
        let kv = KvCapacity::new(2 * tokens.len() + 64, KvType::F32, KvType::F32);
        let blocks = kv.blocks as u32 / 2;
        let mut options = CpuOptions::default();
        (options.threads, options.isa) = (NonZeroUsize::new(self.threads), Some(self.isa));
        let mut backend = CpuBackend::load(graph, kv, options).unwrap();
        let (mut logits, mut outputs) = (Vec::new(), Outputs::default());
        let mut sizes = self.chunks.iter().cycle();
        while let (start, Some(&size)) = (logits.len(), sizes.next())
            && start < tokens.len()
        {
            let part = &tokens[start..][..size.min(tokens.len() - start)];
            let rows = |shift: u32, want| {
                part.iter().map(|id| Row { input: Input::Token(id >> shift), want }).collect()
            };
            let mut batch = Batch::default();
            if self.in_company {
                batch.chunks.push(Chunk::new(start, rows(1, None), (blocks..2 * blocks).collect()));
            }
            let own = Chunk::new(start, rows(0, Some(Want::Logits)), (0..blocks).collect());
            batch.chunks.push(Chunk { adapters: self.adapters.clone(), ..own });
            backend.submit(batch).unwrap();
            backend.wait(&mut outputs).unwrap();
            logits.extend((0..part.len()).map(|row| match outputs.get(row) {
                Some(Output::Logits(logits)) => logits.to_vec(),
                other => panic!("row {row} gave {other:?}"),
            }));
        }
        logits
    }
}
