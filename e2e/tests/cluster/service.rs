//! An `InferenceService` under test, on a tiny model.

use std::path::PathBuf;
use std::sync::LazyLock;

use penstock_e2e::Endpoint;
use penstock_e2e::demo::{self, condition};
use penstock_testkit::{Encoding, Gguf, TinyModel};
use serde_json::{Value, json};

use crate::harness::{CLUSTER, Namespace, built, eventually, merged};

pub const PROMPT: &str = " one two three four five one";
/// What greedy sampling adds to it.
pub const REPEATED: &str = " two three four five one two";

/// A busy machine can keep the operator from the API server for longer than the usual lease.
pub const LONG_LEASE: &str = "--set=leaseSeconds=300";

/// It repeats its context, so its text can be foretold.
pub fn tiny_model() -> Gguf {
    TinyModel::induction().gguf(Encoding::F32)
}

/// A namespace in the shared cluster, once Helm has installed the operator there.
pub fn operated_namespace(name: &'static str) -> Namespace {
    static OPERATOR: LazyLock<()> = LazyLock::new(|| {
        for name in ["penstock", "penstock-gateway", "penstock-operator"] {
            built(name);
        }
        demo::install(&CLUSTER, &[LONG_LEASE]).unwrap();
    });
    LazyLock::force(&OPERATOR);
    Namespace::new(name)
}

/// Makes the claim `models`, with `tiny.gguf` on it, and returns its folder.
pub fn stock_models(space: &Namespace) -> PathBuf {
    stock_models_as(space, "ReadWriteMany")
}

pub fn stock_models_as(space: &Namespace, access_mode: &str) -> PathBuf {
    space.apply(&json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "models"},
        "spec": {"accessModes": [access_mode], "resources": {"requests": {"storage": "1Gi"}}},
    }));
    space.wait_for("pvc/models", "is bound", |claim| claim["status"]["phase"] == "Bound");
    let folder = space.cluster.claim_folder(space.name, "models");
    tiny_model().write(folder.join("tiny.gguf")).unwrap();
    folder
}

/// Makes or replaces the Secret `keys`.
pub fn give_keys(space: &Namespace, keys: &Value) {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": keys});
    space.apply(&secret);
}

/// A resource that serves `tiny.gguf`, but for `changes` to its spec.
pub fn resource(name: &str, changes: &Value) -> Value {
    // Several servers run at once, and a tiny model gains nothing from a second thread.
    let spec =
        json!({"model": {"uri": "pvc://models/tiny.gguf"}, "server": {"args": ["--threads", "1"]}});
    json!({
        "apiVersion": "penstock.dev/v1alpha1",
        "kind": "InferenceService",
        "metadata": {"name": name},
        "spec": merged(spec, changes),
    })
}

pub struct Service<'a> {
    space: &'a Namespace,
    name: &'static str,
}

impl<'a> Service<'a> {
    #[track_caller]
    pub fn create(space: &'a Namespace, name: &'static str, spec: &Value) -> Self {
        let this = Self { space, name };
        this.declare(spec);
        this
    }

    /// Replaces what was declared before.
    #[track_caller]
    pub fn declare(&self, spec: &Value) {
        self.space.apply(&resource(self.name, spec));
    }

    /// Waits for a reason that takes no edit to come about.
    #[track_caller]
    pub fn comes_to(&self, reason: &str) -> Value {
        self.space.wait_for(&format!("psvc/{}", self.name), &format!("comes to {reason}"), |it| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && condition(it, "Ready")["reason"] == reason
        })
    }

    /// Waits until the current spec is ready or stalled for this reason, and returns the resource.
    /// To be ready or stalled for another is a failure.
    #[track_caller]
    pub fn reaches(&self, reason: &str) -> Value {
        let object = format!("psvc/{}", self.name);
        let resource = self.space.wait_for(&object, &format!("is {reason}"), |resource| {
            let is_settled = condition(resource, "Reconciling")["status"] == "False";
            resource["status"]["observedGeneration"] == resource["metadata"]["generation"]
                && (is_settled || condition(resource, "Ready")["reason"] == reason)
        });
        let ready = condition(&resource, "Ready");
        assert_eq!(ready["reason"], reason, "{ready}");
        resource
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::of_service(&self.space.get(&format!("service/{}", self.name))).unwrap()
    }

    /// Sets an annotation under `penstock.dev/`.
    pub fn annotate(&self, key: &str, value: &str) {
        let annotation = format!("penstock.dev/{key}={value}");
        self.space.kubectl(&["annotate", "--overwrite", "psvc", self.name, &annotation]);
    }

    /// Its server pods, those that drain included.
    pub fn servers(&self) -> Vec<Value> {
        let name = self.name;
        self.space.pods(&format!("penstock.dev/service={name},app.kubernetes.io/component=server"))
    }

    /// Each server pod's name and count of restarts.
    pub fn processes(&self) -> Vec<String> {
        let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].clone();
        self.servers()
            .iter()
            .map(|pod| format!("{} {}", pod["metadata"]["name"], restarts(pod)))
            .collect()
    }

    /// Waits for an event with this reason, and returns its text.
    #[track_caller]
    pub fn event(&self, reason: &str) -> String {
        eventually(&format!("there is an event {reason}"), || {
            let events = self.space.get("events");
            let mut events = events["items"].as_array()?.iter();
            let event = events
                .find(|it| it["reason"] == reason && it["involvedObject"]["name"] == self.name)?;
            Some(event["message"].as_str()?.to_owned())
        })
    }

    /// The pod behind each connection to the Service so far.
    pub fn connections(&self) -> Vec<String> {
        self.space.cluster.connections(self.space.name, self.name)
    }
}

/// The pods of one kind that are not stopping.
pub fn pods(space: &Namespace, component: &str) -> Vec<Value> {
    let mut pods = space.pods(&format!("app.kubernetes.io/component={component}"));
    pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

/// One series of a server or a gateway.
pub fn metric(pod: &Value, series: &str) -> Option<f64> {
    let key =
        pod["metadata"]["annotations"]["penstock.dev/metrics-key"].as_str().unwrap_or_default();
    let page =
        Endpoint::of_pod(pod).ok()?.at_port(8081).get(&format!("/metrics?key={key}")).ok()?;
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// The sum of one series over the gateways.
pub fn gateway_total(space: &Namespace, series: &str) -> f64 {
    pods(space, "gateway").iter().filter_map(|pod| metric(pod, series)).sum()
}

pub fn message<'a>(resource: &'a Value, kind: &str) -> &'a str {
    condition(resource, kind)["message"].as_str().unwrap()
}

/// The text that follows [`PROMPT`]. `fields` add to the request.
pub fn complete(endpoint: Endpoint, fields: &Value) -> anyhow::Result<String> {
    let request = merged(json!({"prompt": PROMPT, "n_predict": 6}), fields);
    let reply = endpoint.post("/completion", &request)?;
    Ok(reply["content"].as_str().expect("a completion has content").to_owned())
}
