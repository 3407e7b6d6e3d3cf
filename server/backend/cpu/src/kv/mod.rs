//! The paged KV cache. A block is contiguous: `[layer][KV head][keys, values]`.

mod coding;
mod side;

use std::ops::Range;

use memmap2::MmapMut;

use self::side::Side;
use super::memory::reserve;
use super::shared::SharedSlice;
use penstock_backend::{BlockCopy, BlockId, Error, Graph, KvCapacity, KvImport, KvRange};

pub struct KvCache {
    bytes: MmapMut,
    block_bytes: usize,
    layers: Vec<Layout>,
}

/// Where one layer lies in each block.
#[derive(Clone, Copy)]
pub struct Layout {
    pub keys: Side,
    pub values: Side,
    heads: usize,
    offset: usize,
    key_bytes: usize,
    head_bytes: usize,
    block_bytes: usize,
}

impl Layout {
    /// Where a head's keys and its values lie.
    fn head(&self, block: BlockId, head: usize) -> [Range<usize>; 2] {
        let start = block as usize * self.block_bytes + self.offset + head * self.head_bytes;
        [start..start + self.key_bytes, start + self.key_bytes..start + self.head_bytes]
    }
}

fn lay_out(graph: &Graph, capacity: KvCapacity) -> (Vec<Layout>, usize) {
    let (mut layers, mut offset) = (Vec::new(), 0);
    for shape in graph.attention_layers() {
        let (heads, head_size) = (shape.kv_heads, shape.head_size);
        let keys = Side { kv_type: capacity.key_type, is_keys: true, head_size };
        let values = Side { kv_type: capacity.value_type, is_keys: false, head_size };
        let (key_bytes, head_bytes) = (keys.bytes(), keys.bytes() + values.bytes());
        layers.push(Layout { keys, values, heads, offset, key_bytes, head_bytes, block_bytes: 0 });
        offset += heads * head_bytes;
    }
    for layer in &mut layers {
        layer.block_bytes = offset;
    }
    (layers, offset)
}

/// The memory that the cache takes when it is full.
pub fn cache_bytes(graph: &Graph, capacity: KvCapacity) -> usize {
    lay_out(graph, capacity).1.saturating_mul(capacity.blocks)
}

/// Each side of each head, with where it lies and the position's slot, in the order of an export.
fn export_order<'a>(
    layers: &'a [Layout],
    places: impl Iterator<Item = (BlockId, usize)> + 'a,
) -> impl Iterator<Item = (Side, Range<usize>, usize)> + 'a {
    places.flat_map(move |(block, slot)| {
        layers.iter().flat_map(move |layer| {
            (0..layer.heads).flat_map(move |head| {
                let [keys, values] = layer.head(block, head);
                [(layer.keys, keys, slot), (layer.values, values, slot)]
            })
        })
    })
}

impl KvCache {
    pub fn new(graph: &Graph, capacity: KvCapacity) -> Result<Self, Error> {
        let (layers, block_bytes) = lay_out(graph, capacity);
        let bytes = reserve(cache_bytes(graph, capacity), "the KV cache")?;
        Ok(Self { bytes, block_bytes, layers })
    }

    pub fn copy(&mut self, BlockCopy { from, to, .. }: BlockCopy) {
        let start = from as usize * self.block_bytes;
        self.bytes.copy_within(start..start + self.block_bytes, to as usize * self.block_bytes);
    }

    pub fn bytes_per_token(&self) -> usize {
        export_order(&self.layers, std::iter::once((0, 0)))
            .map(|(side, ..)| side.exported_bytes())
            .sum()
    }

    /// It holds nothing that other sequences left in the same blocks.
    pub fn export(&self, range: &KvRange) -> Vec<u8> {
        let mut out = Vec::with_capacity(range.positions.len() * self.bytes_per_token());
        for (side, range, slot) in export_order(&self.layers, range.places()) {
            side.export(&self.bytes[range], slot, &mut out);
        }
        out
    }

    pub fn import(&mut self, import: &KvImport) {
        let mut exported = import.bytes(self.bytes_per_token());
        for (side, range, slot) in export_order(&self.layers, import.range.places()) {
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

    /// The panel that holds the dimensions from `32 * panel`.
    pub fn values(&self, block: BlockId, head: usize, panel: usize) -> &[u8] {
        let ([_, values], size) = (self.layout.head(block, head), self.layout.values.panel_bytes());
        &self.bytes[values][panel * size..][..size]
    }
}

pub struct KvWriter<'a> {
    bytes: SharedSlice<'a, u8>,
    layout: Layout,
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
