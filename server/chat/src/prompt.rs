//! From a request to the text that its template makes of it.

use penstock_budget::{Refusal, Tally};
use penstock_model::{Chat, TemplateError};
use penstock_wire::{ChatRequest, Object};
use serde_json::Value;

use crate::probe::{Given, NativeCalls};
use crate::rules::{Rules, syntax_of};
use crate::verbatim::Verbatim;
use crate::{ChatFormat, fit, history, thoughts};

pub const ENABLE_THINKING: &str = "enable_thinking";
const MAX_QUOTED_BYTES: usize = 4096;
/// The variables by which templates keep earlier reasoning, each with the value that keeps it.
const PRESERVE_REASONING: [(&str, bool); 4] = [
    ("preserve_thinking", true),
    ("clear_thinking", false),
    ("truncate_history_thinking", false),
    ("drop_thinking", false),
];

pub struct Prompt {
    pub text: String,
    /// How it shows calls, and so how the model will write them.
    pub native: Option<NativeCalls>,
}

/// What a template is applied to.
pub struct Renderer<'a> {
    pub format: &'a ChatFormat,
    pub request: &'a ChatRequest,
    pub variables: &'a Object,
    pub offers_tools: bool,
    pub tally: &'a Tally,
}

/// The request's variables over the server's, also under the other names that templates know.
pub fn variables(defaults: &Object, request: &ChatRequest) -> Object {
    let mut variables = defaults.clone();
    let is_given = |(name, value): &(String, Value)| name != ENABLE_THINKING || !value.is_null();
    variables.extend(request.template_arguments.clone().into_iter().filter(is_given));
    if let Some(preserve) = variables.get("preserve_reasoning").and_then(Value::as_bool) {
        for (name, preserving) in PRESERVE_REASONING {
            variables.insert(name.into(), (preserving == preserve).into());
        }
    }
    // DeepSeek V3.1's and Granite 3's own name for it.
    if let Some(enabled) = variables.get(ENABLE_THINKING).cloned() {
        variables.entry("thinking").or_insert(enabled);
    }
    if let Some(effort) = variables.get("reasoning_effort").cloned() {
        variables.entry("reasoning_strength").or_insert(effort);
    }
    variables
}

impl Renderer<'_> {
    /// Clients replay their history, so one refusal would end a conversation for good. If the
    /// template fails, it is given the plainest turns, and then its tools and calls as text.
    pub fn render(&self) -> Result<Result<Prompt, TemplateError>, Refusal> {
        let own = self.format.rules(!self.request.tools.is_empty());
        let first = self.attempt(own)?;
        if first.is_err() {
            let native = own.native.map(|native| own.strictest(Some(native)));
            for rules in native.into_iter().chain([self.format.without_tools.strictest(None)]) {
                if let prompt @ Ok(_) = self.attempt(&rules)? {
                    return Ok(prompt);
                }
            }
        }
        Ok(first)
    }

    /// With the request's variables, since they decide how reasoning is shown.
    fn probe(&self, messages: &[Value], tools: &[Value]) -> Result<Option<String>, Refusal> {
        let (variables, time) = (Some(self.variables), self.request.time);
        let chat = Chat { messages, tools, add_generation_prompt: false, variables, time };
        self.tally.make_room(chat.memory())?;
        Ok(self.format.template.render(&chat).ok())
    }

    fn attempt(&self, rules: &Rules) -> Result<Result<Prompt, TemplateError>, Refusal> {
        let Self { format, request, .. } = self;
        let mut verbatim = Verbatim::new();
        let (tools, instructions) = if rules.native.is_some_and(|it| it.shows_tools) {
            (request.tools.iter().map(|it| verbatim.tool(history::tool(it))).collect(), None)
        } else {
            let is_offered = self.offers_tools && !request.tools.is_empty();
            (
                Vec::new(),
                is_offered.then(|| history::instructions(&request.tools, syntax_of(rules.native))),
            )
        };
        let mut fitted = fit::fitted(&request.messages, instructions, rules);
        match (format.tags, rules.native.map(|native| native.given)) {
            (Some(tags), _) if tags.has_channels() => thoughts::take_out_blocks(&mut fitted, tags),
            (Some(tags), Some(Given::Content(_))) if !format.reads_reasoning() => {
                thoughts::put_in_blocks(&mut fitted, tags);
            }
            _ => {}
        }
        let mut messages = history::values(fitted, rules, &mut verbatim);
        if rules.native.is_none() {
            let render = |messages: &[Value], tools: &[Value]| self.probe(messages, tools);
            thoughts::replay(&mut messages, format, &render, &mut verbatim)?;
        }
        if let Some(tags) = format.tags {
            thoughts::hide_mentions(&mut messages, tags, &mut verbatim);
        }
        if rules.nests_results && rules.native.is_some() {
            messages = history::nested(messages);
        }
        let messages: Vec<_> =
            messages.into_iter().map(|it| format.reasoning_place().given(it)).collect();
        let chat = Chat {
            messages: &messages,
            tools: &tools,
            add_generation_prompt: request.add_generation_prompt,
            variables: Some(self.variables),
            time: request.time,
        };
        self.tally.make_room(chat.memory())?;
        let text = match format.template.render(&chat) {
            Ok(text) => verbatim.restore(text, self.tally)?,
            // It may quote a stand-in.
            Err(TemplateError::Refused(message)) => {
                let restored = verbatim.restore(message.clone(), self.tally)?;
                let restored = restored.filter(|it| it.len() <= message.len() + MAX_QUOTED_BYTES);
                return Ok(Err(TemplateError::Refused(restored.unwrap_or(message))));
            }
            Err(failure) => return Ok(Err(failure)),
        };
        let left_out = || TemplateError::Failed("it leaves out a part of a call".into());
        Ok(text.map(|text| Prompt { text, native: rules.native }).ok_or_else(left_out))
    }
}
