//! From a request to the text that its template makes of it.

use std::collections::HashSet;

use penstock_budget::{Refusal, Tally};
use penstock_model::{Chat, TemplateError};
use penstock_wire::{ChatMessage, ChatRequest, Object};
use serde_json::Value;

use crate::pictures::{PictureSpan, Placer};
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
    pub pictures: Vec<PictureSpan>,
}

/// A conversation in the form that its template is given.
struct Input {
    messages: Vec<Value>,
    tools: Vec<Value>,
    verbatim: Verbatim,
    native: Option<NativeCalls>,
}

/// The outer error is for memory.
type Rendering<T> = Result<Result<T, TemplateError>, Refusal>;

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
    pub fn render(&self) -> Rendering<Prompt> {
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

    fn attempt(&self, rules: &Rules) -> Rendering<Prompt> {
        let messages = &self.request.messages;
        if messages.iter().all(|message| message.boundaries.is_empty()) {
            let text = self.text(&self.input(messages, rules)?)?;
            return Ok(text.map(|text| Prompt {
                text,
                native: rules.native,
                pictures: Vec::new(),
            }));
        }
        let placer = self.format.pictures.placer();
        let marked: Vec<_> = messages.iter().map(|message| placer.marked(message)).collect();
        let input = self.input(&marked, rules)?;
        drop(marked);
        self.with_pictures(input, &placer)
    }

    fn with_pictures(&self, mut input: Input, placer: &Placer) -> Rendering<Prompt> {
        let lost = |text: &str| -> Vec<_> {
            let shown: HashSet<_> = placer.shown(text).collect();
            let all = self.request.messages.iter().flat_map(ChatMessage::pictures);
            all.filter(|index| !shown.contains(index)).collect()
        };
        placer.join_texts(&mut input.messages);
        let mut outcome = self.text(&input)?;
        if let Some(lost) = outcome.as_deref().ok().map(lost).filter(|lost| !lost.is_empty()) {
            placer.rescue(&lost, &mut input.messages);
            drop(outcome);
            outcome = self.text(&input)?;
        }
        let plain = match outcome {
            Ok(text) if lost(&text).is_empty() => text,
            Ok(_) => return Ok(Err(TemplateError::Failed("it leaves out a picture".into()))),
            Err(TemplateError::Refused(message)) => {
                return Ok(Err(TemplateError::Refused(placer.placed(&message).0)));
            }
            Err(failure) => return Ok(Err(failure)),
        };
        let held = self.tally.beside();
        held.charge(5 * plain.len())?;
        let listed = placer.list(&mut input.messages, &mut input.verbatim);
        let order: Vec<_> = placer.shown(&plain).filter(|index| listed.contains(index)).collect();
        let own = if listed.is_empty() { None } else { self.run(&input)?.ok() };
        let own = own.and_then(|text| placer.identified(&text, &order));
        let own = own.map(|text| input.verbatim.restore(text, self.tally)).transpose()?.flatten();
        let text = own.filter(|text| lost(text).is_empty()).unwrap_or(plain);
        let (text, pictures) = placer.placed(&text);
        Ok(Ok(Prompt { text, native: input.native, pictures }))
    }

    fn input(&self, messages: &[ChatMessage], rules: &Rules) -> Result<Input, Refusal> {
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
        let mut fitted = fit::fitted(messages, instructions, rules);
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
        let messages = messages.into_iter().map(|it| format.reasoning_place().given(it)).collect();
        Ok(Input { messages, tools, verbatim, native: rules.native })
    }

    /// What the template writes, with the stand-ins of [`Verbatim`] still in it.
    fn run(&self, input: &Input) -> Rendering<String> {
        let chat = Chat {
            messages: &input.messages,
            tools: &input.tools,
            add_generation_prompt: self.request.add_generation_prompt,
            variables: Some(self.variables),
            time: self.request.time,
        };
        self.tally.make_room(chat.memory())?;
        Ok(self.format.template.render(&chat))
    }

    fn text(&self, input: &Input) -> Rendering<String> {
        let text = match self.run(input)? {
            Ok(text) => input.verbatim.restore(text, self.tally)?,
            // It may quote a stand-in.
            Err(TemplateError::Refused(message)) => {
                let restored = input.verbatim.restore(message.clone(), self.tally)?;
                let restored = restored.filter(|it| it.len() <= message.len() + MAX_QUOTED_BYTES);
                return Ok(Err(TemplateError::Refused(restored.unwrap_or(message))));
            }
            Err(failure) => return Ok(Err(failure)),
        };
        Ok(text.ok_or_else(|| TemplateError::Failed("it leaves out a part of a call".into())))
    }
}
