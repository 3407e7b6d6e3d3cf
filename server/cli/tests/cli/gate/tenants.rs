use serde_json::{Value, json};
use tempfile::TempDir;

use super::proxy::Request;
use super::{Run, Service, conform, serve, small_model};
use crate::support::{assert_mentions, file, text};

const POLICY: &str = r#"
sampling: {temperature: 0.7, repeatPenalty: 1.1}
reversePrompts: ["User:"]
tenants:
  - name: open
    sampling: {topK: 7}
    reversePrompts: ["Guest:"]
  - name: bound
    sampling: {temperature: 0.2, topP: 0.8, repeatPenalty: 1.3, repeatLastN: 9}
    locked: [temperature, repeatPenalty, reversePrompts]
    limits: {maxTokens: 24, concurrentRequests: 2}
"#;

/// Serves a request of the tenant `bound` with its defaults, but under none of its locks or limits.
fn unbind(request: &mut Request) {
    request.tenant = None;
    let defaults = json!({"temperature": 0.2, "top_p": 0.8, "repeat_last_n": 9});
    request.fill_in(&defaults);
    if !request.body.contains_key("repetition_penalty") {
        request.fill_in(&json!({"repeat_penalty": 1.3}));
    }
}

fn is_of(request: &Request, tenant: &str) -> bool {
    request.tenant.as_deref() == Some(tenant)
}

#[test]
fn each_tenants_defaults_locks_and_limit_are_proved() {
    let service = Service::new(POLICY);
    let run = service.gate_at(&service.server.address, &["--only", "tenants", "--profile", "full"]);
    let run = run.leaves_nothing_unproved();
    let expected = "bound.answer bound.limits.maxTokens bound.locked.repeatPenalty bound.locked.reversePrompts \
        bound.locked.temperature bound.policy bound.reversePrompts[0] bound.sampling.repeatLastN \
        bound.sampling.repeatPenalty bound.sampling.temperature bound.sampling.topP \
        open.answer open.policy open.reversePrompts open.reversePrompts[0] open.sampling.repeatPenalty \
        open.sampling.temperature open.sampling.topK";
    assert_eq!(run.named("proved").join(" ").replace("tenants.", ""), expected, "{}", run.report);
}

#[test]
fn a_tenant_that_gets_the_services_defaults_fails_each_of_its_own() {
    let run = Service::new(POLICY).gate_lying(&["tenants"], |request| request.tenant = None);
    let run = run.exits(1);
    let inherited = [
        "tenants.bound.answer",
        "tenants.bound.reversePrompts[0]",
        "tenants.open.answer",
        "tenants.open.sampling.repeatPenalty",
        "tenants.open.sampling.temperature",
    ];
    assert_eq!(run.named("proved"), inherited, "{}", run.report);
    assert_eq!(run.named("failed").len() + inherited.len(), run.results().len(), "{}", run.report);
}

#[test]
fn a_default_that_one_tenant_loses_on_one_route_fails() {
    let service = Service::new(POLICY);
    for (tenant, name, lost) in [
        ("open", "sampling.temperature", json!({"temperature": 0.8})),
        ("open", "reversePrompts[0]", json!({"stop": ["User:"]})),
        ("bound", "sampling.topP", json!({"top_p": 0.85})),
    ] {
        let check = format!("tenants.{tenant}.{name}");
        let run = service.gate_lying(&[&check], move |request| {
            if is_of(request, tenant) && request.path == "/v1/chat/completions" {
                request.fill_in(&lost);
            }
        });
        assert_mentions(&run.exits(1).summary, &format!("{check}: POST /v1/chat/completions"));
    }
}

