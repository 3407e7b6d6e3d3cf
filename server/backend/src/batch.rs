//! One step's work, as plain data.

use std::num::NonZeroUsize;

use penstock_draw::Draw;

use crate::graph::AdaptedRows;
use crate::{
    AdapterScales, BackendInfo, Error, KV_BLOCK_TOKENS, KvImport, KvRange, transfer_tokens,
};

/// The index of a block in the KV cache.
pub type BlockId = u32;

/// Tokens of any number of sequences, to be run in one pass over the weights.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    /// Made in order, before any chunk runs.
    pub copies: Vec<BlockCopy>,
    /// Stored after the copies, and before any chunk runs.
    pub imports: Vec<KvImport>,
    pub chunks: Vec<Chunk>,
    /// Read after the chunks have run, into [`Outputs::exports`](crate::Outputs::exports).
    pub exports: Vec<KvRange>,
}

/// Gives a sequence its own copy of a block that it shares only in part.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockCopy {
    pub from: BlockId,
    pub to: BlockId,
}

/// Consecutive tokens of one sequence.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// The position of the first row. Earlier positions are already in `blocks`.
    pub start: usize,
    pub rows: Vec<Row>,
    /// The sequence's blocks, from position 0 to at least the last row.
    pub blocks: Vec<BlockId>,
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
            blocks,
            second_text: None,
            adapters: AdapterScales::default(),
            draw: None,
        }
    }

    /// Has the last row draw a token, in place of what it wanted.
    pub fn ask_to_draw(&mut self, draw: Draw, with_logits: bool) {
        if let Some(row) = self.rows.last_mut() {
            (row.want, self.draw) = (Some(Want::Draw { with_logits }), Some(draw));
        }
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
        self.copies.is_empty() && self.chunks.is_empty() && self.transfers().next().is_none()
    }

    /// Every block that the step names.
    pub fn blocks(&self) -> impl Iterator<Item = BlockId> {
        let tables = self.chunks.iter().map(|chunk| &chunk.blocks);
        let tables = tables.chain(self.transfers().map(|range| &range.blocks));
        self.copies.iter().flat_map(|copy| [copy.from, copy.to]).chain(tables.flatten().copied())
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
        if let Some(block) = self.blocks().find(|&block| block as usize >= info.kv.blocks) {
            return Err(Error::Step(format!("block {block} is outside the KV cache")));
        }
        for chunk in &self.chunks {
            let end = chunk.start.saturating_add(chunk.rows.len());
            if end > chunk.blocks.len() * KV_BLOCK_TOKENS {
                return Err(Error::Step(format!("no block holds position {}", end - 1)));
            }
            if let Some(most) = info.encoder_positions.filter(|&most| chunk.start > 0 || end > most)
            {
                return Err(Error::Step(format!(
                    "an encoder takes whole sequences of up to {most}"
                )));
            }
            chunk.check_draw(info)?;
        }
        self.validate_transfers(info.kv_bytes_per_token)?;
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

    fn validate_transfers(&self, bytes_per_token: usize) -> Result<(), Error> {
        for KvRange { positions, blocks } in self.transfers() {
            if positions.is_empty() || positions.end > blocks.len() * KV_BLOCK_TOKENS {
                return Err(Error::Step(format!("no blocks hold the positions {positions:?}")));
            }
        }
        for KvImport { range, sequence } in &self.imports {
            let (found, size) = (sequence.0.len(), range.positions.end * bytes_per_token);
            if found < size {
                return Err(Error::Step(format!("an import has {found} bytes, not {size}")));
            }
        }
        let imported: usize = self.imports.iter().map(|it| it.range.positions.len()).sum();
        let exported: usize = self.exports.iter().map(|it| it.positions.len()).sum();
        let most = transfer_tokens(bytes_per_token);
        if imported.max(exported) > most {
            return Err(Error::Step(format!("a step moves at most {most} positions each way")));
        }
        Ok(())
    }
}
