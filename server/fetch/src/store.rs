//! The cache of every source but the hub, in `$HF_HOME/penstock/v1`. `blobs/` holds files by their
//! SHA-256, and `models/<digest>/` links to them by name. A record in `sources/` is written last,
//! and says which model a source gave. One in `versions/` says which blob a file's version was.
//! `notes/` holds findings that spare a request.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::digest::{self, Checksum, FileDigest, is_sha256};
use crate::disk;
use crate::download::{Download, RemoteFile};
use crate::failure::{Failure, permanent, write_to};
use crate::job::Pinned;
use crate::names::{is_inner_path, is_projector, without_secrets};
use crate::progress::Progress;
use crate::settings::Settings;
use crate::sink::PartialFile;
use crate::source::pinned;
use crate::web::{Ask, Response};

pub(crate) struct Store {
    root: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Record {
    /// Pinned, and without secrets.
    uri: String,
    entry: Option<String>,
    files: Vec<FileDigest>,
}

impl Store {
    pub fn new(settings: &Settings) -> Result<Self, Failure> {
        Ok(Self { root: settings.own_cache()?.join("v1") })
    }

    /// The model that was last kept under `key`, if all of it is still here.
    pub fn find(&self, key: &str) -> Option<Pinned> {
        self.read(&self.named("sources", key))
    }

    /// The URI of each whole model.
    pub fn models(&self) -> Vec<String> {
        let records = fs::read_dir(self.root.join("sources")).into_iter().flatten().flatten();
        let found = records.filter_map(|record| self.read(&record.path()));
        let is_model = |it: &Pinned| {
            let name = it.path.as_deref().and_then(Path::file_name).unwrap_or_default();
            !is_projector(&name.to_string_lossy())
        };
        found.filter(is_model).map(|it| it.uri).collect()
    }

    pub fn note(&self, subject: &str) -> Option<String> {
        fs::read_to_string(self.named("notes", subject)).ok()
    }

    /// A cache that cannot be written does without.
    pub fn keep_note(&self, subject: &str, text: &str) {
        if let Ok(_lock) = disk::lock(&self.root.join("locks/records"), || {}) {
            let draft = self.root.join("locks/record.draft");
            let _ = disk::replace(&self.named("notes", subject), &draft, text);
        }
    }

    pub fn blob(&self, piece: &FileDigest) -> PathBuf {
        self.root.join("blobs").join(&piece.sha256)
    }

    /// The file's blob, if there is one.
    pub fn held(&self, key: &str, file: &RemoteFile, progress: &Progress) -> Option<FileDigest> {
        let sha256 = if let Some(Checksum::Sha256(sha256)) = &file.checksum {
            sha256.clone()
        } else {
            let memo = self.named("versions", &identity(key, file));
            fs::read_to_string(memo).ok().filter(|text| is_sha256(text))?
        };
        let bytes = self.root.join("blobs").join(&sha256).metadata().ok()?.len();
        let piece = FileDigest { name: file.name.clone(), sha256, bytes };
        file.size
            .is_none_or(|size| size == bytes)
            .then_some(piece)
            .inspect(|_| progress.advance(bytes))
    }

    /// Makes a blob of the file, unless there is one. One process downloads while others wait.
    pub fn obtain(
        &self,
        key: &str,
        file: &RemoteFile,
        read: &dyn Fn(Ask) -> Result<Response, Failure>,
        progress: &Progress,
    ) -> Result<FileDigest, Failure> {
        if let Some(piece) = self.held(key, file, progress) {
            return Ok(piece);
        }
        let identity = identity(key, file);
        let waiting = || tracing::info!("waiting for another download of {}", file.name);
        let _lock = disk::lock(&self.named("locks", &identity), waiting)?;
        if let Some(piece) = self.held(key, file, progress) {
            return Ok(piece);
        }
        let partial = self.named("partial", &identity);
        let piece = Download { file, read }.run(&mut PartialFile::new(&partial), progress)?;
        write_to(&self.blob(&piece), || fs::rename(&partial, self.blob(&piece)))?;
        if file.checksum.is_none() && file.version.is_some() {
            disk::replace(&self.named("versions", &identity), &partial, &piece.sha256)?;
        }
        Ok(piece)
    }

    /// Makes a model of blobs, and records it under each key.
    pub fn keep(
        &self,
        keys: &[String],
        uri: &str,
        entry: Option<String>,
        files: Vec<FileDigest>,
    ) -> Result<Pinned, Failure> {
        let sha256 = digest::of_model(&files);
        let shown = without_secrets(uri);
        let uri = if shown == uri { shown } else { pinned(&shown, &sha256) };
        let record = Record { uri, entry, files };
        let text = serde_json::to_string(&record).expect("a record is plain data");
        let paths: Vec<_> = keys.iter().map(|key| self.named("sources", key)).collect();
        let is_current = |path: &PathBuf| fs::read_to_string(path).is_ok_and(|old| old == text);
        // A read-only cache that holds the model already is of use too.
        if let Some(kept) = self.whole(&record).filter(|_| paths.iter().all(is_current)) {
            return Ok(kept);
        }
        let _lock = disk::lock(&self.root.join("locks/records"), || {})?;
        for piece in &record.files {
            disk::link(&self.root, &self.folder(&sha256).join(&piece.name), &piece.sha256)?;
        }
        for path in &paths {
            disk::replace(path, &self.root.join("locks/record.draft"), &text)?;
        }
        let damaged = format!("{} is damaged; delete it", self.folder(&sha256).display());
        self.whole(&record).ok_or_else(|| permanent(damaged))
    }

    fn read(&self, record: &Path) -> Option<Pinned> {
        self.whole(&serde_json::from_slice(&fs::read(record).ok()?).ok()?)
    }

    fn whole(&self, record: &Record) -> Option<Pinned> {
        let model = Pinned::of(&record.files, None, |_| record.uri.clone());
        let mut path = Some(self.folder(&model.sha256)).filter(|_| is_sha256(&model.sha256))?;
        let is_whole = |piece: &FileDigest| {
            is_inner_path(&piece.name)
                && path.join(&piece.name).metadata().is_ok_and(|it| it.len() == piece.bytes)
        };
        let is_known = |entry: &String| record.files.iter().any(|piece| piece.name == *entry);
        let is_whole = record.files.iter().all(is_whole) && record.entry.iter().all(is_known);
        path.extend(&record.entry);
        is_whole.then_some(Pinned { path: Some(path), ..model })
    }

    fn folder(&self, digest: &str) -> PathBuf {
        self.root.join("models").join(digest)
    }

    /// A key may hold any character, and secrets.
    fn named(&self, folder: &str, key: &str) -> PathBuf {
        self.root.join(folder).join(digest::of_bytes(key.as_bytes()))
    }
}

fn identity(key: &str, RemoteFile { name, checksum, size, version }: &RemoteFile) -> String {
    match checksum {
        Some(checksum) => checksum.hex().to_owned(),
        None => serde_json::json!([key, name, size, version]).to_string(),
    }
}
