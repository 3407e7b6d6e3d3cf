//! Gemma 4 with no tower to speak of: one large patch gives one embedding, and the decoder does the
//! rest.

use std::sync::Arc;

use super::gemma4::{self, MERGE, PROCESSOR};
use crate::error::Built;
use crate::tokenizer::Tokenizer;
use crate::vision::files::{Files, PATCH_SIZE};
use crate::vision::parts::Parts;
use crate::vision::pass::Pass;
use crate::vision::patches::{Order, PIXELS, PatchShape};
use crate::vision::tensors::{Modules, Name};

/// transformers has other names for them in memory than in the released files.
pub(super) const MODULES: Modules = &[
    ("embed_vision.multimodal_embedder.", "embed_vision."),
    ("embed_vision.embedding_projection.", "embed_vision.embedding_projection."),
    ("embed_vision.", "vision_embedder."),
    ("vision_embedder.", "vision_embedder."),
];

const FIRST_NORM: Name = ["v.patch_norm.1", "vision_embedder.patch_ln1"];
const FILTER: Name = ["v.patch_embd", "vision_embedder.patch_dense"];
const SECOND_NORM: Name = ["v.patch_norm.2", "vision_embedder.patch_ln2"];
const POSITIONS: Name = ["v.position_embd.weight", "vision_embedder.pos_embedding"];
const LAST_NORM: Name = ["v.patch_norm.3", "vision_embedder.pos_norm"];

/// `PyTorch`'s, which no setting changes.
const LAYER_NORM_EPSILON: f32 = 1e-5;

pub(super) fn load(files: &mut Files, tokenizer: &Arc<Tokenizer>, out: usize) -> Built<Parts> {
    let (is_gguf, epsilon) = (files.is_gguf(), files.epsilon("rms_norm_eps")?);
    let side = match *files.tensors.shape(FILTER, ".weight") {
        // A projector does not say how many small patches make one.
        [_, columns] if is_gguf => (columns / 3).isqrt(),
        _ => files.size(PATCH_SIZE, 16)? * files.size(MERGE, 3)?,
    };

    let mut pass = Pass::new(&mut files.tensors, LAYER_NORM_EPSILON);
    let pixels = pass.graph.feed(PIXELS, side.saturating_mul(side).saturating_mul(3))?;
    pass.layer_norm(pixels, FIRST_NORM)?;
    let stream = pass.linear(pixels, FILTER, None)?;
    pass.layer_norm(stream, SECOND_NORM)?;
    pass.add_positions(stream)?;
    pass.layer_norm(stream, LAST_NORM)?;

    let reach = pass.tensors.shape(POSITIONS, "").get(usize::from(is_gguf)).copied().unwrap_or(1);
    let (tables, order) = if is_gguf {
        let table = pass.tensors.flattened(POSITIONS, "", &[2, reach, stream.width()], 2)?;
        ([table.slice(0..reach), table.slice(reach..2 * reach)], Order::ChannelsFirst)
    } else {
        let table = pass.tensors.flattened(POSITIONS, "", &[reach, 2, stream.width()], 2)?;
        ([table.every_other_row(0)?, table.every_other_row(1)?], Order::ChannelsLast)
    };
    pass.epsilon = epsilon;
    let tower = gemma4::finish(pass, stream, out)?;
    let (shape, levels) =
        (PatchShape { side, merge: 1, order }, files.processor.levels(&PROCESSOR)?);
    Ok(gemma4::parts(files, tokenizer, tower, shape, &levels, &tables)?)
}
