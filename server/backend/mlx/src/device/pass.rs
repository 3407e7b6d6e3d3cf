//! One forward pass, as arrays that MLX has yet to compute. An activation is `[row, width]`.

use std::collections::HashMap;
use std::f32::consts::FRAC_1_SQRT_2;
use std::ops::Range;

use mlx_rs::Array;
use mlx_rs::error::Result;
use mlx_rs::fast::{layer_norm, rms_norm};
use mlx_rs::ops::indexing::{argmax_axis, scatter_add_single};
use mlx_rs::ops::{clip, concatenate, erf, tanh};
use penstock_backend::graph::{AdaptedRows, Function, Op, Stored};
use penstock_backend::{Activation, Batch, Graph, LowRank, Tensor, Value, Want};

use super::arrays::{self, floats, indices, not_implemented};
use super::attention::Attender;
use super::cache::Cache;
use super::experts::{gate, mix};
use super::weights::Weights;

/// What a pass leaves. Each part is absent if no row wants it.
#[derive(Default)]
pub struct Ends {
    pub logits: Option<Array>,
    pub hidden: Option<Array>,
}

impl Ends {
    /// The best token in each row of logits.
    pub fn best(&self) -> Result<Option<Array>> {
        self.logits.as_ref().map(|logits| argmax_axis(logits, 1, false)).transpose()
    }
}

pub fn run(
    graph: &Graph,
    weights: &Weights,
    cache: &mut Cache,
    batch: &Batch,
    tokens: &Array,
) -> Result<Ends> {
    let (attender, values) = (Attender::new(batch), HashMap::new());
    let mut pass = Pass { weights, cache, batch, tokens, attender, values, hidden: None };
    let mut has_rows = tokens.size() > 0;
    for (index, op) in graph.ops().iter().enumerate() {
        has_rows = has_rows && pass.execute(index, op)?;
    }
    let logits = has_rows.then(|| pass.get(graph.logits()).contiguous()).transpose()?;
    Ok(Ends { logits, hidden: pass.hidden })
}

struct Pass<'a> {
    weights: &'a Weights,
    cache: &'a mut Cache,
    batch: &'a Batch,
    tokens: &'a Array,
    attender: Attender<'a>,
    values: HashMap<usize, Array>,
    hidden: Option<Array>,
}

