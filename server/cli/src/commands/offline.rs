//! What `generate`, `run` and `chat` share: the server's engine, with a terminal for a client.

use std::future::pending;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context, Result};
use penstock_budget::{Budget, Share};
use penstock_engine::{
    CompiledSettings, Event, Events, FinishReason, Generate, Request, RequestError, Work,
};
use penstock_policy::{Mode, unescape};
use tokio::runtime::{Builder, Runtime};

use super::print;
use crate::args::{Options, Prompt};
use crate::setup::{Checked, Loaded};

pub struct Session<'a> {
    options: &'a Options,
    pub loaded: Loaded,
    settings: Arc<CompiledSettings>,
    share: Share,
    runtime: Runtime,
}

/// What Ctrl-C does during an answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Interrupt {
    EndsProgram,
    EndsAnswer,
}

impl<'a> Session<'a> {
    pub fn start(options: &'a Options) -> Result<Self> {
        let loaded = Checked::new(options, Mode::Offline)?.load(options)?;
        let (share, vocabulary) = (Budget::unlimited().share(), loaded.engine.vocabulary());
        let settings =
            CompiledSettings::new(loaded.settings.clone().into(), vocabulary, share.reservation())?;
        let runtime = Builder::new_current_thread().enable_io().build()?;
        Ok(Self { options, loaded, settings, share, runtime })
    }

    pub fn submit(&self, prompt: penstock_engine::Prompt) -> Result<Events, RequestError> {
        let engine = &self.loaded.engine;
        let work = match self.loaded.max_tokens.map(NonZeroUsize::new) {
            Some(None) => Work::Read { exports: false },
            limit => Work::Generate(Generate {
                max_tokens: limit.flatten(),
                render_special: self.options.special,
                ..Generate::new(self.settings.clone())
            }),
        };
        engine.submit(Request::new(vec![prompt], work), self.share.reservation())
    }

    /// Prints the text as it comes, and gives all of it.
    pub fn stream(&self, mut events: Events, interrupt: Interrupt) -> Result<String> {
        self.runtime.block_on(async {
            let mut interrupted = pin!(async {
                match interrupt {
                    Interrupt::EndsAnswer => tokio::signal::ctrl_c().await,
                    Interrupt::EndsProgram => pending().await,
                }
            });
            let mut whole = String::new();
            loop {
                let event = tokio::select! {
                    event = events.next() => event.map(|(_, event)| event),
                    signal = &mut interrupted => signal.map(|()| None)?,
                };
                let text = match event {
                    None => return Ok(whole),
                    Some(Event::Failed(error)) => return Err(error.into()),
                    Some(Event::Token(token)) => token.text.unwrap_or_default(),
                    Some(Event::Finished(finished)) => {
                        if finished.reason == FinishReason::ContextFull {
                            tracing::warn!("the context is full, so the answer is cut short");
                        }
                        finished.text
                    }
                    Some(_) => continue,
                };
                print(&text)?;
                whole += &text;
            }
        })
    }
}

pub fn prompt(options: &Options) -> Result<Option<String>> {
    let text = |prompt: &Prompt| match prompt {
        Prompt::Typed(text) => typed(options, text).context("--prompt"),
        Prompt::FromFile(text) => Ok(text.clone()),
    };
    options.prompt.as_ref().map(text).transpose()
}

/// Text from the command line, with its escapes expanded unless that is off.
pub fn typed(options: &Options, text: &str) -> Result<String> {
    match options.escape {
        Some(false) => Ok(text.to_owned()),
        _ => unescape(text).context("its escapes do not make UTF-8; try --no-escape"),
    }
}
