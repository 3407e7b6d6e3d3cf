//! Chat templates: Jinja, in the dialect that transformers gives them.

mod costs;
mod counted;
mod date;
mod environment;
mod guards;
mod json;
mod meter;
mod source;

use std::sync::{Arc, OnceLock};
use std::time::UNIX_EPOCH;

use minijinja::{AutoEscape, Environment, ErrorKind, machinery};
use serde_json::{Map, Value, json};

use self::environment::Raised;
use self::meter::{Meter, OutOfMemory};
use crate::metadata::TemplateSources;
use crate::tokenizer::Tokenizer;

const CHATML: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message.role + '\\n' + (message.content or '') + '<|im_end|>\\n' }}\
    {% endfor %}\
    {% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

const DEFAULT: &str = "chat_template";
const TOOL_USE: &str = "chat_template.tool_use";

// The memory of one rendering, whatever the template.
const LEAST_MEMORY: usize = 12 << 20;
const MOST_MEMORY: usize = 100 << 20;
const MEMORY_PER_BYTE: usize = 12;
const MEMORY_PER_VALUE: usize = 512;
/// The part of it that the meter does not see: the engine's frames and operands.
const UNMETERED: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("the chat template does not compile: {0}")]
    Invalid(String),
    /// The template called `raise_exception` with this message.
    #[error("the chat template refused the conversation: {0}")]
    Refused(String),
    #[error("the chat template failed: {0}")]
    Failed(String),
}

/// What a template is applied to.
#[derive(Debug, Clone, Copy)]
pub struct Chat<'a> {
    pub messages: &'a [Value],
    pub tools: &'a [Value],
    /// Whether to open the assistant's turn at the end.
    pub add_generation_prompt: bool,
    /// More variables, such as a request's `chat_template_kwargs`. They never replace the above.
    pub variables: Option<&'a Map<String, Value>>,
    /// What the template takes for the present, in seconds of Unix time.
    pub time: u64,
}

impl<'a> Chat<'a> {
    /// A conversation that the assistant is to answer now.
    pub fn new(messages: &'a [Value]) -> Self {
        let time = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { messages, tools: &[], add_generation_prompt: true, variables: None, time }
    }

    /// The most that rendering it allocates, the prompt included. A template that needs more fails.
    pub fn memory(&self) -> usize {
        let variables = self.variables.into_iter().flatten().map(with_name);
        let listed = self.messages.iter().chain(self.tools).map(unnamed);
        let (text_bytes, values) = extent(listed.chain(variables));
        ChatTemplate::render_cost(text_bytes, values)
    }
}

/// The bytes of text in values whose names have the given lengths, and the count of all values.
fn extent<'a>(named: impl Iterator<Item = (usize, &'a Value)>) -> (usize, usize) {
    named.fold((0, 0), |(bytes, count), (name, value)| {
        let (text, inner) = match value {
            Value::Array(items) => extent(items.iter().map(unnamed)),
            Value::Object(members) => extent(members.iter().map(with_name)),
            scalar => (scalar.as_str().map_or(0, str::len), 0),
        };
        (bytes + name + text, count + inner + 1)
    })
}

fn unnamed(value: &Value) -> (usize, &Value) {
    (0, value)
}

fn with_name<'a>((name, value): (&String, &'a Value)) -> (usize, &'a Value) {
    (name.len(), value)
}

/// A compiled template, cheap to clone.
#[derive(Debug, Clone)]
pub struct ChatTemplate(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    environment: Environment<'static>,
    source: String,
    tool_use_source: Option<String>,
    /// The text of the token that encoding puts before a prompt; empty for none.
    added_bos: String,
    /// Whether it shows a content only as a list of parts, as `SmolVLM`'s does. Found when first needed.
    takes_only_lists: OnceLock<bool>,
}

impl ChatTemplate {
    /// Compiles Jinja `source` for the model that `tokenizer` belongs to. As in llama-server, an
    /// empty source and the name `chatml` both stand for `ChatML`.
    pub fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self, TemplateError> {
        Self::compile(TemplateSources { default: Some(source.into()), tool_use: None }, tokenizer)
    }

