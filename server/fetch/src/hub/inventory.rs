//! What the cache holds.

use std::fs;
use std::path::Path;

use super::cache::{PREFIX, RepoCache};
use super::cached;
use super::uri::{HubUri, MAIN};
use crate::choice::Selector;
use crate::names::{is_gguf, is_later_part, is_projector, parts};

/// The URI of each whole model.
pub(crate) fn models(root: &Path) -> Vec<String> {
    let mut models = Vec::new();
    for folder in names(root) {
        let Some(repo) = folder.strip_prefix(PREFIX) else { continue };
        let repo = repo.replacen("--", "/", 1);
        let refs = root.join(&folder).join("refs");
        let named: Vec<_> =
            names(&refs).filter_map(|name| fs::read_to_string(refs.join(name)).ok()).collect();
        let commits = names(&root.join(&folder).join("snapshots"));
        let unnamed = commits.filter(|commit| !named.iter().any(|it| it.trim() == commit));
        for revision in names(&refs).chain(unnamed) {
            let at = if revision == MAIN { String::new() } else { format!("@{revision}") };
            models.extend(of_revision(root, &format!("hf://{repo}{at}")).into_iter().flatten());
        }
    }
    models
}

fn of_revision(root: &Path, text: &str) -> Option<Vec<String>> {
    let uri = HubUri::parse(text).ok()?;
    let cache = RepoCache::new(root, &uri);
    let listing = cache.present_files()?;
    let is_whole = |file: &str| parts(file).iter().all(|part| listing.files.contains(part));
    let ggufs = listing.files.iter().filter(|it| is_gguf(it) && !is_later_part(it) && is_whole(it));
    let mut models: Vec<_> =
        ggufs.filter(|it| !is_projector(it)).map(|file| format!("{text}/{file}")).collect();
    let folder =
        cached(&cache, Selector::Any(""), listing).filter(|found| found.choice.entry.is_none());
    models.extend(folder.map(|_| text.into()));
    Some(models)
}

fn names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}
