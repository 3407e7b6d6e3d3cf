//! Rotation and attention. MLX's fused attention takes one sequence at a time.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ops::Range;

use mlx_rs::error::Result;
use mlx_rs::fast::{ScaledDotProductAttentionMask as Mask, rope_dynamic};
use mlx_rs::ops::{clip, concatenate, select};
use mlx_rs::{Array, Dtype};
use penstock_backend::graph::TwoWayAttention;
use penstock_backend::{Attention, Batch, Chunk, PictureSight, Rope, RopePairs};

use super::arrays::{floats, indices, rows};
use super::cache::{Cache, Place, slots_of};

/// What the layers of one step share.
pub struct Attender<'a> {
    /// Each chunk that has rows, and where they are in the step.
    chunks: Vec<(&'a Chunk, Range<usize>)>,
    pub positions: Array,
    /// Each row's place along the first axis, and along each other where any row's differs.
    places: Vec<Array>,
    slots: Array,
    /// For each window and each sight of pictures, what each chunk sees.
    sights: HashMap<(Option<NonZeroUsize>, PictureSight), Vec<Sight>>,
    layer: usize,
}

struct Sight {
    place: Place,
    /// `[row, position]`, where a window or a picture makes it other than causal.
    mask: Option<Array>,
}

fn positions(chunk: &Chunk) -> Range<usize> {
    chunk.start..chunk.start + chunk.rows.len()
}

impl Sight {
    fn new(chunk: &Chunk, shape: &Attention) -> Result<Self> {
        let seen = shape.first_seen(chunk.start)..positions(chunk).end;
        let mut mask = None;
        let sees_ahead = shape.sees_whole_pictures() && !chunk.embeddings.is_empty();
        if sees_ahead || shape.first_seen(seen.end - 1) > seen.start {
            let keys = indices(seen.clone());
            let by_row = || (0..chunk.rows.len()).map(|row| chunk.seen_by(row, shape));
            let first = indices(by_row().map(|it| it.start)).expand_dims(1)?;
            let last = indices(by_row().map(|it| it.end - 1)).expand_dims(1)?;
            mask = Some(first.le(&keys)?.logical_and(keys.le(last)?)?);
        }
        Ok(Self { place: Place::new(&chunk.blocks, seen), mask })
    }
}

