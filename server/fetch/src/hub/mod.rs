//! A Hugging Face hub, and the cache that its other clients use.

mod cache;
mod client;
mod inventory;
mod uri;

use std::fs;
use std::path::Path;

use penstock_model::layout::is_extra;

use self::cache::RepoCache;
use self::client::{Client, Listing};
pub(super) use self::inventory::models;
use self::uri::HubUri;
use crate::choice::{Choice, Selector};
use crate::digest::{FileDigest, is_sha1};
use crate::download::{Download, RemoteFile};
use crate::failure::{Failure, permanent, write_to};
use crate::headers::Headers;
use crate::job::{Goal, Job, Located, Pinned, stale};
use crate::progress::Progress;
use crate::projector;
use crate::sink::PartialFile;
use crate::web::Ask;

/// One commit's model.
struct Snapshot {
    commit: String,
    choice: Choice,
    files: Vec<String>,
    /// The files that were not downloaded, as the hub states them.
    skipped: Vec<FileDigest>,
}

pub(super) fn locate(job: &Job) -> Result<Located, Failure> {
    let (uri, cache, Snapshot { commit, choice, .. }) = find(job)?;
    let path = choice.within(cache.snapshot(&commit));
    Ok(Located::new(path, uri.at(&commit, choice.entry.as_deref())))
}

pub(super) fn fetch(job: &Job) -> Result<Pinned, Failure> {
    let (uri, cache, Snapshot { commit, choice, files, skipped }) = find(job)?;
    let piece = |name: &String| match skipped.iter().find(|piece| piece.name == *name) {
        Some(stated) => Ok(stated.clone()),
        None => cache.piece(&commit, name),
    };
    let pieces = files.iter().map(piece).collect::<Result<Vec<_>, _>>()?;
    let path = skipped.is_empty().then(|| choice.within(cache.snapshot(&commit)));
    Ok(Pinned::of(&job.source.covered(pieces), path, |_| uri.at(&commit, choice.entry.as_deref())))
}

pub(super) fn headers(job: &Job, folder: &Path) -> Result<Located, Failure> {
    let uri = HubUri::parse(job.source.place).map_err(permanent)?;
    let client = Client::new(job.settings, &uri)?;
    let Listing { commit, files } = client.listing()?;
    let choice = Choice::among(&files, uri.selector(job))?;
    let describe = &|name: &str| client.describe(&commit, name);
    let read = &|name: &str, ask: Ask| client.contents(&commit, name, ask);
    let path = Headers { folder, describe, read }.write(&choice)?;
    Ok(Located::new(path, uri.at(&commit, choice.entry.as_deref())))
}

/// The URI of the projector beside a GGUF file. It follows from the commit's list of files, so it is
/// the same whatever a cache holds.
pub(super) fn projector(job: &Job) -> Result<Option<String>, Failure> {
    let uri = HubUri::parse(job.source.place).map_err(permanent)?;
    let Some(model) = &uri.file else { return Ok(None) };
    let cache = RepoCache::new(&job.settings.hub_cache()?, &uri);
    let choose = |listing: Listing| {
        projector::of(model, &listing.files).map(|file| uri.at(&listing.commit, Some(file)))
    };
    if let Some(listing) = cache.saved_listing() {
        return Ok(choose(listing));
    }
    match (Client::new(job.settings, &uri).and_then(|it| it.listing()), cache.present_files()) {
        (Ok(listing), Some(_)) => cache.record(&listing).map(|()| choose(listing)),
        (Ok(listing), None) => Ok(choose(listing)),
        // Another client keeps no list, but may have cached a projector.
        (Err(failure), present) => present.and_then(choose).map(Some).ok_or(failure),
    }
}

