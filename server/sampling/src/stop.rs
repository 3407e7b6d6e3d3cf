//! Decides which generated text may be sent, and where a stop string cuts it.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use penstock_policy::Settings;

use crate::markup::{Decided, MarkupReader};
use crate::stop_strings::{ROOT, StopStrings};

/// What one token's bytes let go.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Release {
    /// The text ends inside a character. Nothing is released, and no frame is due.
    Incomplete,
    /// Text to send. It is empty while what is held might begin a stop string.
    Text(String),
    /// `word` ended generation, and `text` is the last of the answer.
    Stopped { text: String, word: String },
}

/// What one token adds to the output.
#[derive(Debug, Clone, Copy, Default)]
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// It can be part of a stop string, but only whole, and is never released.
    pub is_hidden: bool,
    /// A stop string that ends in it does not count.
    pub is_early: bool,
    pub is_last: bool,
}

/// Turns the bytes of successive tokens into text. All that it releases, followed by what
/// [`Self::finish`] gives, is the whole output up to the first stop string in the answer proper.
#[derive(Debug, Clone)]
pub struct StopMatcher {
    stops: Arc<StopStrings>,
    keeps_stop: bool,
    markup: Option<MarkupReader>,
    /// The longest start of a stop string that what was searched ends with: as it is shown, and with
    /// its hidden pieces.
    shown_node: usize,
    whole_node: usize,
    held: Vec<u8>,
    /// Of `held`: how much is known to be text or markup, how much came early, and what is hidden.
    searched: usize,
    early: usize,
    hidden: Vec<Range<usize>>,
}

/// A stop string in the held text. The least is the earliest, and among those the first listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Found {
    start: usize,
    word: u16,
    end: usize,
    /// Whether the hidden pieces in it are part of the stop string.
    spells_hidden: bool,
}

impl StopMatcher {
    pub(crate) fn new(settings: &Settings, markup: Option<MarkupReader>) -> Self {
        Self {
            stops: Arc::new(StopStrings::new(&settings.stop)),
            keeps_stop: settings.include_stop_str_in_output,
            markup: markup.filter(|_| !settings.stop.is_empty()),
            shown_node: ROOT,
            whole_node: ROOT,
            held: Vec::new(),
            searched: 0,
            early: 0,
            hidden: Vec::new(),
        }
    }

    /// For an ordinary piece.
    pub fn push(&mut self, bytes: &[u8]) -> Release {
        self.push_piece(Piece { bytes, ..Piece::default() })
    }

    pub fn push_piece(&mut self, piece: Piece) -> Release {
        let start = self.held.len();
        self.held.extend_from_slice(piece.bytes);
        self.hidden.extend(piece.is_hidden.then_some(start..self.held.len()));
        if piece.is_early {
            self.early = self.held.len();
        }
        let mut found = None;
        for &byte in piece.bytes {
            let decided = self.markup.as_mut().map(|reader| reader.read(byte));
            self.search(&decided.unwrap_or(Decided { text: 1, markup: 0 }), &mut found);
        }
        if let Some(rest) = self.markup.as_mut().filter(|_| piece.is_last).map(MarkupReader::finish)
        {
            self.search(&rest, &mut found);
        }
        if let Some(Found { start, word, end, spells_hidden }) = found {
            let kept = if self.keeps_stop { end } else { start };
            self.hidden.retain(|range| range.start < if spells_hidden { start } else { kept });
            self.held.truncate(kept);
            let word = self.stops.words[usize::from(word)].clone();
            return Release::Stopped { word, text: self.finish() };
        }
        if ends_inside_character(&self.held) {
            return Release::Incomplete;
        }
        // As in llama-server, all unsent text waits, not just the part that might begin a stop.
        let is_clear =
            (self.shown_node, self.whole_node) == (ROOT, ROOT) && self.searched == self.held.len();
        Release::Text(if is_clear { self.finish() } else { String::new() })
    }

    fn search(&mut self, decided: &Decided, found: &mut Option<Found>) {
        for at in self.searched..self.searched + decided.text {
            let (byte, is_shown) = (self.held[at], self.hidden_at(at).is_none());
            self.whole_node = self.stops.after(self.whole_node, byte);
            if is_shown {
                self.shown_node = self.stops.after(self.shown_node, byte);
            }
            let shown = is_shown.then(|| self.shown_stop(at + 1)).flatten();
            let stops = [shown, self.whole_stop(at + 1)].into_iter().filter(|_| at >= self.early);
            *found = stops.chain([*found]).flatten().min();
        }
        self.searched += decided.text + decided.markup;
        if decided.markup > 0 {
            (self.shown_node, self.whole_node) = (ROOT, ROOT);
        }
    }

    /// The stop string that ends at `end`, if hidden pieces are passed over.
    fn shown_stop(&self, end: usize) -> Option<Found> {
        let word = self.stops.word_at(self.shown_node)?;
        let mut start = end - self.stops.words[usize::from(word)].len();
        for range in self.hidden.iter().rev().skip_while(|range| range.start >= end) {
            if range.end <= start {
                break;
            }
            start -= range.len();
        }
        Some(Found { start, word, end, spells_hidden: false })
    }

    /// The stop string that ends at `end`, if it has hidden pieces whole or not at all.
    fn whole_stop(&self, end: usize) -> Option<Found> {
        let word = self.stops.word_at(self.whole_node)?;
        let start = end - self.stops.words[usize::from(word)].len();
        let splits = |position| self.hidden_at(position).is_some_and(|it| it.start < position);
        (!splits(start) && !splits(end)).then_some(Found { start, word, end, spells_hidden: true })
    }

    fn hidden_at(&self, position: usize) -> Option<&Range<usize>> {
        let next = self.hidden.get(self.hidden.partition_point(|range| range.end <= position));
        next.filter(|range| range.contains(&position))
    }

    /// Releases what is held. Call it when generation ends for any reason but a stop string.
    pub fn finish(&mut self) -> String {
        (self.shown_node, self.whole_node, self.searched, self.early) = (ROOT, ROOT, 0, 0);
        let (held, mut shown, mut next) = (take(&mut self.held), Vec::new(), 0);
        for hidden in take(&mut self.hidden) {
            shown.extend_from_slice(&held[next..hidden.start]);
            next = hidden.end;
        }
        shown.extend_from_slice(&held[next..]);
        String::from_utf8_lossy(&shown).into_owned()
    }

    pub fn held_bytes(&self) -> usize {
        self.held.capacity() + self.hidden.capacity() * size_of::<Range<usize>>()
    }
}

/// Whether more bytes could complete the last character.
pub(crate) fn ends_inside_character(text: &[u8]) -> bool {
    let is_cut =
        |tail: &[u8]| std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
    (text.len().saturating_sub(3)..text.len()).any(|start| is_cut(&text[start..]))
}
