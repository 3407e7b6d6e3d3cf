//! Keeps a template from mistaking what is earlier reasoning, and which of it is past.

use penstock_budget::Refusal;
use penstock_wire::ChatMessage;
use serde_json::{Value, json};

use crate::ChatFormat;
use crate::history::{REASONING, RESULT_TAG, append};
use crate::syntax::Tags;
use crate::verbatim::Verbatim;

const QUESTION: &str = "penstock-question";
const THOUGHT: &str = "penstock-thought";
const ANSWER: &str = "penstock-answer";
const FUNCTION: &str = "penstock_function";
/// Of each part of a [`Frame`], which a request's variables could make long.
const MAX_MARKUP_BYTES: usize = 256;

/// Gives the prompt of these messages and tools with no turn opened, unless the template fails.
pub type Render<'a> = &'a dyn Fn(&[Value], &[Value]) -> Result<Option<String>, Refusal>;

/// Templates cut an answer at a reasoning tag wherever it stands. Only a block at the start is one.
pub fn hide_mentions(messages: &mut [Value], tags: Tags, verbatim: &mut Verbatim) {
    for message in messages.iter_mut().filter(|it| it["role"] == "assistant") {
        if tags.has_channels()
            && let Some(Value::String(thought)) = message.get_mut(REASONING)
        {
            hide(thought, 0, tags, verbatim);
        }
        let Value::String(content) = &mut message["content"] else { continue };
        let answer = match block(content, tags) {
            Some((_, answer)) => answer,
            None if tags.has_channels() => content,
            None => content.trim_start().strip_prefix(tags.start).unwrap_or(content),
        };
        let offset = content.len() - answer.len();
        hide(content, offset, tags, verbatim);
    }
}

fn hide(text: &mut String, offset: usize, tags: Tags, verbatim: &mut Verbatim) {
    let (markers, rest) = (tags.markers(), &text[offset..]);
    let first = markers.iter().filter_map(|it| rest.find(it)).min();
    let last = markers.iter().filter_map(|it| Some(rest.rfind(it)? + it.len())).max();
    if let (Some(first), Some(last)) = (first, last) {
        let stand_in = verbatim.text(rest[first..last].into());
        *text = [&text[..offset + first], &stand_in, &rest[last..]].concat();
    }
}

/// A template with channels refuses a block in the content, where a client may have been given it.
pub fn take_out_blocks(messages: &mut [ChatMessage], tags: Tags) {
    for message in messages.iter_mut().filter(|it| it.role == "assistant") {
        let mut rest = &*message.content;
        while let Some((thought, answer)) = block(rest, tags) {
            if let Value::String(all) = message.rest.entry(REASONING).or_insert("".into()) {
                append(all, "\n\n", thought);
            }
            rest = answer;
        }
        message.content.drain(..message.content.len() - rest.len());
    }
}

/// A template that reads neither calls nor reasoning expects both in the content, as the model wrote
/// them. As in other templates, only the reasoning since the last question is shown.
pub fn put_in_blocks(messages: &mut [ChatMessage], tags: Tags) {
    for message in messages.iter_mut().rev().take_while(|it| it.role != "user") {
        let thought = message.reasoning();
        if !message.tool_calls.is_empty() && !thought.is_empty() {
            message.content =
                [tags.start, "\n", thought, "\n", tags.end, "\n", &message.content].concat();
        }
    }
}

/// The reasoning at the start of a text, and what follows it.
fn block(text: &str, tags: Tags) -> Option<(&str, &str)> {
    text.trim_start().strip_prefix(tags.start)?.split_once(tags.end)
}

