//! The launches for causal attention.

use penstock_backend::graph::Op;
use penstock_backend::{Error, PictureSight, Rope, RopePairs};

use super::Stage;
use super::operands::Feed;
use crate::cache::Layer;
use crate::flash::part_numbers;
use crate::instruction::Instruction;
use crate::kernels::Kernel;
use crate::parameters::{
    AnyAttention, Attention, FlashAttention, PictureEnds, QUERIES, SEGMENT, SPLITS, THREADS,
    USUAL_HEAD,
};
use crate::step::Step;

/// The parameters that follow from a layer's shape alone.
pub(super) fn heads_in(layer: Layer, sizes: [usize; 3], rope: &Rope, scale: f32) -> Attention {
    let [heads, kv_heads, head_size] = sizes.map(|it| it as i32);
    Attention {
        head_bytes: layer.head_bytes() as i32,
        key_bytes: layer.values_offset() as i32,
        key_type: layer.keys.cache_type,
        value_type: layer.values.cache_type,
        heads,
        kv_heads,
        head_size,
        pairs: rope.frequencies.len() as i32,
        pairs_are_adjacent: (rope.pairs == RopePairs::Adjacent).into(),
        scale,
        ..Attention::default()
    }
}

impl Stage {
    pub(super) fn attend(&mut self, instruction: &Instruction, step: &Step) -> Result<(), Error> {
        let (Op::Attend { shape, out, .. }, Some(layer)) = (&instruction.op, instruction.layer)
        else {
            unreachable!()
        };
        let feed = self.operands.feed(self.source(*out), instruction.feeds);
        let (rows, group) = (self.rows, shape.heads / shape.kv_heads);
        let attention = self.attention(instruction, step, feed);
        let [firsts, lasts] =
            step.picture_ends.map_or([0; 2], |ends| ends.map(|it| self.table(it)));
        let picture = match shape.picture_sight {
            PictureSight::Causal => PictureEnds::default(),
            PictureSight::Ahead => PictureEnds { firsts: 0, lasts },
            PictureSight::Whole => PictureEnds { firsts, lasts },
        };
        let any = AnyAttention {
            shape: attention,
            row_scales: shape.position_scale.map_or(0, |it| self.table(step.position_scales(it))),
            sinks: self.vector(instruction, 0),
            value_size: shape.value_size as i32,
            cap: shape.soft_cap.unwrap_or(0.0),
            picture,
        };
        let grid = layer.store_grid(rows, if instruction.flash.is_some() { group } else { 0 });
        if attention.value != 0 && any.row_scales == 0 {
            self.launch(Kernel::StoreKv, grid, THREADS, attention)?;
        } else {
            self.launch(Kernel::StoreAny, grid, THREADS, any)?;
        }
        let flash =
            if picture.lasts == 0 { &instruction.flash } else { &instruction.flash_for_pictures };
        let Some(flash) = flash else {
            let grid = [rows, shape.kv_heads * group.div_ceil(QUERIES), attention.splits as usize];
            let is_usual = shape.head_size <= USUAL_HEAD
                && shape.value_size == shape.head_size
                && shape.soft_cap.is_none()
                && [any.row_scales, any.sinks, picture.lasts] == [0; 3];
            if is_usual {
                self.launch(Kernel::Attend, grid, THREADS, attention)?;
                return self.launch_rows(Kernel::MergeSplits, [rows, out.width()], attention);
            }
            self.launch(Kernel::AttendAny, grid, THREADS, any)?;
            return self.launch_rows(Kernel::MergeAnySplits, [rows, out.width()], any);
        };

        let (tiles, traits) = (step.query_tiles(group), self.program.tuning.traits);
        let attention = FlashAttention {
            shape: Attention { head_size: any.value_size, ..attention },
            tiles: self.table(tiles),
            first_parts: self.table(step.first_parts),
            narrowed: feed.narrowed,
            sinks: any.sinks,
            cap: any.cap,
            last: 0,
            picture,
        };
        let grid = flash.grid(shape.kv_heads, tiles.entries, step.spread_segments, traits);
        self.launch_variant(&flash.variant, grid, THREADS, attention)?;
        let merged = if step.spread_segments > 0 { rows } else { 0 };
        let merge = if any.sinks == 0 { Kernel::MergeSegments } else { Kernel::MergeOntoSinks };
        self.launch_rows(merge, [merged, out.width() / 2], attention)
    }

    fn attention(&self, instruction: &Instruction, step: &Step, feed: Feed) -> Attention {
        let (Op::Attend { query, stored, shape, out, .. }, Some(layer)) =
            (&instruction.op, instruction.layer)
        else {
            unreachable!()
        };
        let (rows, pool) = (self.rows, layer.pool as usize);
        let [key, value] =
            [0, 1].map(|side| stored.values().get(side).map_or(0, |&it| self.address(it)));
        let window = shape.window.map_or(0, |window| window.get().min(i32::MAX as usize));
        let reach = window + step.most_ahead;
        let seen = if window == 0 { usize::MAX } else { reach.div_ceil(SEGMENT) + 1 };
        let splits = (step.last_position / SEGMENT + 1).min(seen).min(SPLITS);
        let parts = if instruction.flash.is_some() { step.parts } else { rows * splits };
        Attention {
            query: self.address(*query),
            key,
            value,
            narrowed_query: if instruction.flash.is_some() {
                self.scratch[1].holding(2 * rows * query.width())
            } else {
                0
            },
            turns: self.table(step.turns(&shape.rope)),
            positions: self.table(step.positions),
            tables: self.table(step.tables[pool]),
            blocks: self.table(step.tail),
            cache: self.caches[pool].address() + layer.offset as u64,
            parts: self.scratch[0].holding(4 * parts * part_numbers(shape)),
            out: self.floats(instruction, *out),
            quantized: feed.quantized,
            block_bytes: self.program.caches[pool].block_bytes as u64,
            rows: rows as i32,
            window: window as i32,
            splits: splits as i32,
            ..heads_in(
                layer,
                [shape.heads, shape.kv_heads, shape.head_size],
                &shape.rope,
                shape.scale,
            )
        }
    }
}
