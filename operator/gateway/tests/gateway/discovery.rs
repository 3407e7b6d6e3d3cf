//! A gateway that no operator tells anything.

use std::sync::{Arc, Mutex};

use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{
    ADMIN_KEY, Answer, Managed, Process, Tenants, file, model, server, soon, text,
};

/// Stands in for the servers' Service, which leads to the admin port of one that is ready.
async fn service_for(advertised: Arc<Mutex<Value>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let health = async move || Json(advertised.lock().unwrap().clone());
    tokio::spawn(axum::serve(listener, Router::new().route("/health", get(health))).into_future());
    url
}

#[tokio::test]
async fn it_starts_from_a_file_and_finds_each_server_that_takes_a_lost_ones_place() {
    let advertised = Arc::<Mutex<Value>>::default();
    let initial = json!({"id": "file", "discovery": service_for(advertised.clone()).await});
    let (initial, model) = (file(&initial.to_string()), model(1));
    let managed = Managed::start(&["--initial-assignment", text(&initial)]).await;
    assert_eq!(managed.status().await["assignment"], "file");
    let body = json!({"prompt": "a", "n_predict": 2, "ignore_eos": true});
    for _ in 0..2 {
        let arrive = async {
            managed.gateway.wait_for_metric("penstock_gateway_requests_held", 1.0).await;
            let server = server(&model, &[]).await;
            let address = server.url.trim_start_matches("http://");
            *advertised.lock().unwrap() = json!({"address": address, "revision": "a"});
            server
        };
        let (answer, server) = tokio::join!(managed.gateway.post("/completion", &body), arrive);
        assert_eq!(answer.json().await["tokens_predicted"], 2);
        *advertised.lock().unwrap() = Value::Null;
        drop(server);
        managed.gateway.wait_for_metric("penstock_gateway_upstreams_ready", 0.0).await;
    }
}

#[tokio::test]
async fn the_admin_port_names_tenants_only_to_a_key() {
    let (tenants, key) = (Tenants::new("{concurrentRequests: 9}"), file(ADMIN_KEY));
    let shared = file("secret");
    let keyed = vec!["--gateway-key-file", text(&shared)];
    let server = server(&model(1), &keyed).await;
    let flags = [tenants.args(), keyed, vec!["--metrics-key-file", text(&key)]].concat();
    let gateway = Process::gateway(&[&server.url], &flags).await;
    soon("its admin port", async || gateway.logged("the admin port is ").is_some()).await;
    let admin = gateway.logged("the admin port is ").unwrap();
    for (key, is_shown) in [(ADMIN_KEY, true), ("alice", false), ("", false)] {
        let page = Answer::of(&admin, &format!("GET /metrics?key={key}"), &[], &Value::Null).await;
        let page = page.text().await;
        assert!(page.contains("upstreams_ready 1") && page.contains("alice") == is_shown, "{page}");
    }
}
