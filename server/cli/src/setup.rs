//! From options to a running engine, in two stages so that a mistake shows before any slow work.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use penstock_engine::{Device, DraftModel, Engine, EngineConfig, PromptLookup, Speculation};
use penstock_model::{ChatTemplate, Model, ModelOptions, Projector};
use penstock_policy::{FlagReader, Mode, Policy, SamplingLayer, ServerLayers, Settings};

use crate::args::{Options, SpeculationOptions};
use crate::cache_size;
use crate::hub::HubOptions;
use crate::model_defaults;
use crate::pictures::{self, TextOnly};

const DEFAULT_BATCH: usize = 2048;

/// Options that have passed every check that needs no model.
pub struct Checked {
    pub source: String,
    mode: Mode,
    device: Option<Arc<dyn Device>>,
    pub policy: Policy,
    flags: SamplingLayer,
}

pub struct Opened {
    pub model: Model,
    pub text_only: Option<TextOnly>,
    pub settings: Settings,
    pub layers: ServerLayers,
}

pub struct Loaded {
    pub model: Model,
    pub engine: Engine,
    pub settings: Settings,
    pub layers: ServerLayers,
    pub max_tokens: Option<usize>,
}

impl Checked {
    pub fn new(options: &Options, mode: Mode) -> Result<Self> {
        let checked = Self::on_the_cpu(options, mode)?;
        Ok(Self { device: options.device.open()?, ..checked })
    }

    /// As if no flag named a device.
    pub fn on_the_cpu(options: &Options, mode: Mode) -> Result<Self> {
        let mut flags = FlagReader::new(mode).escapes(options.escape.unwrap_or(true));
        for (name, value) in &options.sampler_flags {
            flags.set(name, value)?;
        }
        let policy = options.policy.as_ref().map(Policy::read).transpose().context("--policy")?;
        let (policy, flags) = (policy.unwrap_or_default(), flags.finish());
        penstock_sampling::check_grammar(&Settings::resolve(mode, [&policy.layer(), &flags])?)?;
        options.embeddings.check(options.is_linked)?;
        cache_size::check(options)?;
        let source = model_source(options)?;
        Ok(Self { source, mode, device: None, policy, flags })
    }

    /// Fetches the model if need be, and starts the engine on it.
    pub fn load(&self, options: &Options) -> Result<Loaded> {
        let Opened { model, text_only, settings, layers } = self.open(options)?;
        let mut config = self.engine_config(options, &model)?;
        if self.mode == Mode::Server {
            pictures::announce(options, &model, text_only.as_ref());
        }
        if model.vision().is_some() {
            let choice = options.pictures.device();
            config.tower.device = options.device.for_tower(choice).context("--mmproj-device")?;
        }
        let (needs, trained) = (config.footprints(&model)?, model.info().training_context);
        let size = cache_size::choose(options, config.slots.get(), &needs, trained)?;
        config.context_size = NonZeroUsize::new(size.context);
        config.kv_tokens = NonZeroUsize::new(size.tokens);
        let engine = options.placement.around(|| Ok(Engine::start(&model, config)?))?;
        engine.adapters().set(&layers.adapters)?;
        engine.adapters().check(&settings.lora)?;
        let max_tokens = if options.gives_max_tokens {
            options.max_tokens
        } else {
            model_defaults::max_tokens(&model)
        };
        Ok(Loaded { model, engine, settings, layers, max_tokens })
    }

    /// Fetches the model if need be, and reads all of it but its weights.
    pub fn open(&self, options: &Options) -> Result<Opened> {
        let mut reading = options.reading.clone();
        reading.may_lack_output = options.embeddings.is_on();
        reading.pooling = options.embeddings.pooling();
        reading.rerank_template.clone_from(&options.chat_template);
        reading.adapters = options.adapters.locate(&options.hub)?;
        reading.steering = options.adapters.steering(&options.hub)?;
        let (model, text_only) = pictures::open(options, &self.source, &reading)?;
        let suggested = model_defaults::layer(&model)?;
        let settings =
            Settings::resolve(self.mode, [&suggested, &self.policy.layer(), &self.flags])?;
        let adapters = options.adapters.uses();
        let layers = ServerLayers { model: suggested, flags: self.flags.clone(), adapters };
        Ok(Opened { model, text_only, settings, layers })
    }

