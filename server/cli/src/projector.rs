//! The projector that comes with a model, in its repository or artifact. Nobody has asked for it, so
//! one that does not suit is never downloaded, and never stops the model from serving text.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use penstock_fetch::{Fetcher, Located};
use penstock_model::{Model, ModelOptions, Projector, VisionOptions};

use crate::stand_ins::StandIn;

pub enum Finding {
    Absent,
    Usable(Box<StandIn>),
    /// With the reason.
    Unusable(String),
}

/// For a server. It takes no request if the cache holds the projector, or knows it to be of no use.
pub fn fetch(
    fetcher: &Fetcher,
    model: &Located,
    reading: &ModelOptions,
) -> Result<Option<PathBuf>> {
    let Some(source) = fetcher.projector_of(&model.uri)? else { return Ok(None) };
    if let Some(located) = fetcher.at_hand(&source) {
        return Ok(Some(located.path));
    }
    let refusal = match fetcher.note(&subject(&model.uri, reading)) {
        Some(refusal) => Err(refusal),
        None => try_out(fetcher, &StandIn::new(fetcher.clone(), source.clone())?, model, reading),
    };
    if let Err(refusal) = refusal {
        bail!(refusal);
    }
    Ok(Some(fetcher.locate(&source)?))
}

/// From headers alone. Unless `is_optional`, a source that cannot be asked is an error.
pub fn find(
    fetcher: &Fetcher,
    model: &StandIn,
    reading: &ModelOptions,
    is_optional: bool,
) -> Result<Finding> {
    let look = || {
        let Some(source) = fetcher.projector_of(&model.located().uri)? else {
            return Ok(Finding::Absent);
        };
        let projector = StandIn::new(fetcher.clone(), source)?;
        Ok(match try_out(fetcher, &projector, model.located(), reading) {
            Ok(()) => Finding::Usable(projector.into()),
            Err(refusal) => Finding::Unusable(model.explain(&refusal)),
        })
    };
    look().or_else(|cause: anyhow::Error| {
        if is_optional { Ok(Finding::Unusable(format!("{cause:#}"))) } else { Err(cause) }
    })
}

fn try_out(
    fetcher: &Fetcher,
    projector: &StandIn,
    model: &Located,
    reading: &ModelOptions,
) -> Result<(), String> {
    open(&model.path, projector.path(), reading).map_err(|cause| {
        let refusal = projector.explain(&cause.to_string());
        fetcher.keep_note(&subject(&model.uri, reading), &refusal);
        refusal
    })
}

fn open(model: &Path, projector: &Path, reading: &ModelOptions) -> Result<()> {
    let options = ModelOptions {
        metadata: reading.metadata.clone(),
        may_lack_output: true,
        has_only_headers: true,
        vision: VisionOptions {
            projector: Projector::File(projector.into()),
            ..VisionOptions::default()
        },
        ..ModelOptions::default()
    };
    Model::open_with(model, &options).map(drop).map_err(|cause| anyhow!(cause))
}

/// All that a refusal depends on. A later release may have more towers.
fn subject(model: &str, reading: &ModelOptions) -> String {
    format!("refused projector {model} {} {:?}", env!("CARGO_PKG_VERSION"), reading.metadata)
}
