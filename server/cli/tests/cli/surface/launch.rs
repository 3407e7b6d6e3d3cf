//! The stage on which a script starts a server binary, ours or llama.cpp's, and talks to it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use penstock_conformance::manifest::{Entry, Kind};
use penstock_conformance::script::{Action, Answer, Stage, Variables};
use serde_json::Value;
use tempfile::TempDir;
use ureq::http::{Request, Response};

use crate::support::{holds_soon, text};

pub struct Launch<'a> {
    binary: &'a Path,
    /// An option or field to leave out wherever the script gives it.
    without: Option<&'a Entry>,
    folder: TempDir,
    children: Vec<Child>,
    url: Option<String>,
}

impl<'a> Launch<'a> {
    pub fn new(binary: &'a Path, without: Option<&'a Entry>, variables: &mut Variables) -> Self {
        let folder = TempDir::new().unwrap();
        variables.set("DIR", text(&folder.path()));
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        variables.set("FREE_PORT", free.port());
        Self { binary, without, folder, children: Vec::new(), url: None }
    }

    fn omits(&self, kind: Kind, word: &str) -> Option<&'a Entry> {
        self.without.filter(|entry| entry.kind() == kind && entry.spellings().any(|s| s == word))
    }

    /// Gives the new process's id. Its output goes to the file `log`.
    fn start(&mut self, arguments: &str, with: &Value, variables: &mut Variables) -> u32 {
        let mut command = Command::new(self.binary);
        command.arg0("llama-server").current_dir(&self.folder).env_clear();
        for (name, value) in [
            ("HOME", "$DIR"),
            ("HF_HUB_CACHE", "$DIR/cache"),
            ("HF_ENDPOINT", "$HUB"),
            ("LLAMA_ARG_MODEL", "$MODEL"),
            ("LLAMA_ARG_THREADS", "1"),
            ("LLAMA_ARG_PORT", "0"),
        ] {
            command.env(name, variables.fill_text(value));
        }
        for (name, value) in with.as_object().into_iter().flatten() {
            let is_omitted = self.without.is_some_and(|entry| entry.env.as_ref() == Some(name));
            match value {
                Value::Null => command.env_remove(name),
                _ if is_omitted => continue,
                value => command.env(name, plain(value)),
            };
        }
        let mut words = shlex::split(arguments).expect("quotes are balanced").into_iter();
        while let Some(word) = words.next() {
            match self.omits(Kind::Option, &word) {
                Some(entry) => words.by_ref().take(entry.values).for_each(drop),
                None => _ = command.arg(word),
            }
        }
        let log = self.fresh_file("log");
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = command.spawn().unwrap();
        let id = child.id();
        variables.set("PID", id);
        self.children.push(child);
        self.url = None;
        id
    }

    /// Waits until the server has loaded its model or has exited. The answer's text is its output.
    fn serve(&mut self, arguments: &str, with: &Value, variables: &mut Variables) -> Answer {
        let id = self.start(arguments, with, variables);
        let mut status = -1;
        let _ = holds_soon(|| {
            if let Some(exit) = self.children.last_mut().unwrap().try_wait().unwrap() {
                status = exit.code().unwrap_or(-1);
            } else if self.url.is_some() {
                let is_logged = |text| self.read("log").contains(text);
                // Any other answer will do, since keys, a prefix or TLS may be in the way.
                match self.request("GET /health", &Value::Null, &Value::Null).status {
                    503 => {}
                    -1 if !is_logged("listening on https") => {}
                    // Health is a moment ahead of the log, which checks read.
                    _ if is_logged("INFO loading ") && !is_logged("model loaded") => {}
                    _ => status = 200,
                }
            } else if let Some(address) = listening_address(id, &self.read("log")) {
                variables.set("PORT", address.rsplit(':').next());
                variables.set("URL", format!("http://{address}"));
                self.url = Some(format!("http://{address}"));
            }
            status != -1
        });
        Answer::new(status, self.read("log"))
    }

    fn send(&self, route: &str, body: &Value, with: &Value) -> Option<Response<ureq::Body>> {
        let (method, path) = route.split_once(' ').expect("a known verb, or a method and a path");
        let mut request =
            Request::builder().method(method).uri(format!("{}{path}", self.url.as_ref()?));
        for (name, value) in with.as_object().into_iter().flatten() {
            request = request.header(name, plain(value));
        }
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let config = config.max_redirects(0).timeout_global(Some(Duration::from_mins(2)));
        let agent = ureq::Agent::from(config.build());
        let mut body = body.clone();
        self.omit_field(&mut body, "");
        match method {
            "POST" => agent.run(request.body(plain(&body)).unwrap()).ok(),
            _ => agent.run(request.body(()).unwrap()).ok(),
        }
    }

    fn omit_field(&self, body: &mut Value, parent: &str) {
        if let Value::Object(members) = body {
            members.retain(|key, _| self.omits(Kind::Field, &format!("{parent}{key}")).is_none());
            members.iter_mut().for_each(|(key, inner)| self.omit_field(inner, &format!("{key}.")));
        }
    }

    fn request(&self, route: &str, body: &Value, with: &Value) -> Answer {
        let Some(response) = self.send(route, body, with) else { return Answer::new(-1, "") };
        let (head, body) = response.into_parts();
        let mut bytes = Vec::new();
        let _ = body.into_reader().read_to_end(&mut bytes);
        let mut answer = Answer::new(head.status.as_u16().into(), String::from_utf8_lossy(&bytes));
        for (name, value) in &head.headers {
            answer.headers.insert(name.to_string(), value.to_str().unwrap_or_default().into());
        }
        answer
    }

    /// Leaves a stream running into the file `stream`, until it or its server ends.
    fn begin(&self, route: &str, body: &Value, with: &Value) -> Answer {
        let Some(response) = self.send(route, body, with) else { return Answer::new(-1, "") };
        let (status, mut file) = (response.status().as_u16(), self.fresh_file("stream"));
        std::thread::spawn(move || io::copy(&mut response.into_body().into_reader(), &mut file));
        Answer::new(status.into(), "")
    }

    fn shell(&self, line: &str) -> Answer {
        let output = self.fresh_file("output");
        let mut command = Command::new("bash");
        command.args(["-ec", line]).current_dir(&self.folder).env("no_proxy", "*");
        command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output);
        Answer::new(command.status().unwrap().code().unwrap_or(-1), self.read("output"))
    }

    /// An earlier writer keeps the file that it has.
    fn fresh_file(&self, name: &str) -> File {
        let path = self.folder.path().join(name);
        let _ = fs::remove_file(&path);
        File::create(path).unwrap()
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default()).into()
    }

    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }
}

