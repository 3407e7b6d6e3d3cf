//! Which family's calls a template is for.

use crate::families::{CALL_SYNTAXES, TAGGED};
use crate::probe::{DESCRIPTION, Given, NativeCalls, Probe, arguments, called, mark};
use crate::syntax::{Arguments, CallSyntax};

const LOOP: &str = "user call tool";

impl Probe<'_> {
    /// Those that the template writes by itself.
    pub fn shown_calls(self) -> Option<NativeCalls> {
        [Given::Object, Given::Text].into_iter().find_map(|given| {
            let prompt = self.with(&TAGGED, given).unspaced(LOOP)?;
            let answer = prompt.split_once(&mark(0))?.1;
            let is_shown = |sign: &&str| answer.contains(&sign.replace("NAME", &called(0)));
            let syntax = CALL_SYNTAXES.into_iter().find(|it| it.signs.iter().any(is_shown))?;
            let shows_call =
                syntax.arguments != Arguments::Json || answer.contains(&arguments().to_string());
            // Some of DeepSeek's open only the first calls of a conversation.
            let opens_each = || {
                let twice = self.with(syntax, given).unspaced("user call tool call tool");
                let answers = twice.as_ref().and_then(|it| Some(it.split_once(&mark(0))?.1));
                answers.is_some_and(|it| it.matches(syntax.markers[0]).count() == 2)
            };
            self.native(syntax, given, &prompt)
                .filter(|_| shows_call && (!lacks_tools(syntax) || opens_each()))
        })
    }

    /// Those that it expects in the content of a message.
    pub fn written_calls(self) -> Option<NativeCalls> {
        let prompt = self.with(&TAGGED, Given::Object).unspaced(LOOP);
        let has_own = prompt.is_some_and(|it| it.contains(&called(0)));
        let prompt = self.unspaced("user")?;
        let source: String = self.template.source().split_whitespace().collect();
        let has_clue = |clue: &&str| prompt.contains(clue) || source.contains(clue);
        CALL_SYNTAXES.into_iter().find_map(|syntax| {
            let spelling = syntax.spelling.as_ref().filter(|it| it.clues.iter().all(has_clue))?;
            let given = Given::Content(spelling);
            let fits = (!has_own || spelling.lacks_tools) && self.with(syntax, given).shows(LOOP);
            self.native(syntax, given, &prompt).filter(|_| fits)
        })
    }

    fn native(
        self,
        syntax: &'static CallSyntax,
        given: Given,
        prompt: &str,
    ) -> Option<NativeCalls> {
        let shows_tools = self.tools.is_empty() || prompt.contains(DESCRIPTION);
        (shows_tools || lacks_tools(syntax)).then_some(NativeCalls { syntax, given, shows_tools })
    }

    fn with(self, syntax: &'static CallSyntax, given: Given) -> Self {
        Self { native: Some(NativeCalls { syntax, given, shows_tools: true }), ..self }
    }

    fn unspaced(self, conversation: &str) -> Option<String> {
        Some(self.render(&self.messages(conversation).0)?.split_whitespace().collect())
    }
}

fn lacks_tools(syntax: &CallSyntax) -> bool {
    syntax.spelling.as_ref().is_some_and(|spelling| spelling.lacks_tools)
}
