//! Tenants and the admin port. Each tenant's key is `NAME-secret`.

mod adapters;
mod admin;
#[cfg(target_os = "linux")]
mod budget;
mod disk;
mod fields;
mod isolation;
mod keys;
mod limits;
mod privacy;
mod promoted;
mod quotas;
mod settings;

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use penstock_testkit::{Encoding, GgufValue, Shape, TempModel, TinyModel, vocabulary};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    COUNTING, Reply, Server, endless, holds_soon, merged, penstock, read_until, text,
};

/// A server with an admin port, and the folder of its files.
struct Site {
    server: Server,
    admin: String,
    files: Files,
}

struct Files {
    folder: TempDir,
    model: TempModel,
}

impl Files {
    /// For the induction model, with ordinary words as its infill marks.
    fn copier() -> Self {
        let mut gguf = TinyModel::induction().gguf(Encoding::F32);
        for (role, word) in [("pre", " red"), ("suf", " green"), ("mid", " one")] {
            let key = format!("tokenizer.ggml.fim_{role}_token_id");
            gguf.set(&key, GgufValue::U32(vocabulary::id(word)));
        }
        Self::new(gguf.temp())
    }

    /// For a model with room for [`endless`] answers.
    fn roomy() -> Self {
        let model = TinyModel::random_with(Shape { context: 1 << 20, ..Shape::default() }, 1);
        Self::new(model.temp_gguf(Encoding::F32))
    }

    fn new(model: TempModel) -> Self {
        let files = Self { folder: TempDir::new().unwrap(), model };
        for name in ["keys/a", "keys/b", "keys/c", "admin", "gate"] {
            files.write(name, &format!("{}-secret\n", name.trim_start_matches("keys/")));
        }
        files
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("partial"), content).unwrap();
        fs::rename(self.path("partial"), self.path(name)).unwrap();
    }

    fn command(&self, flags: &[&str]) -> std::process::Command {
        let template = "{% for message in messages %}{{ message.content }}{% endfor %}";
        let mut command = penstock(&["serve", "-m", text(&self.model), "-t", "1"]);
        command.args(["--chat-template", template, "--admin-port", "0"]);
        command.args(["--admin-key-file", "admin", "--gate-key-file", "gate"]);
        command.args(flags).current_dir(&self.folder);
        command
    }

    fn serve(self, flags: &[&str]) -> Site {
        let mut server = Server::start(self.command(flags));
        let admin = server.wait_for_log("the admin port is http://");
        Site { server, admin, files: self }
    }

    fn serve_policy(self, policy: &str, flags: &[&str]) -> Site {
        self.write("policy.yaml", &format!("apiKeysDir: keys\n{policy}"));
        self.serve(&[&["--policy", "policy.yaml"], flags].concat())
    }
}

impl Site {
    fn call(&self, who: &str, route: &str, body: &Value) -> Reply {
        self.call_with(who, &[], route, body)
    }

    fn call_with(&self, who: &str, headers: &[(&str, &str)], route: &str, body: &Value) -> Reply {
        let key = format!("Bearer {who}-secret");
        let headers = [headers, &[("authorization", key.as_str())]].concat();
        let address = if route.contains("/admin/") { &self.admin } else { &self.server.address };
        Server::send_to(address, route, &headers, &body.to_string())
    }

    fn get(&self, who: &str, path: &str) -> Reply {
        self.call(who, &format!("GET {path}"), &Value::Null)
    }

    /// Six tokens that follow [`COUNTING`], unless `fields` say otherwise.
    fn complete(&self, who: &str, fields: &Value) -> Reply {
        let body = merged(&json!({"prompt": COUNTING, "n_predict": 6}), fields);
        self.call(who, "POST /completion", &body)
    }

    fn begin(&self, who: &str, body: &Value) -> TcpStream {
        self.server.begin_with("/completion", &format!("X-Api-Key: {who}-secret\r\n"), body)
    }

    /// An endless stream that has drawn its first token.
    fn stream(&self, who: &str) -> TcpStream {
        let mut socket = self.begin(who, &endless(true));
        read_until(&mut socket, "data: ");
        socket
    }

    fn metrics(&self) -> String {
        Server::send_to(&self.admin, "GET /metrics", &[("x-api-key", "admin-secret")], "").text
    }

    #[track_caller]
    fn metric(&self, series: &str) -> f64 {
        let page = self.metrics();
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().unwrap()
    }

    #[track_caller]
    fn tenant_metric(&self, name: &str, tenant: &str) -> f64 {
        self.metric(&format!("penstock_tenant_{name}{{tenant=\"{tenant}\"}}"))
    }

    #[track_caller]
    fn wait_for_status(&self, who: &str, status: u16) {
        assert!(holds_soon(|| self.get(who, "/v1/models").status == status), "{who}: not {status}");
    }
}
