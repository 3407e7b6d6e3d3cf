//! One scripted model, with an answer of each kind. `compat/clients/strict.py` has the same cues.

use super::Scripted;

pub const THINK: &str = "[think]";
pub const CALL: &str = "[call]";
pub const TWO_CALLS: &str = "[two calls]";
pub const JSON: &str = "[json]";
pub const SENTENCE: &str = "[sentence]";
/// Those of [`CALL`], whose number no integer or float can hold.
pub const ARGUMENTS: &str = r#"{"n": 99999999999999999999, "note": "a; b"}"#;

/// Without a cue, it says `Nile.`
#[rustfmt::skip]
pub fn model() -> Scripted {
    Scripted::new(&[
        ("", &["Nile", "."]),
        (THINK, &["<think>", "Long", " or wide?", "</think>", "Amazon"]),
        (CALL, &[
            "<think>", "Count.", "</think>", "Counting", "<tool_call>",
            r#"{"name": "count", "arguments": "#, r#"{"n": "#, "99999999999999999999",
            r#", "note": "a"#, ";", r#" b"}"#, "}", "</tool_call>",
        ]),
        (TWO_CALLS, &[
            r#"<tool_call>{"name": "count", "arguments": {"n": 1}}</tool_call>"#,
            r#"<tool_call>{"name": "count", "arguments": {"n": 2}}</tool_call>"#,
        ]),
        ("[patch]", &[r#"<tool_call>{"name": "patch", "arguments": {"input": "+a"}}</tool_call>"#]),
        (JSON, &["{", r#""km": 7"#, "}"]),
        (SENTENCE, &["The river ", "is <", "b>high"]),
    ])
}
