//! A real Prometheus, with the configuration, the dashboard and the rules that we ship.

use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command};

use penstock_e2e::repository;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::health::health;
use super::selectors::{Policy, monitored};
use super::{autoscaler_sample, documents, installed, items, rendered, text};
use crate::harness::{Namespace, eventually, merged};
use crate::service::{PROMPT, Service, complete, operated_namespace, stock_models};

fn shipped(name: &str) -> String {
    fs::read_to_string(repository().join("config/monitoring").join(name)).unwrap()
}

struct Prometheus {
    url: String,
    process: Child,
    _folder: TempDir,
}

impl Prometheus {
    /// It runs outside the cluster, and scrapes every second.
    fn start(space: &Namespace) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let kubeconfig = folder.path().join("kubeconfig");
        fs::write(&kubeconfig, space.kubectl(&["config", "view", "--flatten", "--raw"])).unwrap();
        let mut config = documents(&shipped("prometheus.yaml")).remove(0);
        config["global"] = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
        for job in config["scrape_configs"].as_array_mut().unwrap() {
            job["kubernetes_sd_configs"][0]["kubeconfig_file"] = json!(kubeconfig);
        }
        fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
        fs::write(folder.path().join("alerts.yaml"), shipped("alerts.yaml")).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new(installed("tools.sh", &["monitoring"]).join("prometheus"));
        command.args([&format!("--web.listen-address={address}"), "--log.level=error"]);
        let process = command.env_clear().current_dir(&folder).spawn().unwrap();
        Self { url: format!("http://{address}"), process, _folder: folder }
    }

    /// The samples of an instant query that are numbers.
    fn query(&self, query: &str) -> Vec<Value> {
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let request = agent.get(format!("{}/api/v1/query", self.url)).query("query", query);
        let Ok(answer) = request.call() else { return Vec::new() };
        let answer: Value = serde_json::from_reader(answer.into_body().into_reader()).unwrap();
        items(&answer["data"]["result"])
            .iter()
            .filter(|it| it["value"][1] != "NaN")
            .cloned()
            .collect()
    }

    #[track_caller]
    fn wait_for(&self, query: &str) {
        eventually(&format!("{query} has data"), || self.query(query).pop());
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// With its variables filled in as Grafana does.
fn dashboard_queries(namespace: &str) -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&shipped("dashboard.json")).unwrap();
    let targets = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]));
    let variables = items(&dashboard["templating"]["list"]).iter().filter_map(|variable| {
        let (series, label) =
            text(&variable["query"]).strip_prefix("label_values(")?.rsplit_once(", ")?;
        Some(format!("count by ({label} ({series})"))
    });
    let fill = |query: String| {
        query
            .replace("$namespace", namespace)
            .replace("$service", ".+")
            .replace("$__rate_interval", "5m")
    };
    targets.map(|target| text(&target["expr"]).to_owned()).chain(variables).map(fill).collect()
}

/// What the samples for KEDA and for an HPA read.
fn autoscaler_queries(namespace: &str) -> Vec<String> {
    let (keda, hpa) = (autoscaler_sample("keda.yaml"), autoscaler_sample("hpa.yaml"));
    let triggers = items(&keda["spec"]["triggers"]).iter().map(|it| &it["metadata"]["query"]);
    let gauges = items(&hpa["spec"]["metrics"]).iter().map(|it| &it["pods"]["metric"]["name"]);
    triggers.chain(gauges).map(|query| text(query).replace("default", namespace)).collect()
}

fn rules() -> Vec<Value> {
    items(&documents(&shipped("alerts.yaml"))[0]["groups"][0]["rules"]).to_vec()
}

