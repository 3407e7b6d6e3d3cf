//! Runs any graph in chunks, with the tables and the states that an engine would give it.

use fastrand::Rng;
use penstock_backend::{
    BackendInfo, Batch, Chunk, KV_BLOCK_TOKENS, KvImport, KvPool, KvRange, StateSave,
};

use crate::fixtures::{batch, chunk};

/// The block of the window pool that tables name wherever no row can see.
pub const UNSEEN: u32 = 0;

/// One of a few sequences that take equal shares of the cache. Its state is kept in place, and its
/// window goes round in its share of the window pool.
pub struct Sequence {
    info: BackendInfo,
    index: usize,
    count: usize,
    pub done: usize,
}

impl Sequence {
    pub fn new(info: &BackendInfo, index: usize, count: usize) -> Self {
        Self { info: info.clone(), index, count, done: 0 }
    }

    /// The chunk for its next tokens.
    pub fn next(&mut self, tokens: &[u32]) -> Chunk {
        let (start, kv) = (self.done, self.info.kv);
        self.done += tokens.len();
        let used = 0..self.done.div_ceil(KV_BLOCK_TOKENS);
        assert!(used.len() * self.count <= kv.blocks, "the cache is too small");
        let full = |block| (kv.blocks - 1 - block * self.count - self.index) as u32;
        let mut chunk = chunk(start, tokens, &used.clone().map(full).collect::<Vec<_>>());
        if let Some(window) = self.info.window {
            let share = (kv.window_blocks - 1) / self.count;
            let first = (start + 1).saturating_sub(window) / KV_BLOCK_TOKENS;
            assert!(used.end <= first + share, "the window pool is too small");
            let own = |block| (1 + self.index * share + block % share) as u32;
            chunk.window_blocks =
                used.map(|at| if at < first { UNSEEN } else { own(at) }).collect();
        }
        if self.info.state_bytes > 0 {
            let save = StateSave { rows: tokens.len(), to: self.index as u32 };
            chunk.state = (start > 0).then_some(save.to);
            chunk.saves.extend((save.rows > 0).then_some(save));
        }
        chunk
    }
}

/// The logits of each sequence, from steps that hold chunks of many sizes.
pub fn in_random_company(
    info: &BackendInfo,
    sequences: &[Vec<u32>],
    mut run: impl FnMut(Batch) -> Vec<Vec<f32>>,
) -> Vec<Vec<Vec<f32>>> {
    let (count, mut rng) = (sequences.len(), Rng::with_seed(sequences[0].len() as u64));
    let mut running: Vec<_> = (0..count).map(|index| Sequence::new(info, index, count)).collect();
    let mut logits = vec![Vec::new(); count];
    while running.iter().zip(sequences).any(|(it, tokens)| it.done < tokens.len()) {
        let step = batch(running.iter_mut().zip(sequences).map(|(sequence, tokens)| {
            let (rest, size) = (&tokens[sequence.done..], rng.choice([0, 1, 1, 2, 5, 19, 60]));
            sequence.next(&rest[..rest.len().min(size.unwrap())])
        }));
        let mut rows = run(step).into_iter();
        for (logits, sequence) in logits.iter_mut().zip(&running) {
            logits.extend(rows.by_ref().take(sequence.done - logits.len()));
        }
    }
    logits
}

/// A step that fills a block with NaN, in any KV type.
pub fn spoil(info: &BackendInfo, pool: KvPool, block: u32) -> Batch {
    let range = KvRange { pool, positions: 0..KV_BLOCK_TOKENS, blocks: vec![block] };
    let sequence = vec![0xff; KV_BLOCK_TOKENS * info.bytes_per_token(pool)].into();
    Batch { imports: vec![KvImport { range, sequence, offset: 0 }], ..Batch::default() }
}
