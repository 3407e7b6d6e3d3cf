//! One pool's keys and values between the host and the GPUs' caches. Nothing here waits until a step is read.
//!
//! An exported position holds each GPU's layers in turn. Each GPU stages its own part, in memory
//! that is `[places of imports][places of exports][position][part]` on both sides of the bus. Its
//! stream has stored the imports before it gathers the exports, so they share the last array.

use std::collections::VecDeque;
use std::ops::Range;

use penstock_backend::{Batch, Error, KV_BLOCK_TOKENS, KvPool, KvRange, transfer_tokens};

use crate::cache::CacheLayout;
use crate::driver::{Address, Buffer, Event, Pinned};
use crate::stage::{Stage, Staged};

/// The words of each table of places. A multiple of 4 keeps what follows aligned.
fn place_words(bytes_per_token: usize) -> usize {
    transfer_tokens(bytes_per_token).next_multiple_of(4)
}

/// What a GPU with this cache stages, where `bytes_per_token` counts the layers of all GPUs.
pub fn staging_bytes(cache: &CacheLayout, bytes_per_token: usize) -> usize {
    match cache.bytes_per_token() {
        0 => 0,
        own => place_words(bytes_per_token) * (8 + own),
    }
}

pub struct Transfers {
    pool: KvPool,
    parts: Vec<Part>,
    pub bytes_per_token: usize,
    /// One for each step in flight, oldest first.
    pending: VecDeque<Pending>,
    /// Which of each part's `hosts` the next step uses.
    next_host: usize,
}

/// One GPU's share of every position.
struct Part {
    stage: usize,
    bytes: Range<usize>,
    /// Dropping a buffer waits for the stream, so they come before the memory that it copies.
    starts: Buffer,
    device: Buffer,
    /// One for each step that can be in flight.
    hosts: Vec<Pinned>,
}

struct Pending {
    host: usize,
    /// The positions in each export.
    exports: Vec<usize>,
    ends: Vec<Event>,
}

impl Transfers {
    pub fn new(stages: &[Stage], pool: KvPool, flights: usize) -> Result<Self, Error> {
        let caches = || stages.iter().map(|it| &it.program.caches[pool as usize]);
        let bytes_per_token = caches().map(CacheLayout::bytes_per_token).sum();
        let (mut parts, mut end) = (Vec::new(), 0);
        for (index, (Stage { gpu, .. }, cache)) in stages.iter().zip(caches()).enumerate() {
            let (size, start) = (staging_bytes(cache, bytes_per_token), end);
            if size == 0 {
                continue;
            }
            end += cache.bytes_per_token();
            let table = cache.array_starts();
            let table: Vec<u8> = table.iter().flat_map(|it| it.to_ne_bytes()).collect();
            let starts = Buffer::new(gpu, "moving keys and values", table.len())?;
            gpu.write(starts.address(), &table)?;
            let device = Buffer::new(gpu, "moving keys and values", size)?;
            let hosts =
                (0..flights).map(|_| Pinned::new(gpu, size / 4)).collect::<Result<_, _>>()?;
            parts.push(Part { stage: index, bytes: start..end, starts, device, hosts });
        }
        Ok(Self { pool, parts, bytes_per_token, pending: VecDeque::new(), next_host: 0 })
    }

    /// Queues what comes before the step's rows.
    pub fn queue_imports(&mut self, stages: &[Stage], batch: &Batch) -> Result<(), Error> {
        let pool = self.pool;
        let imports = || batch.imports.iter().filter(|it| it.range.pool == pool);
        let exports = || batch.exports.iter().filter(|it| it.pool == pool);
        if imports().count() + exports().count() == 0 {
            return Ok(());
        }
        let (stride, table) = (self.bytes_per_token, place_words(self.bytes_per_token));
        for part in &mut self.parts {
            let (host, stage) = (&mut part.hosts[self.next_host], &stages[part.stage]);
            let positions = fill_places(host.words(), imports().map(|it| &it.range));
            fill_places(&mut host.words()[table..], exports());
            let imported = imports().flat_map(|it| it.bytes(stride).chunks(stride));
            for (to, from) in staged(host, table).chunks_exact_mut(part.bytes.len()).zip(imported) {
                to.copy_from_slice(&from[part.bytes.clone()]);
            }
            let words = 2 * table + (positions * part.bytes.len()).div_ceil(4);
            // SAFETY: this host memory is next touched after `collect` has waited for the step.
            unsafe { host.upload(&stage.gpu, part.device.holding(4 * words), 0..words)? };
            stage.transfer(pool, part.staged(table, positions, false))?;
        }
        Ok(())
    }

    /// Queues what follows them. Every step calls it, after [`Self::queue_imports`].
    pub fn queue_exports(&mut self, stages: &[Stage], batch: &Batch) -> Result<(), Error> {
        let exports = batch.exports.iter().filter(|range| range.pool == self.pool);
        let exports: Vec<_> = exports.map(|range| range.positions.len()).collect();
        let imports = batch.imports.iter().filter(|it| it.range.pool == self.pool).count();
        let (host, mut ends) = (self.next_host, Vec::new());
        let (table, positions) = (place_words(self.bytes_per_token), exports.iter().sum());
        for part in self.parts.iter_mut().filter(|_| positions + imports > 0) {
            let (stage, from) = (&stages[part.stage], part.staged(table, positions, true));
            stage.transfer(self.pool, from)?;
            let words = (positions * part.bytes.len()).div_ceil(4);
            // SAFETY: as for the upload.
            unsafe { part.hosts[host].download(&stage.gpu, 2 * table, from.numbers, words)? };
            // The step's own end is on the last GPU, which need not follow this one.
            ends.push(stage.gpu.mark()?);
            self.next_host = (host + 1) % part.hosts.len();
        }
        self.pending.push_back(Pending { host, exports, ends });
        Ok(())
    }

    /// Waits for the oldest step's transfers, and returns its exports.
    pub fn collect(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        let Pending { host, exports, ends } = self.pending.pop_front().expect("a step is queued");
        ends.iter().try_for_each(Event::wait)?;
        let (table, mut end) = (place_words(self.bytes_per_token), 0);
        let join = |positions: usize| {
            let mut out = Vec::with_capacity(positions * self.bytes_per_token);
            for position in end..end + positions {
                for Part { bytes, hosts, .. } in &mut self.parts {
                    let own = &staged(&mut hosts[host], table)[position * bytes.len()..];
                    out.extend_from_slice(&own[..bytes.len()]);
                }
            }
            end += positions;
            out
        };
        Ok(exports.into_iter().map(join).collect())
    }
}

impl Part {
    fn staged(&self, table: usize, positions: usize, is_export: bool) -> Staged {
        let at = |words: usize| self.device.address() + 4 * words as Address;
        let places = at(if is_export { table } else { 0 });
        let (numbers, starts) = (at(2 * table), self.starts.address());
        Staged { numbers, starts, places, positions, is_export }
    }
}

/// Returns how many there are.
fn fill_places<'a>(table: &mut [u32], ranges: impl Iterator<Item = &'a KvRange>) -> usize {
    let mut count = 0;
    for (block, slot) in ranges.flat_map(KvRange::places) {
        table[count] = block * KV_BLOCK_TOKENS as u32 + slot as u32;
        count += 1;
    }
    count
}

/// The keys and values, which follow two tables of `table` words.
fn staged(host: &mut Pinned, table: usize) -> &mut [u8] {
    // SAFETY: a word is any four bytes.
    unsafe { host.words()[2 * table..].align_to_mut().1 }
}
