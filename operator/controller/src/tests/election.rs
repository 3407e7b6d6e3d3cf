//! A standby, against an API server that gives set answers.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::Response;
use serde_json::json;

use crate::election::Election;
use crate::names::NamespacedName;

/// Each answer is the Lease's holder, or else a refusal. The last is repeated.
fn election(holders: &'static [Option<&str>]) -> Election {
    let mut answers = holders.iter();
    let server = tower::service_fn(move |_| {
        let (code, body) = match answers.next().or(holders.last()).unwrap() {
            Some(holder) => {
                (200, json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 600}}))
            }
            None => (403, json!({"status": "Failure", "code": 403, "reason": "Forbidden"})),
        };
        let response = Response::builder().status(code).body(Body::from(body.to_string()));
        async { Ok::<_, Infallible>(response.unwrap()) }
    });
    Election {
        client: kube::Client::new(server, "home"),
        lease: NamespacedName { namespace: "home".into(), name: "leader".into() },
        identity: "standby".into(),
        duration: Duration::from_secs(15),
    }
}

#[tokio::test]
async fn a_standby_outlasts_the_refusals_of_an_api_server_that_is_starting() {
    election(&[Some("other"), None, Some("")]).win().await.unwrap();
}

#[tokio::test]
async fn an_operator_with_no_right_to_the_lease_says_so() {
    let error = election(&[None]).win().await.unwrap_err();
    assert!(error.to_string().contains("--lease home/leader"), "{error}");
}
