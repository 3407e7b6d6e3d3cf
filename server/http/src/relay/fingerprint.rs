//! A digest of all that decides a request's tokens, beyond what its body says.

use std::sync::Arc;

use penstock_policy::Settings;
use ring::digest::{Context, SHA256};

use crate::identity::hex;
use crate::json::to_json;
use crate::service::BUILD;
use crate::service::Service;

pub fn of_request(
    service: &Service,
    settings: &Settings,
    max_tokens: Option<usize>,
    prompts: &[Arc<[u32]>],
) -> String {
    let (config, engine) = (&service.config, service.engine.info());
    let server = (BUILD, &service.identity, &engine.backend.numerics_id, engine.context_size);
    let flags = (&config.chat, config.render_special, config.context_shift, config.keep);
    let scales = settings.lora.is_empty().then(|| service.engine.adapters().scales());
    let mut digest = Context::new(&SHA256);
    digest.update(format!("{server:?}{flags:?}{max_tokens:?}{scales:?}").as_bytes());
    digest.update(to_json(settings).as_bytes());
    for prompt in prompts {
        let numbers = [prompt.len() as u32].into_iter().chain(prompt.iter().copied());
        digest.update(&numbers.flat_map(u32::to_le_bytes).collect::<Vec<_>>());
    }
    hex(digest)
}
