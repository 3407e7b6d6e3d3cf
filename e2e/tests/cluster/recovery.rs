//! A rollout settles whatever is taken from it.

use std::sync::LazyLock;

use penstock_e2e::Cluster;
use penstock_e2e::demo::{self, OPERATOR_NAMESPACE};
use serde_json::json;

use crate::harness::{Namespace, eventually, own_cluster};
use crate::service::{LONG_LEASE, Service, complete, operated_namespace, stock_models};

#[test]
fn deleted_children_return_and_what_others_add_stays() {
    let space = operated_namespace("recovery");
    stock_models(&space);
    let service = Service::create(&space, "chat", &json!({"sampling": {"temperature": 0}}));
    let gate = service.reaches("Serving")["status"]["gate"].take();
    let old_pod = service.processes();
    space.kubectl(&["delete", "secret/chat-penstock-keys"]);
    space.kubectl(&[
        "delete",
        "deployments,services,poddisruptionbudgets,configmaps",
        "--selector=penstock.dev/service",
    ]);
    eventually("a new pod has taken over", || {
        let pods = service.servers();
        let serves =
            pods.len() == 1 && pods[0]["metadata"]["labels"]["penstock.dev/serving"] == "true";
        (serves && service.processes() != old_pod).then_some(())
    });
    eventually("the budget is back", || space.names("poddisruptionbudgets").pop());
    space.wait_for("pdb/chat-penstock", "covers it", |it| it["status"]["currentHealthy"] == 1);
    assert_eq!(service.reaches("Serving")["status"]["gate"], gate);
    eventually("the new Service leads to it", || complete(service.endpoint(), &json!({})).ok());

    space.kubectl(&["label", "deployments,services", "--all", "team=search"]);
    space.kubectl(&["scale", "deployments", "--all", "--replicas=0"]);
    let repaired = |list: &serde_json::Value| list["items"][0]["spec"]["replicas"] == 1;
    let deployments = space.wait_for("deployments", "has our count", repaired);
    assert_eq!(deployments["items"][0]["metadata"]["labels"]["team"], "search");
    assert_eq!(space.get("service/chat")["metadata"]["labels"]["team"], "search");
}

#[test]
fn a_status_that_another_has_restored_is_replaced_whole() {
    let space = operated_namespace("restored");
    Service::create(&space, "chat", &json!({"replicas": 0})).reaches("ScaledToZero");
    let stale = r#"--patch={"status": {"candidateRevision": "from-a-backup"}}"#;
    space.kubectl(&["patch", "psvc/chat", "--subresource=status", "--type=merge", stale]);
    space.wait_for("psvc/chat", "has no candidate", |it| {
        it["status"]["candidateRevision"].is_null()
    });
}

#[test]
fn a_rollout_survives_operator_restarts_a_new_root_key_and_a_lost_gate() {
    static OWN: LazyLock<Cluster> = LazyLock::new(|| own_cluster("restarts", 1));
    demo::install(&OWN, &[LONG_LEASE]).unwrap();
    let system = Namespace { cluster: &OWN, name: OPERATOR_NAMESPACE };
    let restart = || system.kubectl(&["delete", "pods", "--all"]);
    let space = Namespace::within(&OWN, "restarts");
    stock_models(&space);
    let service = Service::create(&space, "chat", &json!({"sampling": {"temperature": 0}}));
    eventually("the download has begun", || space.names("jobs").pop());
    restart();
    service.reaches("Serving");
    let processes = service.processes();

    let root = json!({"stringData": {"key": "another key, of at least 32 bytes"}});
    system.kubectl(&["patch", "secret/penstock-operator-root-key", &format!("--patch={root}")]);
    restart();
    system.kubectl(&["rollout", "status", "deployment/penstock-operator"]);
    // With no node to run on, the gate is sure to be unfinished when it is deleted.
    space.kubectl(&["cordon", "process-node"]);
    service.declare(&json!({"sampling": {"temperature": 0}, "reversePrompts": [" five"]}));
    let gating = space.wait_for("psvc/chat", "is gating", |it| {
        it["status"]["observedGeneration"] == 2
            && demo::condition(it, "Ready")["reason"] == "Unschedulable"
    });
    let job = gating["status"]["gate"]["job"].as_str().unwrap();
    space.kubectl(&["delete", "pods", &format!("--selector=job-name={job}")]);
    assert!(service.event("GateInconclusive").contains("pod was lost"));
    space.kubectl(&["uncordon", "process-node"]);
    restart();

    service.reaches("Serving");
    assert_eq!(complete(service.endpoint(), &json!({})).unwrap(), " two three four");
    assert_eq!(service.processes(), processes);
}
