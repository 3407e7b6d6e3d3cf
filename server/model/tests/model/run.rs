//! Runs a graph on the CPU back end.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use penstock_backend::{
    AdapterScales, Backend, Batch, Chunk, Embeddings, Graph, Input, KV_BLOCK_TOKENS, KvCapacity,
    KvType, Output, Outputs, Place, Row, StateSave, Want,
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
    /// Whether windowed layers have a pool of their own, whose blocks are used again and again.
    pub window_pool: bool,
    pub adapters: AdapterScales,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            isa: Isa::best(),
            threads: 1,
            chunks: &[usize::MAX],
            in_company: false,
            window_pool: false,
            adapters: AdapterScales::default(),
        }
    }
}

/// What pictures add to a prompt's tokens.
#[derive(Default)]
pub struct Pictures {
    /// Each tile's rows among the tokens, and its embeddings.
    pub tiles: Vec<(Range<usize>, Arc<[f32]>)>,
    /// For each token, or else empty.
    pub places: Vec<Place>,
}

impl Pictures {
    /// Those of a chunk of these tokens.
    fn embeddings(&self, span: &Range<usize>) -> Vec<Embeddings> {
        let within = |(rows, numbers): &(Range<usize>, Arc<[f32]>)| {
            let (start, end) = (rows.start.max(span.start), rows.end.min(span.end));
            (start < end).then(|| Embeddings {
                rows: start - span.start..end - span.start,
                numbers: numbers.clone(),
                first: start - rows.start,
            })
        };
        self.tiles.iter().filter_map(within).collect()
    }

    /// The first place from `end` on that is not within a tile.
    fn whole_end(&self, end: usize) -> usize {
        let cut = self.tiles.iter().find(|(rows, _)| rows.start < end && end < rows.end);
        cut.map_or(end, |(rows, _)| rows.end)
    }
}

/// The logits after each token.
pub fn logits(path: impl AsRef<Path>, tokens: &[u32]) -> Vec<Vec<f32>> {
    Schedule::default().run(&Model::open(path).unwrap().graph(), tokens)
}

impl Schedule {
    pub fn run(&self, graph: &Graph, tokens: &[u32]) -> Vec<Vec<f32>> {
        self.run_with(graph, tokens, &Pictures::default())
    }

    pub fn run_with(&self, graph: &Graph, tokens: &[u32], pictures: &Pictures) -> Vec<Vec<f32>> {
        let mut kv = KvCapacity::new(2 * tokens.len() + 64, KvType::F32, KvType::F32);
        let (blocks, ring) = (kv.blocks as u32 / 2, self.ring(graph, tokens.len(), pictures));
        let is_recurrent = graph.state_bytes() > 0;
        (kv.window_blocks, kv.states) = (2 * ring as usize, 2 * usize::from(is_recurrent));
        let mut options = CpuOptions::default();
        (options.threads, options.isa) = (NonZeroUsize::new(self.threads), Some(self.isa));
        let mut backend = CpuBackend::load(graph, kv, options).unwrap();
        let (mut logits, mut outputs) = (Vec::new(), Outputs::default());
        let mut sizes = self.chunks.iter().cycle();
        while let (start, Some(&size)) = (logits.len(), sizes.next())
            && start < tokens.len()
        {
            let end = start + size.min(tokens.len() - start);
            let is_whole = backend.info().sees_whole_pictures;
            let span = start..if is_whole { pictures.whole_end(end) } else { end };
            let part = &tokens[span.clone()];
            // The other sequence has the first half of each pool, and other tokens.
            let chunk = |half: u32, want| {
                let row = |id: &u32| Row { input: Input::Token(id >> (1 - half)), want };
                let table = (half * blocks..(half + 1) * blocks).collect();
                let mut chunk = Chunk::new(start, part.iter().map(row).collect(), table);
                if ring > 0 {
                    chunk.window_blocks = (0..blocks).map(|at| half * ring + at % ring).collect();
                }
                if is_recurrent {
                    chunk.state = (start > 0).then_some(half);
                    chunk.saves.push(StateSave { rows: part.len(), to: half });
                }
                chunk
            };
            let mut batch = Batch::default();
            if self.in_company {
                batch.chunks.push(chunk(0, None));
            }
            let mut own = chunk(1, Some(Want::Logits));
            own.embeddings = pictures.embeddings(&span);
            own.places = pictures.places.get(span).unwrap_or_default().to_vec();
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

    /// The blocks of the window pool that one sequence needs at once.
    fn ring(&self, graph: &Graph, tokens: usize, pictures: &Pictures) -> u32 {
        let longest = self.chunks.iter().max().map_or(0, |&size| size.min(tokens));
        let longest =
            longest + pictures.tiles.iter().map(|(rows, _)| rows.len()).max().unwrap_or(0);
        let window = graph.window().filter(|_| self.window_pool);
        window.map_or(0, |it| (usize::from(it) + longest).div_ceil(KV_BLOCK_TOKENS) as u32 + 1)
    }
}
