//! Whether a model takes pictures, and with which projector.

use anyhow::{Context, Result};
use penstock_model::{Model, Projector, VisionOptions};

use crate::args::Options;

/// Fetches the projector if need be.
pub fn vision(options: &Options) -> Result<VisionOptions> {
    let pictures = &options.pictures;
    let projector = match &pictures.projector {
        _ if pictures.are_off => Projector::None,
        Some(source) => Projector::File(options.hub.locate(source).context("--mmproj")?),
        None => Projector::Own,
    };
    Ok(VisionOptions {
        projector,
        min_tokens: pictures.min_tokens,
        max_tokens: pictures.max_tokens,
    })
}

pub fn announce(options: &Options, model: &Model) {
    if model.vision().is_none() {
        for flag in options.pictures.needing_a_tower() {
            tracing::warn!("{flag} has no effect. The model takes no pictures.");
        }
    }
}
