//! The files under `--path`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use axum::http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use penstock_process::Buffer;
use percent_encoding::percent_decode_str;

use crate::access::Caller;
use crate::error::ApiError;
use crate::threads::blocking;
use crate::{confined, memory};

/// A file is read whole, so a model that lies in the folder must not be.
const MAX_FILE_BYTES: u64 = 64 << 20;

const TYPES: &[(&str, &str)] = &[
    ("html htm", "text/html; charset=utf-8"),
    ("css", "text/css"),
    ("js mjs", "text/javascript"),
    ("json map", "application/json"),
    ("txt md", "text/plain; charset=utf-8"),
    ("wasm", "application/wasm"),
    ("svg", "image/svg+xml"),
    ("png", "image/png"),
    ("jpg jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
    ("ico", "image/x-icon"),
    ("woff2", "font/woff2"),
];

/// `folder` is canonical.
pub async fn serve(caller: &Caller, folder: PathBuf, path: String) -> Result<Response, ApiError> {
    let (file, kind, length) =
        blocking(move || find(&folder, &path)).await?.ok_or(ApiError::NotFound)?;
    let mut reservation = caller.share().reservation();
    memory::reserve_body(&mut reservation, length as usize)?;
    let read = move || {
        let mut bytes = Vec::with_capacity(length as usize);
        let read = File::open(file).and_then(|file| file.take(length).read_to_end(&mut bytes));
        read.map(|_| Buffer::of(bytes, reservation).freeze()).map_err(|_| ApiError::NotFound)
    };
    let bytes = caller.work_queues().run(length as usize, read).await?;
    Ok(([(CONTENT_TYPE, kind), (X_CONTENT_TYPE_OPTIONS, "nosniff")], bytes).into_response())
}

/// The file, its type and its length.
fn find(folder: &Path, path: &str) -> Option<(PathBuf, &'static str, u64)> {
    let path = percent_decode_str(path).decode_utf8().ok()?;
    let mut named = folder.join(path.trim_start_matches('/'));
    if named.is_dir() {
        named.push("index.html");
    }
    let (file, length) = confined::file(folder, &named).filter(|it| it.1 <= MAX_FILE_BYTES)?;
    let extension = named.extension().unwrap_or_default().to_ascii_lowercase();
    let kind = TYPES.iter().find(|(endings, _)| endings.split(' ').any(|end| extension == end));
    let kind = kind.map_or("application/octet-stream", |(_, kind)| kind);
    Some((file, kind, length))
}
