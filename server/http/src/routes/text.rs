//! The replies of `POST /v1/completions`.

use axum::response::Response;
use penstock_budget::Tally;
use penstock_wire::Scores;
use penstock_wire::reply::{
    Completion, CompletionFrame, Envelope, Probabilities, PromptLogprobs, PromptScores, TextChoice,
    TextLogprobs, Verbose,
};

use super::openai::{DONE, Metadata};
use crate::dialect::{Dialect, Events};
use crate::error::ApiError;
use crate::job::Job;
use crate::reply;

const OBJECT: &str = "text_completion";

pub struct Text {
    metadata: Metadata,
    choices: Choices,
}

struct Choices {
    scores: Scores,
    /// For each answer, where its next token begins in its text.
    offsets: Vec<usize>,
}

impl Text {
    pub fn new(job: &Job) -> Self {
        let (scores, offsets) = (job.common.options.scores.clone(), vec![0; job.answers()]);
        Self { metadata: Metadata::new(job), choices: Choices { scores, offsets } }
    }
}

impl Choices {
    fn next<'a>(
        &mut self,
        index: usize,
        content: &'a str,
        generated: &'a Probabilities,
        prompt: Option<&'a PromptScores>,
    ) -> TextChoice<'a> {
        let Scores { echo, logprobs: alternatives, prompt_logprobs, .. } = self.scores;
        let echoed = prompt.filter(|_| echo);
        let offset = echoed.map_or(self.offsets[index], |prompt| prompt.text.chars().count());
        let logprobs = TextLogprobs { echoed, generated, alternatives, offset };
        self.offsets[index] = logprobs.end();
        let has_any = !generated.tokens.is_empty() || echoed.is_some() && alternatives.is_some();
        TextChoice {
            text: echoed.map_or(content.into(), |prompt| [&prompt.text, content].concat().into()),
            index,
            logprobs: has_any.then_some(logprobs),
            finish_reason: None,
            prompt_logprobs: prompt.zip(prompt_logprobs).map(PromptLogprobs::new),
            prompt_token_ids: None,
            token_ids: None,
        }
    }

    fn last<'a>(&mut self, result: &'a Completion, metadata: &Metadata) -> TextChoice<'a> {
        let Completion { index, content, completion_probabilities, prompt_scores, .. } = result;
        let choice = self.next(*index, content, completion_probabilities, prompt_scores.as_ref());
        TextChoice {
            finish_reason: Some(result.stop_type.into()),
            prompt_token_ids: result.prompt_token_ids.as_deref(),
            token_ids: metadata.token_ids(&result.tokens),
            ..choice
        }
    }
}

impl Dialect for Text {
    fn whole(mut self, results: &mut [Completion], tally: &Tally) -> Result<Response, ApiError> {
        // An echoed text is copied, and so is the text of its tokens.
        let copied =
            |it: &Completion| Some(4 * it.prompt_scores.as_ref()?.text.len() + it.content.len());
        tally.charge(results.iter().filter_map(copied).sum())?;
        let choices =
            results.iter().map(|result| self.choices.last(result, &self.metadata)).collect();
        reply::json(tally, &self.metadata.whole(OBJECT, results, choices))
    }

    fn progress(&mut self, frame: &CompletionFrame, events: &mut Events) {
        let CompletionFrame { index, content, completion_probabilities, prompt_scores, .. } = frame;
        let choice =
            self.choices.next(*index, content, completion_probabilities, prompt_scores.as_ref());
        let choice = TextChoice {
            prompt_token_ids: frame.prompt_token_ids.as_deref(),
            token_ids: self.metadata.token_ids(&frame.tokens),
            ..choice
        };
        events.data(&Envelope {
            timings: frame.timings,
            prompt_progress: frame.prompt_progress,
            verbose: self.metadata.verbose(Verbose::Frame(frame)),
            ..self.metadata.envelope(OBJECT, vec![choice])
        });
    }

    fn finish(&mut self, result: &mut Completion, last: bool, events: &mut Events) {
        self.metadata.count(result);
        events.data(&Envelope {
            usage: Some(self.metadata.usage),
            timings: Some(result.timings),
            verbose: self.metadata.verbose(Verbose::Result(result)),
            ..self.metadata.envelope(OBJECT, vec![self.choices.last(result, &self.metadata)])
        });
        if last {
            events.text(DONE);
        }
    }
}
