//! What several targets need.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use penstock_budget::{Budget, Limits, Share};
use penstock_engine::{
    CompiledSettings, Engine, EngineConfig, EngineError, Event, Request, RequestError,
};
use penstock_model::{Model, Tokenizer};
use penstock_policy::{PARAMETERS, Settings};
use penstock_sampling::Sampler;
use penstock_testkit::{Encoding, Shape, TinyModel};
use ring::digest::{SHA256, digest};

pub fn smallest_model() -> TinyModel {
    let shape =
        Shape { layers: 1, width: 32, hidden_width: 32, heads: 1, kv_heads: 1, ..Shape::default() };
    TinyModel::random_with(shape, 1)
}

pub fn start(model: &Model) -> Result<Engine, EngineError> {
    let mut config = EngineConfig::default();
    (config.threads, config.context_size) = (NonZeroUsize::new(1), NonZeroUsize::new(96));
    Engine::start(model, config)
}

/// It lasts for the whole run, so whatever one input does to it shows in the next.
pub static SERVED: LazyLock<(Engine, Arc<Tokenizer>)> = LazyLock::new(|| {
    let model = Model::open(smallest_model().temp_gguf(Encoding::F32)).unwrap();
    (start(&model).unwrap(), model.tokenizer())
});

/// A caller's share of a server's memory.
pub fn share() -> Share {
    Budget::new(Limits::default()).share()
}

pub fn compile(
    settings: impl Into<Arc<Settings>>,
    engine: &Engine,
) -> Option<Arc<CompiledSettings>> {
    CompiledSettings::new(settings.into(), engine.vocabulary(), share().reservation()).ok()
}

/// Whether the request finished. It may fail, but may not take the engine with it.
pub fn finishes(engine: &Engine, request: Request) -> bool {
    let submitted = engine.submit(request, share().reservation());
    let last =
        submitted.map(|mut events| std::iter::from_fn(|| pollster::block_on(events.next())).last());
    match last {
        Ok(Some((_, Event::Failed(error)))) | Err(error) => survives(&error),
        Ok(_) => true,
    }
}

pub fn survives(error: &RequestError) -> bool {
    assert!(!matches!(error, RequestError::Stopped(_)), "{error}");
    false
}

/// Draws from fixed logits until the sampler ends or refuses. Gives the tokens.
pub fn draw(sampler: &mut Sampler, count: usize) -> Vec<u32> {
    let vocabulary = SERVED.0.vocabulary();
    let logits: Vec<_> = (0..vocabulary.size()).map(|id| (id * 37 % 101) as f32 / 16.0).collect();
    let drawn = std::iter::from_fn(|| Some(sampler.sample(&logits).ok()?.token));
    let tokens: Vec<_> = drawn.take(count).take_while(|&id| !vocabulary.is_end(id)).collect();
    assert!(tokens.iter().all(|&id| (id as usize) < logits.len()), "{tokens:?}");
    tokens
}

/// The bytes and then their checksum, which no fuzzer could guess.
pub fn sealed(bytes: &[u8]) -> Vec<u8> {
    [bytes, digest(&SHA256, bytes).as_ref()].concat()
}

pub fn unsealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.len() - SHA256.output_len());
    bytes
}

pub fn words(list: &str) -> Vec<String> {
    list.split(' ').map(String::from).collect()
}

pub fn edge_values() -> Vec<String> {
    words("0 -1 0.5 1e-45 3e38 -3e38 1e999 2147483647 4294967296 18446744073709551615 true null []")
}

/// Each sampler field as a key in JSON, and values for it.
pub fn request_words() -> Vec<String> {
    let keys = PARAMETERS.iter().map(|row| format!("\"{}\":1,", row.field));
    keys.chain(edge_values()).collect()
}