/// Results that are written as text are user's turns, so a template takes each for a new question and
/// drops the reasoning that led to it. That is put back as the template writes it in a tool loop.
pub fn replay(
    messages: &mut [Value],
    format: &ChatFormat,
    render: Render,
    verbatim: &mut Verbatim,
) -> Result<(), Refusal> {
    let is_user = |it: &Value| it["role"] == "user";
    let asks = |it: &Value| is_user(it) && !text(it, "content").starts_with(RESULT_TAG);
    let start = messages.iter().rposition(asks).unwrap_or(0);
    let end = messages.iter().rposition(is_user).unwrap_or(0);
    let mut reasoned = messages[start..end]
        .iter_mut()
        .filter(|it| it["role"] == "assistant" && parts(it, format.tags).is_some())
        .peekable();
    if reasoned.peek().is_none() {
        return Ok(());
    }
    let Some(Frame { plain, before, after }) = Frame::of(format, render)? else { return Ok(()) };
    for message in reasoned {
        let Some((thought, answer)) = parts(message, format.tags) else { continue };
        let stand_in = verbatim.instead_of(plain.clone(), [&before, thought, &after].concat());
        message["content"] = [&stand_in, answer].concat().into();
        if let Some(fields) = message.as_object_mut() {
            fields.shift_remove(REASONING);
        }
    }
    Ok(())
}

fn text<'a>(message: &'a Value, field: &str) -> &'a str {
    message[field].as_str().unwrap_or_default()
}

/// A message's reasoning, if it has any, and its answer.
fn parts(message: &Value, tags: Option<Tags>) -> Option<(&str, &str)> {
    let content = text(message, "content");
    match text(message, REASONING) {
        "" => block(content, tags?).map(|(thought, answer)| (thought.trim(), answer.trim_start())),
        thought => Some((thought, content)),
    }
}

/// How a template leads up to an answer: with `plain`, or with reasoning between the other two.
struct Frame {
    plain: String,
    before: String,
    after: String,
}

impl Frame {
    /// Nothing if the template shows past reasoning by itself, or never shows any.
    fn of(format: &ChatFormat, render: Render) -> Result<Option<Self>, Refusal> {
        let question = json!({"role": "user", "content": QUESTION});
        let mut answer = json!({"role": "assistant", "content": ANSWER, REASONING: THOUGHT});
        let past = [question.clone(), format.reasoning_place().given(answer.clone()), question];
        let plain = render(&past, &[])?.filter(|prompt| !prompt.contains(THOUGHT));
        let Some(plain) = plain.and_then(|it| Some(between(&it, QUESTION, ANSWER)?.to_owned()))
        else {
            return Ok(None);
        };
        (answer["thinking"], answer["reasoning"]) = (THOUGHT.into(), THOUGHT.into());
        let [question, ..] = past;
        // Kimi K2 never shows the reasoning of the first answer.
        let mut messages =
            Vec::from(["user", "assistant"].map(|it| json!({"role": it, "content": "a"})));
        messages.extend([question, format.reasoning_place().given(answer)]);
        let read = |prompt: String| Self::read(&prompt, &plain, format.tags);
        if let Some(frame) = render(&messages, &[])?.and_then(read) {
            return Ok(Some(frame));
        }
        // Some show it only beside calls.
        let (id, function) = ("123456789", json!({"name": FUNCTION, "arguments": {}}));
        messages[3]["tool_calls"] = json!([{"type": "function", "id": id, "function": function}]);
        messages.push(json!({"role": "tool", "content": "a", "tool_call_id": id}));
        let parameters = json!({"type": "object", "properties": {}});
        let function = json!({"name": FUNCTION, "description": "a", "parameters": parameters});
        let tools = [json!({"type": "function", "function": function})];
        Ok(render(&messages, &tools)?.and_then(read))
    }

    fn read(prompt: &str, plain: &str, tags: Option<Tags>) -> Option<Self> {
        let before = between(prompt, QUESTION, THOUGHT)?;
        let outside = tags.and_then(|it| before.rsplit_once(it.start)).map_or(before, |it| it.0);
        let same = outside.chars().zip(plain.chars()).take_while(|(a, b)| a == b);
        let same: usize = same.map(|(it, _)| it.len_utf8()).sum();
        let (before, plain) = (&before[same..], &plain[same..]);
        let after = match between(prompt, THOUGHT, ANSWER) {
            Some(after) if !after.contains(FUNCTION) => after.into(),
            _ => {
                let end = tags?.end;
                [between(prompt, THOUGHT, end)?, end, plain.rsplit(end).next()?].concat()
            }
        };
        Some(Self { plain: plain.into(), before: before.into(), after })
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    let (markup, _) = text.split_once(start)?.1.split_once(end)?;
    (markup.len() <= MAX_MARKUP_BYTES).then_some(markup)
}
