//! Releases that each watch one namespace, in a cluster with no operator for all of them.

use std::sync::LazyLock;

use penstock_e2e::{Cluster, Endpoint};
use serde_json::{Value, json};

use super::items;
use crate::harness::{Namespace, built, merged, own_cluster};

pub const CHART: &str = "charts/penstock";

/// Its definition is an older one, which the release `upgraded` owns.
static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
    let _ = ["penstock", "penstock-operator"].map(built);
    own_cluster("releases", 1)
});

pub static UPGRADED: LazyLock<Release> = LazyLock::new(|| {
    let older = tempfile::tempdir().unwrap();
    let mut copy = std::process::Command::new("cp");
    copy.arg("-R").arg(penstock_e2e::repository().join(CHART)).arg(older.path());
    assert!(copy.status().unwrap().success());
    let chart = older.path().join("penstock");
    let definition = chart.join("files/inferenceservices.yaml");
    let text = std::fs::read_to_string(&definition).unwrap();
    std::fs::write(definition, text.replace("shortNames:\n", "shortNames:\n    - older\n"))
        .unwrap();
    Release::install("upgraded", "upgraded-system", chart.to_str().unwrap(), &json!({}))
});

pub struct Release {
    pub watched: Namespace,
    /// The operator's own.
    pub home: Namespace,
}

impl Release {
    /// Beside the release that owns the definition.
    pub fn beside(watched: &'static str, home: &'static str, values: &Value) -> Self {
        Self::of_chart(watched, home, CHART, values)
    }

    pub fn of_chart(
        watched: &'static str,
        home: &'static str,
        chart: &str,
        values: &Value,
    ) -> Self {
        LazyLock::force(&UPGRADED);
        Self::install(watched, home, chart, &merged(json!({"crd": {"install": false}}), values))
    }

    fn install(watched: &'static str, home: &'static str, chart: &str, values: &Value) -> Self {
        let [watched, home] = [watched, home].map(|name| Namespace::within(&CLUSTER, name));
        let this = Self { watched, home };
        this.helm("install", chart, values);
        this
    }

    /// Installs or upgrades, and waits.
    #[track_caller]
    pub fn helm(&self, verb: &str, chart: &str, values: &Value) {
        let values = merged(
            json!({"watchNamespace": self.watched.name, "leaseSeconds": 300, "replicas": 1}),
            values,
        );
        let (values, home) = (format!("--set-json={values}"), self.home.name);
        let args =
            [verb, "penstock", chart, "--namespace", home, &values, "--wait", "--timeout=3m"];
        if let Err(error) = CLUSTER.run("helm", &args) {
            panic!("{error:#}\n{}", CLUSTER.recent_logs(home));
        }
    }

    /// The pods whose metrics say that they lead.
    pub fn leaders(&self) -> Vec<Value> {
        let leads = |pod: &&Value| {
            let page = Endpoint::of_pod(pod).and_then(|it| it.get("/metrics"));
            page.is_ok_and(|page| page.contains("\npenstock_operator_leader 1\n"))
        };
        items(&self.home.get("pods")["items"]).iter().filter(leads).cloned().collect()
    }
}
