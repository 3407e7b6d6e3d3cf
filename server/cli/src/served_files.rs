//! Stand-ins for all the files that a server would read.

use std::path::PathBuf;

use anyhow::Result;
use penstock_fetch::{Fetcher, Pinned};
use penstock_model::ModelOptions;

use crate::args::Options;
use crate::hub::HubOptions;
use crate::projector::{self, Finding};
use crate::stand_ins::StandIn;

pub struct ServedFiles {
    model: StandIn,
    /// Those that flags name.
    named: Vec<StandIn>,
    /// Absent if the flags have settled the projector.
    search: Option<Search>,
    pub projector: Finding,
}

struct Search {
    fetcher: Fetcher,
    reading: ModelOptions,
    is_optional: bool,
}

impl ServedFiles {
    /// `hub` says how to fetch, and `served` what.
    pub fn new(hub: &HubOptions, model: String, served: &mut Options) -> Result<Self> {
        let (fetcher, pictures) = (hub.fetcher(), &served.pictures);
        let search = pictures.seeks_projector().then(|| Search {
            // A cached model is of use while its source is down.
            is_optional: pictures.demanded_by.is_none() && fetcher.is_cached(&model),
            reading: served.reading.clone(),
            fetcher: fetcher.clone(),
        });
        let model = StandIn::new(fetcher, model)?;
        let named = served.side_files().map(|(kind, it)| StandIn::new(hub.of(kind), it.clone()));
        let named = named.collect::<Result<_>>()?;
        let mut files = Self { model, named, search, projector: Finding::Absent };
        files.find_projector()?;
        Ok(files)
    }

    fn find_projector(&mut self) -> Result<()> {
        if let Some(Search { fetcher, reading, is_optional }) = &self.search {
            self.projector = projector::find(fetcher, &self.model, reading, *is_optional)?;
        }
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = &StandIn> {
        let found =
            if let Finding::Usable(found) = &self.projector { Some(&**found) } else { None };
        [&self.model].into_iter().chain(&self.named).chain(found)
    }

    /// The model's, and then the side files'.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.all().map(|file| file.path().into()).collect()
    }

    pub fn are_at_hand(&self) -> bool {
        self.all().all(StandIn::is_at_hand)
    }

    /// Pins the side files that go with this pin of the model.
    pub fn pull_beside(&mut self, model: &Pinned, pin_only: bool) -> Result<Vec<Pinned>> {
        if self.model.follow(model)? {
            self.find_projector()?;
        }
        let found = if let Finding::Usable(found) = &mut self.projector {
            Some(&mut **found)
        } else {
            None
        };
        self.named.iter_mut().chain(found).map(|file| file.pull(pin_only)).collect()
    }

    /// The error's text, with each source in place of its stand-in.
    pub fn explain(&self, error: &anyhow::Error) -> String {
        self.all().fold(format!("{error:#}"), |text, file| file.explain(&text))
    }
}
