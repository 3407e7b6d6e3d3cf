//! The sample that takes pictures, with a tiny model behind its URI.

use penstock_e2e::repository;
use penstock_testkit::{Encoding, StubHub, TinyVision, pictures};
use serde_json::{Value, json};

use crate::harness::merged;
use crate::service::{Service, message, metric, operated_namespace, pods, stock_models};

const ENCODED: &str = "penstock_pictures_encoded_total";

#[test]
fn the_sample_passes_its_gate_and_answers_about_a_picture_and_a_text_model_cannot_replace_it() {
    let space = operated_namespace("pictures");
    let model = TinyVision::random(1).temp_gguf(Encoding::F32);
    let hub = StubHub::start(model.path().parent().unwrap());
    let sample = std::fs::read_to_string(repository().join("config/samples/vision.yaml")).unwrap();
    let sample: Value = serde_yaml::from_str(&sample).unwrap();
    // Nothing may leave loopback, whatever proxy this machine has.
    let proxy = json!({"url": hub.url, "noProxy": "127.0.0.1"});
    let local = json!({"model": {"endpoint": hub.url, "proxy": proxy}, "gateway": {"replicas": 1}});
    let service = Service::create(&space, "vision", &merged(sample["spec"].clone(), &local));
    let status = service.reaches("Serving")["status"].take();
    let uri = sample["spec"]["model"]["uri"].as_str().unwrap();
    let projector = format!("{uri}@{}/mmproj-tiny.gguf", StubHub::COMMIT);
    assert_eq!(status["pins"][0]["sideFiles"], json!([projector]));
    assert_eq!(status["gate"]["verdict"], "Passed");
    let server = &pods(&space, "server")[0];
    assert!(metric(server, ENCODED) >= Some(2.0), "the gate showed it no pictures");

    let odds = |seed| {
        let url = pictures::data_url(&pictures::png(40, 30, seed));
        let content = json!([{"type": "image_url", "image_url": {"url": url}}]);
        let messages = json!([{"role": "user", "content": content}]);
        let request =
            json!({"messages": messages, "max_tokens": 1, "temperature": 0, "logprobs": true});
        service.endpoint().post("/v1/chat/completions", &request).unwrap()["choices"][0].take()
    };
    let (first, gateway) = (odds(1), &pods(&space, "gateway")[0]);
    assert_ne!(odds(2), first);
    assert_eq!(
        service.connections().last().map(String::as_str),
        gateway["metadata"]["name"].as_str()
    );

    stock_models(&space);
    service.declare(&json!({"pictures": sample["spec"]["pictures"], "gateway": local["gateway"]}));
    let refused = service.reaches("CheckFailed");
    assert!(
        message(&refused, "Stalled").contains("spec.pictures.enabled: no vision tower"),
        "{refused}"
    );
    assert_eq!(odds(1), first);
    space.kubectl(&["delete", "psvc", "--all"]);
}
