//! `penstock pull`: fill the cache, and say exactly what came.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use axum::routing::get;
use axum::{Json, Router};
use penstock_fetch::{FetchError, Pinned, Progress};
use penstock_model::{Model, ModelOptions};
use penstock_wire::estimate::{Needs, Rejection};
use serde_json::json;

use super::print;
use crate::args::Options;
use crate::preflight::Preflight;
use crate::setup::model_source;
use crate::stand_ins::StandIns;

const SUMMARY_VERSION: u32 = 1;
const MAX_CAUSE_BYTES: usize = 1000;
/// A container's last words are cut here.
const MAX_SUMMARY_BYTES: usize = 4096;

struct Pulled {
    model: Pinned,
    /// The other files that a server would read.
    side_files: Vec<Pinned>,
    needs: Option<Needs>,
}

pub fn run(options: &Options) -> Result<()> {
    let pulled = pull_and_check(options);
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
fn pull_and_check(options: &Options) -> Result<Pulled> {
    let hub = &options.hub;
    let Some(words) = &hub.serve_args else {
        return Ok(Pulled { model: pull(options)?, side_files: Vec::new(), needs: None });
    };
    let invalid = |cause: anyhow::Error| Rejection::Invalid(shortened(&cause));
    let mut preflight = Preflight::new(words, &model_source(options)?).map_err(invalid)?;
    if let Some(names) = &hub.tenants_with_keys {
        preflight.require_keys(names).map_err(|names| Rejection::Keyless(shortened(&names)))?;
    }

    let mut sources = vec![model_source(options)?];
    sources.extend(preflight.side_files());
    let measure = |preflight: &mut Preflight, sources: &[String]| {
        let stand_ins = StandIns::new(hub, preflight, sources)?;
        let measured = preflight.measure(&stand_ins.paths, hub.serve_memory);
        let invalid = |cause| Rejection::Invalid(shortened(&anyhow!(stand_ins.explain(&cause))));
        anyhow::Ok(measured.map_err(invalid)?.needs)
    };
    if sources.iter().any(|source| hub.fetcher().at_hand(source).is_none()) {
        measure(&mut preflight, &sources)?;
    }

    let model = pull(options)?;
    let mut side_files = Vec::new();
    for (index, source) in sources[1..].iter().enumerate() {
        let fetcher = hub.draft_fetcher(index == 0 && preflight.draft_is_repository());
        side_files.push(if hub.pin_only { fetcher.pin(source) } else { fetcher.pull(source) }?);
    }
    // A source may have moved meanwhile, and it is the pins that will be served.
    let place = |file: &Pinned| {
        file.path.as_ref().map_or_else(|| file.uri.clone(), |it| it.display().to_string())
    };
    let pinned: Vec<_> = [&model].into_iter().chain(&side_files).map(place).collect();
    let needs = measure(&mut preflight, &pinned)?;
    Ok(Pulled { model, side_files, needs: Some(needs) })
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
        Model::open_with(path, &ModelOptions { may_lack_output: true, ..options.reading.clone() })?;
    }
    Ok(pinned)
}

fn summary(pulled: &Result<Pulled>) -> String {
    let Pulled { model, side_files, needs } = match pulled {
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
        summary["side_bytes"] = side_files.iter().map(|file| file.bytes).sum::<u64>().into();
    }
    // Files that find no room are still held to the record of the revision.
    for count in (1..=side_files.len()).rev() {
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
