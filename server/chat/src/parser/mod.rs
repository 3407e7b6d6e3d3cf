//! Splits a model's output into reasoning, content and calls, as it arrives.
//!
//! Text is held back only while it may yet prove to be markup, so the pieces add up to the same
//! reply however the output is cut. White space beside markup belongs to the markup.

mod calls;
mod held;
mod literal;
mod object;
mod tags;
#[cfg(test)]
mod tests;

use penstock_policy::harmony::{self, Header, Message};
use penstock_wire::Tool;

use self::calls::{CallReader, Head};
use self::held::Held;
use crate::pattern::{Match, after, after_literal, find, trim_end, trim_start};
use crate::syntax::{CallSyntax, Tags};

/// Text that is held back is read again with each new part only while it is shorter than this.
const SHORT_BYTES: usize = 256;
/// Beyond that, each new byte pays for reading this many again, so that the work stays linear.
const REREADS: usize = 16;

/// The next part of a reply. No text is empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    Reasoning(String),
    Content(String),
    Call {
        id: String,
        name: String,
    },
    /// More of the newest call's arguments.
    Arguments(String),
}

#[derive(Debug, Clone, Copy)]
enum State {
    /// A reasoning block may open.
    Start(Tags),
    /// A message of an answer with channels may begin.
    Header(Tags),
    Thinking(Tags),
    /// Nothing of the answer proper has been released.
    Answer,
    Content,
    Arguments,
    Closing,
    AfterCall,
}

/// Reads one answer. Its clones share the tools.
#[derive(Debug, Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Parser {
    calls: CallReader,
    /// Present if the answer is messages with headers.
    channels: Option<Tags>,
    /// Whether the reasoning block stays in the content, tags and all.
    keeps_thoughts: bool,
    /// Whether calls are taken out of the content. One ends a reasoning block either way.
    pub(crate) takes_calls: bool,
    state: State,
    held: Held,
    /// The bytes of `held` that may be read again.
    credit: usize,
    /// Whether `held` has been read at all, or is still the start that the prompt gave.
    has_read: bool,
    pub(crate) is_prefilled: bool,
    follows_markup: bool,
    pieces: Vec<Piece>,
}

impl Parser {
    pub(crate) fn new(
        syntax: &'static CallSyntax,
        tools: &[&Tool],
        tags: Option<Tags>,
        keeps_thoughts: bool,
        lead: &str,
    ) -> Self {
        let channels = tags.filter(|tags| tags.has_channels());
        Self {
            calls: CallReader::new(syntax, tools),
            channels,
            keeps_thoughts,
            takes_calls: !tools.is_empty(),
            state: channels.map(State::Header).or(tags.map(State::Start)).unwrap_or(State::Answer),
            held: Held::new(lead),
            credit: 0,
            has_read: false,
            is_prefilled: false,
            follows_markup: false,
            pieces: Vec::new(),
        }
    }

    /// With a seed, the same output gives its calls the same ids.
    #[must_use]
    pub fn with_id_seed(mut self, seed: Option<u64>) -> Self {
        self.calls.ids = seed.map(fastrand::Rng::with_seed);
        self
    }

    pub fn push(&mut self, text: &str) -> Vec<Piece> {
        let is_short = self.held.len() < SHORT_BYTES || !self.has_read;
        // What is held for long is white space, a number or a tag's value. Only other text can end that.
        let may_end_wait = match self.state {
            State::Arguments if self.calls.syntax.has_tags() => text.contains('>'),
            _ => !trim_start(text).is_empty(),
        };
        self.held.push(text);
        self.credit += REREADS * text.len();
        if is_short || may_end_wait && self.credit >= self.held.len() {
            self.credit = self.credit.saturating_sub(self.held.len());
            self.read();
        }
        std::mem::take(&mut self.pieces)
    }

