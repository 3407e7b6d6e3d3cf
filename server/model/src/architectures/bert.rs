//! BERT: learnt positions, and a type for each text of a pair.

use super::encoder::{BERT_NAMES, Encoder, GGUF_NAMES, Shape};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let (shape, names) = match source {
        Source::Gguf(gguf) => (Shape::from_gguf(&gguf.metadata, "bert")?, &GGUF_NAMES),
        Source::Folder(folder) => (Shape::from_config(&folder.config, "gelu")?, &BERT_NAMES),
    };
    Encoder::read(source, shape, names, "bert.")?.build(options)
}
