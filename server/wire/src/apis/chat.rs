//! `OpenAI`'s chat completions.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::blocks::Turn;
use super::choice::Choice;
use super::content::{Output, Text};
use super::conversation::{Draft, OwnSettings};
use super::lines::Lines;
use super::parts::{ASSISTANT, Arguments, add_line, add_reasoning};
use super::prose::write_reasoning;
use super::tools::{CUSTOM_INPUT, Tools};
use super::unimplemented::{self as refused, Table};
use crate::read::{
    AtLeast, Fields, FromFields, Ignored, Json, Kind, Read, Reading, any_of, insert, list_of,
    object, refuse,
};
use crate::request::{ChatMessage, EarlierCall};

const DEFAULT_TOP_LOGPROBS: usize = 20;
/// Clients keep earlier reasoning under one or several of these. The first that has text counts.
const REASONING: [&str; 6] = [
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "thinking",
    "thinking_blocks",
    "reasoning_details",
];
const READ: [&str; 6] =
    ["role", "tool_call_id", "content", "tool_calls", "function_call", "refusal"];
const HOSTED: Table = &[
    ("audio", &["null"]),
    ("include", &["[]"]),
    ("modalities", &[r#"["text"]"#]),
    ("store", &["false"]),
];
/// Ollama's place for pictures. Unread, they would be lost without a word.
const OF_USER: Table = &[("images", &["[]"])];

object! {
    struct Body {
        messages: Messages,
        tools: Tools,
        tool_choice as "tool_choice" | "function_call": Option<Choice>,
        /// The older form of `tools`. A call then comes as `function_call`.
        functions: Tools,
        logprobs: bool,
        top_logprobs: Option<AtLeast<0>>,
        /// Repeat a continued message in the stream.
        echo: bool,
    }
}

object! {
    #[expect(dead_code, reason = "the reasoning is read with the message's other fields")]
    struct Message {
        /// Such as system, user, assistant or tool.
        role: String,
        tool_calls: Option<Vec<Call>>,
        function_call: Option<Called>,
        refusal: Option<String>,
        reasoning_content: Ignored,
        tool_call_id: Option<CallId>,
    }
}

object! {
    struct Call {
        id: Option<CallId>,
        called as "function" | "custom": Called,
    }
}

object! {
    struct Called {
        name: Option<String>,
        arguments: Arguments,
        input: Option<String>,
    }
}

/// Some clients number their calls.
struct CallId(String);

pub struct Messages(Vec<ChatMessage>);

pub fn schemas() -> [Value; 2] {
    [Body::schema(), refused::schema(HOSTED)]
}

pub fn read(fields: &Fields) -> Reading<Draft> {
    refused::check(HOSTED, fields)?;
    let body = Body::from_fields(fields)?;
    if body.top_logprobs.is_some() && !body.logprobs {
        return refuse("top_logprobs", "needs logprobs set to true");
    }
    let alternatives = body.top_logprobs.and_then(AtLeast::count).unwrap_or(DEFAULT_TOP_LOGPROBS);
    let uses_functions = body.tools.is_empty() && !body.functions.is_empty();
    Ok(Draft {
        messages: body.messages.0,
        toolbox: body.tools.join(body.functions).only_functions().named()?,
        tool_choice: body.tool_choice,
        // The older form has a place for one call.
        parallel_tool_calls: uses_functions.then_some(false),
        settings: OwnSettings {
            logprobs: body.logprobs.then_some(alternatives),
            ..OwnSettings::default()
        },
        echoes_prefill: body.echo,
        uses_functions,
        ..Draft::default()
    })
}

impl Called {
    fn into_call(self, json: Json, id: Option<String>) -> Reading<EarlierCall> {
        let input = self.input.map(|text| Arguments::of_text(json, CUSTOM_INPUT, &text));
        let arguments = input.transpose()?.unwrap_or(self.arguments);
        Ok(arguments.of_call(id.unwrap_or_default(), self.name.unwrap_or_default()))
    }
}

impl Messages {
    fn add(&mut self, json: Json) -> Reading<()> {
        let fields = json.fields()?;
        let Message { role, tool_calls, function_call, refusal, tool_call_id, .. } =
            Message::from_fields(&fields)?;
        if role == "user" {
            refused::check(OF_USER, &fields)?;
        }
        if ["tool", "function"].contains(&&*role) {
            let Output(text) = Output::field(&fields, &["content"])?;
            json.push(&mut self.0, text.into_message("tool"))?;
        } else if role != ASSISTANT && fields.entry("content").is_none() {
            return refuse("content", "is required");
        } else {
            // Some clients replay what they had from Anthropic's API as it came.
            for message in Turn::of(&role, fields.get("content"), json)?.messages {
                json.push(&mut self.0, message)?;
            }
        }
        let has_calls = tool_calls.as_ref().is_some_and(|calls| !calls.is_empty());
        if has_calls && self.0.last().is_some_and(|last| last.role != role) {
            json.push(&mut self.0, ChatMessage::new(&role, String::new()))?;
        }
        let message = self.0.last_mut().expect("one was added");
        if let Some(refusal) = refusal {
            json.tally.charge(2 * json.text.len())?;
            add_line(&mut message.content, &refusal);
        }
        let calls = tool_calls.unwrap_or_default();
        json.tally.make_room(64 * calls.len())?;
        let ids: HashSet<_> = calls.iter().filter_map(|call| Some(&*call.id.as_ref()?.0)).collect();
        message.tool_calls.retain(|as_block| !ids.contains(&*as_block.id));
        drop(ids);
        let older =
            function_call.filter(|called| called.name.is_some()).map(|called| (None, called));
        for (id, called) in
            calls.into_iter().map(|call| (call.id.map(|id| id.0), call.called)).chain(older)
        {
            json.push(&mut message.tool_calls, called.into_call(json, id)?)?;
        }
        for (key, value) in fields.iter() {
            if value.kind() != Kind::Null && !READ.contains(&key) && !REASONING.contains(&key) {
                insert(json.tally, &mut message.rest, key, value.opaque()?)?;
            }
        }
        if let Some(CallId(id)) = tool_call_id {
            insert(json.tally, &mut message.rest, "tool_call_id", id.into())?;
        }
        if let Some(lines) = reasoning(&fields)? {
            message.rest.shift_remove("reasoning_content");
            add_reasoning(json.tally, message, lines.finish())?;
        }
        Ok(())
    }
}

impl Read for CallId {
    fn read(json: Json) -> Reading<Self> {
        if json.kind() != Kind::Number {
            return String::read(json).map(Self);
        }
        json.tally.charge(json.text.len())?;
        Ok(Self(json.text.into()))
    }

    fn schema() -> Value {
        String::schema()
    }
}

impl Read for Messages {
    fn read(json: Json) -> Reading<Self> {
        let mut messages = Self(Vec::new());
        json.each(|message| messages.add(message)).map(|()| messages)
    }

    fn schema() -> Value {
        let mut schema = Message::schema();
        schema["properties"]["content"] = any_of([Text::schema(), json!({"type": "null"})]);
        list_of(schema)
    }
}

fn reasoning(fields: &Fields) -> Reading<Option<Lines>> {
    for given in REASONING.iter().filter_map(|name| fields.get(name)) {
        let mut lines = Lines::default();
        given.tally.charge(2 * given.text.len())?;
        write_reasoning(&given.opaque()?, &mut lines);
        if !lines.is_empty() {
            return Ok(Some(lines));
        }
    }
    Ok(None)
}
