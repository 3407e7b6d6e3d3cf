//! The arithmetic of one attention task: scores, softmax and weighted values, a segment at a time.

use std::ops::Range;

use super::{Layer, SEGMENT, Span};
use crate::kernels::{Apply, Exponentiate, FloatProduct, ScaleAdd, exp};
use crate::kv::KvReader;
use crate::panels::PANEL;
use crate::shared::scratch;
use crate::simd::Cpu;
use penstock_backend::graph::Function;
use penstock_backend::{Attention, KV_BLOCK_TOKENS};

/// For each query, the softmax over some of the keys, before division.
#[derive(Clone, Default)]
pub struct Partial {
    maxima: Vec<f32>,
    /// `[query][values, padded to whole panels, then the sum of weights]`.
    sums: Vec<f32>,
}

/// What one thread needs while it attends to a segment.
#[derive(Clone, Default)]
pub struct Workspace {
    scores: Vec<f32>,
    /// One block's keys or values, where the cache does not hold them as float panels.
    floats: [Vec<u8>; 2],
}

/// Some queries of one span that share one KV head, numbered `[token][head in the group]`.
pub struct Group<'a> {
    pub cpu: Cpu,
    pub layer: &'a Layer<'a>,
    pub cache: &'a KvReader<'a>,
    pub span: Span,
    pub kv_head: usize,
    pub heads: Range<usize>,
}

