//! One answer's prompt, sampler fields and parser.

use penstock_budget::{Refusal, Tally};
use penstock_model::TemplateError;
use penstock_policy::{Budget, Gbnf, GrammarTrigger, Markup, SamplingLayer, Settings, harmony};
use penstock_wire::{ChatMessage, ChatRequest, FieldError, Object, ReasoningFormat, ToolChoice};

use crate::grammar::{self, Calls};
use crate::pictures::PictureSpan;
use crate::preamble::Preamble;
use crate::probe::NativeCalls;
use crate::prompt::{self, ENABLE_THINKING, Prompt, Renderer};
use crate::rules::syntax_of;
use crate::{ChatFormat, Parser, history, schema};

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
    Memory(Refusal),
}

/// The assistant's next turn in a conversation.
pub struct Turn<'a> {
    format: &'a ChatFormat,
    defaults: &'a ChatDefaults,
    request: &'a ChatRequest,
    prompt: String,
    pictures: Vec<PictureSpan>,
    native: Option<NativeCalls>,
    /// The end of the prompt that is already part of the answer.
    lead: String,
    may_think: bool,
    is_locked: bool,
    tally: &'a Tally,
    /// What it was charged for as long as it lives. A grammar is written within that.
    passing_bytes: usize,
}

impl<'a> Turn<'a> {
    /// With `answer_is_locked`, a grammar that the caller cannot change must hold the whole answer. So
    /// there is no reasoning and no call, and a prefill is left out.
    pub fn new(
        format: &'a ChatFormat,
        defaults: &'a ChatDefaults,
        request: &'a ChatRequest,
        answer_is_locked: bool,
        tally: &'a Tally,
    ) -> Result<Self, TurnError> {
        let has_begun = request.prefill.iter().any(|last| !last.content.is_empty());
        if has_begun && request.tool_choice.demands_a_call() && !answer_is_locked {
            let problem = "cannot demand a call of an answer that a final assistant message began";
            return Err(TurnError::Field(FieldError::new("tool_choice", problem)));
        }
        let (prompt, lead, is_locked) = (String::new(), String::new(), answer_is_locked);
        let mut turn = Self {
            format,
            defaults,
            request,
            prompt,
            pictures: Vec::new(),
            native: None,
            lead,
            may_think: true,
            is_locked,
            tally,
            passing_bytes: 0,
        };
        turn.charge(history::cost(request))?;
        let mut variables = prompt::variables(&defaults.template_arguments, request);
        if answer_is_locked {
            variables.insert(ENABLE_THINKING.into(), false.into());
        } else if format.tags.is_some() {
            variables.entry(ENABLE_THINKING).or_insert(true.into());
        }
        turn.may_think = variables.get(ENABLE_THINKING).is_none_or(|enabled| enabled != false);
        let offers_tools = !answer_is_locked && request.tool_choice != ToolChoice::None;
        let renderer = Renderer { format, request, variables: &variables, offers_tools, tally };
        let outcome = renderer.render().map_err(TurnError::Memory)?;
        Prompt { text: turn.prompt, native: turn.native, pictures: turn.pictures } =
            outcome.map_err(TurnError::Template)?;
        // It may double as the answer's start is added.
        turn.charge(2 * turn.prompt.len())?;
        if let Some(calls) = turn.calls().filter(|calls| calls.syntax.has_tags()) {
            let bytes = schema::memory(&calls.tools);
            // The parser keeps one copy.
            tally.charge(bytes).map_err(TurnError::Memory)?;
            turn.charge(2 * bytes)?;
        }
        turn.begin_answer();
        Ok(turn)
    }

    fn charge(&mut self, bytes: usize) -> Result<(), TurnError> {
        self.tally.charge(bytes).map(|()| self.passing_bytes += bytes).map_err(TurnError::Memory)
    }

    pub fn prompt(&self) -> &str {
        &self.prompt
    }

    /// One for each picture of the messages, in the prompt's order. Its spelling anywhere else is text.
    pub fn pictures(&self) -> &[PictureSpan] {
        &self.pictures
    }

    /// A parser that has been given the part of the answer that the prompt holds.
    pub fn parser(&self) -> Parser {
        let tools = self.calls().map(|calls| calls.tools).unwrap_or_default();
        let keeps_thoughts = self.reasoning_format() == ReasoningFormat::None;
        let tags = self.format.tags.filter(|_| !self.is_locked);
        let mut parser =
            Parser::new(syntax_of(self.native), &tools, tags, keeps_thoughts, &self.lead);
        parser.is_prefilled = self.request.prefill.is_some() && !self.is_locked;
        parser.takes_calls &= self.request.parse_tool_calls && self.defaults.parses_output;
        parser
    }

    /// What sets reasoning and calls apart from the answer proper.
    pub fn markup(&self) -> Markup {
        let syntax = syntax_of(self.native);
        let tools = self.calls().map(|calls| calls.tools).unwrap_or_default();
        Markup {
            reasoning: self.format.tags.filter(|_| !self.is_locked).map(|it| (it.start, it.end)),
            call_openings: syntax.openings,
            names: tools.iter().map(|tool| tool.name.clone()).collect(),
            calls_anywhere: syntax.is_found_in_text(),
            has_channels: self.format.has_channels() && !self.is_locked,
        }
    }

