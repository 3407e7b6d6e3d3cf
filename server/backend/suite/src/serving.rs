//! An engine on the device under test.

use std::sync::Arc;

use penstock_backend::Device;
use penstock_budget::{Budget, Reservation};
use penstock_engine::{Engine, EngineConfig, Event, Events, Generate, Request, Work};
use penstock_model::Model;
use penstock_policy::{SamplingLayer, Settings};
use penstock_sampling::{CompiledSettings, Sampler, Vocabulary};
use serde_json::Value;

pub fn start(
    device: &Arc<dyn Device>,
    model: &Model,
    change: impl FnOnce(&mut EngineConfig),
) -> Engine {
    let mut config = EngineConfig::default();
    (config.device, config.context_size) = (Some(device.clone()), 256.try_into().ok());
    change(&mut config);
    Engine::start(model, config).unwrap()
}

/// The defaults, changed by the fields of a request.
pub fn settings(fields: &Value) -> Settings {
    let layer = SamplingLayer::from_request(fields.as_object().unwrap()).unwrap();
    Settings::default().with(&layer).unwrap()
}

fn memory() -> Reservation {
    Budget::unlimited().share().reservation()
}

fn compile(settings: &Settings, vocabulary: &Arc<Vocabulary>) -> Arc<CompiledSettings> {
    CompiledSettings::new(settings.clone().into(), vocabulary, memory()).unwrap()
}

pub fn new_sampler(settings: &Settings, vocabulary: &Arc<Vocabulary>, prompt: &[u32]) -> Sampler {
    Sampler::new(&compile(settings, vocabulary), prompt, 0).unwrap()
}

pub fn submit(engine: &Engine, prompt: &[u32], fields: &Value, count: usize) -> Events {
    let mut generate = Generate::new(compile(&settings(fields), engine.vocabulary()));
    generate.max_tokens = count.try_into().ok();
    engine.submit(Request::new(vec![prompt.into()], Work::Generate(generate)), memory()).unwrap()
}

pub fn tokens(mut events: Events) -> Vec<u32> {
    let token = |(_, event)| match event {
        Event::Token(token) => Some(token.id),
        Event::Failed(error) => panic!("{error}"),
        _ => None,
    };
    std::iter::from_fn(|| pollster::block_on(events.next())).filter_map(token).collect()
}

pub fn generate(engine: &Engine, prompt: &[u32], fields: &Value, count: usize) -> Vec<u32> {
    tokens(submit(engine, prompt, fields, count))
}
