//! What the three conversation APIs share: some fields, and the rules that a conversation must keep.

use std::collections::HashSet;

use penstock_policy::Budget;
use serde_json::{Value, json};

use super::format::{self, AskedSchema, ResponseFormat};
use super::generation::{self, FormatName};
use super::parts::ASSISTANT;
use crate::read::{
    Deferred, FieldError, Fields, FromFields, Json, Kind, Object, Read, Reading, any_of, excerpt,
    insert, object, refuse,
};
use crate::request::{
    ChatMessage, ChatRequest, Generation, Input, Request, Sampling, Style, TokenLimit, Tool,
    ToolChoice, Work,
};

const MAX_TOOLS: usize = 1024;
const ENABLE_THINKING: &str = "enable_thinking";

object! {
    pub struct ChatOptions {
        add_generation_prompt: Option<bool>,
        continue_final_message: Continued,
        /// Variables for the chat template.
        chat_template_kwargs: Option<Object>,
        reasoning_effort: Option<String>,
        reasoning_format: Option<FormatName>,
        parallel_tool_calls: Option<bool>,
        parse_tool_calls: Option<bool>,
        response_format: Option<Deferred<ResponseFormat>>,
    }
}

/// What `continue_final_message` names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Continued {
    Nothing,
    /// Whichever part the message ends with.
    Message,
    Content,
    Reasoning,
}

/// What one API's own fields say. Where they are silent, [`ChatOptions`] and the sampler's apply.
#[derive(Default)]
pub struct Draft {
    pub messages: Vec<ChatMessage>,
    pub tools: Vec<Tool>,
    pub tool_choice: Option<ToolChoice>,
    pub parallel_tool_calls: Option<bool>,
    pub enable_thinking: Option<bool>,
    pub reasoning_effort: Option<String>,
    pub settings: OwnSettings,
    /// Absent for the chat API, whose style has to wait for `continue_final_message`.
    pub style: Option<Style>,
    pub echoes_prefill: bool,
}

/// Settings that an API spells in its own way.
#[derive(Default)]
pub struct OwnSettings {
    pub schema: Option<AskedSchema>,
    pub stop: Option<Vec<String>>,
    /// The alternatives to list beside the log-probability of each token.
    pub logprobs: Option<usize>,
    pub reasoning_budget: Option<usize>,
    pub limit: Option<usize>,
    pub default_limit: Option<usize>,
}

pub struct Conversation {
    pub chat: ChatRequest,
    settings: OwnSettings,
    style: Style,
}

impl Conversation {
    pub fn new(draft: Draft, fields: &Fields, prefills: bool) -> Reading<Self> {
        let Draft { mut messages, tools, mut settings, .. } = draft;
        let options = ChatOptions::from_fields(fields)?;
        // OpenAI's newer name for it, which templates do not know.
        for message in messages.iter_mut().filter(|message| message.role == "developer") {
            "system".clone_into(&mut message.role);
        }
        let continued = options.continue_final_message;
        let add_generation_prompt = options.add_generation_prompt.unwrap_or(true);
        let prefill = take_prefill(&mut messages, continued, prefills, add_generation_prompt)?;
        let tool_choice = draft.tool_choice.unwrap_or(ToolChoice::Auto);
        check_tools(&tools, &tool_choice)?;

        let mut variables = options.chat_template_kwargs.unwrap_or_default();
        let mut set = |name, value: Value| insert(fields.tally, &mut variables, name, value);
        draft.enable_thinking.map(|enabled| set(ENABLE_THINKING, enabled.into())).transpose()?;
        match draft.reasoning_effort.or(options.reasoning_effort) {
            Some(effort) if effort == "none" => set(ENABLE_THINKING, false.into())?,
            Some(effort) => set("reasoning_effort", effort.into())?,
            None => {}
        }
        if variables.get(ENABLE_THINKING).is_some_and(|it| !it.is_boolean() && !it.is_null()) {
            return refuse("chat_template_kwargs.enable_thinking", "must be a boolean");
        }
        settings.schema = settings.schema.or(options.response_format.map(format::asked_by));
        let hides_prefill = !draft.echoes_prefill && continued != Continued::Nothing;
        let chat = ChatRequest {
            messages,
            add_generation_prompt: add_generation_prompt || prefill.is_some(),
            prefill,
            continues_content: continued == Continued::Content,
            template_arguments: variables,
            tools,
            tool_choice,
            parallel_tool_calls: draft.parallel_tool_calls.or(options.parallel_tool_calls),
            parse_tool_calls: options.parse_tool_calls.unwrap_or(true),
            reasoning_format: options.reasoning_format.map(|format| format.0),
            time: 0,
            bytes: 0,
        };
        Ok(Self {
            chat,
            settings,
            style: draft.style.unwrap_or(Style::Chat { hides_prefill, uses_functions: false }),
        })
    }