    /// Reads the last of the output. What only began like markup is released as text.
    pub fn finish(&mut self, text: &str) -> Vec<Piece> {
        self.held.push(text);
        self.read();
        match self.state {
            State::Thinking(_) => self.release_thought(self.held.len()),
            State::Arguments | State::Closing => {}
            State::Header(_) if Header::read(self.held.as_bytes(), &[]) != Header::Possible => {
                self.release_unended_answer();
            }
            State::AfterCall => {
                self.skip_space();
                self.release(self.held.len(), Piece::Content);
            }
            _ => self.release(self.held.len(), Piece::Content),
        }
        std::mem::take(&mut self.pieces)
    }

    /// Whether what comes next is reasoning, whatever the format makes of it.
    pub fn is_reasoning(&self) -> bool {
        matches!(self.state, State::Thinking(_))
    }

    /// Whether it began with a final assistant message, and not only with what the template opened.
    pub fn is_prefilled(&self) -> bool {
        self.is_prefilled
    }

    /// Whether the newest call's arguments are unfinished. After [`Self::finish`], that call was cut
    /// short. No other call can be.
    pub fn is_inside_call(&self) -> bool {
        matches!(self.state, State::Arguments)
    }

    fn read(&mut self) {
        self.has_read = true;
        while let Some(state) = self.step() {
            self.state = state;
        }
    }

    /// Reads what it can, and gives the next state if the present one is over.
    fn step(&mut self) -> Option<State> {
        if self.follows_markup {
            self.skip_space();
            self.follows_markup = self.held.is_empty();
        }
        match self.state {
            State::Start(tags) => match self.expect(after_literal(self.unspaced(), tags.start))? {
                Some(length) => Some(self.pass_tag(length, State::Thinking(tags))),
                None => Some(State::Answer),
            },
            State::Header(tags) => self.header(tags),
            State::Thinking(tags) => self.think(tags),
            State::Answer | State::Content => self.content(),
            State::Arguments => {
                let mut json = String::new();
                let is_whole = self.calls.read(&mut self.held, &mut json);
                self.pieces.extend((!json.is_empty()).then_some(Piece::Arguments(json)));
                is_whole.then_some(State::Closing)
            }
            State::Closing => {
                let length = self.expect(after(&self.held, self.calls.syntax.close))?;
                self.held.take(length.unwrap_or(0));
                Some(State::AfterCall)
            }
            State::AfterCall => self.after_call(),
        }
    }

    /// Reads the header of a message.
    fn header(&mut self, tags: Tags) -> Option<State> {
        let (length, message) = match Header::read(self.held.as_bytes(), &self.calls.names) {
            Header::Possible | Header::Begun => return None,
            Header::Absent => return Some(State::Content),
            Header::Whole(length, message) => (length, message),
        };
        match message {
            Message::Reasoning => return Some(self.pass_tag(length, State::Thinking(tags))),
            Message::Call(_) if !self.takes_calls => return Some(State::Content),
            Message::Call(function) => match after(&self.held[length..], " {") {
                Match::Yes(rest) => {
                    return Some(self.open_call(Head {
                        function,
                        number: 0,
                        left: rest.len() + 1,
                    }));
                }
                Match::Maybe => return None,
                Match::No => {}
            },
            Message::Text => {}
        }
        self.held.take(length);
        Some(State::Content)
    }

    /// An answer ended in a header. What is not more markup after `final` is its text.
    fn release_unended_answer(&mut self) {
        if let Header::Whole(length, Message::Text) = Header::unended(self.held.as_bytes())
            && !trim_start(&self.held[length..]).starts_with('<')
        {
            self.held.take(length);
            self.release(self.held.len(), Piece::Content);
        }
    }

