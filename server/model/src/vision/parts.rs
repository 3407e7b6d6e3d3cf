//! A tower, with all that prepares its input.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_backend::{Patches, Tensor, Tower};
use penstock_picture::{MAX_PIXELS, Pixels, Size};

use super::layout::{Layout, Marks};
use super::patches::Cutter;
use super::sizing::{Bounds, Plan, Sizing};
use crate::mapping::MappedFile;
use crate::weights::Taken;

/// A bound on what a number in a file can make a device reserve.
const MOST_PATCHES: usize = 1 << 18;

/// What a family makes of its files.
#[derive(Debug)]
pub(super) struct Parts {
    pub tower: Tower,
    pub sizing: Box<dyn Sizing>,
    pub cutter: Arc<Cutter>,
    pub marks: Marks,
    /// In place of the placeholder.
    pub row_token: Option<u32>,
    /// Whether the decoder rotates by rows and columns.
    pub has_grid: bool,
}

impl Parts {
    pub fn bound(&mut self, bounds: Bounds) -> Result<(), String> {
        self.sizing.bound(bounds)?;
        let patches = self.most_patches();
        let pixels = patches.saturating_mul(self.cutter.shape.side.pow(2));
        if patches > MOST_PATCHES || pixels > MAX_PIXELS {
            return Err(format!(
                "would cut a picture into {patches} patches of {pixels} pixels in all, and the \
                 limits are {MOST_PATCHES} and {MAX_PIXELS}"
            ));
        }
        Ok(())
    }

    fn most_patches(&self) -> usize {
        self.sizing.most_in_tile().saturating_mul(self.tower.merged())
    }
}

#[derive(Debug)]
pub struct Vision {
    pub(super) parts: Parts,
    pub(super) family: &'static str,
    /// The projector, or the model's folder.
    pub(super) path: PathBuf,
    pub(super) weights: Taken,
}

impl Vision {
    pub fn tower(&self) -> &Tower {
        &self.parts.tower
    }

    /// The projector type that llama.cpp has for its kind, such as `idefics3`.
    pub fn family(&self) -> &'static str {
        self.family
    }

    /// The most patches of any tile.
    pub fn most_patches(&self) -> usize {
        self.parts.most_patches()
    }

    /// The most embeddings of any picture.
    pub fn most_embeddings(&self) -> usize {
        self.parts.sizing.most_in_picture()
    }

    /// What the model's own chat template writes for a picture. A layout's tokens replace all of it.
    pub fn spelling(&self) -> &str {
        &self.parts.marks.spelling
    }

    /// The token that the decoder looks up for a row of a tile.
    pub fn row_token(&self) -> u32 {
        self.parts.row_token.unwrap_or(self.parts.marks.placeholder)
    }

    /// Equal for models that make the same embeddings of a file, given equal weights.
    pub fn settings(&self) -> String {
        format!("{:?} {:?}", self.parts.sizing, self.parts.cutter)
    }

    /// The error reads as a sentence about "the picture".
    pub fn layout(&self, size: Size) -> Result<Layout, String> {
        let Parts { cutter, marks, has_grid, .. } = &self.parts;
        let plan = self.plan(size)?;
        let grid = cutter.shape.embeddings_in(plan.tile);
        Ok(marks.layout(&plan, grid, *has_grid, plan.cost(size)))
    }

    /// The tower's input for each tile of the picture's layout. With no layout there is none.
    pub fn patches(&self, pixels: Pixels) -> Vec<Arc<dyn Patches>> {
        let plan = self.plan(pixels.size());
        plan.map(|plan| self.parts.cutter.cut(pixels, &plan)).unwrap_or_default()
    }

    fn plan(&self, size: Size) -> Result<Plan, String> {
        let Size { width, height } = size;
        if size.area() == 0 {
            return Err("has no pixels".into());
        }
        let plan = self.parts.sizing.plan(size);
        let plan = plan.and_then(|plan| self.parts.cutter.check(plan.tile).map(|()| plan));
        plan.map_err(|cause| format!("has {width} x {height} pixels, and {cause}"))
    }

    /// The projector, or the model's folder.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The tower's weights, as its files store them.
    pub fn tensors(&self) -> &[Tensor] {
        &self.weights.tensors
    }

    pub(crate) fn files(&self) -> &[Arc<MappedFile>] {
        &self.weights.files
    }
}
