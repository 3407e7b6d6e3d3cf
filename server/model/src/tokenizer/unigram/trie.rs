//! Finds the pieces that a text starts with.

use std::collections::VecDeque;

use crate::tokenizer::token::TokenId;

/// Nodes are numbered level by level, so a node's children are neighbours, in the order of their bytes.
pub(super) struct Trie {
    /// The byte that leads to each node.
    bytes: Vec<u8>,
    /// Each node's first child. Its children end where those of the next node start.
    children: Vec<u32>,
    ids: Vec<Option<TokenId>>,
}

impl Trie {
    /// Of two equal pieces, the one with the higher id counts.
    pub fn new(mut pieces: Vec<(&[u8], TokenId)>) -> Self {
        pieces.sort_unstable();
        let mut trie = Self { bytes: vec![0], children: Vec::new(), ids: Vec::new() };
        let mut waiting = VecDeque::from([(&pieces[..], 0)]);
        while let Some((pieces, depth)) = waiting.pop_front() {
            let (ended, longer) = pieces.split_at(pieces.partition_point(|it| it.0.len() == depth));
            trie.ids.push(ended.last().map(|&(_, id)| id));
            trie.children.push(trie.bytes.len() as u32);
            for child in longer.chunk_by(|a, b| a.0[depth] == b.0[depth]) {
                trie.bytes.push(child[0].0[depth]);
                waiting.push_back((child, depth + 1));
            }
        }
        trie.children.push(trie.bytes.len() as u32);
        trie
    }

    /// The length and the id of each, shortest first.
    pub fn prefixes(&self, text: &[u8]) -> impl Iterator<Item = (usize, TokenId)> {
        let nodes = text.iter().scan(0, |node, &byte| {
            *node = self.child(*node, byte)?;
            Some(*node)
        });
        (1..).zip(nodes).filter_map(|(length, node)| Some((length, self.ids[node]?)))
    }

    pub fn get(&self, piece: &[u8]) -> Option<TokenId> {
        self.ids[piece.iter().try_fold(0, |node, &byte| self.child(node, byte))?]
    }

    fn child(&self, node: usize, byte: u8) -> Option<usize> {
        let [first, end] = [node, node + 1].map(|node| self.children[node] as usize);
        Some(first + self.bytes[first..end].binary_search(&byte).ok()?)
    }
}
