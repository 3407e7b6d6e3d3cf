//! Gives each message of a response the log-probabilities of its own tokens.

use std::collections::{HashMap, VecDeque};

use penstock_chat::BlockKind;
use penstock_wire::reply::{Probabilities, TokenProbabilities};

/// The parser holds text back and takes markup out, so a block's text is found among the tokens' own.
#[derive(Default)]
pub struct TokenLog {
    /// All the text, and how much of it has been found in some block.
    text: String,
    found: usize,
    /// The tokens that no block has, each with where its text begins and ends.
    waiting: VecDeque<(usize, usize, TokenProbabilities)>,
    /// Of the text that came last.
    pub newest: Option<Probabilities>,
    by_block: HashMap<usize, Probabilities>,
}

impl TokenLog {
    pub fn add_tokens(&mut self, Probabilities { tokens, vocabulary }: &Probabilities) {
        for token in tokens {
            let Some(text) = &token.released else { continue };
            self.newest.get_or_insert_with(|| Probabilities {
                tokens: Vec::new(),
                vocabulary: vocabulary.clone(),
            });
            self.waiting.push_back((self.text.len(), self.text.len() + text.len(), token.clone()));
            self.text.push_str(text);
        }
    }

    /// Block number `index` has grown by `text`.
    pub fn add_text(&mut self, index: usize, kind: &BlockKind, text: &str) {
        let Some(newest) = &mut self.newest else { return };
        newest.tokens.clear();
        if matches!(kind, BlockKind::Call { .. }) {
            return;
        }
        let rest = &self.text[self.found..];
        // Text that is not there begins with a prefill.
        let (start, end) = match (kind, rest.find(text)) {
            (_, Some(place)) => (self.found + place, self.found + place + text.len()),
            (BlockKind::Content, None) => (self.found, self.text.len()),
            _ => return,
        };
        self.found = end;
        while let Some((_, token_end, token)) = self.waiting.pop_front_if(|token| token.0 < end) {
            newest
                .tokens
                .extend((token_end > start && *kind == BlockKind::Content).then_some(token));
        }
        let empty = || Probabilities { tokens: Vec::new(), vocabulary: newest.vocabulary.clone() };
        self.by_block.entry(index).or_insert_with(empty).tokens.extend_from_slice(&newest.tokens);
    }

    pub fn of_block(&self, index: usize) -> Option<&Probabilities> {
        self.by_block.get(&index)
    }
}
