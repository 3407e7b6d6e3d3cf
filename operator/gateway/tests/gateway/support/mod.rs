mod mock;
mod process;
mod tenants;

use std::io::Write;
use std::path::Path;

pub use mock::Mock;
use penstock_testkit::{Encoding, Shape, TempModel, TinyModel};
pub use process::{Answer, Process, soon};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
pub use tenants::Tenants;

pub const ADMIN_KEY: &str = "admin-key";
const TEMPLATE: &str = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}";

pub fn model(seed: u64) -> TempModel {
    TinyModel::random_with(Shape { context: 1 << 20, ..Shape::default() }, seed)
        .temp_gguf(Encoding::F32)
}

pub async fn server(model: &TempModel, args: &[&str]) -> Process {
    let common = ["-a", "tiny", "--metrics", "--chat-template", TEMPLATE];
    Process::server(model.as_ref(), &[&common, args].concat()).await
}

/// A gateway that is told its servers through the admin port.
pub struct Managed {
    pub gateway: Process,
    _key: NamedTempFile,
}

impl Managed {
    pub async fn start(args: &[&str]) -> Self {
        let key = file(ADMIN_KEY);
        let args = [&["--admin-port", "0", "--admin-key-file", text(&key)], args].concat();
        Self { gateway: Process::gateway(&[], &args).await, _key: key }
    }

    pub async fn admin(&self, route: &str, key: &str, body: &Value) -> Answer {
        let url = self.gateway.logged("the admin port is ").unwrap();
        Answer::of(&url, route, &[("x-api-key", key)], body).await
    }

    pub async fn assign(&self, assignment: &Value) {
        self.admin("PUT /admin/assignment", ADMIN_KEY, assignment).await.json().await;
    }

    pub async fn status(&self) -> Value {
        self.admin("GET /admin/status", ADMIN_KEY, &Value::Null).await.json().await
    }
}

pub fn endless() -> Value {
    json!({"prompt": "a", "ignore_eos": true, "stream": true})
}

pub fn file(content: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_bytes()).unwrap();
    file
}

pub fn text(path: &impl AsRef<Path>) -> &str {
    path.as_ref().to_str().unwrap()
}

pub fn merged(base: &Value, more: &Value) -> Value {
    let mut object = base.as_object().unwrap().clone();
    object.extend(more.as_object().unwrap().clone());
    object.into()
}

#[track_caller]
pub fn assert_mentions(message: &str, expected: &str) {
    assert!(message.contains(expected), "{message:?} does not mention {expected:?}");
}
