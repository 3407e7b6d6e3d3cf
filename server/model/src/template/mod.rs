//! Chat templates: Jinja, in the dialect that transformers gives them.

mod environment;
mod json;

use std::sync::Arc;

use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Map, Value};

use self::environment::Raised;
use crate::tokenizer::{TokenId, Tokenizer};

const CHATML: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message.role + '\\n' + (message.content or '') + '<|im_end|>\\n' }}\
    {% endfor %}\
    {% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

const DEFAULT: &str = "chat_template";
const TOOL_USE: &str = "chat_template.tool_use";

#[derive(Debug, Clone, Default)]
pub(crate) struct TemplateSources {
    pub default: Option<String>,
    pub tool_use: Option<String>,
}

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
}

impl<'a> Chat<'a> {
    /// A conversation that the assistant is to answer.
    pub fn new(messages: &'a [Value]) -> Self {
        Self { messages, tools: &[], add_generation_prompt: true, variables: None }
    }
}

/// A compiled template, cheap to clone.
#[derive(Debug, Clone)]
pub struct ChatTemplate(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    environment: Environment<'static>,
    source: String,
    tool_use_source: Option<String>,
    /// The texts of the tokens that `add_special` puts around a prompt; empty for none.
    added_bos: String,
    added_eos: String,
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
        let text = |id: Option<TokenId>| tokenizer.decode(id.as_slice(), true);
        let mut environment = environment::new();
        environment.add_global("bos_token", text(tokenizer.bos()));
        environment.add_global("eos_token", text(tokenizer.eos()));
        for (name, source) in [(DEFAULT, &source), (TOOL_USE, tool_use.as_ref().unwrap_or(&source))]
        {
            environment
                .add_template_owned(name, environment::plain_source(source))
                .map_err(|cause| TemplateError::Invalid(cause.to_string()))?;
        }
        Ok(Self(Arc::new(Compiled {
            environment,
            source,
            tool_use_source: tool_use,
            added_bos: text(tokenizer.added_bos()),
            added_eos: text(tokenizer.added_eos()),
        })))
    }

    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// The second template that some models have, for conversations with tools.
    pub fn tool_use_source(&self) -> Option<&str> {
        self.0.tool_use_source.as_deref()
    }

    /// The prompt, to be encoded with `add_special` and `parse_special`. A BOS or EOS token that
    /// encoding adds is left out here, so that the prompt does not get it twice.
    pub fn render(&self, chat: &Chat) -> Result<String, TemplateError> {
        let Compiled { environment, added_bos, added_eos, .. } = &*self.0;
        let tools = Some(chat.tools).filter(|tools| !tools.is_empty());
        let variables = chat.variables.into_iter().flatten();
        let variables = variables.map(|(name, value)| (name.as_str(), Serde(value).into()));
        let context = minijinja::Value::from_pairs(variables.chain([
            ("messages", minijinja::Value::from(Serde(chat.messages))),
            ("tools", Serde(tools).into()),
            ("add_generation_prompt", chat.add_generation_prompt.into()),
        ]));
        let template = environment.get_template(if tools.is_some() { TOOL_USE } else { DEFAULT });
        let text = template.and_then(|template| template.render(context));
        let text = text.map_err(|cause| explain(&cause))?;
        let text = text.strip_prefix(added_bos).unwrap_or(&text);
        Ok(text.strip_suffix(added_eos).unwrap_or(text).to_owned())
    }
}

fn explain(error: &minijinja::Error) -> TemplateError {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    match causes.find_map(|cause| cause.downcast_ref()) {
        Some(Raised(message)) => TemplateError::Refused(message.clone()),
        None if error.kind() == ErrorKind::OutOfFuel => {
            TemplateError::Failed(format!("it ran for more than {} steps", environment::FUEL))
        }
        None => TemplateError::Failed(error.to_string()),
    }
}
