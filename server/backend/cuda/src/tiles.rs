//! How a product on tensor cores is divided among thread blocks. None of it changes a bit: the cuts
//! in a sum follow from the matrix's columns alone.

use std::fmt;

use crate::driver::Traits;
use crate::fragments::Encoding;
use crate::kernels::{Specialized, Variant};
use crate::parameters::{CHUNK, MMA_ROWS, MOST_SLICES, TILE_PANELS, WARP, WARPGROUP};

/// A shorter slice would spend more on its start than on its sums. Changing it changes the bits.
const SHORTEST_SLICE: usize = 4;
const MOST_STAGES: usize = 8;
/// Of a multiprocessor.
const REGISTERS: usize = 1 << 16;
/// A stage's two barriers.
const BARRIER_BYTES: usize = 16;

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

    pub fn bytes(self) -> usize {
        self.panels * self.encoding.panel_bytes(self.chunks * CHUNK).iter().sum::<usize>()
    }

    pub fn slice_chunks(self) -> usize {
        self.chunks.div_ceil(MOST_SLICES).max(SHORTEST_SLICE)
    }

    pub fn slices(self) -> usize {
        self.chunks.div_ceil(self.slice_chunks())
    }
}

/// What one thread block computes at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tile {
    /// One panel, with a warp for each slice.
    Few { items: usize },
    /// Eight panels. A warp has `warp_panels` of them, for a like share of the items.
    Many { items: usize, warp_panels: usize },
    /// On Hopper, four panels for each warpgroup, with so many `blocks` to a multiprocessor.
    Warpgroups { items: usize, warpgroups: usize, blocks: usize },
}

/// One product's thread blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tiling {
    pub tile: Tile,
    /// Of items.
    pub groups: usize,
    /// The slices if each is summed apart, or else 1.
    pub splits: usize,
}

impl Tile {
    pub const SMALLEST: Self = Self::Few { items: 4 };

    /// Those that are chosen on such a GPU, from the smallest.
    pub fn usual(traits: Traits, for_experts: bool) -> Vec<Self> {
        let many = |(items, warp_panels)| Self::Many { items, warp_panels };
        let by = |(items, warpgroups, blocks)| Self::Warpgroups { items, warpgroups, blocks };
        let larger: &[Self] = match (traits.is_hopper(), for_experts) {
            (false, _) => &[(32, 1), (64, 1), (128, 2)].map(many),
            (true, true) => &[(32, 2, 1), (64, 2, 1), (128, 2, 1)].map(by),
            (true, false) => {
                &[(32, 2, 2), (64, 1, 1), (64, 2, 2), (128, 1, 1), (128, 2, 1), (128, 3, 1)].map(by)
            }
        };
        [&[Self::SMALLEST, Self::Few { items: 8 }, Self::Few { items: 16 }], larger].concat()
    }

    /// Those, and any that such a GPU can also run.
    pub fn every(traits: Traits) -> Vec<Self> {
        let many = [(16, 1), (32, 1), (64, 1), (64, 2), (128, 1), (128, 2)];
        let many = many.map(|(items, warp_panels)| Self::Many { items, warp_panels });
        let mut tiles = Self::usual(traits, false);
        for tile in Self::usual(traits, true).into_iter().chain(many) {
            if !tiles.contains(&tile) {
                tiles.push(tile);
            }
        }
        tiles
    }

    /// Three warpgroups leave too few registers to widen weights.
    pub fn suits(self, encoding: Encoding) -> bool {
        encoding.bits() == 16 || !matches!(self, Self::Warpgroups { warpgroups: 3.., .. })
    }

    /// Whether it has the warps and the registers to collect an expert's items.
    pub fn can_gather(self) -> bool {
        match self {
            Self::Warpgroups { warpgroups, blocks, .. } => warpgroups == 2 && blocks == 1,
            _ => true,
        }
    }

    pub fn items(self) -> usize {
        let (Self::Few { items } | Self::Many { items, .. } | Self::Warpgroups { items, .. }) =
            self;
        items
    }

    pub fn panels(self) -> usize {
        match self {
            Self::Few { .. } => 1,
            Self::Many { .. } => TILE_PANELS,
            Self::Warpgroups { warpgroups, .. } => warpgroups * WARPGROUP / WARP,
        }
    }

    fn most_threads(self) -> usize {
        match self {
            Self::Few { .. } => MOST_SLICES * WARP,
            Self::Many { .. } => TILE_PANELS * WARP,
            Self::Warpgroups { warpgroups, .. } => (warpgroups + 1) * WARPGROUP,
        }
    }