impl Stage for Launch<'_> {
    fn perform(&mut self, action: &Action, variables: &mut Variables) -> Answer {
        let Action { verb, argument, with } = action;
        let words = argument.as_str().unwrap_or_default();
        match (verb.as_str(), verb.strip_prefix("begin ")) {
            ("serve", _) => self.serve(words, with, variables),
            ("start", _) => Answer::new(0, self.start(words, with, variables).to_string()),
            ("sh", _) => self.shell(words),
            ("read", _) => Answer::new(0, self.read(words)),
            (_, Some(route)) => self.begin(route, argument, with),
            (route, None) => {
                if self.children.is_empty() {
                    self.serve("", &Value::Null, variables);
                }
                self.request(route, argument, with)
            }
        }
    }
}

impl Drop for Launch<'_> {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A script may turn the log off, and the kernel is then asked.
fn listening_address(process: u32, log: &str) -> Option<String> {
    const LISTENING: &str = "0A";
    if let Some((_, rest)) = log.split_once("listening on http://") {
        return Some(rest.split_once(['\n', '\x1b'])?.0.into());
    }
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).ok()?.flatten();
    let links: Vec<_> = descriptors.filter_map(|file| fs::read_link(file.path()).ok()).collect();
    if !links.iter().any(|link| link.to_string_lossy().starts_with("socket:")) {
        return None;
    }
    let table = fs::read_to_string(format!("/proc/{process}/net/tcp")).ok()?;
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let mut rows = rows.filter(|row| row[3] == LISTENING);
    let row = rows.find(|row| links.contains(&format!("socket:[{}]", row[9]).into()))?;
    let (host, port) = row[1].split_once(':')?;
    let host = std::net::Ipv4Addr::from(u32::from_str_radix(host, 16).ok()?.to_ne_bytes());
    Some(format!("{host}:{}", u16::from_str_radix(port, 16).ok()?))
}
