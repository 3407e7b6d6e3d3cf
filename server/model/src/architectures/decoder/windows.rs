//! Which layers have a sliding window.

use std::num::NonZeroUsize;

use serde_json::Value;

use super::config::Config;
use crate::error::Result;

/// No sequence is as long, and a device can still add a position to it in 32 bits.
const WIDEST: usize = 1 << 30;

pub struct Windows {
    /// The positions that a token sees, its own included.
    size: Option<NonZeroUsize>,
    layers: WindowedLayers,
}

pub enum WindowedLayers {
    All,
    From(usize),
    /// All but the last of each run of so many.
    AllButEvery(usize),
    Listed(Vec<bool>),
}

impl Windows {
    pub const NONE: Self = Self { size: None, layers: WindowedLayers::All };

    /// The sliding window, if one is stated. It is in the `usual` layers, unless the file lists others.
    pub fn read(config: &Config, usual: WindowedLayers) -> Result<Self> {
        let size = config.value("attention.sliding_window", "sliding_window")?;
        let pattern = config.gguf_key("attention.sliding_window_pattern");
        let types = config.layer_types("layer_types", &["sliding_attention", "full_attention"])?;
        let layers = match (types, config.values().get(&pattern)) {
            (Some(types), _) => {
                WindowedLayers::Listed(types.iter().map(|it| *it == "sliding_attention").collect())
            }
            (_, Some(Value::Array(flags))) => {
                if flags.len() != config.count(&config.gguf_key("block_count"), None)? {
                    return Err(
                        config.error(format!("{pattern} must have one item for each layer"))
                    );
                }
                WindowedLayers::Listed(config.require(&pattern)?)
            }
            (_, None | Some(Value::Null)) => usual,
            _ => WindowedLayers::AllButEvery(config.count(&pattern, None)?),
        };
        Ok(Self { size: size.and_then(|size: usize| NonZeroUsize::new(size.min(WIDEST))), layers })
    }

    pub fn size_in(&self, layer: usize) -> Option<NonZeroUsize> {
        self.size.filter(|_| match &self.layers {
            WindowedLayers::All => true,
            WindowedLayers::From(first) => layer >= *first,
            WindowedLayers::AllButEvery(period) => !(layer + 1).is_multiple_of(*period),
            WindowedLayers::Listed(flags) => flags.get(layer) == Some(&true),
        })
    }
}
