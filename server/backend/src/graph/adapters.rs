//! Low-rank adapters. A graph holds all that are loaded, and each chunk says how much of each it
//! takes, so one step can mix them.

use std::sync::Arc;

use super::{Graph, Op, Value};
use crate::{Error, Tensor};

/// What one adapter adds to a matrix: `scale * up · down`, times the chunk's own scale for it.
#[derive(Debug, Clone)]
pub struct LowRank {
    pub adapter: usize,
    pub down: Tensor,
    pub up: Tensor,
    pub scale: f32,
}

/// The rows of a step that an adapted product has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AdaptedRows {
    All,
    WithLogits,
}

/// How much of each adapter a sequence takes. Two values are equal if they give the same bits.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AdapterScales(Arc<[(usize, u32)]>);

impl AdapterScales {
    /// One scale for each adapter, in order.
    pub fn new(scales: &[f32]) -> Self {
        let used = scales.iter().enumerate().filter(|(_, scale)| **scale != 0.0);
        Self(used.map(|(adapter, scale)| (adapter, scale.to_bits())).collect())
    }

    /// Absent for an adapter that is off.
    pub fn get(&self, adapter: usize) -> Option<f32> {
        self.0.iter().find(|(used, _)| *used == adapter).map(|(_, bits)| f32::from_bits(*bits))
    }
}

impl Graph {
    /// Adds to each product what `changes` gives for its matrix, after the product and in that
    /// order. It is asked about the matrices that see every row, but for those of experts. A row
    /// that takes no adapter keeps its bits.
    pub fn adapted(&self, changes: impl FnMut(&Tensor) -> Vec<LowRank>) -> Result<Self, Error> {
        let mut rewrite = Rewrite { ops: Vec::new(), values: self.value_count(), changes };
        let narrowed = self.ops.iter().position(|op| matches!(op, Op::KeepOutputRows { .. }));
        let (body, head) = self.ops.split_at(narrowed.unwrap_or(self.ops.len()));
        let mut moved_to = vec![0];
        for op in body {
            rewrite.push(op)?;
            moved_to.push(rewrite.ops.len());
        }
        rewrite.ops.extend_from_slice(head);
        let layer_ends = self.layer_ends.iter().map(|&end| moved_to[end]).collect();
        Ok(Self { ops: rewrite.ops, layer_ends, logits: self.logits })
    }

    /// Likewise for the embedding. Here `down` has a row for each token.
    pub fn with_adapted_embedding(mut self, change: LowRank) -> Result<Self, Error> {
        let (rank, id) = (change.up.columns(), self.value_count());
        let Some(Op::Embed { table, out: onto }) = self.ops.first() else {
            return Err(Error::shape("the adapter", "finds no embedding".into()));
        };
        let LowRank { down, up, .. } = &change;
        if [down.rows(), down.columns(), up.rows()] != [table.rows(), rank, table.columns()] {
            return Err(misfit(&change, table));
        }
        // Each token's row of `down` is looked up, and passes unchanged to the product with `up`.
        let ones = (0..rank * rank).map(|at| f32::from(at % (rank + 1) == 0));
        let identity = Tensor::from_f32(down.name(), rank, &ones.collect::<Vec<_>>())?;
        let (input, onto) = (Value { id, width: rank }, *onto);
        let look_up = Op::Embed { table: down.clone(), out: input };
        let change = LowRank { down: identity, ..change };
        self.insert(1, vec![look_up, Op::Adapt { input, change, onto, rows: AdaptedRows::All }]);
        Ok(self)
    }

    /// Likewise for the output matrix.
    pub fn with_adapted_output(mut self, change: LowRank) -> Result<Self, Error> {
        let Some((input, weight)) = self.output_product() else {
            return Err(Error::shape(change.up.name(), "finds no output matrix".into()));
        };
        check(&change, weight)?;
        // Before the scale or the cap that may follow the product.
        let is_product = |op: &Op| matches!(op, Op::Project { .. } | Op::Adapt { .. });
        let at = self.ops.iter().rposition(is_product).map_or(0, |last| last + 1);
        let rows = AdaptedRows::WithLogits;
        self.insert(at, vec![Op::Adapt { input, change, onto: self.logits, rows }]);
        Ok(self)
    }

    pub fn embedding(&self) -> Option<&Tensor> {
        self.ops.iter().find_map(|op| match op {
            Op::Embed { table, .. } => Some(table),
            _ => None,
        })
    }

    /// The matrix that makes a decoder's logits.
    pub fn output(&self) -> Option<&Tensor> {
        self.output_product().map(|(_, weight)| weight)
    }

    fn output_product(&self) -> Option<(Value, &Tensor)> {
        let product = self.ops.iter().find_map(|op| match op {
            Op::Project { input, products } => {
                products.iter().find(|(_, out)| *out == self.logits).map(|it| (*input, &it.0))
            }
            _ => None,
        });
        product.filter(|_| !self.is_encoder())
    }

    fn value_count(&self) -> usize {
        self.ops.iter().flat_map(Op::values).map(|value| value.id + 1).max().unwrap_or(0)
    }
}

fn check(change: &LowRank, weight: &Tensor) -> Result<(), Error> {
    let LowRank { down, up, .. } = change;
    let fits =
        [up.rows(), up.columns(), down.columns()] == [weight.rows(), down.rows(), weight.columns()];
    if fits { Ok(()) } else { Err(misfit(change, weight)) }
}

fn misfit(LowRank { down, up, .. }: &LowRank, weight: &Tensor) -> Error {
    Error::shape("the adapter", format!("{up:?} times {down:?} does not fit {weight:?}"))
}

struct Rewrite<F> {
    ops: Vec<Op>,
    values: usize,
    changes: F,
}

impl<F: FnMut(&Tensor) -> Vec<LowRank>> Rewrite<F> {
    fn push(&mut self, op: &Op) -> Result<(), Error> {
        let additions = match op {
            Op::Project { input, products } => self.additions(*input, products)?,
            Op::ProjectOnto { input, weight, residual } => {
                self.additions(*input, &[(weight.clone(), *residual)])?
            }
            Op::Gated { input, activation, gate, up, out } => {
                let ups = Value { id: self.values, width: out.width };
                let products = vec![(gate.clone(), *out), (up.clone(), ups)];
                let additions = self.additions(*input, &products)?;
                // The changes must come before the activation, so the fused form will not do.
                if !additions.is_empty() {
                    self.values += 1;
                    self.ops.push(Op::Project { input: *input, products });
                    self.ops.extend(additions);
                    self.ops.push(Op::Gate { activation: *activation, up: ups, gate: *out });
                    return Ok(());
                }
                additions
            }
            _ => Vec::new(),
        };
        self.ops.push(op.clone());
        self.ops.extend(additions);
        Ok(())
    }

    fn additions(&mut self, input: Value, products: &[(Tensor, Value)]) -> Result<Vec<Op>, Error> {
        let mut additions = Vec::new();
        for (weight, onto) in products {
            for change in (self.changes)(weight) {
                check(&change, weight)?;
                additions.push(Op::Adapt { input, change, onto: *onto, rows: AdaptedRows::All });
            }
        }
        Ok(additions)
    }
}
