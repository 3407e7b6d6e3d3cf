//! `SentencePiece` as GGUF stores it: scores and no merges. Of all neighbours that together spell a
//! token, the pair with the best score joins first, and the leftmost among equals. A ranked list
//! of merges cannot express those ties, which decide how runs of spaces are cut.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use super::spellings::Spellings;
use super::token::TokenId;
use super::windows;

const SPACE: &str = "\u{2581}";

pub(super) struct SentencePiece {
    pieces: Spellings,
    scores: Vec<f32>,
    byte_tokens: Vec<TokenId>,
    adds_space: bool,
}

/// Two neighbours, `start..middle` and `middle..end`, that spell a token.
struct Pair {
    score: f32,
    start: usize,
    middle: usize,
    end: usize,
}

impl SentencePiece {
    pub fn new(spellings: &[&str], scores: Vec<f32>, adds_space: bool) -> Result<Self, String> {
        let pieces = Spellings::new(spellings.iter().copied().zip(0..))?;
        Ok(Self { byte_tokens: byte_tokens(&pieces)?, pieces, scores, adds_space })
    }

    pub fn encode(&self, text: &str, ids: &mut Vec<TokenId>) {
        let mut text = text.replace(' ', SPACE);
        text.insert_str(0, if self.adds_space { SPACE } else { "" });
        windows::encode(&text, ids, |window| self.merge(window));
    }

    fn merge(&self, text: &str) -> Vec<(TokenId, usize)> {
        // The symbols form a list, linked by byte offsets. A symbol that was absorbed ends at 0.
        let mut end_of = vec![0; text.len() + 1];
        let mut start_before = vec![None; text.len() + 1];
        for (start, letter) in text.char_indices() {
            end_of[start] = start + letter.len_utf8();
            start_before[end_of[start]] = Some(start);
        }
        let pair_at = |start: usize, end_of: &[usize]| {
            let (middle, end) = (end_of[start], end_of[end_of[start]]);
            let id = self.pieces.id(text.get(start..end).filter(|_| end > middle)?)?;
            Some(Pair { score: self.scores[id as usize], start, middle, end })
        };
        let mut pairs: BinaryHeap<_> =
            text.char_indices().filter_map(|(start, _)| pair_at(start, &end_of)).collect();
        while let Some(Pair { start, middle, end, .. }) = pairs.pop() {
            if end_of[start] == middle && end_of[middle] == end {
                (end_of[start], end_of[middle], start_before[end]) = (end, 0, Some(start));
                pairs.extend(start_before[start].and_then(|before| pair_at(before, &end_of)));
                pairs.extend(pair_at(start, &end_of));
            }
        }
        let (mut tokens, mut start) = (Vec::new(), 0);
        while start < text.len() {
            let symbol = &text[start..end_of[start]];
            match self.pieces.id(symbol) {
                Some(id) => tokens.push((id, start)),
                None => tokens.extend(
                    symbol.bytes().map(|byte| self.byte_tokens[usize::from(byte)]).zip(start..),
                ),
            }
            start = end_of[start];
        }
        tokens
    }
}

/// The token for each byte. Without all of them, some text could not be encoded.
pub(super) fn byte_tokens(vocabulary: &Spellings) -> Result<Vec<TokenId>, String> {
    let find = |byte| {
        let spelling = format!("<0x{byte:02X}>");
        vocabulary
            .id(&spelling)
            .ok_or_else(|| format!("the vocabulary lacks the byte token {spelling}"))
    };
    (0..=u8::MAX).map(find).collect()
}

/// The bytes of a token.
pub(super) fn decode(spelling: &str) -> Vec<u8> {
    let digits = spelling.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    match digits.filter(|digits| digits.len() == 2).map(|digits| u8::from_str_radix(digits, 16)) {
        Some(Ok(byte)) => vec![byte],
        _ => spelling.replace(SPACE, " ").into_bytes(),
    }
}

impl Ord for Pair {
    fn cmp(&self, other: &Self) -> Ordering {
        let by_score = self.score.partial_cmp(&other.score).unwrap_or(Ordering::Equal);
        by_score.then(other.start.cmp(&self.start))
    }
}

impl PartialOrd for Pair {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Pair {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Pair {}
