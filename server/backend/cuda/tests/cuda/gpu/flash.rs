//! Attention on tensor cores, over more keys than the suite's twin has time for.

use std::num::NonZeroUsize;

use penstock_backend::graph::PositionScale;
use penstock_backend::{
    Attention, Batch, KvCapacity, KvImport, KvPool, KvRange, KvType, Rope, RopePairs, StepLimits,
};
use penstock_cpu::CpuOptions;
use penstock_suite::fixtures::{BLOCKS, assert_same_bits, batch, chunk, next_logits, tokens};
use penstock_suite::{Subject, assert_near};

use super::subject;
use crate::support::attention_alone;

fn shape([heads, kv_heads, head_size]: [usize; 3], window: usize) -> Attention {
    let mut shape =
        Attention::new(heads, kv_heads, head_size, Rope::new(RopePairs::Halves, head_size, 1e4));
    shape.window = NonZeroUsize::new(window);
    shape
}

fn latent(heads: usize, [head_size, value_size]: [usize; 2]) -> Attention {
    let rope = Rope::new(RopePairs::Adjacent, head_size - value_size, 1e4);
    Attention { value_size, ..Attention::new(heads, 1, head_size, rope) }
}

fn with_everything(shape: Attention) -> Attention {
    let sinks = (0..shape.heads).map(|head| 4.0 - head as f32).collect();
    let position_scale = PositionScale { beta: 0.3, period: NonZeroUsize::new(20).unwrap() };
    Attention {
        sinks: Some(sinks),
        soft_cap: Some(2.0),
        position_scale: Some(position_scale),
        ..shape
    }
}

/// A graph of attention alone has as many tokens as it is wide.
fn text(shape: &Attention, length: usize) -> Vec<u32> {
    tokens(1, length).iter().map(|id| id % (shape.heads * shape.value_size) as u32).collect()
}

fn on_cpu(shape: &Attention, kv_type: KvType, tokens: &[u32]) -> Vec<Vec<f32>> {
    Subject::new(CpuOptions::default())
        .load(&attention_alone(shape.clone()), kv_type)
        .in_one_chunk(tokens)
}

/// A prompt folds its segments in one block. Decoding and drafts spread them over blocks.
#[test]
#[ignore = "needs a driver"]
fn a_position_gets_the_same_bits_in_a_prompt_a_draft_and_alone() {
    let blocks: Vec<u32> = (0..BLOCKS).collect();
    for (shape, kv_type, length) in [
        (shape([2, 1, 16], 0), KvType::F16, 790),
        (shape([3, 1, 24], 300), KvType::Q8_0, 790),
        (shape([1, 1, 128], 0), KvType::BF16, 280),
        (with_everything(latent(2, [24, 16])), KvType::F16, 280),
    ] {
        let heads = [shape.heads, shape.kv_heads, shape.head_size];
        let tokens = text(&shape, length);
        let mut model = subject().load(&attention_alone(shape.clone()), kv_type);
        let prompt = model.in_one_chunk(&tokens);
        let tolerance = if kv_type == KvType::BF16 { 1.6e-2 } else { 2e-3 };
        assert_near(&prompt, &on_cpu(&shape, kv_type, &tokens), tolerance, &format!("{heads:?}"));

        for (start, rows) in [
            (255, 1),
            (256, 1),
            (250, 16),
            (247, 17),
            (140, 129),
            (length - 30, 13),
            (length - 1, 1),
        ] {
            let mut again = chunk(start, &tokens[start..start + rows], &blocks);
            let case = format!("{heads:?}, {rows} from {start}");
            assert_same_bits(
                &model.run(batch([again.clone()])),
                &prompt[start..start + rows],
                &case,
            );
            // A row that wants nothing keeps the step out of a graph.
            if rows > 1 {
                again.rows[0].want = None;
                assert_same_bits(
                    &model.run(batch([again])),
                    &prompt[start + 1..start + rows],
                    &case,
                );
            }
        }
    }
}

