//! What describes a family's calls and reasoning, in [patterns](crate::pattern). The parser, the
//! grammar and the history all go by it.

use penstock_policy::harmony;

/// A call is an opening (or `next`), the name, `middle`, the arguments and `close`.
#[derive(Debug, PartialEq, Eq)]
pub struct CallSyntax {
    /// What a template of this family makes of a call of `NAME`, less the white space.
    pub signs: &'static [&'static str],
    pub openings: &'static [&'static str],
    pub middle: &'static str,
    pub arguments: Arguments,
    pub close: &'static str,
    /// What opens a further call, if there can be one.
    pub next: Option<&'static str>,
    /// What follows the last call.
    pub end: &'static str,
    /// The starts of openings that commit the model to a call. A syntax without any cannot be
    /// told from other JSON until the name, and counts only at the start of an answer.
    pub triggers: &'static [&'static str],
    /// Markup that may be control tokens.
    pub markers: &'static [&'static str],
    pub ids: Ids,
    /// What a model writes between its text and its first call.
    pub gap: &'static str,
    /// Whether a call is a [message](harmony) of its own, whose header has the name.
    pub is_message: bool,
    /// For a family whose templates leave calls to the client.
    pub spelling: Option<Spelling>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arguments {
    Json,
    /// [Each in a tag](crate::parameters).
    Tags(&'static TagLayout),
    Literal(Notation),
}

/// A way to write what JSON does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    /// `(city='Oslo', days=[1, 2], exact=True)`
    Python,
    /// `{city:<|"|>Oslo<|"|>,days:[1,2],exact:true}`
    Gemma,
}

/// An argument is `open`, its key, one of `after_key`, `lead`, its value and `close`.
#[derive(Debug, PartialEq, Eq)]
pub struct TagLayout {
    pub open: &'static str,
    /// If there are two, the first says that the value is a string, and the second that it is JSON.
    pub after_key: &'static [&'static str],
    /// It and `close` are no patterns.
    pub lead: &'static str,
    /// The first character occurs in it only once.
    pub close: &'static str,
    /// What follows the last argument.
    pub end: &'static str,
    /// Whether templates show a boolean or a null as Python prints it, so that models do too.
    pub has_python_words: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ids {
    /// So many letters and digits.
    Random(usize),
    /// The model writes a colon and a number after the name. See [`numbered_id`].
    Numbered,
}

/// Mistral's templates refuse an id of any other length.
pub const SHORT_ID: usize = 9;
pub const NUMBER_DIGITS: usize = 6;

/// Kimi K2's, which it must be shown again as it wrote it.
pub fn numbered_id(name: &str, number: impl std::fmt::Display) -> String {
    format!("functions.{name}:{number}")
}

/// The markup of calls to the letter, and how to know a template that needs it written.
#[derive(Debug, PartialEq, Eq)]
pub struct Spelling {
    /// Such a template has all of these in its source or its prompt, less the white space.
    pub clues: &'static [&'static str],
    /// Whether its templates do not show tools either, so that the server describes them.
    pub lacks_tools: bool,
    pub opening: &'static str,
    pub middle: &'static str,
    pub close: &'static str,
    pub next: &'static str,
    pub end: &'static str,
}

impl CallSyntax {
    /// The openings that count inside a reasoning block, where a model may also talk about its markup.
    pub fn openings_in_thought(&self) -> &'static [&'static str] {
        if self.is_found_in_text() { &self.openings[..1] } else { &[] }
    }

    /// Whether a call may begin anywhere in an answer's text.
    pub fn is_found_in_text(&self) -> bool {
        !self.triggers.is_empty() && !self.is_message
    }

    pub fn has_tags(&self) -> bool {
        matches!(self.arguments, Arguments::Tags(_))
    }
}

/// The tags around a reasoning block. The first character of `end` occurs in it only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tags {
    pub start: &'static str,
    pub end: &'static str,
}

impl Tags {
    /// The block is then one message of several, and the others have headers too.
    pub fn has_channels(self) -> bool {
        self == CHANNELS
    }

    /// Gemma 4 sometimes opens another block as soon as it has closed one.
    pub fn may_repeat(self) -> bool {
        self == GEMMA
    }

    pub fn are_used_by(self, source: &str) -> bool {
        if self.has_channels() {
            return ["<|channel|>", "<|message|>"].iter().all(|marker| source.contains(marker));
        }
        [self.start, self.end].iter().any(|tag| source.contains(tag))
    }

    /// Markup that may be control tokens. Gemma 4's start is one of them and a word.
    pub fn markers(self) -> Vec<&'static str> {
        if self.has_channels() {
            return harmony::MARKERS.into();
        }
        vec![self.start.split_inclusive('>').next().unwrap_or(self.start), self.end]
    }
}

const GEMMA: Tags = Tags { start: "<|channel>thought", end: "<channel|>" };
const CHANNELS: Tags = Tags { start: harmony::ANALYSIS, end: harmony::END };

pub const REASONING_TAGS: [Tags; 7] = [
    Tags { start: "<think>", end: "</think>" },
    Tags { start: "[THINK]", end: "[/THINK]" },
    GEMMA,
    Tags { start: "<|START_THINKING|>", end: "<|END_THINKING|>" },
    Tags { start: "<seed:think>", end: "</seed:think>" },
    Tags { start: "<mm:think>", end: "</mm:think>" },
    CHANNELS,
];
