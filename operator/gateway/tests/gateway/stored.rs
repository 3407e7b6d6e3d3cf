//! Stored responses, which only the server that answered has.

use axum::http::StatusCode;
use futures::join;
use serde_json::{Value, json};

use crate::support::{Managed, Mock, Process, Tenants, assert_mentions, merged, model, server};

const POST: &str = "POST /v1/responses";

fn turn(fields: &Value) -> Value {
    let common = json!({"max_output_tokens": 6, "seed": 1, "grammar": "root ::= [a-z]{20}"});
    merged(&common, fields)
}

#[tokio::test]
async fn a_stored_response_is_found_on_whichever_server_has_it_and_only_by_its_tenant() {
    let (model, tenants) = (model(1), Tenants::new("{}"));
    let args = tenants.args();
    let (one, other) = join!(server(&model, &args), server(&model, &args));
    let gateway = Process::gateway(&[&one.url, &other.url], &args).await;
    let send = async |to: &Process, tenant, route: &str, body: &Value| {
        to.send(route, &[("x-api-key", tenant)], body).await
    };
    let said = |text| json!({"role": "user", "content": text});

    let (mut listed, mut referring) = (Vec::new(), Vec::new());
    for holder in [&one, &other] {
        let first = send(holder, "alice", POST, &turn(&json!({"input": "a"}))).await.json().await;
        let place = format!("/v1/responses/{}", first["id"].as_str().unwrap());
        let (get, delete) = (format!("GET {place}"), format!("DELETE {place}"));
        assert_eq!(send(&gateway, "alice", &get, &Value::Null).await.json().await, first);

        let next = turn(&json!({"previous_response_id": first["id"], "input": "b"}));
        let whole = turn(&json!({"input": [said("a"), first["output"][0], said("b")]}));
        let ours = send(&gateway, "alice", POST, &next).await.json().await;
        let theirs = send(holder, "alice", POST, &whole).await.json().await;
        assert_eq!(ours["output"][0]["content"], theirs["output"][0]["content"]);
        assert_eq!(ours["usage"]["input_tokens"], theirs["usage"]["input_tokens"]);
        listed.extend([theirs["output"][0].clone(), said("c")]);
        referring.extend([
            json!({"type": "item_reference", "id": theirs["output"][0]["id"]}),
            said("c"),
        ]);

        assert_mentions(&send(&gateway, "bob", POST, &next).await.error(400).await, "not found");
        send(&gateway, "bob", &delete, &Value::Null).await.error(404).await;
        assert_eq!(
            send(&gateway, "alice", &delete, &Value::Null).await.json().await["deleted"],
            true
        );
        send(&gateway, "alice", &get, &Value::Null).await.error(404).await;
    }
    let count = async |tenant, input: &[Value]| {
        send(&gateway, tenant, "POST /v1/responses/input_tokens", &json!({"input": input}))
            .await
            .json()
            .await
    };
    assert_eq!(count("alice", &referring).await, count("alice", &listed).await);
    assert_eq!(count("bob", &referring).await, count("bob", &[said("c"), said("c")]).await);
}

#[tokio::test]
async fn a_stored_conversation_finds_its_cache_and_outlives_the_server_of_its_earlier_turns() {
    let (model, managed) = (model(1), Managed::start(&[]).await);
    let (one, other) = join!(server(&model, &[]), server(&model, &[]));
    let gateway = &managed.gateway;
    managed.assign(&json!({"upstreams": [{"url": one.url}, {"url": other.url}]})).await;
    join!(gateway.wait_for_ready(&one.url), gateway.wait_for_ready(&other.url));
    for conversation in 0..6 {
        let (mut previous, mut earlier) = (Value::Null, 0);
        for number in 0..3 {
            let input = format!("{conversation} asks {number}");
            let body = turn(&json!({"previous_response_id": previous, "input": input}));
            let mut answer = gateway.post("/v1/responses", &body).await.json().await;
            let usage = &answer["usage"];
            assert!(
                usage["input_tokens_details"]["cached_tokens"].as_u64().unwrap() + 1 >= earlier,
                "{answer}"
            );
            (earlier, previous) = (usage["input_tokens"].as_u64().unwrap(), answer["id"].take());
        }
    }

    // The conversation begins on one server, and its stream ends on the other.
    managed.assign(&json!({"upstreams": [{"url": one.url}]})).await;
    let first = gateway.post("/v1/responses", &turn(&json!({"input": "a"}))).await.json().await;
    let next = json!({"previous_response_id": first["id"], "input": "b", "ignore_eos": true, "stream": true});
    let mut stream = gateway.post("/v1/responses", &next).await;
    for _ in 0..8 {
        stream.event().await.unwrap();
    }
    managed.assign(&json!({"upstreams": [{"url": other.url}]})).await;
    gateway.wait_for_ready(&other.url).await;
    one.signal("KILL");
    while gateway.metric("penstock_gateway_resumes_total").await < 1.0 {
        assert!(!stream.event().await.unwrap().contains("event: error"));
    }
}

#[tokio::test]
async fn what_a_failing_server_may_have_is_not_said_to_be_missing() {
    let model = model(1);
    let (well, failing) = join!(server(&model, &[]), Mock::start(async || StatusCode::BAD_GATEWAY));
    let gateway = Process::gateway(&[&well.url, &failing.url], &[]).await;
    join!(gateway.wait_for_ready(&well.url), gateway.wait_for_ready(&failing.url));
    for body in [json!({"previous_response_id": "resp_a"}), json!({"input": [{"id": "msg_a_0"}]})] {
        let refusal = gateway.post("/v1/responses", &turn(&body)).await.error(503).await;
        assert_mentions(&refusal, "did not answer");
    }
}
