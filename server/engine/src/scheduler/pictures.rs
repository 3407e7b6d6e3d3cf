//! A sequence computes its rows up to the first tile whose embeddings it lacks. There it waits, and
//! spends its part of each step on the tower instead.

use std::mem::take;
use std::sync::Arc;

use super::budget::Grant;
use super::step::Encoding;
use super::{Scheduler, Sequence};
use crate::cache::{Asker, EmbeddingCache, EmbeddingKey};
use crate::tiles::{self, PlacedTile};

/// The next tile of a running sequence that has to be encoded.
#[derive(Debug, Clone, Copy)]
pub struct Need {
    /// The sequence's index among those that [run](Scheduler::running).
    pub sequence: usize,
    pub key: EmbeddingKey,
    pub asker: Asker,
    /// The position at which the tile ends.
    pub end: usize,
    /// Whether the sequence has nothing else left to compute before it.
    pub is_due: bool,
}

impl<T> Sequence<T> {
    pub(super) fn key_of(&self, tile: &PlacedTile) -> EmbeddingKey {
        EmbeddingKey { tenant: self.tenant.id, salt: self.cache_salt, tile: *tile.id }
    }

    fn asker(&self) -> Asker {
        Asker { request: self.request, reuses_cache: self.reuses_cache }
    }

    /// The tiles from the first that it has neither computed nor the embeddings of.
    pub(super) fn lacking(&self) -> &[PlacedTile] {
        let held = self.embeddings.last().map_or(0, |(index, _)| index + 1);
        &self.tiles[held.max(tiles::first_from(&self.tiles, self.computed))..]
    }

    fn waits_at_a_tile(&self) -> bool {
        self.lacking().first().is_some_and(|tile| tile.start <= self.computed)
    }

    /// Whether its part of a step goes to the tower.
    pub(super) fn encodes(&self) -> bool {
        self.lane.is_some() && !self.is_paused && self.waits_at_a_tile()
    }

    /// Lets go of the embeddings that it has read, and takes those that a step of `rows` could read.
    pub(super) fn gather(&mut self, cache: &mut EmbeddingCache, rows: usize) {
        let first = tiles::first_from(&self.tiles, self.computed);
        self.embeddings.retain(|(index, _)| *index >= first);
        while let Some(tile) = self.lacking().first().filter(|_| self.import.is_none())
            && tile.start < self.computed + rows
            && let Some(numbers) = cache.get(&self.key_of(tile), self.asker())
        {
            self.embeddings.push((self.tiles.len() - self.lacking().len(), numbers));
        }
    }

    /// Whether it would find a picture in the prefix cache by waiting for `leader`. It waits for no later
    /// request, or a flow of those that take nothing from the cache would keep it out for ever.
    pub(super) fn follows(&self, leader: &Self) -> bool {
        let ahead = &leader.tiles[tiles::first_from(&leader.tiles, leader.computed)..];
        ahead.first().is_some_and(|tile| {
            let (end, count) = (tile.end(), leader.tiles.len() - ahead.len() + 1);
            end <= self.reusable()
                && leader.request <= self.request
                && !leader.is_paused
                && self.tiles.starts_with(&leader.tiles[..count])
                && self.scope() == leader.scope()
                && self.tokens[..end] == leader.tokens[..end]
        })
    }

    /// The fewest rows that its next chunk can have.
    pub(super) fn least_rows(&self) -> usize {
        match tiles::at(&self.tiles, self.computed) {
            _ if self.is_indivisible => self.uncomputed(),
            Some(tile) if self.has_whole_tiles && !self.waits_at_a_tile() => {
                tile.end() - self.computed
            }
            _ => 1,
        }
    }
}

impl<T> Scheduler<T> {
    /// In the order of admission.
    pub fn needs(&self) -> Vec<Need> {
        let need = |(index, sequence): (usize, &Sequence<T>)| {
            let asker = sequence.asker();
            let is_missing =
                |tile: &&PlacedTile| !self.cache.embeddings.has(&sequence.key_of(tile), asker);
            let tile = sequence.lacking().iter().find(is_missing)?;
            let (key, is_due) = (sequence.key_of(tile), tile.start <= sequence.computed);
            Some(Need { sequence: index, key, asker, end: tile.end(), is_due })
        };
        let running = self.running.iter().enumerate();
        running.filter(|(_, it)| !it.is_paused && it.import.is_none()).filter_map(need).collect()
    }

    pub fn has_room_for_embeddings(&self) -> bool {
        self.cache.embeddings.has_room()
    }

    /// Takes what the tower gave for a tile of the request `maker`.
    pub fn deliver_embeddings(&mut self, key: EmbeddingKey, maker: u64, numbers: Arc<[f32]>) {
        self.cache.embeddings.insert(key, maker, numbers);
        self.gather_embeddings();
    }

    pub(super) fn gather_embeddings(&mut self) {
        for sequence in &mut self.running {
            sequence.gather(&mut self.cache.embeddings, self.budget);
        }
    }

    /// Takes out of `grants` what goes to the tower.
    pub(super) fn schedule_encodings(&self, grants: &mut [Grant]) -> Vec<Encoding> {
        let encoding = |(sequence, grant): (&Sequence<T>, &mut Grant)| {
            let lane = sequence.lane.filter(|_| sequence.encodes() && grant.known > 0)?;
            Some(Encoding { lane, rows: take(&mut grant.known) })
        };
        self.running.iter().zip(grants).filter_map(encoding).collect()
    }

    /// Ends no chunk within a tile that attention sees whole. A chunk stops before the tile, or if it
    /// begins there takes all of it, for as long as the step is within its budget.
    pub(super) fn keep_tiles_whole(&self, grants: &mut [Grant]) {
        let mut rows: usize = grants.iter().map(|grant| grant.known + grant.draft).sum();
        for (sequence, grant) in self.running.iter().zip(grants) {
            let (start, end) = (sequence.computed, sequence.computed + grant.known);
            if sequence.has_whole_tiles
                && grant.known > 0
                && let Some(tile) = tiles::at(&sequence.tiles, end).filter(|it| it.start < end)
            {
                let takes_all = tile.start <= start && rows <= self.budget;
                let known = if takes_all { tile.end() } else { tile.start.max(start) } - start;
                (rows, grant.known) = (rows + known - grant.known, known);
            }
        }
    }
}
