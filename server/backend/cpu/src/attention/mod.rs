//! Causal attention over the paged cache.
//!
//! Keys are cut into segments at fixed absolute positions. Each segment gives a maximum, a sum of
//! weights and a weighted sum of values, and these merge in the order of position. So it makes no
//! difference which thread takes a segment, or which other queries share its pass over the keys.
//! The step's own keys and values are stored first and read back, like any others. A window only
//! narrows what each query sees of a segment, and a picture that is seen whole only widens it.

mod group;

use std::ops::Range;

use super::kv::KvCache;
use super::pool::Pool;
use super::rope::Rotations;
use super::shared::{SharedSlice, scratch};
use super::simd::Cpu;
use group::{Group, Partial, Workspace};
use penstock_backend::{Attention, Batch, KV_BLOCK_TOKENS};

/// Positions in a segment. Changing it changes the bits.
const SEGMENT: usize = 256;
/// Tokens whose queries share one pass over the keys.
const SPAN: usize = 8;
/// The most heads that share such a pass. A latent's many heads make several tasks.
const GROUP_HEADS: usize = 32;

/// A few consecutive rows of one chunk.
#[derive(Clone, Copy)]
struct Span {
    chunk: usize,
    first_row: usize,
    first_position: usize,
    tokens: usize,
}

impl Span {
    fn end(&self) -> usize {
        self.first_position + self.tokens
    }

    fn seen_from(&self, position: usize, layer: &Layer) -> Range<usize> {
        let chunk = &layer.batch.chunks[self.chunk];
        chunk.seen_by(position - chunk.start, layer.shape)
    }

    /// The position after the last that any of its tokens sees.
    fn end_seen(&self, layer: &Layer) -> usize {
        self.seen_from(self.end() - 1, layer).end
    }

    fn segments(&self, layer: &Layer) -> usize {
        self.end_seen(layer).div_ceil(SEGMENT)
    }
}

#[derive(Clone, Default)]
struct Scratch {
    queries: Vec<f32>,
    workspace: Workspace,
    total: Partial,
    part: Partial,
}

pub struct Attender {
    cpu: Cpu,
    spans: Vec<Span>,
    scratch: Vec<Scratch>,
    /// Every segment's result, when segments are tasks of their own.
    parts: Vec<Partial>,
}

/// One layer's attention in one step.
pub struct Layer<'a> {
    pub index: usize,
    pub shape: &'a Attention,
    pub rotations: &'a Rotations,
    pub batch: &'a Batch,
    pub query: &'a [f32],
    /// Absent if an earlier operation has filled the layer.
    pub key: Option<&'a [f32]>,
    /// Absent for a latent too.
    pub value: Option<&'a [f32]>,
}

impl Attender {
    pub fn new(cpu: Cpu, threads: usize) -> Self {
        Self {
            cpu,
            spans: Vec::new(),
            scratch: vec![Scratch::default(); threads],
            parts: Vec::new(),
        }
    }

    pub fn prepare(&mut self, batch: &Batch) {
        self.spans.clear();
        let mut first_row = 0;
        for (index, chunk) in batch.chunks.iter().enumerate() {
            let mut first_position = chunk.start;
            for tokens in chunk.rows.chunks(SPAN).map(<[_]>::len) {
                self.spans.push(Span { chunk: index, first_row, first_position, tokens });
                first_row += tokens;
                first_position += tokens;
            }
        }
    }

    pub fn run(&mut self, pool: &mut Pool, cache: &mut KvCache, layer: &Layer, out: &mut [f32]) {
        self.store(pool, cache, layer);
        let Attention { heads, kv_heads, value_size, .. } = *layer.shape;
        let (cpu, spans, cache) = (self.cpu, &self.spans, &cache.reader(layer.index));
        let sharing = heads / kv_heads;
        let groups = sharing.div_ceil(GROUP_HEADS);
        // A thread takes neighbouring tasks, and so stays with one head.
        let group = |task: usize| {
            let (span, index) = (spans[task % spans.len()], task / spans.len());
            let heads = index * sharing / groups..(index + 1) * sharing / groups;
            Group { cpu, layer, cache, span, kv_head: index / groups, heads }
        };
        let tasks = spans.len() * kv_heads * groups;

        // A lone stream has too few heads to keep the threads busy, so its segments are shared out.
        let segments = spans.iter().map(|span| span.segments(layer)).max().unwrap_or(0);
        let split = pool.threads() > 1 && segments > 1 && tasks < 4 * pool.threads();
        if split {
            let parts = SharedSlice::new(scratch(&mut self.parts, tasks * segments));
            pool.each_with(tasks * segments, &mut self.scratch, |local, task| {
                let (group, segment) = (group(task / segments), task % segments);
                if group.segments().contains(&segment) {
                    // SAFETY: each task has an index of its own.
                    let part = unsafe { &mut parts.part(task, 1)[0] };
                    group.gather(&mut local.queries);
                    group.attend(segment, &local.queries, &mut local.workspace, part);
                }
            });
        }

        let (parts, out) = (&self.parts, SharedSlice::new(out));
        pool.each_with(tasks, &mut self.scratch, |local, task| {
            let (group, Scratch { queries, workspace, total, part }) = (group(task), local);
            group.start(total);
            if !split {
                group.gather(queries);
            }
            for segment in group.segments() {
                if split {
                    group.merge(total, &parts[task * segments + segment]);
                } else {
                    group.attend(segment, queries, workspace, part);
                    group.merge(total, part);
                }
            }
            for query in 0..group.queries() {
                let (row, head) = group.locate(query);
                // SAFETY: no other task has this row and this head.
                let out = unsafe { out.part((row * heads + head) * value_size, value_size) };
                group.finish(total, query, out);
            }
        });
    }

    fn store(&mut self, pool: &mut Pool, cache: &mut KvCache, layer: &Layer) {
        let Attention { kv_heads, head_size, .. } = *layer.shape;
        let Some(keys) = layer.key else { return };
        let (spans, cache) = (&self.spans, cache.writer(layer.index));
        pool.each_with(kv_heads, &mut self.scratch, |local, head| {
            let key = scratch(&mut local.queries, head_size);
            for span in spans {
                let blocks = layer.batch.chunks[span.chunk].blocks_in(cache.layout.pool);
                for (row, position) in (span.first_row..).zip(span.first_position..span.end()) {
                    let start = (row * kv_heads + head) * head_size;
                    let place = (blocks[position / KV_BLOCK_TOKENS], position % KV_BLOCK_TOKENS);
                    layer.rotations.rotate(row, &keys[start..][..head_size], key);
                    let value = layer.value.map_or(&[][..], |all| &all[start..][..head_size]);
                    // SAFETY: each head is one task.
                    unsafe { cache.store(place, head, key, value) };
                }
            }
        });
    }
}
