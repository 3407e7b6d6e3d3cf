//! Models that open with no weights downloaded.

use std::path::PathBuf;

use anyhow::{Context, Result};
use penstock_fetch::without_secrets;
use tempfile::TempDir;

use crate::hub::HubOptions;
use crate::preflight::Preflight;

/// The paths of a server's model and side files. They last as long as it does.
pub struct StandIns {
    pub paths: Vec<PathBuf>,
    names: Vec<(PathBuf, String)>,
    _folders: Vec<TempDir>,
}

impl StandIns {
    /// Of `sources`, which are the model's and then the preflight's side files'.
    pub fn new(hub: &HubOptions, preflight: &Preflight, sources: &[String]) -> Result<Self> {
        let (mut paths, mut names, mut folders) = (Vec::new(), Vec::new(), Vec::new());
        for (index, source) in sources.iter().enumerate() {
            let fetcher = hub.draft_fetcher(index == 1 && preflight.draft_is_repository());
            if let Some(path) = fetcher.at_hand(source) {
                paths.push(path);
                continue;
            }
            let cache = fetcher.own_cache()?;
            let folder =
                std::fs::create_dir_all(&cache).and_then(|()| tempfile::tempdir_in(&cache));
            let folder = folder.with_context(|| format!("cannot write {}", cache.display()))?;
            let path = fetcher.headers(source, folder.path())?;
            names.push((path.clone(), source.clone()));
            paths.push(path);
            folders.push(folder);
        }
        Ok(Self { paths, names, _folders: folders })
    }

    /// The error's text, with each source in place of its stand-in.
    pub fn explain(&self, error: &anyhow::Error) -> String {
        self.names.iter().fold(format!("{error:#}"), |text, (path, source)| {
            text.replace(&*path.to_string_lossy(), &without_secrets(source))
        })
    }
}
