//! A rollout is judged by what it does to the model's output, and what passed is what serves.

use penstock_testkit::{Encoding, SMOLLM_URI, TinyModel};
use serde_json::{Value, json};

use crate::harness::{Namespace, built, eventually, merged};
use crate::service::{Service, message, operated_namespace, pods, stock_models};

fn plugin(space: &Namespace, command: &str) -> String {
    let mut plugin = space.cluster.command(built("kubectl-penstock").to_str().unwrap());
    let output = plugin.args([command, "chat", "--namespace", space.name]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_move_to_4_bits_is_stopped_with_its_figures_and_promoted_when_any_change_is_expected() {
    let space = operated_namespace("four-bits");
    let in_bits = |bits: Option<&str>| json!({"model": {"uri": SMOLLM_URI, "quantize": bits}});
    let service = Service::create(&space, "chat", &in_bits(None));
    let first = service.reaches("Serving")["status"].take();

    service.declare(&in_bits(Some("Q4_0")));
    let stopped = service.reaches("GateFailed");
    assert_eq!(stopped["status"]["activeRevision"], first["activeRevision"]);
    assert!(message(&stopped, "Stalled").contains("rollout.compare: {expect: Any}"), "{stopped}");
    let figures = &stopped["status"]["gate"]["comparison"];
    assert_eq!([&figures["expect"], &figures["result"]], ["Similar", "Different"]);
    let divergence = format!("mean KL divergence {}", figures["meanDivergence"]);
    let report = plugin(&space, "report");
    for told in [&service.event("Compared"), &plugin(&space, "status"), &report] {
        assert!(told.contains(&divergence), "{told}");
    }
    assert!(report.contains("before | after") && !report.contains(r#"{"version""#), "{report}");

    service.declare(&merged(
        in_bits(Some("Q4_0")),
        &json!({"rollout": {"compare": {"expect": "Any"}}}),
    ));
    let promoted = service.reaches("Serving")["status"].take();
    assert_eq!(promoted["activeRevision"], stopped["status"]["candidateRevision"]);
    assert_eq!(promoted["gate"]["comparison"]["meanDivergence"], figures["meanDivergence"]);
    space.kubectl(&["delete", "psvc", "--all"]);
}

#[test]
fn a_new_replica_serves_nothing_but_what_passed() {
    let space = operated_namespace("replicas");
    let (models, model) = (stock_models(&space), TinyModel::random(1));
    model.gguf(Encoding::F32).write(models.join("tiny.gguf")).unwrap();
    let write_adapter = |seed| model.adapter(seed).gguf().write(models.join("a.gguf")).unwrap();
    let set_limit = |tokens: &str| {
        let metadata = json!({"name": "limits"});
        let data = json!({"tokens": tokens});
        space.apply(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        );
    };
    write_adapter(2);
    set_limit("64");
    let limit = json!({"configMapKeyRef": {"name": "limits", "key": "tokens"}});
    let spec = json!({
        "server": {"args": ["--threads", "1", "--lora", "/mnt/model/a.gguf"]},
        "pod": {"env": [{"name": "LLAMA_ARG_N_PREDICT", "valueFrom": limit}]},
    });
    let service = Service::create(&space, "chat", &spec);
    let status = service.reaches("Serving")["status"].take();
    assert!(status["activeImage"].as_str().unwrap().contains("@sha256:"), "{status}");
    let gated = service.servers().remove(0)["metadata"]["name"].take();

    let replica = || pods(&space, "server").into_iter().find(|it| it["metadata"]["name"] != gated);
    let name = |pod: &Value| pod["metadata"]["name"].as_str().unwrap().to_owned();
    let restart = || space.kubectl(&["delete", "pod", &name(&replica().unwrap()), "--wait=false"]);
    let refuses = |cause: &str| {
        let stalled =
            space.wait_for("psvc/chat", cause, |it| message(it, "Stalled").contains(cause));
        assert_eq!(stalled["status"]["readyReplicas"], 1);
    };
    write_adapter(3);
    space.kubectl(&["scale", "psvc/chat", "--replicas=2"]);
    refuses("sha256");

    write_adapter(2);
    set_limit("5");
    restart();
    refuses("this is not what passed the gate");

    set_limit("64");
    restart();
    space.wait_for("psvc/chat", "has two pods", |it| it["status"]["readyReplicas"] == 2);
    let log = eventually("the replica is there", replica);
    assert!(space.kubectl(&["logs", &name(&log)]).contains("the results are identical"));
    space.kubectl(&["delete", "psvc", "--all"]);
}

#[test]
fn behind_a_gateway_the_gate_goes_through_it_and_a_mistyped_secret_is_stopped() {
    let space = operated_namespace("gate-gateway");
    stock_models(&space);
    space.kubectl(&["create", "secret", "generic", "keys", "--from-literal=a=secret-of-a"]);
    let tenant = json!({"name": "a", "sampling": {"topK": 3}, "locked": ["topK"]});
    let spec = json!({
        "apiKeysSecret": "keys", "tenants": [tenant], "gateway": {"replicas": 1},
        "rollout": {"profile": "full", "requireProof": true},
    });
    let service = Service::create(&space, "chat", &spec);
    service.reaches("Serving");
    let (gateway, gate) = (pods(&space, "gateway").remove(0), pods(&space, "gate").remove(0));
    let url = format!("http://{}:8080", gateway["status"]["podIP"].as_str().unwrap());
    assert_eq!(gate["spec"]["containers"][0]["args"][2], url);

    service.declare(&merged(spec, &json!({"apiKeysSecret": "kyes"})));
    let stopped = service.reaches("WouldLockOut");
    assert!(message(&stopped, "Stalled").contains("The Secret kyes does not exist"), "{stopped}");
    space.kubectl(&["delete", "psvc", "--all"]);
}
