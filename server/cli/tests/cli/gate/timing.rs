//! How long the gate takes on a real model.

use std::time::Instant;

use super::{GATE_KEY, Run, conform};
use crate::support::{Server, file, penstock, text};

const POLICY: &str = r#"
sampling: {temperature: 0.7, topP: 0.9, repeatPenalty: 1.1, repeatLastN: 64}
reversePrompts: ["User:"]
apiKeysDir: absent
tenants:
  - name: support
    sampling: {temperature: 0.2}
    reversePrompts: ["Customer:"]
    locked: [temperature]
  - name: code
    sampling: {temperature: 0, topK: 20}
    locked: [temperature, repeatPenalty]
    limits: {maxTokens: 32}
  - name: web
    sampling: {minP: 0.1}
"#;

#[test]
#[ignore = "run by `make bench-gate`"]
fn each_profile_passes_on_a_real_model() {
    let model = std::env::var("MODEL").unwrap_or_else(|_| penstock_testkit::SMOLLM_URI.into());
    let (policy, key) = (file(POLICY), file(GATE_KEY));
    // The first run has nothing to compare with, and leaves its record for the others.
    let record = file("");
    for profile in ["short", "short", "full"] {
        // A new server each time, so that no prompt is cached.
        let mut serve = penstock(&["serve", "-m", &model, "-t", "2", "--policy", text(&policy)]);
        serve.args(["--gate-key-file", text(&key)]).envs(std::env::vars_os());
        let server = Server::start(serve);
        let mut gate = conform(&server.address, &["--policy", text(&policy), "--profile", profile]);
        gate.env("PENSTOCK_API_KEY", GATE_KEY);
        gate.args(["--baseline", text(&record), "--record", text(&record)]);
        let started = Instant::now();
        let run = Run::of(gate).leaves_nothing_unproved();
        println!("{profile}: {:.1?}, {}", started.elapsed(), run.summary);
    }
}