#[test]
fn a_real_prometheus_has_data_for_every_query_and_the_chart_selects_the_same_pods() {
    let space = operated_namespace("monitored");
    let prometheus = Prometheus::start(&space);
    prometheus.wait_for(r#"penstock_operator_leader{job="penstock-operator"} == 1"#);
    stock_models(&space);
    space.kubectl(&["create", "secret", "generic", "keys", "--from-literal=support=key"]);
    let tenants = json!([{"name": "support"}, {"name": "keyless"}]);
    let spec = json!({"apiKeysSecret": "keys", "tenants": tenants, "gateway": {"replicas": 1}});
    let service = Service::create(&space, "chat", &spec);
    assert!(health(&service.reaches("Serving")).starts_with("Healthy"));

    prometheus.wait_for(r#"sum(up{job="penstock", namespace="monitored", service="chat"}) == 2"#);
    complete(service.endpoint().with_key("key"), &json!({})).unwrap();
    let queries = dashboard_queries(space.name);
    assert!(queries.len() > 30, "{queries:?}");
    for query in queries.iter().chain(&autoscaler_queries(space.name)) {
        prometheus.wait_for(query);
    }
    // promtool's cases cannot show that a rule's series are real.
    for rule in rules() {
        let words = text(&rule["expr"]).split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        let is_series = |word: &&str| {
            ["penstock_", "llamacpp:", "gen_ai_"].iter().any(|it| word.starts_with(it))
        };
        words.filter(is_series).for_each(|series| prometheus.wait_for(series));
    }
    prometheus.wait_for(
        r#"ALERTS{alertname="PenstockTenantHasNoKey", service="chat", tenant="keyless"}"#,
    );

    assert_eq!(
        monitored(&space),
        [("gateway", 8081), ("operator", 8080), ("operator", 8080), ("server", 8081)]
            .map(|(role, port)| (role.into(), json!(port)))
    );
    // The chart's monitor finds the key of the tenants' series where this Prometheus did.
    let config = documents(&shipped("prometheus.yaml")).remove(0);
    let shown = items(&config["scrape_configs"][1]["relabel_configs"]).last().unwrap();
    let objects = rendered(&json!({"monitoring": {"podMonitors": true}})).unwrap();
    let monitor =
        objects.iter().find(|it| it["metadata"]["name"] == "penstock-operator-services").unwrap();
    let rule = items(&monitor["spec"]["podMetricsEndpoints"][0]["relabelings"]).last().unwrap();
    assert_eq!(
        [&rule["sourceLabels"], &rule["targetLabel"]],
        [&shown["source_labels"], &shown["target_label"]]
    );
    let policy = Policy::accepted_for(&space);
    let (public, admin) = (policy.admitted_to(8080), policy.admitted_to(8081));
    let has =
        |list: &[String], names: &[&str]| names.iter().all(|name| list.iter().any(|it| it == name));
    assert!(policy.guards("server") && policy.guards("gateway"));
    assert!(
        has(&public, &["gate", "gateway", "apps"]) && !has(&public, &["monitoring"]),
        "{public:?}"
    );
    assert!(has(&admin, &["operator", "monitoring"]) && !has(&admin, &["apps"]), "{admin:?}");

    let failing = json!({"rollout": {"checks": [{"prompt": PROMPT, "contains": "never"}]}});
    service.declare(&merged(spec, &failing));
    assert!(health(&service.reaches("GateFailed")).starts_with("Degraded"));
    prometheus.wait_for(r#"ALERTS{alertname="PenstockServiceStalled", namespace="monitored"}"#);
    prometheus.wait_for(r#"penstock_operator_gate_duration_seconds_count{verdict="failed"} > 0"#);
    prometheus.wait_for(r#"penstock_service_ready_replicas{namespace="monitored"} == 1"#);
    space.kubectl(&["delete", "psvc/chat"]);
    prometheus.wait_for(r#"absent({__name__=~"penstock_service_.*", namespace="monitored"})"#);
}

#[test]
fn promtool_passes_a_case_for_every_rule_and_the_chart_ships_them_unchanged() {
    let mut promtool = Command::new(installed("debian.sh", &["promtool"]));
    promtool
        .args(["test", "rules", "config/monitoring/alerts.test.yaml"])
        .current_dir(repository());
    let output = promtool.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    for rule in rules() {
        assert!(shipped("alerts.test.yaml").contains(text(&rule["alert"])), "no case for {rule}");
    }

    let objects = rendered(&json!({"monitoring": {"alerts": true, "dashboard": true}})).unwrap();
    let of_kind = |kind| objects.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(of_kind("PrometheusRule")["spec"]["groups"][0]["rules"], json!(rules()));
    assert_eq!(of_kind("ConfigMap")["data"]["penstock.json"], shipped("dashboard.json"));
}
