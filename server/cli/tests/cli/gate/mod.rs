//! `penstock conform`, against real servers.

mod adapters;
mod answers;
mod compare;
mod cuda;
mod families;
mod honest;
mod lies;
mod mlx;
mod outcomes;
mod parameters;
mod pictures;
mod proxy;
mod random;
mod reports;
mod routes;
mod tenants;
mod timing;

use std::collections::BTreeMap;
use std::process::Command;

use penstock_testkit::{Encoding, Gguf, Shape, TempModel, TinyModel};
use tempfile::{NamedTempFile, TempDir};

use self::proxy::{Request, lying};
use crate::support::{Server, file, penstock, text};

/// Declares each of llama-server's settings but a grammar, a schema or an adapter, none at its
/// built-in value.
const EVERYTHING: &str = r#"
sampling:
  seed: 7
  temperature: 0.6
  dynatempRange: 0.4
  dynatempExponent: 1.5
  topK: 20
  topP: 0.8
  minP: 0.1
  topNSigma: 2
  xtcProbability: 0.3
  xtcThreshold: 0.15
  typicalP: 0.7
  repeatLastN: 65
  repeatPenalty: 1.2
  presencePenalty: 0.5
  frequencyPenalty: -0.3
  dryMultiplier: 0.8
  dryBase: 2
  dryAllowedLength: 3
  dryPenaltyLastN: 32
  drySequenceBreakers: ["\n", "%"]
  mirostat: 2
  mirostatTau: 4
  mirostatEta: 0.2
  adaptiveTarget: 0.4
  adaptiveDecay: 0.7
  ignoreEos: true
  logitBias: [{token: 80, bias: 1.5}, {token: 81, ban: true}]
  minKeep: 2
  chain: [penalties, dry, top_k, temperature, top_n_sigma, typ_p, top_p, min_p, xtc]
reversePrompts: ["User:", "\n\n", "é\"\\日"]
"#;

fn small_model(context: usize) -> TempModel {
    TinyModel::random_with(Shape { context, ..Shape::default() }, 1).temp_gguf(Encoding::Q8_0)
}

/// It declares that it pools by the mean, and has a classifier too.
fn encoder() -> TempModel {
    let mut gguf = Gguf::tiny_bert();
    gguf.set("bert.pooling_type", 1u32);
    gguf.temp()
}

fn serve(model: &TempModel, args: &[&str]) -> Server {
    let mut command = penstock(&["serve", "-m", text(model), "-t", "1"]);
    command.args(args);
    Server::start(command)
}

const GATE_KEY: &str = "gate-key-4711";

/// A server with a policy file, which the gate reaches with the gate key.
struct Service {
    server: Server,
    policy: NamedTempFile,
    _files: (TempModel, NamedTempFile, TempDir),
}

impl Service {
    fn new(policy: &str) -> Self {
        Self::of(small_model(256), policy)
    }

    fn of(model: TempModel, policy: &str) -> Self {
        Self::with_flags(model, policy, &[])
    }

    fn with_flags(model: TempModel, policy: &str, more: &[&str]) -> Self {
        let (policy, key, no_keys) = (file(policy), file(GATE_KEY), TempDir::new().unwrap());
        let flags = [
            ["--policy", text(&policy)],
            ["--gate-key-file", text(&key)],
            ["--api-keys-dir", text(&no_keys)],
        ];
        Self {
            server: serve(&model, &[&flags.concat(), more].concat()),
            policy,
            _files: (model, key, no_keys),
        }
    }

    fn gate(&self) -> Run {
        self.gate_at(&self.server.address, &[])
    }

    fn gate_at(&self, address: &str, args: &[&str]) -> Run {
        let mut command = conform(address, &["--policy", text(&self.policy)]);
        command.args(args).env("PENSTOCK_API_KEY", GATE_KEY);
        Run::of(command)
    }

    /// Runs the checks under `only`, through a proxy that lies.
    fn gate_lying(&self, only: &[&str], lie: impl Fn(&mut Request) + Send + Sync + 'static) -> Run {
        let args: Vec<_> = only.iter().flat_map(|name| ["--only", name]).collect();
        self.gate_at(&lying(&self.server.address, lie), &args)
    }
}

fn conform(address: &str, args: &[&str]) -> Command {
    let mut command = penstock(&["conform", "--url", &format!("http://{address}")]);
    command.args(args);
    command
}

struct Run {
    code: i32,
    report: String,
    summary: String,
}

impl Run {
    fn of(mut command: Command) -> Self {
        let summary = file("");
        let output = command.args(["--summary-file", text(&summary)]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let summary = std::fs::read_to_string(summary).unwrap();
        assert!(summary.len() < 1000, "{summary}");
        let report = String::from_utf8(output.stdout).unwrap();
        Self { code: output.status.code().unwrap(), report, summary }
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.report);
        self
    }

    /// Each check's result, by its name.
    fn results(&self) -> BTreeMap<&str, &str> {
        let rows = self.report.lines().take_while(|line| !line.is_empty());
        let cells = rows.filter(|row| !row.starts_with(' ')).map(str::split_whitespace);
        cells
            .map(|mut cells| (cells.next(), cells.next()))
            .map(|(result, name)| (name.unwrap(), result.unwrap()))
            .collect()
    }

    /// The checks that ended so, in the order of the alphabet.
    fn named(&self, result: &str) -> Vec<&str> {
        self.results()
            .into_iter()
            .filter(|(_, ended)| *ended == result)
            .map(|(name, _)| name)
            .collect()
    }

    #[track_caller]
    fn leaves_nothing_unproved(self) -> Self {
        assert!(self.named("unproved").is_empty(), "{}", self.report);
        self.exits(0)
    }
}
