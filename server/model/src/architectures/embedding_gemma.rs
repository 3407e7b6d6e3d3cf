//! `EmbeddingGemma` in a GGUF file: Gemma 3, attending both ways. A folder says that in its
//! configuration, and is Gemma 3's.

use super::decoder::Direction;
use super::{Network, RopeOptions, gemma3};
use crate::error::Result;
use crate::layout::GGUF_DENSE;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let mut decoder = gemma3::read(source)?;
    decoder.direction = Direction::BothWaysCentered;
    // They follow the pooling, so they are no part of the graph.
    decoder.tensors.weights.discard_if(|name| GGUF_DENSE.contains(&name));
    decoder.build(options)
}
