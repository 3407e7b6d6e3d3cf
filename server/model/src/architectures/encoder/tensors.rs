//! Takes an encoder's tensors, and checks their shapes.

use penstock_backend::Tensor;

use super::names::{Names, Projections};
use super::shape::Shape;
use crate::architectures::heads::is_of_head;
use crate::error::Result;
use crate::weights::Weights;

pub(super) struct Linear {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

/// A weight and its bias.
type Norm = [Tensor; 2];

pub(super) struct Tensors {
    pub words: Tensor,
    pub positions: Option<Tensor>,
    pub types: Option<Tensor>,
    pub embedding_norm: Norm,
    pub layers: Vec<Layer>,
    /// Comes before the classifier, with `tanh` after it.
    pub pooler: Option<Linear>,
    pub classifier: Option<Linear>,
}

pub(super) struct Layer {
    pub query_key_value: [Linear; 3],
    pub attention_output: Linear,
    pub attention_norm: Norm,
    pub gate: Option<Tensor>,
    pub up: Linear,
    pub down: Linear,
    pub output_norm: Norm,
}

impl Tensors {
    pub fn take(
        parts: &mut Parts,
        shape: &Shape,
        names: &Names,
        first_position: usize,
    ) -> Result<Self> {
        let width = shape.width;
        // Old checkpoints store the positions, which count from 0, and the types, which are 0.
        for list in ["position_ids", "token_type_ids"] {
            parts.weights.discard(&format!("{}embeddings.{list}", parts.root));
        }
        let layers = (0..shape.layers).map(|index| Layer::take(parts, shape, names, index));
        let layers = layers.collect::<Result<_>>()?;
        let (pooler, classifier) = match names.head {
            Some([first, last]) => (parts.optional(first, width)?, parts.optional(last, width)?),
            None => (None, None),
        };
        let words = parts.weight(names.words, None, width)?;
        let positions = names.positions.map(|name| parts.rows_from(first_position, name, width));
        Ok(Self {
            words,
            positions: positions.transpose()?,
            types: names.types.map(|name| parts.weight(name, None, width)).transpose()?,
            embedding_norm: parts.norm(names.embedding_norm, width)?,
            layers,
            pooler: pooler.filter(|_| classifier.is_some()),
            classifier,
        })
    }
}

impl Layer {
    fn take(parts: &mut Parts, shape: &Shape, names: &Names, index: usize) -> Result<Self> {
        let (Shape { width, hidden_width, .. }, inner) = (*shape, shape.heads * shape.head_size);
        let name = |part: &str| format!("{}.{index}.{part}", names.layers);
        let query_key_value = match names.query_key_value {
            Projections::Apart([query, key, value]) => {
                let mut take = |part| parts.linear(&name(part), Some(inner), width);
                [take(query)?, take(key)?, take(value)?]
            }
            Projections::Fused(all) => {
                let all = parts.weight(&name(all), Some(inner.saturating_mul(3)), width)?;
                [0, inner, 2 * inner]
                    .map(|at| Linear { weight: all.slice(at..at + inner), bias: None })
            }
        };
        let gate = names.gate.map(|gate| parts.weight(&name(gate), Some(hidden_width), width));
        Ok(Self {
            query_key_value,
            attention_output: parts.linear(&name(names.attention_output), Some(width), inner)?,
            attention_norm: parts.norm(&name(names.attention_norm), width)?,
            gate: gate.transpose()?,
            up: parts.linear(&name(names.up), Some(hidden_width), width)?,
            down: parts.linear(&name(names.down), Some(width), hidden_width)?,
            output_norm: parts.norm(&name(names.output_norm), width)?,
        })
    }
}

/// The tensors whose names start with `root`, and those of the heads beside them.
pub(super) struct Parts<'a> {
    pub weights: &'a mut Weights,
    pub root: &'static str,
    pub has_biases: bool,
}

impl Parts<'_> {
    fn name(&self, name: &str, kind: &str) -> String {
        format!("{}{name}.{kind}", if is_of_head(name) { "" } else { self.root })
    }

    fn weight(&mut self, name: &str, rows: Option<usize>, columns: usize) -> Result<Tensor> {
        self.weights.take(&self.name(name, "weight"), rows, columns)
    }

    fn rows_from(&mut self, first: usize, name: &str, columns: usize) -> Result<Tensor> {
        let all = self.weight(name, None, columns)?;
        if first >= all.rows() {
            let problem = format!("tensor {} has no row {first} for the first token", all.name());
            return Err(self.weights.error(problem));
        }
        Ok(all.slice(first..all.rows()))
    }

    fn bias(&mut self, name: &str, width: usize) -> Result<Tensor> {
        self.weights.take(&self.name(name, "bias"), Some(1), width)
    }

    fn linear(&mut self, name: &str, rows: Option<usize>, columns: usize) -> Result<Linear> {
        let weight = self.weight(name, rows, columns)?;
        let bias = self.has_biases.then(|| self.bias(name, weight.rows())).transpose()?;
        Ok(Linear { weight, bias })
    }

    fn optional(&mut self, name: &str, columns: usize) -> Result<Option<Linear>> {
        let is_stored = self.weights.contains(&self.name(name, "weight"));
        is_stored.then(|| self.linear(name, None, columns)).transpose()
    }

    fn norm(&mut self, name: &str, width: usize) -> Result<Norm> {
        Ok([self.weight(name, Some(1), width)?, self.bias(name, width)?])
    }
}
