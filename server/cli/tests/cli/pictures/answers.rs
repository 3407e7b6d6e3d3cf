//! What reaches the model, and whose it is.

use image::ImageFormat;
use penstock_testkit::pictures::{base64, jpeg};
use serde_json::{Value, json};

use super::files::{encoded, flag, turned_png};
use super::{Api, CHECKED, ENCODED, PICTURE_TOKENS, numbers, refusal, serve, square};
use crate::support::replies::CHAT;
use crate::support::{Copier, Server, assert_mentions, merged, read_until, text};

#[test]
fn each_api_shows_the_model_the_same_pictures_in_order_and_counts_them() {
    let server = serve(&[]);
    let (one, two) = (square(1), jpeg(24, 24, 2));
    let ask = |files: &[Vec<u8>]| {
        let answer = Api::Chat.ask(&server, &Api::Chat.about(files));
        for (api, counter) in Api::ALL.iter().zip(["input_tokens", "input_tokens", "count_tokens"])
        {
            let body = api.about(files);
            assert_eq!(api.ask(&server, &body), answer, "{api:?}");
            let counted = server.post(&format!("{}/{counter}", api.path()), &body).json();
            assert_eq!(counted["input_tokens"], answer.1, "{api:?}");
        }
        (numbers(&server, &Api::Chat.about(files)), answer.1)
    };
    let both = ask(&[one.clone(), two.clone()]);
    assert_ne!(ask(&[two, one.clone()]).0, both.0);
    assert_eq!(ask(&[one]).1 + PICTURE_TOKENS, both.1);
    assert_eq!([server.metric(CHECKED), server.metric(ENCODED)], [2.0; 2]);
    assert!(server.metric("penstock_pictures_cached_total") > 2.0);
}

#[test]
fn the_model_sees_a_picture_upright_and_on_white_in_any_format() {
    let server = serve(&[]);
    let seen = |file| numbers(&server, &Api::Chat.about(&[file]));
    let expected = seen(encoded(flag([255; 4]), ImageFormat::Png));
    for format in [ImageFormat::Png, ImageFormat::WebP, ImageFormat::Gif] {
        assert_eq!(seen(encoded(flag([0; 4]), format)), expected, "{format:?}");
    }
    assert_eq!(seen(turned_png(&flag([255; 4]))), expected);
    assert_ne!(seen(encoded(flag([0, 0, 0, 255]), ImageFormat::Png)), expected);
}

#[test]
fn a_picture_in_a_tools_result_reaches_the_model() {
    let server = serve(&[]);
    let body = |api: Api, seed| api.result(&[api.picture(&square(seed))]);
    let expected = Api::Chat.ask(&server, &body(Api::Chat, 1));
    for api in Api::ALL {
        assert_eq!(api.ask(&server, &body(api, 1)), expected, "{api:?}");
    }
    assert_ne!(numbers(&server, &body(Api::Chat, 1)), numbers(&server, &body(Api::Chat, 2)));
}

#[test]
fn a_stored_response_keeps_its_pictures() {
    let (server, api) = (serve(&[]), Api::Responses);
    let first = server.post(api.path(), &api.about(&[square(1)])).json();
    let next = json!({"previous_response_id": first["id"], "input": "and"});
    let mut whole = api.about(&[square(1)]);
    let rest = [first["output"][0].clone(), json!({"role": "user", "content": "and"})];
    whole["input"].as_array_mut().unwrap().extend(rest);
    assert_eq!(api.ask(&server, &next), api.ask(&server, &whole));
}

#[test]
fn a_stream_about_a_picture_outlives_its_client() {
    let (server, api) = (serve(&["--mtmd-batch-max-tokens", "1"]), Api::Chat);
    let body = api.about(&[square(1), square(2)]);
    let streamed = merged(&body, &json!({"stream": true}));
    let mut socket = server.begin_with(CHAT, "X-Conversation-Id: a\r\n", &streamed);
    read_until(&mut socket, "200 OK");
    drop(socket);
    let replay = server.get("/v1/stream?conv_id=a");
    let frames = replay.frames();
    let pieces = frames.iter().filter_map(|it| it["choices"][0]["delta"]["content"].as_str());
    assert_eq!(api.ask(&server, &body).0, pieces.collect::<String>());
    assert_eq!(server.get("/v1/stream?conv_id=a&from=137").text, replay.text[137..]);
    assert_eq!(server.metric(ENCODED), 2.0);
}

