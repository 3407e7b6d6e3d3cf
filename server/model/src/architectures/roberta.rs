//! `RoBERTa` and XLM-RoBERTa: BERT, with positions that start after the padding token's id.
//! Conversion to GGUF drops the rows before that, and leaves a plain BERT.

use super::encoder::{BERT_NAMES, Encoder, Names, Shape};
use super::{Network, RopeOptions, bert};
use crate::error::Result;
use crate::source::Source;

pub(super) const NAMES: Names =
    Names { head: Some(["classifier.dense", "classifier.out_proj"]), ..BERT_NAMES };

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let Source::Folder(folder) = source else { return bert::load(source, options) };
    let shape = Shape::from_config(&folder.config, "gelu")?;
    let mut encoder = Encoder::read(source, shape, &NAMES, "roberta.")?;
    encoder.first_position = folder.config.get::<u32>("pad_token_id")?.unwrap_or(1) as usize + 1;
    encoder.build(options)
}
