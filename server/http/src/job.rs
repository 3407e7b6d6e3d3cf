//! One request's work in the engine: an answer for each choice of each prompt.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use penstock_budget::{Reservation, Tally};
use penstock_chat::Parser;
use penstock_engine::{
    CompiledSettings, ContextShift, Event, Events, Generate, Request, RequestError, SamplingError,
    Scoring, Work,
};
use penstock_policy::Seed;
use penstock_wire::reply::{Decoded, PromptScores, Selection};
use penstock_wire::{FieldError, GenerationOptions, Keep, Style};

use crate::access::Pass;
use crate::answer::{self, Answer, Common, Update};
use crate::context::Context;
use crate::error::ApiError;
use crate::resolve::Resolved;
use crate::{echo, memory};

/// For an answer's own state here, and its result's place in a list.
const ANSWER_BYTES: usize = 1024;

/// Dropping it cancels whatever is still queued or running.
pub struct Job {
    pub context: Arc<Context>,
    pub common: Common,
    /// Present if the client may end the reasoning.
    pub ends_reasoning: Option<Arc<AtomicBool>>,
    events: Events,
    answers: Vec<Answer>,
    ready: VecDeque<Update>,
    /// Whether parsers keep copies of the text.
    is_parsed: bool,
    /// Whether the dialect keeps copies of the tokens' probabilities.
    keeps_tokens: bool,
    arrived: Instant,
    pass: Arc<Pass>,
    /// For the keys and values of a hand-off. An import's is held until every answer has a token.
    transfer: Option<Reservation>,
    without_a_token: usize,
    pub tally: Tally,
}

/// What a dialect needs of the request.
pub struct Wording {
    pub style: Style,
    /// One for each answer of a conversation.
    pub parsers: Vec<Parser>,
    pub selection: Selection,
}

impl Job {
    /// It blocks while a grammar compiles. `awaited` goes towards what the engine takes.
    pub fn submit(
        context: Arc<Context>,
        mut resolved: Resolved,
        tally: Tally,
        (transfer, awaited): (Option<Reservation>, Reservation),
    ) -> Result<(Self, Wording), ApiError> {
        let (arrived, Context { service, caller, relay }) = (Instant::now(), &*context);
        let choices = resolved.options.choices;
        let count = resolved.prompts.len() * choices.get();
        tally.charge(count * ANSWER_BYTES)?;
        tally.make_room(2 * resolved.settings_bytes)?;
        relay.settle(service, &mut resolved.settings, resolved.max_tokens, &resolved.prompts)?;
        let scores = resolved.options.scores.clone();
        if scores.alternatives().is_some() {
            relay.decline_handoff("A prompt is scored by the server that answers")?;
        }
        let pass = Arc::new(if relay.is_admitted_elsewhere() {
            caller.readmit(count)
        } else {
            caller.admit(resolved.prompts.iter().map(|prompt| prompt.tokens.len()).sum(), count)?
        });
        let (common, mut style) = (common(&context, &resolved, &tally)?, resolved.style);
        let Resolved {
            prompts,
            echoed,
            settings,
            settings_bytes,
            max_tokens,
            parser,
            markup,
            grammar_source,
            cache_salt,
            ..
        } = resolved;
        let selection = match (&mut style, &common.echo) {
            (Style::Native { response_fields }, Some(echo)) => {
                Selection::new(&std::mem::take(response_fields), echo)
            }
            _ => Selection::default(),
        };

        tally.trim();
        let vocabulary = service.engine.vocabulary();
        let compiled =
            CompiledSettings::with_markup(settings.into(), markup, vocabulary, tally.beside());
        let compiled = compiled.map_err(|error| by_source(error, grammar_source))?;
        tally.set_held_elsewhere(compiled.bytes());
        let answer = |index: usize| {
            let seed = compiled.seed((index % choices) as u32);
            let seed = if let Seed::Fixed(seed) = seed { Some(seed) } else { None };
            let prompt = &prompts[index / choices].tokens;
            let shown = (scores.echo || scores.prompt_logprobs.is_some()).then(|| PromptScores {
                text: echoed.get(index / choices).cloned().unwrap_or_default(),
                prompt: Decoded { tokens: prompt.clone(), vocabulary: common.vocabulary.clone() },
                scores: Vec::new(),
            });
            Answer::new(index, prompt.clone(), seed, shown)
        };
        let answers = (0..count).map(answer).collect();

        let ends_reasoning = common.options.reasoning_control.then(Arc::default);
        let work = match max_tokens.map(NonZeroUsize::new) {
            _ if relay.exports() => Work::Read { exports: true },
            Some(None) => Work::Read { exports: false },
            limit => Work::Generate(Generate {
                max_tokens: limit.flatten(),
                ends_reasoning: ends_reasoning.clone(),
                ..generate(&context, &common.options, compiled.clone())
            }),
        };
        let mut request = Request::new(prompts.clone(), work);
        request.choices = choices;
        request.scoring =
            scores.alternatives().map(|alternatives| Scoring { alternatives, named: scores.named });
        request.adapters.clone_from(&compiled.settings().lora);
        (request.tenant, request.cache_salt) = (caller.tenancy(), cache_salt);
        request.meter = Some(pass.clone());
        request.cache_prompt = common.options.cache_prompt.unwrap_or(service.config.cache_prompt);
        request.slot = common.options.slot.map(|slot| slot % service.engine.info().slots);
        relay.prepare_export(&compiled, &prompts, choices.get(), settings_bytes, &tally)?;
        let queued = memory::reserve_to_queue(awaited, &tally, service.engine.cost(&request))?;
        let events = relay.submit(&service.engine, request, queued)?;
        pass.begin();
        for prompt in prompts {
            let text = Decoded { tokens: prompt.tokens, vocabulary: common.vocabulary.clone() };
            service.config.extras.prompt_log.write(&text);
        }

        let parsers =
            parser.iter().flat_map(|parser| (0..count).map(|it| relay.parser(parser, it)));
        let wording = Wording { style, parsers: parsers.collect(), selection };
        let job = Self {
            common,
            ends_reasoning,
            events,
            answers,
            ready: VecDeque::new(),
            is_parsed: parser.is_some(),
            keeps_tokens: matches!(wording.style, Style::Responses(_)),
            arrived,
            pass,
            transfer,
            without_a_token: count,
            tally,
            context,
        };
        Ok((job, wording))
    }

