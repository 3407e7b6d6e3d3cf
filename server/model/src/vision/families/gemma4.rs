//! Gemma 4: one run over the whole picture, whose patches are averaged in squares.

use std::sync::Arc;

use penstock_backend::graph::{Merging, TwoWayAttention};
use penstock_backend::{Activation, Tensor, Tower, Value};
use penstock_picture::Filter;

use crate::error::{Built, Result};
use crate::tokenizer::Tokenizer;
use crate::vision::files::{DEPTH, Files, HEADS, Key, PATCH_SIZE, WIDTH, bounded_size};
use crate::vision::layers::{KEY, Kind, Layers, QUERY_NORM, axial_rope};
use crate::vision::layout::Marks;
use crate::vision::parts::Parts;
use crate::vision::pass::Pass;
use crate::vision::patches::{COLUMN, Cutter, Order, PatchShape, ROW};
use crate::vision::positions::{Positions, Table};
use crate::vision::processor::{Defaults, Levels};
use crate::vision::sizing::Budget;
use crate::vision::tensors::{Modules, Name};

pub(super) const MODULES: Modules =
    &[("vision_tower.", "vision_tower."), ("embed_vision.", "embed_vision.")];

pub(super) const MERGE: Key = ["projector.scale_factor", "pooling_kernel_size"];
pub(super) const PROCESSOR: Defaults =
    Defaults { filter: Filter::Bicubic, normalizes: false, mean: [0.0; 3], deviation: [1.0; 3] };

const LAYERS: &str = "vision_tower.encoder.layers";
const FILTER: Name = ["v.patch_embd", "vision_tower.patch_embedder.input_proj"];
const POSITIONS: Name =
    ["v.position_embd.weight", "vision_tower.patch_embedder.position_embedding_table"];
const MEAN: Name = ["v.std_bias", "vision_tower.std_bias"];
const SCALE: Name = ["v.std_scale", "vision_tower.std_scale"];
const PROJECTION: Name = ["mm.input_projection", "embed_vision.embedding_projection"];

/// Their names among the tokenizer's special tokens, and their usual texts.
const MARKS: [(&str, &str); 3] =
    [("boi_token", "<|image>"), ("image_token", "<|image|>"), ("eoi_token", "<image|>")];

pub(super) fn load(files: &mut Files, tokenizer: &Arc<Tokenizer>, out: usize) -> Built<Parts> {
    let (width, side) = (files.size(WIDTH, 768)?, files.size(PATCH_SIZE, 16)?);
    let merge = files.size(MERGE, 3)?;
    let is_on = |key| Result::<bool>::Ok(files.config.get(key)?.unwrap_or(false));
    let is_clipped = files.is_gguf() || is_on("use_clipped_linears")?;
    let standardizes = is_on("standardize")? || files.tensors.weights.contains(MEAN[0]);
    let weights = &mut files.tensors.weights;
    weights.rename(|name| Some(format!("{}.weight", name.strip_suffix(".linear.weight")?)));
    weights.discard_if(|name| !is_clipped && (name.ends_with("_min") || name.ends_with("_max")));
    let (layers, epsilon) = (layers(files)?, files.epsilon("rms_norm_eps")?);

    let mut pass = Pass::new(&mut files.tensors, epsilon);
    let (order, stored) = if pass.tensors.is_gguf() {
        (Order::ChannelsFirst, vec![width, 3, side, side])
    } else {
        (Order::ChannelsLast, vec![width, 3 * side * side])
    };
    let filter = pass.tensors.flattened(FILTER, ".weight", &stored, 1)?;
    let reach = pass.tensors.shape(POSITIONS, "").get(1).copied().unwrap_or(1);
    let table = pass.tensors.flattened(POSITIONS, "", &[2, reach, width], 2)?;
    let stream = pass.embed(filter)?;
    pass.add_positions(stream)?;
    layers.build(&mut pass, stream)?;
    let pooled = pass.merge(stream, merge, Merging::Mean)?;
    pass.graph.scale(pooled, (width as f32).sqrt())?;
    if standardizes {
        let mean = pass.tensors.vector(MEAN, "", width)?;
        let negated: Vec<_> = mean.to_f32().iter().map(|x| -x).collect();
        pass.graph.add_bias(pooled, Tensor::from_f32(mean.name(), width, &negated)?)?;
        pass.graph.multiply(pooled, pass.tensors.vector(SCALE, "", width)?)?;
    }
    let tower = finish(pass, pooled, out)?;

    // The tower itself centres its input.
    let levels = files.processor.levels(&PROCESSOR)?.map(|it| it.map(|level| 2.0 * (level - 0.5)));
    let tables = [table.slice(0..reach), table.slice(reach..2 * reach)];
    Ok(parts(files, tokenizer, tower, PatchShape { side, merge, order }, &levels, &tables)?)
}

