//! A tower's graph in the making, and the steps that every family takes.

use std::num::NonZeroUsize;

use penstock_backend::graph::Merging;
use penstock_backend::{GraphBuilder, Tensor, Value};

use super::patches::{PIXELS, POSITIONS};
use super::tensors::{Name, Tensors};
use crate::error::Built;

pub(super) struct Pass<'a> {
    pub graph: GraphBuilder,
    pub tensors: &'a mut Tensors,
    pub epsilon: f32,
}

impl<'a> Pass<'a> {
    pub fn new(tensors: &'a mut Tensors, epsilon: f32) -> Self {
        Self { graph: GraphBuilder::default(), tensors, epsilon }
    }

    /// Each patch's product with `filter`.
    pub fn embed(&mut self, filter: Tensor) -> Built<Value> {
        let pixels = self.graph.feed(PIXELS, filter.columns())?;
        Ok(self.graph.project(pixels, [filter])?[0])
    }

    pub fn add_positions(&mut self, stream: Value) -> Built {
        let positions = self.graph.feed(POSITIONS, stream.width())?;
        Ok(self.graph.add_onto(stream, positions)?)
    }

    pub fn add_bias(&mut self, value: Value, name: Name) -> Built {
        let bias = self.tensors.vector(name, ".bias", value.width())?;
        Ok(self.graph.add_bias(value, bias)?)
    }

    /// The product with a matrix, within the bounds that its file gives.
    pub fn product(&mut self, mut input: Value, name: Name, rows: Option<usize>) -> Built<Value> {
        let weight = self.tensors.matrix(name, rows, input.width())?;
        if let Some(clamp) = self.tensors.clamp(name, "input")? {
            input = self.copy(input)?;
            self.graph.apply(input, clamp)?;
        }
        let [output] = self.graph.project(input, [weight])?;
        let clamp = self.tensors.clamp(name, "output")?;
        clamp.into_iter().try_for_each(|clamp| self.graph.apply(output, clamp))?;
        Ok(output)
    }

    /// Likewise, with a bias.
    pub fn linear(&mut self, input: Value, name: Name, rows: Option<usize>) -> Built<Value> {
        let output = self.product(input, name, rows)?;
        self.add_bias(output, name).map(|()| output)
    }

    pub fn copy(&mut self, input: Value) -> Built<Value> {
        Ok(self.graph.gather(&[(input, 0..input.width())], 1)?)
    }

    /// In place.
    pub fn layer_norm(&mut self, value: Value, name: Name) -> Built {
        let weight = self.tensors.vector(name, ".weight", value.width())?;
        let bias = self.tensors.vector(name, ".bias", value.width())?;
        Ok(self.graph.layer_norm(value, [weight, bias], self.epsilon)?)
    }

    /// Of each run of `width` numbers.
    pub fn rms_norm(&mut self, input: Value, name: Name, width: usize) -> Built<Value> {
        let weight = self.tensors.vector(name, ".weight", width)?;
        Ok(self.graph.rms_norm_heads(input, weight, self.epsilon)?)
    }

    /// Likewise, with no weight.
    pub fn bare_rms_norm(&mut self, input: Value, width: usize) -> Built<Value> {
        let ones = Tensor::from_f32("a constant", width, &vec![1.0; width])?;
        Ok(self.graph.rms_norm_heads(input, ones, self.epsilon)?)
    }

    /// Makes one row of each square of patches, which has `side` on a side.
    pub fn merge(&mut self, input: Value, side: usize, how: Merging) -> Built<Value> {
        let rows = NonZeroUsize::new(side * side).unwrap_or(NonZeroUsize::MIN);
        Ok(self.graph.merge(input, rows, how)?)
    }
}
