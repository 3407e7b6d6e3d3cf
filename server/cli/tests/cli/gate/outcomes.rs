use std::net::TcpListener;

use serde_json::json;

use super::proxy::{answering, intercepting};
use super::{Run, Service, conform, serve, small_model};
use crate::support::{COUNTING, Copier, assert_mentions, file, penstock, text};

#[test]
fn an_owner_check_passes_on_the_greedy_text_and_fails_on_any_other() {
    let copier = Copier::new();
    let server = copier.serve(&["--temp", "100", "--min-p", "0"]);
    let checks = json!([
        {"prompt": COUNTING, "contains": "three four five"},
        {"prompt": COUNTING, "contains": "three four five", "maxTokens": 2},
    ]);
    let checks = file(checks.to_string());
    let run = Run::of(conform(&server.address, &["--checks", text(&checks), "--only", "checks"]));
    let run = run.exits(1);
    assert_eq!(run.results()["checks[0]"], "proved");
    assert_eq!(run.named("failed"), ["checks[1]"]);
    assert_mentions(
        &run.summary,
        "expected text that contains \"three four five\"\ncame \" two three\"",
    );
}

#[test]
fn nothing_listening_is_inconclusive_and_leaves_no_setting_out() {
    // A connection's own port has no listener, and nothing else can take it meanwhile.
    let held = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = std::net::TcpStream::connect(held.local_addr().unwrap()).unwrap();
    let address = client.local_addr().unwrap().to_string();
    let policy = file("sampling: {topK: 3}");
    let run = Run::of(conform(&address, &["--policy", text(&policy)])).exits(2);
    assert!(run.summary.starts_with(&format!("inconclusive: GET http://{address}/health")));
    assert_eq!(run.results()["sampling.topK"], "unproved");
}

#[test]
fn a_server_that_is_loading_is_inconclusive() {
    let address = answering(503, r#"{"error":{"code":503,"message":"Loading model"}}"#);
    assert_mentions(&Run::of(conform(&address, &[])).exits(2).summary, "Loading model");
}

#[test]
fn a_busy_device_is_inconclusive_and_any_other_server_error_fails() {
    let service = Service::new("{}");
    let erring = |message: &'static str| {
        let proxy = intercepting(&service.server.address, move || (500, "", message.into()));
        service.gate_at(&proxy, &["--require-proof"])
    };
    let run = erring("CUDA error: all CUDA-capable devices are busy or unavailable").exits(2);
    assert_mentions(&run.summary, "inconclusive: the server's device is busy");
    assert_mentions(&run.summary, "all CUDA-capable devices");
    assert_mentions(&erring("the logits are not finite").exits(1).summary, "not finite");
}

#[test]
fn a_server_that_does_not_answer_in_time_is_inconclusive_and_says_what_else_answers() {
    let service = Service::new("{}");
    let proxy = intercepting(&service.server.address, || {
        loop {
            std::thread::park();
        }
    });
    // On a loaded machine, a request that was not held up may be the one to miss the deadline.
    assert!(crate::support::holds_soon(|| {
        let run = service.gate_at(&proxy, &["--timeout", "1", "--only", "route.chat"]).exits(2);
        run.summary.contains("/v1/chat/completions got no answer in 1 s; /health answers 200")
    }));
}

#[test]
fn a_quota_that_would_outlast_the_timeout_is_inconclusive() {
    let service = Service::new("{}");
    let proxy =
        intercepting(&service.server.address, || (429, "Retry-After: 900\r\n", String::new()));
    assert_mentions(&service.gate_at(&proxy, &[]).exits(2).summary, "quota is spent");
}

#[test]
fn a_policy_that_the_server_does_not_hold_is_inconclusive() {
    let service = Service::new("{}");
    let run = service.gate_at(&service.server.address, &["--policy-id", "absent"]).exits(2);
    assert_mentions(&run.summary, "does not hold the policy");
}

#[test]
fn https_and_a_path_prefix_work_once_the_authority_is_trusted() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) =
        (file(identity.cert.pem()), file(identity.signing_key.serialize_pem()));
    let tls = ["--ssl-cert-file", text(&certificate), "--ssl-key-file", text(&key)];
    let model = small_model(256);
    let server = serve(&model, &[&tls[..], &["--api-prefix", "/llm"]].concat());
    let url = format!("https://{}/llm/", server.address.trim_end_matches("/llm"));
    let gate = |authority: &tempfile::NamedTempFile| {
        let mut command = penstock(&["conform", "--url", &url, "--only", "route"]);
        command.env("SSL_CERT_FILE", authority.path());
        Run::of(command)
    };
    gate(&certificate).leaves_nothing_unproved();
    let other = rcgen::generate_simple_self_signed(["other".to_owned()]).unwrap();
    assert_mentions(&gate(&file(other.cert.pem())).exits(2).summary, "certificate");
}

#[test]
fn a_server_of_another_kind_fails_and_its_text_stays_text() {
    let run = Run::of(conform(&answering(200, "\x1b[2Jhello\npass: all"), &[])).exits(1);
    assert_mentions(&run.summary, r"\u{1b}[2Jhello\npass: all");
}

#[test]
fn a_bad_url_or_file_is_inconclusive() {
    let address = answering(503, "");
    let with_password = Run::of(conform(&format!("me:hunter2@{address}"), &[])).exits(2);
    assert_mentions(&with_password.summary, "must look like http://host:8080");
    assert!(!with_password.report.contains("hunter2"));
    let misspelled = Run::of(conform(&address, &["--only", "field.top"])).exits(2);
    assert_mentions(&misspelled.summary, "no check named \"field.top\"");
    let policy = file("sampling: {topQ: 3}");
    assert_mentions(
        &Run::of(conform(&address, &["--policy", text(&policy)])).exits(2).summary,
        "topQ",
    );
}

#[test]
fn the_key_is_sent_and_never_printed_and_proxy_variables_are_ignored() {
    const KEY: &str = "sesame-4711";
    let model = small_model(256);
    let server = serve(&model, &["--api-key", KEY]);
    assert_mentions(&Run::of(conform(&server.address, &[])).exits(2).summary, "PENSTOCK_API_KEY");

    let undeclared = file("sampling: {topK: 3}");
    let mut command = conform(&server.address, &["--policy", text(&undeclared)]);
    command
        .env("PENSTOCK_API_KEY", KEY)
        .env("HTTP_PROXY", format!("http://{}", answering(502, "")));
    let run = Run::of(command).exits(1);
    assert_mentions(&run.report, "Bearer $PENSTOCK_API_KEY");
    assert!(!run.report.contains(KEY) && !run.summary.contains(KEY));

    let mut command = conform(&answering(401, "sesame-4711 is wrong"), &[]);
    command.env("PENSTOCK_API_KEY", KEY);
    assert_mentions(&Run::of(command).exits(2).summary, "[key] is wrong");

    let mut command = conform(&answering(200, "you sent sesame-4711"), &[]);
    command.env("PENSTOCK_API_KEY", KEY);
    assert_mentions(&Run::of(command).exits(1).report, "you sent [key]");
}
