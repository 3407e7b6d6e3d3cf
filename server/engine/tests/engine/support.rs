use std::num::NonZeroUsize;
use std::sync::Arc;

use penstock_budget::{Budget, Reservation};
use penstock_engine::{
    CompiledSettings, Engine, EngineConfig, Event, Events, Finished, Generate, PlacedPicture,
    Probabilities, Prompt, PromptLookup, Request, RequestError, Work,
};
use penstock_model::Model;
use penstock_policy::{SamplingLayer, Settings};
use penstock_testkit::{Encoding, Recording, TinyModel};
use serde_json::Value;

/// The mapping outlives the file.
pub fn open(model: &TinyModel, encoding: Encoding) -> Model {
    Model::open(model.temp_gguf(encoding)).unwrap()
}

pub fn recorded(name: &str) -> Model {
    recorded_as(name, Encoding::F32)
}

pub fn recorded_as(name: &str, encoding: Encoding) -> Model {
    Model::open(Recording::named(name).gguf(encoding).temp()).unwrap()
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

/// A request with one answer, for any engine.
#[derive(Clone)]
pub struct Case {
    pub prompt: Vec<u32>,
    pub pictures: Arc<[PlacedPicture]>,
    pub settings: Settings,
    pub max_tokens: Option<NonZeroUsize>,
    /// When absent, it generates.
    pub work: Option<Work>,
    pub cache_prompt: bool,
}

/// With no tokens to generate, it only reads its prompt.
pub fn request(prompt: &[u32], fields: &Value, max_tokens: usize) -> Case {
    let (prompt, settings) = (prompt.to_vec(), settings(fields));
    let work = (max_tokens == 0).then_some(Work::Read { exports: false });
    let (pictures, max_tokens) = (Arc::default(), max_tokens.try_into().ok());
    Case { prompt, pictures, settings, max_tokens, work, cache_prompt: true }
}

impl Case {
    pub fn compiled(&self, engine: &Engine) -> Arc<CompiledSettings> {
        CompiledSettings::new(self.settings.clone().into(), engine.vocabulary(), memory()).unwrap()
    }

    pub fn on(&self, engine: &Engine) -> Request {
        let generate =
            Generate { max_tokens: self.max_tokens, ..Generate::new(self.compiled(engine)) };
        let work = self.work.clone().unwrap_or(Work::Generate(generate));
        let prompt = Prompt { pictures: self.pictures.clone(), ..self.prompt.clone().into() };
        let request = Request::new(vec![prompt], work);
        Request { cache_prompt: self.cache_prompt, ..request }
    }
}

pub fn memory() -> Reservation {
    Budget::unlimited().share().reservation()
}

pub fn submit(engine: &Engine, case: &Case) -> Result<Events, RequestError> {
    engine.submit(case.on(engine), memory())
}

pub fn next(events: &mut Events) -> Option<Event> {
    pollster::block_on(events.next()).map(|(_, event)| event)
}

/// All of an answer that must not depend on how it was computed.
#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub tokens: Vec<u32>,
    pub text: String,
    /// Floats compare by value, which is by bits for all but zero and NaN.
    pub probabilities: Vec<Probabilities>,
}

pub fn finish(mut events: Events) -> (Answer, Finished) {
    let mut answer = Answer::default();
    assert!(matches!(next(&mut events), Some(Event::Started { .. })));
    loop {
        match next(&mut events) {
            Some(Event::Progress { .. }) => {}
            Some(Event::Token(token)) => {
                answer.tokens.push(token.id);
                answer.text.extend(token.text);
                answer.probabilities.extend(token.probabilities);
            }
            Some(Event::Finished(finished)) => {
                assert_eq!(next(&mut events), None);
                answer.text += &finished.text;
                return (answer, finished);
            }
            other => panic!("unexpected {other:?}"),
        }
    }
}

pub fn run(engine: &Engine, request: &Case) -> (Answer, Finished) {
    finish(submit(engine, request).unwrap())
}
