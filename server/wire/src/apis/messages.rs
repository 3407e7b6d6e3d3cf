//! Anthropic's Messages API.

use serde_json::Value;

use super::blocks::Turn;
use super::choice::Choice;
use super::content::Text;
use super::conversation::{Draft, OwnSettings};
use super::format::FlatFormat;
use super::tools::Tools;
use super::unimplemented::{self as refused, ONE_ANSWER, Table};
use crate::read::{Fields, FromFields, Kind, Read, Reading, object};
use crate::request::{ChatMessage, Style};

const DEFAULT_MAX_TOKENS: usize = 4096;
const UNIMPLEMENTED: Table =
    &[("container", &["null"]), ("mcp_servers", &["[]"]), ("top_logprobs", &["0"])];

object! {
    struct Body {
        messages: Vec<Turn>,
        system: Option<Text>,
        stop_sequences: Option<Vec<String>>,
        tools: Tools,
        tool_choice: Option<Choice>,
        output_format: Option<FlatFormat>,
        output_config: Option<OutputConfig>,
    }
}

object! {
    struct Parallelism {
        disable_parallel_tool_use: Option<bool>,
    }
}

object! {
    struct OutputConfig {
        format: Option<FlatFormat>,
        effort: Option<String>,
    }
}

pub fn schemas() -> [Value; 2] {
    let mut body = Body::schema();
    let choice = &mut body["properties"]["tool_choice"]["anyOf"][1]["properties"];
    choice["disable_parallel_tool_use"] = bool::schema();
    [body, refused::schema(UNIMPLEMENTED)]
}

pub fn read(fields: &Fields) -> Reading<Draft> {
    refused::check(ONE_ANSWER, fields)?;
    refused::check(UNIMPLEMENTED, fields)?;
    let body = Body::from_fields(fields)?;
    let system = body.system.map(|text| text.0.all().into_message("system"));
    let count = 1 + body.messages.iter().map(|turn| turn.messages.len()).sum::<usize>();
    fields.tally.charge(count * size_of::<ChatMessage>())?;
    let mut messages = Vec::with_capacity(count);
    messages.extend(system.filter(|system| !system.is_blank()));
    messages.extend(body.messages.into_iter().flat_map(|turn| turn.messages));

    let (format, effort) = body.output_config.map_or((None, None), |it| (it.format, it.effort));
    let format = format.map(|format| (format, "output_config.format"));
    let format = format.or(body.output_format.map(|format| (format, "output_format")));
    let schema = format.map(|(format, field)| format.into_schema().map_err(|it| it.within(field)));
    let choice = fields.get("tool_choice").filter(|choice| choice.kind() == Kind::Object);
    let choice =
        choice.map(Parallelism::read).transpose().map_err(|it| it.within("tool_choice"))?;
    Ok(Draft {
        messages,
        toolbox: body.tools.schemas_optional().named()?,
        tool_choice: body.tool_choice,
        parallel_tool_calls: choice.and_then(|it| Some(!it.disable_parallel_tool_use?)),
        reasoning_effort: effort,
        settings: OwnSettings {
            schema: schema.transpose()?.map(Ok),
            stop: body.stop_sequences,
            default_limit: Some(DEFAULT_MAX_TOKENS),
            ..OwnSettings::default()
        },
        style: Some(Style::Messages),
        ..Draft::default()
    })
}
