use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use penstock_chat::{ChatDefaults, ChatFormat};
use penstock_engine::{Engine, Normalization, Pooling, RequestError};
use penstock_model::{ChatTemplate, Model, ModelInfo, Tokenizer, Vision};
use penstock_policy::{AdapterUse, ServerLayers};
use penstock_wire::Keep;
use penstock_wire::reply::Vocabulary;
use serde_json::Value;

use crate::controls::Controls;
use crate::error::ApiError;
use crate::extras::Extras;
use crate::identity::{self, Identity};
use crate::media::{Media, MediaConfig};
use crate::metrics::Metrics;
use crate::stored::Store;
use crate::template_origin::TemplateOrigin;

pub(crate) const BUILD: &str = concat!("penstock-", env!("CARGO_PKG_VERSION"));

#[derive(Debug, Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they mirror independent flags")]
pub struct ServiceConfig {
    /// The model's path or URI, which names it when it has no alias.
    pub source: String,
    pub aliases: BTreeSet<String>,
    pub tags: BTreeSet<String>,
    /// Where each adapter came from, which gives it its name.
    pub adapter_sources: Vec<String>,
    pub accept_props: bool,
    pub extras: Extras,
    pub media: MediaConfig,
    /// The tokens around the cursor that `/infill` keeps.
    pub infill_tokens: usize,
    pub infill_suffix_first: bool,
    /// With the policy, what applies where a request is silent, as do the next three.
    pub layers: ServerLayers,
    pub chat: ChatDefaults,
    /// When absent, the embedding and rerank routes are off.
    pub embeddings: Option<EmbeddingConfig>,
    pub max_tokens: Option<usize>,
    pub cache_prompt: bool,
    /// The silence after which a stream gets a comment. Zero sends none.
    pub ping_interval: Duration,
    pub render_special: bool,
    pub serve_metrics: bool,
    pub serve_slots: bool,
    /// The folder for saved slots. Without one, they cannot be saved, restored or erased.
    pub slot_folder: Option<PathBuf>,
    /// The bytes that one caller's saved slots may take.
    pub slot_limit: Option<u64>,
    /// How long a response of the Responses API is stored. Zero stores none.
    pub response_lifetime: Duration,
    pub context_shift: bool,
    pub keep: Keep,
    /// The kinds of speculation in use, as `--spec-type` spells them. It is only shown.
    pub speculation: String,
    /// The types of the cached keys and values. Only equality counts.
    pub cache_types: String,
}

impl ServiceConfig {
    pub fn new(source: String, layers: ServerLayers) -> Self {
        Self {
            source,
            aliases: BTreeSet::new(),
            tags: BTreeSet::new(),
            adapter_sources: Vec::new(),
            accept_props: false,
            extras: Extras::default(),
            media: MediaConfig::default(),
            infill_tokens: 2048,
            infill_suffix_first: false,
            layers,
            chat: ChatDefaults::default(),
            embeddings: None,
            max_tokens: None,
            cache_prompt: true,
            ping_interval: Duration::from_secs(30),
            render_special: false,
            serve_metrics: false,
            serve_slots: true,
            slot_folder: None,
            slot_limit: None,
            response_lifetime: Duration::from_hours(1),
            context_shift: false,
            keep: Keep::Tokens(0),
            speculation: "none".into(),
            cache_types: String::new(),
        }
    }

    /// The settings that shape an answer. Only equality counts.
    fn of_answers(&self) -> String {
        let Self { layers, chat, max_tokens, render_special, context_shift, keep, .. } = self;
        let infill = (self.infill_tokens, self.infill_suffix_first);
        let ending = (max_tokens, render_special, context_shift, keep);
        format!("{layers:?} {chat:?} {ending:?} {infill:?} {}", self.cache_types)
    }
}

/// How a server embeds. With [`Pooling::Rank`] it reranks instead.
#[derive(Debug, Clone, Copy)]
pub struct EmbeddingConfig {
    pub pooling: Pooling,
    /// Where a request is silent.
    pub normalization: Normalization,
}

