//! Fetching and pinning: from real servers for what they do, and from stubs for what goes wrong.

mod headers;
mod hub;
mod mock_hub;
mod oci;
mod paths;
mod projectors;
mod real_server;
mod s3;
mod stub;
mod watch;
mod web;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use penstock_fetch::{Fetcher, Pinned};
use penstock_testkit::{Encoding, Shape, TinyModel};
use tempfile::TempDir;

/// A fetcher with an empty cache, and none of this machine's variables.
#[derive(Clone)]
struct User {
    fetcher: Fetcher,
    home: std::sync::Arc<TempDir>,
}

impl User {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let fetcher = Fetcher::new([]).with("HF_HOME", home.path().to_str().unwrap());
        Self { fetcher, home: home.into() }
    }

    /// The same cache, and one more variable.
    fn with(&self, variable: &str, value: &str) -> Self {
        Self { fetcher: self.fetcher.clone().with(variable, value), home: self.home.clone() }
    }

    #[track_caller]
    fn pull(&self, source: &str) -> Pinned {
        self.fetcher.pull(source).unwrap_or_else(|error| panic!("{error}"))
    }

    #[track_caller]
    fn read(&self, source: &str) -> Vec<u8> {
        fs::read(self.fetcher.locate(source).unwrap()).unwrap()
    }

    #[track_caller]
    fn is_refused(&self, source: &str, cause: &str) -> String {
        self.fails(source, cause, false)
    }

    #[track_caller]
    fn must_wait(&self, source: &str, cause: &str) -> String {
        self.fails(source, cause, true)
    }

    #[track_caller]
    fn fails(&self, source: &str, cause: &str, is_transient: bool) -> String {
        let error = self.fetcher.pull(source).unwrap_err();
        let message = error.to_string();
        assert!(message.contains(cause) && error.is_transient() == is_transient, "{error:?}");
        message
    }
}

fn contents(name: &str) -> Vec<u8> {
    name.bytes().cycle().take(1000).collect()
}

fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat()
}

/// The room that the files below a folder take. Holes take none.
fn bytes_below(folder: &Path) -> u64 {
    let of_entry = |entry: fs::DirEntry| match entry.metadata().unwrap() {
        metadata if metadata.is_dir() => bytes_below(&entry.path()),
        metadata => metadata.blocks() * 512,
    };
    fs::read_dir(folder).unwrap().flatten().map(of_entry).sum()
}

/// Writes a sharded model into `folder`, and gives its files' names.
fn write_folder(folder: &Path) -> Vec<String> {
    let shape =
        Shape { layers: 1, width: 32, hidden_width: 32, heads: 2, kv_heads: 1, ..Shape::default() };
    let mut model = TinyModel::random_with(shape, 1).folder(Encoding::BF16);
    model.shards = 2;
    let model = model.temp();
    fs::create_dir_all(folder).unwrap();
    let copy = |entry: fs::DirEntry| {
        fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
        entry.file_name().into_string().unwrap()
    };
    fs::read_dir(&model).unwrap().flatten().map(copy).collect()
}
