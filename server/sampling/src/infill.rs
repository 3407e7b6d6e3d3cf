//! The stage for code completion: go on only while the model is sure, and otherwise end.

use crate::Vocabulary;
use crate::candidate::{Candidate, MASKED, softmax, sort};

/// Text that is less likely than this is no suggestion.
const LEAST_PROBABILITY: f32 = 0.2;

/// `ending` stands in when no text is likely enough. Without one, such a list is left whole.
pub(crate) fn apply(list: &mut Vec<Candidate>, vocabulary: &Vocabulary, ending: Option<u32>) {
    sort(list);
    softmax(list);
    let ends = |candidate: &Candidate| vocabulary.is_end(candidate.id);
    let mass = |list: &[Candidate], of_ends: bool| -> f32 {
        list.iter().filter(|&entry| ends(entry) == of_ends).map(|entry| entry.probability).sum()
    };
    if 3.0 * mass(list, true) * list.len() as f32 > mass(list, false) {
        return list.retain(ends);
    }
    pool_prefixes(list, vocabulary);
    let is_likely = |entry: &Candidate| !ends(entry) && entry.probability >= LEAST_PROBABILITY;
    let likely = list.iter().filter(|&entry| is_likely(entry)).count();
    if likely == 0 {
        if let Some(token) = ending {
            *list = vec![Candidate::new(token, 1.0)];
        }
        return;
    }
    list.retain(|entry| ends(entry) || is_likely(entry));
    let total: f32 = list.iter().map(|entry| entry.probability).sum();
    list.retain(|entry| ends(entry) || entry.probability / total >= 1.0 / (likely + 1) as f32);
}

/// Where one token's text starts another's, the likelier takes the other's probability and masks it.
fn pool_prefixes(list: &mut [Candidate], vocabulary: &Vocabulary) {
    let text = |id| if vocabulary.is_control(id) { &[] } else { vocabulary.piece(id) };
    let texts: Vec<&[u8]> = list.iter().map(|entry| text(entry.id)).collect();
    // In this order a text's extensions follow it, so that a long list is not searched in pairs.
    let mut by_text: Vec<usize> = (0..list.len()).collect();
    by_text.sort_unstable_by_key(|&index| texts[index]);
    for (short, prefix) in texts.iter().enumerate().filter(|(_, text)| !text.is_empty()) {
        let rest = &by_text[by_text.partition_point(|&index| texts[index] < *prefix)..];
        let extends = |index: &usize| texts[*index].starts_with(prefix);
        let mut longer: Vec<usize> = rest.iter().copied().take_while(extends).collect();
        longer.sort_unstable();
        for long in longer.into_iter().filter(|&long| long != short) {
            if list[short].is_masked() || list[long].is_masked() {
                continue;
            }
            let long_wins = list[long].probability > list[short].probability;
            let (winner, loser) = if long_wins { (long, short) } else { (short, long) };
            list[winner].probability += list[loser].probability;
            list[loser] = Candidate::new(list[loser].id, MASKED);
        }
    }
}
