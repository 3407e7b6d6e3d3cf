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
/// Its attention has no reach and no bias.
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

    /// For each operation, its multiply-adds in a run of `patches`.
    pub fn work_by_op(&self, patches: usize) -> impl Iterator<Item = u64> {
        self.graph.ops.iter().scan(patches, move |rows, op| {
            if let Op::Merge { rows: merged, .. } = op {
                *rows = patches / *merged;
            }
            Some(*rows as u64 * op.multiply_adds(patches))
        })
    }

    /// What [`Progress::work`](crate::Progress::work) adds up to, over a run of `patches`.
    pub fn work(&self, patches: usize) -> u64 {
        self.work_by_op(patches).sum()
    }
}

fn belongs_in_a_tower(op: &Op) -> bool {
    match op {
        Op::AttendBothWays { shape, .. } => shape.reach.is_none() && shape.bias.is_none(),
        Op::Feed { .. }
        | Op::Merge { .. }
        | Op::Project { .. }
        | Op::ProjectOnto { .. }
        | Op::Gated { .. }
        | Op::Gate { .. }
        | Op::RmsNorm { .. }
        | Op::LayerNorm { .. }
        | Op::Scale { .. }
        | Op::AddBias { .. }
        | Op::AddOnto { .. }
        | Op::Multiply { .. }
        | Op::Apply { .. }
        | Op::Gather { .. } => true,
        _ => false,
    }
}

impl GraphBuilder {
    /// The numbers that [`Patches::write`](crate::Patches::write) gives for `input`.
    pub fn feed(&mut self, input: usize, width: usize) -> Result<Value, Error> {
        self.check_all_rows("feed")?;
        if width == 0 {
            return Err(Error::shape("feed", "needs a width above 0".into()));
        }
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
        let Some(width) =
            input.width.checked_mul(if how == Merging::Join { rows.get() } else { 1 })
        else {
            return Err(Error::shape("merge", format!("cannot join {rows} rows")));
        };
        let out = self.value(width);
        self.narrowed_from = Some(out.id);
        self.ops.push(Op::Merge { input, rows, how, out });
        Ok(out)
    }

    pub fn finish_tower(self, embeddings: Value) -> Result<Tower, Error> {
        self.check_live(embeddings, "a tower")?;
        if let Some(index) = self.ops.iter().position(|op| !belongs_in_a_tower(op)) {
            return Err(Error::shape("a tower", format!("may not hold its operation {index}")));
        }
        Ok(Tower {
            graph: Graph { ops: self.ops, layer_ends: self.layer_ends, logits: embeddings },
        })
    }

    /// In a decoder: each row that its chunk has [an embedding](crate::Embeddings) for becomes that.
    pub fn take_embeddings(&mut self, value: Value) -> Result<(), Error> {
        self.check_all_rows("take_embeddings")?;
        let has_other_width =
            |op: &Op| matches!(op, Op::TakeEmbeddings { value: old } if old.width != value.width);
        if self.ops.iter().any(has_other_width) {
            return Err(Error::shape("take_embeddings", "is used with two widths".into()));
        }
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
