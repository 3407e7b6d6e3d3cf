//! Chooses the way to fetch a source.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_model::Error;

use crate::failure::{Failure, FetchError};
use crate::job::{Goal, Job, Pinned, stale};
use crate::progress::Progress;
use crate::settings::Settings;
use crate::source::{Kind, Source};
use crate::store::Store;
use crate::{https, hub, local, oci, remote, s3};

/// Finds models as a set of variables directs. Its methods block, and report progress on standard
/// error.
#[derive(Clone)]
pub struct Fetcher {
    pub(crate) settings: Settings,
    progress: Arc<Progress>,
    like_llama_server: bool,
}

impl Fetcher {
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        Self {
            settings: Settings::new(variables),
            progress: Arc::default(),
            like_llama_server: false,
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
        let located = Source::parse(source).and_then(|source| match (&source.kind, &source.pin) {
            (Kind::Path, None) => Ok(source.place.into()),
            (Kind::Hub, None) => hub::locate(&self.job(&source, Goal::Open)),
            _ => Ok(self.fetch(&source, Goal::Open)?.path.unwrap_or_default()),
        });
        located.map_err(|failure| FetchError::new(source, &failure).error)
    }

    /// Fills the cache with what the source holds now.
    pub fn pull(&self, source: &str) -> Result<Pinned, FetchError> {
        self.parse_and_fetch(source, Goal::Pull)
    }

    /// As [`Self::pull`], but it keeps no weights, and reads none whose digest the source states.
    pub fn pin(&self, source: &str) -> Result<Pinned, FetchError> {
        self.parse_and_fetch(source, Goal::Pin)
    }

    /// The path to open, if the source is one, or is pinned and cached.
    pub fn at_hand(&self, text: &str) -> Option<PathBuf> {
        let source = Source::parse(text).ok()?;
        match source.kind {
            Kind::Path => Some(source.place.into()),
            _ => self.cached(&source).filter(|cached| cached.uri == text)?.path,
        }
    }

    /// Makes in `folder` a stand-in for the model that [`Self::pull`] would bring, and gives its
    /// path. It has the real headers, and zeros for weights.
    pub fn headers(&self, text: &str, folder: &Path) -> Result<PathBuf, FetchError> {
        let made = Source::parse(text).and_then(|source| match self.stand_in(&source, folder) {
            Err(Failure::Transient(cause)) => match self.cached(&source).and_then(|it| it.path) {
                Some(path) => Ok(stale(path, &cause)),
                None => Err(Failure::Transient(cause)),
            },
            made => made,
        });
        made.map_err(|failure| FetchError::new(text, &failure))
    }

    fn cached(&self, source: &Source) -> Option<Pinned> {
        self.clone().with("HF_HUB_OFFLINE", "1").fetch(source, Goal::Open).ok()
    }

    fn stand_in(&self, source: &Source, folder: &Path) -> Result<PathBuf, Failure> {
        let (job, place) = (&self.job(source, Goal::Pin), source.place);
        match source.kind {
            Kind::Path => Ok(place.into()),
            Kind::Hub => hub::headers(job, folder),
            Kind::Web => remote::headers(job, https::WebFile::parse(place)?, folder),
            Kind::S3 => remote::headers(job, s3::S3Place::parse(place, job.settings)?, folder),
            Kind::Oci => remote::headers(job, oci::Artifact::parse(place, job.settings)?, folder),
        }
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
            Kind::Oci => remote::fetch(&job, oci::Artifact::parse(place, job.settings)?),
        }?;
        source.check(&model.sha256)?;
        Ok(model)
    }

    fn job<'a>(&'a self, source: &'a Source, goal: Goal) -> Job<'a> {
        let Self { settings, progress, like_llama_server } = self;
        Job { source, goal, settings, progress, like_llama_server: *like_llama_server }
    }
}
