//! A hub on loopback with one repository, `owner/repo`. Like the real one, it states a file's hash
//! and redirects to another host for the contents.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::json;

use super::sha256;
use super::stub::{Reply, Request, Stub};

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are independent faults")]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// Where the branches are, if they have left [`COMMIT`].
    pub moved_to: Option<&'static str>,
    /// The status of every answer.
    pub failure: Option<u16>,
    pub required_token: Option<&'static str>,
    /// Nobody has accepted its licence, so it lists its files and sends none.
    pub is_gated: bool,
    /// Stated in place of each file's SHA-256.
    pub tag: Option<&'static str>,
    /// Each download breaks off after so many bytes.
    pub break_after: Option<usize>,
    pub ignores_ranges: bool,
    pub corrupts: bool,
    /// Each download's file and first byte.
    pub downloads: Vec<(String, usize)>,
    pub storage_saw_token: bool,
}

pub struct MockHub {
    pub stub: Stub,
    state: Arc<Mutex<State>>,
}

impl MockHub {
    pub fn start(files: impl IntoIterator<Item = (impl Into<String>, Vec<u8>)>) -> Self {
        let files = files.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect();
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let shared = state.clone();
        Self { stub: Stub::start(move |request| shared.lock().unwrap().answer(request)), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn answer(&mut self, request: &Request) -> Reply {
        let token = request.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
        let path = request.path.replace("%20", " ");
        if let Some(name) = path.strip_prefix("/storage/") {
            self.storage_saw_token |= token.is_some();
            return self.download(name, if self.ignores_ranges { 0 } else { request.start() });
        }
        let is_known = self.required_token.is_none_or(|required| token == Some(required));
        let head = self.moved_to.unwrap_or(COMMIT);
        let file = [COMMIT, head].map(|commit| format!("/owner/repo/resolve/{commit}/"));
        let file = file.iter().find_map(|prefix| path.strip_prefix(prefix));
        match (self.failure, file, path.strip_prefix("/api/models/owner/repo/revision/")) {
            (Some(status), ..) => Reply::new(status, ""),
            (_, Some(_), _) if self.is_gated => {
                Reply::new(if is_known { 403 } else { 401 }, "").with("x-error-code", "GatedRepo")
            }
            _ if !is_known && !self.is_gated => Reply::new(401, ""),
            (_, Some(name), _) if self.files.contains_key(name) => {
                self.describe(name, request.port)
            }
            (.., Some("main" | "pr%2F1")) => self.list(head),
            (.., Some(COMMIT)) => self.list(COMMIT),
            _ => Reply::new(404, ""),
        }
    }

    fn list(&self, commit: &str) -> Reply {
        let files: Vec<_> = self.files.keys().map(|name| json!({"rfilename": name})).collect();
        Reply::new(200, json!({"sha": commit, "siblings": files}).to_string())
    }

    fn describe(&self, name: &str, port: u16) -> Reply {
        let bytes = &self.files[name];
        let tag = self.tag.map_or_else(|| sha256(bytes), Into::into);
        Reply::new(302, "")
            .with("location", &format!("http://localhost:{port}/storage/{name}"))
            .with("x-linked-etag", &format!("\"{tag}\""))
            .with("x-linked-size", &bytes.len().to_string())
    }

    fn download(&mut self, name: &str, start: usize) -> Reply {
        self.downloads.push((name.to_owned(), start));
        let mut reply = Reply::file(&self.files[name], start);
        reply.body[0] ^= u8::from(self.corrupts);
        reply.break_after = self.break_after;
        reply
    }
}
