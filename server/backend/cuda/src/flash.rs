//! How attention on tensor cores is divided among thread blocks. None of it changes a bit.

use penstock_backend::{Attention, Chunk};

use crate::cache::Layer;
use crate::driver::Traits;
use crate::kernels::{KernelSet, Specialized, Variant};
use crate::parameters::{
    CacheType, FLASH_LINES, FLASH_SEGMENT, KEY_TILE, LINE_NUMBERS, Sight, THREADS, USUAL_HEAD,
    WIDEST_VALUES,
};
use crate::tuning::Tuning;

/// A chunk of up to so many rows has too few tiles of queries to keep a GPU busy.
const SHORT_CHUNK: usize = 16;
/// So have the longer chunks of a step, if they have no more rows than this together.
const FEW_ROWS: usize = 128;
/// The words in the kernels' `QueryTile`.
pub const QUERY_TILE_WORDS: usize = 5;

pub struct Flash {
    pub variant: Variant,
    /// The blocks among which a head's values are divided.
    pub halves: usize,
}

/// What the kernel is specialized for, besides the cache's types.
#[derive(Debug, Clone, Copy)]
pub struct Heads {
    pub key_size: usize,
    pub value_size: usize,
    pub has_cap: bool,
    pub has_sinks: bool,
    pub sight: Sight,
}

impl Heads {
    pub fn plain(size: usize) -> Self {
        let sight = Sight::Earlier;
        Self { key_size: size, value_size: size, has_cap: false, has_sinks: false, sight }
    }
}

impl Flash {
    /// `None` where the simple kernels attend. Whoever asks for an F32 cache gets no rounding.
    pub fn new(shape: &Attention, sight: Sight, layer: &Layer, tuning: &Tuning) -> Option<Self> {
        let types = layer.types();
        if tuning.kernels == KernelSet::Simple || types.contains(&CacheType::F32) {
            return None;
        }
        let heads = Heads {
            key_size: shape.head_size,
            value_size: shape.value_size,
            has_cap: shape.soft_cap.is_some(),
            has_sinks: shape.sinks.is_some(),
            sight,
        };
        Self::of(heads, types, tuning.traits)
    }

    /// `None` if such a GPU has too little shared memory for such heads.
    pub fn of(heads: Heads, [keys, values]: [CacheType; 2], traits: Traits) -> Option<Self> {
        let tile_of = |numbers: usize| KEY_TILE * 2 * numbers.next_multiple_of(LINE_NUMBERS);
        let (tile, is_wide) = (tile_of(heads.key_size), heads.key_size > USUAL_HEAD);
        // Two blocks to a multiprocessor matter more than a deeper pipeline.
        let stages = if is_wide { 2 } else { (traits.shared_bytes_each(2) / tile).clamp(3, 5) - 1 };
        let constants = vec![
            ("HEAD_SIZE", heads.key_size as i32),
            ("VALUE_SIZE", heads.value_size as i32),
            ("KEY_TYPE", keys as i32),
            ("VALUE_TYPE", values as i32),
            ("KEY_STAGES", stages as i32),
            ("BY_WARPGROUP", traits.is_hopper().into()),
            ("HAS_CAP", heads.has_cap.into()),
            ("HAS_SINKS", heads.has_sinks.into()),
            ("SIGHT", heads.sight as i32),
        ];
        // The second of two stages only ever holds one block's share of the values.
        let last_stage = if is_wide { tile_of(WIDEST_VALUES) } else { tile };
        let (kernel, shared_bytes) = (Specialized::FlashAttend, stages * tile + last_stage);
        let variant =
            Variant { kernel, constants, threads: THREADS, shared_bytes, least_registers: 0 };
        let halves = heads.value_size.div_ceil(WIDEST_VALUES);
        (shared_bytes <= traits.most_shared_bytes()).then_some(Self { variant, halves })
    }

    /// For so many tiles of queries, of which the longest that is spread has `segments`.
    pub fn grid(
        &self,
        kv_heads: usize,
        tiles: usize,
        segments: usize,
        traits: Traits,
    ) -> [usize; 3] {
        let heads = kv_heads * self.halves;
        // Enough blocks for a few waves. One that finds no segment ends at once.
        let wanted = (8 * traits.multiprocessors).div_ceil(heads * tiles.max(1)).max(4);
        // One tile of queries needs no more blocks than the GPU holds.
        let at_once = (2 * traits.multiprocessors).div_ceil(heads);
        [heads, tiles, wanted.min(at_once.max(4)).min(segments).max(1)]
    }
}

const _: () = assert!(FLASH_LINES == KEY_TILE, "queries take as much shared memory as a stage");

/// What one row's segment leaves to be merged: each head's sums, maximum and total.
pub fn part_numbers(shape: &Attention) -> usize {
    shape.heads * (shape.value_size + 2)
}

pub fn segments(positions: usize) -> usize {
    positions.div_ceil(FLASH_SEGMENT)
}

/// The most rows of a step of so many chunks that are spread.
pub fn most_spread_rows(chunks: usize) -> usize {
    chunks.saturating_mul(SHORT_CHUNK).saturating_add(FEW_ROWS)
}

/// For each chunk, the first of its parts if its segments are spread over blocks. Each of its rows
/// then has a part for each segment of the chunk. There is room for so many `parts`. Merging stops at a
/// row's own segment, so a picture whose rows see ahead is not spread.
pub fn spread(chunks: &[&Chunk], parts: usize, sees_whole_pictures: bool) -> Vec<Option<usize>> {
    let long = chunks.iter().map(|chunk| chunk.rows.len()).filter(|&rows| rows > SHORT_CHUNK);
    let (longest, mut taken) =
        (if long.sum::<usize>() <= FEW_ROWS { FEW_ROWS } else { SHORT_CHUNK }, 0);
    let first_part = |chunk: &&Chunk| {
        let (rows, segments) = (chunk.rows.len(), segments(chunk.start + chunk.rows.len()));
        let sees_ahead = sees_whole_pictures && !chunk.embeddings.is_empty();
        let is_spread =
            segments > 1 && rows <= longest && taken + rows * segments <= parts && !sees_ahead;
        is_spread.then(|| {
            taken += rows * segments;
            taken - rows * segments
        })
    };
    chunks.iter().map(first_part).collect()
}

/// The kernels' `QueryTile`s, where `group` query heads share a KV head.
pub fn query_tiles(chunks: &[&Chunk], spread: &[Option<usize>], group: usize) -> Vec<u32> {
    let (mut words, mut first_row) = (Vec::new(), 0);
    for (chunk, first_part) in chunks.iter().zip(spread) {
        let lines = chunk.rows.len() * group;
        // The last see the most keys, so they start first.
        for first in (0..lines).step_by(FLASH_LINES).rev() {
            let (count, is_spread) = (FLASH_LINES.min(lines - first), first_part.is_some());
            let tile: [usize; QUERY_TILE_WORDS] =
                [first_row, chunk.start, first, count, is_spread.into()];
            words.extend(tile.map(|word| word as u32));
        }
        first_row += chunk.rows.len();
    }
    words
}
