//! Requests with pictures, which are large in bytes and small in tokens.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures::join;
use penstock_testkit::{Encoding, TempModel, TinyVision, pictures};
use serde_json::{Value, json};

use crate::handoff::{COMPUTED, FAILED, split};
use crate::requests::{Case, Heard};
use crate::resume::{RESUMES, fragile};
use crate::support::{Process, Tenants, file, merged, server, text};

const CHAT: &str = "/v1/chat/completions";
const CONTEXT: [&str; 2] = ["-c", "1024"];

fn model() -> TempModel {
    TinyVision::random(1).temp_folder(Encoding::F32)
}

fn about(picture: &[u8], question: &str) -> Value {
    let content = json!([
        {"type": "text", "text": question},
        {"type": "image_url", "image_url": {"url": pictures::data_url(picture)}},
    ]);
    json!({"messages": [{"role": "user", "content": content}], "max_tokens": 1})
}

fn streamed() -> Case {
    let long = json!({"stream": true, "ignore_eos": true, "max_tokens": 80});
    Case { path: CHAT, body: merged(&about(&pictures::png(40, 30, 1), "What?"), &long) }
}

#[tokio::test]
async fn a_stream_about_a_picture_is_resumed_exactly() {
    let (model, case, has_broken) = (model(), streamed(), Arc::<AtomicBool>::default());
    let (one, other) = join!(server(&model, &CONTEXT), server(&model, &CONTEXT));
    let urls = join!(fragile(&one, has_broken.clone()), fragile(&other, has_broken));
    let gateway = Process::gateway(&[&urls.0, &urls.1], &[]).await;
    let heard = Heard::from(gateway.post(case.path, &case.body).await, || {}).await;
    heard.assert_undisturbed(&case, &one).await;
    assert_eq!(gateway.metric(RESUMES).await, 1.0);
}

#[tokio::test]
async fn a_prompt_with_a_picture_is_handed_off() {
    let (model, key, case) = (model(), file("secret"), streamed());
    let keyed = ["--gateway-key-file", text(&key)];
    let args = [keyed, CONTEXT].concat();
    let (prefill, decode) = join!(server(&model, &args), server(&model, &args));
    let gateway = split(&decode, &prefill.url, &keyed).await;
    let heard = Heard::from(gateway.post(case.path, &case.body).await, || {}).await;
    heard.assert_undisturbed(&case, &prefill).await;
    assert_eq!((decode.metric(COMPUTED).await, gateway.metric(FAILED).await), (1.0, 0.0));
}

#[tokio::test]
async fn a_large_picture_costs_its_tokens_and_finds_its_cache_through_either_gateway() {
    let (model, tenants) = (model(), Tenants::new("{tokensPerMinute: 1000}"));
    let key = file("secret");
    let keyed = [&tenants.args()[..], &["--gateway-key-file", text(&key)]].concat();
    let args = [&keyed[..], &CONTEXT].concat();
    let (one, other) = join!(server(&model, &args), server(&model, &args));
    let urls = [&*one.url, &*other.url];
    let gateways = join!(Process::gateway(&urls, &keyed), Process::gateway(&urls, &keyed));
    // A decoder stops at the end of the picture, so the rest is only weight.
    let picture = [pictures::png(40, 30, 1), vec![7; 1_600_000]].concat();
    let ask = async |gateway: &Process, body: &Value| {
        gateway.send(&format!("POST {CHAT}"), &[("x-api-key", "alice")], body).await.json().await
    };
    let mut body = about(&picture, "What?");
    let first = ask(&gateways.0, &body).await["usage"]["prompt_tokens"].as_u64().unwrap();
    body["messages"].as_array_mut().unwrap().push(json!({"role": "user", "content": "Why?"}));
    let second = ask(&gateways.1, &body).await;
    assert!(second["timings"]["cache_n"].as_u64().unwrap() + 1 >= first, "{second}");
}

#[tokio::test]
async fn a_stored_response_keeps_its_picture() {
    let (model, url) = (model(), pictures::data_url(&pictures::png(40, 30, 1)));
    let (one, other) = join!(server(&model, &CONTEXT), server(&model, &CONTEXT));
    let gateway = Process::gateway(&[&one.url, &other.url], &[]).await;
    let ask = async |fields: Value| {
        let body = merged(&json!({"max_output_tokens": 4, "temperature": 0}), &fields);
        gateway.post("/v1/responses", &body).await.json().await
    };
    let question = json!({"role": "user", "content": [{"type": "input_image", "image_url": url}]});
    let (first, next) =
        (ask(json!({"input": [question]})).await, json!({"role": "user", "content": "Why?"}));
    let (continued, whole) = (
        ask(json!({"previous_response_id": first["id"], "input": [next]})).await,
        ask(json!({"input": [question, first["output"][0], next]})).await,
    );
    assert_eq!(continued["usage"]["input_tokens"], whole["usage"]["input_tokens"]);
    assert_eq!(continued["output"][0]["content"], whole["output"][0]["content"]);
}
