//! A rollout as a load balancer sees it.

use std::thread::sleep;
use std::time::Duration;

use penstock_e2e::Endpoint;
use serde_json::{Value, json};

use super::{admit_pods, assert_says};
use crate::clients::{frames, streaming_throughout};
use crate::harness::{Namespace, eventually, merged, shell_pod};
use crate::service::{Service, operated_namespace, pods, stock_models};

const GATE: &str = "balancer.example/registered";

/// The conditions of a pod's endpoint, or null.
fn endpoint_of(space: &Namespace, pod: &str) -> Value {
    let slice = space.get("endpointslices/chat");
    let found = slice["endpoints"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|it| it["targetRef"]["name"] == pod);
    found.map_or(Value::Null, |it| it["conditions"].clone())
}

#[test]
fn a_new_pod_is_registered_before_the_old_one_leaves_and_that_drains_as_an_endpoint() {
    let space = operated_namespace("balanced");
    stock_models(&space);
    let endless = json!({"server": {"args": ["--threads", "1", "--context-shift"]}});
    let chat = Service::create(&space, "chat", &endless);
    chat.reaches("Serving");
    let name = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
    let (old, direct) = (name(&chat.servers()[0]), Endpoint::of_pod(&chat.servers()[0]).unwrap());

    // As a load balancer's webhook does, for the pods that the Service selects as they are made.
    let expression = format!(
        "[JSONPatch{{op: 'add', path: '/spec/readinessGates', value: [{{'conditionType': '{GATE}'}}]}}]"
    );
    let mutation = json!({"reinvocationPolicy": "Never", "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}]});
    let selector = space.get("service/chat")["spec"]["selector"].take();
    admit_pods(&space, "MutatingAdmissionPolicy", mutation, &selector);
    let mut probe = shell_pod("probe", "true", &json!({}), &json!({}));
    probe["metadata"]["labels"] = selector;
    eventually("the policy is in force", || {
        let made = space
            .try_kubectl(&["create", "--dry-run=server", "-o=json", "-f=-"], &probe.to_string());
        made.unwrap().contains(GATE).then_some(())
    });

    let mut long = frames(chat.endpoint(), &json!({"n_predict": -1, "ignore_eos": true})).unwrap();
    streaming_throughout(chat.endpoint(), || {
        chat.declare(&merged(endless.clone(), &json!({"model": {"contextSize": 512}})));
        assert_says(&chat.reaches("Registering"), GATE);
        let new = pods(&space, "server").iter().map(name).find(|it| *it != old).unwrap();
        sleep(Duration::from_secs(2));
        assert_eq!([&old, &new].map(|it| endpoint_of(&space, it)["ready"].take()), [true, false]);
        assert!(chat.connections().iter().all(|it| *it == old));

        let registered = json!({"status": {"conditions": [{"type": GATE, "status": "True"}]}});
        space.kubectl(&[
            "patch",
            "pod",
            &new,
            "--subresource=status",
            &format!("--patch={registered}"),
        ]);
        chat.reaches("Serving");
        let mut stream_goes_on = || {
            long.next().unwrap().unwrap();
            assert_eq!(endpoint_of(&space, &old)["serving"], true, "it left before its stream");
        };
        eventually("the old pod's port has closed", || {
            stream_goes_on();
            direct.get("/health").err()
        });
        // Longer than a readiness probe takes to fail.
        sleep(Duration::from_secs(6));
        stream_goes_on();
        assert_eq!(endpoint_of(&space, &old)["terminating"], true);
    });
    drop(long);
    eventually("it goes with its last stream", || {
        endpoint_of(&space, &old).is_null().then_some(())
    });
    space.kubectl(&["delete", "psvc/chat"]);
}
