//! Finds the tokens that are matched as whole strings, before the rest of a text is encoded.

use std::collections::{BTreeMap, HashMap};

use super::token::{Token, TokenId, TokenKind};

pub(super) enum Fragment<'a> {
    Text(&'a str),
    Token(TokenId),
}

struct Marker {
    id: TokenId,
    is_control: bool,
    absorbs: Absorbs,
}

/// Whether a marker takes the white space beside it along.
#[derive(Clone, Copy, Default)]
pub(super) struct Absorbs {
    pub before: bool,
    pub after: bool,
}

/// Longest first: of two that overlap in a text, the longer wins, wherever it starts.
#[derive(Default)]
pub(super) struct Markers(Vec<Group>);

/// The markers of one length. Gemma has thousands of markers, but only a few dozen lengths, so a
/// text is searched once for each length.
struct Group {
    length: usize,
    markers: HashMap<Vec<u8>, Marker>,
    /// Whether a marker starts or ends with a byte, which rules out most places at once.
    is_edge: [bool; 256],
}

impl Markers {
    pub fn new<'a>(
        tokens: impl Iterator<Item = (TokenId, &'a Token)>,
        absorbs: impl Fn(TokenId) -> Absorbs,
    ) -> Self {
        let mut groups = BTreeMap::new();
        for (id, Token { bytes, kind }) in tokens {
            let is_control = *kind == TokenKind::Control;
            if (is_control || *kind == TokenKind::UserDefined) && !bytes.is_empty() {
                let length = bytes.len();
                let empty = || Group { length, markers: HashMap::new(), is_edge: [false; 256] };
                let group = groups.entry(length).or_insert_with(empty);
                for byte in [bytes[0], bytes[length - 1]] {
                    group.is_edge[usize::from(byte)] = true;
                }
                let marker = Marker { id, is_control, absorbs: absorbs(id) };
                group.markers.entry(bytes.clone()).or_insert(marker);
            }
        }
        Self(groups.into_values().rev().collect())
    }

    pub fn keep_below(&mut self, end: TokenId) {
        self.0.iter_mut().for_each(|group| group.markers.retain(|_, marker| marker.id < end));
    }

    /// No fragment of text is empty.
    pub fn split<'a>(
        &self,
        text: &'a str,
        parse_special: bool,
    ) -> impl Iterator<Item = Fragment<'a>> {
        // What is yet to come, last first, each with the first group that has not searched it.
        let mut pending = vec![(Fragment::Text(text), 0)];
        std::iter::from_fn(move || {
            loop {
                let (text, first) = match pending.pop()? {
                    (Fragment::Text(""), _) => continue,
                    (Fragment::Text(text), first) => (text, first),
                    (token, _) => return Some(token),
                };
                let mut groups = self.0.iter().enumerate().skip(first);
                let found =
                    groups.find_map(|(index, it)| Some((index, it.find(text, parse_special)?)));
                let Some((index, (start, Marker { id, absorbs, .. }))) = found else {
                    return Some(Fragment::Text(text));
                };
                // A marker is whole characters, so it starts and ends where one does.
                let (before, after) = (&text[..start], &text[start + self.0[index].length..]);
                pending.extend([
                    (Fragment::Text(if absorbs.after { after.trim_start() } else { after }), index),
                    (Fragment::Token(*id), 0),
                    (
                        Fragment::Text(if absorbs.before { before.trim_end() } else { before }),
                        index + 1,
                    ),
                ]);
            }
        })
    }
}

impl Group {
    fn find(&self, text: &str, parse_special: bool) -> Option<(usize, &Marker)> {
        let is_edge = |byte: u8| self.is_edge[usize::from(byte)];
        let places = text.as_bytes().windows(self.length).enumerate();
        places
            .filter(|(_, bytes)| is_edge(bytes[0]) && is_edge(bytes[self.length - 1]))
            .filter_map(|(start, bytes)| Some((start, self.markers.get(bytes)?)))
            .find(|(_, marker)| parse_special || !marker.is_control)
    }
}
