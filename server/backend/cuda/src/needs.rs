//! Which tables a graph's steps have, and how large they can be.

use penstock_backend::graph::{AdaptedRows, Op, PositionScale};
use penstock_backend::{Attention, Error, Graph, KV_BLOCK_TOKENS, KvCapacity, KvPool};

use crate::bounds::Bounds;
use crate::flash::QUERY_TILE_WORDS;
use crate::parameters::FLASH_LINES;
use crate::tops::{self, EDIT_WORDS, REQUEST_WORDS};
use crate::turns::Turns;
use crate::{runs, texts};

/// What a graph needs tables for, besides those that all need.
pub struct Needs {
    pub bounds: Bounds,
    pub turns: Vec<Turns>,
    /// Each has a table of scales.
    pub adapters: Vec<(usize, AdaptedRows)>,
    /// The numbers of query heads that share a KV head.
    pub groups: Vec<usize>,
    pub position_scales: Vec<PositionScale>,
    pub vocabulary: usize,
    pub is_encoder: bool,
    pub has_window_pool: bool,
    /// That of the embeddings that rows may bring, or 0.
    pub embedding_width: usize,
    pub sees_whole_pictures: bool,
    /// The places for recurrent states, if the graph has such a state. A step saves to each at most once.
    pub states: Option<usize>,
}

pub fn distinct<T: PartialEq>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in all {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

impl Needs {
    pub fn of(graph: &Graph, kv: KvCapacity, bounds: Bounds) -> Self {
        let adapter = |op: &Op| {
            if let Op::Adapt { change, rows, .. } = op {
                Some((change.adapter, *rows))
            } else {
                None
            }
        };
        let two_way = graph.two_way_layers().map(|shape| &shape.rope);
        let ropes = distinct(graph.attention_layers().map(|shape| &shape.rope).chain(two_way));
        Self {
            bounds,
            turns: ropes.into_iter().cloned().map(Turns::new).collect(),
            adapters: distinct(graph.ops().iter().filter_map(adapter)),
            groups: distinct(graph.attention_layers().map(|shape| shape.heads / shape.kv_heads)),
            vocabulary: graph.logits().width(),
            is_encoder: graph.is_encoder(),
            position_scales: distinct(graph.attention_layers().filter_map(|it| it.position_scale)),
            has_window_pool: graph.kv_layers().any(|it| kv.pool_of(&it) == KvPool::Window),
            embedding_width: graph.embedding_input_width().unwrap_or(0),
            sees_whole_pictures: graph.attention_layers().any(Attention::sees_whole_pictures),
            states: (graph.state_bytes() > 0).then_some(kv.states),
        }
    }

    /// Attention has a row of its grid for each tile of queries.
    pub fn check_grids(&self) -> Result<(), Error> {
        const MOST_TILES: usize = u16::MAX as usize;
        let Bounds { rows, limits, .. } = self.bounds;
        let tiles = |group: usize| {
            (rows * group + limits.sequences.min(rows) * (FLASH_LINES - 1)) / FLASH_LINES
        };
        match self.groups.iter().find(|&&group| tiles(group) > MOST_TILES) {
            Some(group) => Err(Error::Device(format!(
                "steps of {rows} rows, with {group} attention heads to a KV head, are not \
                 implemented on CUDA; lower --ubatch-size, or use --device cpu"
            ))),
            None => Ok(()),
        }
    }

    /// Every CUDA graph that a step may take.
    pub fn captures(&self) -> Vec<Capture> {
        let kinds = if self.adapters.is_empty() { &[false][..] } else { &[false, true] };
        let both = |rows| kinds.iter().map(move |&is_adapted| Capture { rows, is_adapted });
        self.bounds.captured().flat_map(both).collect()
    }

    /// The most words of embeddings, which follow a step's tables.
    pub fn embedding_words(&self) -> usize {
        self.bounds.limits.rows * self.embedding_width
    }

    /// The most words in a step's tables.
    pub fn words(&self) -> usize {
        // Positions, tokens, tables, first parts, kept, hidden and with logits.
        const EACH_ROW: usize = 7;
        let Bounds { rows, logits, limits, .. } = self.bounds;
        let tiles = self.groups.iter().map(|group| group.div_ceil(FLASH_LINES) * QUERY_TILE_WORDS);
        let each_row = EACH_ROW
            + self.adapters.len()
            + self.position_scales.len()
            + usize::from(self.has_window_pool)
            + 2 * usize::from(self.sees_whole_pictures)
            + self.states.map_or(0, |_| runs::WORDS_EACH_ROW)
            + usize::from(self.is_encoder) * texts::WORDS_EACH_ROW
            + self.turns.iter().map(Turns::width).chain(tiles).sum::<usize>();
        let edits = tops::most_edits(limits.sequences, self.vocabulary);
        let pools = 1 + usize::from(self.has_window_pool);
        let saves = self.states.unwrap_or(0) * runs::SAVE_WORDS;
        let blocks = pools * limits.sequences * limits.context.div_ceil(KV_BLOCK_TOKENS);
        rows * each_row + logits * REQUEST_WORDS + edits * EDIT_WORDS + saves + blocks
    }
}

/// Names a CUDA graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Capture {
    pub rows: usize,
    /// Whether it runs every adapter, or none.
    pub is_adapted: bool,
}
