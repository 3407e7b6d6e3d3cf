//! What the three conversation APIs share: some fields, and the rules that a conversation must keep.

use penstock_policy::Budget;
use serde_json::{Value, json};

use super::choice::{self, Choice};
use super::format::{self, AskedSchema, ResponseFormat};
use super::generation::{self, FormatName};
use super::prefill::{self, Continued};
use super::thinking::ThinkingOptions;
use super::tools::Toolbox;
use super::unimplemented::{self as refused, Table};
use crate::read::{
    Deferred, FieldError, Fields, FromFields, Object, Read, Reading, insert, object, refuse,
};
use crate::request::{
    ChatMessage, ChatRequest, Generation, Input, Request, Sampling, Style, TokenLimit, Work,
};
use crate::stamp::around_stamps;

const SYSTEM: &str = "system";
const UNIMPLEMENTED: Table =
    &[("chat_template", &["null"]), ("include_reasoning", &["true"]), ("moderation", &["null"])];
/// They tell a hosted service how to file, bill, cache or speed up a request, or offer its own search.
const FOR_HOSTS: [&str; 11] = [
    "cache_control",
    "client_metadata",
    "metadata",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "user",
    "web_search_options",
];
const ENABLE_THINKING: &str = "enable_thinking";

object! {
    struct ChatOptions {
        add_generation_prompt: Option<bool>,
        continue_final_message: Continued,
        /// Variables for the chat template.
        chat_template_kwargs: Option<Object>,
        /// For a template that grounds its answer in them.
        documents: Option<Vec<Value>>,
        /// Passed to the template.
        verbosity: Option<String>,
        reasoning_format: Option<FormatName>,
        parallel_tool_calls: Option<bool>,
        parse_tool_calls: Option<bool>,
        response_format: Option<Deferred<ResponseFormat>>,
    }
}

/// What one API's own fields say. Where they are silent, [`ChatOptions`] and the sampler's apply.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they mirror independent request fields")]
pub struct Draft {
    pub messages: Vec<ChatMessage>,
    pub toolbox: Toolbox,
    pub tool_choice: Option<Choice>,
    pub parallel_tool_calls: Option<bool>,
    pub verbosity: Option<String>,
    pub truncates: bool,
    /// Whether a final assistant message says itself that it is over.
    pub is_finished: bool,
    pub reasoning_effort: Option<String>,
    pub settings: OwnSettings,
    /// Absent for the chat API, whose style has to wait for `continue_final_message`.
    pub style: Option<Style>,
    pub echoes_prefill: bool,
    pub uses_functions: bool,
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

pub fn schemas() -> [Value; 4] {
    let accepted = FOR_HOSTS.map(|name| (name, json!({"description": "Has no effect."})));
    let labels = json!({"properties": Value::from_iter(accepted)});
    [ChatOptions::schema(), ThinkingOptions::schema(), labels, refused::schema(UNIMPLEMENTED)]
}

impl Conversation {
    /// Of the JSON that is kept for a stored response, which has the pictures' data too.
    pub fn stored_bytes(&self) -> usize {
        if let Style::Responses(options) = &self.style { options.item_bytes() } else { 0 }
    }

    pub fn new(draft: Draft, fields: &Fields, prefills: bool) -> Reading<Self> {
        let Draft { mut messages, toolbox, mut settings, mut style, uses_functions, .. } = draft;
        refused::check(UNIMPLEMENTED, fields)?;
        let options = ChatOptions::from_fields(fields)?;
        tidy_instructions(&mut messages, fields)?;
        let continued = options.continue_final_message;
        let add_generation_prompt = options.add_generation_prompt.unwrap_or(true);
        let tool_choice = choice::resolve(&toolbox, draft.tool_choice)?;
        let own = settings.schema.take().filter(|schema| !matches!(schema, Ok(None)));
        settings.schema = own.or(options.response_format.map(format::asked_by));
        // Agents send their own last answer along when they ask for a call or a schema.
        let wants_json = matches!(settings.schema, Some(Ok(Some(_))))
            || ["json_schema", "guided_json"].iter().any(|name| fields.get(name).is_some());
        let said = messages.last().map_or("", |last| &last.content);
        let is_finished = !said.is_empty()
            && (tool_choice.demands_a_call() || wants_json && !prefill::may_begin_json(said));
        let prefills = prefills && !is_finished && !draft.is_finished;
        let prefill =
            prefill::take(&mut messages, continued, prefills, add_generation_prompt, fields)?;
        if let (Some(Style::Responses(options)), Some(_)) = (&mut style, &prefill) {
            options.continue_last_answer();
        }

        let thinking = ThinkingOptions::from_fields(fields)?.asked(draft.reasoning_effort);
        settings.reasoning_budget = thinking.budget;
        let mut variables = options.chat_template_kwargs.unwrap_or_default();
        for (name, value) in [
            (ENABLE_THINKING, thinking.is_enabled.map(Value::from)),
            ("reasoning_effort", thinking.effort.map(Value::from)),
            ("verbosity", draft.verbosity.or(options.verbosity).map(Value::from)),
            ("documents", options.documents.map(Value::from)),
        ] {
            value.map(|value| insert(fields.tally, &mut variables, name, value)).transpose()?;
        }
        if variables.get(ENABLE_THINKING).is_some_and(|it| !it.is_boolean() && !it.is_null()) {
            return refuse("chat_template_kwargs.enable_thinking", "must be a boolean");
        }
        let hides_prefill = !draft.echoes_prefill && continued != Continued::Nothing;
        let chat = ChatRequest {
            messages,
            add_generation_prompt: add_generation_prompt || prefill.is_some(),
            prefill,
            continues_content: continued == Continued::Content,
            template_arguments: variables,
            tools: toolbox.tools,
            truncates: draft.truncates,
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
            style: style.unwrap_or(Style::Chat { hides_prefill, uses_functions }),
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
        Ok(Request { sampling, work: Work::Generate(generation.into()), pictures: Vec::new() })
    }
}

/// Gives them the role that templates know, and takes billing stamps out of them.
fn tidy_instructions(messages: &mut Vec<ChatMessage>, fields: &Fields) -> Reading<()> {
    let lengths = messages.iter().map(|message| message.content.len());
    fields.tally.make_room(2 * lengths.max().unwrap_or(0))?;
    messages.retain_mut(|message| {
        if message.role == "developer" {
            SYSTEM.clone_into(&mut message.role);
        }
        if message.role != SYSTEM || around_stamps(&message.content).nth(1).is_none() {
            return true;
        }
        let (text, mut start) = (std::mem::take(&mut message.content), 0);
        for boundary in &mut message.boundaries {
            message.content.extend(around_stamps(&text[start..boundary.offset]));
            start = std::mem::replace(&mut boundary.offset, message.content.len());
        }
        message.content.extend(around_stamps(&text[start..]));
        !message.is_blank()
    });
    Ok(())
}
