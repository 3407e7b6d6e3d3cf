//! Puts a short fingerprint in the place of each picture of a body, so that routing reads the rest.

use std::borrow::Cow;
use std::ops::Range;

use penstock_wire::PICTURE_KEYS;

use crate::hash::chain;

/// How a fingerprint starts, in JSON and once it is read. Its digits follow.
const MARK: (&str, &[u8]) = (r"\u0000picture", b"\0picture");
const DIGITS: usize = 16;
/// A fingerprint is never longer than what it replaces.
const LEAST_BYTES: usize = MARK.0.len() + DIGITS;
/// A picture counts as this much text, which has about as many tokens.
const WEIGHT_BYTES: usize = 1024;
/// A text has a space within this many bytes, and neither base64 nor a URL does.
const UNBROKEN_BYTES: usize = 256;
/// Two pictures that differ only between the samples share a server, and nothing else.
const SAMPLES: usize = 32;
const SAMPLE_BYTES: usize = 64;

/// The body, or else its start if the result would be longer than `most` bytes.
pub(crate) fn condensed(body: &str, most: usize) -> Result<Cow<'_, str>, Cow<'_, [u8]>> {
    let (mut short, mut copied, mut key) = (String::new(), 0, "");
    for string in strings(body) {
        if short.len() + string.start - copied > most {
            break;
        }
        let text = &body[string.clone()];
        if body.get(string.end + 1..).is_some_and(|rest| rest.trim_ascii_start().starts_with(':')) {
            key = text;
        } else if PICTURE_KEYS.contains(&key) && is_unbroken(text) {
            short.reserve_exact((body.len().min(most + WEIGHT_BYTES)).saturating_sub(short.len()));
            short.extend([&body[copied..string.start], &fingerprint(text)]);
            copied = string.end;
        }
    }
    let (rest, room) = (&body[copied..], most.saturating_sub(short.len()));
    let is_whole = short.len() + rest.len() <= most;
    let kept = &rest[..rest.floor_char_boundary(room)];
    match (copied, is_whole) {
        (0, true) => Ok(body.into()),
        (0, false) => Err(body.as_bytes()[..most].into()),
        (_, true) => Ok((short + kept).into()),
        (_, false) => Err((short + kept).into_bytes().into()),
    }
}

/// The first fingerprint in a part of the text of a condensed body.
pub(crate) fn first_in(text: &[u8], part: Range<usize>) -> Option<Range<usize>> {
    let length = MARK.1.len() + DIGITS;
    let at = text[part.clone()].windows(length).position(|window| window.starts_with(MARK.1))?;
    Some(part.start + at..part.start + at + length)
}

/// The place of each string, without its quotes.
fn strings(body: &str) -> impl Iterator<Item = Range<usize>> {
    let is_escaped =
        |at: usize| body[..at].bytes().rev().take_while(|&it| it == b'\\').count() % 2 == 1;
    let mut quotes = body.match_indices('"').map(|(at, _)| at).filter(move |&at| !is_escaped(at));
    std::iter::from_fn(move || Some(quotes.next()? + 1..quotes.next()?))
}

fn is_unbroken(text: &str) -> bool {
    text.len() >= LEAST_BYTES && !text.bytes().take(UNBROKEN_BYTES).any(|byte| byte == b' ')
}

fn fingerprint(data: &str) -> String {
    let bytes = data.as_bytes();
    let stride = bytes.len().div_ceil(SAMPLES);
    let samples =
        bytes.rchunks(stride).map(|part| &part[part.len().saturating_sub(SAMPLE_BYTES)..]);
    let hash = samples.fold(bytes.len() as u64, chain);
    let padding = ".".repeat(bytes.len().min(WEIGHT_BYTES) - LEAST_BYTES);
    format!("{}{hash:0DIGITS$x}{padding}", MARK.0)
}