impl Pass<'_> {
    fn get(&self, value: Value) -> &Array {
        &self.values[&value.id()]
    }

    fn product(&self, weight: &Tensor, input: Value) -> Result<Array> {
        self.weights.matrix(weight).times(self.get(input))
    }

    /// Returns whether any row is left.
    fn execute(&mut self, index: usize, op: &Op) -> Result<bool> {
        let weights = self.weights;
        let (out, result) = match op {
            Op::Embed { table, out } => (out, weights.matrix(table).rows(self.tokens)?),
            Op::TakeEmbeddings { value } => (value, self.take_embeddings(*value)?),
            Op::RmsNorm { input, weight, epsilon, out } => {
                let heads = self.get(*input).reshape(&[-1, weight.columns() as i32])?;
                let normed = rms_norm(heads, Some(weights.vector(weight)), *epsilon)?;
                (out, normed.reshape(&[-1, out.width() as i32])?)
            }
            Op::Project { input, products } => {
                for (weight, out) in products {
                    self.values.insert(out.id(), self.product(weight, *input)?);
                }
                return Ok(true);
            }
            Op::ProjectOnto { input, weight, residual } => {
                (residual, self.get(*residual).add(self.product(weight, *input)?)?)
            }
            Op::Gated { input, activation, gate: gates, up, out } => {
                (out, gate(*activation, &self.product(gates, *input)?, &self.product(up, *input)?)?)
            }
            Op::Gate { activation, up, gate: out } => {
                (out, gate(*activation, self.get(*out), self.get(*up))?)
            }
            Op::MixOnto { input, scores, mixture, residual } => {
                let [input, scores] = [*input, *scores].map(|value| self.get(value));
                let mixed = mix(mixture, weights.experts(index), input, scores)?;
                (residual, self.get(*residual).add(mixed)?)
            }
            Op::Scale { value, factor } => {
                (value, self.get(*value).multiply(Array::from_f32(*factor))?)
            }
            Op::AddBias { value, bias } => (value, self.get(*value).add(weights.vector(bias))?),
            Op::AddOnto { input, residual } => {
                (residual, self.get(*residual).add(self.get(*input))?)
            }
            Op::Attend { query, stored: Stored::KeyAndValue([key, value]), shape, out, .. } => {
                let inputs = [query, key, value].map(|value| &self.values[&value.id()]);
                (out, self.attender.attend(self.cache, shape, inputs)?)
            }
            Op::KeepOutputRows { input, out } => {
                let wanted = self.batch.rows().map(|row| row.want.is_some());
                let Some(kept) = keep(self.get(*input), wanted)? else { return Ok(false) };
                (out, kept)
            }
            Op::ReadHidden { input, out } => {
                let is_hidden = || self.batch.wants().map(|want| want == Want::Hidden);
                let hidden = keep(self.get(*input), is_hidden())?;
                let kept = keep(self.get(*input), is_hidden().map(|is_hidden| !is_hidden))?;
                self.hidden = hidden.map(|hidden| hidden.contiguous()).transpose()?;
                let Some(kept) = kept else { return Ok(false) };
                (out, kept)
            }
            Op::Adapt { input, change, onto, rows } => {
                (onto, self.adapt(*input, change, *onto, *rows)?)
            }
            Op::AddPlaces { value, positions, types } => {
                let typed =
                    self.get(*value).add(weights.matrix(types).rows(&self.texts(types))?)?;
                (value, typed.add(weights.matrix(positions).rows(&self.attender.positions)?)?)
            }
            Op::LayerNorm { value, weight, bias, epsilon } => {
                let [weight, bias] = [weight, bias].map(|vector| weights.vector(vector));
                (value, layer_norm(self.get(*value), weight, bias, *epsilon)?)
            }
            Op::Apply { value, function } => (value, apply(*function, self.get(*value))?),
            Op::AttendBothWays { inputs, shape, out } => {
                let bias = shape.bias.as_ref().map(|bias| weights.vector(bias));
                (out, self.attender.attend_both_ways(inputs.map(|it| self.get(it)), shape, bias)?)
            }
            other => return Err(not_implemented(other)),
        };
        self.values.insert(out.id(), result);
        Ok(true)
    }

    fn take_embeddings(&self, value: Value) -> Result<Array> {
        let (old, width) = (self.get(value), value.width());
        let kept =
            |rows: Range<usize>| (!rows.is_empty()).then(|| arrays::rows(old, rows)).transpose();
        let (mut pieces, mut first_row, mut end) = (Vec::new(), 0, 0);
        for chunk in &self.batch.chunks {
            for tile in &chunk.embeddings {
                pieces.extend(kept(end..first_row + tile.rows.start)?);
                pieces.push(floats(tile.taken(width)).reshape(&[-1, width as i32])?);
                end = first_row + tile.rows.end;
            }
            first_row += chunk.rows.len();
        }
        if pieces.is_empty() {
            return Ok(old.clone());
        }
        pieces.extend(kept(end..first_row)?);
        concatenate(&pieces, 0)
    }

    /// Only the rows that take the adapter are multiplied.
    fn adapt(
        &self,
        input: Value,
        change: &LowRank,
        onto: Value,
        rows: AdaptedRows,
    ) -> Result<Array> {
        let scales = self.batch.adapter_scales(change.adapter, rows);
        let picks = scales.enumerate().filter_map(|(row, it)| Some((row, it? * change.scale)));
        let (rows, scales): (Vec<_>, Vec<_>) = picks.unzip();
        if rows.is_empty() {
            return Ok(self.get(onto).clone());
        }
        let (rows, scales) = (indices(rows), floats(&scales).expand_dims(1)?);
        let [down, up] = [&change.down, &change.up].map(|weight| self.weights.matrix(weight));
        let terms = up.times(&down.times(&self.get(input).take_axis(&rows, 0)?)?)?;
        scatter_add_single(self.get(onto), rows, terms.multiply(scales)?.expand_dims(1)?, 0)
    }

    /// For each row, its row of `types`: that of the second text of a pair, or of the first.
    fn texts(&self, types: &Tensor) -> Array {
        indices(self.batch.chunks.iter().flat_map(|chunk| {
            let second = chunk.second_text.filter(|_| types.rows() > 1).unwrap_or(usize::MAX);
            (0..chunk.rows.len()).map(move |position| usize::from(position >= second))
        }))
    }
}

fn keep(input: &Array, wanted: impl Iterator<Item = bool>) -> Result<Option<Array>> {
    let rows = indices(wanted.enumerate().filter_map(|(row, wanted)| wanted.then_some(row)));
    (rows.size() > 0).then(|| input.take_axis(rows, 0)).transpose()
}

fn apply(function: Function, input: &Array) -> Result<Array> {
    match function {
        Function::Tanh => tanh(input),
        Function::Gelu => {
            let [half, one, slope] = [0.5, 1.0, FRAC_1_SQRT_2].map(Array::from_f32);
            erf(input.multiply(slope)?)?.add(one)?.multiply(half)?.multiply(input)
        }
        Function::SoftCap(cap) => {
            let cap = Array::from_f32(cap);
            tanh(input.divide(&cap)?)?.multiply(cap)
        }
        Function::GeluTanh => gate(Activation::GeluTanh, input, &Array::from_f32(1.0)),
        Function::Clamp { min, max } => clip(input, (min, max)),
        Function::ReluSquared => Err(not_implemented(function)),
    }
}
