//! The launches for causal attention.

use penstock_backend::graph::{Op, Stored};
use penstock_backend::{Error, RopePairs};

use super::Stage;
use crate::kernels::Kernel;
use crate::parameters::{Attention, FlashAttention, QUERIES, SEGMENT, SPLITS, THREADS};
use crate::program::Instruction;
use crate::step::Step;

impl Stage {
    pub(super) fn attend(&mut self, instruction: &Instruction, step: &Step) -> Result<(), Error> {
        let Op::Attend { query, stored: Stored::KeyAndValue([key, value]), ref shape, out, .. } =
            instruction.op
        else {
            unreachable!()
        };
        let feed = self.operands.feed(self.source(out), instruction.feeds);
        let (cache, rows, group) = (&self.program.cache, self.rows, shape.heads / shape.kv_heads);
        let layer = &cache.layers[instruction.layer];
        let window = shape.window.map_or(0, |window| window.get().min(i32::MAX as usize));
        let seen = if window == 0 { usize::MAX } else { window.div_ceil(SEGMENT) + 1 };
        let splits = (step.last_position / SEGMENT + 1).min(seen).min(SPLITS);
        let parts = if instruction.flash.is_some() { step.parts } else { rows * splits };
        let attention = Attention {
            query: self.address(query),
            key: self.address(key),
            value: self.address(value),
            narrowed_query: if instruction.flash.is_some() {
                self.scratch[1].holding(2 * rows * query.width())
            } else {
                0
            },
            turns: self.table(step.turns(&shape.rope)),
            positions: self.table(step.positions),
            tables: self.table(step.tables),
            blocks: self.table(step.blocks),
            cache: self.cache.address() + layer.offset as u64,
            parts: self.scratch[0].holding(4 * parts * shape.heads * (shape.head_size + 2)),
            out: self.floats(instruction, out),
            quantized: feed.quantized,
            block_bytes: cache.block_bytes as u64,
            head_bytes: layer.head_bytes() as i32,
            key_bytes: layer.keys.bytes() as i32,
            key_type: layer.keys.cache_type,
            value_type: layer.values.cache_type,
            rows: rows as i32,
            heads: shape.heads as i32,
            kv_heads: shape.kv_heads as i32,
            head_size: shape.head_size as i32,
            pairs: shape.rope.frequencies.len() as i32,
            pairs_are_adjacent: (shape.rope.pairs == RopePairs::Adjacent).into(),
            window: window as i32,
            splits: splits as i32,
            scale: shape.scale,
        };
        let queries = if instruction.flash.is_some() { group } else { 0 };
        self.launch(Kernel::StoreKv, layer.store_grid(rows, queries), THREADS, attention)?;
        let Some(flash) = &instruction.flash else {
            let passes = shape.kv_heads * group.div_ceil(QUERIES);
            self.launch(Kernel::Attend, [rows, passes, splits], THREADS, attention)?;
            return self.launch_rows(Kernel::MergeSplits, [rows, out.width()], attention);
        };

        let (tiles, traits) = (step.query_tiles(group), self.program.tuning.traits);
        let attention = FlashAttention {
            shape: attention,
            tiles: self.table(tiles),
            first_parts: self.table(step.first_parts),
            narrowed: feed.narrowed,
        };
        let grid = flash.grid(shape.kv_heads, tiles.entries, step.spread_segments, traits);
        self.launch_variant(&flash.variant, grid, THREADS, attention)?;
        let merged = if step.spread_segments > 0 { rows } else { 0 };
        self.launch_rows(Kernel::MergeSegments, [merged, out.width() / 2], attention)
    }
}
