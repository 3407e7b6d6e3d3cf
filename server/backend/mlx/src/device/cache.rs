//! The paged KV cache. Each layer has an array of keys and one of values, `[slot, KV head, head]`.
//! A block is 32 slots in a row.
//!
//! An MLX array never changes: a store makes a new one, which takes over the old one's buffer if
//! nothing else holds it. So nothing here may outlive a step with a handle on these arrays.

use std::ops::Range;

use mlx_rs::error::Result;
use mlx_rs::ops::indexing::{TryIndexOp, scatter_single};
use mlx_rs::ops::{clip, concatenate, zeros_dtype};
use mlx_rs::{Array, Dtype};
use penstock_backend::{
    Batch, BlockId, Error, Graph, KV_BLOCK_TOKENS, KvCapacity, KvImport, KvPool, KvRange, KvType,
};

use super::arrays::{from_bytes, indices, rows};

const LARGEST_F16: f32 = 65504.0;

pub fn slots(blocks: usize) -> usize {
    blocks.saturating_mul(KV_BLOCK_TOKENS)
}

pub fn bytes_per_token(graph: &Graph, kv: KvCapacity) -> usize {
    let size = |kv_type| if kv_type == KvType::F32 { 4 } else { 2 };
    let numbers = graph.attention_layers().map(|shape| shape.kv_heads * shape.head_size);
    numbers.sum::<usize>() * (size(kv.key_type) + size(kv.value_type))
}

/// The slots that hold these positions of a sequence.
pub fn slots_of(blocks: &[BlockId], positions: Range<usize>) -> impl Iterator<Item = usize> {
    positions.map(|at| slots(blocks[at / KV_BLOCK_TOKENS] as usize) + at % KV_BLOCK_TOKENS)
}

/// Some positions of a sequence, to be read in each layer.
pub enum Place {
    /// Their blocks follow each other, so nothing is copied.
    Run(Range<usize>),
    Scattered(Array),
}

impl Place {
    pub fn new(blocks: &[BlockId], positions: Range<usize>) -> Self {
        let slots: Vec<_> = slots_of(blocks, positions).collect();
        if slots.is_sorted_by(|before, after| before + 1 == *after) {
            Self::Run(slots[0]..slots[0] + slots.len())
        } else {
            Self::Scattered(indices(slots))
        }
    }

    fn of(&self, side: &Array) -> Result<Array> {
        match self {
            Self::Run(slots) => rows(side, slots.clone()),
            Self::Scattered(slots) => side.take_axis(slots, 0),
        }
    }
}

pub struct Cache {
    /// Keys, then values.
    layers: Vec<[Array; 2]>,
    blocks: usize,
    capacity: usize,
    bytes_per_token: usize,
}

impl Cache {
    pub fn new(graph: &Graph, kv: KvCapacity) -> std::result::Result<Self, Error> {
        let dtype = |kv_type| match kv_type {
            KvType::F16 => Ok(Dtype::Float16),
            KvType::F32 => Ok(Dtype::Float32),
            _ => Err(Error::Device(format!(
                "KV type {kv_type} is not implemented on MLX; use f16 or f32"
            ))),
        };
        let dtypes = [dtype(kv.key_type)?, dtype(kv.value_type)?];
        let layers = graph.attention_layers().map(|shape| {
            let shape = [0, shape.kv_heads as i32, shape.head_size as i32];
            let [keys, values] = dtypes.map(|dtype| zeros_dtype(&shape, dtype));
            let sides = [keys?, values?];
            mlx_rs::transforms::eval(&sides).map(|()| sides)
        });
        let layers = layers.collect::<Result<_>>().map_err(super::failed)?;
        Ok(Self {
            layers,
            blocks: 0,
            capacity: kv.blocks,
            bytes_per_token: bytes_per_token(graph, kv),
        })
    }

    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        self.layers.iter().flatten()
    }

    /// Makes room for the batch's blocks, then makes its copies and its imports.
    pub fn prepare(&mut self, batch: &Batch) -> Result<()> {
        self.grow(batch.blocks(KvPool::Full).max().map_or(0, |last| last as usize + 1))?;
        for copy in &batch.copies {
            let [from, to] =
                [copy.from, copy.to].map(|block| indices(slots_of(&[block], 0..KV_BLOCK_TOKENS)));
            for side in self.layers.iter_mut().flatten() {
                let block = side.take_axis(&from, 0)?;
                put(side, &to, &block)?;
            }
        }
        batch.imports.iter().try_for_each(|import| self.import(import))
    }

    /// Blocks are handed out from the lowest, so memory is taken as they are first used.
    fn grow(&mut self, needed: usize) -> Result<()> {
        if needed <= self.blocks {
            return Ok(());
        }
        let blocks = needed.next_power_of_two().min(self.capacity);
        for side in self.layers.iter_mut().flatten() {
            let shape = [slots(blocks - self.blocks) as i32, side.dim(1), side.dim(2)];
            *side = concatenate(&[&*side, &zeros_dtype(&shape, side.dtype())?], 0)?;
        }
        self.blocks = blocks;
        Ok(())
    }

    /// Stores keys and values, which are `[row, KV head, head]` in F32.
    pub fn store(&mut self, layer: usize, slots: &Array, new: [Array; 2]) -> Result<()> {
        for (side, mut new) in self.layers[layer].iter_mut().zip(new) {
            if side.dtype() == Dtype::Float16 {
                // An infinity would turn the zero weight of a masked position into NaN.
                new = clip(new, (-LARGEST_F16, LARGEST_F16))?.as_dtype(Dtype::Float16)?;
            }
            put(side, slots, &new)?;
        }
        Ok(())
    }

    pub fn read(&self, layer: usize, place: &Place) -> Result<[Array; 2]> {
        let [keys, values] = &self.layers[layer];
        Ok([place.of(keys)?, place.of(values)?])
    }

    /// The range's bytes in the layout of an export, if it has any.
    pub fn export(&self, range: &KvRange) -> Result<Option<Array>> {
        if self.layers.is_empty() {
            return Ok(None);
        }
        let length = range.positions.len();
        let place = Place::new(&range.blocks, range.positions.clone());
        let layers = (0..self.layers.len()).map(|layer| {
            let [keys, values] = self.read(layer, &place)?.map(|side| side.view::<u8>());
            concatenate(&[keys?, values?], 2)?.reshape(&[length as i32, -1])
        });
        concatenate(&layers.collect::<Result<Vec<_>>>()?, 1)?.contiguous().map(Some)
    }

    fn import(&mut self, import: &KvImport) -> Result<()> {
        if self.layers.is_empty() {
            return Ok(());
        }
        let KvRange { positions, blocks, .. } = &import.range;
        let all = from_bytes(import.bytes(self.bytes_per_token), positions.len(), Dtype::Uint8)?;
        let (slots, mut start) = (indices(slots_of(blocks, positions.clone())), 0);
        for sides in &mut self.layers {
            let heads = sides[0].dim(1);
            let [key, value] = sides.each_ref().map(|side| side.dim(2) * side.item_size() as i32);
            let end = start + heads * (key + value);
            let layer = all.try_index((.., start..end))?.reshape(&[-1, heads, key + value])?;
            for (side, part) in sides.iter_mut().zip(layer.split_at_indices(&[key], 2)?) {
                let new = part.contiguous()?.view_dtype(side.dtype())?;
                put(side, &slots, &new)?;
            }
            start = end;
        }
        Ok(())
    }
}

fn put(side: &mut Array, slots: &Array, new: &Array) -> Result<()> {
    *side = scatter_single(&*side, slots, new.expand_dims(1)?, 0)?;
    Ok(())
}