#[test]
fn a_text_only_model_refuses_a_users_picture_and_is_told_of_a_tools() {
    let (server, viewer) = (Copier::new().serve(&["-n", "1"]), serve(&[]));
    for api in Api::ALL {
        let refused = refusal(&server.post(api.path(), &api.about(&[square(1)])));
        assert_mentions(&refused, &format!("'{}[0].content[0]", api.list()));
        let result = merged(&api.result(&[api.picture(&square(1))]), &json!({"max_tokens": 1}));
        server.post(api.path(), &result).json();
    }
    for (server, sees) in [(server, false), (viewer, true)] {
        let (props, models) = (server.get("/props").json(), server.get("/v1/models").json());
        assert_eq!(props["modalities"]["vision"], sees);
        assert_eq!(props["model_identity"].get("tower").is_some(), sees);
        assert_eq!(props.get("tower_numerics_id").is_some(), sees);
        assert_eq!(models["models"][0]["capabilities"][1] == "multimodal", sees);
    }
}

#[test]
fn a_picture_gives_the_same_bits_in_company_and_in_slices() {
    let (alone, crowded) = (serve(&[]), serve(&["-b", "7", "--mtmd-batch-max-tokens", "3"]));
    let body = |seed| Api::Chat.about(&[square(seed), square(9)]);
    std::thread::scope(|scope| {
        for seed in 0..6 {
            let (alone, crowded, body) = (&alone, &crowded, body(seed));
            let expected = numbers(alone, &body);
            scope.spawn(move || assert_eq!(numbers(crowded, &body), expected));
        }
    });
    let choices = &alone.post(CHAT, &merged(&body(0), &json!({"n": 3}))).json()["choices"];
    assert_eq!(choices[2]["message"]["content"], Api::Chat.ask(&alone, &body(0)).0);
}

#[test]
fn a_stream_flows_while_a_picture_is_encoded() {
    let server = serve(&["--mtmd-batch-max-tokens", "1"]);
    let with = json!({"prompt_string": "<__media__>", "multimodal_data": [base64(&square(1))]});
    let frames = server.stream("/completion", &json!({"prompt": [with, "a"], "n_predict": 24}));
    let frames = frames.frames();
    // Its 20 embeddings take a step each.
    let before = frames.iter().take_while(|frame| frame["index"] == 1).count();
    assert!(before >= 15, "{before} tokens came before the picture's first");
}

#[test]
fn each_tenant_and_salt_has_pictures_of_its_own_and_pays_for_their_tokens() {
    let folder = tempfile::tempdir().unwrap();
    let policy = folder.path().join("policy.yaml");
    std::fs::create_dir(folder.path().join("keys")).unwrap();
    for name in ["a", "b"] {
        std::fs::write(folder.path().join("keys").join(name), format!("{name}-secret")).unwrap();
    }
    let tenants = "tenants: [{name: a}, {name: b, limits: {tokensPerMinute: 100}}]";
    let keys = folder.path().join("keys");
    std::fs::write(&policy, format!("apiKeysDir: {}\n{tenants}", keys.display())).unwrap();
    let mut server = serve(&["--policy", text(&policy), "--admin-port", "0"]);
    let admin = server.wait_for_log("the admin port is http://");
    let send = |who: &str, body: &Value| {
        let key = format!("{who}-secret");
        server.send(&format!("POST {CHAT}"), &[("x-api-key", &key)], &body.to_string())
    };
    let counts = || {
        let page = Server::send_to(&admin, "GET /metrics", &[], "").text;
        let value = |name| page.lines().find_map(|it| it.strip_prefix(name)?.trim().parse().ok());
        [CHECKED, ENCODED].map(|name| value(name).unwrap_or(u32::MAX))
    };
    // Twenty times the same picture is seven minutes of the quota.
    let body = Api::Chat.about(&vec![square(1); 20]);
    let salted = merged(&body, &json!({"cache_salt": "x"}));
    for (who, body, total) in [("a", &body, 1), ("a", &body, 1), ("a", &salted, 2), ("b", &body, 3)]
    {
        send(who, body).json();
        assert_eq!(counts(), [total; 2], "{who}");
    }
    let refused = send("b", &json!({"messages": [{"role": "user", "content": "a"}]}));
    refused.error(429, "rate_limit_error");
    assert!(refused.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap() > 120);
}
