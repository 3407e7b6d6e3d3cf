//! How a product on tensor cores is divided among thread blocks. None of it changes a bit: the cuts
//! in a sum follow from the matrix's columns alone.

use std::fmt;

use crate::driver::Traits;
use crate::fragments::Encoding;
use crate::kernels::{Specialized, Variant};
use crate::parameters::{CHUNK, MMA_ITEMS, MMA_ROWS, MOST_SLICES, TILE_PANELS, WARP};

/// A shorter slice would spend more on its start than on its sums. Changing it changes the bits.
const SHORTEST_SLICE: usize = 4;
const MOST_STAGES: usize = 8;

/// A matrix in fragment order.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub encoding: Encoding,
    pub panels: usize,
    pub chunks: usize,
}

impl Shape {
    pub fn of(encoding: Encoding, rows: usize, columns: usize) -> Self {
        Self { encoding, panels: rows.div_ceil(MMA_ROWS), chunks: columns.div_ceil(CHUNK) }
    }

    pub fn slice_chunks(self) -> usize {
        self.chunks.div_ceil(MOST_SLICES).max(SHORTEST_SLICE)
    }

    pub fn slices(self) -> usize {
        self.chunks.div_ceil(self.slice_chunks())
    }
}

/// What one thread block computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tile {
    /// One panel, with a warp for each slice.
    Few { items: usize },
    /// Eight panels. A warp has `warp_panels` of them, for a like share of the items.
    Many { items: usize, warp_panels: usize },
}

/// One product's thread blocks.
#[derive(Debug, Clone, Copy)]
pub struct Tiling {
    pub tile: Tile,
    /// Groups of items, tiles of rows, and slices where each has blocks of its own.
    pub grid: [usize; 3],
    pub threads: usize,
}

impl Tile {
    /// Those that are chosen, from the smallest.
    pub const USUAL: [Self; 5] = [
        Self::Few { items: 8 },
        Self::Few { items: 16 },
        Self::Many { items: 32, warp_panels: 1 },
        Self::Many { items: 64, warp_panels: 1 },
        Self::Many { items: 128, warp_panels: 2 },
    ];
    /// Those that a sweep also tries.
    pub const OTHERS: [Self; 3] = [
        Self::Many { items: 16, warp_panels: 1 },
        Self::Many { items: 64, warp_panels: 2 },
        Self::Many { items: 128, warp_panels: 1 },
    ];

    pub fn items(self) -> usize {
        let (Self::Few { items } | Self::Many { items, .. }) = self;
        items
    }

    /// The smallest that holds `items`, or else the largest.
    pub fn holding(items: usize, encoding: Encoding) -> Self {
        // With one panel to a block, more items than bits would take more bytes than the weights do.
        let suits = |tile: &Self| match *tile {
            Self::Few { items } => items <= (2 * encoding.bits()).max(MMA_ITEMS),
            Self::Many { .. } => true,
        };
        let [.., largest] = Self::USUAL;
        Self::USUAL.into_iter().filter(suits).find(|tile| tile.items() >= items).unwrap_or(largest)
    }

    pub fn choose(shape: Shape, items: usize, multiprocessors: usize) -> Self {
        let ([.., middle, largest], tile) = (Self::USUAL, Self::holding(items, shape.encoding));
        let blocks = items.div_ceil(tile.items()) * shape.panels.div_ceil(TILE_PANELS);
        if tile == largest && !fills(blocks, multiprocessors) { middle } else { tile }
    }

    /// For `groups` of items. Unless `may_split`, each block sums all slices.
    pub fn tiling(self, shape: Shape, groups: usize, may_split: Option<usize>) -> Tiling {
        if let Self::Few { .. } = self {
            let (grid, threads) = ([groups, shape.panels, 1], shape.slices() * WARP);
            return Tiling { tile: self, grid, threads };
        }
        let down = shape.panels.div_ceil(TILE_PANELS);
        let is_split =
            may_split.is_some_and(|multiprocessors| !fills(groups * down, multiprocessors));
        let grid = [groups, down, if is_split { shape.slices() } else { 1 }];
        Tiling { tile: self, grid, threads: TILE_PANELS * WARP }
    }

    pub fn variant(self, encoding: Encoding, traits: Traits) -> Variant {
        let inputs = self.items() * CHUNK * 2;
        let (kernel, warp_panels, stage) = match self {
            Self::Few { .. } => {
                (Specialized::MultiplyFew, 1, MOST_SLICES * (inputs + encoding.staged_bytes()))
            }
            Self::Many { warp_panels, .. } => (
                Specialized::MultiplyTiles,
                warp_panels,
                inputs + TILE_PANELS * encoding.staged_bytes(),
            ),
        };
        // Two blocks to a multiprocessor, where registers allow it and each keeps three stages.
        let [alone, paired] = [1, 2].map(|blocks| traits.shared_bytes_each(blocks) / stage);
        let stages =
            if self.items() <= 32 && paired >= 3 { paired } else { alone }.min(MOST_STAGES);
        let mut constants = encoding.constants();
        let own = [("TILE_ITEMS", self.items()), ("WARP_PANELS", warp_panels), ("STAGES", stages)];
        constants.extend(own.map(|(name, value)| (name, value as i32)));
        Variant { kernel, constants, threads: TILE_PANELS * WARP, shared_bytes: stages * stage }
    }
}

const _: () = assert!(TILE_PANELS == MOST_SLICES, "both kernels have eight warps at most");

/// Whether nearly every multiprocessor gets a block.
fn fills(blocks: usize, multiprocessors: usize) -> bool {
    16 * blocks >= 15 * multiprocessors
}

impl Tiling {
    /// The sums that wait for `join_slices`, if blocks take one slice each.
    pub fn partial_bytes(self, shape: Shape) -> usize {
        let ([groups, _, slices], items) = (self.grid, self.tile.items());
        if slices > 1 { 4 * slices * groups * items * shape.panels * MMA_ROWS } else { 0 }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Few { items } => write!(f, "{MMA_ROWS}x{items}"),
            Self::Many { items, warp_panels } => {
                let (rows, warp_rows) = (TILE_PANELS * MMA_ROWS, warp_panels * MMA_ROWS);
                write!(f, "{rows}x{items} by {warp_rows}x{}", items / warp_panels)
            }
        }
    }
}
