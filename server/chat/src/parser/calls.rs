//! Finds where a call begins, and reads its arguments as JSON.

use std::sync::Arc;

use penstock_wire::Tool;

use super::held::Held;
use super::literal::LiteralReader;
use super::object::ObjectEnd;
use super::tags::TagReader;
use crate::parameters::Parameter;
use crate::pattern::{Match, after, after_literal};
use crate::random_id;
use crate::syntax::{Arguments, CallSyntax, Ids, NUMBER_DIGITS, Notation, numbered_id};

/// A call up to its arguments.
#[derive(Debug, Clone, Copy)]
pub struct Head {
    pub function: usize,
    /// The one in its id, if the model writes that.
    pub number: usize,
    /// The bytes of the text that follow it.
    pub left: usize,
}

/// Its clones share the tools.
#[derive(Debug, Clone)]
pub struct CallReader {
    pub syntax: &'static CallSyntax,
    /// The functions that may be called.
    pub names: Arc<[String]>,
    /// Those of each function, in a syntax that has tags for them.
    parameters: Arc<[Vec<Parameter>]>,
    /// Where the ids of calls come from, if they must be repeatable.
    pub ids: Option<fastrand::Rng>,
    /// A model may repeat a number, and a client could not tell the calls apart.
    least_number: usize,
    arguments: Reader,
}

#[derive(Debug, Clone)]
enum Reader {
    Json(ObjectEnd),
    /// It holds the index of the function.
    Tags(usize, TagReader),
    Literal(LiteralReader),
}

impl CallReader {
    pub fn new(syntax: &'static CallSyntax, tools: &[&Tool]) -> Self {
        let tagged = tools.iter().filter(|_| syntax.has_tags());
        Self {
            syntax,
            names: tools.iter().map(|tool| tool.name.clone()).collect(),
            parameters: tagged.map(|tool| Parameter::sets_of(tool).concat()).collect(),
            ids: None,
            least_number: 0,
            arguments: Reader::Json(ObjectEnd::default()),
        }
    }

    /// Matches a call that begins with one of `openings`.
    pub fn head(&self, text: &str, openings: &[&str]) -> Match<Head> {
        let named = |rest| {
            Match::any(self.names.iter().enumerate().map(|(function, name)| {
                let numbered = after_literal(rest, name).then(|rest| self.number(rest));
                numbered.then(|(number, rest)| {
                    after(rest, self.syntax.middle).then(|rest| {
                        let head = Head { function, number, left: rest.len() };
                        after(rest, self.start_of_arguments()).then(|_| Match::Yes(head))
                    })
                })
            }))
        };
        Match::any(openings.iter().map(|opening| after(text, opening).then(named)))
    }

    /// Begins to read a call's arguments, and gives its id.
    pub fn open(&mut self, Head { function, number, .. }: Head) -> String {
        self.arguments = match self.syntax.arguments {
            Arguments::Json => Reader::Json(ObjectEnd::default()),
            Arguments::Tags(layout) => Reader::Tags(function, TagReader::new(layout)),
            Arguments::Literal(notation) => Reader::Literal(LiteralReader::new(notation)),
        };
        match (self.syntax.ids, &mut self.ids) {
            (Ids::Random(length), Some(ids)) => (0..length).map(|_| ids.alphanumeric()).collect(),
            (Ids::Random(length), None) => random_id(length),
            (Ids::Numbered, _) => {
                let number = number.max(self.least_number);
                self.least_number = number + 1;
                numbered_id(&self.names[function], number)
            }
        }
    }

    /// Moves what it can from `held` to `json`, and says whether the arguments are complete.
    pub fn read(&mut self, held: &mut Held, json: &mut String) -> bool {
        match &mut self.arguments {
            Reader::Json(object) => {
                let end = object.find(held);
                json.push_str(held.take(end.unwrap_or(held.len())));
                end.is_some()
            }
            Reader::Tags(function, tags) => tags.read(&self.parameters[*function], held, json),
            Reader::Literal(literal) => literal.read(held, json),
        }
    }

    /// What must be seen before a name is known to be whole.
    fn start_of_arguments(&self) -> &'static str {
        match self.syntax.arguments {
            Arguments::Json | Arguments::Literal(Notation::Gemma) => "{",
            Arguments::Literal(Notation::Python) => "(",
            Arguments::Tags(_) if self.syntax.middle.is_empty() => " <",
            Arguments::Tags(_) => "",
        }
    }

    fn number<'a>(&self, text: &'a str) -> Match<(usize, &'a str)> {
        if self.syntax.ids != Ids::Numbered {
            return Match::Yes((0, text));
        }
        after_literal(text, ":").then(|rest| {
            let digits = rest.bytes().take(NUMBER_DIGITS).take_while(u8::is_ascii_digit).count();
            match rest[..digits].parse() {
                _ if digits == rest.len() => Match::Maybe,
                Ok(number) => Match::Yes((number, &rest[digits..])),
                Err(_) => Match::No,
            }
        })
    }
}
