//! Merges a long word a window at a time, and gets the tokens that merging it whole would.
//!
//! Tokens are the result of merging their text if, and only if, that holds for each two neighbours.
//! So a window starts at a token that is already known. If it begins with that token again, the seam
//! is sound, and if not, it starts further back.

use super::token::TokenId;

const WINDOW_BYTES: usize = 2048;
const FIRST_OVERLAP: usize = 8;

/// `merge` gives the tokens of a text, each with the offset at which it starts.
pub(super) fn encode(
    word: &str,
    ids: &mut Vec<TokenId>,
    merge: impl Fn(&str) -> Vec<(TokenId, usize)>,
) {
    let first = ids.len();
    // Where the newest tokens start.
    let mut starts: Vec<usize> = Vec::new();
    let (mut done, mut overlap) = (0, FIRST_OVERLAP);
    while done < word.len() {
        // No window is short, or it could be taken for a word of the vocabulary.
        let is_last = word.len() - done < 2 * WINDOW_BYTES;
        let end = if is_last { word.len() } else { word.floor_char_boundary(done + WINDOW_BYTES) };
        // A character that falls back to bytes is several tokens.
        let earlier = &starts[..starts.len().saturating_sub(overlap)];
        let seam = earlier.iter().rposition(|&start| word.is_char_boundary(start));
        let from = seam.map_or(0, |seam| starts[seam]);
        let tokens = merge(&word[from..end]);
        let kept = seam.map_or(first, |seam| ids.len() - (starts.len() - seam));
        if seam.is_some() && tokens.first().map(|&(id, _)| id) != Some(ids[kept]) {
            overlap *= 2;
            continue;
        }
        ids.truncate(kept);
        ids.extend(tokens.iter().map(|&(id, _)| id));
        if !is_last {
            starts.truncate(seam.unwrap_or(0));
            starts.drain(..starts.len().saturating_sub(WINDOW_BYTES));
            starts.extend(tokens.iter().map(|&(_, start)| from + start));
        }
        (done, overlap) = (end, FIRST_OVERLAP);
    }
}
