//! From a picture's URL to its file, if the server's owner allows that place.

mod config;
mod folder;
mod web;

use std::io::{ErrorKind, Read};
use std::path::PathBuf;
use std::time::Instant;

use penstock_budget::{Refusal, Tally};
use penstock_wire::MAX_BODY_BYTES;

pub use self::config::{MediaConfig, MediaHost};
use self::web::Web;

/// As much as could be sent in a request.
const MAX_FILE_BYTES: usize = MAX_BODY_BYTES;
const CHUNK_BYTES: usize = 64 << 10;

pub struct Media {
    folder: Option<PathBuf>,
    web: Option<Web>,
}

/// Each reads as a sentence about "the picture". None repeats what a host said, or tells what lies
/// outside the folder.
#[derive(Debug, thiserror::Error)]
pub enum MediaError {
    #[error(
        "is a URL, and this server fetches none; send it as base64 data, or start the server with \
         its host in --media-hosts"
    )]
    NoHosts,
    #[error(
        "is on a host that this server does not fetch from; send it as base64 data, or add {0} to \
         --media-hosts"
    )]
    Host(String),
    #[error("is redirected to a host that --media-hosts does not list")]
    RedirectedAway,
    #[error("is redirected from HTTPS to HTTP")]
    Downgraded,
    #[error("is redirected too many times")]
    RedirectLoop,
    #[error("must be base64 data, or a valid http://, https:// or file:// URL")]
    Malformed,
    #[error("has a user name or a password in its URL, and this server sends none")]
    Credentials,
    #[error("could not be fetched: its host answered with status {0}")]
    Status(u16),
    #[error("could not be fetched: its host cannot be reached, or broke off")]
    Unreachable,
    #[error("could not be fetched: its host's certificate is not trusted")]
    Certificate,
    #[error("could not be fetched in time")]
    Late,
    #[error(
        "is a file:// URL, and this server reads none; send it as base64 data, or start the server \
         with --media-path"
    )]
    NoFolder,
    #[error("is not a file in --media-path; give its path from there, as in file://cats/one.png")]
    NotInFolder,
    #[error("is a file of more than {} MiB", MAX_FILE_BYTES >> 20)]
    TooLong,
    #[error(transparent)]
    Memory(#[from] Refusal),
}

impl Media {
    pub fn new(config: &MediaConfig) -> Self {
        let web = (!config.hosts.is_empty()).then(|| Web::new(config.hosts.clone()));
        Self { folder: config.folder.clone(), web }
    }

    /// It blocks. The file's capacity stays charged.
    pub fn read(&self, url: &str, deadline: Instant, tally: &Tally) -> Result<Vec<u8>, MediaError> {
        match url.split_once("://") {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("file") => {
                folder::read(self.folder.as_ref().ok_or(MediaError::NoFolder)?, path, tally)
            }
            _ => self.web.as_ref().ok_or(MediaError::NoHosts)?.get(url, deadline, tally),
        }
    }
}

/// Reserves for bytes as they arrive, and not for as many as the source claims.
fn receive(
    mut source: impl Read,
    claimed: Option<u64>,
    tally: &Tally,
    failed: impl Fn(std::io::Error) -> MediaError,
) -> Result<Vec<u8>, MediaError> {
    if claimed > Some(MAX_FILE_BYTES as u64) {
        return Err(MediaError::TooLong);
    }
    let expected = claimed.map_or(MAX_FILE_BYTES, |bytes| bytes as usize);
    let held = tally.beside();
    held.charge(CHUNK_BYTES)?;
    let (mut file, mut chunk) = (Vec::new(), vec![0; CHUNK_BYTES]);
    loop {
        let count = match source.read(&mut chunk) {
            Ok(0) => break,
            Ok(count) => count,
            Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
            Err(cause) => return Err(failed(cause)),
        };
        let (needed, old) = (file.len() + count, file.capacity());
        if needed > MAX_FILE_BYTES {
            return Err(MediaError::TooLong);
        }
        if needed > old {
            let capacity = (2 * old).min(expected).max(needed);
            held.charge(capacity)?;
            file.reserve_exact(capacity - file.len());
            held.release(old);
        }
        file.extend_from_slice(&chunk[..count]);
    }
    file.shrink_to_fit();
    tally.join(held.split_off(file.capacity()));
    Ok(file)
}
