//! `penstock serve`: bind, load, serve, drain.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use penstock_engine::Engine;
use penstock_http::{Server, Service, ServiceConfig};
use penstock_policy::Mode;
use penstock_process::{Running, Signals};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::info;

use crate::args::{AccessOptions, Options};
use crate::setup::{Checked, chat_template};
use crate::{self_check, source_watch};

/// They only move bytes. The cores belong to the engine.
const ASYNC_THREADS: usize = 2;
const ENGINE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub fn run(mut options: Options) -> Result<()> {
    if let Some(pins) = options.hub.pins.take() {
        options.replace_side_files(pins).context("--pins")?;
    }
    let checked = Checked::new(&options, Mode::Server)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(options.network.threads.unwrap_or(ASYNC_THREADS))
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(serve(options, checked));
    // A download may still be running, and need not finish.
    runtime.shutdown_background();
    outcome
}

async fn serve(mut options: Options, checked: Checked) -> Result<()> {
    let mut signals = Signals::listen()?;
    let network = options.network.config()?;
    let place = format!("--host {:?} --port {}", network.host, network.port);
    let access = AccessOptions::config(&options, &checked.policy)?;
    if access.admin_port.is_some() {
        let fetcher = options.hub.fetcher();
        for source in options.side_files().map(|(_, it)| it.clone()).chain([checked.source.clone()])
        {
            source_watch::start(&fetcher, source, access.changed_source.clone());
        }
    }
    let server = (Server::bind(network, access).await)
        .with_context(|| format!("cannot listen on {place}"))?;
    info!("listening on {}", server.url()?);
    if let Some(url) = server.admin_url()? {
        info!("the admin port is {url}");
    }

    let open = server.opener();
    let running = Running::start(|stop| server.run(stop));
    info!("loading {:?}", penstock_fetch::without_secrets(&checked.source));
    let loading = spawn_blocking(move || {
        let (service, engine) = load(&options, &checked)?;
        open(service)?;
        anyhow::Ok(engine)
    });
    let engine = tokio::select! {
        loaded = loading => loaded??,
        _ = signals.next() => return Ok(()),
    };
    let (backend, slots, context) =
        (&engine.info().backend, engine.info().slots, engine.info().context_size);
    info!("model loaded: {slots} slots of {context} tokens on {}", backend.description);

    let outcome = tokio::select! {
        linger = signals.next() => Ok(linger),
        cause = failure(&engine) => Err(anyhow!("the engine has stopped: {cause}")),
    };
    running.drain(*outcome.as_ref().unwrap_or(&Duration::ZERO), &mut signals).await?;
    outcome.map(drop)
}

fn load(options: &Options, checked: &Checked) -> Result<(Service, Engine)> {
    let loaded = checked.load(options)?;
    let template = chat_template(&loaded.model, options)?;
    let mut config =
        ServiceConfig::new(penstock_fetch::without_secrets(&checked.source), loaded.layers);
    config.chat.clone_from(&options.chat);
    config.embeddings = options.embeddings.config(loaded.model.info())?;
    config.aliases.clone_from(&options.aliases);
    config.adapter_sources =
        options.adapters.sources().map(penstock_fetch::without_secrets).collect();
    config.tags.clone_from(&options.tags);
    config.extras.clone_from(&options.extras);
    config.media.clone_from(&options.pictures.media);
    config.accept_props = options.accept_props;
    config.infill_tokens = options.batch.unwrap_or(config.infill_tokens);
    config.infill_suffix_first = options.infill_suffix_first;
    config.max_tokens = loaded.max_tokens;
    config.cache_prompt = options.cache_prompt.unwrap_or(config.cache_prompt);
    config.ping_interval = options.network.ping_interval.unwrap_or(config.ping_interval);
    config.response_lifetime = options.network.response_ttl.unwrap_or(config.response_lifetime);
    config.render_special = options.special;
    config.serve_metrics = options.metrics;
    config.serve_slots = options.serve_slots.unwrap_or(config.serve_slots);
    config.slot_folder.clone_from(&options.slot_folder);
    config.slot_limit = options.slot_limit;
    config.context_shift = options.context_shift.unwrap_or(config.context_shift);
    config.keep = options.keep.unwrap_or(config.keep);
    config.cache_types = format!("{:?} {:?}", options.key_type, options.value_type);
    let kinds = options.speculation.names();
    if !kinds.is_empty() {
        config.speculation = kinds.join(",");
    }
    let embeddings = config.embeddings;
    let service = Service::new(&loaded.model, template, loaded.engine.clone(), config)?;
    if let Some(path) = &options.record_to_check {
        let (service, engine, tokenizer) = (&service, &loaded.engine, loaded.model.tokenizer());
        self_check::run(path, &self_check::Loaded { service, engine, tokenizer, embeddings })?;
    }
    Ok((service, loaded.engine))
}

/// A server whose engine has stopped exits, so that it is started again.
async fn failure(engine: &Engine) -> String {
    loop {
        sleep(ENGINE_CHECK_INTERVAL).await;
        if let Some(cause) = engine.stats().failure {
            return cause;
        }
    }
}
