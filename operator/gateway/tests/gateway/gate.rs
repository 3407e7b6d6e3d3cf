//! The gate's requests, on their way to a pod that serves nobody else.

use futures::join;
use penstock_policy::KeyId;
use serde_json::{Value, json};

use crate::support::{Managed, Mock, assert_mentions};

const GATE_KEY: &str = "gate-key";

#[tokio::test]
async fn the_gate_reaches_the_pod_under_test_and_never_one_that_serves() {
    let (stable, candidate, managed) =
        join!(Mock::start(async || "{}"), Mock::start(async || "{}"), Managed::start(&[]));
    let assignment = |target: Value| {
        let gate = json!({"key_id": KeyId::of(GATE_KEY.as_bytes()).to_string(), "target": target});
        json!({"upstreams": [{"url": stable.url}], "gate": gate})
    };
    let (gateway, body) = (&managed.gateway, json!({"prompt": "a"}));
    let ask = async |key| gateway.send("POST /completion", &[("x-api-key", key)], &body).await;

    managed.assign(&assignment(candidate.url.as_str().into())).await;
    ask(GATE_KEY).await.json().await;
    assert_eq!((stable.requests(), candidate.requests()), (0, 1));
    let status = managed.status().await;
    assert_eq!(status["gate_target"], candidate.url);
    assert_eq!(status["idle_ms"], Value::Null, "it counts as demand");
    ask("another").await.json().await;
    assert_eq!((stable.requests(), candidate.requests()), (1, 1));

    managed.assign(&assignment(Value::Null)).await;
    assert_mentions(&ask(GATE_KEY).await.error(503).await, "no pod for the gate");
    assert_eq!((stable.requests(), candidate.requests()), (1, 1));
}
