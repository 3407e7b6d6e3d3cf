//! Phi-3, Phi-3.5 and Phi-4: fused matrices, and `LongRoPE` in the models with a long context.

use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Dense, Layer, WindowedLayers, Windows};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "rms_norm_eps": 1e-5, "max_position_embeddings": 4096,
        "original_max_position_embeddings": 4096,
    });
    let config = Config::new(source, defaults)?;
    let windows = Windows::read(&config, WindowedLayers::All)?;
    let decoder = Decoder::read(source, &config)?.stack(&config, |layer| {
        let attention =
            Attention { window: windows.size_in(layer.index), ..Attention::read(layer)? };
        Ok(Layer::new(attention, Dense { is_fused: true, ..Dense::read(layer)? }))
    });
    decoder?.build(options)
}
