//! A digest of all that decides a request's tokens, beyond what its body says.

use penstock_engine::Prompt;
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
    prompts: &[Prompt],
) -> String {
    let (config, engine) = (&service.config, service.engine.info());
    let server = (BUILD, &service.identity, &engine.backend.numerics_id, engine.context_size);
    let flags = (&config.chat, config.render_special, config.context_shift, config.keep);
    let scales = settings.lora.is_empty().then(|| service.engine.adapters().scales());
    let mut digest = Context::new(&SHA256);
    digest.update(format!("{server:?}{flags:?}{max_tokens:?}{scales:?}").as_bytes());
    digest.update(to_json(settings).as_bytes());
    for Prompt { tokens, pictures, .. } in prompts {
        let numbers = [tokens.len() as u32].into_iter().chain(tokens.iter().copied());
        digest.update(&numbers.flat_map(u32::to_le_bytes).collect::<Vec<_>>());
        // By their files, since a URL may give another one the next time.
        for placed in pictures.iter() {
            let tower = (&service.tower_identity, &engine.tower_numerics_id);
            digest.update(format!("{tower:?}{}", placed.start).as_bytes());
            digest.update(&placed.picture.digest().0);
        }
    }
    hex(digest)
}
