//! A vision tower: a graph whose rows are a picture's patches, and which keeps no state.

use std::num::NonZeroUsize;

use super::{Graph, GraphBuilder, Op, Value};
use crate::Error;

/// What a run of neighbouring rows becomes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Merging {
    /// One row with all their numbers, in order.
    Join,
    /// Their sum, added in order, times `1 / rows`.
    Mean,
}

/// A graph that starts from [`Op::Feed`], and whose `logits` are embeddings for a decoder.
///
/// It may hold `Feed`, `Merge`, `AttendBothWays` before the merge, `Project`, `ProjectOnto`, `Gated`,
/// `Gate`, `RmsNorm`, `LayerNorm`, `Scale`, `AddBias`, `AddOnto`, `Multiply`, `Apply` and `Gather`.
#[derive(Debug, Clone)]
pub struct Tower {
    graph: Graph,
}

impl Tower {
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// That of an embedding.
    pub fn width(&self) -> usize {
        self.graph.logits.width
    }

    /// How many patches give one embedding.
    pub fn merged(&self) -> usize {
        let merge = self.graph.ops.iter().find_map(|op| match op {
            Op::Merge { rows, .. } => Some(rows.get()),
            _ => None,
        });
        merge.unwrap_or(1)
    }
}

impl GraphBuilder {
    /// The numbers that [`Patches::write`](crate::Patches::write) gives for `input`.
    pub fn feed(&mut self, input: usize, width: usize) -> Result<Value, Error> {
        self.check_all_rows("feed")?;
        let out = self.value(width);
        self.ops.push(Op::Feed { input, out });
        Ok(out)
    }

    /// Makes one row of each `rows` in turn. Earlier values cannot be used afterwards.
    pub fn merge(
        &mut self,
        input: Value,
        rows: NonZeroUsize,
        how: Merging,
    ) -> Result<Value, Error> {
        self.check_all_rows("merge")?;
        let out = self.value(input.width * if how == Merging::Join { rows.get() } else { 1 });
        self.narrowed_from = Some(out.id);
        self.ops.push(Op::Merge { input, rows, how, out });
        Ok(out)
    }

    pub fn finish_tower(self, embeddings: Value) -> Result<Tower, Error> {
        self.check_live(embeddings, "a tower")?;
        Ok(Tower {
            graph: Graph { ops: self.ops, layer_ends: self.layer_ends, logits: embeddings },
        })
    }

    /// In a decoder: each row that its chunk has [an embedding](crate::Embeddings) for becomes that.
    pub fn take_embeddings(&mut self, value: Value) -> Result<(), Error> {
        self.check_all_rows("take_embeddings")?;
        self.ops.push(Op::TakeEmbeddings { value });
        Ok(())
    }
}

impl Graph {
    /// The width of the embeddings that rows may bring, if they may.
    pub fn embedding_input_width(&self) -> Option<usize> {
        self.ops.iter().find_map(|op| match op {
            Op::TakeEmbeddings { value } => Some(value.width),
            _ => None,
        })
    }
}
