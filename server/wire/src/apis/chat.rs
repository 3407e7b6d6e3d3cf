//! `OpenAI`'s chat completions.

use serde_json::{Value, json};

use super::conversation::{Draft, OwnSettings};
use super::parts::{
    Arguments, ChoiceWord, FunctionKind, Parameters, PlainKind, Text, ToolName, tool,
};
use crate::read::{
    AtLeast, Either, Fields, FromFields, Ignored, Json, Kind, Read, Reading, any_of, insert,
    object, refuse,
};
use crate::request::{ChatMessage, ToolChoice};

const DEFAULT_TOP_LOGPROBS: usize = 20;

object! {
    pub struct Body {
        messages: Vec<ChatMessage>,
        tools: Option<Vec<Tagged<Function>>>,
        tool_choice: Option<Either<ChoiceWord, Tagged<Named>>>,
        logprobs: bool,
        top_logprobs: Option<AtLeast<0>>,
        /// Repeat a continued message in the stream.
        echo: bool,
    }
}

object! {
    #[expect(dead_code, reason = "the last two are kept with the message's other fields")]
    struct Message {
        /// Such as system, user, assistant or tool.
        role: String,
        tool_calls: Option<Vec<Tagged<Called>>>,
        content: Option<Text<PlainKind>>,
        reasoning_content: Option<String>,
        tool_call_id: Ignored,
    }
}

object! {
    #[expect(dead_code, reason = "the type is only checked")]
    pub struct Tagged<T> {
        kind as "type": Option<FunctionKind>,
        id: Option<String>,
        function: T,
    }
}

object! {
    pub struct Function {
        name: ToolName,
        description: Option<String>,
        parameters: Option<Parameters>,
        strict: bool,
    }
}

object! {
    pub struct Named {
        name: String,
    }
}

object! {
    struct Called {
        name: String,
        arguments: Arguments,
    }
}

pub fn read(fields: &Fields) -> Reading<Draft> {
    let body = Body::from_fields(fields)?;
    if body.top_logprobs.is_some() && !body.logprobs {
        return refuse("top_logprobs", "needs logprobs set to true");
    }
    let alternatives = body.top_logprobs.and_then(AtLeast::count).unwrap_or(DEFAULT_TOP_LOGPROBS);
    let functions = body.tools.unwrap_or_default().into_iter().map(|tool| tool.function);
    Ok(Draft {
        messages: body.messages,
        tools: functions
            .map(|it| tool(it.name, it.description, it.parameters, it.strict))
            .collect(),
        tool_choice: body.tool_choice.map(|choice| match choice {
            Either::Short(word) => word.into(),
            Either::Long(tagged) => ToolChoice::Named(tagged.function.name),
        }),
        settings: OwnSettings {
            logprobs: body.logprobs.then_some(alternatives),
            ..OwnSettings::default()
        },
        echoes_prefill: body.echo,
        ..Draft::default()
    })
}

impl Read for ChatMessage {
    fn read(json: Json) -> Reading<Self> {
        let fields = json.fields()?;
        let Message { role, content, tool_calls, .. } = Message::from_fields(&fields)?;
        let mut message = Self { role, ..Self::new("", Text::or_empty(content)) };
        for Tagged { id, function: Called { name, arguments }, .. } in
            tool_calls.unwrap_or_default()
        {
            let call = arguments.of_call(id.unwrap_or_default(), name);
            json.push(&mut message.tool_calls, call)?;
        }
        if message.tool_calls.is_empty() && fields.entry("content").is_none() {
            return refuse("content", "is required");
        }
        for (key, value) in fields.iter() {
            if value.kind() != Kind::Null && !["role", "content", "tool_calls"].contains(&key) {
                insert(json.tally, &mut message.rest, key, value.opaque()?)?;
            }
        }
        Ok(message)
    }

    fn schema() -> Value {
        let mut schema = Message::schema();
        let content = &mut schema["properties"]["content"];
        *content = any_of([content.take(), json!({"type": "null"})]);
        schema
    }
}
