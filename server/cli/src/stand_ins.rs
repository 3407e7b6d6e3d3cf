//! Models that open with no weights downloaded.

use std::path::Path;

use anyhow::{Context, Result};
use penstock_fetch::{FetchError, Fetcher, Located, Pinned, without_secrets};
use tempfile::TempDir;

/// A path that opens as a source would: its real files if they are at hand, or else their headers.
pub struct StandIn {
    pub source: String,
    fetcher: Fetcher,
    located: Located,
    /// It holds the headers.
    folder: Option<TempDir>,
}

impl StandIn {
    pub fn new(fetcher: Fetcher, source: String) -> Result<Self> {
        if let Some(located) = fetcher.at_hand(&source) {
            return Ok(Self { source, fetcher, located, folder: None });
        }
        let cache = fetcher.own_cache()?;
        let folder = std::fs::create_dir_all(&cache).and_then(|()| tempfile::tempdir_in(&cache));
        let folder = folder.with_context(|| format!("cannot write {}", cache.display()))?;
        let located = fetcher.headers(&source, folder.path())?;
        Ok(Self { source, fetcher, located, folder: Some(folder) })
    }

    pub fn located(&self) -> &Located {
        &self.located
    }

    pub fn path(&self) -> &Path {
        &self.located.path
    }

    pub fn is_at_hand(&self) -> bool {
        self.folder.is_none()
    }

    /// Pins the source, and stands for the pin from then on.
    pub fn pull(&mut self, pin_only: bool) -> Result<Pinned> {
        let pinned = pull(&self.fetcher, &self.source, pin_only)?;
        self.follow(&pinned)?;
        Ok(pinned)
    }

    /// A source may have moved since its headers were read, and it is the pin that will be served.
    /// Gives whether it has.
    pub fn follow(&mut self, pinned: &Pinned) -> Result<bool> {
        let has_moved = !self.fetcher.stands_for(&self.located, pinned);
        match &pinned.path {
            Some(path) => self.located = Located::new(path.clone(), pinned.uri.clone()),
            None if has_moved => *self = Self::new(self.fetcher.clone(), pinned.uri.clone())?,
            None => {}
        }
        Ok(has_moved)
    }

    /// The text, with the source in place of the stand-in's path.
    pub fn explain(&self, text: &str) -> String {
        if self.is_at_hand() {
            return text.into();
        }
        text.replace(&*self.path().to_string_lossy(), &without_secrets(&self.source))
    }
}

pub fn pull(fetcher: &Fetcher, source: &str, pin_only: bool) -> Result<Pinned, FetchError> {
    if pin_only { fetcher.pin(source) } else { fetcher.pull(source) }
}
