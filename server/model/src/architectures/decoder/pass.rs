//! A graph in the making, and the steps that every kind of layer takes.

use std::collections::BTreeMap;

use penstock_backend::graph::Convolution;
use penstock_backend::{GraphBuilder, Rope, Tensor, Value};

use super::names::Name;
use super::pictures::PictureRows;
use super::tensors::Tensors;
pub(super) use crate::error::Built;

/// Which tokens attention sees.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Causal,
    /// Later ones too. A window reaches its whole size to each side.
    BothWays,
    /// Likewise, but the two sides share a window.
    BothWaysCentered,
}

pub(super) struct Pass<'a> {
    pub graph: GraphBuilder,
    pub tensors: &'a mut Tensors,
    /// The residual stream, which each half of a layer adds to.
    pub stream: Value,
    pub epsilon: f32,
    pub direction: Direction,
    /// That of the layers that have none of their own.
    pub rope: Rope,
    /// What `YaRN` multiplies a latent's scores by.
    pub score_factor: f32,
    /// Present in a graph that takes them.
    pub pictures: Option<PictureRows>,
    /// The layer being built.
    pub layer: usize,
    /// For each layer that fills one, its layer of the KV cache.
    pub kv_layers: BTreeMap<usize, usize>,
}

/// What a half of a layer adds its terms onto. The first term of an empty one becomes it.
pub(super) struct Sum(pub Option<Value>);

/// A matrix, or a convolution's taps, with a row for each output.
pub(super) struct Linear {
    pub weight: Tensor,
    pub bias: Option<Tensor>,
}

impl Linear {
    /// Those whose rows it holds in turn.
    pub fn split<const N: usize>(&self, heights: [usize; N]) -> Built<[Self; N]> {
        let mut end = 0;
        each(|part| {
            let rows = end..end + heights[part];
            end = rows.end;
            let part_of =
                |it: &Tensor| Tensor::from_f32(it.name(), rows.len(), &it.to_f32()[rows.clone()]);
            let bias = self.bias.as_ref().map(part_of).transpose()?;
            Ok(Self { weight: self.weight.slice(rows), bias })
        })
    }
}

impl Pass<'_> {
    pub fn linear(&mut self, name: Name, shape: [usize; 2], has_bias: bool) -> Built<Linear> {
        let weight = self.tensors.matrix(name, shape[0], shape[1])?;
        let bias = has_bias.then(|| self.tensors.bias(name, shape[0])).transpose()?;
        Ok(Linear { weight, bias })
    }

    pub fn filter(&mut self, name: Name, shape: [usize; 2], has_bias: bool) -> Built<Linear> {
        let weight = self.tensors.reshaped(name, shape[0], shape[1])?;
        let bias = has_bias.then(|| self.tensors.bias(name, shape[0])).transpose()?;
        Ok(Linear { weight, bias })
    }

    pub fn project<const N: usize>(
        &mut self,
        input: Value,
        linears: [Linear; N],
    ) -> Built<[Value; N]> {
        let outputs = self.graph.project(input, linears.each_ref().map(|it| it.weight.clone()))?;
        for (output, linear) in outputs.into_iter().zip(linears) {
            linear.bias.into_iter().try_for_each(|bias| self.graph.add_bias(output, bias))?;
        }
        Ok(outputs)
    }

    /// The product with one matrix of `rows` rows.
    pub fn product(&mut self, input: Value, name: Name, rows: usize, bias: bool) -> Built<Value> {
        let linear = self.linear(name, [rows, input.width()], bias)?;
        Ok(self.project(input, [linear])?[0])
    }

    /// Adds to `sum` the product with a matrix that leads back to the stream's width.
    pub fn add_product(&mut self, sum: &mut Sum, input: Value, name: Name, bias: bool) -> Built {
        let linear = self.linear(name, [self.stream.width(), input.width()], bias)?;
        if let (Some(sum), None) = (sum.0, &linear.bias) {
            return Ok(self.graph.project_onto(sum, input, linear.weight)?);
        }
        let [term] = self.project(input, [linear])?;
        self.add(sum, term)
    }

    pub fn add(&mut self, sum: &mut Sum, term: Value) -> Built {
        match sum.0 {
            Some(sum) => self.graph.add_onto(sum, term)?,
            None => sum.0 = Some(term),
        }
        Ok(())
    }

    /// The value that `sum` is kept in.
    pub fn value_of(&mut self, sum: &mut Sum) -> Value {
        *sum.0.get_or_insert_with(|| self.graph.zeros(self.stream.width()))
    }

    pub fn norm(&mut self, input: Value, name: Name) -> Built<Value> {
        let weight = self.tensors.norm(name, input.width())?;
        Ok(self.graph.rms_norm(input, weight, self.epsilon)?)
    }

    pub fn norm_heads(&mut self, input: Value, name: Name, head_size: usize) -> Built<Value> {
        let weight = self.tensors.norm(name, head_size)?;
        Ok(self.graph.rms_norm_heads(input, weight, self.epsilon)?)
    }

    /// As [`Self::norm_heads`], for a norm that has no weight.
    pub fn bare_norm_heads(&mut self, input: Value, head_size: usize) -> Built<Value> {
        Ok(self.graph.rms_norm_heads(input, constant(1.0, head_size)?, self.epsilon)?)
    }

    pub fn convolve(&mut self, input: Value, filter: Linear, silu: bool) -> Built<Value> {
        let Linear { weight, bias } = filter;
        Ok(self.graph.convolve(input, Convolution { weight, bias, silu })?)
    }
}

pub(super) fn constant(value: f32, width: usize) -> Built<Tensor> {
    Ok(Tensor::from_f32("a constant", width, &vec![value; width])?)
}

/// `std::array::try_from_fn`, which is not yet stable.
pub(super) fn each<T, const N: usize>(make: impl FnMut(usize) -> Built<T>) -> Built<[T; N]> {
    let mut items = (0..N).map(make).collect::<Built<Vec<_>>>()?.into_iter();
    Ok(std::array::from_fn(|_| items.next().expect("there are N of them")))
}
