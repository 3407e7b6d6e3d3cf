//! How large a tower's runs are, and the memory that pictures take of an engine.

use std::sync::Arc;

use penstock_backend::{Attention, Demand, Device, Error, TowerLimits};
use penstock_model::{Model, Vision};

use crate::{EngineConfig, TowerDevice};

/// With two, one tenant's long run holds up no other's.
pub const LANES: usize = 2;
/// Beside the cache's capacity: a tile for each lane, and a copy of one on its way there.
const SPARE_TILES: usize = LANES + 1;

/// What requests must know of a tower.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TowerShape {
    /// The most rows of a tile that the context can hold.
    pub longest_tile: usize,
    pub row_token: u32,
}

impl TowerShape {
    pub fn new(vision: &Vision, context: usize) -> Self {
        let longest_tile = (vision.most_patches() / vision.tower().merged()).min(context);
        Self { longest_tile, row_token: vision.row_token() }
    }
}

pub fn limits(vision: &Vision, context: usize) -> TowerLimits {
    let rows = TowerShape::new(vision, context).longest_tile * vision.tower().merged();
    TowerLimits { rows, lanes: LANES }
}

/// The rows by which a step may pass its budget, so as not to end within a tile.
pub fn overrun(model: &Model, context: usize) -> usize {
    let is_whole = model.graph().attention_layers().any(Attention::sees_whole_pictures);
    let vision = model.vision().filter(|_| is_whole);
    vision.map_or(0, |vision| TowerShape::new(vision, context).longest_tile)
}

/// The bytes of a tower's activations and of the cache of embeddings, in one memory. They grow with
/// the context until it holds the longest tile.
#[derive(Debug, Clone, Copy, Default)]
pub struct PictureCost {
    least: usize,
    per_row: usize,
    longest_tile: usize,
}

impl PictureCost {
    pub(crate) fn bytes(self, context: usize) -> usize {
        self.least.saturating_add(self.per_row.saturating_mul(context.min(self.longest_tile)))
    }

    pub(crate) fn add(&mut self, other: Self) {
        *self = Self {
            least: self.least + other.least,
            per_row: self.per_row + other.per_row,
            ..other
        };
    }
}

impl EngineConfig {
    pub(crate) fn tower_device(&self) -> Arc<dyn Device> {
        match &self.tower.device {
            TowerDevice::Same => self.device(),
            TowerDevice::Cpu => Arc::new(self.cpu()),
            TowerDevice::Other(device) => device.clone(),
        }
    }

    /// The tower's memories with its weights, and then the host's for the embeddings.
    pub(crate) fn picture_costs(
        &self,
        vision: &Vision,
        context: usize,
    ) -> Result<Vec<(Demand, PictureCost)>, Error> {
        let (device, tower) = (self.tower_device(), vision.tower());
        let longest_tile = TowerShape::new(vision, context).longest_tile;
        let least = device.tower_demands(tower, limits(vision, 1))?;
        let most = device.tower_demands(tower, limits(vision, context))?;
        let cost = |(least, most): (Demand, Demand)| {
            let [least, all] = [&least, &most].map(|demand| demand.work + demand.cache);
            let per_row = all.saturating_sub(least).div_ceil(longest_tile.max(1));
            (most, PictureCost { least, per_row, longest_tile })
        };
        let row = tower.width() * size_of::<f32>();
        let (cached, per_row) = (self.cached_embeddings.saturating_mul(row), SPARE_TILES * row);
        let host = Demand { memory: None, weights: 0, cache: 0, work: 0 };
        let embeddings = (host, PictureCost { least: cached, per_row, longest_tile });
        Ok(least.into_iter().zip(most).map(cost).chain([embeddings]).collect())
    }
}
