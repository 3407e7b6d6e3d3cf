//! How every kind of state names the prefix that it belongs to.

use std::sync::Arc;

use penstock_backend::{AdapterScales, KV_BLOCK_TOKENS};

use crate::tiles::{self, PlacedTile, TileId};
use crate::{CacheSalt, TenantId};

/// Sequences share state only within one scope.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CacheScope {
    pub tenant: TenantId,
    pub adapters: AdapterScales,
    pub salt: Option<CacheSalt>,
}

/// A remembered block's place in the tree. A number is never used twice, so whatever follows a
/// forgotten block is simply out of reach.
pub type Node = u64;

/// Names the tokens from position 0 to the end of some block.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prefix {
    Empty(CacheScope),
    Numbered(Node),
}

/// What one position holds. A row has its picture's whole digest, so it equals no token and no row of
/// another picture.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symbol {
    Token(u32),
    Row(Arc<TileId>),
}

/// Whole blocks, and the positions after them.
pub type Key = (Prefix, Vec<Symbol>);

/// A beginning of a sequence. Its tiles may go on beyond it.
#[derive(Debug, Clone, Copy)]
pub struct Text<'a> {
    pub tokens: &'a [u32],
    pub tiles: &'a [PlacedTile],
}

impl Text<'_> {
    pub fn len(self) -> usize {
        self.tokens.len()
    }

    pub fn first(self, positions: usize) -> Self {
        Self { tokens: &self.tokens[..positions], ..self }
    }

    pub fn blocks(self) -> usize {
        self.len().div_ceil(KV_BLOCK_TOKENS)
    }

    /// As much of that block as it has.
    pub fn block(self, index: usize) -> Vec<Symbol> {
        let symbol = |position| match tiles::at(self.tiles, position) {
            Some(tile) => Symbol::Row(tile.id.clone()),
            None => Symbol::Token(self.tokens[position]),
        };
        let start = index * KV_BLOCK_TOKENS;
        (start..self.len().min(start + KV_BLOCK_TOKENS)).map(symbol).collect()
    }
}

/// The nodes of a text's blocks, from the first.
#[derive(Debug, Clone, Default)]
pub struct Path {
    pub scope: CacheScope,
    pub nodes: Vec<Node>,
}

impl Path {
    /// That of its first `blocks`.
    pub fn prefix(&self, blocks: usize) -> Prefix {
        match blocks.checked_sub(1) {
            Some(last) => Prefix::Numbered(self.nodes[last]),
            None => Prefix::Empty(self.scope.clone()),
        }
    }

    /// That of a beginning of its text.
    pub fn key(&self, text: Text) -> Key {
        let blocks = text.len() / KV_BLOCK_TOKENS;
        (self.prefix(blocks), text.block(blocks))
    }
}
