//! What the spec's fields become.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use penstock_policy::Policy;
use serde_json::{Value, json};

use super::sim::Sim;
use crate::objects::is_ready;

/// The spec of the server's pod, and of the gate's.
fn pods(changes: &Value) -> (Value, Value) {
    let mut sim = Sim::new(changes);
    sim.settle();
    (json!(sim.last_server().spec), json!(sim.gate_pod().spec))
}

fn command_line(pod: &Value) -> String {
    let words = ["command", "args"].map(|part| pod["containers"][0][part].as_array().unwrap());
    words.into_iter().flatten().map(|word| word.as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_server_runs_the_pinned_model_and_the_gate_names_its_policy() {
    let model = json!({"uri": "hf://a/b@main/c.gguf", "contextSize": 512});
    let rollout = json!({"profile": "full", "requireProof": true});
    let (server, gate) = pods(&json!({"model": model, "rollout": rollout}));
    let args = server["containers"][0]["args"].as_array().unwrap();
    let pod_hash =
        args.windows(2).find(|pair| pair[0] == "--revision").unwrap()[1].as_str().unwrap();
    assert_eq!(
        command_line(&server).replace(pod_hash, "HASH"),
        "penstock serve -m hf://a/b@main/c.gguf#sha256=1 --host 0.0.0.0 --port 8080 --alias chat \
         --admin-port 8081 --admin-key-file /etc/penstock/keys/admin \
         --gate-key-file /etc/penstock/keys/gate --gateway-key-file /etc/penstock/keys/gateway --policy-state /var/lib/penstock/policies.json \
         --promoted-policy /etc/penstock/promoted/policy.json --metrics-key-file /etc/penstock/metrics/key \
         --advertise-ip $(POD_IP) --revision HASH --threads 4 -c 512 --kv-unified"
    );
    let url = gate["containers"][0]["args"][2].as_str().unwrap();
    assert!(url.starts_with("http://10.0.0.") && url.ends_with(":8080"), "{url}");
    assert_eq!(
        command_line(&gate).replace(url, "URL"),
        "penstock conform --url URL --policy /etc/penstock/policy.yaml \
         --policy-id 2848a798 --checks /etc/penstock/checks.yaml --device cpu --profile full \
         --summary-file /dev/termination-log --require-proof"
    );
    assert_eq!([&server, &gate].map(|pod| &pod["enableServiceLinks"]), [false; 2]);
    assert!(!gate.to_string().contains("admin"), "the gate has no use for the admin key");
}

#[test]
fn loading_has_a_budget_and_load_cannot_fail_liveness() {
    let container = &pods(&json!({})).0["containers"][0];
    assert_eq!(container["startupProbe"]["failureThreshold"], 1800);
    assert!(container["livenessProbe"]["tcpSocket"].is_object());
}

#[test]
fn the_disruption_budget_covers_what_the_service_selects() {
    let (mut sim, _) = Sim::serving(2);
    let budget = |sim: &Sim| json!(sim.world.budgets[0].spec);
    let mut servers = json!(sim.world.service)["spec"]["selector"].take();
    servers["app.kubernetes.io/component"] = "server".into();
    assert_eq!(budget(&sim)["selector"]["matchLabels"], servers);
    assert_eq!(budget(&sim)["maxUnavailable"], 1);
    sim.edit(&json!({"disruptionBudget": {"maxUnavailable": 0}}));
    sim.settle();
    assert_eq!((&budget(&sim)["maxUnavailable"], sim.gates_run), (&json!(0), 1));
}

#[test]
fn a_model_on_a_claim_is_mounted_read_only_beside_a_writable_cache() {
    for (path, argument) in [("/a/b.gguf", "/mnt/model/a/b.gguf"), ("", "/mnt/model/")] {
        let (server, _) = pods(&json!({"model": {"uri": format!("pvc://models{path}")}}));
        assert!(command_line(&server).contains(&format!("-m {argument}#sha256=1 ")));
        let claim = &server["volumes"][6]["persistentVolumeClaim"];
        assert_eq!(*claim, json!({"claimName": "models", "readOnly": true}));
        assert_eq!(server["volumes"][5], json!({"name": "cache", "emptyDir": {}}));
        let container = &server["containers"][0];
        let home = &container["env"][1]["value"];
        let cache = json!({"name": "cache", "mountPath": home, "readOnly": false});
        assert_eq!(container["volumeMounts"][5], cache);
    }
}

#[test]
fn an_accelerator_becomes_a_request_and_a_device_for_the_server_alone() {
    for (accelerator, gpus) in [
        (json!({"type": "cuda"}), json!({"nvidia.com/gpu": "1"})),
        (json!({"type": "cuda", "count": 2, "resourceName": "a.b/c"}), json!({"a.b/c": "2"})),
    ] {
        let (server, gate) = pods(&json!({"accelerator": accelerator}));
        let mut requests = json!({"cpu": "2", "memory": "4096Mi", "ephemeral-storage": "4096Mi"});
        requests.as_object_mut().unwrap().extend(gpus.as_object().unwrap().clone());
        assert_eq!(
            server["containers"][0]["resources"],
            json!({"limits": gpus, "requests": requests})
        );
        for pod in [&server, &gate] {
            assert!(command_line(pod).contains("--device cuda"));
            assert_eq!(pod["containers"][0]["image"], "penstock-cuda:1");
            assert!(gpus.get(pod["tolerations"][0]["key"].as_str().unwrap()).is_some());
        }
        assert_eq!(gate["containers"][0]["resources"]["limits"].as_object().unwrap().len(), 2);
    }
}

#[test]
fn a_gpu_pod_has_its_runtime_class_and_keeps_the_owners_image_and_tolerations() {
    let spot = json!({"key": "spot", "operator": "Exists"});
    let (server, gate) = pods(&json!({
        "accelerator": {"type": "cuda", "runtimeClassName": "nvidia"},
        "pod": {"image": "mine:1", "tolerations": [spot]},
    }));
    let gpus = json!({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"});
    assert_eq!(server["tolerations"], json!([spot, gpus]));
    assert_eq!(server["containers"][0]["image"], "mine:1");
    assert_eq!(
        [&server, &gate].map(|pod| pod["runtimeClassName"].as_str()),
        [Some("nvidia"), None]
    );
}

#[test]
fn an_owners_text_is_never_expanded() {
    let (server, _) = pods(&json!({
        "model": {"uri": "pvc://models/$(POD_IP)"},
        "server": {"args": ["--chat-template", "$(HF_TOKEN) $$"]},
        "pod": {"env": [{"name": "A", "value": "$(HF_TOKEN)"}]},
    }));
    assert!(command_line(&server).contains("-m /mnt/model/$$(POD_IP)#"));
    assert!(command_line(&server).ends_with("--chat-template $$(HF_TOKEN) $$$$"));
    assert_eq!(server["containers"][0]["env"][2]["value"], "$$(HF_TOKEN)");
}

#[test]
fn every_pod_setting_reaches_the_pod() {
    let shared = json!({
        "imagePullSecrets": [{"name": "registry"}],
        "nodeSelector": {"pool": "a"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "high",
        "serviceAccountName": "models",
    });
    let own = json!({
        "affinity": {"nodeAffinity": {}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}],
    });
    let mut pod = json!({"image": "mine", "fsGroup": 7});
    pod.as_object_mut()
        .unwrap()
        .extend([&shared, &own].into_iter().flat_map(|it| it.as_object().unwrap().clone()));
    let (server, gate) =
        pods(&json!({"pod": pod, "server": {"drainSeconds": 10, "startupSeconds": 20}}));
    for (key, value) in shared.as_object().unwrap() {
        assert_eq!((&server[key], &gate[key]), (value, value));
    }
    for (key, value) in own.as_object().unwrap() {
        assert_eq!(&server[key], value);
    }
    assert_eq!([&server, &gate].map(|pod| &pod["containers"][0]["image"]), ["mine"; 2]);
    assert_eq!(server["securityContext"]["fsGroup"], 7);
    assert_eq!(server["terminationGracePeriodSeconds"], 15);
    assert_eq!(server["containers"][0]["startupProbe"]["failureThreshold"], 20);
}

#[test]
fn the_selectors_match_no_ready_pod_but_promoted_servers() {
    let labels = json!({"team": "a", "penstock.dev/serving": "true", "penstock.dev/pod-hash": "x"});
    let mut sim = Sim::new(&json!({"pod": {"labels": labels}}));
    let selected = |sim: &Sim| {
        let selector = sim.world.service.clone().unwrap().spec.unwrap().selector.unwrap();
        let terms: Vec<_> = selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert_eq!(sim.world.status.selector, Some(terms.join(",")));
        let matches =
            |pod: &&Pod| selector.iter().all(|(key, it)| pod.labels().get(key) == Some(it));
        sim.world
            .pods
            .iter()
            .filter(matches)
            .filter(|pod| is_ready(pod))
            .map(|pod| pod.labels()["team"].clone())
            .collect::<Vec<_>>()
    };
    sim.run_until(Sim::gate_is_running);
    assert!(selected(&sim).is_empty());
    sim.settle();
    assert_eq!(selected(&sim), ["a"]);
}

#[test]
fn the_server_and_the_gate_read_back_the_declared_policy() {
    let prompts = ["User:", "\n\n", " no ", "null", "- a: #b", "$(X)", "\u{85}\u{2028}é"];
    let mut sim = Sim::new(&json!({"sampling": {"temperature": 0.7}, "reversePrompts": prompts}));
    sim.settle();
    let pushed = &sim.servers.values().next().unwrap().active.as_ref().unwrap().text;
    for text in [pushed, &sim.world.config_maps[0].data.as_ref().unwrap()["policy.yaml"]] {
        let policy = Policy::from_yaml(text).unwrap();
        assert_eq!(policy.reverse_prompts, prompts);
        assert_eq!(policy.sampling.temperature, Some(0.7));
    }
}