    pub(crate) fn compile(
        sources: TemplateSources,
        tokenizer: &Tokenizer,
    ) -> Result<Self, TemplateError> {
        let TemplateSources { default, tool_use } = sources;
        let source = default.filter(|source| !matches!(source.as_str(), "" | "chatml"));
        let source = source.or_else(|| tool_use.clone()).unwrap_or_else(|| CHATML.into());
        let mut environment = environment::new();
        environment.add_filter(environment::GUARD, guards::run);
        for (name, text) in tokenizer.named_tokens() {
            environment.add_global(name, text);
        }
        for (name, source) in [(DEFAULT, &source), (TOOL_USE, tool_use.as_ref().unwrap_or(&source))]
        {
            environment
                .add_template_owned(name, source::prepared(source).map_err(TemplateError::Invalid)?)
                .map_err(|cause| TemplateError::Invalid(cause.to_string()))?;
        }
        Ok(Self(Arc::new(Compiled {
            environment,
            source,
            tool_use_source: tool_use,
            added_bos: tokenizer.decode(tokenizer.added_bos().as_slice(), true),
            takes_only_lists: OnceLock::new(),
        })))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// The second template that some models have, for conversations with tools.
    pub fn tool_use_source(&self) -> Option<&str> {
        self.0.tool_use_source.as_deref()
    }

    /// [`Chat::memory`] for a conversation with this much text, in this many JSON values.
    pub fn render_cost(text_bytes: usize, values: usize) -> usize {
        let text = text_bytes.saturating_mul(MEMORY_PER_BYTE);
        let input = text.saturating_add(values.saturating_mul(MEMORY_PER_VALUE));
        input.saturating_add(LEAST_MEMORY).min(MOST_MEMORY)
    }

    /// The prompt, for [`Tokenizer::encode_conversation`]. A BOS token that encoding adds is left out
    /// here, so that the prompt does not get it twice.
    pub fn render(&self, chat: &Chat) -> Result<String, TemplateError> {
        let added_bos = &self.0.added_bos;
        let mut text = self.run(chat, self.takes_only_lists()).map_err(|cause| explain(&cause))?;
        if text.starts_with(added_bos) {
            text.drain(..added_bos.len());
        }
        text.shrink_to_fit();
        Ok(text)
    }

    fn takes_only_lists(&self) -> bool {
        const MARK: &str = "penstock-probe";
        *self.0.takes_only_lists.get_or_init(|| {
            let messages = [json!({"role": "user", "content": MARK})];
            let shows = |as_lists| {
                self.run(&Chat::new(&messages), as_lists).is_ok_and(|text| text.contains(MARK))
            };
            !shows(false) && shows(true)
        })
    }

    fn run(&self, chat: &Chat, as_lists: bool) -> Result<String, minijinja::Error> {
        let mut meter = Meter::new(chat.memory() - UNMETERED);
        let mut context = date::variables(chat.time)?;
        for (name, value) in chat.variables.into_iter().flatten() {
            meter.hold(name.len() + MEMORY_PER_VALUE / 2)?;
            context.push((name.as_str(), meter.copy(value)?));
        }
        let has_tools = !chat.tools.is_empty();
        let tools: minijinja::Value =
            has_tools.then(|| meter.copy_all(chat.tools)).transpose()?.into();
        // The first templates of SmolLM3 know them only by this name.
        context.extend(has_tools.then(|| ("xml_tools", tools.clone())));
        let messages = if as_lists {
            meter.copy_changed(chat.messages, with_listed_content)?
        } else {
            meter.copy_all(chat.messages)?
        };
        context.extend([
            ("messages", messages),
            ("tools", tools),
            ("add_generation_prompt", chat.add_generation_prompt.into()),
            (date::TIME, chat.time.into()),
        ]);
        meter.work = 0;

        let environment = &self.0.environment;
        let template = environment.get_template(if has_tools { TOOL_USE } else { DEFAULT })?;
        let compiled = machinery::get_compiled_template(&template);
        let program = guards::guarded(&compiled.instructions, meter)?;
        let (context, mut text) = (minijinja::Value::from_pairs(context), String::new());
        let out = &mut machinery::make_string_output(&mut text);
        machinery::eval(environment, &program, context, &compiled.blocks, out, AutoEscape::None)?;
        Ok(text)
    }
}

fn with_listed_content(message: &Value) -> Value {
    let mut message = message.clone();
    if let Some(content) = message.get_mut("content").filter(|content| content.is_string()) {
        *content = json!([{"type": "text", "text": content.take()}]);
    }
    message
}

fn explain(error: &minijinja::Error) -> TemplateError {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    if let Some(Raised(message)) = causes.clone().find_map(|cause| cause.downcast_ref()) {
        return TemplateError::Refused(message.clone());
    }
    TemplateError::Failed(match causes.clone().find(|cause| cause.is::<OutOfMemory>()) {
        Some(cause) => cause.to_string(),
        None if error.kind() == ErrorKind::OutOfFuel => {
            format!("it ran for more than {} steps", environment::FUEL)
        }
        None => error.to_string(),
    })
}
