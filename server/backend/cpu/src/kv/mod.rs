//! The paged KV cache. A block is contiguous: `[layer of its pool][KV head][keys, values]`.
//! The window pool follows the full one.

mod coding;
mod side;

use std::ops::Range;

use memmap2::MmapMut;

use self::side::Side;
use super::memory::reserve;
use super::panels::PANEL;
use super::shared::{SharedSlice, scratch};
use super::simd::Cpu;
use penstock_backend::{
    BlockCopy, BlockId, DType, Error, Graph, KvCapacity, KvImport, KvPool, KvRange,
};

pub struct KvCache {
    bytes: MmapMut,
    pools: [Blocks; 2],
    layers: Vec<Layout>,
}

/// Where the blocks of one pool lie.
#[derive(Clone, Copy, Default)]
struct Blocks {
    start: usize,
    block_bytes: usize,
}

impl Blocks {
    fn get(self, block: BlockId) -> Range<usize> {
        let start = self.start + block as usize * self.block_bytes;
        start..start + self.block_bytes
    }
}

/// Where one layer lies in each block.
#[derive(Clone, Copy)]
pub struct Layout {
    pub pool: KvPool,
    pub keys: Side,
    /// A latent's have no dimensions, and so no bytes.
    values: Side,
    heads: usize,
    offset: usize,
    key_bytes: usize,
    head_bytes: usize,
    blocks: Blocks,
}

impl Layout {
    /// Where a head's keys and its values lie.
    fn head(&self, block: BlockId, head: usize) -> [Range<usize>; 2] {
        let start = self.blocks.get(block).start + self.offset + head * self.head_bytes;
        [start..start + self.key_bytes, start + self.key_bytes..start + self.head_bytes]
    }
}

/// The layers, the pools, and the size of them all.
fn lay_out(graph: &Graph, capacity: KvCapacity) -> (Vec<Layout>, [Blocks; 2], usize) {
    let (mut layers, mut pools) = (Vec::new(), [Blocks::default(); 2]);
    for layer in graph.kv_layers() {
        let keys = Side { kv_type: capacity.key_type, is_keys: true, head_size: layer.key_size };
        let values =
            Side { kv_type: capacity.value_type, is_keys: false, head_size: layer.value_size };
        let (key_bytes, head_bytes) = (keys.bytes(), keys.bytes() + values.bytes());
        let (pool, heads) = (capacity.pool_of(&layer), layer.heads);
        let blocks @ Blocks { block_bytes: offset, .. } = pools[pool as usize];
        layers.push(Layout { pool, keys, values, heads, offset, key_bytes, head_bytes, blocks });
        pools[pool as usize].block_bytes += heads * head_bytes;
    }
    let mut bytes = 0_usize;
    for pool in [KvPool::Full, KvPool::Window] {
        let blocks = &mut pools[pool as usize];
        blocks.start = bytes;
        bytes = bytes.saturating_add(blocks.block_bytes.saturating_mul(capacity.blocks_in(pool)));
    }
    for layer in &mut layers {
        layer.blocks = pools[layer.pool as usize];
    }
    (layers, pools, bytes)
}

/// The memory that the cache takes when it is full.
pub fn cache_bytes(graph: &Graph, capacity: KvCapacity) -> usize {
    lay_out(graph, capacity).2
}

/// Each side of each head, with where it lies and the position's slot, in the order of an export.
fn export_order<'a>(
    layers: &'a [Layout],
    pool: KvPool,
    places: impl Iterator<Item = (BlockId, usize)> + 'a,
) -> impl Iterator<Item = (Side, Range<usize>, usize)> + 'a {
    places.flat_map(move |(block, slot)| {
        layers.iter().filter(move |layer| layer.pool == pool).flat_map(move |layer| {
            (0..layer.heads).flat_map(move |head| {
                let [keys, values] = layer.head(block, head);
                [(layer.keys, keys, slot), (layer.values, values, slot)]
            })
        })
    })
}

impl KvCache {
    pub fn new(graph: &Graph, capacity: KvCapacity) -> Result<Self, Error> {
        let (layers, pools, bytes) = lay_out(graph, capacity);
        Ok(Self { bytes: reserve(bytes, "the KV cache")?, pools, layers })
    }

    pub fn copy(&mut self, BlockCopy { pool, from, to }: BlockCopy) {
        let blocks = self.pools[pool as usize];
        self.bytes.copy_within(blocks.get(from), blocks.get(to).start);
    }

