//! Readies a template's text for the compiler, which has no limits of its own.

use fancy_regex::Regex;
use minijinja::machinery::{Token, tokenize};

use super::environment::{OPAQUE, syntax};

/// Released templates have up to a few thousand words and operators, and a few hundred in one tag.
const MAX_TOKENS: usize = 25_000;
/// The compiler recurses for each operator of an expression, and for each `elif`.
const MAX_TOKENS_IN_TAG: usize = 1000;
const MAX_ELIFS: usize = 200;

pub(super) fn prepared(source: &str) -> Result<String, String> {
    let source = with_assignments(&plain(source));
    let (mut text, mut copied) = (String::new(), 0);
    let (mut in_tag, mut elifs, mut follows_value) = (0, 0, false);
    // The compiler reports a fault of syntax.
    let tokens = tokenize(&source, false, syntax()).map_while(Result::ok);
    for (count, (token, span)) in (1..).zip(tokens) {
        match token {
            Token::BlockStart | Token::VariableStart => in_tag = 0,
            Token::Ident("elif") => elifs += 1,
            // The compiler would work out a repeat of constants, however long.
            Token::Mul if follows_value => {
                let at = span.start_offset as usize;
                text.extend([&source[copied..at], "|", OPAQUE]);
                copied = at;
            }
            _ => {}
        }
        in_tag += 1;
        follows_value = !matches!(token, Token::ParenOpen | Token::Comma);
        for (count, limit, what) in [
            (count, MAX_TOKENS, "words and operators"),
            (in_tag, MAX_TOKENS_IN_TAG, "words and operators in one tag"),
            (elifs, MAX_ELIFS, "uses of elif"),
        ] {
            if count > limit {
                return Err(format!("it has more than {limit} {what}"));
            }
        }
    }
    Ok(text + &source[copied..])
}

/// Jinja reads any line end in a template as `\n`. `{% generation %}` marks the assistant's text
/// for training, and renders its body unchanged.
fn plain(source: &str) -> String {
    let mut source = source.replace("\r\n", "\n").replace('\r', "\n");
    for (tag, plain) in [("generation", "if true"), ("endgeneration", "endif")] {
        for (open, close) in [("{%", "%}"), ("{%-", "%}"), ("{%", "-%}"), ("{%-", "-%}")] {
            source = source
                .replace(&format!("{open} {tag} {close}"), &format!("{open} {plain} {close}"));
        }
    }
    source
}

/// A list cannot be changed in place, here or in transformers. Templates that were written for
/// llama-server, such as Kimi K2's, keep a queue in a namespace. That can be assigned to.
fn with_assignments(source: &str) -> String {
    if !source.contains(".append(") {
        return source.into();
    }
    [
        (r"set _ = (\w+\.\w+)\.append\((\w+)\)", "set $1 = $1 + [$2]"),
        (r"set (\w+) = (\w+\.\w+)\.pop\(0\)( *-?%\})", "set $1 = $2[0] %}{% set $2 = $2[1:]$3"),
    ]
    .into_iter()
    .fold(source.into(), |source: String, (change, assignment)| {
        let change = Regex::new(change).expect("it is ours");
        change.replace_all(&source, assignment).into_owned()
    })
}