/// A loaded model, and all else that requests share. It knows no caller.
pub struct Service {
    pub(crate) config: ServiceConfig,
    pub(crate) identity: Identity,
    /// Present if it takes pictures, as is `vision`.
    pub(crate) tower_identity: Option<String>,
    pub(crate) vision: Option<Arc<Vision>>,
    pub(crate) media: Media,
    pub(crate) engine: Engine,
    pub(crate) model: ModelInfo,
    pub(crate) tokenizer: Arc<Tokenizer>,
    pub(crate) chat: ChatFormat,
    pub(crate) template_origin: TemplateOrigin,
    pub(crate) metrics: Metrics,
    pub(crate) controls: Controls,
    pub(crate) responses: Store,
    pub(crate) started: u64,
}

impl Service {
    /// Fails once the engine has stopped.
    pub(crate) fn require_engine(&self) -> Result<(), ApiError> {
        let failure = self.engine.stats().failure;
        failure
            .map_or(Ok(()), |cause| Err(ApiError::Busy(RequestError::Stopped(cause).to_string())))
    }

    pub fn new(
        model: &Model,
        template: ChatTemplate,
        engine: Engine,
        config: ServiceConfig,
    ) -> Result<Self, penstock_model::Error> {
        let pooling = format!("{:?}", config.embeddings);
        let templates = (template.source(), template.tool_use_source());
        let settings = format!("{templates:?} {}", config.of_answers());
        let vision = model.vision().filter(|_| engine.info().tower_numerics_id.is_some());
        let template_origin = TemplateOrigin::of(&template, model);
        let chat = ChatFormat::new(template);
        Ok(Self {
            tower_identity: vision.map(|vision| identity::of_tower(model, vision)).transpose()?,
            chat: vision.iter().fold(chat, |chat, vision| chat.with_pictures(vision.spelling())),
            vision: vision.cloned(),
            media: Media::new(&config.media),
            responses: Store::new(config.response_lifetime),
            config,
            identity: Identity::new(model, engine.info().context_size, &pooling, &settings)?,
            template_origin,
            engine,
            model: model.info().clone(),
            tokenizer: model.tokenizer(),
            metrics: Metrics::new(),
            controls: Controls::default(),
            started: unix_time(),
        })
    }

    /// All that decides its logits under the adapters of a request, besides its numerics id.
    pub fn identity(&self, adapters: &[AdapterUse]) -> Value {
        let scales = self.engine.adapters().scales_of(adapters).unwrap_or_default();
        let mut identity = self.identity.describe(&scales);
        if let Some(tower) = &self.tower_identity {
            identity["tower"] = tower.as_str().into();
        }
        identity
    }

    /// What the routes will do, for `/props` and `/models`.
    pub(crate) fn tasks(&self) -> Vec<&'static str> {
        let pooled = |config: EmbeddingConfig| match config.pooling {
            Pooling::Rank => "rerank",
            _ => "embedding",
        };
        let completion = self.model.generates.then_some("completion");
        completion.into_iter().chain(self.config.embeddings.map(pooled)).collect()
    }

    pub(crate) fn vocabulary(&self) -> Arc<dyn Vocabulary> {
        Arc::new(TokenTexts(self.tokenizer.clone()))
    }

    /// The model's name, which with no alias says where it was read from.
    pub(crate) fn full_name(&self) -> &str {
        self.config.aliases.first().unwrap_or(&self.config.source)
    }

    /// The model's name, with no folder, host or bucket.
    pub(crate) fn short_name(&self) -> &str {
        let name = self.full_name();
        if !self.config.aliases.is_empty() || name.starts_with("hf://") {
            return name;
        }
        name.rsplit('/').find(|part| !part.is_empty()).unwrap_or(name)
    }
}

struct TokenTexts(Arc<Tokenizer>);

impl Vocabulary for TokenTexts {
    fn token_bytes(&self, id: u32) -> &[u8] {
        self.0.token_bytes(id)
    }

    fn is_control(&self, id: u32) -> bool {
        self.0.is_control(id)
    }
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
