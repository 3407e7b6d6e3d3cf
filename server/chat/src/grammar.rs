//! The GBNF that holds a model to its call syntax, or to a schema once it has reasoned.

use penstock_policy::{Gbnf, SamplingLayer, Settings};
use penstock_wire::Tool;
use serde_json::{Value, json};

use crate::arguments;
use crate::parameters::CLOSE;
use crate::pattern::{BOUNDED_SPACE, gbnf, gbnf_literal, regex, regex_literal};
use crate::syntax::{CallSyntax, Tags};

/// Llama 3 may put this control token before a call. Triggers see it, and the output does not.
const PYTHON_TAG: &str = "<|python_tag|>";

/// The calls that an answer may make.
pub struct Calls<'a> {
    pub syntax: &'static CallSyntax,
    pub tools: Vec<&'a Tool>,
    pub parallel: bool,
}

/// What may come before the answer proper.
#[derive(Clone, Copy)]
pub enum Preamble {
    Nothing,
    OptionalBlock(Tags),
    RestOfBlock(Tags),
}

/// An answer that is either calls, or JSON that fits `schema`.
pub fn write(preamble: Preamble, calls: Option<&Calls>, schema: Option<&Value>) -> String {
    let preamble = match preamble {
        Preamble::Nothing => String::new(),
        Preamble::OptionalBlock(tags) => {
            format!("(space {} {} space)?", gbnf_literal(tags.start), through(tags.end))
        }
        Preamble::RestOfBlock(tags) => format!("{} space", through(tags.end)),
    };
    let json = schema.map(json_answer);
    let answers: Vec<_> = calls.map(Calls::sequence).into_iter().chain(json).collect();
    let call = calls.map(Calls::call_rule).unwrap_or_default();
    format!("root ::= {preamble} ({})\nspace ::= {BOUNDED_SPACE}\n{call}", answers.join(" | "))
}

/// A schema has the same layout here as it has alone.
fn json_answer(schema: &Value) -> String {
    let (mut schema, mut options) = (schema.clone(), json!({"long_numbers": false}));
    for (name, value) in schema["x-guidance"].as_object().into_iter().flatten() {
        options[name] = value.clone();
    }
    schema["x-guidance"] = options;
    format!("%json {schema}")
}

/// The part of `lead` that belongs to the answer proper.
pub fn answer_in(lead: &str, tags: Option<Tags>) -> &str {
    match tags.filter(|tags| lead.trim_start().starts_with(tags.start)) {
        Some(tags) => lead.split_once(tags.end).map_or("", |(_, rest)| rest.trim_start()),
        None => lead,
    }
}

/// Makes the grammar or schema in force count the `prefill`, and wait for reasoning if it is for the
/// answer only. If a grammar was written for a schema, the result is that request field.
pub fn fit_to_lead(
    layer: &mut SamplingLayer,
    defaults: &Settings,
    preamble: Preamble,
    prefill: &str,
) -> Option<&'static str> {
    let (grammar, schema) = match (&layer.grammar, &layer.json_schema) {
        _ if layer.grammar_lazy.unwrap_or(defaults.grammar_lazy) => return None,
        (None, None) => (defaults.grammar.0.as_ref(), defaults.json_schema.0.as_ref()),
        (grammar, schema) => (
            grammar.as_ref().and_then(|it| it.0.as_ref()),
            schema.as_ref().and_then(|it| it.0.as_ref()),
        ),
    };
    let fitted = match (grammar, schema) {
        (Some(text), None) if prefill.is_empty() => Gbnf::after(&preamble.pattern()?, text)?,
        (Some(text), None) => Gbnf::continuing(prefill, text),
        (None, Some(schema)) if !prefill.is_empty() => {
            Gbnf::continuing(prefill, &write(Preamble::Nothing, None, Some(schema)))
        }
        _ => return None,
    };
    let source = schema.map(|_| "json_schema");
    (layer.json_schema, layer.grammar) = (None, Some(fitted));
    source
}

impl Preamble {
    fn pattern(self) -> Option<String> {
        let rest = |end| {
            format!("{}{}{BOUNDED_SPACE}", short_of(end).replace(' ', ""), regex_literal(end))
        };
        match self {
            Self::Nothing => None,
            Self::OptionalBlock(Tags { start, end, .. }) => {
                Some(format!("(?:{BOUNDED_SPACE}{}{})?", regex_literal(start), rest(end)))
            }
            Self::RestOfBlock(tags) => Some(rest(tags.end)),
        }
    }
}

/// Any text, up to and including the first `tag`.
fn through(tag: &str) -> String {
    format!("{} {}", short_of(tag), gbnf_literal(tag))
}

/// Any text that has no `tag`. Without its spaces, this is also a regular expression.
fn short_of(tag: &str) -> String {
    let code = |character: char| format!(r"\x{:02x}", character as u32);
    let mut characters = tag.chars().map(code);
    let first = characters.next().unwrap_or_default();
    // After each first character, the text strays from the tag or stops short of it.
    let stray = characters.rev().fold(String::new(), |longer, next| {
        let further = if longer.is_empty() { longer } else { format!(" | [{next}] {longer}") };
        format!("([^{first}{next}] [^{first}]*{further})?")
    });
    format!("[^{first}]* ([{first}] {stray})*")
}

impl Calls<'_> {
    /// The pattern that wakes the grammar when the model is free not to call.
    pub fn trigger(&self) -> String {
        if let triggers @ [_, ..] = self.syntax.triggers {
            return triggers.iter().map(|trigger| regex(trigger)).collect::<Vec<_>>().join("|");
        }
        let openings: Vec<_> = self.syntax.openings.iter().map(|opening| regex(opening)).collect();
        let names: Vec<_> = self.tools.iter().map(|tool| regex_literal(&tool.name)).collect();
        let (tag, openings, names) =
            (regex_literal(PYTHON_TAG), openings.join("|"), names.join("|"));
        format!(r#"^\s*(?:{tag})?\s*((?:{openings})(?:{names})")"#)
    }

    fn sequence(&self) -> String {
        let CallSyntax { openings, next, end, .. } = self.syntax;
        let openings: Vec<_> = openings.iter().map(|opening| gbnf(opening)).collect();
        let more = next.filter(|_| self.parallel).map(|next| format!("({} call)*", gbnf(next)));
        format!("({}) call {} {}", openings.join(" | "), more.unwrap_or_default(), gbnf(end))
    }

    fn call_rule(&self) -> String {
        let each = |(index, tool): (usize, &&Tool)| {
            format!("{} middle arguments-{index}", gbnf_literal(&tool.name))
        };
        let tools = self.tools.iter().enumerate().map(each).collect::<Vec<_>>().join(" | ");
        let arguments = arguments::rules(&self.tools, self.syntax.has_tags);
        let (middle, close) = (gbnf(self.syntax.middle), gbnf(self.syntax.close));
        let text = if self.syntax.has_tags {
            format!("text ::= {}\n", through(CLOSE))
        } else {
            String::new()
        };
        format!("call ::= ({tools}) {close}\nmiddle ::= {middle}\n{text}{arguments}")
    }
}
