//! An engine on the device under test.

use std::sync::Arc;

use penstock_backend::Device;
use penstock_engine::{Engine, EngineConfig, Event, Generation, Request};
use penstock_model::Model;
use penstock_policy::{SamplingLayer, Settings};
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

pub fn submit(engine: &Engine, prompt: &[u32], fields: &Value, count: usize) -> Generation {
    let mut request = Request::new(prompt.to_vec(), settings(fields));
    request.max_tokens = Some(count);
    engine.submit(request).unwrap()
}

pub fn tokens(mut generation: Generation) -> Vec<u32> {
    let token = |event| match event {
        Event::Token(token) => Some(token.id),
        Event::Failed(error) => panic!("{error}"),
        _ => None,
    };
    std::iter::from_fn(|| generation.next_blocking()).filter_map(token).collect()
}

pub fn generate(engine: &Engine, prompt: &[u32], fields: &Value, count: usize) -> Vec<u32> {
    tokens(submit(engine, prompt, fields, count))
}
