//! How a model takes pictures: its tower, and what a picture becomes in a prompt.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use penstock_backend::{Patches, Tower};
use penstock_picture::{Pixels, Size};

/// Where a model's tower comes from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Projector {
    /// Its folder, if that has one that is implemented. A GGUF file has none.
    #[default]
    Own,
    /// A GGUF file, as `--mmproj` names it.
    File(PathBuf),
    None,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VisionOptions {
    pub projector: Projector,
    /// Bounds on the embeddings of one picture, in place of the model's own.
    pub min_tokens: Option<usize>,
    pub max_tokens: Option<usize>,
}

/// What a picture becomes in a prompt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Layout {
    /// All of them, with the marks around and between the tiles. A tile's rows have a placeholder.
    pub tokens: Vec<u32>,
    pub tiles: Vec<Tile>,
    /// The most memory that [`Vision::patches`] takes beside its input, its result included.
    pub patches_cost: usize,
}

/// The embeddings of one run of the tower.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tile {
    /// Among the layout's tokens.
    pub rows: Range<usize>,
    /// Present if the decoder rotates by rows and columns. For a tile that starts at position `p`,
    /// row `r` then has the place `[p, p + r / width, p + r % width]`, and the token after the tile
    /// has the position `p + max(width, height)`.
    pub grid: Option<Size>,
}

#[derive(Debug)]
pub struct Vision {}

impl Vision {
    pub fn tower(&self) -> &Tower {
        todo!()
    }

    /// The most patches of any tile.
    pub fn most_patches(&self) -> usize {
        todo!()
    }

    /// The most embeddings of any picture.
    pub fn most_embeddings(&self) -> usize {
        todo!()
    }

    /// What the model's own chat template writes for a picture. A layout's tokens replace all of it.
    pub fn spelling(&self) -> &str {
        todo!()
    }

    /// The token that the decoder looks up for a row of a tile.
    pub fn row_token(&self) -> u32 {
        todo!()
    }

    /// Equal for models that make the same embeddings of a file, given equal weights.
    pub fn settings(&self) -> String {
        todo!()
    }

    /// The error reads as a sentence about "the picture".
    pub fn layout(&self, _size: Size) -> Result<Layout, String> {
        todo!()
    }

    /// The tower's input for each tile of the picture's layout.
    pub fn patches(&self, _pixels: Pixels) -> Vec<Arc<dyn Patches>> {
        todo!()
    }
}
