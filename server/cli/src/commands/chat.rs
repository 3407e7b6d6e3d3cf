//! `penstock run` and `penstock chat`.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use penstock_engine::{Events, RequestError};
use penstock_model::{Chat, ChatTemplate};
use penstock_picture::Picture;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde_json::{Value, json};

use super::offline::{self, Interrupt, Session};
use super::{print, shown};
use crate::args::Options;
use crate::setup::chat_template;

pub fn run(options: &Options) -> Result<()> {
    let prompt = offline::prompt(options)?;
    let system = options.system_prompt.as_ref().map(|text| offline::typed(options, text));
    let system = system.transpose().context("--system-prompt")?;
    let pictures = shown::read(options)?;
    let session = Session::start(options)?;
    let template = chat_template(&session.loaded.model, options)?;
    let wants_parts = wants_parts(&template);
    let system = system.map(|text| message("system", &text, 0, wants_parts));
    let mut conversation =
        Conversation { session, template, wants_parts, system, turns: Vec::new(), pictures };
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
    wants_parts: bool,
    system: Option<Value>,
    /// Each question with its answer.
    turns: Vec<[Value; 2]>,
    /// Those of the first question.
    pictures: Vec<Picture>,
}

impl Conversation<'_> {
    fn answer(&mut self, text: &str, interrupt: Interrupt) -> Result<()> {
        let pictures = if self.turns.is_empty() { self.pictures.len() } else { 0 };
        let question = message("user", text, pictures, self.wants_parts);
        let events = self.submit(&question)?;
        let answer = self.session.stream(events, interrupt)?;
        self.turns.push([question, message("assistant", &answer, 0, self.wants_parts)]);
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
            let model = &self.session.loaded.model;
            let pictures = if forgotten == 0 { &self.pictures[..] } else { &[] };
            let tokens = model.tokenizer().encode_conversation(&text);
            match self.session.submit(shown::place(model, tokens, pictures)?) {
                Err(RequestError::ContextExceeded { .. }) if forgotten < self.turns.len() => {
                    forgotten += 1;
                }
                outcome => break outcome?,
            }
        };
        if forgotten > 0 {
            tracing::warn!("the context is full; oldest turns forgotten: {forgotten}");
            self.turns.drain(..forgotten);
            self.pictures.clear();
        }
        Ok(events)
    }
}

/// Some vision models' templates write nothing for content that is a plain string.
fn wants_parts(template: &ChatTemplate) -> bool {
    const TEXT: &str = "a question";
    let writes = |as_parts| {
        let prompt = template.render(&Chat::new(&[message("user", TEXT, 0, as_parts)]));
        prompt.is_ok_and(|prompt| prompt.contains(TEXT))
    };
    !writes(false) && writes(true)
}

fn message(role: &str, text: &str, pictures: usize, as_parts: bool) -> Value {
    if pictures == 0 && !as_parts {
        return json!({"role": role, "content": text});
    }
    let mut parts = vec![json!({"type": "image"}); pictures];
    parts.push(json!({"type": "text", "text": text}));
    json!({"role": role, "content": parts})
}
