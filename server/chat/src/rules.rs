//! Which conversations a template takes, found by rendering small ones with it.

use std::collections::BTreeSet;

use penstock_model::ChatTemplate;
use serde_json::json;

use crate::families::TAGGED;
use crate::probe::{self, DESCRIPTION, Given, NativeCalls, Probe};
use crate::syntax::CallSyntax;

/// The field of a message that holds the results of its calls.
pub const RESULTS: &str = "tool_responses";
/// Of a template's quoted words, how many are tried as roles.
const MAX_WORDS: usize = 256;

/// What a valid conversation may have, and some template refuses or drops in silence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    System,
    /// Any but the first. The template must show it in place, or it would change the prompt's start.
    LaterSystem,
    /// Mistral Nemo shows the system message only with a final user message.
    SystemWithoutFinalUser,
    OtherRole,
    RepeatedRole,
    AssistantFirst,
    NoUser,
    SeveralCalls,
    TextBesideCalls,
    AnyId,
    UnansweredCall,
    UncalledResult,
    UserAfterResult,
}

/// A template takes a shape if it shows every part of these conversations. See [`Probe::messages`].
const PROBES: [(Shape, &[&str]); 13] = [
    (Shape::System, &["system user"]),
    (
        Shape::LaterSystem,
        &[
            "system system user",
            "user assistant system user",
            "user system",
            "user call tool system",
        ],
    ),
    (Shape::SystemWithoutFinalUser, &["system user assistant", "system user call tool"]),
    (Shape::OtherRole, &["user other user"]),
    (
        Shape::RepeatedRole,
        &["user user", "user assistant assistant user", "user assistant call tool assistant"],
    ),
    (Shape::AssistantFirst, &["assistant user", "call tool assistant user"]),
    (Shape::NoUser, &["system"]),
    (Shape::SeveralCalls, &["user calls tool second-tool"]),
    (Shape::TextBesideCalls, &["user text-and-call tool"]),
    (Shape::AnyId, &["user foreign-call foreign-tool"]),
    (Shape::UnansweredCall, &["user call user"]),
    (Shape::UncalledResult, &["user tool", "user assistant tool assistant user"]),
    (Shape::UserAfterResult, &["user call tool user"]),
];

#[derive(Debug, Clone)]
pub struct Rules {
    /// Absent if the template cannot show calls in a known syntax. They are then written into the
    /// messages' text.
    pub native: Option<NativeCalls>,
    /// What stands for no text, which not every template takes.
    pub blank: &'static str,
    /// Mistral's templates show the tools before each question that equals the last one.
    pub compares_questions: bool,
    /// The first templates of Gemma 4 read results only from the message that made the calls.
    pub nests_results: bool,
    refused: Vec<Shape>,
    /// Those that it shows, if it does not show every role.
    roles: BTreeSet<String>,
}

impl Rules {
    /// For conversations with tools, if the template is for a known syntax.
    pub fn with_tools(template: &ChatTemplate) -> Option<Self> {
        let probe = Probe { template, tools: &[probe::tool()], native: None };
        let native = probe.shown_calls().or_else(|| probe.written_calls())?;
        Some(Probe { native: Some(native), ..probe }.rules())
    }

    /// Earlier calls are written as the model is told to write new ones.
    pub fn without_tools(template: &ChatTemplate, with_tools: Option<&Self>) -> Self {
        let probe = Probe { template, tools: &[], native: None };
        let native = with_tools.and_then(|rules| rules.native).and_then(|it| match it.given {
            Given::Content(_) => Some(it),
            Given::Object | Given::Text => probe.shown_calls(),
        });
        Probe { native, ..probe }.rules()
    }

    /// For a conversation that the template fails on in spite of these.
    pub fn strictest(&self, native: Option<NativeCalls>) -> Self {
        let is_refused = |(shape, probes): &(Shape, &[&str])| match shape {
            Shape::System | Shape::SystemWithoutFinalUser => !self.takes(*shape),
            _ => probes.iter().any(|probe| native.is_some() || !has_calls(probe)),
        };
        let refused = PROBES.into_iter().filter(is_refused).map(|(shape, _)| shape).collect();
        Self { native, refused, roles: BTreeSet::new(), ..*self }
    }

    /// For a role beyond the APIs' own.
    pub fn takes_role(&self, role: &str) -> bool {
        self.takes(Shape::OtherRole) || self.roles.contains(role)
    }

    pub fn takes(&self, shape: Shape) -> bool {
        !self.refused.contains(&shape)
    }
}

pub fn syntax_of(native: Option<NativeCalls>) -> &'static CallSyntax {
    native.map_or(&TAGGED, |native| native.syntax)
}

fn has_calls(conversation: &str) -> bool {
    conversation.contains("call") || conversation.contains("tool")
}

impl Probe<'_> {
    fn rules(self) -> Rules {
        // Nothing can be learned of the turns from a template that does not show ordinary ones.
        let shows_turns = self.shows("user assistant user");
        let is_refused = |(shape, probes): &(Shape, &[&str])| {
            let mut probes = probes.iter().filter(|it| self.native.is_some() || !has_calls(it));
            match shape {
                Shape::System => !probes.all(|probe| self.shows(probe)),
                Shape::LaterSystem => !probes.all(|probe| self.shows_in_place(probe)),
                // Gemma 4's shows the text after the results, and then ends the turn. That of gpt-oss
                // takes it for reasoning.
                Shape::TextBesideCalls if self.native.is_some_and(|it| it.syntax.is_message) => {
                    true
                }
                Shape::TextBesideCalls => shows_turns && !probes.all(|it| self.shows_in_order(it)),
                _ => shows_turns && !probes.all(|probe| self.shows(probe)),
            }
        };
        let repeating = |text: &str| {
            let turn = |role| json!({"role": role, "content": text});
            self.render(&["user", "assistant", "user"].map(turn))
        };
        let takes_blank = |blank: &&str| repeating(blank).is_some();
        let refused: Vec<_> =
            PROBES.into_iter().filter(is_refused).map(|(shape, _)| shape).collect();
        Rules {
            native: self.native,
            blank: ["", " ", "..."].into_iter().find(takes_blank).unwrap_or_default(),
            compares_questions: repeating("a")
                .is_some_and(|it| it.matches(DESCRIPTION).count() > 1),
            nests_results: self.nests_results(),
            roles: if refused.contains(&Shape::OtherRole) { self.roles() } else { BTreeSet::new() },
            refused,
        }
    }

    /// Whether the template marks a nested result, and not one that is a message.
    fn nests_results(self) -> bool {
        const MARKER: &str = "<|tool_response>";
        let is_unmarked = |prompt: String| !prompt.contains(MARKER);
        self.native.is_some()
            && [RESULTS, MARKER].iter().all(|it| self.template.source().contains(it))
            && self.render(&self.messages("user call tool").0).is_some_and(is_unmarked)
    }

    /// A template can tell apart only the roles that it names.
    fn roles(self) -> BTreeSet<String> {
        let is_word = |text: &&str| {
            !text.is_empty() && text.chars().all(|it| it.is_alphanumeric() || "_-".contains(it))
        };
        let words: BTreeSet<_> =
            self.template.source().split(['"', '\'']).filter(is_word).collect();
        let is_shown = |role: &&str| {
            let (mut messages, marks) = self.messages("user other user");
            messages[1]["role"] = (*role).into();
            self.shows_marks(&messages, &marks)
        };
        words.into_iter().take(MAX_WORDS).filter(is_shown).map(String::from).collect()
    }
}