impl<'a> Attender<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        let mut end = 0;
        let chunks = batch.chunks.iter().filter(|chunk| !chunk.rows.is_empty());
        let spans = chunks.clone().map(|chunk| {
            end += chunk.rows.len();
            (chunk, end - chunk.rows.len()..end)
        });
        let places = chunks.clone().flat_map(|it| (0..it.rows.len()).map(|row| it.place(row)));
        let axes = if places.clone().all(|place| place == [place[0]; 3]) { 1 } else { 3 };
        Self {
            chunks: spans.collect(),
            places: (0..axes).map(|axis| indices(places.clone().map(|it| it[axis]))).collect(),
            positions: indices(chunks.clone().flat_map(positions)),
            slots: indices(chunks.flat_map(|chunk| slots_of(&chunk.blocks, positions(chunk)))),
            sights: HashMap::new(),
            layer: 0,
        }
    }

    /// The next layer's causal attention, through the cache.
    pub fn attend(
        &mut self,
        cache: &mut Cache,
        shape: &Attention,
        inputs: [&Array; 3],
    ) -> Result<Array> {
        let [query, key, value] = inputs.map(|input| split_heads(input, shape.head_size));
        let [query, key] = [query?, key?].map(|heads| self.rotate(&heads, &shape.rope));
        let mut query = query?;
        if let Some(scale) = shape.position_scale {
            let positions = self.chunks.iter().flat_map(|(chunk, _)| positions(chunk));
            let factors: Vec<_> = positions.map(|position| scale.at(position)).collect();
            query = query.multiply(floats(&factors).reshape(&[-1, 1, 1])?)?;
        }
        cache.store(self.layer, &self.slots, [key?, value?])?;
        let kind = (shape.window, shape.picture_sight);
        if !self.sights.contains_key(&kind) {
            let sights = self.chunks.iter().map(|(chunk, _)| Sight::new(chunk, shape));
            self.sights.insert(kind, sights.collect::<Result<_>>()?);
        }
        let sights = self.chunks.iter().zip(&self.sights[&kind]);
        let outputs = sights.map(|((_, span), Sight { place, mask })| {
            let [keys, values] = cache.read(self.layer, place)?;
            let mut query = rows(&query, span.clone())?;
            let mut mask = mask.as_ref().map(Mask::Array);
            if span.len() == 1 {
                // MLX would widen the whole context to the query's type, for the sake of one row.
                query = query.as_dtype(keys.dtype())?;
            } else {
                mask = mask.or(Some(Mask::Causal));
            }
            attend([&query, &keys, &values], shape.scale, mask)
        });
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        self.layer += 1;
        concatenate(&outputs, 0)
    }

    /// Each row attends to the rows of its chunk. `bias` holds that of `shape`.
    pub fn attend_both_ways(
        &self,
        inputs: [&Array; 3],
        shape: &TwoWayAttention,
        bias: Option<&Array>,
    ) -> Result<Array> {
        let [query, key, value] = inputs.map(|input| split_heads(input, shape.head_size));
        let [query, key] = [query?, key?].map(|heads| self.rotate(&heads, &shape.rope));
        let inputs = [query?, key?, value?];
        let outputs = self.chunks.iter().map(|(_, span)| {
            let [query, key, value] = inputs.each_ref().map(|input| rows(input, span.clone()));
            let added = added_to_scores(shape, bias, span.len())?;
            attend([&query?, &key?, &value?], shape.scale, added.as_ref().map(Mask::Array))
        });
        concatenate(&outputs.collect::<Result<Vec<_>>>()?, 0)
    }

    /// Each row counts as a sequence of one, with its place as the offset.
    fn rotate(&self, heads: &Array, rope: &Rope) -> Result<Array> {
        let turning = 2 * rope.frequencies.len();
        if turning == 0 {
            return Ok(heads.clone());
        }
        // MLX divides positions by these.
        let periods: Vec<f32> = rope.frequencies.iter().map(|it| it.recip() as f32).collect();
        let (input, periods) = (heads.expand_dims(2)?, floats(&periods));
        let is_adjacent = rope.pairs == RopePairs::Adjacent;
        let along = |places: &Array| {
            rope_dynamic(&input, turning as i32, is_adjacent, None, 1.0, places, &periods)
        };
        let mut turned = along(&self.places[0])?;
        for (axis, places) in (0..).zip(&self.places).skip(1).filter(|it| rope.axes.contains(&it.0))
        {
            let pair =
                |column: usize| if is_adjacent { column / 2 } else { column % (turning / 2) };
            let is_along = |column| column < turning && rope.axes[pair(column)] == axis;
            let columns: Vec<_> = (0..heads.dim(2) as usize).map(is_along).collect();
            turned = select(Array::from_slice(&columns, &[heads.dim(2)]), along(places)?, turned)?;
        }
        let turned = turned.reshape(heads.shape())?;
        if rope.magnitude == 1.0 {
            return Ok(turned);
        }
        let mut factors = vec![1.0; heads.dim(2) as usize];
        factors[..turning].fill(rope.magnitude as f32);
        turned.multiply(floats(&factors))
    }
}

/// The bias for each `[head, query, key]`, and minus infinity for a key out of reach.
fn added_to_scores(
    shape: &TwoWayAttention,
    bias: Option<&Array>,
    length: usize,
) -> Result<Option<Array>> {
    if bias.is_none() && shape.reach.is_none() {
        return Ok(None);
    }
    let offsets = indices(0..length).subtract(indices(0..length).expand_dims(1)?)?;
    let reach = Array::from_int(shape.reach.unwrap_or(length).min(length) as i32);
    let [zero, hidden] = [0.0, f32::NEG_INFINITY].map(Array::from_f32);
    let added = select(offsets.abs()?.le(reach)?, zero, hidden)?;
    let Some(bias) = bias else { return Ok(Some(added)) };
    let bias = bias.reshape(&[shape.heads as i32, -1])?;
    let middle = bias.dim(1) / 2;
    let columns = clip(offsets, (-middle, middle))?.add(Array::from_int(middle))?;
    bias.take_axis(columns, 1)?.add(added).map(Some)
}

fn split_heads(input: &Array, size: usize) -> Result<Array> {
    input.reshape(&[input.dim(0), -1, size as i32])
}

/// From a query, keys and values that are `[row, head, number]`, to `[row, width]`.
fn attend(inputs: [&Array; 3], scale: f32, mask: Option<Mask>) -> Result<Array> {
    let [query, keys, values] = inputs.map(|it| it.swap_axes(0, 1)?.expand_dims(0));
    let output =
        mlx_rs::fast::scaled_dot_product_attention(query?, keys?, values?, scale, mask, None)?;
    output.swap_axes(1, 2)?.reshape(&[inputs[0].dim(0), -1])?.as_dtype(Dtype::Float32)
}
