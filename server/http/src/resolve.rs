//! From what a request asks to what it gets: locks, layers and tokens, each once.

use std::sync::Arc;

use penstock_budget::Tally;
use penstock_chat::{Parser, Turn};
use penstock_engine::{CacheSalt, Prompt};
use penstock_policy::{Markup, SamplingLayer, Settings};
use penstock_wire::{
    ChatRequest, FieldError, Generation, GenerationOptions, Input, ReasoningFormat, Sampling,
    Style, TokenLimit,
};
use ring::digest::{SHA256, digest};

use crate::context::Context;
use crate::error::ApiError;
use crate::pictures::Pictures;
use crate::prompts::{self, Special, Tokens};
use crate::{infill, limits};

/// For a name in a list, beside its text.
const NAME_BYTES: usize = 96;

/// A request for text, with nothing left to decide.
pub struct Resolved {
    pub prompts: Vec<Prompt>,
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
    pub markup: Markup,
    /// The request field that the grammar was made from, if the client never sent one.
    pub grammar_source: Option<&'static str>,
    /// As the reply names it.
    pub model: Arc<str>,
    pub cache_salt: Option<CacheSalt>,
}

/// What is left of a request's sampler fields under the caller's locks.
pub fn unlocked(context: &Context, sampling: Sampling) -> Result<SamplingLayer, ApiError> {
    let (effective, tokenizer) = (&context.caller.effective, &context.tokenizer);
    let Sampling { mut layer, faults, model, .. } = sampling;
    if let Some((_, fault)) = faults.into_iter().find(|(row, _)| !effective.overrules(row)) {
        return Err(fault.into());
    }
    if let Some(model) = model {
        context.choose_adapter(&model, &mut layer);
    }
    let tokenize = |text: &str, parse_special| tokenizer.encode(text, false, parse_special);
    Ok(effective.apply_locks(layer, &tokenize, tokenizer.end_tokens())?)
}

pub fn cache_salt(sampling: &Sampling) -> Option<CacheSalt> {
    let digest = digest(&SHA256, sampling.cache_salt.as_ref()?.as_bytes());
    Some(CacheSalt(digest.as_ref().try_into().expect("SHA-256 has 32 bytes")))
}

pub fn generation(
    context: &Context,
    Generation { input, mut options, style }: Generation,
    sampling: Sampling,
    pictures: &Pictures,
    tally: &Tally,
) -> Result<Resolved, ApiError> {
    let (config, effective) = (&context.service.config, &context.caller.effective);
    let (mut settings_bytes, cache_salt) = (sampling.bytes, cache_salt(&sampling));
    tally.charge(sampling.model.as_ref().map_or(0, String::len))?;
    let (model, mut grammar_source) = (sampling.model.clone(), sampling.constraint_source);
    let mut layer = unlocked(context, sampling)?;
    let max_tokens = max_tokens(context, options.limit, &layer)?;
    let (mut parser, mut markup) = (None, Markup::default());
    let tokens = || Tokens::new(context, tally).with(pictures);
    let mut prompts: Vec<_> = match &input {
        Input::Prompts(prompts) => {
            limits::check_answers(prompts.len() * options.choices.get())?;
            let special = Special { adds: options.adds_special, ..Special::ALL };
            let encode =
                |prompt| Ok(tokens().prompt("prompt", prompt, special)?.finish_with_pictures());
            prompts.iter().map(encode).collect::<Result<_, ApiError>>()?
        }
        Input::Infill(parts) => vec![infill::prompt(context, parts, tally)?.into()],
        Input::Conversation(chat) => {
            let turn = turn(context, chat, tally)?;
            let written_for = turn.steer(&mut layer, &effective.settings);
            grammar_source =
                written_for.filter(|&it| it == "tools").or(grammar_source).or(written_for);
            options.reasoning_format = Some(turn.reasoning_format().name());
            tally.charge(chat.tools.iter().map(|tool| tool.name.len() + NAME_BYTES).sum())?;
            (parser, markup) = (Some(turn.parser()), markup_of(context, chat, &turn));
            let written = layer.grammar.as_ref().and_then(|grammar| grammar.0.as_ref());
            let lead = layer.generation_prompt.as_ref().map_or(0, String::len);
            let added = 2 * written.map_or(0, String::len) + lead;
            settings_bytes += added;
            // Each answer's parser holds the lead, and hands it on.
            tally.charge(added + 4 * lead * (options.choices.get() + 1))?;
            vec![tokens().conversation(&turn)?.finish_with_pictures()]
        }
    };
    let mut is_cut = vec![false; prompts.len()];
    if let Some(truncation) = options.truncation {
        let context_size = context.engine.info().context_size;
        for (prompt, is_cut) in prompts.iter_mut().zip(&mut is_cut) {
            *is_cut = prompts::truncate(prompt, truncation, (context_size, max_tokens), tally)?;
        }
    }
    let echoed = match &input {
        Input::Prompts(given) if options.scores.echo => {
            let given =
                given.iter().zip(is_cut).map(|(prompt, is_cut)| (!is_cut).then_some(prompt));
            let texts = given.zip(&prompts).map(|(given, it)| tokens().echo(given, &it.tokens));
            texts.collect::<Result<_, _>>()?
        }
        _ => Vec::new(),
    };
    tally.make_room(settings_bytes)?;
    let settings = effective.settings.with(&layer)?;
    limits::check_stops(&settings)?;
    if effective.locks_answer() {
        (options.min_indent, options.time_limit, options.shows_special) = (0, None, None);
    }
    options.verbose.get_or_insert(config.extras.verbose);
    options.keep.get_or_insert(config.keep);
    options.ping_interval.get_or_insert(config.ping_interval);
    options.reasoning_format.get_or_insert(config.chat.reasoning_format.name());
    let model = context.name_in_reply(model.as_deref(), &settings.lora).into();
    Ok(Resolved {
        prompts,
        echoed,
        settings,
        settings_bytes,
        max_tokens,
        options,
        style,
        parser,
        markup,
        grammar_source,
        model,
        cache_salt,
    })
}

/// Locked stop strings bound all that reaches the caller as content, so markup that stays in the
/// content is not spared.
fn markup_of(context: &Context, chat: &ChatRequest, turn: &Turn) -> Markup {
    let (effective, mut markup) = (&context.caller.effective, turn.markup());
    if effective.locks("stop") && !effective.settings.stop.is_empty() {
        markup.reasoning.take_if(|_| turn.reasoning_format() == ReasoningFormat::None);
        if !(chat.parse_tool_calls && context.config.chat.parses_output) {
            markup.names.clear();
        }
    }
    markup
}

/// A limit of the server's or the tenant's cuts an answer short of `min_tokens`.
pub fn max_tokens(
    context: &Context,
    limit: TokenLimit,
    layer: &SamplingLayer,
) -> Result<Option<usize>, FieldError> {
    Ok(context.caller.effective.limits.cap(match (limit, layer.min_tokens) {
        (TokenLimit::AtMost(limit), Some(least)) if least > limit => {
            let problem = format!("is {least}, which is more than the limit of {limit} tokens");
            return Err(FieldError::new("min_tokens", problem));
        }
        (TokenLimit::AtMost(limit), _) => Some(limit),
        (TokenLimit::ServerDefault, _) => context.config.max_tokens,
    }))
}

pub fn turn<'a>(
    context: &'a Context,
    chat: &'a ChatRequest,
    tally: &'a Tally,
) -> Result<Turn<'a>, ApiError> {
    let is_locked = context.caller.effective.locks_answer();
    Ok(Turn::new(&context.chat, &context.config.chat, chat, is_locked, tally)?)
}
