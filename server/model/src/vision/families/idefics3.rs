//! `SmolVLM` and Idefics 3: `SigLIP` on square tiles, whose patches are joined and projected.

use std::sync::Arc;

use penstock_backend::graph::{Merging, TwoWayAttention};
use penstock_picture::Filter;

use crate::error::{Built, Result};
use crate::tokenizer::Tokenizer;
use crate::vision::files::{DEPTH, Files, HEADS, PATCH_SIZE, WIDTH, bounded_size};
use crate::vision::layers::{FolderNames, Kind, Layers};
use crate::vision::layout::Marks;
use crate::vision::parts::Parts;
use crate::vision::pass::Pass;
use crate::vision::patches::{Cutter, Order, PatchShape};
use crate::vision::positions::{Positions, Table};
use crate::vision::processor::{Defaults, Processor};
use crate::vision::sizing::{Bounds, TILE_MARK, TILE_PLACEHOLDER, Tiling};
use crate::vision::tensors::{Modules, Name};

pub(super) const MODULES: Modules =
    &[("vision_model.", "vision_model."), ("connector.", "connector.")];

const FILTER: Name = ["v.patch_embd", "vision_model.embeddings.patch_embedding"];
const POSITIONS: Name = ["v.position_embd", "vision_model.embeddings.position_embedding"];
const LAST_NORM: Name = ["v.post_ln", "vision_model.post_layernorm"];
const PROJECTION: Name = ["mm.model.fc", "connector.modality_projection.proj"];
const IN_LAYERS: FolderNames = FolderNames {
    norms: ["layer_norm1", "layer_norm2"],
    output: "self_attn.out_proj",
    up: "mlp.fc1",
    down: "mlp.fc2",
};

const PROCESSOR: Defaults =
    Defaults { filter: Filter::Lanczos, normalizes: true, mean: [0.5; 3], deviation: [0.5; 3] };
const USUAL_TILE: usize = 364;
const USUAL_TILES_ACROSS: usize = 4;

pub(super) fn load(files: &mut Files, tokenizer: &Arc<Tokenizer>, out: usize) -> Built<Parts> {
    let (width, heads) = (files.size(WIDTH, 1152)?, files.size(HEADS, 16)?);
    let (side, trained) = (files.size(PATCH_SIZE, 32)?, files.size(["image_size"; 2], 224)?);
    let merge = if files.is_gguf() {
        files.size(["projector.scale_factor", ""], 2)?
    } else {
        bounded_size(&files.model_config, "scale_factor", 2)?
    };
    let shape = PatchShape { side, merge, order: Order::ChannelsFirst };
    let sizing = Box::new(tiling(files, shape, trained)?);
    let marks = Marks::new(tokenizer, [TILE_MARK, TILE_PLACEHOLDER, TILE_MARK], "<global-img>");
    let marks = marks.map_err(|problem| files.config.error(problem))?;
    let layers = Layers {
        prefix: "vision_model.encoder.layers",
        depth: files.size(DEPTH, 12)?,
        attention: TwoWayAttention::new(heads, width / heads),
        kind: Kind::Plain(files.activation()?, &IN_LAYERS),
    };

    let epsilon = files.epsilon("layer_norm_eps")?;
    let mut pass = Pass::new(&mut files.tensors, epsilon);
    let filter = pass.tensors.flattened(FILTER, ".weight", &[width, 3, side, side], 1)?;
    let table = pass.tensors.matrix(POSITIONS, Some((trained / side).pow(2)), width)?;
    let stream = pass.embed(filter)?;
    pass.add_bias(stream, FILTER)?;
    pass.add_positions(stream)?;
    layers.build(&mut pass, stream)?;
    pass.layer_norm(stream, LAST_NORM)?;
    let joined = pass.merge(stream, merge, Merging::Join)?;
    let embeddings = pass.product(joined, PROJECTION, Some(out))?;

    let cutter = Arc::new(Cutter {
        shape,
        filter: files.processor.filter(&PROCESSOR)?,
        levels: files.processor.levels(&PROCESSOR)?,
        positions: Positions::Nearest(Table::new(&table)),
    });
    let tower = pass.graph.finish_tower(embeddings)?;
    Ok(Parts { tower, sizing, cutter, marks, row_token: None, has_grid: false })
}

/// `trained` is the side of the tiles that the table of positions is for.
fn tiling(files: &Files, shape: PatchShape, trained: usize) -> Result<Tiling> {
    let Processor { settings, outer } = &files.processor;
    let edge = |key: &str, default| {
        let section = settings.section(key)?;
        if section.get::<u32>("longest_edge")?.is_none() && !section.values().is_empty() {
            return Err(settings.refusal(key, "a size with no longest_edge"));
        }
        bounded_size(&section, "longest_edge", default)
    };
    let (side, longest_edge) = if files.is_gguf() {
        (trained, files.size(["preproc_image_size", ""], USUAL_TILES_ACROSS * trained)?)
    } else {
        (edge("max_image_size", USUAL_TILE)?, edge("size", USUAL_TILES_ACROSS * USUAL_TILE)?)
    };
    let (patches, merge) = (side / shape.side, shape.merge);
    if side < 2 || patches == 0 || !patches.is_multiple_of(merge) {
        return Err(settings.error(format!(
            "a tile of {side} pixels has {patches} patches on a side, which do not merge by {merge}"
        )));
    }
    let embeddings_per_tile = (patches / merge).pow(2);
    let other = format!("other than a tile's {embeddings_per_tile} embeddings");
    outer.refuse_unless("image_seq_len", &embeddings_per_tile, &other)?;
    let splits = settings.get("do_image_splitting")?.unwrap_or(true);
    Ok(Tiling { side, longest_edge, splits, embeddings_per_tile, bounds: Bounds::default() })
}
