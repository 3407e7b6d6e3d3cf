//! The replies of `POST /v1/completions`.

use axum::response::Response;
use penstock_budget::Tally;
use penstock_wire::reply::{Completion, CompletionFrame, Envelope, Logprobs, TextChoice, Verbose};

use super::openai::{DONE, Metadata};
use crate::dialect::{Dialect, Events};
use crate::error::ApiError;
use crate::job::Job;
use crate::reply;

const OBJECT: &str = "text_completion";

pub struct Text(Metadata);

impl Text {
    pub fn new(job: &Job) -> Self {
        Self(Metadata::new(job))
    }
}

fn final_choice(result: &Completion) -> TextChoice<'_> {
    TextChoice {
        text: &result.content,
        index: result.index,
        logprobs: Logprobs::of(&result.completion_probabilities),
        finish_reason: Some(result.stop_type.into()),
    }
}

impl Dialect for Text {
    fn whole(mut self, results: &[Completion], tally: &Tally) -> Result<Response, ApiError> {
        reply::json(
            tally,
            &self.0.whole(OBJECT, results, results.iter().map(final_choice).collect()),
        )
    }

    fn progress(&mut self, frame: &CompletionFrame, events: &mut Events) {
        let choice = TextChoice {
            text: &frame.content,
            index: frame.index,
            logprobs: Logprobs::of(&frame.completion_probabilities),
            finish_reason: None,
        };
        events.data(&Envelope {
            timings: frame.timings,
            prompt_progress: frame.prompt_progress,
            verbose: self.0.verbose(Verbose::Frame(frame)),
            ..self.0.envelope(OBJECT, vec![choice])
        });
    }

    fn finish(&mut self, result: &Completion, last: bool, events: &mut Events) {
        self.0.count(result);
        events.data(&Envelope {
            usage: Some(self.0.usage),
            timings: Some(result.timings),
            verbose: self.0.verbose(Verbose::Result(result)),
            ..self.0.envelope(OBJECT, vec![final_choice(result)])
        });
        if last {
            events.text(DONE);
        }
    }
}
