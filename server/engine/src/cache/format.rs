//! A sequence's state outside the cache, as a hand-off and a saved slot carry it.
//!
//! With the full pool alone, it is the keys and values of every token. Otherwise it is what the last
//! token needs to be computed:
//!
//! | Bytes | Content |
//! |---|---|
//! | 8 | The window, or 0, little-endian |
//! | for each token before the last | Its keys and values in the full pool |
//! | for each of those from the block in which the window begins | The same in the window pool |
//! | the rest | The recurrent state before the last token |

use std::ops::Range;

use penstock_backend::{
    BackendInfo, Graph, KV_BLOCK_TOKENS, KvPool, TRANSFER_BYTES, transfer_tokens,
};

use super::window::blocks_before;

const HEADER_BYTES: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct KvFormat {
    /// Of one position in each pool.
    pub full_bytes: usize,
    pub window_bytes: usize,
    pub window: Option<usize>,
    pub state_bytes: usize,
    /// Whether each layer is in the window pool. It is empty unless all have one size.
    pub windowed_layers: Vec<bool>,
}

/// Part of a transfer.
pub struct Piece {
    /// Absent for the recurrent state.
    pub pool: Option<KvPool>,
    /// Positions, or bytes of the state.
    pub range: Range<usize>,
    pub offset: usize,
    /// The units that have moved once it has.
    pub end: usize,
}

impl KvFormat {
    pub fn new(info: &BackendInfo, graph: &Graph) -> Self {
        let sizes: Vec<_> =
            graph.kv_layers().map(|it| (it.heads, it.key_size, it.value_size)).collect();
        let is_even = sizes.windows(2).all(|pair| pair[0] == pair[1]);
        let layers = graph.kv_layers().filter(|_| is_even);
        Self {
            full_bytes: info.kv_bytes_per_token,
            window_bytes: info.window_bytes_per_token,
            window: info.window,
            state_bytes: info.state_bytes,
            windowed_layers: layers.map(|it| info.kv.pool_of(&it) == KvPool::Window).collect(),
        }
    }

    /// Whether the full pool is all that there is.
    pub fn is_plain(&self) -> bool {
        self.window.is_none() && self.state_bytes == 0
    }

    pub fn header(&self) -> Option<[u8; HEADER_BYTES]> {
        (!self.is_plain()).then(|| (self.window.unwrap_or(0) as u64).to_le_bytes())
    }

    /// The size for a sequence of `tokens`.
    pub fn bytes(&self, tokens: usize) -> usize {
        match tokens {
            _ if self.is_plain() => tokens * self.full_bytes,
            0 | 1 => 0,
            _ => {
                let window = self.window_positions(tokens).len() * self.window_bytes;
                self.paged_bytes(tokens) + window + self.state_bytes
            }
        }
    }

    /// Where the window and the state begin, unless it is plain.
    pub fn paged_bytes(&self, tokens: usize) -> usize {
        HEADER_BYTES + (tokens - 1) * self.full_bytes
    }

    /// A transfer moves in units, of which a step takes at most this many. Each is a position of one
    /// pool, or a slice of the state.
    pub fn units_per_step(&self) -> usize {
        transfer_tokens(self.full_bytes.max(self.window_bytes))
    }

    /// The first units, which are those of the full pool.
    pub fn paged_units(&self, tokens: usize) -> usize {
        if self.is_plain() { tokens } else { (tokens - 1) * usize::from(self.full_bytes > 0) }
    }

    pub fn units(&self, tokens: usize) -> usize {
        self.pieces(tokens, 0..usize::MAX).last().map_or(0, |piece| piece.end)
    }

    /// What `units` hold, in order.
    pub fn pieces(
        &self,
        tokens: usize,
        units: Range<usize>,
    ) -> impl Iterator<Item = Piece> + use<> {
        let slice = TRANSFER_BYTES / transfer_tokens(0);
        let sections = [
            (Some(KvPool::Full), 0..self.paged_units(tokens), 1, self.full_bytes),
            (Some(KvPool::Window), self.window_positions(tokens), 1, self.window_bytes),
            (None, 0..if tokens > 1 { self.state_bytes } else { 0 }, slice, slice),
        ];
        let (mut first, mut base) = (0, self.header().map_or(0, |header| header.len()));
        sections.into_iter().filter_map(move |(pool, whole, step, bytes)| {
            let count = whole.len().div_ceil(step);
            let [from, to] = [units.start, units.end].map(|it| it.saturating_sub(first).min(count));
            let range = whole.start + from * step..whole.end.min(whole.start + to * step);
            let piece = Piece { pool, range, offset: base + from * bytes, end: first + to };
            (first, base) = (first + count, base + count * bytes);
            (from < to).then_some(piece)
        })
    }

    /// `kv` as this engine imports it, if it is for a sequence of `tokens`.
    pub fn accept(&self, kv: Vec<u8>, tokens: usize) -> Option<Vec<u8>> {
        let has_header = self.header().is_none_or(|header| kv.starts_with(&header));
        if kv.is_empty() || kv.len() == self.bytes(tokens) && has_header {
            return Some(kv);
        }
        self.is_whole(&kv, tokens).then(|| self.split(&kv, tokens))
    }

    /// Whether `kv` is from an engine that kept every position of the windowed layers.
    pub fn is_whole(&self, kv: &[u8], tokens: usize) -> bool {
        let can_split = self.window.is_some() && self.state_bytes == 0;
        can_split
            && !self.windowed_layers.is_empty()
            && kv.len() == tokens * (self.full_bytes + self.window_bytes)
    }

    /// Takes the first `tokens` of what [is whole](Self::is_whole), and parts their layers by pool.
    pub fn split(&self, whole: &[u8], tokens: usize) -> Vec<u8> {
        let mut kv = Vec::with_capacity(self.bytes(tokens));
        kv.extend(self.header().into_iter().flatten().filter(|_| tokens > 1));
        let row = self.full_bytes + self.window_bytes;
        for (is_window, positions) in
            [(false, 0..tokens - 1), (true, self.window_positions(tokens))]
        {
            let layers = whole[positions.start * row..positions.end * row]
                .chunks(row / self.windowed_layers.len())
                .zip(self.windowed_layers.iter().cycle());
            layers
                .filter(|it| *it.1 == is_window)
                .for_each(|(bytes, _)| kv.extend_from_slice(bytes));
        }
        kv
    }

    pub fn window_positions(&self, tokens: usize) -> Range<usize> {
        let first = |window| blocks_before(tokens - 1, window).start * KV_BLOCK_TOKENS;
        self.window.map_or(0..0, |window| first(window)..tokens - 1)
    }
}
