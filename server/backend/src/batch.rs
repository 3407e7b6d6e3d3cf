//! One step's work, as plain data.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::Range;

use penstock_draw::Draw;

use crate::graph::{AdaptedRows, Attention, PictureSight, Place};
use crate::{
    AdapterScales, BackendInfo, Embeddings, Error, KV_BLOCK_TOKENS, KvImport, KvPool, KvRange,
    StateImport, StateRange, TRANSFER_BYTES, transfer_tokens,
};

/// The index of a block in a pool of the KV cache.
pub type BlockId = u32;

/// The index of a place for a recurrent state.
pub type StateId = u32;

/// Tokens of any number of sequences, to be run in one pass over the weights.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    /// Made in order, before any chunk runs.
    pub copies: Vec<BlockCopy>,
    /// Stored after the copies, and before any chunk runs.
    pub imports: Vec<KvImport>,
    pub state_imports: Vec<StateImport>,
    pub chunks: Vec<Chunk>,
    /// Read after the chunks have run, into [`Outputs::exports`](crate::Outputs::exports).
    pub exports: Vec<KvRange>,
    pub state_exports: Vec<StateRange>,
}

/// Gives a sequence its own copy of a block that it shares only in part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockCopy {
    pub pool: KvPool,
    pub from: BlockId,
    pub to: BlockId,
}

/// Keeps the recurrent state as it is after a chunk's first `rows` rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StateSave {
    pub rows: usize,
    pub to: StateId,
}

/// Consecutive tokens of one sequence.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// The position of the first row. Earlier positions are already in `blocks`.
    pub start: usize,
    pub rows: Vec<Row>,
    /// In order, one for each tile. If [attention sees whole pictures](Attention::sees_whole_pictures),
    /// a chunk must neither start nor end within a tile.
    pub embeddings: Vec<Embeddings>,
    /// For each row, what rotations take its position to be. When empty, its own.
    pub places: Vec<Place>,
    /// The sequence's blocks, from position 0 to at least the last row.
    pub blocks: Vec<BlockId>,
    /// The same in the window pool, if there is one. A block that no row can see may be any block.
    pub window_blocks: Vec<BlockId>,
    /// The recurrent state before the first row, which only a save changes. When absent, zeros.
    pub state: Option<StateId>,
    /// In order of rows, from 1. A place may be this chunk's `state`, but no other chunk may name it.
    pub saves: Vec<StateSave>,
    /// The position at which the second text of a pair starts, for an encoder.
    pub second_text: Option<usize>,
    pub adapters: AdapterScales,
    /// For the last row, if it wants [`Want::Draw`].
    pub draw: Option<Draw>,
}

impl Chunk {
    pub fn new(start: usize, rows: Vec<Row>, blocks: Vec<BlockId>) -> Self {
        Self {
            start,
            rows,
            embeddings: Vec::new(),
            places: Vec::new(),
            blocks,
            window_blocks: Vec::new(),
            state: None,
            saves: Vec::new(),
            second_text: None,
            adapters: AdapterScales::default(),
            draw: None,
        }
    }

    pub fn place(&self, row: usize) -> Place {
        self.places.get(row).copied().unwrap_or([self.start + row; 3])
    }

    /// The positions of a row's tile, or if it has none its own.
    pub fn tile_at(&self, row: usize) -> Range<usize> {
        let tile = self.embeddings.get(self.embeddings.partition_point(|it| it.rows.end <= row));
        let rows =
            tile.filter(|it| it.rows.start <= row).map_or(row..row + 1, |it| it.rows.clone());
        self.start + rows.start..self.start + rows.end
    }

    /// The positions that a row sees. Neither end is lower for a later row.
    pub fn seen_by(&self, row: usize, shape: &Attention) -> Range<usize> {
        let (position, tile) = (self.start + row, self.tile_at(row));
        let first = shape.first_seen(position);
        match shape.picture_sight {
            PictureSight::Causal => first..position + 1,
            PictureSight::Ahead => first..tile.end,
            PictureSight::Whole => first.min(tile.start)..tile.end,
        }
    }

    pub fn blocks_in(&self, pool: KvPool) -> &[BlockId] {
        match pool {
            KvPool::Full => &self.blocks,
            KvPool::Window => &self.window_blocks,
        }
    }

    /// Has the last row draw a token, in place of what it wanted.
    pub fn ask_to_draw(&mut self, draw: Draw, with_logits: bool) {
        if let Some(row) = self.rows.last_mut() {
            (row.want, self.draw) = (Some(Want::Draw { with_logits }), Some(draw));
        }
    }

