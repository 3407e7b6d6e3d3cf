//! The GBNF for a call's arguments, which may come in any order.

use std::fmt::Write;

use penstock_wire::Tool;
use serde_json::{Value, json};

use crate::parameters::{Form, Parameter};
use crate::pattern::{BOUNDED_SPACE, gbnf_literal, through};
use crate::syntax::{Arguments, Notation, TagLayout};

/// In tags, of one tool and of all. A grammar has room for no more, so further tools that are not
/// strict may have any.
const MAX_OWN_PARAMETERS: usize = 600;
const MAX_PARAMETERS: usize = 3500;
const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// The rule `arguments-N` for each tool, and the rules that those need.
pub fn rules(tools: &[&Tool], arguments: Arguments) -> String {
    let (mut rules, mut room) = (String::new(), MAX_PARAMETERS);
    if let Arguments::Tags(layout) = arguments {
        let _ = writeln!(rules, "text ::= {}", through(layout.close));
    }
    for (index, tool) in tools.iter().enumerate() {
        let body = match arguments {
            Arguments::Json => object(tool, json!({})),
            Arguments::Literal(Notation::Python) => object(tool, json!({"notation": "python"})),
            Arguments::Literal(Notation::Gemma) => {
                object(tool, json!({"notation": "gemma", "whitespace_flexible": false}))
            }
            Arguments::Tags(layout) => {
                let body = tags(tool, layout, &mut room);
                if REFERENCES.iter().any(|keyword| body.contains(keyword)) {
                    let _ = writeln!(rules, "%document {}", Value::from(tool.parameters.clone()));
                }
                body
            }
        };
        let _ = writeln!(rules, "arguments-{index} ::= {body}");
    }
    rules
}

fn object(tool: &Tool, options: Value) -> String {
    let mut schema = tool.parameters.clone();
    if schema.is_empty() {
        schema.insert("properties".into(), json!({}));
    }
    schema.insert("type".into(), "object".into());
    schema.shift_remove("nullable");
    json_atom(schema.into(), tool, options)
}

/// Real tools use keywords that no grammar can hold. Only a strict tool is refused for them.
fn json_atom(mut schema: Value, tool: &Tool, mut options: Value) -> String {
    (options["lenient"], options["any_order"]) = ((!tool.strict).into(), true.into());
    schema["x-guidance"] = options;
    format!("%json {schema}")
}

fn tags(tool: &Tool, layout: &TagLayout, room: &mut usize) -> String {
    let (mut sets, end) = (Parameter::sets_of(tool), lexeme(&spaced(layout.end)));
    let count = sets.iter().map(|set| set.len() + 1).sum::<usize>();
    if !tool.strict && count > MAX_OWN_PARAMETERS.min(*room) {
        return format!("({} text)* {end}", opening(&other_key(&[], layout), None, layout));
    }
    *room = room.saturating_sub(count);
    let each = sets.iter_mut().map(|set| {
        let other_key = other_key(set, layout);
        let members =
            set.drain(..).map(|Parameter { name, is_required, is_other, form, schema }| {
                let (key, count) = match (is_other, is_required) {
                    (true, _) => (other_key.clone(), "*"),
                    (false, true) => (escaped(&name), ""),
                    (false, false) => (escaped(&name), "?"),
                };
                let opening = opening(&key, Some(&form), layout);
                format!("({opening} {}){count} ", value(&form, schema, tool, layout))
            });
        format!("%unordered({}{end})", members.collect::<String>())
    });
    each.collect::<Vec<_>>().join(" | ")
}

/// The markup before a value, for the keys that match an expression.
fn opening(key: &str, form: Option<&Form>, layout: &TagLayout) -> String {
    let ends = match (form, layout.after_key) {
        (Some(Form::Text(_)), [string, _]) => std::slice::from_ref(string),
        (Some(Form::Json), [_, json]) => std::slice::from_ref(json),
        (_, all) => all,
    };
    let ends: Vec<_> = ends.iter().map(|end| spaced(end)).collect();
    lexeme(&format!("{}{key}(?:{})", spaced(layout.open), ends.join("|")))
}

/// A value and its closing tag.
fn value(form: &Form, schema: Option<Value>, tool: &Tool, layout: &TagLayout) -> String {
    let (lead, close) = (gbnf_literal(layout.lead), layout.close);
    match (form, schema) {
        (Form::Json, Some(schema)) => {
            let options = json!({"notation": layout.has_python_words.then_some("python_words")});
            format!("{lead} {} {}", json_atom(schema, tool, options), gbnf_literal(close))
        }
        (_, Some(schema)) => format!("{lead} {}", json_atom(schema, tool, json!({"until": close}))),
        (Form::Text(choices), None) if !choices.is_empty() => {
            let choices: Vec<_> = choices.iter().map(|choice| escaped(choice)).collect();
            format!("{lead} {}", lexeme(&format!("(?:{}){}", choices.join("|"), escaped(close))))
        }
        _ => "text".into(),
    }
}

/// Any key that is none of `set`.
fn other_key(set: &[Parameter], layout: &TagLayout) -> String {
    let end = escaped(&layout.after_key[0][..1]);
    let named = set.iter().filter(|it| !it.is_other);
    let named: String = named.map(|it| escaped(&it.name) + &end + "|").collect();
    format!(r"(?!{named}{end})[^{end}\n]+")
}

fn lexeme(expression: &str) -> String {
    format!("%regex {}", json!(expression))
}

/// A pattern as an expression over characters.
fn spaced(pattern: &str) -> String {
    pattern.split(' ').map(escaped).collect::<Vec<_>>().join(BOUNDED_SPACE)
}

fn escaped(text: &str) -> String {
    let each = text
        .chars()
        .flat_map(|it| it.is_ascii_punctuation().then_some('\\').into_iter().chain([it]));
    each.collect()
}
