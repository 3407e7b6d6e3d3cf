//! One answer's prompt, sampler fields and parser.

use penstock_model::{Chat, TemplateError};
use penstock_wire::{
    ChatMessage, ChatRequest, FieldError, Fields, Object, ReasoningFormat, ToolChoice,
};
use serde_json::{Value, json};

use crate::grammar::{self, Calls, Preamble};
use crate::{ChatFormat, Parser, history, schema};

const ENABLE_THINKING: &str = "enable_thinking";
/// Of the schemas of all parameters, in a syntax that has tags for them.
const MAX_TAGGED_BYTES: usize = 4 << 20;
/// The variables by which templates keep earlier reasoning, each with the value that keeps it.
const PRESERVE_REASONING: [(&str, bool); 4] = [
    ("preserve_thinking", true),
    ("clear_thinking", false),
    ("truncate_history_thinking", false),
    ("drop_thinking", false),
];

/// What applies where a chat request is silent.
#[derive(Debug, Clone)]
pub struct ChatDefaults {
    /// Variables for the template. A request's are laid over them.
    pub template_arguments: Object,
    pub reasoning_format: ReasoningFormat,
    pub reasoning_budget: Option<usize>,
    pub reasoning_budget_message: String,
    /// Whether a final assistant message is continued.
    pub prefill_assistant: bool,
    /// Whether reasoning and calls may be taken out of an answer's text.
    pub parses_output: bool,
}

impl Default for ChatDefaults {
    fn default() -> Self {
        Self {
            template_arguments: Object::new(),
            reasoning_format: ReasoningFormat::Deepseek,
            reasoning_budget: None,
            reasoning_budget_message: String::new(),
            prefill_assistant: true,
            parses_output: true,
        }
    }
}

/// Why a request cannot have its turn.
#[derive(Debug)]
pub enum TurnError {
    Template(TemplateError),
    Field(FieldError),
}

/// The assistant's next turn in a conversation.
pub struct Turn<'a> {
    format: &'a ChatFormat,
    defaults: &'a ChatDefaults,
    request: &'a ChatRequest,
    prompt: String,
    /// The end of the prompt that is already part of the answer.
    lead: String,
    may_think: bool,
    is_locked: bool,
}

impl<'a> Turn<'a> {
    /// With `answer_is_locked`, a grammar that the caller cannot change must hold the whole answer. So
    /// there is no reasoning and no call, and a prefill is left out.
    pub fn new(
        format: &'a ChatFormat,
        defaults: &'a ChatDefaults,
        request: &'a ChatRequest,
        answer_is_locked: bool,
    ) -> Result<Self, TurnError> {
        let mut variables = defaults.template_arguments.clone();
        variables.extend(request.template_arguments.clone());
        if format.tags.is_some() && answer_is_locked {
            variables.insert(ENABLE_THINKING.into(), false.into());
        } else if format.tags.is_some() {
            variables.entry(ENABLE_THINKING).or_insert(true.into());
        }
        if let Some(preserve) = variables.get("preserve_reasoning").and_then(Value::as_bool) {
            for (name, preserving) in PRESERVE_REASONING {
                variables.insert(name.into(), (preserving == preserve).into());
            }
        }
        let may_think = variables.get(ENABLE_THINKING).is_none_or(|enabled| enabled != false);
        let offers_tools = !answer_is_locked && request.tool_choice != ToolChoice::None;
        let prompt =
            render(format, request, &variables, offers_tools).map_err(TurnError::Template)?;
        let (lead, is_locked) = (String::new(), answer_is_locked);
        let mut turn = Self { format, defaults, request, prompt, lead, may_think, is_locked };
        let tagged = turn.calls().filter(|calls| calls.syntax.has_tags);
        if tagged.is_some_and(|calls| !schema::fit(&calls.tools, MAX_TAGGED_BYTES)) {
            let problem = format!(
                "their parameters may take {} MiB, each counted with all that it refers to",
                MAX_TAGGED_BYTES >> 20
            );
            return Err(TurnError::Field(FieldError::new("tools", problem)));
        }
        turn.begin_answer();
        Ok(turn)
    }

    pub fn prompt(&self) -> &str {
        &self.prompt
    }

    /// A parser that has been given the part of the answer that the prompt holds.
    pub fn parser(&self) -> Parser {
        let calls =
            self.calls().filter(|_| self.request.parse_tool_calls && self.defaults.parses_output);
        let tools = calls.map(|calls| calls.tools).unwrap_or_default();
        let keeps_thoughts = self.reasoning_format() == ReasoningFormat::None;
        let tags = self.format.tags.filter(|_| !self.is_locked);
        Parser::new(self.format.syntax(), &tools, tags, keeps_thoughts, &self.lead)
    }

    /// Adds the sampler fields that the turn needs to a request's. `default_schema` is the one that
    /// applies if the request sets no constraint. If a grammar was written, the result is the
    /// request field that it came from.
    pub fn steer(&self, body: &mut Object, default_schema: Option<&Value>) -> Option<&'static str> {
        body.insert("reasoning_format".into(), self.reasoning_format().name().into());
        body.insert("generation_prompt".into(), self.lead.clone().into());
        self.set_budget(body);
        let (calls, fields) = (self.calls(), Fields(body));
        let asked_schema = fields.get("json_schema").filter(|schema| schema.is_object());
        let has_grammar = fields.get("grammar").is_some_and(|grammar| grammar != "");
        let schema = asked_schema.or(default_schema.filter(|_| !has_grammar)).cloned();

