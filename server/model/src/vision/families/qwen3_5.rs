//! Qwen3.5: one run over the whole picture, with a rotation by rows and columns. A picture is a
//! video whose frames are all alike.

use std::sync::Arc;

use penstock_backend::Tensor;
use penstock_backend::graph::{Function, Merging, TwoWayAttention};
use penstock_picture::Filter;

use crate::error::{Built, Result};
use crate::tokenizer::Tokenizer;
use crate::vision::files::{DEPTH, Files, HEADS, PATCH_SIZE, WIDTH};
use crate::vision::layers::{FolderNames, Kind, Layers, axial_rope};
use crate::vision::layout::Marks;
use crate::vision::parts::Parts;
use crate::vision::pass::Pass;
use crate::vision::patches::{COLUMN, Cutter, Order, PatchShape, ROW};
use crate::vision::positions::{Positions, Table};
use crate::vision::processor::Defaults;
use crate::vision::sizing::Rounding;
use crate::vision::tensors::{Modules, Name};

/// The second is MLX's.
pub(super) const MODULES: Modules = &[("visual.", "visual."), ("vision_tower.", "visual.")];

const FILTER: Name = ["v.patch_embd", "visual.patch_embed.proj"];
const POSITIONS: Name = ["v.position_embd", "visual.pos_embed"];
const LAST_NORM: Name = ["v.post_ln", "visual.merger.norm"];
const MERGER_UP: Name = ["mm.0", "visual.merger.linear_fc1"];
const MERGER_DOWN: Name = ["mm.2", "visual.merger.linear_fc2"];
const IN_LAYERS: FolderNames = FolderNames {
    norms: ["norm1", "norm2"],
    output: "attn.proj",
    up: "mlp.linear_fc1",
    down: "mlp.linear_fc2",
};

/// It is no setting of the tower's. The one that a projector states is the decoder's.
const EPSILON: f32 = 1e-6;
const MARKS: [&str; 3] = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"];
const PROCESSOR: Defaults = Defaults {
    filter: Filter::Bicubic,
    normalizes: true,
    mean: [0.481_454_66, 0.457_827_5, 0.408_210_73],
    deviation: [0.268_629_54, 0.261_302_6, 0.275_777_1],
};

pub(super) fn load(files: &mut Files, tokenizer: &Arc<Tokenizer>, out: usize) -> Built<Parts> {
    refuse_deepstack(files)?;
    let (width, heads) = (files.size(WIDTH, 1152)?, files.size([HEADS[0], "num_heads"], 16)?);
    let (side, merge) = (files.size(PATCH_SIZE, 16)?, files.size(["spatial_merge_size"; 2], 2)?);
    files.processor.agree("patch_size", side)?;
    files.processor.agree("merge_size", merge)?;
    let marks = Marks::new(tokenizer, MARKS, "").map_err(|problem| files.config.error(problem))?;
    let rope = axial_rope(width / heads, files.rope_base(10_000.0)?, [ROW, COLUMN]);
    let rope = rope.map_err(|problem| files.config.error(problem))?;
    let layers = Layers {
        prefix: "visual.blocks",
        depth: files.size([DEPTH[0], "depth"], 27)?,
        attention: TwoWayAttention { rope, ..TwoWayAttention::new(heads, width / heads) },
        kind: Kind::Plain(files.activation()?, &IN_LAYERS),
    };

    let filter = filter(files, width, side)?;
    let mut pass = Pass::new(&mut files.tensors, EPSILON);
    let table = pass.tensors.matrix(POSITIONS, None, width)?;
    let stream = pass.embed(filter)?;
    pass.add_bias(stream, FILTER)?;
    pass.add_positions(stream)?;
    layers.build(&mut pass, stream)?;
    pass.layer_norm(stream, LAST_NORM)?;
    let joined = pass.merge(stream, merge, Merging::Join)?;
    let hidden = pass.linear(joined, MERGER_UP, None)?;
    pass.graph.apply(hidden, Function::Gelu)?;
    let embeddings = pass.linear(hidden, MERGER_DOWN, Some(out))?;
    let tower = pass.graph.finish_tower(embeddings)?;

    let shape = PatchShape { side, merge, order: Order::ChannelsFirst };
    let sizing = Box::new(Rounding::new(shape.span(), areas(files)?));
    let cutter = Arc::new(Cutter {
        shape,
        filter: files.processor.filter(&PROCESSOR)?,
        levels: files.processor.levels(&PROCESSOR)?,
        positions: Positions::Bilinear(Table::new(&table)),
    });
    Ok(Parts {
        tower,
        sizing,
        cutter,
        marks: marks.spelled_whole(),
        row_token: None,
        has_grid: true,
    })
}

fn refuse_deepstack(files: &Files) -> Result<()> {
    let key = files.key(["is_deepstack_layers", "deepstack_visual_indexes"]);
    let layers: Vec<serde_json::Value> = files.config.get(&key)?.unwrap_or_default();
    if layers.iter().any(|layer| *layer != false) {
        return Err(files.config.refusal(&key, "deepstack"));
    }
    Ok(())
}

/// The sum of the filters for each frame.
fn filter(files: &mut Files, width: usize, side: usize) -> Built<Tensor> {
    let frames = files.size(["temporal_patch_size"; 2], 2)?;
    files.processor.agree("temporal_patch_size", frames)?;
    let (tensors, area) = (&mut files.tensors, side * side);
    // How far apart a row's frames, channels and pixels lie.
    let (stored, [to_frame, to_channel, to_pixel]) = if tensors.is_gguf() {
        let mut frame = |suffix| tensors.flattened(FILTER, suffix, &[width, 3, side, side], 1);
        (vec![frame(".weight")?, frame(".weight.1")?], [3 * area, area, 1])
    } else if tensors.shape(FILTER, ".weight") == [width, frames, side, side, 3] {
        // As MLX stores it.
        let shape = [width, frames, side, side, 3];
        (vec![tensors.flattened(FILTER, ".weight", &shape, 1)?], [3 * area, 1, 3])
    } else {
        let shape = [width, 3, frames, side, side];
        (vec![tensors.flattened(FILTER, ".weight", &shape, 1)?], [area, frames * area, 1])
    };
    let mut sums = Vec::with_capacity(width * 3 * area);
    for row in 0..width {
        let numbers = stored.iter().map(|it| it.slice(row..row + 1).to_f32());
        let numbers = numbers.collect::<Vec<_>>().concat();
        let frames = numbers.len() / (3 * area);
        for at in 0..3 * area {
            let first = at / area * to_channel + at % area * to_pixel;
            sums.push((0..frames).map(|frame| numbers[first + frame * to_frame]).sum());
        }
    }
    Ok(Tensor::from_f32(stored[0].name(), 3 * area, &sums)?)
}

/// The least and the most pixels. A projector seldom states them, and has the released models'.
fn areas(files: &Files) -> Result<[usize; 2]> {
    let settings = &files.processor.settings;
    let size = settings.section("size")?;
    let area = |older: &str, edge: &str, [of_processor, released]: [usize; 2]| {
        if files.is_gguf() {
            return files.config.count(&format!("clip.vision.image_{older}"), Some(released));
        }
        let default = size.values().is_empty().then_some(of_processor);
        let nested = size.count(older, default).ok();
        match settings.get::<u32>(older)? {
            Some(_) => settings.count(older, None),
            None => size.count(edge, nested),
        }
    };
    let min = area("min_pixels", "shortest_edge", [56 * 56, 1 << 16])?;
    Ok([min, area("max_pixels", "longest_edge", [28 * 28 * 1280, 1 << 24])?])
}