    fn check_pictures(&self, info: &BackendInfo) -> Result<(), Error> {
        let refuse = |cause: &str| Err(Error::Step(cause.into()));
        let takes_places = info.encoder_positions.is_none() && self.places.len() == self.rows.len();
        if !self.places.is_empty() && !takes_places {
            return refuse("a decoder's chunk has a place for each row, or none");
        }
        let mut free = 0;
        for tile in &self.embeddings {
            let Some(width) = info.embedding_input_width else {
                return refuse("the graph takes no embeddings");
            };
            if tile.rows.is_empty() || tile.rows.start < free || tile.rows.end > self.rows.len() {
                return refuse("a chunk's embeddings must follow its rows, in order");
            }
            match tile.rows_left(width) {
                None => return refuse("embeddings lack the numbers for their rows"),
                Some(left) if info.sees_whole_pictures && tile.first + left > 0 => {
                    return refuse("a chunk has part of a picture that attention sees whole");
                }
                Some(_) => free = tile.rows.end,
            }
        }
        Ok(())
    }

    fn check_draw(&self, info: &BackendInfo) -> Result<(), Error> {
        let first = self.rows.iter().position(|row| matches!(row.want, Some(Want::Draw { .. })));
        let cause = match (first, &self.draw) {
            (None, None) => return Ok(()),
            _ if !info.draws => "the back end cannot draw",
            (Some(row), Some(draw)) if row + 1 == self.rows.len() => {
                if draw.fits(info.vocabulary_size) {
                    return Ok(());
                }
                "a draw is out of bounds"
            }
            _ => "a draw goes with its chunk's last row",
        };
        Err(Error::Step(cause.into()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Row {
    pub input: Input,
    /// What to return for this row, if anything.
    pub want: Option<Want>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Token(u32),
    /// The token in this output of the step submitted just before: the first of a [`Want::Top`], or
    /// that of a [`Want::Draw`]. It stays on the device, so the host need not have read it.
    BestOf {
        output: usize,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Want {
    /// Exactly the highest logits, in descending order, with ties broken by token id.
    Top(NonZeroUsize),
    Logits,
    /// The token of the chunk's [`Draw`]. With it come all logits, or else the draw's top. Either
    /// has the model's own values, before any edit.
    Draw {
        with_logits: bool,
    },
    /// The last layer's output, which embeddings are pooled from.
    Hidden,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.copies.is_empty()
            && self.chunks.is_empty()
            && self.transfers().next().is_none()
            && self.state_transfers().next().is_none()
    }

    /// Every block of `pool` that the step names.
    pub fn blocks(&self, pool: KvPool) -> impl Iterator<Item = BlockId> {
        let tables = self.chunks.iter().map(move |chunk| chunk.blocks_in(pool));
        let moved = self.transfers().filter(move |range| range.pool == pool);
        let tables = tables.chain(moved.map(|range| &range.blocks[..]));
        let copies = self.copies.iter().filter(move |copy| copy.pool == pool);
        copies.flat_map(|copy| [copy.from, copy.to]).chain(tables.flatten().copied())
    }

    /// Every place of a recurrent state that the step names.
    pub fn states(&self) -> impl Iterator<Item = StateId> {
        let saved = self.chunks.iter().flat_map(|chunk| &chunk.saves).map(|save| save.to);
        let read = self.chunks.iter().filter_map(|chunk| chunk.state);
        read.chain(saved).chain(self.state_transfers().map(|range| range.state))
    }

    fn state_transfers(&self) -> impl Iterator<Item = &StateRange> {
        self.state_imports.iter().map(|import| &import.range).chain(&self.state_exports)
    }

    fn transfers(&self) -> impl Iterator<Item = &KvRange> {
        self.imports.iter().map(|import| &import.range).chain(&self.exports)
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.chunks.iter().flat_map(|chunk| &chunk.rows)
    }

    /// What each output of the step will hold.
    pub fn wants(&self) -> impl Iterator<Item = Want> {
        self.rows().filter_map(|row| row.want)
    }

    /// How much of an adapter each of `rows` takes, if any.
    pub fn adapter_scales(
        &self,
        adapter: usize,
        rows: AdaptedRows,
    ) -> impl Iterator<Item = Option<f32>> {
        let has_logits = |row: &&Row| row.want.is_some_and(|want| want != Want::Hidden);
        self.chunks.iter().flat_map(move |chunk| {
            let count = match rows {
                AdaptedRows::All => chunk.rows.len(),
                AdaptedRows::WithLogits => chunk.rows.iter().filter(has_logits).count(),
            };
            std::iter::repeat_n(chunk.adapters.get(adapter), count)
        })
    }

    /// Checks every index, given what the step before it wants. Back ends call this in `submit`.
    pub fn validate(&self, info: &BackendInfo, previous: &[Want]) -> Result<(), Error> {
        for pool in [KvPool::Full, KvPool::Window] {
            let count = info.kv.blocks_in(pool);
            if let Some(block) = self.blocks(pool).find(|&block| block as usize >= count) {
                return Err(Error::Step(format!("block {block} is outside the KV cache")));
            }
            self.validate_transfers(pool, info.bytes_per_token(pool))?;
        }
        self.validate_states(info)?;
        for chunk in &self.chunks {
            let end = chunk.start.saturating_add(chunk.rows.len());
            let windowed = info.window.map_or(usize::MAX, |_| chunk.window_blocks.len());
            if end > chunk.blocks.len().min(windowed) * KV_BLOCK_TOKENS {
                return Err(Error::Step(format!("no block holds position {}", end - 1)));
            }
            if let Some(most) = info.encoder_positions.filter(|&most| chunk.start > 0 || end > most)
            {
                return Err(Error::Step(format!(
                    "an encoder takes whole sequences of up to {most}"
                )));
            }
            chunk.check_draw(info)?;
            chunk.check_pictures(info)?;
        }
        if !info.has_hidden && self.wants().any(|want| want == Want::Hidden) {
            return Err(Error::Step("the graph gives no hidden states".into()));
        }
        self.rows().try_for_each(|row| match row.input {
            Input::Token(id) if id as usize >= info.vocabulary_size => {
                Err(Error::Step(format!("token {id} is outside the vocabulary")))
            }
            Input::BestOf { output }
                if !matches!(previous.get(output), Some(Want::Top(_) | Want::Draw { .. })) =>
            {
                Err(Error::Step(format!("the previous step has no best token in output {output}")))
            }
            _ => Ok(()),
        })
    }

    fn validate_transfers(&self, pool: KvPool, bytes_per_token: usize) -> Result<(), Error> {
        for KvRange { positions, blocks, .. } in self.transfers() {
            if positions.is_empty() || positions.end > blocks.len() * KV_BLOCK_TOKENS {
                return Err(Error::Step(format!("no blocks hold the positions {positions:?}")));
            }
        }
        let imports = || self.imports.iter().filter(|import| import.range.pool == pool);
        for KvImport { range, sequence, offset } in imports() {
            sequence.check_holds(offset + range.positions.len() * bytes_per_token)?;
        }
        let imported: usize = imports().map(|it| it.range.positions.len()).sum();
        let exports = self.exports.iter().filter(|range| range.pool == pool);
        let exported: usize = exports.map(|it| it.positions.len()).sum();
        let most = transfer_tokens(bytes_per_token);
        if imported.max(exported) > most {
            return Err(Error::Step(format!("a step moves at most {most} positions each way")));
        }
        Ok(())
    }

    fn validate_states(&self, info: &BackendInfo) -> Result<(), Error> {
        let refuse = |cause: &str| Err(Error::Step(cause.into()));
        if self.states().any(|state| state as usize >= info.kv.states) {
            return refuse("a recurrent state is outside the cache");
        }
        let mut savers = BTreeMap::new();
        for (index, chunk) in self.chunks.iter().enumerate() {
            let rows = || chunk.saves.iter().map(|save| save.rows);
            if !rows().is_sorted() || rows().any(|it| it == 0 || it > chunk.rows.len()) {
                return refuse("a chunk's saves must follow its rows, in order");
            }
            if info.state_bytes > 0 && chunk.state.is_some() != (chunk.start > 0) {
                return refuse("a chunk has a recurrent state unless it starts its sequence");
            }
            if chunk.saves.iter().any(|save| savers.insert(save.to, index).is_some()) {
                return refuse("two states are saved to one place");
            }
        }
        let savers_of_read = self.chunks.iter().map(|chunk| savers.get(&chunk.state?));
        if savers_of_read.enumerate().any(|(at, saver)| saver.is_some_and(|it| *it != at)) {
            return refuse("a chunk saves over the state of another");
        }
        for StateRange { bytes, .. } in self.state_transfers() {
            if bytes.is_empty() || bytes.end > info.state_bytes || (bytes.start | bytes.end) % 4 > 0
            {
                return refuse("a range is no part of a recurrent state");
            }
        }
        for StateImport { range, sequence, offset } in &self.state_imports {
            sequence.check_holds(offset + range.bytes.len())?;
        }
        let imported: usize = self.state_imports.iter().map(|it| it.range.bytes.len()).sum();
        let exported: usize = self.state_exports.iter().map(|it| it.bytes.len()).sum();
        if imported.max(exported) > TRANSFER_BYTES {
            return refuse("a step moves too much of recurrent states");
        }
        Ok(())
    }
}
