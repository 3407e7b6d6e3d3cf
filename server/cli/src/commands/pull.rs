//! `penstock pull`: fill the cache, and say exactly what came.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use axum::routing::get;
use axum::{Json, Router};
use penstock_fetch::{FetchError, Pinned, Progress};
use penstock_model::{Model, ModelOptions, Projector};
use penstock_wire::estimate::{Needs, Rejection};
use serde_json::json;

use super::print;
use crate::args::Options;
use crate::hub::FileKind;
use crate::pictures::TextOnly;
use crate::preflight::Preflight;
use crate::projector::{self, Finding};
use crate::setup::model_source;
use crate::stand_ins::{self, StandIn};

const SUMMARY_VERSION: u32 = 1;
const MAX_CAUSE_BYTES: usize = 1000;
/// A container's last words are cut here.
const MAX_SUMMARY_BYTES: usize = 4096;

struct Pulled {
    model: Pinned,
    /// The other files that a server would read.
    side_files: Vec<Pinned>,
    /// Whether the last of them is a projector that no flag names.
    has_found_projector: bool,
    needs: Option<Needs>,
}

pub fn run(options: &Options) -> Result<()> {
    let pulled = match &options.hub.serve_args {
        Some(words) => pull_and_check(options, words),
        None => pull_with_projector(options),
    };
    let written = options.hub.summary_file.as_ref().map(|path| {
        std::fs::write(path, summary(&pulled))
            .with_context(|| format!("--summary-file: cannot write {path:?}"))
    });
    let Pinned { uri, path, .. } = pulled?.model;
    written.transpose()?;
    let path = path.filter(|_| !options.hub.pin_only);
    print(&(path.map_or(uri, |path| path.display().to_string()) + "\n"))
}

pub fn is_transient(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(FetchError::is_transient)
}

/// The cheapest checks come first, and all of them before any weights are downloaded.
fn pull_and_check(options: &Options, words: &[String]) -> Result<Pulled> {
    let (hub, source) = (&options.hub, model_source(options)?);
    let invalid = |cause: anyhow::Error| Rejection::Invalid(shortened(&cause));
    let mut preflight = Preflight::new(words, &source, &options.pictures).map_err(invalid)?;
    if let Some(names) = &hub.tenants_with_keys {
        preflight.require_keys(names).map_err(|names| Rejection::Keyless(shortened(&names)))?;
    }

    let mut files = preflight.files(hub, source)?;
    if !files.are_at_hand() {
        preflight.measure(&files, hub.serve_memory).map_err(invalid)?;
    }
    let model = pull(options)?;
    let side_files = files.pull_beside(&model, hub.pin_only)?;
    let needs = Some(preflight.measure(&files, hub.serve_memory).map_err(invalid)?.needs);
    warn_if_unusable(&files.projector);
    let has_found_projector = matches!(files.projector, Finding::Usable(_));
    Ok(Pulled { model, side_files, has_found_projector, needs })
}

fn pull_with_projector(options: &Options) -> Result<Pulled> {
    let (hub, pictures, fetcher) = (&options.hub, &options.pictures, options.hub.fetcher());
    let was_cached = fetcher.is_cached(&model_source(options)?);
    let model = pull(options)?;
    let mut side_files = Vec::new();
    if let Some(source) = &pictures.projector {
        let pinned = stand_ins::pull(&hub.of(FileKind::Projector), source, hub.pin_only);
        side_files.push(pinned.context("--mmproj")?);
    }
    // Most models have none, and then need no headers.
    if pictures.seeks_projector() && !matches!(fetcher.projector_of(&model.uri), Ok(None)) {
        let stand_in = StandIn::new(fetcher.clone(), model.uri.clone())?;
        match projector::find(&fetcher, &stand_in, &options.reading, was_cached)? {
            Finding::Usable(mut found) => side_files.push(found.pull(hub.pin_only)?),
            finding => warn_if_unusable(&finding),
        }
    }
    let has_found_projector = pictures.projector.is_none() && !side_files.is_empty();
    Ok(Pulled { model, side_files, has_found_projector, needs: None })
}

fn warn_if_unusable(finding: &Finding) {
    if let Finding::Unusable(cause) = finding {
        tracing::warn!("it will take no pictures, since {}", TextOnly::for_projector(cause));
    }
}

fn pull(options: &Options) -> Result<Pinned> {
    let (source, fetcher) = (model_source(options)?, options.hub.fetcher());
    if let Some(address) = options.hub.progress_address {
        serve_progress(address, fetcher.progress())
            .with_context(|| format!("--progress-address: cannot listen on {address}"))?;
    }
    let converts = options.reading.conversion.is_some();
    ensure!(
        !(converts && options.hub.pin_only),
        "--quantize needs the download that --pin-only skips; give one of them"
    );
    let pinned = stand_ins::pull(&fetcher, &source, options.hub.pin_only)?;
    if let Some(path) = pinned.path.as_ref().filter(|_| converts) {
        let mut reading = ModelOptions { may_lack_output: true, ..options.reading.clone() };
        reading.vision.projector = Projector::None;
        Model::open_with(path, &reading)?;
    }
    Ok(pinned)
}

fn summary(pulled: &Result<Pulled>) -> String {
    let Pulled { model, side_files, has_found_projector, needs } = match pulled {
        Ok(pulled) => pulled,
        Err(error) => {
            let rejection = error.downcast_ref::<Rejection>();
            return rejection.map_or_else(|| shortened(error), |it| json!(it).to_string());
        }
    };
    let (uri, digest, bytes) = (&model.uri, format!("sha256:{}", model.sha256), model.bytes);
    let mut summary =
        json!({"version": SUMMARY_VERSION, "uri": uri, "digest": digest, "bytes": bytes});
    if let Some(needs) = needs {
        summary["needs"] = json!(needs);
    }
    if needs.is_some() || !side_files.is_empty() {
        summary["side_bytes"] = side_files.iter().map(|file| file.bytes).sum::<u64>().into();
    }
    // Files that find no room are still held to the record of the revision.
    // A list that lacked only the model's own projector would tell a server that it has none.
    let is_clear = |count: &usize| !has_found_projector || count + 1 != side_files.len();
    for count in (1..=side_files.len()).rev().filter(is_clear) {
        summary["pins"] = side_files[..count].iter().map(|file| file.uri.as_str()).collect();
        if summary.to_string().len() <= MAX_SUMMARY_BYTES {
            break;
        }
    }
    summary.to_string()
}

fn shortened(error: &anyhow::Error) -> String {
    let mut cause = format!("{error:#}");
    cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
    cause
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