        let preamble = self.preamble();
        let (grammar, trigger) = match (&calls, &schema) {
            (None, None) => return None,
            (None, Some(_)) if has_grammar || matches!(preamble, Preamble::Nothing) => return None,
            (Some(calls), _) if self.request.tool_choice.demands_a_call() => {
                (grammar::write(preamble, Some(calls), None), None)
            }
            (Some(calls), None) => {
                (grammar::write(Preamble::Nothing, Some(calls), None), Some(calls.trigger()))
            }
            (_, Some(schema)) => (grammar::write(preamble, calls.as_ref(), Some(schema)), None),
        };
        body.remove("json_schema");
        body.insert("grammar".into(), grammar.into());
        body.insert("grammar_lazy".into(), trigger.is_some().into());
        let triggers = trigger.map(|pattern| json!({"type": 2, "value": pattern}));
        body.insert("grammar_triggers".into(), triggers.into_iter().collect());
        preserve(body, calls.as_ref().map_or(&[], |calls| calls.syntax.markers));
        Some(if calls.is_some() { "tools" } else { "json_schema" })
    }

    fn set_budget(&self, body: &mut Object) {
        let Some(tags) = self.format.tags else { return };
        let defaults = [
            (
                &["reasoning_budget_tokens", "thinking_budget_tokens"][..],
                json!(self.defaults.reasoning_budget),
            ),
            (&["reasoning_budget_message"], json!(self.defaults.reasoning_budget_message)),
            (&["reasoning_budget_start_tag"], json!(tags.start)),
            (&["reasoning_budget_end_tags", "reasoning_budget_end_tag"], json!(tags.end)),
        ];
        for (names, value) in defaults {
            if names.iter().all(|name| Fields(body).get(name).is_none()) {
                body.insert(names[0].into(), value);
            }
        }
        preserve(body, &[tags.start, tags.end]);
    }

    pub fn reasoning_format(&self) -> ReasoningFormat {
        let asked = self.request.reasoning_format.unwrap_or(self.defaults.reasoning_format);
        if self.defaults.parses_output { asked } else { ReasoningFormat::None }
    }

    fn calls(&self) -> Option<Calls<'a>> {
        let ChatRequest { tools, tool_choice, parallel_tool_calls, .. } = self.request;
        let tools: Vec<_> = tools.iter().filter(|tool| tool_choice.allows(&tool.name)).collect();
        // A model that was never trained on calls does not know when to stop making them.
        let parallel = parallel_tool_calls.unwrap_or(self.format.native.is_some())
            && !matches!(tool_choice, ToolChoice::Named(_));
        (!tools.is_empty() && !self.is_locked).then(|| Calls {
            syntax: self.format.syntax(),
            tools,
            parallel,
        })
    }

    fn preamble(&self) -> Preamble {
        match self.format.tags {
            Some(tags) if self.lead.is_empty() && self.may_think => Preamble::OptionalBlock(tags),
            Some(tags)
                if self.lead.trim_start().starts_with(tags.start)
                    && !self.lead.contains(tags.end) =>
            {
                Preamble::RestOfBlock(tags)
            }
            _ => Preamble::Nothing,
        }
    }

    /// Appends the prefill, and closes a block that the template opened if the answer is past it.
    fn begin_answer(&mut self) {
        let prefill = self.request.prefill.as_ref().filter(|_| !self.is_locked);
        let content = prefill.map_or("", |message| &message.content);
        let thought = prefill.map_or("", ChatMessage::reasoning);
        let mut start = self.prompt.len();
        if let Some(tags) = self.format.tags.filter(|_| self.request.add_generation_prompt) {
            let opened = self.prompt.trim_end().strip_suffix(tags.start).map(str::len);
            start = opened.unwrap_or(start);
            if content.starts_with(tags.start) {
                self.prompt.truncate(start);
            } else if opened.is_some() || !thought.is_empty() {
                if opened.is_none() {
                    self.prompt.extend([tags.start, "\n"]);
                }
                self.prompt.push_str(thought);
                if !(self.may_think && content.is_empty()) || self.request.continues_content {
                    self.prompt.extend(["\n", tags.end, "\n\n"]);
                }
            }
        }
        self.prompt.push_str(content);
        if !self.is_locked {
            self.lead = self.prompt[start..].to_owned();
        }
    }
}

fn render(
    format: &ChatFormat,
    request: &ChatRequest,
    variables: &Object,
    offers_tools: bool,
) -> Result<String, TemplateError> {
    let ChatRequest { messages, tools, .. } = request;
    let merged = (!format.has_system_role).then(|| history::without_system_role(messages));
    let messages = merged.as_ref().unwrap_or(messages);
    // A model with a second template for tools may show no calls in its first.
    let applies = !tools.is_empty() || format.template.tool_use_source().is_none();
    let (mut messages, tools) = if let Some(native) = format.native.filter(|_| applies) {
        (history::native(messages, native.takes_objects), tools.iter().map(history::tool).collect())
    } else {
        let offered = if offers_tools { &tools[..] } else { &[] };
        (history::as_text(messages, offered, format.has_system_role), Vec::new())
    };
    if format.takes_thinking_parts {
        messages = messages.into_iter().map(history::with_thinking_part).collect();
    }
    let mut chat = Chat::new(&messages);
    chat.tools = &tools;
    chat.add_generation_prompt = request.add_generation_prompt;
    chat.variables = Some(variables);
    format.template.render(&chat)
}

/// Lets `markers` appear in the output even if they are control tokens.
fn preserve(body: &mut Object, markers: &[&str]) {
    let mut tokens = match body.remove("preserved_tokens") {
        Some(Value::Array(tokens)) => tokens,
        None | Some(Value::Null) => Vec::new(),
        Some(single) => vec![single],
    };
    tokens.extend(markers.iter().map(|marker| json!(marker)));
    body.insert("preserved_tokens".into(), tokens.into());
}
