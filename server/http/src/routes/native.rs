//! `POST /completion` and `POST /infill`.

use std::sync::Arc;

use axum::response::Response;
use penstock_wire::{Completion, CompletionFrame, Fields, Object};
use serde_json::{Value, json};

use crate::body::Posted;
use crate::context::Context;
use crate::dialect::{Dialect, respond};
use crate::error::ApiError;
use crate::job::Job;
use crate::json::{json_response, to_json};
use crate::{infill, prompts};

pub async fn complete(posted: Posted) -> Result<Response, ApiError> {
    answer(posted.read(submit).await?).await
}

pub async fn infill(posted: Posted) -> Result<Response, ApiError> {
    let job = posted.read(|service, body| {
        Job::submit(service, body, vec![infill::prompt(service, Fields(body))?])
    });
    answer(job.await?).await
}

async fn answer(job: Job) -> Result<Response, ApiError> {
    let dialect = Native { response_fields: job.options().response_fields.clone() };
    respond(job, dialect).await
}

pub fn submit(service: &Arc<Context>, body: &mut Object) -> Result<Job, ApiError> {
    Job::submit(service, body, prompts::of_completion(&service.tokenizer, Fields(body))?)
}

struct Native {
    response_fields: Vec<String>,
}

impl Native {
    fn select(&self, result: &Completion) -> Value {
        let whole = json!(result);
        if self.response_fields.is_empty() {
            return whole;
        }
        let found = self.response_fields.iter().filter_map(|path| {
            let value = path.split('/').try_fold(&whole, |parent, key| parent.get(key))?;
            Some((path.as_str(), value))
        });
        // A path that is listed twice is copied once.
        let mut selected = Object::new();
        for (path, value) in found {
            selected.entry(path).or_insert_with(|| value.clone());
        }
        selected.into()
    }
}

impl Dialect for Native {
    fn whole(self, results: Vec<Completion>) -> Response {
        match &results[..] {
            [only] => json_response(&self.select(only)),
            several => {
                json_response(&several.iter().map(|each| self.select(each)).collect::<Value>())
            }
        }
    }

    fn progress(&mut self, frame: CompletionFrame) -> Vec<String> {
        vec![to_json(&frame)]
    }

    fn finish(&mut self, result: Completion, _last: bool) -> Vec<String> {
        vec![to_json(&self.select(&result))]
    }
}