    pub fn answers(&self) -> usize {
        self.answers.len()
    }

    /// The updates of all answers, each in its own order. Until it is called again, they wait.
    pub async fn next(&mut self) -> Option<Result<Update, ApiError>> {
        while self.ready.is_empty() {
            let (index, event) = self.events.next().await?;
            if let Err(error) = self.take(index, event).await {
                return Some(Err(error));
            }
        }
        self.ready.pop_front().map(Ok)
    }

    /// What the job's results are charged to, and its reservation for a hand-off.
    pub fn end(self) -> (Tally, Option<Reservation>) {
        self.tally.set_held_elsewhere(0);
        (self.tally, self.transfer)
    }

    async fn take(&mut self, index: usize, event: Event) -> Result<(), ApiError> {
        let (metrics, waited) = (&self.context.metrics, self.arrived.elapsed());
        let mut bytes = answer::held_bytes(&event);
        match &event {
            Event::Failed(error) => return Err(error.clone().into()),
            Event::Exported(kv) => self.context.relay.keep_exported(index, kv),
            Event::Finished(finished) => metrics.observe_answer(waited, &finished.timings),
            Event::Token(token) => {
                if token.timings.generated_tokens == 1 {
                    metrics.observe_first_token(waited);
                    self.pass.observe_first_token(waited);
                    self.without_a_token -= 1;
                    self.transfer.take_if(|_| self.without_a_token == 0);
                }
                // The parser's pieces, and the blocks and calls that are made of them, stay to the end.
                let text = token.text.as_ref().map_or(0, String::len);
                bytes *= if self.keeps_tokens { 3 } else { 1 };
                bytes += if self.is_parsed { 64 + 8 * text } else { 0 };
            }
            _ => {}
        }
        memory::wait_for_room(&mut self.tally, bytes).await?;
        self.tally.charge(bytes)?;
        self.ready.extend(self.answers[index].handle(event, &self.common).into_iter().flatten());
        Ok(())
    }
}

/// If the client never sent the grammar, its error names the field that it was made from.
fn by_source(error: SamplingError, source: Option<&'static str>) -> ApiError {
    match (error, source) {
        (SamplingError::Grammar { field: "grammar" | "json_schema", reason }, Some(source)) => {
            FieldError::new(source, reason).into()
        }
        (error, _) => RequestError::from(error).into(),
    }
}

fn common(context: &Context, resolved: &Resolved, tally: &Tally) -> Result<Common, ApiError> {
    let Resolved { settings, options, style, .. } = resolved;
    let is_echoed = options.verbose == Some(true) || matches!(style, Style::Native { .. });
    let echo = is_echoed.then(|| echo::of_request(context, resolved, tally)).transpose()?;
    let repeated = if let Style::Responses(options) = style { options.repeated_bytes() } else { 0 };
    let echoed = echo.as_ref().map_or(0, |(_, bytes)| *bytes);
    Ok(Common {
        options: options.clone(),
        model: resolved.model.clone(),
        vocabulary: context.vocabulary(),
        echo: echo.map(|(echo, _)| echo.into()),
        repeated_bytes: echoed + 2 * repeated + settings.generation_prompt.len(),
    })
}

/// What ends an answer besides its tokens.
fn generate(
    context: &Context,
    options: &GenerationOptions,
    settings: Arc<CompiledSettings>,
) -> Generate {
    let keep = match options.keep {
        Some(Keep::Tokens(count)) => {
            Some(count + usize::from(context.tokenizer.added_bos().is_some()))
        }
        Some(Keep::Prompt) | None => None,
    };
    let shift = ContextShift { keep, discard: options.discard.try_into().ok() };
    Generate {
        render_special: options.shows_special.unwrap_or(context.config.render_special),
        hides_end: options.shows_special.is_some(),
        context_shift: context.config.context_shift.then_some(shift),
        min_indent: options.min_indent,
        time_limit: options.time_limit,
        ..Generate::new(settings)
    }
}
