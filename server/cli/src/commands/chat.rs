//! `penstock run` and `penstock chat`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use penstock_engine::{Events, RequestError};
use penstock_model::{Chat, ChatTemplate};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::{Value, json};

use super::offline::{self, Interrupt, Session};
use super::print;
use crate::args::Options;
use crate::setup::chat_template;

pub fn run(options: &Options) -> Result<()> {
    let prompt = offline::prompt(options)?;
    let system = options.system_prompt.as_ref().map(|text| offline::typed(options, text));
    let system = system.transpose().context("--system-prompt")?;
    let session = Session::start(options)?;
    let mut conversation = Conversation {
        template: chat_template(&session.loaded.model, options)?,
        session,
        system: system.map(|text| message("system", &text)),
        turns: Vec::new(),
    };
    match prompt {
        Some(prompt) => conversation.answer(&prompt, Interrupt::EndsProgram),
        None if io::stdin().is_terminal() => at_terminal(&mut conversation),
        None => io::stdin().lines().try_for_each(|line| match line.context("standard input")? {
            line if line.trim().is_empty() => Ok(()),
            line => conversation.answer(&line, Interrupt::EndsProgram),
        }),
    }
}

fn at_terminal(conversation: &mut Conversation) -> Result<()> {
    eprintln!("Ctrl-C stops an answer. Ctrl-D ends the chat.");
    let mut editor = DefaultEditor::new()?;
    loop {
        let line = match editor.readline("> ") {
            Ok(line) if !line.trim().is_empty() => line,
            Ok(_) | Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        editor.add_history_entry(&line)?;
        if let Err(error) = conversation.answer(&line, Interrupt::EndsAnswer) {
            eprintln!("error: {error:#}");
        }
    }
}

struct Conversation<'a> {
    session: Session<'a>,
    template: ChatTemplate,
    system: Option<Value>,
    /// Each question with its answer.
    turns: Vec<[Value; 2]>,
}

impl Conversation<'_> {
    fn answer(&mut self, text: &str, interrupt: Interrupt) -> Result<()> {
        let question = message("user", text);
        let events = self.submit(&question)?;
        let answer = self.session.stream(events, interrupt)?;
        self.turns.push([question, message("assistant", &answer)]);
        print("\n")
    }

    /// Forgets as few of the oldest turns as it takes for the prompt to fit the context.
    fn submit(&mut self, question: &Value) -> Result<Events> {
        let mut forgotten = 0;
        let events = loop {
            let remembered = self.turns[forgotten..].iter().flatten();
            let messages: Vec<_> =
                self.system.iter().chain(remembered).chain([question]).cloned().collect();
            let text = self.template.render(&Chat::new(&messages))?;
            match self
                .session
                .submit(self.session.loaded.model.tokenizer().encode_conversation(&text))
            {
                Err(RequestError::ContextExceeded { .. }) if forgotten < self.turns.len() => {
                    forgotten += 1;
                }
                outcome => break outcome?,
            }
        };
        if forgotten > 0 {
            tracing::warn!("the context is full; oldest turns forgotten: {forgotten}");
            self.turns.drain(..forgotten);
        }
        Ok(events)
    }
}

fn message(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}
