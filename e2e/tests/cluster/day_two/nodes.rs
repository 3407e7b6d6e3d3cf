//! Taints, drains and claims that attach to one node.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use penstock_e2e::Cluster;
use penstock_e2e::demo;
use serde_json::{Value, json};

use super::assert_says;
use crate::clients::streaming_throughout;
use crate::harness::{Namespace, eventually, merged, own_cluster};
use crate::service::{LONG_LEASE, Service, complete, pods, stock_models, stock_models_as};

static NODES: LazyLock<Cluster> = LazyLock::new(|| own_cluster("nodes", 3));

fn nodes_of(space: &Namespace) -> Vec<String> {
    let node = |pod: &Value| Some(pod["spec"]["nodeName"].as_str()?.to_owned());
    pods(space, "server").iter().filter_map(node).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Only the model's pods, so that the operator stays where it is.
fn drain(space: &Namespace, node: &str) {
    let ours = "--pod-selector=app.kubernetes.io/name=penstock";
    space.kubectl(&["drain", node, ours, "--delete-emptydir-data", "--timeout=3m"]);
}

fn uncordon(space: &Namespace) {
    space.kubectl(&["uncordon", "--selector=kubernetes.io/os=linux"]);
}

/// One test, since each part has all the nodes to itself.
#[test]
fn every_pod_finds_a_tainted_node_and_every_drain_ends() {
    demo::install(&NODES, &[LONG_LEASE]).unwrap();
    pods_that_share_a_claim_move_together();
    spread_pods_are_placed_and_drained_with_no_request_lost();
}

fn pods_that_share_a_claim_move_together() {
    let cached = json!({"model": {"quantize": "Q8_0", "cache": {"size": "1Gi"}}});
    for (name, mode, spec) in
        [("own-cache", "ReadWriteMany", cached), ("own-claim", "ReadWriteOnce", json!({}))]
    {
        let space = Namespace::within(&NODES, name);
        stock_models_as(&space, mode);
        space.kubectl(&["cordon", "process-node", "process-node-3"]);
        let chat = Service::create(&space, "chat", &merged(spec, &json!({"replicas": 2})));
        chat.reaches("Serving");
        space.kubectl(&["uncordon", "process-node-3"]);
        drain(&space, "process-node-2");
        space.wait_for("psvc/chat", "serves again", |it| it["status"]["readyReplicas"] == 2);
        assert_eq!(nodes_of(&space), ["process-node-3"]);
        complete(chat.endpoint(), &json!({})).unwrap();

        if mode == "ReadWriteOnce" {
            space.kubectl(&["uncordon", "process-node-2"]);
            space.kubectl(&["cordon", "process-node-3"]);
            space.kubectl(&["scale", "psvc/chat", "--replicas=3"]);
            assert_says(&chat.reaches("PodCannotStart"), "Multi-Attach");
        }
        space.kubectl(&["delete", "psvc/chat"]);
        uncordon(&space);
    }
}

fn spread_pods_are_placed_and_drained_with_no_request_lost() {
    let space = Namespace::within(&NODES, "tainted");
    stock_models(&space);
    space.kubectl(&["taint", "nodes", "--all", "team=models:NoSchedule"]);
    let tolerant = json!({"tolerations": [{"key": "team", "operator": "Exists"}]});
    let spec = json!({"replicas": 2, "pod": tolerant, "gateway": {}});
    let chat = Service::create(&space, "chat", &spec);
    let stuck = chat.reaches("Unschedulable");
    assert_says(&stuck, "untolerated taint");
    assert_says(&stuck, "spec.gateway");
    let spec = merged(spec, &json!({"gateway": tolerant}));
    chat.declare(&spec);
    chat.reaches("Serving");

    streaming_throughout(chat.endpoint(), || {
        // A candidate that waits for a node must not use up the budget.
        chat.declare(&merged(spec, &json!({"pod": {"resources": {"requests": {"cpu": "9999"}}}})));
        chat.reaches("Unschedulable");
        let node = nodes_of(&space).remove(0);
        drain(&space, &node);
        eventually("both serve elsewhere", || {
            (space.get("psvc/chat")["status"]["readyReplicas"] == 2).then_some(())
        });
        assert!(!nodes_of(&space).contains(&node));
    });
}
