//! Who holds the GPUs, as a stand-in for the API server lists them.

use axum::extract::Path;
use axum::routing::get;
use axum::{Json, Router};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::gpus::GpuHolders;

const GPU: &str = "nvidia.com/gpu";

/// Each namespace has one pod with a GPU, and one without.
fn pods_of(namespaces: &[&str]) -> Json<Value> {
    let pods = namespaces.iter().flat_map(|namespace| {
        [0, 1].map(|gpus| {
            let container = json!({"name": "c", "resources": {"limits": {GPU: gpus.to_string()}}});
            let metadata = json!({"namespace": namespace, "name": format!("{namespace}-{gpus}")});
            json!({"metadata": metadata, "spec": {"containers": [container]}})
        })
    });
    Json(json!({"metadata": {}, "items": pods.collect::<Value>()}))
}

#[tokio::test]
async fn only_the_pods_of_a_resources_own_namespace_are_found() {
    let routes =
        Router::new().route("/api/v1/pods", get(async || pods_of(&["lab", "team"]))).route(
            "/api/v1/namespaces/{namespace}/pods",
            get(async |Path(namespace): Path<String>| pods_of(&[&namespace])),
        );
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let client = Client::try_from(Config::new(url.parse().unwrap())).unwrap();

    let holders = GpuHolders::default();
    for namespace in ["team", "lab", "team"] {
        assert_eq!(
            holders.find(&client, namespace, GPU).await.unwrap(),
            [format!("{namespace}-1")]
        );
    }
}
