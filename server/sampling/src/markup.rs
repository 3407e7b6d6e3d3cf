//! Tells the answer proper from the reasoning and the calls around it, a byte at a time.

use std::sync::Arc;

use penstock_policy::Markup;

use crate::block::{Block, Stage};
use crate::channels::Channels;

/// No markup is this long, so white space cannot keep a stop string waiting for ever.
const MAX_UNDECIDED_BYTES: usize = 512;

pub(crate) enum Match<T> {
    No,
    /// More text could make it match.
    Maybe,
    Yes(T),
}

/// What follows `opening` at the start of `text`.
pub(crate) fn after<'a>(mut text: &'a [u8], opening: &str) -> Match<&'a [u8]> {
    for wanted in opening.bytes() {
        match text.split_first() {
            _ if wanted == b' ' => text = text.trim_ascii_start(),
            None => return Match::Maybe,
            Some((&byte, rest)) if byte == wanted => text = rest,
            Some(_) => return Match::No,
        }
    }
    Match::Yes(text)
}

/// What the oldest undecided bytes have proved to be: first so many of text, then so many of markup.
#[derive(Default)]
pub(crate) struct Decided {
    pub text: usize,
    pub markup: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    /// The answer proper has nothing yet.
    Start,
    /// Likewise, after a reasoning block. White space here belongs to that.
    AfterBlock,
    Text,
    /// A grammar lets only more calls follow a call.
    Calls,
}

#[derive(Debug, Clone)]
pub(crate) struct MarkupReader {
    markup: Arc<Markup>,
    block: Option<Block>,
    /// They take the place of the block and of calls.
    channels: Option<Channels>,
    place: Place,
    undecided: Vec<u8>,
    /// How many of those are the prompt's.
    lead_bytes: usize,
}

impl MarkupReader {
    /// `lead` is the start of the answer that the prompt holds. There is none if all is text.
    pub fn new(markup: &Arc<Markup>, lead: &str) -> Option<Self> {
        let mut block = markup.reasoning.map(|(start, end)| Block::new(start, &[end]));
        let end = block.as_mut().and_then(|block| block.read(lead.as_bytes()));
        let place = match (end, lead.as_bytes()[end.unwrap_or(0)..].trim_ascii().is_empty()) {
            (Some(_), true) => Place::AfterBlock,
            (None, true) => Place::Start,
            (_, false) => Place::Text,
        };
        let channels = markup.has_channels.then(Channels::default);
        let has_markup = block.is_some() || channels.is_some() || !markup.names.is_empty();
        let mut reader = Self {
            markup: markup.clone(),
            block,
            channels,
            place,
            undecided: Vec::new(),
            lead_bytes: 0,
        };
        for byte in lead.bytes().filter(|_| markup.has_channels) {
            reader.read(byte);
        }
        reader.lead_bytes = reader.undecided.len();
        has_markup.then_some(reader)
    }

    pub fn read(&mut self, byte: u8) -> Decided {
        self.undecided.push(byte);
        if let Some(channels) = &mut self.channels {
            let (text, markup) = channels.read(&self.undecided, &self.markup);
            return self.decide(text, markup);
        }
        if self.place == Place::Calls {
            return self.decide(0, self.undecided.len());
        }
        let was_inside = self.is_at(Stage::Inside);
        if let Some(block) = &mut self.block {
            block.read(&[byte]);
        }
        if self.is_at(Stage::Inside) {
            let (before, is_call) = self.find_call(self.markup.opening_in_reasoning().as_slice());
            self.place = if is_call { Place::Calls } else { Place::Text };
            return self.decide(0, if is_call { self.undecided.len() } else { before });
        }
        if was_inside || self.place == Place::AfterBlock && byte.is_ascii_whitespace() {
            self.place = Place::AfterBlock;
            return self.decide(0, self.undecided.len());
        }
        if self.place == Place::AfterBlock {
            self.place = Place::Start;
        }
        if self.is_at(Stage::Before) && self.undecided.len() < MAX_UNDECIDED_BYTES {
            return Decided::default();
        }
        let (before, is_call) = self.find_call(self.markup.call_openings);
        if is_call {
            self.place = Place::Calls;
        } else if before > 0 {
            self.place = Place::Text;
        }
        self.decide(before, if is_call { self.undecided.len() - before } else { 0 })
    }

    /// The output is over, so what only began like markup is none.
    pub fn finish(&mut self) -> Decided {
        let all = self.undecided.len();
        let is_text = self
            .channels
            .map_or(!self.is_at(Stage::Inside), |it| it.ends_with_text(&self.undecided));
        if is_text { self.decide(all, 0) } else { self.decide(0, all) }
    }

    fn is_at(&self, stage: Stage) -> bool {
        self.block.as_ref().is_some_and(|block| block.stage == stage)
    }

    fn decide(&mut self, text: usize, markup: usize) -> Decided {
        self.undecided.drain(..text + markup);
        let [text, markup] = [text, markup].map(|count| {
            let of_lead = count.min(self.lead_bytes);
            self.lead_bytes -= of_lead;
            count - of_lead
        });
        Decided { text, markup }
    }

    /// How many undecided bytes come before any call that may have begun, and whether one has.
    fn find_call(&self, openings: &[&str]) -> (usize, bool) {
        let text = &self.undecided[..];
        let first = (self.place == Place::Start).then(|| (0, text.trim_ascii_start()));
        let anywhere = (0..text.len()).filter(|_| self.markup.calls_anywhere);
        let mut starts = first.into_iter().chain(anywhere.map(|at| (at, &text[at..])));
        let found = starts.find_map(|(at, rest)| match self.call(rest, openings) {
            Match::Yes(()) => Some((at, true)),
            Match::Maybe if text.len() - at < MAX_UNDECIDED_BYTES => Some((at, false)),
            Match::Maybe | Match::No => None,
        });
        found.unwrap_or((text.len(), false))
    }

    /// Whether `text` begins with an opening and a function's name.
    fn call(&self, text: &[u8], openings: &[&str]) -> Match<()> {
        let (names, mut may_be) = (|| self.markup.names.iter().map(String::as_bytes), false);
        for opening in openings {
            match after(text, opening) {
                Match::Yes(rest) if names().any(|name| rest.starts_with(name)) => {
                    return Match::Yes(());
                }
                Match::Yes(rest) => may_be |= names().any(|name| name.starts_with(rest)),
                Match::Maybe => may_be |= names().next().is_some(),
                Match::No => {}
            }
        }
        if may_be { Match::Maybe } else { Match::No }
    }
}
