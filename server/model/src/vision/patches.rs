//! From pixels to the rows that a tower is fed.

use std::fmt;
use std::sync::Arc;

use penstock_backend::tensor::checksum;
use penstock_backend::{Patches, Place};
use penstock_picture::{Filter, Pixels, Size};

use super::positions::Positions;
use super::processor::Levels;
use super::sizing::Plan;

/// With the next, the numbers of a tower's inputs.
pub(super) const PIXELS: usize = 0;
pub(super) const POSITIONS: usize = 1;

/// With the next, the axes of a patch's [`Place`].
pub(super) const ROW: u8 = 0;
pub(super) const COLUMN: u8 = 1;

/// The order of a patch's numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// All of red, then of green, then of blue.
    ChannelsFirst,
    ChannelsLast,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct PatchShape {
    /// In pixels.
    pub side: usize,
    /// How many patches lie along a side of the square that gives one embedding.
    pub merge: usize,
    pub order: Order,
}

impl PatchShape {
    /// The pixels along a side of what gives one embedding.
    pub fn span(self) -> usize {
        self.side * self.merge
    }

    /// Pixels that fill no patch are left out.
    pub fn patches_in(self, tile: Size) -> Size {
        Size::new(tile.width / self.side, tile.height / self.side)
    }

    pub fn embeddings_in(self, tile: Size) -> Size {
        Size::new(tile.width / self.span(), tile.height / self.span())
    }
}

pub(super) struct Cutter {
    pub shape: PatchShape,
    pub filter: Filter,
    pub levels: Levels,
    pub positions: Positions,
}

impl Cutter {
    pub fn check(&self, tile: Size) -> Result<(), String> {
        let (Size { width, height }, reach) = (self.shape.patches_in(tile), self.positions.reach());
        if width.max(height) <= reach {
            return Ok(());
        }
        Err(format!("would be {width} x {height} patches, but the model takes {reach} on a side"))
    }

    /// The tiles row by row, and then the whole picture.
    pub fn cut(self: &Arc<Self>, pixels: Pixels, plan: &Plan) -> Vec<Arc<dyn Patches>> {
        let resize = |pixels: Pixels, to: &Size| {
            if pixels.size() == *to { pixels } else { pixels.resized(*to, self.filter) }
        };
        let mut whole = Arc::new(plan.sizes.iter().fold(pixels, resize));
        let tile = |pixels: &Arc<Pixels>, corner| -> Arc<dyn Patches> {
            let grid = self.shape.patches_in(plan.tile);
            Arc::new(TilePatches { cutter: self.clone(), pixels: pixels.clone(), corner, grid })
        };
        let mut tiles = Vec::new();
        if whole.size() != plan.tile {
            for y in (0..whole.size().height).step_by(plan.tile.height) {
                let across = (0..whole.size().width).step_by(plan.tile.width);
                tiles.extend(across.map(|x| tile(&whole, [x, y])));
            }
            whole = Arc::new(whole.resized(plan.tile, self.filter));
        }
        tiles.push(tile(&whole, [0, 0]));
        tiles
    }
}

/// Its settings. The positions are weights.
impl fmt::Debug for Cutter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let levels = self.levels.as_flattened().iter().flat_map(|level| level.to_le_bytes());
        let levels = checksum(&levels.collect::<Vec<_>>());
        write!(f, "{:?} {:?} levels {levels:016x}", self.shape, self.filter)
    }
}

#[derive(Debug)]
struct TilePatches {
    cutter: Arc<Cutter>,
    pixels: Arc<Pixels>,
    /// The tile's first pixel.
    corner: [usize; 2],
    /// In patches.
    grid: Size,
}

impl TilePatches {
    /// A patch's column and row. The squares that merge go row by row, and so do the patches in one.
    fn locate(&self, row: usize) -> [usize; 2] {
        let merge = self.cutter.shape.merge;
        let (square, within) = (row / (merge * merge), row % (merge * merge));
        let across = self.grid.width / merge;
        [square % across * merge + within % merge, square / across * merge + within / merge]
    }

    fn write_pixels(&self, [x, y]: [usize; 2], out: &mut [f32]) {
        let Cutter { shape: PatchShape { side, order, .. }, ref levels, .. } = *self.cutter;
        let (to_next_pixel, to_next_channel) =
            if order == Order::ChannelsFirst { (1, side * side) } else { (3, 1) };
        let (left, top, mut at) = (self.corner[0] + x * side, self.corner[1] + y * side, 0);
        for line in top..top + side {
            for &[red, green, blue] in &self.pixels.row(line)[left..left + side] {
                out[at] = levels[0][red as usize];
                out[at + to_next_channel] = levels[1][green as usize];
                out[at + 2 * to_next_channel] = levels[2][blue as usize];
                at += to_next_pixel;
            }
        }
    }
}

impl Patches for TilePatches {
    fn rows(&self) -> usize {
        self.grid.area()
    }

    fn place(&self, row: usize) -> Place {
        let [x, y] = self.locate(row);
        [y, x, 0]
    }

    fn write(&self, input: usize, row: usize, out: &mut [f32]) {
        if input == PIXELS {
            self.write_pixels(self.locate(row), out);
        } else {
            self.cutter.positions.write(self.locate(row), self.grid, out);
        }
    }
}
