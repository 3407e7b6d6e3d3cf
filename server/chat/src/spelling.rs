//! Writes calls as a model would have, for a template that does not.

use serde_json::value::RawValue;

use crate::syntax::{Arguments, CallSyntax, Notation, Spelling};

/// Each call is a name and the JSON text of its arguments.
pub fn calls<'a>(
    syntax: &CallSyntax,
    spelling: &Spelling,
    calls: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let mut text = String::new();
    for (name, json) in calls {
        let opening = if text.is_empty() { spelling.opening } else { spelling.next };
        text.extend([opening, name, spelling.middle]);
        match syntax.arguments {
            Arguments::Literal(Notation::Python) if is_object(json) => keywords(json, &mut text),
            Arguments::Literal(Notation::Python) => text.extend(["(", json, ")"]),
            _ => text.push_str(json),
        }
        text.push_str(spelling.close);
    }
    text + spelling.end
}

fn is_object(json: &str) -> bool {
    serde_json::from_str::<&RawValue>(json).is_ok_and(|it| it.get().starts_with('{'))
}

/// It goes by the text, since parsing would round numbers.
fn keywords(json: &str, python: &mut String) {
    let (mut rest, mut depth) = (json.trim_start(), 0);
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_bytes(rest));
        rest = after.trim_start();
        depth += usize::from(matches!(token, "{" | "["));
        python.push_str(match (token, depth) {
            ("{", 1) => "(",
            ("}", 1) => ")",
            (":", 1) => "=",
            (":", _) => ": ",
            (",", _) => ", ",
            ("true", _) => "True",
            ("false", _) => "False",
            ("null", _) => "None",
            (key, 1) if rest.starts_with(':') && is_bare(&key[1..key.len() - 1]) => {
                &key[1..key.len() - 1]
            }
            _ => token,
        });
        depth -= usize::from(matches!(token, "}" | "]"));
    }
}

/// Of the token that valid JSON begins with.
fn token_bytes(json: &str) -> usize {
    if json.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(json).into_iter::<&RawValue>();
        return strings.next().and_then(Result::ok).map_or(json.len(), |it| it.get().len());
    }
    json.find(|it: char| it.is_whitespace() || "{}[]:,".contains(it)).unwrap_or(json.len()).max(1)
}

fn is_bare(key: &str) -> bool {
    !key.is_empty() && key.trim() == key && !key.contains(|it| "\\'<:=,(){}[]".contains(it))
}
