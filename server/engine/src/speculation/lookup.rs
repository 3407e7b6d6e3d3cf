//! Drafts by finding the newest tokens earlier in the same text.

use std::num::NonZeroUsize;

/// The length of a sequence's first draft.
const FIRST_DRAFT: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PromptLookup {
    /// How many of the newest tokens must match.
    pub match_tokens: NonZeroUsize,
    /// The longest draft.
    pub max_tokens: usize,
    /// A shorter draft is dropped.
    pub min_tokens: usize,
    /// How many earlier matches there must be.
    pub min_hits: NonZeroUsize,
}

impl Default for PromptLookup {
    fn default() -> Self {
        let match_tokens = const { NonZeroUsize::new(12).unwrap() };
        Self { match_tokens, max_tokens: 48, min_tokens: 0, min_hits: NonZeroUsize::MIN }
    }
}

impl PromptLookup {
    /// A wrong guess costs a row of the batch, so drafts grow only while they are right.
    pub(super) fn length_after(&self, (drafted, right): (usize, usize)) -> usize {
        let length = if drafted == 0 { FIRST_DRAFT } else { 2 * right + 2 };
        length.max(self.min_tokens).min(self.max_tokens)
    }

    /// Up to `most` tokens that followed the latest earlier match.
    pub(super) fn find<'a>(&self, tokens: &'a [u32], most: usize) -> &'a [u32] {
        let size = self.match_tokens.get();
        if most == 0 || tokens.len() <= size {
            return &[];
        }
        let (newest, last) = (&tokens[tokens.len() - size..], tokens[tokens.len() - 1]);
        let matches = |&end: &usize| tokens[end - 1] == last && &tokens[end - size..end] == newest;
        let ends = (size..tokens.len()).rev().filter(matches).take(self.min_hits.get());
        match ends.collect::<Vec<_>>() {
            ends if ends.len() < self.min_hits.get() => &[],
            ends if most.min(tokens.len() - ends[0]) < self.min_tokens => &[],
            ends => &tokens[ends[0]..tokens.len().min(ends[0] + most)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(match_tokens: usize, min_hits: usize) -> PromptLookup {
        let [match_tokens, min_hits] = [match_tokens, min_hits].map(|n| n.try_into().unwrap());
        PromptLookup { match_tokens, min_hits, max_tokens: 20, min_tokens: 0 }
    }

    #[test]
    fn the_draft_is_what_followed_the_latest_match() {
        let tokens = [1, 2, 3, 1, 2, 4, 5, 6, 1, 2];
        assert_eq!(lookup(2, 1).find(&tokens, 2), [4, 5]);
        assert_eq!(lookup(2, 2).find(&tokens, 9), [4, 5, 6, 1, 2]);
        assert!(lookup(2, 3).find(&tokens, 2).is_empty());
        assert!(lookup(3, 1).find(&tokens, 2).is_empty());
        assert!(lookup(10, 1).find(&tokens, 2).is_empty());
    }

    #[test]
    fn drafts_grow_while_right_and_shrink_when_wrong() {
        let lengths =
            [(0, 0), (8, 8), (18, 18), (20, 0)].map(|last| lookup(2, 1).length_after(last));
        assert_eq!(lengths, [8, 18, 20, 2]);
    }
}
