//! The arithmetic of one attention task: scores, softmax and weighted values, a segment at a time.

use std::ops::Range;

use super::{Layer, SEGMENT, Span};
use crate::kernels::{Exponentiate, FloatProduct, ScaleAdd, exp};
use crate::kv::KvReader;
use crate::panels::PANEL;
use crate::shared::scratch;
use crate::simd::Cpu;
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
    /// One block's keys or values, where the cache does not hold floats.
    floats: Vec<u8>,
}

/// The queries of one span that share one KV head, numbered `[token][head in the group]`.
pub struct Group<'a> {
    pub cpu: Cpu,
    pub layer: &'a Layer<'a>,
    pub cache: &'a KvReader<'a>,
    pub span: Span,
    pub head: usize,
}

impl Group<'_> {
    fn heads(&self) -> usize {
        self.layer.shape.heads / self.layer.shape.kv_heads
    }

    pub fn queries(&self) -> usize {
        self.span.tokens * self.heads()
    }

    /// The segments that any of the queries sees.
    pub fn segments(&self) -> Range<usize> {
        self.first_seen() / SEGMENT..self.span.segments()
    }

    fn first_seen(&self) -> usize {
        self.layer.shape.first_seen(self.span.first_position)
    }

    fn stride(&self) -> usize {
        self.layer.shape.head_size.next_multiple_of(PANEL) + 1
    }

    /// A query's row in the batch, and its head.
    pub fn locate(&self, query: usize) -> (usize, usize) {
        (
            self.span.first_row + query / self.heads(),
            self.head * self.heads() + query % self.heads(),
        )
    }

    /// Copies the queries out, rotated and scaled.
    pub fn gather(&self, queries: &mut Vec<f32>) {
        let Attention { heads, head_size, scale, .. } = *self.layer.shape;
        let queries = scratch(queries, self.queries() * head_size);
        for (query, out) in queries.chunks_exact_mut(head_size).enumerate() {
            let (row, head) = self.locate(query);
            let raw = &self.layer.query[(row * heads + head) * head_size..][..head_size];
            self.layer.rotations.rotate(row, raw, out);
        }
        for number in queries {
            *number *= scale;
        }
    }

    pub fn clear(&self, partial: &mut Partial) {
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
        let (cache, head, rows, stride) = (self.cache, self.head, self.queries(), self.stride());
        let head_size = self.layer.shape.head_size;
        let start = segment * SEGMENT;
        let keys = SEGMENT.min(self.span.end() - start);
        let blocks = &self.layer.batch.chunks[self.span.chunk].blocks[start / KV_BLOCK_TOKENS..];
        let first = self.first_seen().saturating_sub(start) / KV_BLOCK_TOKENS;
        let used = keys.div_ceil(KV_BLOCK_TOKENS);
        let scores = scratch(scores, rows * SEGMENT);
        self.clear(part);

        for index in first..used {
            let upcoming = match blocks[..used].get(index + 1) {
                Some(&next) => cache.keys(next, head),
                None => cache.values(blocks[first], head, 0),
            };
            self.cpu.run(FloatProduct {
                dtype: cache.layout.keys.float_type(),
                panel: cache.layout.keys.read(self.cpu, cache.keys(blocks[index], head), floats),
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
            let position = self.span.first_position + query / self.heads();
            let [from, to] = [self.layer.shape.first_seen(position), position + 1]
                .map(|position| position.saturating_sub(start).min(keys));
            scores[..from].fill(0.0);
            scores[to..keys].fill(0.0);
            (part.maxima[query], part.sums[(query + 1) * stride - 1]) =
                self.cpu.run(Exponentiate(&mut scores[from..to]));
        }

        for index in first..used {
            let next = *blocks.get(index + 1).unwrap_or(&blocks[index]);
            for panel in 0..head_size.div_ceil(PANEL) {
                let values = cache.values(blocks[index], head, panel);
                let upcoming = if index + 1 < used {
                    cache.values(next, head, panel).as_ptr()
                } else {
                    cache.keys(next, head).as_ptr().wrapping_add(panel * values.len())
                };
                self.cpu.run(FloatProduct {
                    dtype: cache.layout.values.float_type(),
                    panel: cache.layout.values.read(self.cpu, values, floats),
                    upcoming,
                    // Later places in the block hold whatever its last owner left.
                    depth: KV_BLOCK_TOKENS.min(keys - index * KV_BLOCK_TOKENS),
                    rows,
                    inputs: &scores[index * KV_BLOCK_TOKENS..],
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
