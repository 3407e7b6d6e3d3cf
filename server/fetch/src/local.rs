//! A model that is on a disk already.

use std::path::Path;

use penstock_model::layout::{
    ADAPTER_FILES, CONFIG, TOKEN_LISTS, TOKENIZER, VOCABULARIES, WEIGHTS, WEIGHTS_INDEX,
    optional_files,
};

use crate::choice::{Choice, Selector};
use crate::digest::{self, FileDigest};
use crate::failure::{Failure, permanent, unreadable};
use crate::job::Pinned;
use crate::names::parts;
use crate::progress::Progress;
use crate::source::{Source, pinned};

/// Reads every byte of it.
pub(crate) fn pin(source: &Source, progress: &Progress) -> Result<Pinned, Failure> {
    let place = source.place;
    let path = Path::new(place);
    let (folder, files) = if path.metadata().map_err(permanent)?.is_dir() {
        let known = [CONFIG, WEIGHTS, WEIGHTS_INDEX].into_iter().chain(VOCABULARIES.concat());
        let known = known.chain(optional_files()).chain(TOKEN_LISTS).chain(ADAPTER_FILES);
        let present: Vec<_> = known.filter(|it| path.join(it).exists()).map(Into::into).collect();
        let choice = Choice::among(&present, Selector::Any("")).map_err(|_| {
            permanent(format!(
                "is a folder without {CONFIG}, {TOKENIZER} and {WEIGHTS}; name a GGUF file itself"
            ))
        })?;
        (path, choice.files(|index| Ok(path.join(index)))?)
    } else {
        let name = place.rsplit('/').next().unwrap_or(place);
        (path.parent().unwrap_or(path), parts(name))
    };
    let size = |name: &String| {
        let file = folder.join(name);
        match file.metadata().map_err(|cause| unreadable(&file, &cause))? {
            metadata if metadata.is_file() => Ok(metadata.len()),
            _ => Err(permanent(format!("{} is not a regular file", file.display()))),
        }
    };
    let sizes = files.iter().map(size).collect::<Result<Vec<_>, _>>()?;
    progress.expect(sizes.iter().copied().map(Some));
    let piece = |(name, bytes): (String, u64)| {
        let file = folder.join(&name);
        let sha256 = digest::of_file(&file, |count| progress.advance(count));
        Ok(FileDigest { name, sha256: sha256.map_err(|cause| unreadable(&file, &cause))?, bytes })
    };
    let pieces = files.into_iter().zip(sizes).map(piece).collect::<Result<Vec<_>, _>>()?;
    Ok(Pinned::of(&source.covered(pieces), Some(path.into()), |digest| pinned(place, digest)))
}