    /// With the KV cache's size left open.
    pub fn engine_config(&self, options: &Options, model: &Model) -> Result<EngineConfig> {
        let mut config = EngineConfig::default();
        if self.device.is_some() {
            options.device.check_layers(model.graph().layers())?;
        }
        config.device.clone_from(&self.device);
        config.threads = options.threads.and_then(NonZeroUsize::new);
        config.batch_threads = options.batch_threads.and_then(NonZeroUsize::new);
        config.continuous_batching = options.continuous_batching.unwrap_or(true);
        config.sleep_after =
            options.sleep_seconds.map(|seconds| Duration::from_secs(seconds as u64));
        config.wake_hook = Some(Arc::new(options.placement.clone()));
        config.isa = options.isa;
        config.asynchronous = options.asynchronous.unwrap_or(config.asynchronous);
        config.key_type = options.key_type.unwrap_or_default();
        config.value_type = options.value_type.unwrap_or_default();
        config.checkpoints = options.checkpoints;
        config.tower.batch_tokens = options.pictures.batch_tokens.and_then(NonZeroUsize::new);
        config.speculation = speculation(&options.speculation, &options.hub)?;

        let ubatch = options.ubatch.unwrap_or(config.batch_tokens.get());
        set_count(
            &mut config.batch_tokens,
            Some(ubatch.min(options.batch.unwrap_or(DEFAULT_BATCH))),
        );
        set_count(
            &mut config.slots,
            if self.mode == Mode::Offline { Some(1) } else { options.slots },
        );
        Ok(config)
    }
}

pub fn chat_template(model: &Model, options: &Options) -> Result<ChatTemplate> {
    match &options.chat_template {
        Some(source) => ChatTemplate::new(source, &model.tokenizer())
            .context("--chat-template or --chat-template-file"),
        None => model.chat_template().context("give a template with --chat-template-file"),
    }
}

/// The model's path or URI.
pub fn model_source(options: &Options) -> Result<String> {
    let repository = match (&options.hf_repo, &options.hf_file) {
        (None, Some(_)) => bail!("-hff names a file in a repository; name that with -hf"),
        (Some(repo), Some(file)) => Some(format!("hf://{repo}/{file}")),
        (repo, None) => repo.as_ref().map(|repo| format!("hf://{repo}")),
    };
    let ways = [
        // On llama-server a repository beats a path.
        ("-m", options.model.clone().filter(|_| !options.is_linked || repository.is_none())),
        ("-hf", repository),
        ("-mu", options.hub.model_url.clone()),
        ("-dr", options.hub.docker_repo.as_deref().map(penstock_fetch::docker_hub_uri)),
    ];
    let mut named = ways.into_iter().filter_map(|(flag, source)| Some((flag, source?)));
    match (named.next(), named.next()) {
        (Some((_, source)), None) => Ok(source),
        (Some((one, _)), Some((other, _))) => {
            bail!("{one} and {other} both name a model; give one of them")
        }
        _ => bail!("no model was named; give -m a GGUF file, a folder or hf://owner/repo"),
    }
}

fn speculation(options: &SpeculationOptions, hub: &HubOptions) -> Result<Speculation> {
    let mut speculation = Speculation::default();
    if let Some(source) = &options.draft_model {
        let mut reading = ModelOptions::default();
        reading.vision.projector = Projector::None;
        let path = hub.of(options.draft_kind()).locate(source);
        let model = path.and_then(|path| Model::open_with(path, &reading));
        let mut draft = DraftModel::new(model.context("-md")?);
        draft.max_tokens = options.draft_max.unwrap_or(draft.max_tokens);
        draft.min_tokens = options.draft_min.unwrap_or(draft.min_tokens);
        draft.min_probability = options.draft_probability.unwrap_or(draft.min_probability);
        draft.key_type = options.draft_key_type.unwrap_or_default();
        draft.value_type = options.draft_value_type.unwrap_or_default();
        draft.threads = options.draft_threads.and_then(NonZeroUsize::new);
        draft.batch_threads = options.draft_batch_threads.and_then(NonZeroUsize::new);
        speculation.draft_model = Some(draft);
    }
    if let Some(sizes) = options.lookup() {
        let mut lookup = PromptLookup::default();
        set_count(&mut lookup.match_tokens, sizes.matched);
        set_count(&mut lookup.min_hits, sizes.hits);
        lookup.min_tokens = sizes.shortest.unwrap_or(lookup.min_tokens);
        let cap = options.draft_max.filter(|_| options.draft_model.is_none());
        let bounds = sizes.longest.into_iter().chain(cap);
        lookup.max_tokens = bounds.min().unwrap_or(lookup.max_tokens);
        speculation.lookup = Some(lookup);
    }
    Ok(speculation)
}

fn set_count(count: &mut NonZeroUsize, given: Option<usize>) {
    *count = given.and_then(NonZeroUsize::new).unwrap_or(*count);
}
