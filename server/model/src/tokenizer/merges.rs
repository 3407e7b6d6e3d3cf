//! A ranked list of merges, as pairs of token ids. Of all neighbours that have a merge, the pair
//! with the lowest rank joins first, and the leftmost among equals.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::spellings::Spellings;
use super::token::{TokenId, offset};
use crate::error::excerpt;

pub(super) struct Merges {
    /// In order of the left token, then of the right one.
    all: Vec<Merge>,
    /// Where each left token's merges start in `all`, and then where the last one's end.
    starts: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Merge {
    right: TokenId,
    rank: u32,
    joined: TokenId,
}

/// A token's neighbours, by their places in the word. A place past the word is no neighbour.
#[derive(Clone, Copy)]
struct Link {
    before: usize,
    after: usize,
    is_absorbed: bool,
    /// Its merge with the token after it.
    merge: Option<Merge>,
}

impl Merges {
    /// `pairs` are given best first. One that is repeated has its last rank.
    pub fn new(pairs: &[(&str, &str)], vocabulary: &Spellings) -> Result<Self, String> {
        let id = |spelling: &str| {
            vocabulary.id(spelling).ok_or_else(|| {
                format!("the merges do not fit the vocabulary, which lacks {:?}", excerpt(spelling))
            })
        };
        let mut all = Vec::with_capacity(pairs.len());
        for (&(left, right), rank) in pairs.iter().zip(0..offset(pairs.len())?) {
            let (first, second) = (id(left)?, id(right)?);
            all.push((first, Merge { right: second, rank, joined: id(&[left, right].concat())? }));
        }
        all.sort_unstable_by_key(|(left, merge)| (*left, merge.right, Reverse(merge.rank)));
        all.dedup_by_key(|(left, merge)| (*left, merge.right));
        let mut starts = Vec::with_capacity(all.last().map_or(0, |it| it.0 as usize + 1) + 1);
        for (index, (left, _)) in (0..).zip(&all) {
            starts.resize(*left as usize + 1, index);
        }
        starts.push(offset(all.len())?);
        Ok(Self { all: all.iter().map(|(_, merge)| *merge).collect(), starts })
    }

    /// Joins `tokens` as far as they go. Each comes with the offset at which it starts.
    pub fn apply(&self, tokens: &mut Vec<(TokenId, usize)>) {
        let merge_at = |tokens: &[(TokenId, usize)], at: usize, after: usize| {
            self.find(tokens[at].0, tokens.get(after)?.0)
        };
        let link = |at: usize| Link {
            before: at.wrapping_sub(1),
            after: at + 1,
            is_absorbed: false,
            merge: merge_at(tokens, at, at + 1),
        };
        let mut links: Vec<_> = (0..tokens.len()).map(link).collect();
        let turn = |at: usize, link: &Link| Some(Reverse((link.merge?.rank, at)));
        let mut queue = Vec::with_capacity(links.len());
        queue.extend(links.iter().enumerate().filter_map(|(at, link)| turn(at, link)));
        let mut queue = BinaryHeap::from(queue);
        while let Some(Reverse((rank, at))) = queue.pop() {
            let Link { before, after: absorbed, merge, .. } = links[at];
            // Either token may have joined another since this was queued.
            let Some(merge) = merge.filter(|merge| merge.rank == rank) else { continue };
            let after = links[absorbed].after;
            (links[absorbed].is_absorbed, links[absorbed].merge) = (true, None);
            (tokens[at].0, links[at].after) = (merge.joined, after);
            if let Some(next) = links.get_mut(after) {
                next.before = at;
            }
            for place in [before, at] {
                if let Some(link) = links.get_mut(place) {
                    link.merge = merge_at(tokens, place, link.after);
                    queue.extend(turn(place, link));
                }
            }
        }
        let mut links = links.iter();
        tokens.retain(|_| links.next().is_some_and(|link| !link.is_absorbed));
    }

    fn find(&self, left: TokenId, right: TokenId) -> Option<Merge> {
        let end = *self.starts.get(left as usize + 1)?;
        let own = &self.all[self.starts[left as usize] as usize..end as usize];
        Some(own[own.binary_search_by_key(&right, |merge| merge.right).ok()?])
    }
}

/// A merge as both formats write it: two spellings with a space between.
pub(super) fn parse_merge(merge: &str) -> Result<(&str, &str), String> {
    merge.split_once(' ').ok_or_else(|| format!("the merge {:?} is not two tokens", excerpt(merge)))
}
