//! What a chat template can do.

use penstock_model::{Chat, ChatTemplate};
use serde_json::{Value, json};

use crate::history::{REASONING, ReasoningPlace};
use crate::pictures::PictureFormat;
use crate::probe::{Given, Probe};
use crate::rules::{Rules, Shape, syntax_of};
use crate::syntax::{REASONING_TAGS, Tags};

const MARK: &str = "penstock-probe";
const QUESTION: &str = "penstock-question";

/// A template, and how tools and reasoning reach the model through it.
#[derive(Debug, Clone)]
pub struct ChatFormat {
    pub(crate) template: ChatTemplate,
    pub(crate) without_tools: Rules,
    /// Absent if the template cannot show tools. They are then written into the messages' text.
    with_tools: Option<Rules>,
    pub(crate) tags: Option<Tags>,
    /// What opens an answer that has no reasoning, if the template writes a block for that.
    pub(crate) empty_block: String,
    /// How a prompt ends, and what a finished turn has between that and its text, such as a channel.
    header: Option<(String, String)>,
    /// Absent if the template reads no earlier reasoning.
    reasoning_place: Option<ReasoningPlace>,
    pub(crate) pictures: PictureFormat,
}

impl ChatFormat {
    pub fn new(template: ChatTemplate) -> Self {
        let with_tools = Rules::with_tools(&template);
        let tags = REASONING_TAGS.into_iter().find(|tags| tags.are_used_by(template.source()));
        Self {
            without_tools: Rules::without_tools(&template, with_tools.as_ref()),
            reasoning_place: reasoning_place(&template, with_tools.as_ref()),
            with_tools,
            tags,
            empty_block: tags.and_then(|tags| empty_block(&template, tags)).unwrap_or_default(),
            header: header(&template),
            pictures: PictureFormat::default(),
            template,
        }
    }

    /// For a model that takes pictures. `spelling` is what its own template writes for one.
    #[must_use]
    pub fn with_pictures(self, spelling: &str) -> Self {
        let rules = [self.rules(false), self.rules(true)];
        Self { pictures: PictureFormat::new(spelling, &self.template, rules), ..self }
    }

    pub fn template(&self) -> &ChatTemplate {
        &self.template
    }

    /// `chat_template_caps`: what reaches the model through this server and its template.
    pub fn capabilities(&self) -> Value {
        let (asked, effort) = ([question()], json!({"reasoning_effort": MARK}));
        let with_effort = Chat { variables: effort.as_object(), ..Chat::new(&asked) };
        let history = [question(), self.reasoning_place().given(reasoned()), question()];
        let rules = self.rules(true);
        json!({
            "supports_object_arguments": rules.native.is_some_and(|native| native.given == Given::Object),
            "supports_parallel_tool_calls": syntax_of(rules.native).next.is_some(),
            "supports_preserve_reasoning": shows_mark(&self.template, &Chat::new(&history)),
            "supports_reasoning_effort": shows_mark(&self.template, &with_effort),
            "supports_string_content": true,
            "supports_system_role": self.without_tools.takes(Shape::System),
            "supports_tool_calls": true,
            "supports_tools": true,
            "supports_typed_content": false,
        })
    }

    /// What `prompt` lacks before the text of an answer that begins with `prefill`.
    pub(crate) fn header(&self, prompt: &str, prefill: &str) -> &str {
        let Some((opening, header)) = &self.header else { return "" };
        let has_own = header.split_inclusive('>').next().is_some_and(|it| prefill.starts_with(it));
        if prompt.ends_with(opening) && !prefill.is_empty() && !has_own { header } else { "" }
    }

    pub(crate) fn reasoning_place(&self) -> ReasoningPlace {
        self.reasoning_place.unwrap_or(ReasoningPlace::ALL[0])
    }

    pub(crate) fn reads_reasoning(&self) -> bool {
        self.reasoning_place.is_some()
    }

    pub(crate) fn has_channels(&self) -> bool {
        self.tags.is_some_and(Tags::has_channels)
    }

    pub(crate) fn rules(&self, has_tools: bool) -> &Rules {
        self.with_tools.as_ref().filter(|_| has_tools).unwrap_or(&self.without_tools)
    }
}

fn question() -> Value {
    json!({"role": "user", "content": QUESTION})
}

fn reasoned() -> Value {
    json!({"role": "assistant", "content": "a", "reasoning_content": MARK})
}

fn shows_mark(template: &ChatTemplate, chat: &Chat) -> bool {
    template.render(chat).is_ok_and(|prompt| prompt.contains(MARK))
}

fn empty_block(template: &ChatTemplate, tags: Tags) -> Option<String> {
    let (asked, off) = ([question()], json!({"enable_thinking": false}));
    let prompt = template.render(&Chat { variables: off.as_object(), ..Chat::new(&asked) }).ok()?;
    let block = &prompt[prompt.rfind(tags.start)?..];
    (block[tags.start.len()..].trim() == tags.end).then(|| block.into())
}

fn header(template: &ChatTemplate) -> Option<(String, String)> {
    let after_question = |messages: &[Value]| {
        Some(template.render(&Chat::new(messages)).ok()?.split_once(QUESTION)?.1.to_owned())
    };
    let opening = after_question(&[question()])?;
    let finished = [question(), json!({"role": "assistant", "content": MARK}), question()];
    let header = after_question(&finished)?.split_once(MARK)?.0.strip_prefix(&opening)?.to_owned();
    (!header.trim().is_empty()).then_some((opening, header))
}

fn reasoning_place(template: &ChatTemplate, with_tools: Option<&Rules>) -> Option<ReasoningPlace> {
    // Most templates drop the reasoning before the last question.
    let shows = |answer| shows_mark(template, &Chat::new(&[question(), answer]));
    // A template that knows no parts would print the list itself.
    let prints_lists = shows(json!({"role": "assistant", "content": [{"other": MARK}]}));
    let is_read = |place: &ReasoningPlace| {
        shows(place.given(reasoned())) && !(prints_lists && *place == ReasoningPlace::Part)
    };
    // Some show it only beside calls.
    let probe = Probe { template, tools: &[], native: with_tools.and_then(|rules| rules.native) };
    let is_read_with_calls = |place: &ReasoningPlace| {
        let (mut messages, _) = probe.messages("user call tool");
        messages[1][REASONING] = MARK.into();
        messages[1] = place.given(messages[1].take());
        *place != ReasoningPlace::Part && shows_mark(template, &Chat::new(&messages))
    };
    let places = || ReasoningPlace::ALL.into_iter();
    places().find(is_read).or_else(|| places().find(is_read_with_calls))
}
