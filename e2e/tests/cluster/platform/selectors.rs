//! What the chart's monitors and network policies select among real pods. The API server does the
//! matching; no Prometheus Operator or network plugin runs here.

use penstock_e2e::demo::{OPERATOR_NAMESPACE, condition};
use serde_json::{Value, json};

use super::{autoscaler_sample, items, rendered, text};
use crate::harness::Namespace;

/// The pods of `namespace` that a label selector matches.
fn selected(space: &Namespace, namespace: &str, selector: &Value) -> Vec<Value> {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| format!("{key}={}", text(value)));
    let expressions = items(&selector["matchExpressions"]).iter().map(|it| {
        let values: Vec<_> = items(&it["values"]).iter().map(text).collect();
        format!(
            "{} {} ({})",
            text(&it["key"]),
            text(&it["operator"]).to_lowercase(),
            values.join(",")
        )
    });
    let selector = labels.chain(expressions).collect::<Vec<_>>().join(",");
    let pods = space.kubectl(&["get", "pods", "-n", namespace, "-l", &selector, "--output=json"]);
    items(&serde_json::from_str::<Value>(&pods).unwrap()["items"]).to_vec()
}

/// The names of the pods that the sample `InferencePool` uses, which are its ready ones.
pub fn pool_members(space: &Namespace) -> Vec<Value> {
    let pool = autoscaler_sample("inference-pool.yaml");
    let pods = selected(space, space.name, &pool["spec"]["selector"]);
    let ready = pods.iter().filter(|pod| condition(pod, "Ready")["status"] == "True");
    ready.map(|pod| pod["metadata"]["name"].clone()).collect()
}

fn role(pod: &Value) -> &str {
    text(&pod["spec"]["containers"][0]["name"])
}

/// Each pod's role and port that the monitors lead to, in `space` or beside the operator.
pub fn monitored(space: &Namespace) -> Vec<(String, Value)> {
    let objects = rendered(&json!({"monitoring": {"podMonitors": true}})).unwrap();
    let mut targets = Vec::new();
    for monitor in objects.iter().filter(|it| it["kind"] == "PodMonitor").map(|it| &it["spec"]) {
        let is_anywhere = monitor["namespaceSelector"]["any"] == true;
        let namespace = if is_anywhere { space.name } else { OPERATOR_NAMESPACE };
        for pod in selected(space, namespace, &monitor["selector"]) {
            let mut ports = items(&pod["spec"]["containers"][0]["ports"]).iter();
            let port = ports.find(|it| it["name"] == monitor["podMetricsEndpoints"][0]["port"]);
            targets.push((
                role(&pod).into(),
                port.map_or(Value::Null, |it| it["containerPort"].clone()),
            ));
        }
    }
    targets.sort_by_key(|(role, _): &(String, _)| role.clone());
    targets
}

/// The network policy for `space`, where only the namespaces `apps` and `monitoring` are named.
pub struct Policy<'a> {
    space: &'a Namespace,
    spec: Value,
}

impl<'a> Policy<'a> {
    pub fn accepted_for(space: &'a Namespace) -> Self {
        let peer = |name| json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}}]);
        let values = json!({"networkPolicy": {
            "enabled": true,
            "namespaces": [space.name],
            "clients": peer("apps"),
            "scrapers": peer("monitoring"),
        }});
        let mut policies = rendered(&values).unwrap();
        policies.retain(|it| it["kind"] == "NetworkPolicy");
        for policy in &policies {
            let namespace = text(&policy["metadata"]["namespace"]);
            let dry_run = ["apply", "--dry-run=server", "-n", namespace, "--filename=-"];
            space.try_kubectl(&dry_run, &policy.to_string()).unwrap();
        }
        let ours = policies.iter().find(|it| it["metadata"]["namespace"] == space.name).unwrap();
        Self { space, spec: ours["spec"].clone() }
    }

    pub fn guards(&self, wanted: &str) -> bool {
        let pods = selected(self.space, self.space.name, &self.spec["podSelector"]);
        pods.iter().any(|pod| role(pod) == wanted)
    }

    /// The roles of the pods that may connect to a port, and the namespaces that may as a whole.
    pub fn admitted_to(&self, port: u16) -> Vec<String> {
        let rules = items(&self.spec["ingress"]).iter();
        let rules = rules.filter(|rule| items(&rule["ports"]).iter().any(|it| it["port"] == port));
        let mut admitted = Vec::new();
        for peer in rules.flat_map(|rule| rule["from"].as_array().expect("a rule admits everyone"))
        {
            let named = &peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"];
            let namespace = named.as_str().unwrap_or(self.space.name);
            match &peer["podSelector"] {
                Value::Null => admitted.push(namespace.into()),
                pods => admitted.extend(
                    selected(self.space, namespace, pods).iter().map(|it| role(it).to_owned()),
                ),
            }
        }
        admitted
    }
}
