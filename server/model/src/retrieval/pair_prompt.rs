//! The text that a decoder reads around a query and a document.

use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::folder::modules::Modules;
use crate::source::Source;
use crate::template::{Chat, ChatTemplate, TemplateError};
use crate::tokenizer::Tokenizer;

const GGUF_KEY: &str = "tokenizer.chat_template.rerank";
/// The prompt that Qwen3-Reranker was trained under, which only its model card has.
const QWEN3: &str = "<|im_start|>system\nJudge whether the Document meets the requirements based \
    on the Query and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".\
    <|im_end|>\n<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages \
    that answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n\
    <|im_start|>assistant\n<think>\n\n</think>\n\n";
/// They stand for an instruction, a query and a document. A template that trims them is noticed.
const MARKS: [&str; 3] = [" \u{E000}i ", " \u{E000}q ", " \u{E000}d "];

/// The chat template that may describe the prompt.
pub(crate) enum Template<'a> {
    Own(Result<ChatTemplate, TemplateError>),
    /// The source of one that takes the place of whatever the files say.
    Given(&'a str),
}

#[derive(Debug, Clone, PartialEq)]
pub struct PairPrompt {
    /// Before the query, between it and the document, and after that.
    parts: [String; 3],
    /// What goes around an instruction, to take the place of the first part.
    instructed: Option<[String; 2]>,
}

impl PairPrompt {
    /// The three parts. It is absent if the prompt has no place for the instruction.
    pub fn parts(&self, instruction: Option<&str>) -> Option<[String; 3]> {
        let mut parts = self.parts.clone();
        if let Some(instruction) = instruction {
            parts[0] = self.instructed.as_ref()?.join(instruction);
        }
        Some(parts)
    }

    /// `instruction` is the model's default prompt, or empty.
    pub(super) fn read(
        source: &Source,
        template: Template,
        tokenizer: &Tokenizer,
        instruction: &str,
    ) -> Result<Self> {
        let (file, is_declared, variables) = match source {
            Source::Gguf(gguf) => (&gguf.metadata, false, Map::new()),
            Source::Folder(folder) => {
                let is_declared = Modules::read(&folder.path)?.logit_score.is_some();
                (&folder.tokenizer_config, is_declared, folder.template_variables()?)
            }
        };
        let has_roles = |it: &ChatTemplate| {
            ["\"document\"", "'document'"].iter().any(|role| it.source().contains(role))
        };
        let fail = |problem: &dyn std::fmt::Display| -> Error {
            file.error(format!("cannot make a prompt for reranking: {problem}"))
        };
        let (template, text) = match template {
            Template::Own(template) => (template, file.get(GGUF_KEY)?),
            Template::Given(source) => {
                let template = ChatTemplate::new(source, tokenizer).map_err(|it| fail(&it))?;
                if !has_roles(&template) {
                    return Err(fail(&"the given chat template must name the role \"document\""));
                }
                (Ok(template), None)
            }
        };
        let mut prompt = match text {
            None if is_declared || template.as_ref().is_ok_and(has_roles) => template
                .and_then(|template| Self::of_template(&template, &variables, tokenizer))
                .map_err(|cause| fail(&cause))?,
            text => Self::of_text(text.unwrap_or(QWEN3)),
        }
        .ok_or_else(|| {
            fail(&"the template must show the query and then the document, unchanged")
        })?;
        if !instruction.is_empty() {
            prompt.parts = prompt.parts(Some(instruction)).unwrap_or(prompt.parts);
        }
        Ok(prompt)
    }

    fn of_text(text: &str) -> Option<Self> {
        let parts = split(text, ["{query}", "{document}"])?;
        let instructed = parts[0].split_once("<Instruct>: ").and_then(|(start, rest)| {
            Some([format!("{start}<Instruct>: "), rest[rest.find('\n')?..].to_owned()])
        });
        Some(Self { parts, instructed })
    }

    /// sentence-transformers and vLLM give a template a message with each role.
    fn of_template(
        template: &ChatTemplate,
        variables: &Map<String, Value>,
        tokenizer: &Tokenizer,
    ) -> Result<Option<Self>, TemplateError> {
        // Rendering leaves it out.
        let bos = tokenizer.decode(tokenizer.added_bos().as_slice(), true);
        let roles = ["system", "query", "document"].into_iter().zip(MARKS);
        let messages: Vec<_> =
            roles.map(|(role, it)| json!({"role": role, "content": it})).collect();
        let render = |messages: &[Value]| {
            let add_generation_prompt =
                variables.get("add_generation_prompt") == Some(&true.into());
            let variables = Some(variables);
            let chat = Chat { add_generation_prompt, variables, time: 0, ..Chat::new(messages) };
            template.render(&chat).map(|text| split(&format!("{bos}{text}"), [MARKS[1], MARKS[2]]))
        };
        let Some(parts) = render(&messages[1..])? else { return Ok(None) };
        let with_system = render(&messages).ok().flatten().filter(|it| it[1..] == parts[1..]);
        let instructed = with_system.and_then(|[first, ..]| {
            first.split_once(MARKS[0]).map(|(start, end)| [start.into(), end.into()])
        });
        Ok(Some(Self { parts, instructed }))
    }
}

fn split(text: &str, marks: [&str; 2]) -> Option<[String; 3]> {
    let (before, rest) = text.split_once(marks[0])?;
    let (between, after) = rest.split_once(marks[1])?;
    let is_once = marks.iter().all(|mark| text.matches(mark).count() == 1);
    is_once.then(|| [before, between, after].map(String::from))
}
