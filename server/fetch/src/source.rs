//! What a user writes to name a model: a URI or a path, and perhaps `#sha256=` and its digest.

use std::path::Path;

use penstock_model::layout::{PREPROCESSOR_CONFIG, is_extra};

use crate::digest::is_sha256;
use crate::digest::{self, FileDigest};
use crate::failure::{Failure, permanent};
use crate::names::{is_gguf, is_name};

const PIN: &str = "#sha256=";

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Path,
    Hub,
    Web,
    S3,
    Oci,
}

pub(crate) struct Source<'a> {
    pub kind: Kind,
    /// All but the pin.
    pub place: &'a str,
    pub pin: Option<String>,
}

impl<'a> Source<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Failure> {
        if Path::new(text).exists() {
            return Ok(Self { kind: Kind::Path, place: text, pin: None });
        }
        let (place, pin) = match text.rsplit_once(PIN) {
            Some((place, pin)) => (place, Some(pin.to_ascii_lowercase())),
            None => (text, None),
        };
        if pin.as_deref().is_some_and(|pin| !is_sha256(pin)) {
            return Err(permanent(format!("{PIN} must be followed by 64 hexadecimal digits")));
        }
        let kind = match place.split_once("://").map(|(scheme, _)| scheme) {
            None if lacks_scheme(place) => {
                return Err(permanent(format!(
                    "is no file or folder; for a Hugging Face repository, write hf://{place}"
                )));
            }
            None => return Ok(Self { kind: Kind::Path, place, pin }),
            Some("hf") => Kind::Hub,
            Some("https" | "http") => Kind::Web,
            Some("s3") => Kind::S3,
            Some("oci") => Kind::Oci,
            Some(scheme) => {
                return Err(permanent(format!(
                    "the scheme {scheme}:// is not supported; \
                     use a path, hf://, https://, s3:// or oci://"
                )));
            }
        };
        // A misspelled pin must not pass for none.
        if place.contains('#') {
            return Err(permanent(format!("only {PIN} and a digest may follow a # in a URI")));
        }
        Ok(Self { kind, place, pin })
    }

    /// The files that the pin is of. An earlier build's leaves out a folder's files that it did not
    /// read: all the extra ones, or only the settings for pictures.
    pub fn covered(&self, files: Vec<FileDigest>) -> Vec<FileDigest> {
        let unread: [fn(&str) -> bool; 2] = [is_extra, |name| name == PREPROCESSOR_CONFIG];
        for is_unread in unread {
            let (extra, rest): (Vec<_>, Vec<_>) =
                files.iter().cloned().partition(|it| is_unread(&it.name));
            if !extra.is_empty() && self.pin == Some(digest::of_model(&rest)) {
                let names = extra.into_iter().map(|file| file.name).collect::<Vec<_>>().join(", ");
                tracing::warn!(
                    "the pin does not cover {names}; pull the source without it to get one that does"
                );
                return rest;
            }
        }
        files
    }

    /// Refuses bytes other than the pinned ones.
    pub fn check(&self, digest: &str) -> Result<(), Failure> {
        match &self.pin {
            Some(pin) if pin != digest => Err(permanent(format!(
                "has the digest sha256:{digest}, not the pinned one; its bytes have changed"
            ))),
            _ => Ok(()),
        }
    }
}

pub(crate) fn pinned(place: &str, digest: &str) -> String {
    format!("{place}{PIN}{digest}")
}

/// Whether `name` reads as `owner/repo`, and cannot be a path.
fn lacks_scheme(name: &str) -> bool {
    name.split_once('/').is_some_and(|(owner, repo)| {
        is_name(owner) && is_name(repo) && !is_gguf(repo) && !Path::new(owner).exists()
    })
}