    pub fn variant(self, encoding: Encoding, traits: Traits, for_experts: bool) -> Variant {
        let chunk = self.items() * CHUNK * 2 + self.panels() * encoding.staged_bytes();
        let fits = |blocks: usize, bytes: usize| traits.shared_bytes_each(blocks) >= bytes;
        // As many blocks to a multiprocessor as registers allow, while each keeps three stages.
        let resident =
            |most, stage: usize| (1..=most).rfind(|&it| fits(it, 3 * stage)).unwrap_or(1);
        // A quantized chunk is so small that a stage of several costs less for each.
        let is_quantized = encoding.bits() < 16;
        let (kernel, depth, stage, blocks, own) = match self {
            Self::Few { .. } => {
                let depth = if is_quantized && self == Self::SMALLEST { 2 } else { 1 };
                let stage = MOST_SLICES * depth * chunk;
                (
                    Specialized::MultiplyFew,
                    depth,
                    stage,
                    resident(4, stage),
                    vec![("WARP_PANELS", 1)],
                )
            }
            Self::Many { items, warp_panels } => {
                let blocks = resident(if items <= 32 { 2 } else { 1 }, chunk);
                (Specialized::MultiplyTiles, 1, chunk, blocks, vec![("WARP_PANELS", warp_panels)])
            }
            Self::Warpgroups { warpgroups, blocks, .. } => {
                let is_deep = |&depth: &usize| is_quantized && fits(blocks, 4 * depth * chunk);
                let depth = [4, 2].into_iter().find(is_deep).unwrap_or(1);
                let own = warpgroup_constants(warpgroups, blocks, for_experts);
                (Specialized::MultiplyWarpgroups, depth, depth * chunk + BARRIER_BYTES, blocks, own)
            }
        };
        let stages = (traits.shared_bytes_each(blocks) / stage).min(MOST_STAGES);
        let all = [
            ("TILE_ITEMS", self.items()),
            ("STAGES", stages),
            ("DEPTH", depth),
            ("BLOCKS", blocks),
        ];
        let mut constants = encoding.constants();
        constants.extend(all.into_iter().chain(own).map(|(name, value)| (name, value as i32)));
        let least_registers = match self {
            Self::Warpgroups { warpgroups: warpgroups @ 2.., blocks, .. } => {
                registers_at_launch(warpgroups, blocks)
            }
            _ => 0,
        };
        Variant {
            kernel,
            constants,
            threads: self.most_threads(),
            shared_bytes: stages * stage,
            least_registers,
        }
    }
}

/// A thread's registers come in eights.
fn share_of(registers: usize, among: usize) -> usize {
    (registers / among / 8 * 8).min(248)
}

fn registers_at_launch(warpgroups: usize, blocks: usize) -> usize {
    share_of(REGISTERS / WARPGROUP, blocks * (warpgroups + 1))
}

fn warpgroup_constants(
    warpgroups: usize,
    blocks: usize,
    gathers: bool,
) -> Vec<(&'static str, usize)> {
    let all = registers_at_launch(warpgroups, blocks) * (warpgroups + 1);
    let copier = if gathers { 72 } else { 32 };
    vec![
        ("WARP_PANELS", 1),
        ("WARPGROUPS", warpgroups),
        ("GATHERS", gathers.into()),
        ("COPIER_REGISTERS", copier),
        ("MULTIPLIER_REGISTERS", share_of(all - copier, warpgroups)),
    ]
}

impl Tiling {
    /// The tiles, each counted once for each split.
    pub fn tasks(self, shape: Shape) -> usize {
        self.groups * shape.panels.div_ceil(self.tile.panels()) * self.splits
    }

    pub fn grid(self, shape: Shape, traits: Traits) -> [usize; 3] {
        match self.tile {
            Tile::Warpgroups { blocks, .. } => {
                [self.tasks(shape).min(blocks * traits.multiprocessors), 1, 1]
            }
            tile => [self.groups, shape.panels.div_ceil(tile.panels()), self.splits],
        }
    }

    pub fn threads(self, shape: Shape) -> usize {
        if let Tile::Few { .. } = self.tile {
            shape.slices() * WARP
        } else {
            self.tile.most_threads()
        }
    }

    /// The sums that wait for `join_slices`.
    pub fn partial_bytes(self, shape: Shape) -> usize {
        let sums = self.groups * self.tile.items() * shape.panels * MMA_ROWS;
        if self.splits > 1 { 4 * self.splits * sums } else { 0 }
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.panels() * MMA_ROWS, self.items())?;
        match *self {
            Self::Few { .. } => Ok(()),
            Self::Many { items, warp_panels } => {
                write!(f, " by {}x{}", warp_panels * MMA_ROWS, items / warp_panels)
            }
            Self::Warpgroups { blocks, .. } => {
                write!(f, " by wgmma{}", if blocks > 1 { ", paired" } else { "" })
            }
        }
    }
}
