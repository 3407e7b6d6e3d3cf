//! `penstock pull`: fill the cache, and say exactly what came.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::routing::get;
use axum::{Json, Router};
use penstock_fetch::{FetchError, Pinned, Progress};
use penstock_model::Model;
use serde_json::json;

use super::print;
use crate::args::{self, Command, Options};
use crate::setup::model_source;

const SUMMARY_VERSION: u32 = 1;
const MAX_CAUSE_BYTES: usize = 1000;
/// A container's last words are cut here.
const MAX_SUMMARY_BYTES: usize = 4096;

pub fn run(options: &Options) -> Result<()> {
    let pulled = pull(options).and_then(|model| Ok((model, side_files(options)?)));
    let written = options.hub.summary_file.as_ref().map(|path| {
        std::fs::write(path, summary(&pulled))
            .with_context(|| format!("--summary-file: cannot write {path:?}"))
    });
    let (Pinned { uri, path, .. }, _) = pulled?;
    written.transpose()?;
    let path = path.filter(|_| !options.hub.pin_only);
    print(&(path.map_or(uri, |path| path.display().to_string()) + "\n"))
}

pub fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(FetchError::is_transient)
}

fn pull(options: &Options) -> Result<Pinned> {
    let (source, fetcher) = (model_source(options)?, options.hub.fetcher());
    if let Some(address) = options.hub.progress_address {
        serve_progress(address, fetcher.progress())
            .with_context(|| format!("--progress-address: cannot listen on {address}"))?;
    }
    let converts = options.reading.conversion.is_some();
    if options.hub.pin_only {
        ensure!(!converts, "--quantize needs the download that --pin-only skips; give one of them");
        return Ok(fetcher.pin(&source)?);
    }
    let pinned = fetcher.pull(&source)?;
    if let Some(path) = pinned.path.as_ref().filter(|_| converts) {
        Model::open_with(path, &options.reading)?;
    }
    Ok(pinned)
}

/// The pins of the other files that a server would read.
fn side_files(options: &Options) -> Result<Vec<String>> {
    let words = options.hub.serve_args.as_ref();
    // The server itself says what is wrong with its arguments.
    let served =
        words.and_then(|it| args::parse(Command::Serve, it, &args::from_process, None).ok());
    let Some(mut served) = served else { return Ok(Vec::new()) };
    let draft_is_repository = served.speculation.draft_is_repository;
    let pin = |(index, source): (usize, &mut String)| {
        let fetcher = options.hub.draft_fetcher(index == 0 && draft_is_repository);
        let pinned = if options.hub.pin_only { fetcher.pin(source) } else { fetcher.pull(source) };
        Ok(pinned?.uri)
    };
    served.side_files().enumerate().map(pin).collect()
}

fn summary(pulled: &Result<(Pinned, Vec<String>)>) -> String {
    match pulled {
        Ok((Pinned { uri, sha256, bytes, .. }, pins)) => {
            let digest = format!("sha256:{sha256}");
            let mut summary =
                json!({"version": SUMMARY_VERSION, "uri": uri, "digest": digest, "bytes": bytes});
            // Files that find no room are still held to the record of the revision.
            for count in (1..=pins.len()).rev() {
                summary["pins"] = pins[..count].into();
                if summary.to_string().len() <= MAX_SUMMARY_BYTES {
                    break;
                }
            }
            summary.to_string()
        }
        Err(error) => {
            let mut cause = format!("{error:#}");
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
            cause
        }
    }
}

fn serve_progress(address: SocketAddr, progress: Arc<Progress>) -> Result<()> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    eprintln!("progress is at http://{}/progress", listener.local_addr()?);
    let report = async move || Json(json!({"done": progress.done(), "total": progress.total()}));
    let routes = Router::new().route("/progress", get(report));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::spawn(move || {
        runtime.block_on(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await
        })
    });
    Ok(())
}
