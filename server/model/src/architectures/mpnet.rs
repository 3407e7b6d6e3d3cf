//! `MPNet`: `RoBERTa` with no types, and a bias on each score for the distance from query to key.

use penstock_backend::Tensor;

use super::encoder::{Encoder, Names, Projections, Shape};
use super::{Network, RopeOptions, roberta};
use crate::error::Result;
use crate::source::Source;

/// Half are for keys after the query.
const BUCKETS: usize = 32;
/// Each shorter distance has a bucket of its own.
const EXACT: usize = 8;
const FARTHEST: usize = 128;
/// transformers fixes this, whatever the padding token is.
const FIRST_POSITION: usize = 2;

const NAMES: Names = Names {
    types: None,
    query_key_value: Projections::Apart([
        "attention.attn.q",
        "attention.attn.k",
        "attention.attn.v",
    ]),
    attention_output: "attention.attn.o",
    attention_norm: "attention.LayerNorm",
    ..roberta::NAMES
};

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let config = match source {
        Source::Folder(folder) => &folder.config,
        Source::Gguf(gguf) => return Err(gguf.metadata.error("MPNet is read only from a folder")),
    };
    config.refuse_unless("relative_attention_num_buckets", &BUCKETS, "a number other than 32")?;
    let shape = Shape::from_config(config, "gelu")?;
    let heads = shape.heads;
    let mut encoder = Encoder::read(source, shape, &NAMES, "mpnet.")?;
    let name = format!("{}encoder.relative_attention_bias.weight", encoder.root);
    let by_bucket = &encoder.weights.take(&name, Some(BUCKETS), heads)?.to_f32();
    let row = |head| (0..=2 * FARTHEST).map(move |key| by_bucket[bucket(key) * heads + head]);
    let rows: Vec<_> = (0..heads).flat_map(row).collect();
    let bias = Tensor::from_f32(&name, 2 * FARTHEST + 1, &rows);
    encoder.relative_bias = Some(bias.map_err(|cause| config.error(cause))?);
    encoder.first_position = FIRST_POSITION;
    encoder.build(options)
}

/// For a query at position [`FARTHEST`]. Beyond [`EXACT`], two buckets share each doubling.
fn bucket(key: usize) -> usize {
    let distance = key.abs_diff(FARTHEST);
    let halves = (distance.pow(2) / EXACT.pow(2)).checked_ilog2();
    let bucket = halves.map_or(distance, |halves| EXACT + halves as usize).min(BUCKETS / 2 - 1);
    if key > FARTHEST { bucket + BUCKETS / 2 } else { bucket }
}
