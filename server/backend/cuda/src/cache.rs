//! Where the KV cache of one GPU's layers holds what, as `kernels/cache.cu` lays it out.

use std::iter::{once, repeat_n};

use penstock_backend::graph::KvLayer;
use penstock_backend::{Error, KV_BLOCK_TOKENS, KvCapacity, KvPool, KvType};

use crate::parameters::{CacheType, LARGEST_HEAD, THREADS};

/// The dimensions in a piece.
const PIECE: usize = 8;
/// The dimensions that share a scale.
const GROUP: usize = 32;

/// In the order of their numbers, by which an array of two is indexed.
pub const POOLS: [KvPool; 2] = [KvPool::Full, KvPool::Window];

/// The blocks of one pool.
#[derive(Default)]
pub struct CacheLayout {
    layers: Vec<Layer>,
    pub block_bytes: usize,
}

#[derive(Clone, Copy)]
pub struct Layer {
    pub pool: KvPool,
    pub offset: usize,
    pub keys: Side,
    /// A latent's take no room, and have the keys' type.
    pub values: Side,
    heads: usize,
}

/// The keys or the values of one head in one block.
#[derive(Clone, Copy)]
pub struct Side {
    pub cache_type: CacheType,
    groups: usize,
    /// What one position takes in each of the side's arrays: codes, fifth bits and factors.
    widths: [usize; 3],
}

impl Side {
    fn new(kv_type: KvType, head_size: usize) -> Self {
        let (cache_type, bits, factors) = match kv_type {
            KvType::F32 => (CacheType::F32, 32, 0),
            KvType::F16 => (CacheType::F16, 16, 0),
            KvType::BF16 => (CacheType::BF16, 16, 0),
            KvType::Q8_0 => (CacheType::Q8_0, 8, 1),
            KvType::Q5_1 => (CacheType::Q5_1, 5, 2),
            KvType::Q5_0 => (CacheType::Q5_0, 5, 1),
            KvType::Q4_1 => (CacheType::Q4_1, 4, 2),
            KvType::Q4_0 => (CacheType::Q4_0, 4, 1),
            KvType::Iq4Nl => (CacheType::Iq4Nl, 4, 1),
        };
        let (groups, fifth) = (head_size.div_ceil(GROUP), bits % 2);
        let widths =
            [head_size * (bits - fifth) / 8, groups * GROUP * fifth / 8, groups * 2 * factors];
        Self { cache_type, groups, widths }
    }

    pub fn bytes(self) -> usize {
        KV_BLOCK_TOKENS * self.widths.iter().sum::<usize>()
    }
}

impl Layer {
    pub fn head_bytes(&self) -> usize {
        self.keys.bytes() + self.values.bytes()
    }

    /// That of the keys, and that of the values.
    pub fn types(&self) -> [CacheType; 2] {
        [self.keys.cache_type, self.values.cache_type]
    }

    /// Where a head's values start, after its keys or among them.
    pub fn values_offset(&self) -> usize {
        if self.values.bytes() == 0 { 0 } else { self.keys.bytes() }
    }

    /// The grid of `store_kv`. It also narrows so many `queries` for each head.
    pub fn store_grid(&self, rows: usize, queries: usize) -> [usize; 3] {
        [(rows * self.heads * self.keys.groups * GROUP / PIECE).div_ceil(THREADS), 2 + queries, 1]
    }
}

pub fn check_head(size: usize) -> Result<(), Error> {
    if size <= LARGEST_HEAD && size.is_multiple_of(PIECE) {
        return Ok(());
    }
    Err(Error::Device(format!(
        "attention heads of {size} are not implemented on CUDA, which takes multiples of {PIECE} \
         up to {LARGEST_HEAD}; use --device cpu"
    )))
}

impl CacheLayout {
    pub fn add(&mut self, shape: KvLayer, kv: KvCapacity) -> Layer {
        let value_type = if shape.value_size == 0 { kv.key_type } else { kv.value_type };
        let layer = Layer {
            pool: kv.pool_of(&shape),
            offset: self.block_bytes,
            keys: Side::new(kv.key_type, shape.key_size),
            values: Side::new(value_type, shape.value_size),
            heads: shape.heads,
        };
        self.block_bytes += layer.heads * layer.head_bytes();
        self.layers.push(layer);
        layer
    }

    pub fn bytes_per_token(&self) -> usize {
        self.block_bytes / KV_BLOCK_TOKENS
    }

    /// A block is a run of arrays, each `[position][width]`. These are the widths, in bytes. An
    /// exported position is its part of each, in the same order.
    fn widths(&self) -> impl Iterator<Item = usize> {
        let heads = self.layers.iter().flat_map(|it| repeat_n([it.keys, it.values], it.heads));
        heads.flatten().flat_map(|side| side.widths).filter(|&width| width > 0)
    }

    pub fn arrays(&self) -> usize {
        self.widths().count()
    }

    /// Where each array starts in an exported position, and last where that ends.
    pub fn array_starts(&self) -> Vec<u32> {
        let mut end = 0;
        let ends = self.widths().map(|width| {
            end += width as u32;
            end
        });
        once(0).chain(ends).collect()
    }
}
