use std::num::NonZeroUsize;

use penstock_engine::{
    Engine, EngineConfig, Event, Finished, Generation, Probabilities, PromptLookup, Request,
};
use penstock_model::Model;
use penstock_policy::{SamplingLayer, Settings};
use penstock_testkit::{Encoding, TinyModel};
use serde_json::Value;

/// The mapping outlives the file.
pub fn open(model: &TinyModel, encoding: Encoding) -> Model {
    Model::open(model.temp_gguf(encoding)).unwrap()
}

pub fn count(count: usize) -> NonZeroUsize {
    count.try_into().unwrap()
}

pub fn start(model: &Model, change: impl FnOnce(&mut EngineConfig)) -> Engine {
    let mut config = EngineConfig { threads: Some(count(1)), ..EngineConfig::default() };
    change(&mut config);
    Engine::start(model, config).unwrap()
}

pub fn lookup(match_tokens: usize) -> PromptLookup {
    PromptLookup { match_tokens: count(match_tokens), ..PromptLookup::default() }
}

/// The defaults, changed by the fields of a request.
pub fn settings(fields: &Value) -> Settings {
    let layer = SamplingLayer::from_request(fields.as_object().unwrap()).unwrap();
    Settings::default().with(&layer).unwrap()
}

pub fn request(prompt: &[u32], fields: &Value, max_tokens: usize) -> Request {
    let mut request = Request::new(prompt.to_vec(), settings(fields));
    request.max_tokens = Some(max_tokens);
    request
}

/// All of an answer that must not depend on how it was computed.
#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub tokens: Vec<u32>,
    pub text: String,
    /// Floats compare by value, which is by bits for all but zero and NaN.
    pub probabilities: Vec<Probabilities>,
}

pub fn finish(mut generation: Generation) -> (Answer, Finished) {
    let mut answer = Answer::default();
    assert!(matches!(generation.next_blocking(), Some(Event::Started { .. })));
    loop {
        match generation.next_blocking() {
            Some(Event::Progress { .. }) => {}
            Some(Event::Token(token)) => {
                answer.tokens.push(token.id);
                answer.text.extend(token.text);
                answer.probabilities.extend(token.probabilities);
            }
            Some(Event::Finished(finished)) => {
                assert_eq!(generation.next_blocking(), None);
                answer.text += &finished.text;
                return (answer, finished);
            }
            other => panic!("unexpected {other:?}"),
        }
    }
}

pub fn run(engine: &Engine, request: Request) -> (Answer, Finished) {
    finish(engine.submit(request).unwrap())
}