    pub fn request(self, fields: &Fields) -> Reading<Request> {
        let Self { chat, settings, style } = self;
        let (mut options, _) = generation::read(fields, settings.default_limit)?;
        options.limit = settings.limit.map_or(options.limit, TokenLimit::AtMost);
        options.scores = super::scores::of_prompt(fields, options.stream)?;

        let mut sampling = Sampling::read(fields, |name| name != "logprobs")?;
        let may_call = chat.tools.iter().any(|tool| chat.tool_choice.allows(&tool.name));
        if may_call && sampling.layer.grammar.is_some() {
            sampling.refuse("grammar", FieldError::new("tools", "cannot be combined with grammar"));
        }
        if let Some(schema) = settings.schema {
            format::apply(schema, &mut sampling, chat.bytes, fields.tally)?;
        }
        if let Some(mut stop) = settings.stop.filter(|stop| !stop.is_empty()) {
            stop.retain(|text| !text.is_empty());
            sampling.layer.stop = Some(stop);
        }
        let layer = &mut sampling.layer;
        options.scores.logprobs = settings.logprobs;
        layer.n_probs = settings.logprobs.map(|count| count.max(1)).or(layer.n_probs);
        if let budget @ Some(_) = settings.reasoning_budget {
            layer.reasoning_budget_tokens = Some(Budget(budget));
        }
        let generation = Generation { input: Input::Conversation(chat.into()), options, style };
        Ok(Request { sampling, work: Work::Generate(generation.into()) })
    }
}

fn take_prefill(
    messages: &mut Vec<ChatMessage>,
    continued: Continued,
    prefills: bool,
    add_generation_prompt: bool,
) -> Reading<Option<ChatMessage>> {
    let is_asked = continued != Continued::Nothing;
    let mut prefill = messages.pop_if(|last| {
        (prefills || is_asked) && last.role == ASSISTANT && last.tool_calls.is_empty()
    });
    if prefill.is_some() && messages.last().is_some_and(|last| last.role == ASSISTANT) {
        return refuse("messages", "may end with one assistant message, not two");
    }
    if is_asked && (add_generation_prompt || prefill.is_none()) {
        let problem = "needs a final assistant message, and add_generation_prompt set to false";
        return refuse("continue_final_message", problem);
    }
    if let (Some(last), Continued::Reasoning) = (&mut prefill, continued) {
        last.content.clear();
    }
    Ok(prefill)
}

fn check_tools(tools: &[Tool], choice: &ToolChoice) -> Reading<()> {
    if tools.len() > MAX_TOOLS {
        return refuse("tools", format!("may have {MAX_TOOLS} entries at most"));
    }
    let mut names = HashSet::new();
    if let Some(Tool { name, .. }) = tools.iter().find(|tool| !names.insert(&tool.name)) {
        return refuse("tools", format!("has two functions named {name:?}"));
    }
    match choice {
        ToolChoice::Required if tools.is_empty() => {
            refuse("tool_choice", "asks for a call, but there are no tools")
        }
        ToolChoice::Named(name) if !names.contains(name) => refuse(
            "tool_choice",
            format!("names {:?}, which is not among the tools", excerpt(name)),
        ),
        _ => Ok(()),
    }
}

impl Read for Continued {
    fn read(json: Json) -> Reading<Self> {
        match (json.kind(), json.text) {
            (Kind::Boolean, "true") => Ok(Self::Message),
            (Kind::Boolean, _) => Ok(Self::Nothing),
            (Kind::String, _) if json.string()? == "content" => Ok(Self::Content),
            (Kind::String, _) if json.string()? == "reasoning_content" => Ok(Self::Reasoning),
            _ => refuse("", r#"must be a boolean, "content" or "reasoning_content""#),
        }
    }

    fn schema() -> Value {
        any_of([bool::schema(), json!({"enum": ["content", "reasoning_content"]})])
    }

    fn absent() -> Option<Self> {
        Some(Self::Nothing)
    }
}
