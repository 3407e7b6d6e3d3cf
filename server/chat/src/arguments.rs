//! The GBNF for a call's arguments, which may come in any order.

use std::fmt::Write;

use penstock_wire::Tool;
use serde_json::{Value, json};

use crate::parameters::{CLOSE, END, Form, OPEN, Parameter};
use crate::pattern::{gbnf_literal, regex};

/// In tags, of one tool and of all. A grammar has room for no more, so further tools that are not
/// strict may have any.
const MAX_OWN_PARAMETERS: usize = 600;
const MAX_PARAMETERS: usize = 3500;
const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// The rule `arguments-N` for each tool. Tags need a rule `text`, for any value and its closing tag.
pub fn rules(tools: &[&Tool], has_tags: bool) -> String {
    let (mut rules, mut room) = (String::new(), MAX_PARAMETERS);
    for (index, tool) in tools.iter().enumerate() {
        let body = if has_tags { tags(tool, &mut room) } else { object(tool) };
        if has_tags && REFERENCES.iter().any(|keyword| body.contains(keyword)) {
            let _ = writeln!(rules, "%document {}", Value::from(tool.parameters.clone()));
        }
        let _ = writeln!(rules, "arguments-{index} ::= {body}");
    }
    rules
}

fn object(tool: &Tool) -> String {
    let mut schema = tool.parameters.clone();
    if schema.is_empty() {
        schema.insert("properties".into(), json!({}));
    }
    schema.insert("type".into(), "object".into());
    schema.shift_remove("nullable");
    json_atom(schema.into(), tool, None)
}

/// Real tools use keywords that no grammar can hold. Only a strict tool is refused for them.
fn json_atom(mut schema: Value, tool: &Tool, until: Option<&str>) -> String {
    schema["x-guidance"] = json!({"lenient": !tool.strict, "any_order": true, "until": until});
    format!("%json {schema}")
}

fn tags(tool: &Tool, room: &mut usize) -> String {
    let mut sets = Parameter::sets_of(tool);
    let count = sets.iter().map(|set| set.len() + 1).sum::<usize>();
    if !tool.strict && count > MAX_OWN_PARAMETERS.min(*room) {
        return format!("({} text)* {}", lexeme(&other_key(&[])), lexeme(&regex(END)));
    }
    *room = room.saturating_sub(count);
    let each = sets.iter_mut().map(|set| {
        let other_key = other_key(set);
        let members =
            set.drain(..).map(|Parameter { name, is_required, is_other, form, schema }| {
                let key = if is_other {
                    other_key.clone()
                } else {
                    format!("{}{}>", regex(OPEN), escaped(&name))
                };
                let count = if is_other {
                    "*"
                } else if is_required {
                    ""
                } else {
                    "?"
                };
                format!("({} {}){count} ", lexeme(&key), value(&form, schema, tool))
            });
        format!("%unordered({}{})", members.collect::<String>(), lexeme(&regex(END)))
    });
    each.collect::<Vec<_>>().join(" | ")
}

/// A value and its closing tag.
fn value(form: &Form, schema: Option<Value>, tool: &Tool) -> String {
    let close = gbnf_literal(CLOSE);
    match (form, schema) {
        (Form::Json, Some(schema)) => format!(r#""\n" {} {close}"#, json_atom(schema, tool, None)),
        (_, Some(schema)) => format!(r#""\n" {}"#, json_atom(schema, tool, Some(CLOSE))),
        (Form::Text(choices), None) if !choices.is_empty() => {
            let choices: Vec<_> = choices.iter().map(|choice| escaped(choice)).collect();
            format!(r#""\n" {}"#, lexeme(&format!("(?:{}){}", choices.join("|"), escaped(CLOSE))))
        }
        _ => "text".into(),
    }
}

/// The opening tag of a parameter that is none of `set`.
fn other_key(set: &[Parameter]) -> String {
    let named = set.iter().filter(|it| !it.is_other).map(|it| format!("{}>|", escaped(&it.name)));
    format!(r"{}(?!{}>)[^>\n]+>", regex(OPEN), named.collect::<String>())
}

fn lexeme(pattern: &str) -> String {
    format!("%regex {}", json!(pattern))
}

fn escaped(text: &str) -> String {
    let each = text
        .chars()
        .flat_map(|it| it.is_ascii_punctuation().then_some('\\').into_iter().chain([it]));
    each.collect()
}
