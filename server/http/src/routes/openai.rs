//! What `/v1/completions` and the chat route share: the envelope, and the count of tokens used.

use std::num::NonZeroUsize;
use std::sync::Arc;

use penstock_wire::reply::{Completion, Envelope, Usage, Verbose};

use crate::job::Job;
use crate::service::BUILD;

pub const DONE: &str = "data: [DONE]\n\n";

/// What every envelope of one response says.
pub struct Metadata {
    id: String,
    created: u64,
    model: Arc<str>,
    choices_per_prompt: NonZeroUsize,
    verbose: bool,
    lists_ids: bool,
    /// Of the answers counted so far.
    pub usage: Usage,
}

impl Metadata {
    /// It lets the control route find the job by the response's id, if its request asked for that.
    pub fn new(Job { context, common, ends_reasoning, .. }: &Job) -> Self {
        let id = format!("chatcmpl-{}", context.relay.id());
        if let Some(switch) = ends_reasoning {
            context.controls.register(context.caller.tenancy().id, &id, switch);
        }
        Self {
            id,
            created: context.relay.created(),
            model: common.model.clone(),
            choices_per_prompt: common.options.choices,
            // On these routes, only `__verbose` shows the settings.
            verbose: common.echo.is_some(),
            lists_ids: common.options.return_token_ids,
            usage: Usage::default(),
        }
    }

    pub fn envelope<'a, Choice>(
        &'a self,
        object: &'a str,
        choices: Vec<Choice>,
    ) -> Envelope<'a, Choice> {
        Envelope {
            choices,
            created: self.created,
            model: &self.model,
            system_fingerprint: BUILD,
            object,
            usage: None,
            id: &self.id,
            timings: None,
            prompt_progress: None,
            prompt_logprobs: None,
            prompt_token_ids: None,
            verbose: None,
        }
    }

    /// The envelope of a response that is not streamed, with the first answer's timings.
    pub fn whole<'a, Choice>(
        &'a mut self,
        object: &'a str,
        results: &'a [Completion],
        choices: Vec<Choice>,
    ) -> Envelope<'a, Choice> {
        for result in results {
            self.count(result);
        }
        Envelope {
            usage: Some(self.usage),
            timings: results.first().map(|first| first.timings),
            verbose: results.first().and_then(|first| self.verbose(Verbose::Result(first))),
            ..self.envelope(object, choices)
        }
    }

    pub fn verbose<'a>(&self, native: Verbose<'a>) -> Option<Verbose<'a>> {
        self.verbose.then_some(native)
    }

    pub fn token_ids<'a>(&self, tokens: &'a [u32]) -> Option<&'a [u32]> {
        self.lists_ids.then_some(tokens)
    }

    /// A prompt counts once, however many choices it has.
    pub fn count(&mut self, result: &Completion) {
        let usage = &mut self.usage;
        if result.index.is_multiple_of(self.choices_per_prompt.get()) {
            usage.prompt_tokens += result.tokens_evaluated;
            usage.prompt_tokens_details.cached_tokens += result.timings.cache_n;
        }
        usage.completion_tokens += result.tokens_predicted;
        if let Some(details) = &mut usage.completion_tokens_details {
            details.reasoning_tokens += result.reasoning_tokens;
        }
        usage.total_tokens = usage.prompt_tokens + usage.completion_tokens;
    }
}
