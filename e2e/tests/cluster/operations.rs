//! Scaling, watching and deleting a service.

use std::collections::HashSet;
use std::process::Command;

use penstock_e2e::Endpoint;
use penstock_e2e::demo::OPERATOR_NAMESPACE;
use serde_json::{Value, json};

use crate::harness::{CLUSTER, Namespace, built, eventually};
use crate::service::{Service, complete, operated_namespace, stock_models};

fn metric(endpoint: Endpoint, series: &str) -> f64 {
    let page = endpoint.get("/metrics").unwrap();
    let value = page.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok());
    value.unwrap_or_else(|| panic!("no {series} in:\n{page}"))
}

/// The pod asks for every address, as `kubectl port-forward` needs, and the node confines it.
fn assert_listens_on_its_own_address(space: &Namespace, container: &str) {
    let pods = space.get("pods");
    let mut pods = pods["items"].as_array().unwrap().iter();
    let pod = pods.find(|pod| pod["spec"]["containers"][0]["name"] == container).unwrap();
    let args = pod["spec"]["containers"][0]["args"].to_string();
    assert!(args.contains("0.0.0.0"), "{args}");
    let log = space.kubectl(&["logs", pod["metadata"]["name"].as_str().unwrap()]);
    let bound = format!("{}:8080", pod["status"]["podIP"].as_str().unwrap());
    assert!(log.contains(&bound), "{log}");
}

#[test]
fn each_listen_address_of_the_chart_reaches_the_operator_and_its_servers() {
    for (address, servers, operator) in
        [("0.0.0.0", "all-ipv4", "0.0.0.0"), ("::", "all-ipv6", "::"), ("", "pod-ip", "$(POD_IP)")]
    {
        let value = format!("--set=listenAddress={address}");
        let chart = CLUSTER.run("helm", &["template", "charts/penstock", &value]).unwrap();
        let flag = format!("--server-listen={servers}");
        assert!(chart.contains(&flag), "{flag}");
        assert!(chart.contains(&format!("\"--host={operator}\"")), "{operator}");
        let operator = Command::new(built("penstock-operator")).args([&flag, "--help"]).output();
        assert!(operator.unwrap().status.success(), "the operator refuses {flag}");
    }
}

#[test]
fn a_service_scales_without_a_new_gate_reports_metrics_and_leaves_nothing_behind() {
    let space = operated_namespace("operations");
    stock_models(&space);
    let slots =
        json!({"model": {"contextSize": 1024}, "server": {"args": ["-t", "1", "-np", "4"]}});
    let service = Service::create(&space, "chat", &slots);
    let before = service.reaches("Serving");
    let endpoint = service.endpoint();
    let props: Value = serde_json::from_str(&endpoint.get("/props").unwrap()).unwrap();
    assert_eq!(props["default_generation_settings"]["n_ctx"], 1024, "slots divided the context");
    assert_listens_on_its_own_address(&space, "server");

    let admin = Endpoint::of_pod(&service.servers()[0]).unwrap().at_port(8081);
    assert!(endpoint.get("/metrics").is_err(), "metrics have a port of their own");
    let tokens = || metric(admin, "llamacpp:tokens_predicted_total");
    let tokens_before = tokens();
    complete(endpoint, &json!({"n_predict": 5, "ignore_eos": true})).unwrap();
    eventually("the server counts five tokens", || (tokens() == tokens_before + 5.0).then_some(()));
    let system = Namespace { cluster: space.cluster, name: OPERATOR_NAMESPACE };
    assert_listens_on_its_own_address(&system, "operator");
    let passes = |pod| {
        metric(
            Endpoint::of_pod(pod).unwrap(),
            r#"penstock_operator_events_total{reason="GatePassed"}"#,
        )
    };
    assert!(system.pods("").iter().map(passes).sum::<f64>() >= 1.0);

    let gate = || -> Value { space.get("jobs")["items"][0]["metadata"]["uid"].clone() };
    let first_gate = gate();
    let scale = space.kubectl(&[
        "get",
        "psvc/chat",
        "--subresource=scale",
        "-o=jsonpath={.status.selector}",
    ]);
    assert_eq!(space.kubectl(&["get", "pods", "--selector", &scale, "-o=name"]).lines().count(), 1);
    space.kubectl(&["scale", "psvc/chat", "--replicas=2"]);
    let after = service.reaches("Serving");
    assert_eq!(after["status"]["readyReplicas"], 2);
    assert_eq!(after["status"]["activeRevision"], before["status"]["activeRevision"]);
    assert_eq!(after["status"]["gate"], before["status"]["gate"]);
    assert!(first_gate.is_string() && gate() == first_gate && space.names("jobs").len() == 1);
    eventually("both pods have answered", || {
        complete(endpoint, &json!({})).unwrap();
        (service.connections().iter().collect::<HashSet<_>>().len() == 2).then_some(())
    });

    space.kubectl(&["delete", "psvc/chat"]);
    eventually("the children are collected", || {
        let left = space.names("configmaps,deployments,jobs,pdb,pods,secrets,replicasets,services");
        (left == ["configmap/kube-root-ca.crt"]).then_some(())
    });
}
