//! The operations that embeddings need: those of an encoder, and reading out hidden states.

use std::ops::Range;

use super::{Attention, Graph, GraphBuilder, Op, Rope, Value};
use crate::{Error, Tensor};

/// Attention of each row to the rows of its chunk, before it and after it.
#[derive(Debug, Clone)]
pub struct TwoWayAttention {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub rope: Rope,
    /// Multiplies each score.
    pub scale: f32,
    /// How many positions a token sees on each side of its own. When absent, all.
    pub reach: Option<usize>,
    /// Is added to each score after the scale. A head has a row, whose middle is for the query's own
    /// position. A key beyond either end takes the number at that end.
    pub bias: Option<Tensor>,
}

impl TwoWayAttention {
    /// BERT's: a key for each head, a scale of `1 / sqrt(head_size)`, and nothing else.
    pub fn new(heads: usize, head_size: usize) -> Self {
        let (rope, scale) = (Rope::none(), 1.0 / (head_size as f32).sqrt());
        Self { heads, kv_heads: heads, head_size, rope, scale, reach: None, bias: None }
    }

    /// A decoder's attention, opened to later tokens. `reach` takes the place of its window.
    pub fn from_causal(causal: Attention, reach: Option<usize>) -> Result<Self, Error> {
        let Attention { heads, kv_heads, head_size, rope, scale, .. } = causal;
        let features = [
            ("a latent", causal.value_size != head_size),
            ("a scale by position", causal.position_scale.is_some()),
            ("a soft cap", causal.soft_cap.is_some()),
            ("sinks", causal.sinks.is_some()),
        ];
        if let Some((feature, _)) = features.into_iter().find(|(_, is_used)| *is_used) {
            let problem = format!("to later tokens is not supported with {feature}");
            return Err(Error::shape("attention", problem));
        }
        Ok(Self { heads, kv_heads, head_size, rope, scale, reach, bias: None })
    }

    /// The positions that a token at `position` sees, in a sequence of `length`.
    pub fn seen(&self, position: usize, length: usize) -> Range<usize> {
        let reach = self.reach.unwrap_or(length).min(length);
        position.saturating_sub(reach)..length.min(position + reach + 1)
    }

    fn fits(&self, widths: [usize; 3]) -> bool {
        let Self { heads, kv_heads, head_size, .. } = *self;
        let is_whole = |bias: &Tensor| bias.rows() == heads && bias.columns() % 2 == 1;
        kv_heads > 0
            && heads.is_multiple_of(kv_heads)
            && [heads, kv_heads, kv_heads].map(|it| it.checked_mul(head_size)) == widths.map(Some)
            && 2 * self.rope.frequencies.len() <= head_size
            && self.rope.has_valid_axes()
            && self.bias.as_ref().is_none_or(is_whole)
    }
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

    /// Rotates the query and the key, perhaps in place, and has each row attend to the rows of its
    /// chunk. Nothing is cached, so each chunk must be a whole sequence.
    pub fn attend_both_ways(
        &mut self,
        inputs: [Value; 3],
        shape: TwoWayAttention,
    ) -> Result<Value, Error> {
        self.check_all_rows("attention")?;
        let widths = inputs.map(Value::width);
        if !shape.fits(widths) {
            let TwoWayAttention { heads, kv_heads, head_size, .. } = shape;
            let problem = format!(
                "has {heads} heads and {kv_heads} KV heads of {head_size}, which do not fit its \
                 rotation or a query, key and value of widths {widths:?}"
            );
            return Err(Error::shape("attention", problem));
        }
        let out = self.value(widths[0]);
        self.ops.push(Op::AttendBothWays { inputs, shape, out });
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
        self.two_way_layers().next().is_some()
    }

    /// How many scores its classifier gives, if it ends in one.
    pub fn classes(&self) -> usize {
        let has_head = !matches!(self.ops.last(), Some(Op::ReadHidden { .. }));
        let draws = !self.is_encoder() && self.logits.width == self.vocabulary_size();
        if has_head && !draws { self.logits.width } else { 0 }
    }

    /// The last product's matrix, if nothing else lies between the hidden states and the logits.
    pub fn output_matrix(&self) -> Option<&Tensor> {
        match &self.ops[..] {
            [.., Op::ReadHidden { .. }, Op::Project { products, .. }] => Some(&products[0].0),
            _ => None,
        }
    }

    /// Has a decoder score its rows by `classifier`, in place of all that makes its logits.
    pub fn with_classifier(mut self, classifier: Tensor) -> Result<Self, Error> {
        let read = self.ops.iter().enumerate().find_map(|(index, op)| match op {
            Op::ReadHidden { out, .. } if out.width == classifier.columns() => Some((index, *out)),
            _ => None,
        });
        let Some((index, input)) = read else {
            return Err(Error::shape(classifier.name(), "does not fit the hidden states".into()));
        };
        self.logits = Value { id: input.id + 1, width: classifier.rows() };
        self.ops.truncate(index + 1);
        self.ops.push(Op::Project { input, products: vec![(classifier, self.logits)] });
        Ok(self)
    }

    /// The shape of each attention to later tokens, in order.
    pub fn two_way_layers(&self) -> impl Iterator<Item = &TwoWayAttention> {
        self.ops.iter().filter_map(|op| match op {
            Op::AttendBothWays { shape, .. } => Some(shape),
            _ => None,
        })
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