fn layers(files: &mut Files) -> Result<Layers> {
    let heads = files.size(HEADS, 12)?;
    let (mut kv_heads, mut head_size) = (12, 64);
    if files.is_gguf() {
        // Only its tensors tell.
        files.tensors.scope = Layers::scope(LAYERS, 0, true);
        let rows = |name| files.tensors.shape(name, ".weight").first().copied();
        head_size = rows(QUERY_NORM).unwrap_or(head_size).max(1);
        kv_heads = rows(KEY).map_or(heads, |rows| rows / head_size);
        files.tensors.scope.clear();
    }
    let kv_heads = files.size(["attention.head_count_kv", "num_key_value_heads"], kv_heads)?;
    let head_size = files.size(["attention.head_dim", "head_dim"], head_size)?;
    let rope = axial_rope(head_size, files.rope_base(100.0)?, [COLUMN, ROW]);
    let rope = rope.map_err(|problem| files.config.error(problem))?;
    let activation = match files.config.get("hidden_activation")? {
        None | Some("gelu_pytorch_tanh" | "gelu_new") => Activation::GeluTanh,
        Some("silu" | "swish") => Activation::Silu,
        Some(_) => return Err(files.config.refusal("hidden_activation", "this one in a tower")),
    };
    let plain = TwoWayAttention::new(heads, head_size);
    Ok(Layers {
        prefix: LAYERS,
        depth: files.size(DEPTH, 16)?,
        attention: TwoWayAttention { kv_heads, rope, scale: 1.0, ..plain },
        kind: Kind::Gemma(activation),
    })
}

pub(super) fn finish(mut pass: Pass, rows: Value, out: usize) -> Built<Tower> {
    let normalized = pass.bare_rms_norm(rows, rows.width())?;
    let embeddings = pass.product(normalized, PROJECTION, Some(out))?;
    Ok(pass.graph.finish_tower(embeddings)?)
}

/// `tables` are the positions of columns, and of rows.
pub(super) fn parts(
    files: &Files,
    tokenizer: &Arc<Tokenizer>,
    tower: Tower,
    shape: PatchShape,
    levels: &Levels,
    tables: &[Tensor; 2],
) -> Result<Parts> {
    let Files { config, processor, .. } = files;
    processor.agree("patch_size", files.size(PATCH_SIZE, 16)?)?;
    processor.agree("pooling_kernel_size", files.size(MERGE, 3)?)?;
    let own = bounded_size(&processor.settings, "max_soft_tokens", 280)?;
    let sizing = Box::new(Budget::new(shape.span(), own, tables[0].rows() / shape.merge));
    let positions = Positions::Summed(tables.each_ref().map(Table::new));
    let cutter = Arc::new(Cutter {
        shape,
        filter: processor.filter(&PROCESSOR)?,
        levels: *levels,
        positions,
    });

    let named = tokenizer.named_tokens();
    let marks = MARKS.map(|(name, usual)| named.get(name).map_or(usual, String::as_str));
    let marks = Marks::new(tokenizer, marks, "").map_err(|problem| config.error(problem))?;
    // A picture's rows take the pad token's embeddings by layer.
    let stated = files.model_config.section("text_config")?.get("pad_token_id")?;
    let of_tokenizer = named.get("pad_token").filter(|_| files.is_gguf());
    let pad = stated.or_else(|| tokenizer.encode(of_tokenizer?, false, true).pop()).unwrap_or(0);
    if pad as usize >= tokenizer.vocabulary_size() {
        return Err(config.error(format!("pad_token_id is {pad}, which is no token")));
    }
    Ok(Parts { tower, sizing, cutter, marks, row_token: Some(pad), has_grid: false })
}
