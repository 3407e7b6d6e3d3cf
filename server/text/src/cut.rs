//! Text that a client has cut inside a character. Each such piece becomes U+FFFD.

use std::borrow::Cow;

/// The length of `\ud83d`, and of what replaces it.
const ESCAPE_BYTES: usize = 6;

/// Whether bytes that are not UTF-8 were cut from it. Text in another encoding has mostly single
/// stray bytes, where UTF-8 has whole characters, or the first few bytes of one.
pub(crate) fn was_utf8(bytes: &[u8]) -> bool {
    let (mut sequences, mut strays) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        sequences += chunk.valid().chars().filter(|letter| !letter.is_ascii()).count();
        sequences += usize::from(chunk.invalid().len() > 1);
        strays += usize::from(chunk.invalid().len() == 1);
    }
    sequences >= strays
}

/// Whether [`replace_lone_surrogates`] would make a copy.
pub fn has_lone_surrogates(json: &str) -> bool {
    lone_surrogates(json).next().is_some()
}

/// JSON text of the same length, with `\ufffd` for each escape of half a surrogate pair.
pub fn replace_lone_surrogates(json: &str) -> Cow<'_, str> {
    let (mut mended, mut copied) = (String::new(), 0);
    for start in lone_surrogates(json) {
        mended.reserve_exact(json.len() - mended.len());
        mended.extend([&json[copied..start], r"\ufffd"]);
        copied = start + ESCAPE_BYTES;
    }
    if copied == 0 { json.into() } else { (mended + &json[copied..]).into() }
}

/// Where each starts. JSON has no backslash outside its strings.
fn lone_surrogates(json: &str) -> impl Iterator<Item = usize> {
    let unit = |start: usize| {
        u16::from_str_radix(json.get(start..start + ESCAPE_BYTES)?.strip_prefix(r"\u")?, 16).ok()
    };
    let mut next = 0;
    json.match_indices('\\').map(|(start, _)| start).filter(move |&start| {
        if start < next {
            return false;
        }
        next = start + 2;
        match (unit(start), unit(start + ESCAPE_BYTES)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => {
                next = start + 2 * ESCAPE_BYTES;
                false
            }
            (first, _) => matches!(first, Some(0xD800..=0xDFFF)),
        }
    })
}
