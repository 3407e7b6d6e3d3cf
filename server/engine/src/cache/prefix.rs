//! How every kind of state names the prefix that it belongs to.

use penstock_backend::{AdapterScales, KV_BLOCK_TOKENS};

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

/// Whole blocks, and the tokens after them.
pub type Key = (Prefix, Vec<u32>);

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

    /// `tokens` are a beginning of its text.
    pub fn key(&self, tokens: &[u32]) -> Key {
        let blocks = tokens.len() / KV_BLOCK_TOKENS;
        (self.prefix(blocks), tokens[blocks * KV_BLOCK_TOKENS..].to_vec())
    }
}
