//! `POST /v1/completions`.

use axum::response::Response;
use penstock_wire::{Completion, CompletionFrame, Envelope, TextChoice};

use super::native;
use super::openai::{DONE, Stationery, logprobs};
use crate::body::Posted;
use crate::dialect::{Dialect, respond};
use crate::error::ApiError;
use crate::json::{json_response, to_json};

const OBJECT: &str = "text_completion";

pub async fn complete(posted: Posted) -> Result<Response, ApiError> {
    let job = posted.read(native::submit).await?;
    let dialect = Text(Stationery::new(&job));
    respond(job, dialect).await
}

struct Text(Stationery);

fn final_choice(result: Completion) -> TextChoice {
    TextChoice {
        text: result.content,
        index: result.index,
        logprobs: logprobs(result.completion_probabilities),
        finish_reason: Some(result.stop_type.into()),
    }
}

impl Dialect for Text {
    fn whole(self, results: Vec<Completion>) -> Response {
        json_response(&self.0.whole(OBJECT, results, final_choice))
    }

    fn progress(&mut self, frame: CompletionFrame) -> Vec<String> {
        let verbose = self.0.verbose(&frame);
        let choice = TextChoice {
            text: frame.content,
            index: frame.index,
            logprobs: logprobs(frame.completion_probabilities),
            finish_reason: None,
        };
        vec![to_json(&Envelope {
            timings: frame.timings,
            prompt_progress: frame.prompt_progress,
            verbose,
            ..self.0.envelope(OBJECT, vec![choice])
        })]
    }

    fn finish(&mut self, result: Completion, last: bool) -> Vec<String> {
        self.0.count(&result);
        let chunk = Envelope {
            usage: Some(self.0.usage),
            timings: Some(result.timings),
            verbose: self.0.verbose(&result),
            ..self.0.envelope(OBJECT, vec![final_choice(result)])
        };
        [to_json(&chunk)].into_iter().chain(last.then(|| DONE.into())).collect()
    }
}
