mod endless;
pub mod replies;
mod route;
pub mod scripted;
pub mod scripts;
mod server;
pub mod templates;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use endless::{endless, read_until, roomy_server};
use penstock_testkit::{Encoding, TempModel, TinyModel};
pub use route::Route;
pub use scripted::Scripted;
use serde_json::Value;
pub use server::{Reply, Server, exchange};
use tempfile::NamedTempFile;

/// The induction model continues this with [`COUNTED`], and then goes round again.
pub const COUNTING: &str = " one two three four five six one";
pub const COUNTED: &str = " two three four five six one";

/// This build's binary, or the one in `PENSTOCK_BIN`.
pub fn penstock(args: &[&str]) -> Command {
    let other = std::env::var_os("PENSTOCK_BIN").map(|folder| Path::new(&folder).join("penstock"));
    let mut command = Command::new(other.unwrap_or(env!("CARGO_BIN_EXE_penstock").into()));
    command.args(args).env_clear();
    command
}

/// The induction model, with a chat template that adds nothing, so that one prompt serves all
/// entry points.
pub struct Copier {
    pub model: TempModel,
    template: NamedTempFile,
}

impl Copier {
    pub fn new() -> Self {
        Self {
            model: TinyModel::induction().temp_gguf(Encoding::F32),
            template: file("{% for message in messages %}{{ message.content }}{% endfor %}"),
        }
    }

    /// Greedy, unless `args` say otherwise.
    pub fn command(&self, name: &str, args: &[&str]) -> Command {
        let mut command = penstock(&[name, "-m", text(&self.model), "-t", "1", "--temp", "0"]);
        if name != "generate" {
            command.arg("--chat-template-file").arg(self.template.path());
        }
        command.args(args);
        command
    }

    pub fn serve(&self, args: &[&str]) -> Server {
        Server::start(self.command("serve", args))
    }
}

/// A file that lasts as long as the result.
pub fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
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

/// An object's keys, in order and separated by spaces.
pub fn keys(object: &Value) -> String {
    let keys = object.as_object().unwrap_or_else(|| panic!("{object} is no object")).keys();
    keys.map(String::as_str).collect::<Vec<_>>().join(" ")
}

/// The standard output of a command that must succeed.
pub fn output(mut command: Command, input: &str) -> String {
    let output = command.stdin(file(input).reopen().unwrap()).output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The path that one of `scripts/` prints, once it has installed what is there.
pub fn installed(script: &str, args: &[&str]) -> PathBuf {
    let mut command = Command::new(repository().join("scripts").join(script));
    command.args(args);
    output(command, "").trim_end().into()
}

/// Runs the Python tests in a folder of the repository, with only these variables.
pub fn python_tests(folder: &str, variables: &[(&str, &str)]) {
    let mut tests = Command::new(installed("python.sh", &[]).join("python"));
    tests.args(["-B", "-m", "unittest"]).current_dir(repository().join(folder));
    let outcome = tests.env_clear().envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&outcome.stderr);
    assert!(outcome.status.success() && !report.contains("Ran 0 tests"), "{report}");
}

/// The one `error:` line of a command that must exit with 1.
pub fn failure(mut command: Command) -> String {
    let log = file("");
    let mut child = command.stdin(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
    let ended = holds_soon(|| child.try_wait().unwrap().is_some());
    let _ = child.kill();
    let (status, log) = (child.wait().unwrap(), std::fs::read_to_string(log).unwrap());
    assert!(ended && status.code() == Some(1), "{command:?} did not exit with 1: {log}");
    let last = log.lines().last().unwrap_or_default();
    assert!(last.starts_with("error: ") && !log.contains("panicked"), "{command:?}: {log}");
    last.to_owned()
}

/// The deadline is there only to turn a hang into a failure.
#[must_use]
pub fn holds_soon(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_mins(2);
    while Instant::now() < deadline {
        if condition() {
            return true;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    false
}

#[track_caller]
pub fn assert_mentions(message: &str, expected: &str) {
    assert!(message.contains(expected), "{message:?} does not mention {expected:?}");
}
