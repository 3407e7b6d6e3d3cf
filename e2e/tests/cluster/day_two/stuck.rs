//! A child that cannot start is named, with its cause and the field that puts it right.

use serde_json::json;

use super::{admit_pods, assert_says};
use crate::clients::streaming_throughout;
use crate::harness::{eventually, merged, shell_pod};
use crate::service::{Service, operated_namespace, stock_models};

#[test]
fn every_pod_takes_the_metadata_that_a_cluster_demands_and_a_stuck_one_is_named() {
    let space = operated_namespace("demands");
    stock_models(&space);
    let expression = "has(object.metadata.labels.team) && object.metadata.?annotations[?'sidecar.istio.io/inject'].hasValue()";
    let policy = json!({"validations": [{"expression": expression, "message": "name your team"}]});
    admit_pods(&space, "ValidatingAdmissionPolicy", policy, &json!({}));
    let probe = shell_pod("probe", "true", &json!({}), &json!({})).to_string();
    eventually("the policy is in force", || {
        space.try_kubectl(&["create", "--dry-run=server", "-f=-"], &probe).err()
    });

    let chat = Service::create(&space, "chat", &json!({}));
    let refused = chat.reaches("PodRefused");
    assert_says(&refused, "name your team");
    assert_says(&refused, "spec.pod");

    let demanded = json!({"labels": {"team": "a"}, "annotations": {"sidecar.istio.io/inject": "false"}, "securityContext": {"runAsUser": 1234}});
    let template = json!({
        "volumes": [{"name": "template", "configMap": {"name": "template"}}],
        "volumeMounts": [{"name": "template", "mountPath": "/template"}],
    });
    let spec = json!({
        "pod": merged(demanded.clone(), &template),
        "server": {"args": ["--threads", "1", "--chat-template-file", "/template/chat.jinja"]},
        "gateway": {"replicas": 1},
    });
    chat.declare(&spec);
    assert_says(&chat.reaches("PodCannotStart"), r#"configmap "template" not found"#);
    let source = "--from-literal=chat.jinja={% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n";
    space.kubectl(&["create", "configmap", "template", source]);
    assert_says(&chat.comes_to("PodRefused"), "spec.gateway");
    let spec = merged(spec, &json!({"gateway": demanded}));
    chat.declare(&spec);
    chat.reaches("Serving");
    assert!(space.pods("").iter().all(|pod| pod["spec"]["securityContext"]["runAsUser"] == 1234));

    streaming_throughout(chat.endpoint(), || {
        chat.declare(&merged(
            spec,
            &json!({"gateway": {"resources": {"requests": {"cpu": "9999"}}}}),
        ));
        let stuck = chat.reaches("Unschedulable");
        assert_says(&stuck, "chat-gateway-");
        assert_says(&stuck, "Insufficient cpu");
    });
    space.kubectl(&["delete", "psvc/chat"]);
}

#[test]
fn the_scheduler_gives_a_server_a_gpu_from_a_claim_template() {
    let space = operated_namespace("dra");
    stock_models(&space);
    let object = |kind: &str, spec| json!({"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "gpu"}, "spec": spec});
    space.apply(&object("DeviceClass", json!({})));
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu"}});
    space.apply(&object(
        "ResourceClaimTemplate",
        json!({"spec": {"devices": {"requests": [request]}}}),
    ));
    let chat = Service::create(
        &space,
        "chat",
        &json!({"accelerator": {"type": "cuda", "resourceClaimTemplateName": "gpu"}}),
    );
    assert_says(&chat.reaches("Unschedulable"), "claims");

    let pool = json!({"name": "process-node", "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"driver": "gpu.example.com", "nodeName": "process-node", "pool": pool, "devices": [{"name": "gpu-0"}]});
    space.apply(&object("ResourceSlice", slice));
    // Once it is placed, the server finds no card behind the device.
    assert_says(&chat.reaches("PodCrashing"), "cuda");
    space.kubectl(&["delete", "psvc/chat"]);
}