fn find(job: &Job) -> Result<(HubUri, RepoCache, Snapshot), Failure> {
    let uri = HubUri::parse(job.source.place).map_err(permanent)?;
    let cache = RepoCache::new(&job.settings.hub_cache()?, &uri);
    let selector = uri.selector(job);
    // A named file is whole if it exists. For the rest, only the hub's list can say so.
    let is_named = uri.file.is_some() || uri.quantization.is_some();
    let known = if is_named { cache.present_files() } else { cache.saved_listing() };
    let found = match known.and_then(|listing| cached(&cache, selector, listing)) {
        Some(found) if job.goal == Goal::Open || is_sha1(&uri.revision) => found,
        found => match (download(job, &cache, &uri), found) {
            (Err(Failure::Transient(cause)), Some(found)) => stale(found, &cause),
            // Another client may have cached the folder. A lone GGUF file proves nothing, since
            // the repository may have others, but llama-server takes it.
            (Err(failure @ Failure::Transient(_)), None) if cache.saved_listing().is_none() => {
                let found = cache.present_files().and_then(|files| cached(&cache, selector, files));
                let will_do = |it: &Snapshot| job.like_llama_server || it.choice.entry.is_none();
                found.filter(will_do).ok_or(failure)?
            }
            // Extra files are not worth a start, be it that the cache is read-only or the token gone.
            (Err(failure), None)
                if job.goal == Goal::Open || matches!(failure, Failure::Transient(_)) =>
            {
                let listing = cache.saved_listing().map(|it| without_absent_extras(&cache, it));
                match listing.and_then(|listing| cached(&cache, selector, listing)) {
                    Some(found) => stale(found, &failure.to_string()),
                    None => return Err(failure),
                }
            }
            (result, _) => result?,
        },
    };
    Ok((uri, cache, found))
}

/// A cache that an earlier release filled has none of the files that it did not read.
fn without_absent_extras(cache: &RepoCache, mut listing: Listing) -> Listing {
    let folder = cache.snapshot(&listing.commit);
    listing.files.retain(|file| !is_extra(file) || folder.join(file).is_file());
    listing
}

fn cached(cache: &RepoCache, selector: Selector, listing: Listing) -> Option<Snapshot> {
    let folder = cache.snapshot(&listing.commit);
    let choice = Choice::among(&listing.files, selector).ok()?;
    let files = choice.files(|index| Ok(folder.join(index))).ok()?;
    let is_whole = files.iter().all(|file| folder.join(file).is_file());
    is_whole.then_some(Snapshot { commit: listing.commit, choice, files, skipped: Vec::new() })
}

fn download(job: &Job, cache: &RepoCache, uri: &HubUri) -> Result<Snapshot, Failure> {
    let client = Client::new(job.settings, uri)?;
    let listing = client.listing()?;
    let (commit, folder) = (&listing.commit, cache.snapshot(&listing.commit));
    let choice = Choice::among(&listing.files, uri.selector(job))?;
    let obtain = |file: &RemoteFile| obtain(&client, cache, commit, file, job.progress);
    let files = choice.files(|index| {
        if !folder.join(index).is_file() {
            obtain(&client.describe(commit, index)?)?;
        }
        Ok(folder.join(index))
    })?;
    let missing = files.iter().filter(|file| !folder.join(file).is_file());
    let missing = missing.map(|file| client.describe(commit, file));
    let (skipped, wanted): (Vec<_>, Vec<_>) = (missing.collect::<Result<Vec<_>, _>>()?.into_iter())
        .partition(|file| job.goal == Goal::Pin && file.stated().is_some());
    job.progress.expect(wanted.iter().map(|file| file.size));
    wanted.iter().try_for_each(obtain)?;
    if skipped.is_empty() {
        cache.record(&listing)?;
    }
    let skipped = skipped.iter().filter_map(RemoteFile::stated).collect();
    Ok(Snapshot { commit: listing.commit, choice, files, skipped })
}

/// Under a lock, and visible to readers only once it is whole.
fn obtain(
    client: &Client,
    cache: &RepoCache,
    commit: &str,
    file: &RemoteFile,
    progress: &Progress,
) -> Result<(), Failure> {
    let (name, tag) = (&file.name, file.version.as_deref().unwrap_or_default());
    let _lock = cache.lock(tag, || tracing::info!("waiting for another download of {name}"))?;
    let blob = cache.blob(tag);
    if blob.is_file() || cache.snapshot(commit).join(name).is_file() {
        progress.advance(file.size.unwrap_or_default());
    } else {
        let partial = cache.blob(&format!("{tag}.incomplete"));
        // The host that sends the bytes knows them by a tag of its own.
        let file = &RemoteFile { version: None, ..file.clone() };
        let read = &|ask: Ask| client.contents(commit, name, ask);
        Download { file, read }.run(&mut PartialFile::new(&partial), progress)?;
        write_to(&blob, || fs::rename(&partial, &blob))?;
    }
    cache.link(commit, name, tag)
}
