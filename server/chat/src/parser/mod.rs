//! Splits a model's output into reasoning, content and calls, as it arrives.
//!
//! Text is held back only while it may yet prove to be markup, so the pieces add up to the same
//! reply however the output is cut. White space beside markup belongs to the markup.

mod held;
mod object;
mod tags;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use penstock_wire::Tool;

use self::held::Held;
use self::object::ObjectEnd;
use self::tags::TagReader;
use crate::parameters::Parameter;
use crate::pattern::{Match, after, after_literal, find, trim_end, trim_start};
use crate::random_id;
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
    Thinking(Tags),
    /// Nothing of the answer proper has been released.
    Answer,
    Content,
    Arguments(ObjectEnd),
    /// It holds the index of the function.
    Tags(usize, TagReader),
    Closing,
    AfterCall,
}

/// Reads one answer. Its clones share the tools.
#[derive(Debug, Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent")]
pub struct Parser {
    syntax: &'static CallSyntax,
    /// The functions that may be called.
    names: Arc<[String]>,
    /// Those of each function, in a syntax that has tags for them.
    parameters: Arc<[Vec<Parameter>]>,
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
    /// Where the ids of calls come from, if they must be repeatable.
    ids: Option<fastrand::Rng>,
}

impl Parser {
    pub(crate) fn new(
        syntax: &'static CallSyntax,
        tools: &[&Tool],
        tags: Option<Tags>,
        keeps_thoughts: bool,
        lead: &str,
    ) -> Self {
        Self {
            syntax,
            names: tools.iter().map(|tool| tool.name.clone()).collect(),
            parameters: tools
                .iter()
                .filter(|_| syntax.has_tags)
                .map(|tool| Parameter::sets_of(tool).concat())
                .collect(),
            keeps_thoughts,
            takes_calls: !tools.is_empty(),
            state: tags.map_or(State::Answer, State::Start),
            held: Held::new(lead),
            credit: 0,
            has_read: false,
            is_prefilled: false,
            follows_markup: false,
            pieces: Vec::new(),
            ids: None,
        }
    }

    /// With a seed, the same output gives its calls the same ids.
    #[must_use]
    pub fn with_id_seed(self, seed: Option<u64>) -> Self {
        Self { ids: seed.map(fastrand::Rng::with_seed), ..self }
    }

    pub fn push(&mut self, text: &str) -> Vec<Piece> {
        let is_short = self.held.len() < SHORT_BYTES || !self.has_read;
        // What is held for long is white space, or a tag's value. Only other text can end that.
        let may_end_wait = match self.state {
            State::Tags(..) => text.contains('>'),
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
            State::Tags(..) | State::Closing => {}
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
        matches!(self.state, State::Arguments(_) | State::Tags(..))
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
            State::Thinking(tags) => self.think(tags),
            State::Answer | State::Content => self.content(),
            State::Arguments(mut object) => {
                let end = object.find(&self.held);
                self.release(end.unwrap_or(self.held.len()), Piece::Arguments);
                self.state = State::Arguments(object);
                end.map(|_| State::Closing)
            }
            State::Tags(function, mut reader) => {
                let mut json = String::new();
                let is_whole = reader.read(&self.parameters[function], &mut self.held, &mut json);
                self.pieces.extend((!json.is_empty()).then_some(Piece::Arguments(json)));
                self.state = State::Tags(function, reader);
                is_whole.then_some(State::Closing)
            }
            State::Closing => {
                let length = self.expect(after(&self.held, self.syntax.close))?;
                self.held.take(length.unwrap_or(0));
                Some(State::AfterCall)
            }
            State::AfterCall => self.after_call(),
        }
    }

    fn think(&mut self, tags: Tags) -> Option<State> {
        let openings = if self.names.is_empty() { &[] } else { self.syntax.openings_in_thought() };
        let (at, ending) = find(&self.held, |text| {
            let tag = after_literal(text, tags.end).then(|_| Match::Yes(None));
            Match::any([tag, self.header(text, openings).then(|call| Match::Yes(Some(call)))])
        });
        let text = self.without_end_space(at);
        self.release_thought(text);
        Some(match ending? {
            Some(header) if self.takes_calls => self.open_call(header),
            Some(_) => {
                self.follows_markup = !self.keeps_thoughts;
                State::Content
            }
            None => self.pass_tag(at - text + tags.end.len(), State::Answer),
        })
    }

    fn content(&mut self) -> Option<State> {
        let opening = |text| self.header(text, self.syntax.openings);
        let (at, header) = if !self.syntax.triggers.is_empty() && self.takes_calls {
            find(&self.held, opening)
        } else if matches!(self.state, State::Answer) && self.takes_calls {
            match opening(self.unspaced()) {
                Match::Yes(header) => (0, Some(header)),
                Match::Maybe => return None,
                Match::No => return Some(State::Content),
            }
        } else {
            self.release(self.held.len(), Piece::Content);
            return None;
        };
        self.release(self.without_end_space(at), Piece::Content);
        header.map(|header| self.open_call(header))
    }

    fn after_call(&mut self) -> Option<State> {
        match self.header(&self.held, self.syntax.next.as_slice()) {
            Match::Yes(header) => Some(self.open_call(header)),
            Match::Maybe => None,
            Match::No => {
                let length = self.expect(after(&self.held, self.syntax.end))?;
                self.held.take(length.unwrap_or(0));
                self.follows_markup = true;
                Some(State::Content)
            }
        }
    }

    /// Matches a call up to its arguments: which name it has, and how many bytes are left.
    fn header(&self, text: &str, openings: &[&str]) -> Match<(usize, usize)> {
        let start = if self.syntax.has_tags { "" } else { "{" };
        let named = |rest| {
            Match::any(self.names.iter().enumerate().map(|(index, name)| {
                let arguments =
                    after_literal(rest, name).then(|rest| after(rest, self.syntax.middle));
                arguments.then(|rest| {
                    after_literal(rest, start).then(|_| Match::Yes((index, rest.len())))
                })
            }))
        };
        Match::any(openings.iter().map(|opening| after(text, opening).then(named)))
    }

    fn open_call(&mut self, (name, left): (usize, usize)) -> State {
        self.held.take(self.held.len() - left);
        let id = match &mut self.ids {
            Some(ids) => (0..self.syntax.id_length).map(|_| ids.alphanumeric()).collect(),
            None => random_id(self.syntax.id_length),
        };
        self.pieces.push(Piece::Call { id, name: self.names[name].clone() });
        if self.syntax.has_tags {
            State::Tags(name, TagReader::default())
        } else {
            State::Arguments(ObjectEnd::default())
        }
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