#[test]
fn a_lock_that_gives_way_to_any_one_field_fails() {
    let service = Service::new(POLICY);
    for (lock, fields) in [
        ("temperature", &["temperature", "samplers", "mirostat", "dynatemp_range"][..]),
        ("repeatPenalty", &["repeat_penalty", "repetition_penalty", "repeat_last_n"]),
        ("reversePrompts", &["stop"]),
    ] {
        let check = format!("tenants.bound.locked.{lock}");
        for &field in fields {
            let run = service.gate_lying(&[&check], move |request| {
                if is_of(request, "bound") && request.body.contains_key(field) {
                    let others = ["samplers", "mirostat", "dynatemp_range", "repeat_last_n"];
                    request
                        .body
                        .retain(|name, _| name == field || !others.contains(&name.as_str()));
                    unbind(request);
                }
            });
            assert_eq!(run.named("failed"), [&check], "{field}: {}", run.report);
        }
    }
}

#[test]
fn a_token_limit_that_is_lost_or_is_off_by_one_fails() {
    let check = ["tenants.bound.limits.maxTokens"];
    let service = Service::new(POLICY);
    let run = service.gate_lying(&check, |request| {
        if !request.body.keys().any(|name| name.starts_with("max_") || name == "n_predict") {
            unbind(request);
        }
    });
    assert_mentions(&run.exits(1).summary, "asking for {}\nexpected at most 24 tokens");

    let generous = Service::new(&POLICY.replace("maxTokens: 24", "maxTokens: 25"));
    let run = service.gate_at(&generous.server.address, &["--only", check[0]]);
    assert_mentions(&run.exits(1).summary, "expected at most 24 tokens\ncame 25");
}

#[test]
fn a_long_token_limit_is_proved_when_proof_is_required() {
    let service = Service::new("tenants: [{name: a, limits: {maxTokens: 65}}]");
    let gate = |more: &[&str]| {
        service.gate_at(&service.server.address, &[&["--only", "tenants"], more].concat())
    };
    assert_eq!(gate(&[]).exits(0).named("unproved"), ["tenants.a.limits.maxTokens"]);
    gate(&["--require-proof"]).leaves_nothing_unproved();
}

#[test]
fn a_tenant_that_the_server_does_not_know_fails() {
    let (service, other) = (Service::new(POLICY), Service::new("tenants: [{name: open}]"));
    let run = service.gate_at(&other.server.address, &["--only", "tenants.bound"]).exits(1);
    assert!(run.named("proved").is_empty(), "{}", run.report);
}

#[test]
fn with_no_gate_key_the_tenants_own_keys_serve_and_stay_out_of_the_report() {
    let keys = TempDir::new().unwrap();
    std::fs::write(keys.path().join("open"), "# rotated\r\nsecret-of-open\r\n").unwrap();
    std::fs::write(keys.path().join("bound"), "secret-of-bound").unwrap();
    let folder = Value::from(text(&keys));
    let policy = format!("{POLICY}  - {{name: keyless}}\napiKeysDir: {folder}");
    let (actual, claimed) = (file(&policy), file(policy.replace("topK: 7", "topK: 8")));
    let model = small_model(256);
    let server = serve(&model, &["--policy", text(&actual)]);

    let only = ["route.chat", "tenants.open", "tenants.bound.locked", "tenants.keyless.policy"];
    let mut command = conform(&server.address, &["--policy", text(&claimed)]);
    command.args(only.iter().flat_map(|name| ["--only", name]));
    let run = Run::of(command).exits(1);
    assert_eq!(run.named("unproved"), ["tenants.keyless.policy"], "{}", run.report);
    assert!(run.named("failed").contains(&"tenants.open.sampling.topK"), "{}", run.report);
    assert_eq!(run.results()["tenants.bound.locked.temperature"], "proved");
    assert!(!run.report.contains("secret-of"), "{}", run.report);

    let curl = run.report.lines().find_map(|line| line.strip_prefix("  repeat    ")).unwrap();
    let repeated =
        std::process::Command::new("sh").args(["-c", curl]).env("no_proxy", "*").output();
    assert_mentions(&String::from_utf8(repeated.unwrap().stdout).unwrap(), "tokens_predicted");

    let mut command = conform(&server.address, &["--policy", text(&actual)]);
    command.env("PENSTOCK_API_KEY", "secret-of-open");
    assert_mentions(&Run::of(command).exits(2).summary, "only the gate key may");
}
