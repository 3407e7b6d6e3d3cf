//! Unigram, the other kind of `SentencePiece`: a word is cut into the pieces whose scores sum
//! highest. Sums and ties are those of the `tokenizers` crate.

mod from_gguf;
mod trie;

pub(super) use self::from_gguf::from_gguf;
use self::trie::Trie;
use super::normalizer::Normalizer;
use super::pre_tokenizer::PreTokenizer;
use super::token::{Token, TokenId, TokenKind};

/// How much worse than the worst piece an unknown character scores.
const UNKNOWN_PENALTY: f64 = 10.0;
/// Far above any real piece. It bounds the work for each byte of a text.
const LONGEST_PIECE: usize = 255;
/// In place of a length: no cut ends here yet.
const UNREACHED: u8 = 0;

pub(super) struct Unigram {
    pub normalizer: Normalizer,
    pub pre_tokenizer: PreTokenizer,
    trie: Trie,
    scores: Vec<f64>,
    unknown: TokenId,
    unknown_score: f64,
}

impl Unigram {
    /// `pieces` are the spelling and the score of each of the first `tokens`.
    pub fn new(
        pieces: &[(&str, f64)],
        tokens: &[Token],
        unknown: TokenId,
        (normalizer, pre_tokenizer): (Normalizer, PreTokenizer),
    ) -> Result<Self, String> {
        if unknown as usize >= pieces.len() {
            return Err("the token for unknown characters is not in the vocabulary".into());
        }
        // Control tokens are left out, so that no text becomes one unless that was asked for.
        let is_text = |id: TokenId| {
            matches!(tokens[id as usize].kind, TokenKind::Text | TokenKind::UserDefined)
        };
        let texts = || (0..).zip(pieces).filter(|&(id, _)| is_text(id));
        if texts().any(|(_, (spelling, _))| spelling.len() > LONGEST_PIECE) {
            return Err(format!("the vocabulary has a piece of more than {LONGEST_PIECE} bytes"));
        }
        let worst = texts().map(|(_, piece)| piece.1).fold(0.0, f64::min);
        Ok(Self {
            normalizer,
            pre_tokenizer,
            trie: Trie::new(texts().map(|(id, piece)| (piece.0.as_bytes(), id)).collect()),
            scores: pieces.iter().map(|piece| piece.1).collect(),
            unknown,
            unknown_score: worst - UNKNOWN_PENALTY,
        })
    }

    pub fn encode(&self, text: &str, is_first: bool, ids: &mut Vec<TokenId>) {
        let (mut lengths, mut sums) = (Vec::new(), [0.0; LONGEST_PIECE + 1]);
        self.pre_tokenizer.for_each_word(text, is_first, &mut |word| {
            self.find_cuts(word, &mut lengths, &mut sums);
            let (first, mut end) = (ids.len(), word.len());
            while end > 0 {
                let start = end - usize::from(lengths[end]);
                let id = self.trie.get(&word.as_bytes()[start..end]).unwrap_or(self.unknown);
                // A run of unknown characters is one token.
                if id != self.unknown || ids[first..].last() != Some(&id) {
                    ids.push(id);
                }
                end = start;
            }
            ids[first..].reverse();
        });
    }

    /// Gives each offset the length of the last piece in the best cut that ends there. No piece
    /// reaches as far as `sums` is long, so that is a ring, and a word takes a byte for each byte.
    fn find_cuts(&self, word: &str, lengths: &mut Vec<u8>, sums: &mut [f64; LONGEST_PIECE + 1]) {
        lengths.clear();
        lengths.resize(word.len() + 1, UNREACHED);
        sums[0] = 0.0;
        for (start, letter) in word.char_indices() {
            let before = sums[start % sums.len()];
            let mut offer = |length: usize, score: f64| {
                let (end, sum) = (start + length, score + before);
                let best = &mut sums[end % (LONGEST_PIECE + 1)];
                if lengths[end] == UNREACHED || sum > *best {
                    (lengths[end], *best) = (length as u8, sum);
                }
            };
            let mut is_known = false;
            for (length, id) in self.trie.prefixes(&word.as_bytes()[start..]) {
                offer(length, self.scores[id as usize]);
                is_known |= length == letter.len_utf8();
            }
            if !is_known {
                offer(letter.len_utf8(), self.unknown_score);
            }
        }
    }
}

/// The bytes of a token.
pub(super) fn decode(spelling: &str) -> Vec<u8> {
    spelling.replace('▁', " ").into_bytes()
}
