//! A device that keeps, for each position and each state, a digest of the text that it stands for.
//! It fails the test if a row reads anything that is not of its own text.

use std::collections::HashMap;

use penstock_backend::{
    BackendInfo, Batch, BlockId, KV_BLOCK_TOKENS, KvCapacity, KvPool, KvType, StateId, Want,
};

use super::*;
use crate::cache::{CachePlan, KvFormat};
use crate::tiles::{self, TileId};

/// A state of three slices, of which the last is short.
pub const STATE_BYTES: usize = 2 * SLICE + 8;
const SLICE: usize = 128 << 10;

pub fn after(digest: u64, token: u32) -> u64 {
    (digest ^ (u64::from(token) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23)
}

/// What each row of a tile stands for in a text. No token is as large.
pub fn rows_of(tile: &TileId) -> Range<u32> {
    let first = 1000 * (u32::from(tile.picture.0[31]) + 1);
    first..first + tile.rows as u32
}

/// Those of each prefix of `tokens`, from the empty one.
pub fn digests<T>(sequence: &Sequence<T>, tokens: &[u32]) -> Vec<u64> {
    let mut digests = vec![2 * sequence.tenant.id.0 + u64::from(sequence.cache_salt.is_some())];
    for (position, &token) in tokens.iter().enumerate() {
        let tile = tiles::at(&sequence.tiles, position);
        let token = tile.map_or(token, |it| rows_of(&it.id).start + (position - it.start) as u32);
        digests.push(after(digests[digests.len() - 1], token));
    }
    digests
}

pub struct Device {
    pub info: BackendInfo,
    pub format: KvFormat,
    blocks: HashMap<(bool, BlockId), [u64; KV_BLOCK_TOKENS]>,
    states: HashMap<StateId, [u64; 3]>,
    /// The tokens that it chose in the last step.
    pub chosen: Vec<u32>,
}

#[derive(Default)]
pub struct Ran {
    /// For each output, the digest of the text up to its row.
    pub outputs: Vec<u64>,
    pub exports: Vec<Vec<u8>>,
}

impl Device {
    /// With a scheduler for it. Both pools of blocks are there unless `has_paged` is false.
    pub fn new<T>(plan: CachePlan, blocks: usize, has_paged: bool) -> (Self, Scheduler<T>) {
        let kv = KvCapacity {
            window_blocks: plan.window_blocks(usize::MAX, blocks),
            states: plan.states(blocks),
            ..KvCapacity::new(blocks * KV_BLOCK_TOKENS, KvType::F16, KvType::F16)
        };
        let format = KvFormat {
            full_bytes: 8 * usize::from(has_paged),
            window_bytes: plan.window.map_or(0, |_| 8),
            window: plan.window,
            state_bytes: plan.state_bytes,
            windowed_layers: Vec::new(),
        };
        let info = BackendInfo {
            device: String::new(),
            description: String::new(),
            batch_invariant: true,
            numerics_id: String::new(),
            asynchronous: true,
            draws: false,
            rows_beside_streams: ROWS_BESIDE_STREAMS,
            vocabulary_size: usize::MAX,
            encoder_positions: None,
            has_hidden: false,
            embedding_input_width: Some(1),
            sees_whole_pictures: false,
            kv,
            kv_bytes_per_token: format.full_bytes,
            window_bytes_per_token: format.window_bytes,
            window: format.window,
            state_bytes: format.state_bytes,
        };
        let scheduler =
            Scheduler::with_cache(plan.batch_tokens, CacheShape::new(format.clone(), kv, &plan));
        let (blocks, states, chosen) = Default::default();
        (Self { info, format, blocks, states, chosen }, scheduler)
    }

    /// What an export gives of a text, whose prefixes have these `digests`.
    pub fn export_of(&self, digests: &[u64]) -> Vec<u8> {
        let (format, tokens) = (&self.format, digests.len() - 1);
        let mut kv: Vec<_> = format.header().into_iter().flatten().filter(|_| tokens > 1).collect();
        let positions = (0..format.paged_units(tokens)).chain(format.window_positions(tokens));
        kv.extend(positions.flat_map(|at| digests[at + 1].to_le_bytes()));
        if tokens > 1 {
            kv.extend(state_bytes([digests[tokens - 1]; 3], 0..format.state_bytes));
        }
        kv
    }

    pub fn run<T>(
        &mut self,
        Step { batch, turns, .. }: &Step,
        scheduler: &mut Scheduler<T>,
    ) -> Ran {
        batch.validate(&self.info, &vec![BEST; self.chosen.len()]).unwrap();
        self.receive(batch);
        let mut ran = Ran::default();
        for (chunk, turn) in batch.chunks.iter().zip(turns) {
            let sequence = scheduler.sequence_of(turn).unwrap();
            let mut digests = digests(sequence, &sequence.tokens[..chunk.start]);
            if let Some(state) = chunk.state {
                assert_eq!(self.states[&state], [digests[chunk.start]; 3], "a wrong state");
            }
            for (index, row) in chunk.rows.iter().enumerate() {
                let embedded = chunk.embeddings.iter().find(|it| it.rows.contains(&index));
                let embedded = embedded.map(|it| it.numbers[it.first + index - it.rows.start]);
                let token = match row.input {
                    Input::Token(token) => embedded.map_or(token, |number| number as u32),
                    Input::BestOf { output } => self.chosen[output],
                };
                digests.push(after(digests[digests.len() - 1], token));
                ran.outputs.extend(row.want.map(|_: Want| digests[digests.len() - 1]));
            }
            self.states
                .extend(chunk.saves.iter().map(|it| (it.to, [digests[chunk.start + it.rows]; 3])));
            let seen = self.format.window.map(|it| (chunk.start + 1).saturating_sub(it));
            let paged = (self.format.full_bytes > 0).then_some(0);
            for (pool, first) in [(KvPool::Full, paged), (KvPool::Window, seen)] {
                let Some(first) = first else { continue };
                for at in chunk.start..digests.len() - 1 {
                    *self.at(pool, chunk.blocks_in(pool), at) = digests[at + 1];
                }
                for at in first..digests.len() - 1 {
                    assert_eq!(
                        *self.at(pool, chunk.blocks_in(pool), at),
                        digests[at + 1],
                        "{pool:?} at {at}"
                    );
                }
            }
        }
        for range in &batch.exports {
            let bytes = |at| self.at(range.pool, &range.blocks, at).to_le_bytes();
            ran.exports.push(range.positions.clone().flat_map(bytes).collect());
        }
        let states = batch.state_exports.iter();
        ran.exports.extend(states.map(|it| state_bytes(self.states[&it.state], it.bytes.clone())));
        ran
    }

    fn receive(&mut self, batch: &Batch) {
        for copy in &batch.copies {
            let is_window = copy.pool == KvPool::Window;
            let block = self.blocks.get(&(is_window, copy.from)).copied().unwrap_or_default();
            self.blocks.insert((is_window, copy.to), block);
        }
        for import in &batch.imports {
            for (at, bytes) in import.range.positions.clone().zip(import.bytes(8).as_chunks().0) {
                *self.at(import.range.pool, &import.range.blocks, at) = u64::from_le_bytes(*bytes);
            }
        }
        for import in &batch.state_imports {
            let slices = &mut self.states.entry(import.range.state).or_default()
                [import.range.bytes.start / SLICE..];
            for (slice, bytes) in slices.iter_mut().zip(import.bytes().chunks(SLICE)) {
                *slice = u64::from_le_bytes(*bytes.first_chunk().unwrap());
            }
        }
    }

    fn at(&mut self, pool: KvPool, table: &[BlockId], position: usize) -> &mut u64 {
        let key = (pool == KvPool::Window, table[position / KV_BLOCK_TOKENS]);
        &mut self.blocks.entry(key).or_default()[position % KV_BLOCK_TOKENS]
    }
}

/// Each slice begins with its digest.
fn state_bytes(slices: [u64; 3], range: Range<usize>) -> Vec<u8> {
    let mut bytes = vec![0; range.len()];
    for (bytes, slice) in bytes.chunks_mut(SLICE).zip(&slices[range.start / SLICE..]) {
        bytes[..8].copy_from_slice(&slice.to_le_bytes());
    }
    bytes
}