    /// Adds what the turn needs to a request's settings, which lie over `defaults`. If a grammar was
    /// written, the result is the request field that it came from.
    pub fn steer(&self, layer: &mut SamplingLayer, defaults: &Settings) -> Option<&'static str> {
        let source = self.write_grammar(layer, defaults);
        let prefill = grammar::answer_in(&self.lead, self.format.tags);
        source.or(grammar::fit_to_lead(layer, defaults, self.preamble(), prefill))
    }

    fn write_grammar(
        &self,
        layer: &mut SamplingLayer,
        defaults: &Settings,
    ) -> Option<&'static str> {
        layer.generation_prompt = Some(self.lead.clone());
        self.set_budget(layer);
        let (calls, has_grammar) = (self.calls(), layer.grammar.is_some());
        let asked_schema = layer.json_schema.as_ref().and_then(|schema| schema.0.as_ref());
        let schema = asked_schema.or(defaults.json_schema.0.as_ref().filter(|_| !has_grammar));

        let preamble = self.preamble();
        let (grammar, trigger) = match (&calls, schema) {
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
        (layer.json_schema, layer.grammar) = (None, Some(Gbnf(Some(grammar))));
        layer.grammar_lazy = Some(trigger.is_some());
        layer.grammar_triggers = Some(Vec::from_iter(trigger.map(GrammarTrigger::Pattern)));
        preserve(layer, calls.as_ref().map_or(&[], |calls| calls.syntax.markers));
        Some(if calls.is_some() { "tools" } else { "json_schema" })
    }

    fn set_budget(&self, layer: &mut SamplingLayer) {
        let Some(tags) = self.format.tags else { return };
        let ChatDefaults { reasoning_budget, reasoning_budget_message: message, .. } =
            self.defaults;
        layer.reasoning_budget_tokens.get_or_insert(Budget(*reasoning_budget));
        layer.reasoning_budget_message.get_or_insert_with(|| message.clone());
        layer.reasoning_budget_start_tag.get_or_insert_with(|| tags.start.into());
        layer.reasoning_budget_end_tags.get_or_insert_with(|| vec![tags.end.into()]);
        preserve(layer, &tags.markers());
    }

    pub fn reasoning_format(&self) -> ReasoningFormat {
        let asked = self.request.reasoning_format.unwrap_or(self.defaults.reasoning_format);
        if self.defaults.parses_output { asked } else { ReasoningFormat::None }
    }

    fn calls(&self) -> Option<Calls<'a>> {
        let ChatRequest { tools, tool_choice, parallel_tool_calls, .. } = self.request;
        let tools: Vec<_> = tools.iter().filter(|tool| tool_choice.allows(&tool.name)).collect();
        // A model that was never trained on calls does not know when to stop making them.
        let parallel = parallel_tool_calls.unwrap_or(self.native.is_some())
            && !matches!(tool_choice, ToolChoice::Named(_));
        (!tools.is_empty() && !self.is_locked).then(|| Calls {
            syntax: syntax_of(self.native),
            tools,
            parallel,
        })
    }

    fn preamble(&self) -> Preamble {
        let is_at_role = self.format.has_channels() && self.prompt.ends_with(harmony::ROLE);
        match self.format.tags {
            Some(tags)
                if self.lead.is_empty() && self.may_think && is_at_role == tags.has_channels() =>
            {
                Preamble::OptionalBlock(tags)
            }
            Some(tags)
                if self.lead.trim_start().starts_with(tags.start)
                    && !self.lead.contains(tags.end) =>
            {
                Preamble::RestOfBlock(tags)
            }
            _ if is_at_role => Preamble::Header,
            _ => Preamble::Nothing,
        }
    }

    /// The messages and headers that come before `content`. These templates cannot be told to
    /// skip the reasoning, so the answer begins past it.
    fn headers(&self, thought: &str, content: &str) -> String {
        let is_final = !content.is_empty() || self.request.continues_content;
        let thinks = self.may_think && !is_final;
        let closed = [harmony::ANALYSIS, thought, harmony::END, harmony::ROLE];
        match (thought, thinks) {
            _ if harmony::MARKERS.iter().any(|marker| content.starts_with(marker)) => String::new(),
            ("", true) => String::new(),
            (_, true) => closed[..2].concat(),
            _ if !is_final && self.calls().is_some() => closed.concat(),
            ("", false) => harmony::FINAL.into(),
            (_, false) => closed.concat() + harmony::FINAL,
        }
    }

    /// Appends the prefill, and closes the reasoning block if the answer is past it.
    fn begin_answer(&mut self) {
        let prefill = self.request.prefill.as_ref().filter(|_| !self.is_locked);
        let content = prefill.map_or("", |message| &message.content);
        let thought = prefill.map_or("", ChatMessage::reasoning);
        let mut start = self.prompt.len();
        if self.format.has_channels() && self.prompt.ends_with(harmony::ROLE) {
            let headers = self.headers(thought, content);
            self.prompt.push_str(&headers);
            start = if thought.is_empty() { self.prompt.len() } else { start };
        } else if let Some(tags) =
            self.format.tags.filter(|it| self.request.add_generation_prompt && !it.has_channels())
        {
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
            } else if !content.is_empty() && !self.prompt.trim_end().ends_with(tags.end) {
                self.prompt.push_str(&self.format.empty_block);
                start = self.prompt.len();
            }
        } else if self.request.add_generation_prompt {
            self.prompt.push_str(self.format.header(&self.prompt, content));
            start = self.prompt.len();
        }
        self.prompt.push_str(content);
        if !self.is_locked {
            self.lead = self.prompt[start..].to_owned();
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.tally.release(self.passing_bytes);
    }
}

/// Lets `markers` appear in the output even if they are control tokens.
fn preserve(layer: &mut SamplingLayer, markers: &[&str]) {
    layer
        .preserved_tokens
        .get_or_insert_default()
        .extend(markers.iter().map(|&marker| marker.into()));
}
