//! An answer, as the scheduler sees it.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use penstock_backend::{AdapterScales, KvBytes, Want};

use crate::cache::{Cache, CacheScope, Opening, PROMPT_TAIL, Tables, Text};
use crate::tiles::{self, PlacedTile};
use crate::{CacheSalt, Tenancy};

/// How far a sequence's export has come, in units.
#[derive(Clone, Copy, Default)]
pub struct Export {
    pub(super) scheduled: usize,
    pub(super) delivered: usize,
}

/// What a sequence imports, until all of it is on its way to the cache.
pub(super) struct Import {
    pub kv: KvBytes,
    /// In units.
    pub scheduled: usize,
}

#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Sequence<T> {
    pub owner: T,
    pub tenant: Tenancy,
    /// The sequences of one request pause and are cancelled together.
    pub request: u64,
    /// The prompt, then what has been drawn.
    pub tokens: Vec<u32>,
    pub tiles: Vec<PlacedTile>,
    /// Whether a chunk must neither start nor end within a tile.
    pub has_whole_tiles: bool,
    /// The tower's lane that has the tile at which it waits.
    pub lane: Option<usize>,
    /// Those of its next tiles, each with the tile's index.
    pub(super) embeddings: Vec<(usize, Arc<[f32]>)>,
    /// Guesses at the next tokens, to be checked in the next step.
    pub draft: Vec<u32>,
    /// What its last row should return.
    pub want: Want,
    /// Whether all of its rows should return that. None then comes from the cache.
    pub wants_every_row: bool,
    /// The rows whose logits are still to score the token after them.
    pub unscored: Range<usize>,
    /// Whether it must run in one step, which may pass the budget for its sake.
    pub is_indivisible: bool,
    /// The position at which the second text of a pair starts.
    pub second_text: Option<usize>,
    pub adapters: AdapterScales,
    /// The length at which it ends, or shifts.
    pub limit: usize,
    pub reuses_cache: bool,
    pub cache_salt: Option<CacheSalt>,
    /// The position near its prompt's end from which the next turn is expected to go on.
    pub mark: usize,
    /// Whether its slot goes on remembering the sequence before it.
    pub is_aside: bool,
    pub required_slot: Option<usize>,
    /// The slot that it has, or last had.
    pub slot: Option<usize>,
    /// Present if its owner gets the keys and values of its prompt, which must then end it.
    pub export: Option<Export>,
    pub(super) import: Option<Import>,
    /// How many tokens have their state in `tables`.
    pub(super) computed: usize,
    pub(super) tables: Tables,
    /// Rises with each admission.
    pub(super) id: u64,
    /// The length from which it gives way to a tenant that has nothing running.
    pub(super) turn_ends: usize,
    /// Admitted for the step that is being scheduled, so its table may not hold its tokens yet.
    pub(super) is_new: bool,
    /// Whether giving way has once cost it most of its work, for want of a window or a checkpoint, or
    /// may have cost it a run of the tower.
    pub(super) has_started_over: bool,
    /// While a step ahead is scheduled: the unread output that has the token after `tokens`.
    pub(super) unread: Option<usize>,
    /// Whether the token that the device last chose for it was not the one that it took.
    pub(super) was_misjudged: bool,
    /// Whether its reader is behind.
    pub(super) is_paused: bool,
    /// The step in which it last had a turn.
    pub(super) last_step: usize,
}

impl<T> Sequence<T> {
    pub fn new(owner: T, tokens: Vec<u32>, want: Want, limit: usize) -> Self {
        Self {
            owner,
            mark: tokens.len().saturating_sub(PROMPT_TAIL),
            is_aside: false,
            tenant: Tenancy::default(),
            request: 0,
            tokens,
            tiles: Vec::new(),
            has_whole_tiles: false,
            lane: None,
            embeddings: Vec::new(),
            draft: Vec::new(),
            want,
            wants_every_row: false,
            unscored: 0..0,
            is_indivisible: false,
            second_text: None,
            adapters: AdapterScales::default(),
            limit,
            reuses_cache: true,
            cache_salt: None,
            required_slot: None,
            slot: None,
            import: None,
            export: None,
            computed: 0,
            tables: Tables::default(),
            id: 0,
            turn_ends: 0,
            is_new: false,
            has_started_over: false,
            unread: None,
            was_misjudged: false,
            is_paused: false,
            last_step: 0,
        }
    }