    fn think(&mut self, tags: Tags) -> Option<State> {
        let Self { calls, held, .. } = &*self;
        let may_call = !calls.names.is_empty() && !tags.has_channels();
        let openings = if may_call { calls.syntax.openings_in_thought() } else { &[] };
        let (at, ending) = find(held, |text| self.end_or_call(text, Some(tags.end), openings));
        let text = self.without_end_space(at);
        self.release_thought(text);
        Some(match ending? {
            Some(head) if self.takes_calls => self.open_call(head),
            Some(_) => {
                self.follows_markup = !self.keeps_thoughts;
                State::Content
            }
            None => {
                let next = if tags.may_repeat() { State::Start(tags) } else { State::Answer };
                let next = self.channels.map_or(next, State::Header);
                self.pass_tag(at - text + tags.end.len(), next)
            }
        })
    }

    fn content(&mut self) -> Option<State> {
        let syntax = self.calls.syntax;
        let is_first = matches!(self.state, State::Answer) && syntax.triggers.is_empty();
        if self.takes_calls && is_first {
            return match self.calls.head(self.unspaced(), syntax.openings) {
                Match::Yes(head) => Some(self.open_call(head)),
                Match::Maybe => None,
                Match::No => Some(State::Content),
            };
        }
        let finds_calls = self.takes_calls && syntax.is_found_in_text();
        let openings = if finds_calls { syntax.openings } else { &[] };
        let end = self.channels.map(|tags| tags.end);
        let (at, ending) = find(&self.held, |text| self.end_or_call(text, end, openings));
        let text = if finds_calls { self.without_end_space(at) } else { at };
        self.release(text, Piece::Content);
        if let Some(head) = ending? {
            return Some(self.open_call(head));
        }
        self.held.take(at - text + harmony::END.len());
        self.channels.map(State::Header)
    }

    /// Matches the `end` of a block or a message, or else a call.
    fn end_or_call(&self, text: &str, end: Option<&str>, openings: &[&str]) -> Match<Option<Head>> {
        let end = end.map_or(Match::No, |end| after_literal(text, end).then(|_| Match::Yes(None)));
        Match::any([end, self.calls.head(text, openings).then(|head| Match::Yes(Some(head)))])
    }

    fn after_call(&mut self) -> Option<State> {
        match self.calls.head(&self.held, self.calls.syntax.next.as_slice()) {
            Match::Yes(head) => Some(self.open_call(head)),
            Match::Maybe => None,
            Match::No => {
                let length = self.expect(after(&self.held, self.calls.syntax.end))?;
                self.held.take(length.unwrap_or(0));
                self.follows_markup = true;
                Some(State::Content)
            }
        }
    }

    fn open_call(&mut self, head: Head) -> State {
        self.held.take(self.held.len() - head.left);
        let (id, name) = (self.calls.open(head), self.calls.names[head.function].clone());
        self.pieces.push(Piece::Call { id, name });
        State::Arguments
    }

    /// Nothing while a match on the held text is undecided, and then its length if it holds.
    #[expect(clippy::option_option, reason = "the outer one is for `?`")]
    fn expect(&self, rest: Match<&str>) -> Option<Option<usize>> {
        match rest {
            Match::Yes(rest) => Some(Some(self.held.len() - rest.len())),
            Match::Maybe => None,
            Match::No => Some(None),
        }
    }

    fn pass_tag(&mut self, length: usize, next: State) -> State {
        if self.keeps_thoughts {
            self.release(length, Piece::Content);
        } else {
            self.held.take(length);
            self.follows_markup = true;
        }
        next
    }

    fn release_thought(&mut self, length: usize) {
        self.release(length, if self.keeps_thoughts { Piece::Content } else { Piece::Reasoning });
    }

    fn release(&mut self, length: usize, piece: fn(String) -> Piece) {
        if length > 0 {
            self.pieces.push(piece(self.held.take(length).into()));
        }
    }

    fn unspaced(&self) -> &str {
        trim_start(&self.held)
    }

    fn skip_space(&mut self) {
        self.held.take(self.held.len() - self.unspaced().len());
    }

    fn without_end_space(&self, length: usize) -> usize {
        trim_end(&self.held[..length]).len()
    }
}
