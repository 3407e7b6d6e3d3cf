//! The GBNF that holds a model to its call syntax, or to a schema once it has reasoned.

use penstock_policy::{Gbnf, SamplingLayer, Settings, harmony};
use penstock_wire::Tool;
use serde_json::{Value, json};

use crate::arguments;
use crate::pattern::{BOUNDED_SPACE, gbnf, gbnf_literal, regex, regex_literal};
use crate::preamble::Preamble;
use crate::syntax::{CallSyntax, Ids, NUMBER_DIGITS, Tags};

/// Llama 3 may put this control token before a call. Triggers see it, and the output does not.
const PYTHON_TAG: &str = "<|python_tag|>";
/// After a call's recipient: the channel, if that did not come first, and the type of the content.
const REST_OF_HEADER: &str = concat!(
    r#"("<|channel|>commentary" | "<|channel|>analysis")? "#,
    r#"((" " | " "? "<|constrain|>" " "?) ("json" | "code"))? "<|message|>""#,
);

/// The calls that an answer may make.
pub struct Calls<'a> {
    pub syntax: &'static CallSyntax,
    pub tools: Vec<&'a Tool>,
    pub parallel: bool,
}

/// An answer that is either calls, or JSON that fits `schema`.
pub fn write(preamble: Preamble, calls: Option<&Calls>, schema: Option<&Value>) -> String {
    let (header, preamble) = (preamble.header(), preamble.block());
    let json = schema.map(|schema| format!("{header} {}", json_answer(schema)));
    let sequence = calls.map(|calls| {
        format!("{} {}", if calls.syntax.is_message { "" } else { &header }, calls.sequence())
    });
    let answers: Vec<_> = sequence.into_iter().chain(json).collect();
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
        Some(tags) if tags.has_channels() => lead.split_once(harmony::FINAL).map_or("", |it| it.1),
        Some(tags) => lead.split_once(tags.end).map_or("", |(_, rest)| rest.trim_start()),
        None if tags.is_some_and(Tags::has_channels) => {
            lead.strip_prefix(harmony::FINAL).unwrap_or(lead)
        }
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

impl Calls<'_> {
    /// The pattern that wakes the grammar when the model is free not to call.
    pub fn trigger(&self) -> String {
        if let triggers @ [_, ..] = self.syntax.triggers {
            let mut each: Vec<_> = triggers.iter().map(|trigger| regex(trigger)).collect();
            if self.syntax.is_message {
                // Anywhere but after the role, a recipient is ordinary text.
                let (role, recipient) = (regex_literal(harmony::ROLE), regex(" to=functions"));
                each.push(format!("(?:^|{role})({recipient})"));
            }
            return each.join("|");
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
        let arguments = arguments::rules(&self.tools, self.syntax.arguments);
        let (middle, close) = (gbnf(self.syntax.middle), gbnf(self.syntax.close));
        let middle = match self.syntax.ids {
            _ if self.syntax.is_message => REST_OF_HEADER.into(),
            Ids::Numbered => {
                format!(r#"":" ("0" | [1-9] [0-9]{{0,{}}}) {middle}"#, NUMBER_DIGITS - 1)
            }
            Ids::Random(_) => middle,
        };
        format!("call ::= ({tools}) {close}\nmiddle ::= {middle}\n{arguments}")
    }
}