    /// Whether all but its newest token are computed, and it wants that one.
    pub fn is_decoding(&self) -> bool {
        self.uncomputed() == 1 && !self.is_paused
    }

    pub(super) fn uncomputed(&self) -> usize {
        self.tokens.len() + usize::from(self.unread.is_some()) - self.computed
    }

    /// The rows of them that its next chunk could have.
    pub(super) fn rows_left(&self) -> usize {
        match self.import {
            _ if self.is_paused => 0,
            Some(_) => 1,
            None => {
                let lacking = self.lacking().first().map(|tile| tile.start);
                // A chunk's scored rows are consecutive.
                let scored = self.next_scored();
                let gap =
                    (!scored.is_empty() && scored.end < self.unscored.end).then_some(scored.end);
                let stops = lacking.into_iter().chain(gap);
                stops
                    .map(|stop| stop.saturating_sub(self.computed))
                    .fold(self.uncomputed(), usize::min)
            }
        }
    }

    /// The next consecutive rows that score. Of a tile only the last row does, since nothing predicts
    /// a picture.
    pub(super) fn next_scored(&self) -> Range<usize> {
        let first = self.unscored.start.max(self.computed);
        let first = tiles::at(&self.tiles, first).map_or(first, |tile| tile.end() - 1);
        let next = self.tiles.get(tiles::first_from(&self.tiles, first + 1));
        first..self.unscored.end.min(next.map_or(usize::MAX, |tile| tile.start))
    }

    /// How many of its first rows need not run, if the cache has them. The last always runs, for its
    /// logits.
    pub(super) fn reusable(&self) -> usize {
        match &self.unscored {
            _ if !self.reuses_cache || self.wants_every_row => 0,
            rows if rows.is_empty() => self.tokens.len() - 1,
            rows => rows.start,
        }
    }

    /// Its rows left after the first that is to be scored. Each of those gives logits too.
    pub(super) fn more_logits(&self) -> usize {
        let scored = self.next_scored();
        let plain = scored.start - self.computed;
        if scored.is_empty() { 0 } else { self.rows_left().saturating_sub(plain + 1) }
    }

    pub(super) fn scope(&self) -> CacheScope {
        CacheScope {
            tenant: self.tenant.id,
            adapters: self.adapters.clone(),
            salt: self.cache_salt,
        }
    }

    pub(super) fn opening(&self) -> Opening<'_> {
        Opening {
            scope: self.scope(),
            reusable: self.text(self.reusable()),
            length: self.tokens.len(),
            mark: self.mark,
            imports: self.import.is_some(),
            has_whole_tiles: self.has_whole_tiles,
        }
    }

    /// Tells the cache what it has computed. After part of a draft it goes back to the last state
    /// that was saved, once it has a token to go on with.
    pub(super) fn advance(&mut self, cache: &mut Cache) {
        let computed = Text { tokens: &self.tokens[..self.computed], tiles: &self.tiles };
        let position = cache.advance(&mut self.tables, computed);
        if self.uncomputed() > 0 {
            self.computed = position;
        }
    }

    pub fn computed_tokens(&self) -> &[u32] {
        &self.tokens[..self.computed]
    }

    pub(super) fn text(&self, length: usize) -> Text<'_> {
        Text { tokens: &self.tokens[..length], tiles: &self.tiles }
    }

    pub(super) fn release(&mut self, cache: &mut Cache) {
        cache.close(take(&mut self.tables), self.text(self.computed));
        // The tower's run may be gone when it comes back.
        self.has_started_over |= self.lane.take().is_some();
        self.embeddings.clear();
        self.draft.clear();
        self.unread = None;
        // An export that is in flight will find no owner.
        self.export.iter_mut().for_each(|export| export.scheduled = export.delivered);
        self.import.iter_mut().for_each(|import| import.scheduled = 0);
        // Whatever it asked for its prompt, it may take back its own work.
        self.reuses_cache = true;
    }
}