/// So many streams that a block takes several segments of each.
#[test]
#[ignore = "needs a driver"]
fn many_streams_get_the_bits_that_each_gets_alone() {
    const LENGTH: usize = 1300;
    const STREAMS: usize = 259;
    let shape = shape([1, 1, 8], 0);
    let (tokens, graph) = (text(&shape, LENGTH), attention_alone(shape));
    let kv = KvCapacity::new(LENGTH, KvType::F16, KvType::F16);
    let mut backend = subject().device.load(&graph, kv, StepLimits::new(LENGTH, LENGTH)).unwrap();
    let blocks: Vec<u32> = (0..kv.blocks as u32).collect();
    let mut run = |chunks: Vec<_>| {
        backend.submit(batch(chunks)).unwrap();
        next_logits(backend.as_mut())
    };
    let prompt = run(vec![chunk(0, &tokens, &blocks)]);
    let positions = || (0..STREAMS).chain([255 + 256, 1023, 1024, 1100, LENGTH - 1]);
    let found = run(positions().map(|at| chunk(at, &tokens[at..=at], &blocks)).collect());
    assert_same_bits(
        &found,
        &positions().map(|at| prompt[at].clone()).collect::<Vec<_>>(),
        "streams",
    );
}

#[test]
#[ignore = "needs a driver"]
fn every_size_of_head_and_group_equals_the_cpu() {
    for (heads, length) in [
        ([7, 1, 64], 67),
        ([2, 2, 80], 67),
        ([1, 1, 96], 67),
        ([2, 1, 136], 67),
        ([1, 1, 256], 131),
        ([71, 1, 8], 3),
    ] {
        let shape = shape(heads, 0);
        let tokens = text(&shape, length);
        let found =
            subject().load(&attention_alone(shape.clone()), KvType::F16).in_one_chunk(&tokens);
        assert_near(&found, &on_cpu(&shape, KvType::F16, &tokens), 2e-3, &format!("{heads:?}"));
    }
}

/// A GPU with too little shared memory for them, and an F32 cache, take the simple kernel.
#[test]
#[ignore = "needs a driver"]
fn the_widest_heads_and_latents_equal_the_cpu() {
    for (shape, kv_type, length) in [
        (shape([1, 1, 512], 0), KvType::F16, 66),
        (latent(2, [576, 512]), KvType::F16, 9),
        (latent(1, [328, 264]), KvType::Q8_0, 9),
        (latent(128, [16, 8]), KvType::F16, 3),
        (with_everything(latent(2, [576, 512])), KvType::F32, 22),
    ] {
        let (tokens, case) = (text(&shape, length), format!("{} in {kv_type}", shape.head_size));
        let found = subject().load(&attention_alone(shape.clone()), kv_type).in_one_chunk(&tokens);
        assert_near(&found, &on_cpu(&shape, kv_type, &tokens), 2e-3, &case);
    }
}

/// The window starts within a tile of keys, and the rows' segments are spread or folded.
#[test]
#[ignore = "needs a driver"]
fn blocks_behind_the_window_may_hold_nan() {
    const LENGTH: usize = 270;
    let shape = shape([1, 1, 16], 40);
    let (tokens, graph) = (text(&shape, LENGTH), attention_alone(shape));
    for kv_type in [KvType::F16, KvType::Q8_0, KvType::F32] {
        let expected = subject().load(&graph, kv_type).in_one_chunk(&tokens);
        let kv = KvCapacity { window_blocks: 10, ..KvCapacity::new(32, kv_type, kv_type) };
        let limits = StepLimits { sequences: 1, logits: 8, ..StepLimits::new(LENGTH, LENGTH) };
        let mut backend = subject().device.load(&graph, kv, limits).unwrap();
        let range = KvRange { pool: KvPool::Window, positions: 0..32, blocks: vec![9] };
        let sequence = vec![0xff; 32 * backend.info().window_bytes_per_token].into();
        let mut imports = vec![KvImport { range, sequence, offset: 0 }];
        for rows in [0..103, 103..262, 262..263, 263..LENGTH] {
            let first_seen = rows.start.saturating_sub(39) as u32 / 32;
            let mut chunk = chunk(rows.start, &tokens[rows.clone()], &[0; 9]);
            chunk.window_blocks =
                (0..9).map(|at| if at < first_seen { 9 } else { 8 - at }).collect();
            let wanted = rows.start.max(rows.end - 8)..rows.end;
            chunk.rows[..wanted.start - rows.start].iter_mut().for_each(|row| row.want = None);
            backend
                .submit(Batch { imports: std::mem::take(&mut imports), ..batch([chunk]) })
                .unwrap();
            let case = format!("{rows:?} in {kv_type}");
            assert_same_bits(&next_logits(backend.as_mut()), &expected[wanted], &case);
        }
    }
}
