//! What the Unicode classes of a regular expression take, told from its text before it is parsed.

/// A class such as `\pL` is a list of hundreds of ranges.
const CLASS_BYTES: usize = 32 << 10;
/// Folding a class's case takes a twentieth of this. It also walks up to a million characters, and
/// nothing can interrupt that, so the rest stands for its time.
const FOLDED_BYTES: usize = 1 << 20;

/// `escapes` are the letters that name a large class after a backslash.
pub(super) fn bytes(pattern: &str, escapes: &[u8]) -> usize {
    if may_set_flag(pattern, 'i') {
        folded_bytes(pattern, escapes)
    } else {
        named(pattern, escapes) * CLASS_BYTES
    }
}

/// As [`bytes`], where case is ignored.
pub(super) fn folded_bytes(pattern: &str, escapes: &[u8]) -> usize {
    (named(pattern, escapes) + pattern.matches('[').count()) * FOLDED_BYTES
}

fn named(pattern: &str, escapes: &[u8]) -> usize {
    let is_named = |pair: &&[u8]| pair[0] == b'\\' && escapes.contains(&pair[1]);
    pattern.as_bytes().windows(2).filter(is_named).count()
}

/// It errs towards yes.
pub(super) fn may_set_flag(pattern: &str, flag: char) -> bool {
    pattern.split('?').skip(1).any(|rest| {
        let after = rest.trim_start_matches(|it: char| it.is_ascii_alphabetic() || it == '-');
        after.starts_with([':', ')']) && rest[..rest.len() - after.len()].contains(flag)
    })
}
