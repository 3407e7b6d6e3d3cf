//! Chooses the way to fetch a source.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_model::Error;

use crate::failure::{Failure, FetchError};
use crate::job::{Goal, Job, Located, Pinned, stale};
use crate::progress::Progress;
use crate::settings::Settings;
use crate::source::{Kind, Source};
use crate::stamp::stamp;
use crate::store::Store;
use crate::{https, hub, local, oci, remote, s3};

/// Finds models as a set of variables directs. Its methods block, and report progress on standard
/// error.
#[derive(Clone)]
pub struct Fetcher {
    pub(crate) settings: Settings,
    progress: Arc<Progress>,
    like_llama_server: bool,
    wants_projector: bool,
}

impl Fetcher {
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self {
            settings: Settings::new(variables),
            progress: Arc::default(),
            like_llama_server: false,
            wants_projector: false,
        }
    }

    pub fn from_env() -> Self {
        let home = std::env::home_dir().map(|home| ("HOME".into(), home.into_os_string()));
        let variables = std::env::vars_os().chain(home);
        Self::new(
            variables
                .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())),
        )
    }

    #[must_use]
    pub fn with(mut self, variable: &str, value: &str) -> Self {
        self.settings.set(variable, value);
        self
    }

    /// Whether to pick among a hub's files as llama-server does: GGUF first, and never asking.
    #[must_use]
    pub fn like_llama_server(self, like_llama_server: bool) -> Self {
        Self { like_llama_server, ..self }
    }

    /// A repository or an artifact then stands for its projector, and not for its model.
    #[must_use]
    pub fn for_projector(self) -> Self {
        Self { wants_projector: true, ..self }
    }

    /// Whether to read `LLAMA_CACHE` and `MODEL_ENDPOINT`, which then beat the hub's own variables.
    #[must_use]
    pub fn with_llama_variables(mut self, reads: bool) -> Self {
        self.settings.is_llama_servers = reads;
        self
    }

    pub fn progress(&self) -> Arc<Progress> {
        self.progress.clone()
    }

    /// Where converted weights are kept, beside the downloads.
    pub fn conversion_cache(&self) -> Result<PathBuf, Error> {
        Ok(self.own_cache()?.join("converted"))
    }

    /// The path to open for a URI or a path. What is cached takes no request.
    pub fn locate(&self, source: &str) -> Result<PathBuf, Error> {
        Ok(self.open(source)?.path)
    }

    /// As [`Self::locate`], and it says what the source stood for.
    pub fn open(&self, text: &str) -> Result<Located, Error> {
        let located = Source::parse(text).and_then(|source| match (&source.kind, &source.pin) {
            (Kind::Path, None) => Ok(Located::new(source.place.into(), text.into())),
            (Kind::Hub, None) => hub::locate(&self.job(&source, Goal::Open)),
            _ => Ok(self.fetch(&source, Goal::Open)?.into()),
        });
        located.map_err(|failure| FetchError::new(text, &failure).error)
    }

    /// The source of the projector that comes with a model, at the same commit or in the same
    /// manifest. `uri` is the model's once it is located or pinned.
    pub fn projector_of(&self, uri: &str) -> Result<Option<String>, FetchError> {
        let found = Source::parse(uri).and_then(|source| match source.kind {
            Kind::Hub => hub::projector(&self.job(&source, Goal::Open)),
            Kind::Oci => oci::projector(&self.job(&source, Goal::Open)),
            Kind::Path | Kind::Web | Kind::S3 => Ok(None),
        });
        found.map_err(|failure| FetchError::new(uri, &failure.of("its list of files")))
    }

    /// What [`Self::keep_note`] kept in the cache.
    pub fn note(&self, subject: &str) -> Option<String> {
        Store::new(&self.settings).ok()?.note(subject)
    }

    pub fn keep_note(&self, subject: &str, text: &str) {
        if let Ok(store) = Store::new(&self.settings) {
            store.keep_note(subject, text);
        }
    }

    /// Fills the cache with what the source holds now.
    pub fn pull(&self, source: &str) -> Result<Pinned, FetchError> {
        self.parse_and_fetch(source, Goal::Pull)
    }

    /// As [`Self::pull`], but it keeps no weights, and reads none whose digest the source states.
    pub fn pin(&self, source: &str) -> Result<Pinned, FetchError> {
        self.parse_and_fetch(source, Goal::Pin)
    }

    /// What to open, if the source is a path, or is pinned and cached.
    pub fn at_hand(&self, text: &str) -> Option<Located> {
        let source = Source::parse(text).ok()?;
        match source.kind {
            Kind::Path => Some(Located::new(source.place.into(), text.into())),
            _ => self.cached(&source).filter(|cached| cached.uri == text).map(Into::into),
        }
    }

    /// Whether the cache holds what a URI gave at some time.
    pub fn is_cached(&self, text: &str) -> bool {
        Source::parse(text).is_ok_and(|source| {
            !matches!(source.kind, Kind::Path) && self.cached(&source).is_some()
        })
    }

    /// Makes in `folder` a stand-in for the model that [`Self::pull`] would bring. It has the real
    /// headers, and zeros for weights.
    pub fn headers(&self, text: &str, folder: &Path) -> Result<Located, FetchError> {
        let made = Source::parse(text).and_then(|source| match self.stand_in(&source, folder) {
            Err(Failure::Transient(cause)) => match self.cached(&source) {
                Some(cached) => Ok(stale(cached.into(), &cause)),
                None => Err(Failure::Transient(cause)),
            },
            made => made,
        });
        made.map_err(|failure| FetchError::new(text, &failure))
    }

    /// Whether what was located before the source was pinned is what the pin names.
    pub fn stands_for(&self, located: &Located, pinned: &Pinned) -> bool {
        let now = || stamp(&self.settings, &Source::parse(&located.uri).ok()?).ok();
        located.uri == pinned.uri || (located.stamp.is_some() && located.stamp == now())
    }

    /// It only looks, so it warns of nothing.
    fn cached(&self, source: &Source) -> Option<Pinned> {
        let look = || self.clone().with("HF_HUB_OFFLINE", "1").fetch(source, Goal::Open).ok();
        tracing::dispatcher::with_default(&tracing::Dispatch::none(), look)
    }

    fn stand_in(&self, source: &Source, folder: &Path) -> Result<Located, Failure> {
        let (job, place) = (&self.job(source, Goal::Pin), source.place);
        let is_overwritable = matches!(source.kind, Kind::Web | Kind::S3);
        let stamp = is_overwritable.then(|| stamp(&self.settings, source)).transpose()?;
        let located = match source.kind {
            Kind::Path => Ok(Located::new(place.into(), place.into())),
            Kind::Hub => hub::headers(job, folder),
            Kind::Web => remote::headers(job, https::WebFile::parse(place)?, folder),
            Kind::S3 => remote::headers(job, s3::S3Place::parse(place, job.settings)?, folder),
            Kind::Oci => remote::headers(job, oci::Artifact::parse(job)?, folder),
        }?;
        Ok(Located { stamp, ..located })
    }

    /// The folder of our own files in the cache.
    pub fn own_cache(&self) -> Result<PathBuf, Error> {
        self.settings.own_cache().map_err(|failure| Error::new("the cache", failure))
    }

    /// The URIs of the models in the cache, in order.
    pub fn cached_models(&self) -> Result<Vec<String>, Error> {
        let root = self.settings.hub_cache().map_err(|cause| Error::new("the cache", cause))?;
        let mut models = hub::models(&root);
        models.extend(Store::new(&self.settings).iter().flat_map(Store::models));
        models.sort();
        models.dedup();
        Ok(models)
    }

    fn parse_and_fetch(&self, source: &str, goal: Goal) -> Result<Pinned, FetchError> {
        let fetched = Source::parse(source).and_then(|source| self.fetch(&source, goal));
        fetched.map_err(|failure| FetchError::new(source, &failure))
    }

    pub(crate) fn fetch(&self, source: &Source, goal: Goal) -> Result<Pinned, Failure> {
        let (job, place) = (self.job(source, goal), source.place);
        let model = match source.kind {
            Kind::Path => local::pin(source, job.progress),
            Kind::Hub => hub::fetch(&job),
            Kind::Web => remote::fetch(&job, https::WebFile::parse(place)?),
            Kind::S3 => remote::fetch(&job, s3::S3Place::parse(place, job.settings)?),
            Kind::Oci => remote::fetch(&job, oci::Artifact::parse(&job)?),
        }?;
        source.check(&model.sha256)?;
        Ok(model)
    }

    fn job<'a>(&'a self, source: &'a Source, goal: Goal) -> Job<'a> {
        let Self { settings, progress, .. } = self;
        let Self { like_llama_server, wants_projector, .. } = *self;
        Job { source, goal, settings, progress, like_llama_server, wants_projector }
    }
}