    pub fn bytes_per_token(&self, pool: KvPool) -> usize {
        export_order(&self.layers, pool, std::iter::once((0, 0)))
            .map(|(side, ..)| side.exported_bytes())
            .sum()
    }

    /// It holds nothing that other sequences left in the same blocks.
    pub fn export(&self, range: &KvRange) -> Vec<u8> {
        let mut out = Vec::with_capacity(range.positions.len() * self.bytes_per_token(range.pool));
        for (side, range, slot) in export_order(&self.layers, range.pool, range.places()) {
            side.export(&self.bytes[range], slot, &mut out);
        }
        out
    }

    pub fn import(&mut self, import: &KvImport) {
        let pool = import.range.pool;
        let mut exported = import.bytes(self.bytes_per_token(pool));
        for (side, range, slot) in export_order(&self.layers, pool, import.range.places()) {
            let bytes;
            (bytes, exported) = exported.split_at(side.exported_bytes());
            side.import(&mut self.bytes[range], slot, bytes);
        }
    }

    pub fn reader(&self, layer: usize) -> KvReader<'_> {
        KvReader { bytes: &self.bytes, layout: self.layers[layer] }
    }

    pub fn writer(&mut self, layer: usize) -> KvWriter<'_> {
        KvWriter { bytes: SharedSlice::new(&mut self.bytes), layout: self.layers[layer] }
    }
}

pub struct KvReader<'a> {
    bytes: &'a [u8],
    pub layout: Layout,
}

impl KvReader<'_> {
    pub fn keys(&self, block: BlockId, head: usize) -> &[u8] {
        let [keys, _] = self.layout.head(block, head);
        &self.bytes[keys]
    }

    /// As they are stored. A latent has none.
    pub fn values(&self, block: BlockId, head: usize) -> &[u8] {
        let [_, values] = self.layout.head(block, head);
        &self.bytes[values]
    }

    /// The `size` dimensions of a head's values, as float panels of the type that it returns.
    pub fn read_values<'a>(
        &'a self,
        cpu: Cpu,
        (block, head): (BlockId, usize),
        size: usize,
        [floats, turned]: &'a mut [Vec<u8>; 2],
    ) -> (DType, &'a [u8]) {
        let Layout { keys, values, .. } = self.layout;
        if values.head_size > 0 {
            return (values.float_type(), values.read(cpu, self.values(block, head), floats));
        }
        let (dtype, all) = (keys.float_type(), keys.read(cpu, self.keys(block, head), floats));
        let line = PANEL * dtype.block().1;
        let lines = &all[(keys.head_size - size) * line..][..size * line];
        let panels = scratch(turned, size.next_multiple_of(PANEL) * line);
        let transpose = if dtype == DType::F32 { transpose::<4> } else { transpose::<2> };
        transpose(lines, panels);
        (dtype, panels)
    }
}

/// From keys' panels, in which a line is a dimension, to values', in which it is a position.
fn transpose<const SIZE: usize>(keys: &[u8], values: &mut [u8]) {
    let keys = keys.as_chunks::<SIZE>().0.as_chunks::<PANEL>().0;
    let values = values.as_chunks_mut::<SIZE>().0.as_chunks_mut::<PANEL>().0;
    for (keys, values) in keys.chunks(PANEL).zip(values.as_chunks_mut::<PANEL>().0) {
        for (dimension, line) in (0..PANEL).zip(keys) {
            for position in 0..PANEL {
                values[position][dimension] = line[position];
            }
        }
    }
}

pub struct KvWriter<'a> {
    bytes: SharedSlice<'a, u8>,
    pub layout: Layout,
}

impl KvWriter<'_> {
    /// Stores one head's key and value for one position.
    ///
    /// # Safety
    /// No other thread may be storing to the same head.
    pub unsafe fn store(
        &self,
        (block, slot): (BlockId, usize),
        head: usize,
        key: &[f32],
        value: &[f32],
    ) {
        // SAFETY: the ranges belong to this head alone.
        let part = |range: Range<usize>| unsafe { self.bytes.part(range.start, range.len()) };
        let [keys, values] = self.layout.head(block, head).map(part);
        self.layout.keys.store(keys, slot, key);
        self.layout.values.store(values, slot, value);
    }
}
