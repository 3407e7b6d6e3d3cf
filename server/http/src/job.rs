//! One HTTP request's work in the engine: an answer for each choice of each prompt.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use futures::Stream;
use futures::stream::{self, StreamExt};
use penstock_engine::{
    CompiledSettings, ContextShift, Events, Generate, Request, RequestError, Work,
};
use penstock_wire::{Fields, GenerationOptions, Keep, Object, TokenLimit};

use crate::answer::{Answer, Order, Update};
use crate::context::Context;
use crate::error::ApiError;
use crate::relay::Relay;
use crate::{echo, limits};

/// Dropping it cancels whatever is still queued or running.
pub struct Job {
    order: Arc<Order>,
    answers: Vec<Answer>,
    events: Events,
}

impl Job {
    /// It blocks while grammars compile.
    pub fn submit(
        service: &Arc<Context>,
        body: &mut Object,
        prompts: Vec<Vec<u32>>,
    ) -> Result<Self, ApiError> {
        service.caller.effective.enforce_locks(body);
        Self::submit_steered(service, body, prompts)
    }

    /// For a body whose locks were enforced before the server added fields of its own to it.
    pub fn submit_steered(
        service: &Arc<Context>,
        body: &Object,
        prompts: Vec<Vec<u32>>,
    ) -> Result<Self, ApiError> {
        let Context { caller, relay, .. } = &**service;
        let crate::service::Service { config, engine, tokenizer, .. } = &*service.service;
        let arrived = Instant::now();
        let mut options =
            GenerationOptions::parse(Fields(body), engine.info().slots, config.ping_interval)?;
        options.keep.get_or_insert(config.keep);
        let mut settings = caller.effective.for_request(body, tokenizer.end_tokens())?;
        let max_tokens = caller.effective.limits.cap(match options.limit {
            TokenLimit::AtMost(0) if config.extras.copies_quirks => Some(1),
            TokenLimit::AtMost(limit) => Some(limit),
            TokenLimit::ServerDefault => config.max_tokens,
        });
        let (count, context) = (prompts.len() * options.choices, engine.info().context_size);
        let room = if config.context_shift { usize::MAX } else { context };
        let longest = max_tokens.map_or(room, |most| most.min(room));
        limits::check_job(&settings, count, longest, tokenizer.vocabulary_size())?;
        relay.settle(service, &mut settings, max_tokens, &prompts)?;
        let (settings, memory) = (Arc::new(settings), caller.share().reservation());
        let compiled = CompiledSettings::new(settings.clone(), engine.vocabulary(), memory)
            .map_err(RequestError::from)?;
        let pass = if relay.is_admitted_elsewhere() {
            caller.readmit(count)
        } else {
            caller.admit(prompts.iter().map(Vec::len).sum(), count)?
        };
        let tokenize = |text: &str, parse_special| tokenizer.encode(text, false, parse_special);
        let sampler = settings.generation_settings(&tokenize, tokenizer.end_tokens());
        let mut echo =
            echo::generation_settings(sampler, &config.speculation, max_tokens, Some(&options));
        let format = Fields(body).get("reasoning_format").cloned();
        let format = format.unwrap_or_else(|| config.chat.reasoning_format.name().into());
        echo.insert("reasoning_format".into(), format);
        let ends_reasoning = options.reasoning_control.then(Arc::default);
        let order = Arc::new(Order {
            service: service.clone(),
            options,
            echo,
            arrived,
            pass: pass.into(),
            ends_reasoning,
        });

        let work = match max_tokens.map(NonZeroUsize::new) {
            Some(None) => Work::Read { exports: false },
            limit => Work::Generate(generate(compiled.clone(), limit.flatten(), &order)),
        };
        let mut request = Request::new(prompts.into_iter().map(Into::into).collect(), work);
        request.choices = NonZeroUsize::new(order.options.choices).unwrap_or(NonZeroUsize::MIN);
        request.adapters.clone_from(&settings.lora);
        (request.tenant, request.meter) = (caller.tenancy(), Some(order.pass.clone() as _));
        request.cache_prompt = order.options.cache_prompt.unwrap_or(config.cache_prompt);
        request.slot = order.options.slot.map(|slot| slot % engine.info().slots);
        let mut answers = Vec::new();
        for prompt in &request.prompts {
            config.extras.prompt_log.write(|| tokenizer.decode(&prompt.tokens, true));
            for seed in (0..order.options.choices).map(|choice| compiled.seed(choice as u32)) {
                answers.push(Answer::new(
                    order.clone(),
                    answers.len(),
                    seed,
                    prompt.tokens.clone(),
                ));
            }
        }
        let events = relay.submit(engine, request, &compiled, caller.share().reservation())?;
        order.pass.begin();
        Ok(Self { order, answers, events })
    }

    pub fn options(&self) -> &GenerationOptions {
        &self.order.options
    }

    /// Lets the control route find the job by this id, if its request asked for that.
    pub fn answer_to(&self, id: &str) {
        if let Some(switch) = &self.order.ends_reasoning {
            let context = &self.order.service;
            context.controls.register(context.caller.tenancy().id, id, switch);
        }
    }

    pub fn model_name(&self) -> &str {
        self.order.service.name()
    }

    pub fn relay(&self) -> &Relay {
        &self.order.service.relay
    }

    pub fn answers(&self) -> usize {
        self.answers.len()
    }

    /// The updates of all answers, each in its own order.
    pub fn updates(self) -> impl Stream<Item = Result<Update, ApiError>> + Send + Unpin {
        let batches = stream::unfold(self, |mut job| async {
            let (answer, event) = job.events.next().await?;
            Some((job.answers[answer].handle(event), job))
        });
        batches.flat_map(stream::iter).boxed()
    }
}

fn generate(
    settings: Arc<CompiledSettings>,
    max_tokens: Option<NonZeroUsize>,
    Order { service, options, ends_reasoning, .. }: &Order,
) -> Generate {
    let keep = match options.keep {
        Some(Keep::Tokens(count)) => {
            Some(count + usize::from(service.tokenizer.added_bos().is_some()))
        }
        Some(Keep::Prompt) | None => None,
    };
    let shift = ContextShift { keep, discard: options.discard.try_into().ok() };
    Generate {
        settings,
        max_tokens,
        ends_reasoning: ends_reasoning.clone(),
        render_special: service.config.render_special,
        context_shift: service.config.context_shift.then_some(shift),
        min_indent: options.min_indent,
        time_limit: options.time_limit,
    }
}
