//! Finds a model's tower, and checks that the two fit.

use std::path::Path;
use std::sync::Arc;

use super::families::Family;
use super::files::Files;
use super::options::{Projector, VisionOptions};
use super::parts::Vision;
use super::sizing::Bounds;
use crate::architectures::Network;
use crate::error::{Error, Result};
use crate::folder::Folder;
use crate::gguf::Gguf;
use crate::source::Source;
use crate::tokenizer::Tokenizer;

/// The model that a tower is for.
pub(crate) struct Text<'a> {
    pub source: &'a Source,
    pub architecture: &'static str,
    pub tokenizer: &'a Arc<Tokenizer>,
    pub generates: bool,
    /// Why one of its adapters rules pictures out.
    pub tower_adapter: Option<Error>,
}

/// Has `network` take the tower's embeddings. A folder's own tower never stops its text: the
/// inner error says why it is left out, if the folder names one.
pub(crate) fn open(
    text: &Text,
    network: &mut Network,
    options: &VisionOptions,
) -> Result<Result<Vision, Option<Error>>> {
    let mut vision = match (&options.projector, text.source) {
        (Projector::File(path), source) => of_projector(path, text, network).map_err(|cause| {
            Error::new(source.path(), format!("cannot take pictures with the projector {cause}"))
        })?,
        (Projector::Own, Source::Folder(folder)) if names_tower(folder) => {
            match of_folder(folder, text, network) {
                Ok(vision) => vision,
                Err(cause) => return Ok(Err(Some(cause))),
            }
        }
        _ => return Ok(Err(None)),
    };
    let bounds = Bounds { min: options.min_tokens, max: options.max_tokens };
    vision.parts.bound(bounds).map_err(|problem| Error::new(&vision.path, problem))?;
    Ok(Ok(vision))
}

fn names_tower(folder: &Folder) -> bool {
    folder.config.values().get("vision_config").is_some_and(|it| !it.is_null())
}

fn of_folder(folder: &Folder, text: &Text, network: &mut Network) -> Result<Vision> {
    let family = Family::of_folder(folder)?;
    // As they are stored, whatever the decoder's were converted to.
    let weights = folder.weights_in(&network.weights.files)?;
    let files = Files::of_folder(folder, weights, family.modules, family.processors)?;
    join(family, files, &folder.path, text, network)
}

fn of_projector(path: &Path, text: &Text, network: &mut Network) -> Result<Vision> {
    let gguf = Gguf::open(path)?;
    let family = Family::of_projector(&gguf)?;
    if !family.architectures.contains(&text.architecture) {
        let (wanted, found) = (family.architectures.join(" or "), text.architecture);
        let problem = format!("is for the architecture {wanted}, and the model's is {found}");
        return Err(Error::new(path, problem));
    }
    join(family, Files::of_projector(gguf)?, path, text, network)
}

/// Changes `network` only if all is well.
fn join(
    family: &Family,
    mut files: Files,
    path: &Path,
    text: &Text,
    network: &mut Network,
) -> Result<Vision> {
    let fault = |problem| Error::new(path, problem);
    let Some(graph) = network.picture_graphs.remove(&family.kind).filter(|_| text.generates) else {
        return Err(fault("this model takes only text, as it is opened".into()));
    };
    let (graph, width) = (graph?, network.embedding_width);
    text.tower_adapter.clone().map_or(Ok(()), Err)?;
    files.check_width(width)?;
    let parts = (family.load)(&mut files, text.tokenizer, width);
    let mut parts = parts.map_err(|fault| fault.of(path))?;
    parts.bound(Bounds::default()).map_err(fault)?;
    let weights = files.tensors.finish()?;
    network.graph = graph;
    Ok(Vision { parts, family: family.projector_type, path: path.to_owned(), weights })
}
