//! From what a request asks to what it gets: locks, layers and tokens, each once.

use std::sync::Arc;

use penstock_budget::Tally;
use penstock_chat::{Parser, Turn};
use penstock_policy::{SamplingLayer, Settings};
use penstock_wire::{
    ChatRequest, Generation, GenerationOptions, Input, Sampling, Style, TokenLimit,
};

use crate::context::Context;
use crate::error::ApiError;
use crate::prompts::{Special, Tokens};
use crate::{infill, limits};

/// A request for text, with nothing left to decide.
pub struct Resolved {
    pub prompts: Vec<Arc<[u32]>>,
    /// With `echo`, the text of each prompt.
    pub echoed: Vec<Arc<str>>,
    pub settings: Settings,
    /// The most memory that a copy of the settings takes.
    pub settings_bytes: usize,
    pub max_tokens: Option<usize>,
    pub options: GenerationOptions,
    pub style: Style,
    /// For any one answer of a conversation.
    pub parser: Option<Parser>,
    /// The request field that the grammar was made from, if the client never sent one.
    pub grammar_source: Option<&'static str>,
}

/// What is left of a request's sampler fields under the caller's locks.
pub fn unlocked(context: &Context, sampling: Sampling) -> Result<SamplingLayer, ApiError> {
    let effective = &context.caller.effective;
    match sampling.faults.into_iter().find(|(row, _)| !effective.overrules(row)) {
        Some((_, fault)) => Err(fault.into()),
        None => Ok(effective.apply_locks(sampling.layer, context.tokenizer.end_tokens())?),
    }
}

pub fn generation(
    context: &Context,
    Generation { input, mut options, style }: Generation,
    sampling: Sampling,
    tally: &Tally,
) -> Result<Resolved, ApiError> {
    let (config, effective) = (&context.service.config, &context.caller.effective);
    let mut settings_bytes = sampling.bytes;
    let mut layer = unlocked(context, sampling)?;
    let (mut parser, mut grammar_source) = (None, None);
    let tokens = || Tokens::new(context, tally);
    let prompts: Vec<_> = match &input {
        Input::Prompts(prompts) => {
            limits::check_answers(prompts.len() * options.choices.get())?;
            let encode = |prompt| Ok(tokens().prompt("prompt", prompt, Special::ALL)?.finish());
            prompts.iter().map(encode).collect::<Result<_, ApiError>>()?
        }
        Input::Infill(parts) => vec![infill::prompt(context, parts, tally)?],
        Input::Conversation(chat) => {
            let turn = turn(context, chat, tally)?;
            grammar_source = turn.steer(&mut layer, &effective.settings);
            options.reasoning_format = Some(turn.reasoning_format().name());
            parser = Some(turn.parser());
            let written = layer.grammar.as_ref().and_then(|grammar| grammar.0.as_ref());
            let lead = layer.generation_prompt.as_ref().map_or(0, String::len);
            let added = 2 * written.map_or(0, String::len) + lead;
            settings_bytes += added;
            // Each answer's parser holds the lead, and hands it on.
            tally.charge(added + 4 * lead * (options.choices.get() + 1))?;
            vec![tokens().conversation(turn.prompt())?.finish()]
        }
    };
    let echoed = match &input {
        Input::Prompts(given) if options.scores.echo => {
            let texts = given.iter().zip(&prompts).map(|(given, ids)| tokens().echo(given, ids));
            texts.collect::<Result<_, _>>()?
        }
        _ => Vec::new(),
    };
    tally.make_room(settings_bytes)?;
    let settings = effective.settings.with(&layer)?;
    limits::check_stops(&settings)?;
    if effective.locks_answer() {
        (options.min_indent, options.time_limit) = (0, None);
    }
    options.keep.get_or_insert(config.keep);
    options.ping_interval.get_or_insert(config.ping_interval);
    options.reasoning_format.get_or_insert(config.chat.reasoning_format.name());
    let max_tokens = effective.limits.cap(match options.limit {
        TokenLimit::AtMost(limit) => Some(limit),
        TokenLimit::ServerDefault => config.max_tokens,
    });
    Ok(Resolved {
        prompts,
        echoed,
        settings,
        settings_bytes,
        max_tokens,
        options,
        style,
        parser,
        grammar_source,
    })
}

pub fn turn<'a>(
    context: &'a Context,
    chat: &'a ChatRequest,
    tally: &'a Tally,
) -> Result<Turn<'a>, ApiError> {
    let is_locked = context.caller.effective.locks_answer();
    Ok(Turn::new(&context.chat, &context.config.chat, chat, is_locked, tally)?)
}
