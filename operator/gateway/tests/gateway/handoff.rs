use axum::http::StatusCode;
use futures::future::join_all;
use futures::join;
use penstock_testkit::{Encoding, Recording};
use serde_json::json;

use crate::requests::{Case, Heard, cases};
use crate::support::{Mock, Process, assert_mentions, file, model, server, text};

pub const FAILED: &str = "penstock_gateway_handoffs_failed_total";
pub const COMPUTED: &str = "llamacpp:prompt_tokens_total";

pub async fn split(decode: &Process, prefill: &str, keyed: &[&str]) -> Process {
    let gateway =
        Process::gateway(&[&decode.url], &[keyed, &["--prefill", prefill]].concat()).await;
    gateway.wait_for_ready(prefill).await;
    gateway
}

async fn hear(gateway: &Process, case: &Case) -> Heard {
    Heard::from(gateway.post(case.path, &case.body).await, || {}).await
}

#[tokio::test]
pub async fn split_prefill_and_decode_give_the_tokens_of_one_server_for_every_sampler() {
    let (model, key) = (model(1), file("secret"));
    let keyed = ["--gateway-key-file", text(&key)];
    let args = [&keyed[..], &["-np", "32", "-kvu", "-c", "32768"]].concat();
    let (prefill, decode, alone) =
        join!(server(&model, &args), server(&model, &args), server(&model, &args));
    let gateway = split(&decode, &prefill.url, &keyed).await;
    // Every sampler, calls in each API, and two answers to one prompt.
    let chosen = |(number, _): &(usize, Case)| matches!(number, 0..12 | 60..63 | 77);
    let cases: Vec<_> = cases(78).into_iter().enumerate().filter(chosen).collect();
    join_all(cases.iter().map(async |(_, case)| {
        hear(&gateway, case).await.assert_undisturbed(case, &alone).await;
    }))
    .await;
    assert_eq!(gateway.metric("penstock_gateway_handoffs_total").await, 16.0);
    assert_eq!(prefill.metric("llamacpp:tokens_predicted_total").await, 0.0);

    let before = decode.metric(COMPUTED).await;
    let long = json!({"prompt": vec![70; 300], "n_predict": 8, "ignore_eos": true, "seed": 1});
    let (ours, theirs) =
        join!(gateway.post("/completion", &long), alone.post("/completion", &long));
    assert_eq!(ours.json().await["content"], theirs.json().await["content"]);
    assert_eq!(decode.metric(COMPUTED).await - before, 1.0, "only the last token is read again");
    gateway.post("/completion", &json!({"prompt": 1.5})).await.error(400).await;
    assert_eq!(gateway.metric(FAILED).await, 0.0);
}

#[tokio::test]
async fn recurrent_latent_and_windowed_layers_are_handed_off_too() {
    let key = file("secret");
    let keyed = ["--gateway-key-file", text(&key)];
    let args = [&keyed[..], &["-c", "512"]].concat();
    for name in Recording::OF_EACH_KIND {
        let model = Recording::named(name).gguf(Encoding::F32).temp();
        let (prefill, decode) = join!(server(&model, &args), server(&model, &args));
        let gateway = split(&decode, &prefill.url, &keyed).await;
        let prompt: Vec<_> = (0..150).map(|at| 20 + at * at % 41).collect();
        let body =
            json!({"prompt": prompt, "n_predict": 8, "ignore_eos": true, "seed": 1, "n_probs": 2});
        let ours = gateway.post("/completion", &body).await.json().await;
        let theirs = prefill.post("/completion", &body).await.json().await;
        assert_eq!(ours["completion_probabilities"][7], theirs["completion_probabilities"][7]);
        assert_eq!(ours["tokens_predicted"], 8);
        assert_eq!(
            (decode.metric(COMPUTED).await, gateway.metric(FAILED).await),
            (1.0, 0.0),
            "{name}"
        );
    }
}

#[tokio::test]
async fn a_frame_that_cannot_be_read_is_refused_and_the_prompt_is_recomputed() {
    let (ours, other, key) = (model(1), model(2), file("secret"));
    let keyed = ["--gateway-key-file", text(&key)];
    let (decode, stranger) = join!(server(&ours, &keyed), server(&other, &keyed));
    let newer = Mock::start(async || &b"PENHAND\n\x02\0\0\0"[..]).await;
    let cut = Mock::start(async || &b"PENHAND\n\x01\0\0\0\x02\0\0\0{}"[..]).await;
    let failing = Mock::start(async || StatusCode::BAD_GATEWAY).await;
    for (prefill, cause) in [
        (&stranger.url, "another model"),
        (&newer.url, "version 2"),
        (&cut.url, "damaged"),
        (&failing.url, "502"),
    ] {
        let (gateway, case) = (split(&decode, prefill, &keyed).await, &cases(2)[1]);
        hear(&gateway, case).await.assert_undisturbed(case, &decode).await;
        assert_eq!(gateway.metric(FAILED).await, 1.0);
        assert_mentions(&gateway.log(), cause);
    }
}
