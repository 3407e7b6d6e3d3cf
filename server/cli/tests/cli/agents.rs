//! Real coding agents, with their default tools and the settings in `docs/agents.md`.
//! `make test-agents` runs these, with no network but a loopback.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Scripted, Server, assert_mentions, repository};

/// Only the file has it, and the model answers only once its prompt does.
const NOTE: &str = "FLOODWATER";
const ANSWER: &str = "The river is high.";
const COMMAND: &str = "cat note.txt";

struct Agent {
    /// The file in its home, under the name that the page gives it.
    settings: &'static str,
    first: &'static [&'static str],
    resumed: &'static [&'static str],
    /// The tool that runs a command, and its arguments.
    call: fn() -> (&'static str, Value),
}

const CODEX: Agent = Agent {
    settings: ".codex/config.toml",
    first: &["codex", "exec", "--skip-git-repo-check"],
    resumed: &["codex", "exec", "--skip-git-repo-check", "resume", "--last"],
    call: || ("exec_command", json!({"cmd": COMMAND})),
};
const OPENCODE: Agent = Agent {
    settings: ".config/opencode/opencode.json",
    first: &["opencode", "run"],
    resumed: &["opencode", "run", "--continue"],
    call: || ("bash", json!({"command": COMMAND})),
};
const CLAUDE_CODE: Agent = Agent {
    settings: ".claude/settings.json",
    first: &["claude", "--print"],
    resumed: &["claude", "--continue", "--print"],
    call: || ("Bash", json!({"command": COMMAND})),
};

struct Session {
    server: Server,
    home: TempDir,
    work: TempDir,
    _model: Scripted,
}

impl Session {
    fn start(agent: &Agent, context: &str) -> Self {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert!(routes.lines().count() <= 1, "an agent must have no way out; run make test-agents");
        let (name, arguments) = (agent.call)();
        let call = [format!(r#"{{"name": "{name}", "#), format!(r#""arguments": {arguments}}}"#)];
        let look = [
            "<think>",
            "Look first.",
            "</think>",
            "<tool_call>",
            &call[0],
            &call[1],
            "</tool_call>",
        ];
        let model = Scripted::new(&[("", &look), (NOTE, &[ANSWER])]);
        let server = model.serve(&["--metrics", "--alias", "local", "-c", context]);

        let (home, work) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        fs::write(work.path().join("note.txt"), NOTE).unwrap();
        let path = home.path().join(agent.settings);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let settings = documented(agent.settings).replace("localhost:8080", &server.address);
        fs::write(path, settings).unwrap();
        Self { server, home, work, _model: model }
    }

    /// Whether the agent succeeded, and all that it wrote.
    fn say(&self, command: &[&str], message: &str) -> (bool, String) {
        let agents = PathBuf::from(std::env::var_os("PENSTOCK_AGENTS").unwrap());
        let path = std::env::join_paths([agents, "/usr/bin".into(), "/bin".into()]).unwrap();
        // An agent whose tool fails would call it for ever.
        let mut agent = Command::new("timeout");
        agent.arg("10m").args(command).arg(message).current_dir(&self.work).stdin(Stdio::null());
        let output = agent.env_clear().env("HOME", self.home.path()).env("PATH", path).output();
        let output = output.unwrap();
        let written = [output.stdout, output.stderr].concat();
        (output.status.success(), String::from_utf8_lossy(&written).into())
    }

    /// The prompt tokens that the server computed for a turn, and those that came from its cache.
    fn turn(&self, command: &[&str], message: &str) -> [f64; 2] {
        let counts = || {
            ["prompt_tokens_total", "prompt_tokens_cached_total"]
                .map(|name| self.server.metric(&format!("llamacpp:{name}")))
        };
        let (before, (has_succeeded, written)) = (counts(), self.say(command, message));
        assert!(has_succeeded && written.contains(ANSWER), "{written}\n{}", self.server.log());
        let [computed, cached] = [0, 1].map(|index| counts()[index] - before[index]);
        println!("{command:?}: {computed} tokens computed, {cached} from the cache");
        [computed, cached]
    }
}

/// The block that follows the file's name on the page.
fn documented(settings: &str) -> String {
    let page = fs::read_to_string(repository().join("docs/agents.md")).unwrap();
    let rest = page.split_once(&format!("`~/{settings}`")).unwrap().1;
    rest.split("```").nth(1).unwrap().split_once('\n').unwrap().1.into()
}

fn assert_runs_a_tool_and_goes_on_from_the_cache(agent: &Agent) {
    let session = Session::start(agent, "131072");
    // The request with the tool's result repeats the one before it.
    let [computed, cached] = session.turn(agent.first, "What does the note say?");
    assert!(cached > 20_000.0 && cached > 0.85 * computed, "{cached} and {computed}");
    let [computed_again, cached_again] = session.turn(agent.resumed, "Say it again.");
    assert!(cached_again > cached && computed_again < 400.0, "{cached_again} and {computed_again}");
}

#[test]
#[ignore = "make test-agents"]
fn codex_runs_a_tool_and_goes_on_from_the_cache() {
    assert_runs_a_tool_and_goes_on_from_the_cache(&CODEX);
}

#[test]
#[ignore = "make test-agents"]
fn opencode_runs_a_tool_and_goes_on_from_the_cache() {
    assert_runs_a_tool_and_goes_on_from_the_cache(&OPENCODE);
}

#[test]
#[ignore = "make test-agents"]
fn claude_code_runs_a_tool_and_goes_on_from_the_cache() {
    assert_runs_a_tool_and_goes_on_from_the_cache(&CLAUDE_CODE);
}

#[test]
#[ignore = "make test-agents"]
fn an_agent_knows_an_overflow_for_what_it_is() {
    for (agent, own_words) in [(CODEX, "ran out of room"), (CLAUDE_CODE, "Prompt is too long")] {
        let (_, written) = Session::start(&agent, "1024").say(agent.first, "Go.");
        assert_mentions(&written, own_words);
    }
}
