//! The operations that embeddings need: those of an encoder, and reading out hidden states.

use super::{Graph, GraphBuilder, Op, Value};
use crate::{Error, Tensor};

/// Attention of each row to the rows of its chunk, before it and after it.
#[derive(Debug, Clone, PartialEq)]
pub struct TwoWayAttention {
    pub heads: usize,
}

impl GraphBuilder {
    /// Adds to each row, in place, the row of `types` for its text and then that of `positions`.
    /// A chunk's second text takes row 1 of `types`, if there is one.
    pub fn add_places(
        &mut self,
        value: Value,
        positions: Tensor,
        types: Tensor,
    ) -> Result<(), Error> {
        self.check_all_rows(positions.name())?;
        self.check(value, &positions, None)?;
        self.check(value, &types, None)?;
        self.ops.push(Op::AddPlaces { value, positions, types });
        Ok(())
    }

    /// `(value - mean) / sqrt(variance + epsilon) * weight + bias`, in place.
    pub fn layer_norm(
        &mut self,
        value: Value,
        [weight, bias]: [Tensor; 2],
        epsilon: f32,
    ) -> Result<(), Error> {
        self.check(value, &weight, Some(1))?;
        self.check(value, &bias, Some(1))?;
        self.ops.push(Op::LayerNorm { value, weight, bias, epsilon });
        Ok(())
    }

    /// Each row attends to all rows of its chunk, with scores scaled by `1 / sqrt(head size)`.
    /// Nothing is cached, so each chunk must be a whole sequence.
    pub fn attend_both_ways(&mut self, inputs: [Value; 3], heads: usize) -> Result<Value, Error> {
        self.check_all_rows("attention")?;
        let width = inputs[0].width;
        if !width.is_multiple_of(heads) || inputs.iter().any(|input| input.width != width) {
            let problem = format!("needs three inputs of one width that {heads} heads divide");
            return Err(Error::shape("attention", problem));
        }
        let out = self.value(width);
        self.ops.push(Op::AttendBothWays { inputs, shape: TwoWayAttention { heads }, out });
        Ok(out)
    }

    /// Answers the rows that want [`Want::Hidden`](crate::Want::Hidden) with `input`, and keeps the
    /// other output rows. Earlier values cannot be used afterwards.
    pub fn read_hidden(&mut self, input: Value) -> Result<Value, Error> {
        self.check_live(input, "read_hidden")?;
        let is_repeated = self.ops.iter().any(|op| matches!(op, Op::ReadHidden { .. }));
        if self.narrowed_from.is_none() || is_repeated {
            return Err(Error::shape("read_hidden", "must follow keep_output_rows, once".into()));
        }
        let out = self.value(input.width);
        self.narrowed_from = Some(out.id);
        self.ops.push(Op::ReadHidden { input, out });
        Ok(out)
    }
}

impl Graph {
    /// Whether tokens see later ones. Such a graph draws no token: its logits are a classifier's.
    pub fn is_encoder(&self) -> bool {
        self.ops.iter().any(|op| matches!(op, Op::AttendBothWays { .. }))
    }

    /// How many scores an encoder's classifier gives. Any other graph has none.
    pub fn classes(&self) -> usize {
        let has_head = !matches!(self.ops.last(), Some(Op::ReadHidden { .. }));
        if self.is_encoder() && has_head { self.logits.width } else { 0 }
    }

    /// The width of the hidden states, if a row can ask for them.
    pub fn hidden_width(&self) -> Option<usize> {
        self.ops.iter().find_map(|op| match op {
            Op::ReadHidden { input, .. } => Some(input.width),
            _ => None,
        })
    }

    /// How many positions have an embedding, if they are embedded.
    pub fn positions(&self) -> Option<usize> {
        self.ops.iter().find_map(|op| match op {
            Op::AddPlaces { positions, .. } => Some(positions.rows()),
            _ => None,
        })
    }
}
