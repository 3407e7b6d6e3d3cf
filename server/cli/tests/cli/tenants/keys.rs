use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::Files;
use crate::support::{assert_mentions, failure, holds_soon, read_until};

#[test]
fn once_tenants_exist_only_health_needs_no_key() {
    let site = Files::copier().serve_policy("tenants: [{name: a}]", &["--metrics"]);
    for route in ["GET /props", "GET /metrics", "GET /v1/models", "POST /completion"] {
        site.server.send(route, &[], "{}").error(401, "authentication_error");
    }
    // The first has a file and is not declared. The second is the admin port's.
    assert_eq!(["b", "admin", "a"].map(|who| site.get(who, "/props").status), [401, 401, 200]);
    assert_eq!(site.server.get("/health").status, 200);
    assert_eq!(site.metric("penstock_unauthorized_requests_total"), 6.0);
    assert!(!site.get("a", "/metrics").text.contains("tenant"));
}

#[test]
fn keys_follow_a_mounted_secret_and_never_show() {
    let files = Files::roomy();
    fs::remove_dir_all(files.path("keys")).unwrap();
    // As the kubelet does it: a new folder, then one link is replaced.
    let mount = |files: &Files, version: &str, entries: &[(&str, &str)]| {
        for (name, keys) in entries {
            files.write(&format!("keys/{version}/{name}"), keys);
            let _ = symlink(format!("..data/{name}"), files.path(&format!("keys/{name}")));
        }
        symlink(version, files.path("keys/..data_tmp")).unwrap();
        fs::rename(files.path("keys/..data_tmp"), files.path("keys/..data")).unwrap();
    };
    mount(&files, "..1", &[("a", "a-secret")]);
    let site = files.serve_policy("tenants: [{name: a}, {name: b}]", &["--verbose"]);
    let counts = |a: u8, b: u8| json!([{"name": "a", "keys": a}, {"name": "b", "keys": b}]);
    assert_eq!(site.get("admin", "/admin/status").json()["tenants"], counts(1, 0));
    assert_eq!(site.tenant_metric("api_keys", "b"), 0.0);
    let mut stream = site.stream("a");

    let second = [("a", "new-secret\nboth-secret"), ("b", "b-secret\nboth-secret\nold-secret")];
    mount(&site.files, "..2", &second);
    site.wait_for_status("a", 401);
    let tenant = |who| site.get(who, "/props").json()["tenant"].take();
    assert_eq!(["new", "b", "old"].map(tenant), ["a", "b", "b"]);
    assert_eq!(site.get("both", "/props").status, 401);
    let status = site.get("admin", "/admin/status");
    assert_eq!((&status.json()["tenants"], &status.json()["running"]), (&counts(1, 2), &json!(1)));
    read_until(&mut stream, "data: ");

    mount(&site.files, "..3", &[("a", "new-secret")]);
    site.wait_for_status("b", 401);
    assert_eq!(tenant("new"), "a");

    let log = site.server.log();
    assert_mentions(&log, "the tenants a and b have a key in common");
    assert_mentions(&log, "b: there is no such key file");
    for page in [log, status.text, site.metrics()] {
        assert!(!page.contains("-secret"), "{page}");
    }
}

#[test]
fn flags_and_policies_that_could_not_work_stop_the_start() {
    let files = Files::copier();
    files.write("empty.yaml", "");
    files.write("keyless.yaml", "tenants: [{name: a}]");
    files.write("bad.yaml", "{apiKeysDir: keys, tenants: [{name: a, sampling: {grammar: x}}]}");
    for (flags, part) in [
        (&["--policy", "keyless.yaml"][..], "apiKeysDir or --api-keys-dir"),
        (&["--policy", "empty.yaml"], "the file is empty"),
        (&["--policy", "bad.yaml"], "tenant a: "),
        (&["--policy", "bad.yaml", "--policy-state", "state"], "give one of them"),
        (&["--policy-state", "absent/state"], "no file in a folder"),
        (&["--api-keys-dir", "keys"], "needs a policy"),
        (&["--slot-save-limit", "1"], "needs --slot-save-path"),
        (&["--log-prompts-limit", "1"], "needs --log-prompts-dir"),
    ] {
        assert_mentions(&failure(files.command(&[flags, &["--port", "0"]].concat())), part);
    }
}

#[test]
fn a_policy_file_that_is_cut_short_never_opens_the_service() {
    let site = Files::copier().serve_policy("tenants: [{name: a}]", &[]);
    for (failures, cut) in [(1.0, "sampling: {topK: 3}\n"), (2.0, "apiKeysDir:"), (3.0, "")] {
        site.files.write("policy.yaml", cut);
        assert!(holds_soon(|| site.metric("penstock_policy_reload_failures_total") == failures));
        assert_eq!((site.server.get("/props").status, site.get("a", "/props").status), (401, 200));
    }
    assert_mentions(&site.server.log(), "would open a service that needs keys");

    site.files.write("policy.yaml", "apiKeysDir: keys\n");
    site.wait_for_status("a", 401);
    assert_eq!(site.server.get("/props").status, 401);
    drop(site.server);
    assert_eq!(site.files.serve_policy("", &[]).server.get("/props").status, 401);
}
