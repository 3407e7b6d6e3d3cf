//! Opens a model with the vision tower that the flags ask for, and says whether it takes pictures.

use anyhow::{Context, Result, bail};
use penstock_fetch::Located;
use penstock_model::{Model, ModelOptions, Projector, VisionOptions};
use tracing::{info, warn};

use crate::args::{Options, PictureOptions};
use crate::hub::FileKind;
use crate::projector;

/// Why a model takes no pictures.
pub enum TextOnly {
    TurnedOff,
    NoTower,
    /// It has a tower that cannot be had or used.
    Unusable(String),
}

impl TextOnly {
    /// Fails if a flag demands pictures.
    pub fn tolerate(&self, pictures: &PictureOptions) -> Result<()> {
        match pictures.demanded_by {
            Some(flag) => bail!("{flag}: {self}"),
            None => Ok(()),
        }
    }

    pub fn for_projector(cause: &str) -> Self {
        Self::Unusable(format!("the model's projector cannot be had or used: {cause}"))
    }
}

impl std::fmt::Display for TextOnly {
    fn fmt(&self, text: &mut std::fmt::Formatter) -> std::fmt::Result {
        text.write_str(match self {
            Self::TurnedOff => "--no-mmproj is given",
            Self::NoTower => "no vision tower came with the model, and --mmproj names none",
            Self::Unusable(cause) => cause,
        })
    }
}

/// Fetches the model and its projector if need be.
pub fn open(
    options: &Options,
    source: &str,
    reading: &ModelOptions,
) -> Result<(Model, Option<TextOnly>)> {
    let (pictures, fetcher) = (&options.pictures, options.hub.fetcher());
    let located = fetcher.open(source)?;
    let with = |projector| {
        let (min_tokens, max_tokens) = (pictures.min_tokens, pictures.max_tokens);
        let vision = VisionOptions { projector, min_tokens, max_tokens };
        Model::open_with(&located.path, &ModelOptions { vision, ..reading.clone() })
    };
    if pictures.are_off {
        return Ok((with(Projector::None)?, Some(TextOnly::TurnedOff)));
    }
    if let Some(named) = &pictures.projector {
        let path = options.hub.of(FileKind::Projector).locate(named).context("--mmproj")?;
        return Ok((with(Projector::File(path))?, None));
    }
    let found = pictures.seeks_projector().then(|| projector::fetch(&fetcher, &located, reading));
    let opened = found.and_then(Result::transpose).map(|path| Ok(with(Projector::File(path?))?));
    let (model, text_only) = match opened {
        Some(Ok(model)) => {
            warn_if_unpinned(source, &located);
            return Ok((model, None));
        }
        Some(Err::<_, anyhow::Error>(cause)) => {
            (with(Projector::None)?, TextOnly::for_projector(&format!("{cause:#}")))
        }
        None => {
            let model = with(Projector::Own)?;
            let refusal = model.info().picture_refusal.as_ref().map(ToString::to_string);
            (model, refusal.map_or(TextOnly::NoTower, TextOnly::Unusable))
        }
    };
    if model.vision().is_some() {
        return Ok((model, None));
    }
    text_only.tolerate(pictures)?;
    Ok((model, Some(text_only)))
}

/// A digest is of the model alone, and only a commit or a manifest fixes what lies beside it.
fn warn_if_unpinned(source: &str, Located { uri, .. }: &Located) {
    if source.split_once("#sha256=").is_some_and(|(place, _)| place != uri) {
        warn!("the digest does not cover the projector; to pin both, give the model as {uri}");
    }
}

/// For the log of a server that starts.
pub fn announce(options: &Options, model: &Model, text_only: Option<&TextOnly>) {
    if let Some(vision) = model.vision() {
        let (family, tokens) = (vision.family(), vision.most_embeddings());
        info!("pictures are taken: the tower is {family}, and a picture has up to {tokens} tokens");
        if let Some(tokens) = options.pictures.batch_tokens {
            info!("a step gives the tower the work of at most {tokens} tokens");
        }
    }
    match text_only {
        Some(reason @ TextOnly::Unusable(_)) => warn!("pictures are not taken: {reason}"),
        Some(reason) => info!("pictures are not taken: {reason}"),
        None => return,
    }
    for flag in options.pictures.needing_a_tower() {
        warn!("{flag} has no effect. The model takes no pictures.");
    }
}
