//! A server that finds its policy in a file, since nobody pushes it.

use serde_json::{Value, json};

use super::{Files, Site};
use crate::support::{Server, holds_soon};

const FLAGS: &[&str] =
    &["--policy-state", "state", "--api-keys-dir", "keys", "--promoted-policy", "promoted"];

/// A policy whose id is its one tenant.
fn entry(tenant: &str) -> Value {
    json!({"id": tenant, "policy": format!("tenants: [{{name: {tenant}}}]")})
}

fn push(site: &Site, active: &Value, candidate: &Value) {
    let body = json!({"active": active, "candidate": candidate});
    site.call("admin", "PUT /admin/policies", &body).json();
}

#[test]
fn a_server_is_ready_for_callers_only_under_an_active_policy_which_a_file_can_give() {
    let site = Files::roomy().serve(FLAGS);
    let readiness = || Server::send_to(&site.admin, "GET /health?serving", &[], "").status;
    let health = || [site.server.get("/health").status, readiness()];
    assert_eq!(health(), [503, 503]);
    push(&site, &Value::Null, &entry("a"));
    assert_eq!(health(), [200, 503]);
    site.files.write("promoted", &entry("a").to_string());
    site.wait_for_status("a", 200);
    assert_eq!(health(), [200, 200]);
    site.files.write("promoted", &entry("b").to_string());
    site.wait_for_status("a", 401);

    drop(site.server);
    std::fs::remove_file(site.files.path("state")).unwrap();
    let site = site.files.serve(FLAGS);
    assert_eq!(["a", "b"].map(|who| site.get(who, "/props").status), [401, 200]);
}

#[test]
fn a_file_that_lags_behind_a_push_never_brings_a_removed_tenant_back() {
    let site = Files::roomy().serve(FLAGS);
    push(&site, &entry("a"), &Value::Null);
    push(&site, &entry("b"), &Value::Null);
    site.files.write("promoted", &entry("a").to_string());
    // The second change of keys is seen only after a whole round of reading.
    for (key, status) in [("", 401), ("b-secret", 200)] {
        site.files.write("keys/b", key);
        site.wait_for_status("b", status);
    }
    assert_eq!(site.get("a", "/props").status, 401);

    drop(site.server);
    let site = site.files.serve(FLAGS);
    site.files.write("promoted", "{");
    assert!(holds_soon(|| site.metric("penstock_policy_reload_failures_total") == 1.0));
    assert_eq!(["a", "b"].map(|who| site.get(who, "/props").status), [401, 200]);

    // A file that has moved on while the server was down is no lag.
    drop(site.server);
    site.files.write("promoted", &entry("c").to_string());
    let site = site.files.serve(FLAGS);
    assert_eq!(["b", "c"].map(|who| site.get(who, "/props").status), [401, 200]);
}