impl Group<'_> {
    fn heads(&self) -> usize {
        self.heads.len()
    }

    pub fn queries(&self) -> usize {
        self.span.tokens * self.heads()
    }

    /// The segments that any of the queries sees.
    pub fn segments(&self) -> Range<usize> {
        self.first_seen() / SEGMENT..self.span.segments(self.layer)
    }

    fn first_seen(&self) -> usize {
        self.span.seen_from(self.span.first_position, self.layer).start
    }

    fn stride(&self) -> usize {
        self.layer.shape.value_size.next_multiple_of(PANEL) + 1
    }

    fn position(&self, query: usize) -> usize {
        self.span.first_position + query / self.heads()
    }

    /// A query's row in the batch, and its head.
    pub fn locate(&self, query: usize) -> (usize, usize) {
        (self.span.first_row + query / self.heads(), self.heads.start + query % self.heads())
    }

    /// Copies the queries out, rotated and scaled.
    pub fn gather(&self, queries: &mut Vec<f32>) {
        let Attention { heads, head_size, scale, position_scale, .. } = *self.layer.shape;
        let queries = scratch(queries, self.queries() * head_size);
        for (query, out) in queries.chunks_exact_mut(head_size).enumerate() {
            let (row, head) = self.locate(query);
            let raw = &self.layer.query[(row * heads + head) * head_size..][..head_size];
            self.layer.rotations.rotate(row, raw, out);
            let scale = scale * position_scale.map_or(1.0, |it| it.at(self.position(query)));
            for number in out {
                *number *= scale;
            }
        }
    }

    /// The softmax before any key: empty, or with each head's sink.
    pub fn start(&self, total: &mut Partial) {
        self.clear(total);
        let Some(sinks) = &self.layer.shape.sinks else { return };
        for query in 0..self.queries() {
            total.maxima[query] = sinks[self.locate(query).1];
            total.sums[(query + 1) * self.stride() - 1] = 1.0;
        }
    }

    fn clear(&self, partial: &mut Partial) {
        partial.maxima.clear();
        partial.maxima.resize(self.queries(), f32::NEG_INFINITY);
        partial.sums.clear();
        partial.sums.resize(self.queries() * self.stride(), 0.0);
    }

    pub fn attend(
        &self,
        segment: usize,
        queries: &[f32],
        Workspace { scores, floats }: &mut Workspace,
        part: &mut Partial,
    ) {
        let (cache, head, rows, stride) = (self.cache, self.kv_head, self.queries(), self.stride());
        let Attention { head_size, value_size, soft_cap, .. } = *self.layer.shape;
        let start = segment * SEGMENT;
        let keys = SEGMENT.min(self.span.end_seen(self.layer) - start);
        let blocks = self.layer.batch.chunks[self.span.chunk].blocks_in(cache.layout.pool);
        let blocks = &blocks[start / KV_BLOCK_TOKENS..];
        let unseen = self.first_seen().saturating_sub(start);
        let first = unseen / KV_BLOCK_TOKENS;
        let used = keys.div_ceil(KV_BLOCK_TOKENS);
        let scores = scratch(scores, rows * SEGMENT);
        self.clear(part);

        for index in first..used {
            let upcoming = match blocks[..used].get(index + 1) {
                Some(&next) => cache.keys(next, head),
                None => cache.values(blocks[first], head),
            };
            self.cpu.run(FloatProduct {
                dtype: cache.layout.keys.float_type(),
                panel: cache.layout.keys.read(
                    self.cpu,
                    cache.keys(blocks[index], head),
                    &mut floats[0],
                ),
                upcoming: upcoming.as_ptr(),
                depth: head_size,
                rows,
                inputs: queries,
                input_stride: head_size,
                out: &mut scores[index * KV_BLOCK_TOKENS..],
                out_stride: SEGMENT,
                resume: false,
            });
        }

        for (query, scores) in scores.chunks_exact_mut(SEGMENT).enumerate() {
            let seen = self.span.seen_from(self.position(query), self.layer);
            let [from, to] =
                [seen.start, seen.end].map(|position| position.saturating_sub(start).min(keys));
            scores[..from].fill(0.0);
            scores[to..keys].fill(0.0);
            if let Some(cap) = soft_cap {
                self.cpu.run(Apply(Function::SoftCap(cap), &mut scores[from..to]));
            }
            (part.maxima[query], part.sums[(query + 1) * stride - 1]) =
                self.cpu.run(Exponentiate(&mut scores[from..to]));
        }

        for index in first..used {
            let next = *blocks.get(index + 1).unwrap_or(&blocks[index]);
            let upcoming =
                if index + 1 < used { cache.values(next, head) } else { cache.keys(next, head) };
            // The block's other places may hold anything, and no weight would hide a NaN.
            let offset = index * KV_BLOCK_TOKENS;
            let [from, to] = [unseen.saturating_sub(offset), KV_BLOCK_TOKENS.min(keys - offset)];
            let (dtype, values) =
                cache.read_values(self.cpu, (blocks[index], head), value_size, floats);
            let line = PANEL * dtype.block().1;
            let ahead = upcoming.len() / value_size.div_ceil(PANEL);
            for (panel, values) in values.chunks_exact(KV_BLOCK_TOKENS * line).enumerate() {
                self.cpu.run(FloatProduct {
                    dtype,
                    panel: &values[from * line..],
                    upcoming: upcoming.as_ptr().wrapping_add(panel * ahead),
                    depth: to - from,
                    rows,
                    inputs: &scores[offset + from..],
                    input_stride: SEGMENT,
                    out: &mut part.sums[panel * PANEL..],
                    out_stride: stride,
                    resume: true,
                });
            }
        }
    }

    pub fn merge(&self, total: &mut Partial, part: &Partial) {
        let stride = self.stride();
        let sums = total.sums.chunks_exact_mut(stride).zip(part.sums.chunks_exact(stride));
        for ((total, part), (old, &new)) in sums.zip(total.maxima.iter_mut().zip(&part.maxima)) {
            // The query sees none of this segment.
            if part[stride - 1] == 0.0 {
                continue;
            }
            let maximum = old.max(new);
            let (total_scale, part_scale) = (exp(*old - maximum), exp(new - maximum));
            self.cpu.run(ScaleAdd { total, total_scale, part, part_scale });
            *old = maximum;
        }
    }

    /// Divides one query's weighted values by the sum of its weights.
    pub fn finish(&self, total: &Partial, query: usize, out: &mut [f32]) {
        let sums = &total.sums[query * self.stride()..][..self.stride()];
        let scale = 1.0 / sums[self.stride() - 1];
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * scale);
    }
}
