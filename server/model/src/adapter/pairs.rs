//! An adapter's matrices, as either format gives them.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_backend::{DType, Tensor};

use super::place::Place;
use crate::error::{Result, excerpt};
use crate::mapping::MappedFile;
use crate::weights::Weights;

pub(super) struct Contents {
    pub pairs: BTreeMap<Place, Pair>,
    /// The embedding and the output matrix that it was trained with, if it holds them.
    pub copies: Vec<(Place, Tensor)>,
    /// The name of a tensor that adapts a tower, if any does.
    pub of_tower: Option<String>,
    pub files: Vec<Arc<MappedFile>>,
}

/// A matrix gains `scale * up · down`. The embedding's `down` has a row for each token.
pub(super) struct Pair {
    pub down: Tensor,
    pub up: Tensor,
    pub scale: f32,
}

impl Contents {
    /// `weights` must have no tensor left.
    pub fn new(
        pairs: BTreeMap<Place, Pair>,
        copies: Vec<(Place, Tensor)>,
        weights: Weights,
    ) -> Result<Self> {
        if pairs.is_empty() {
            return Err(weights.error("holds no LoRA matrices"));
        }
        Ok(Self { pairs, copies, of_tower: None, files: weights.finish()?.files })
    }
}

/// The modules that have a tensor whose name ends so.
pub(super) fn modules(weights: &Weights, suffix: &str) -> Vec<String> {
    weights.entries().filter_map(|(name, _)| name.strip_suffix(suffix)).map(Into::into).collect()
}

/// A module's down and up matrices, whose names end in `suffixes`.
pub(super) fn take_pair(
    weights: &mut Weights,
    module: &str,
    suffixes: [&str; 2],
) -> Result<(Place, [Tensor; 2])> {
    let Some(place) = Place::of(module) else {
        return Err(weights.error(format!(
            "adapts {}; only the embedding, the output matrix, and the matrices of a layer's \
             mixer, dense feed-forward and shared expert can be adapted",
            excerpt(module)
        )));
    };
    let [down, up] = suffixes.map(|suffix| weights.take_any(&format!("{module}{suffix}")));
    Ok((place, [down?, up?]))
}

pub(super) fn floats(name: &str, shape: [usize; 2], values: impl Iterator<Item = f32>) -> Tensor {
    let bytes: Vec<u8> = values.flat_map(f32::to_le_bytes).collect();
    Tensor::new(name, DType::F32, shape, Arc::new(bytes), 0).expect("the values fill the shape")
}
