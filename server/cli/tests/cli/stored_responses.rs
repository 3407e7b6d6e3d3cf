//! The state and the options of the Responses API.

use serde_json::{Value, json};

use crate::histories::{TELLING, prompt};
use crate::support::replies::{CHAT, each};
use crate::support::templates::THINKING;
use crate::support::{COUNTED, COUNTING, Copier, Reply, assert_mentions, merged};

const RESPONSES: &str = "/v1/responses";
const OVERFLOW: &str = "exceed_context_size_error";

fn text(response: &Value) -> &str {
    response["output"][0]["content"][0]["text"].as_str().unwrap()
}

fn place(response: &Value) -> String {
    format!("{RESPONSES}/{}", response["id"].as_str().unwrap())
}

fn events(reply: &Reply) -> Vec<Value> {
    let data = reply.text.lines().filter_map(|line| line.strip_prefix("data: "));
    data.map(|json| serde_json::from_str(json).unwrap()).collect()
}

#[test]
fn a_stored_response_is_continued_fetched_and_deleted() {
    let server = Copier::new().serve(&["--chat-template", TELLING, "-n", "2"]);
    let first = server
        .post(RESPONSES, &json!({"instructions": "old", "input": COUNTING, "metadata": {"a": "b"}}))
        .json();
    assert_eq!((&first["store"], &first["metadata"]["a"]), (&json!(true), &json!("b")));
    assert_eq!(server.get(&place(&first)).json(), first);

    let next =
        json!({"previous_response_id": first["id"], "input": [{"role": "user", "content": "b"}]});
    let second = events(&server.stream(RESPONSES, &next)).pop().unwrap()["response"].take();
    assert_eq!(second["previous_response_id"], first["id"]);
    assert_eq!(server.get(&place(&second)).json(), second);

    let deleted = server.send(&format!("DELETE {}", place(&first)), &[], "").json();
    assert_eq!(deleted, json!({"id": first["id"], "object": "response", "deleted": true}));
    for method in ["GET", "DELETE"] {
        let reply = server.send(&format!("{method} {}", place(&first)), &[], "");
        assert_mentions(&reply.error(404, "not_found_error"), first["id"].as_str().unwrap());
    }
    assert_mentions(&server.post(RESPONSES, &next).refusal(), "'previous_response_id'");

    // Instructions are not carried on, and a later turn outlives an earlier one.
    let third = json!({"previous_response_id": second["id"], "instructions": "new", "input": "c"});
    let whole = format!(
        "system:new;user:{COUNTING};assistant:{};user:b;assistant:{};user:c;",
        text(&first),
        text(&second)
    );
    assert_eq!(prompt(&server, RESPONSES, &third), whole);
    let counted = server.post("/v1/responses/input_tokens", &third).json();
    assert_eq!(
        counted["input_tokens"],
        server.post(RESPONSES, &third).json()["usage"]["input_tokens"]
    );

    let said = |text| json!({"role": "user", "content": text});
    let input =
        json!([said("a"), {"type": "item_reference", "id": second["output"][0]["id"]}, said("b")]);
    let expected = format!("user:a;assistant:{};user:b;", text(&second));
    assert_eq!(prompt(&server, RESPONSES, &json!({"input": input})), expected);

    let done = json!({"role": "assistant", "content": "so", "status": "completed"});
    let done = json!({"input": [said("a"), done]});
    assert_eq!(prompt(&server, RESPONSES, &done), "user:a;assistant:so;");
    let begun = json!({"input": [said("a"), {"role": "assistant", "content": "so"}]});
    let begun = server.post(RESPONSES, &begun).json();
    let next = json!({"previous_response_id": begun["id"], "input": "b"});
    assert!(text(&begun).starts_with("so"));
    assert_eq!(
        prompt(&server, RESPONSES, &next),
        format!("user:a;assistant:{};user:b;", text(&begun))
    );
}

#[test]
fn a_response_is_its_callers_alone_and_is_never_kept_against_its_wish() {
    let server =
        Copier::new().serve(&["--chat-template", TELLING, "-n", "2", "--api-key", "one,two"]);
    let send = |key, route: &str, body: &Value| {
        server.send(route, &[("x-api-key", key)], &body.to_string())
    };
    let post = |key, body: &Value| send(key, "POST /v1/responses", body);
    let (kept, unkept) = (json!({"input": COUNTING}), json!({"input": COUNTING, "store": false}));
    let (kept, unkept) = (post("one", &kept).json(), post("one", &unkept).json());
    assert_eq!(unkept["store"], false);
    for (key, response) in [("two", &kept), ("one", &unkept)] {
        for method in ["GET", "DELETE"] {
            assert_eq!(
                send(key, &format!("{method} {}", place(response)), &Value::Null).status,
                404
            );
        }
        let next = json!({"previous_response_id": response["id"], "input": "b"});
        assert_mentions(&post(key, &next).refusal(), "not found");
        let input = json!([{"id": response["output"][0]["id"]}, {"role": "user", "content": "b"}]);
        let told = post(key, &json!({"input": input, "chat_template_kwargs": {"tell": true}}));
        assert_mentions(&told.refusal(), "<<user:b;>>");
    }
    assert_eq!(send("one", &format!("GET {}", place(&kept)), &Value::Null).json(), kept);
}

#[test]
fn an_owner_can_have_none_stored() {
    let server = Copier::new().serve(&["-n", "2", "--response-ttl", "0"]);
    let response = server.post(RESPONSES, &json!({"input": COUNTING, "store": true})).json();
    assert_eq!((&response["store"], server.get(&place(&response)).status), (&json!(false), 404));
}

#[test]
fn truncation_drops_the_oldest_turns_and_no_more() {
    let server = Copier::new().serve(&["--chat-template", TELLING, "-c", "256", "-np", "1"]);
    let long = |word: &str| format!(" {word}").repeat(80);
    let said = |role, text: &str| json!({"role": role, "content": text});
    let step = |id: &str, word| {
        [
            json!({"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"}),
            json!({"type": "function_call_output", "call_id": id, "output": long(word)}),
        ]
    };
    let turn = |word| [said("user", &long(word)), said("assistant", "a")];
    let (rule, last) = ([said("developer", "Be.")], [said("user", "Go.")]);
    for (input, kept) in [
        (
            [&rule[..], &turn("red"), &turn("blue"), &turn("cold"), &turn("deep"), &last].concat(),
            [&rule[..], &turn("cold"), &turn("deep"), &last].concat(),
        ),
        (
            [&turn("red")[..], &last, &step("a", "blue"), &step("b", "cold")].concat(),
            [&last[..], &step("b", "cold")].concat(),
        ),
    ] {
        let ask = |input: &[Value], truncation| {
            server.post(
                RESPONSES,
                &json!({"input": input, "truncation": truncation, "max_output_tokens": 4}),
            )
        };
        assert_mentions(&ask(&input, "disabled").text, OVERFLOW);
        let (cut, short) = (ask(&input, "auto").json(), ask(&kept, "disabled").json());
        assert_eq!(cut["usage"]["input_tokens"], short["usage"]["input_tokens"]);
        let cached = short["usage"]["input_tokens_details"]["cached_tokens"].as_u64().unwrap();
        assert_eq!(short["usage"]["input_tokens"], cached + 1, "the same prompt was read");
        assert_eq!(ask(&kept, "auto").json()["usage"]["input_tokens"], cached + 1);
    }
    let hopeless = json!({"input": long("red").repeat(4), "truncation": "auto"});
    assert_mentions(&server.post(RESPONSES, &hopeless).text, OVERFLOW);
}

#[test]
fn what_is_included_is_there_streamed_or_not() {
    let thinks = [
        "--chat-template",
        THINKING,
        "--reasoning-budget",
        "0",
        "--reasoning-budget-message",
        "hm",
    ];
    let server = Copier::new().serve(&thinks);
    let include =
        ["message.output_text.logprobs", "reasoning.encrypted_content", "web_search_call.results"];
    let body = json!({"input": COUNTING, "max_output_tokens": 16, "include": include, "logit_bias": [[" red", 50]]});
    for alternatives in [0, 2] {
        let body = merged(&body, &json!({"top_logprobs": alternatives}));
        let part = server.post(RESPONSES, &body).json()["output"][1]["content"][0].take();
        let tokens = each(&part["logprobs"], "/token");
        let joined: String =
            tokens.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
        assert!(
            joined.contains("red red") && joined.trim() == part["text"].as_str().unwrap().trim(),
            "{part}"
        );
        assert_eq!(part["logprobs"][0]["top_logprobs"].as_array().unwrap().len(), alternatives);

        let events = events(&server.stream(RESPONSES, &body));
        let deltas = events.iter().filter(|event| event["type"] == "response.output_text.delta");
        let streamed: Value =
            deltas.flat_map(|event| event["logprobs"].as_array().unwrap().clone()).collect();
        assert_eq!(streamed, part["logprobs"]);
        assert_eq!(events.last().unwrap()["response"]["output"][1]["content"][0], part);
    }

    let mut thought = server.post(RESPONSES, &body).json()["output"][0].take();
    thought["content"] = Value::Null;
    let said = |role| json!({"role": role, "content": "a"});
    let replay = json!({"input": [said("user"), thought, said("assistant"), said("user")]});
    let teller = Copier::new().serve(&["--chat-template", TELLING]);
    assert_eq!(prompt(&teller, RESPONSES, &replay), "user:a;assistant(hm):a;user:a;");
    let unknown = json!({"input": "a", "include": ["usage.cost"]});
    assert_mentions(
        &server.post(RESPONSES, &unknown).refusal(),
        r#"'include[0]': "usage.cost" is not implemented"#,
    );
}

#[test]
fn a_stream_shows_its_progress_and_its_log_probabilities_are_those_of_chat() {
    let server = Copier::new().serve(&["-n", "6"]);
    let body = json!({"input": COUNTING, "return_progress": true, "timings_per_token": true, "top_logprobs": 3});
    let events = events(&server.stream(RESPONSES, &body));
    let progress = events.iter().rfind(|event| event["prompt_progress"].is_object()).unwrap();
    assert_eq!(progress["type"], "response.in_progress");
    assert_eq!(
        (&progress["prompt_progress"]["processed"], &progress["timings"]["cache_n"]),
        (&json!(7), &json!(0))
    );
    let delta = events.iter().rfind(|event| event["type"] == "response.output_text.delta").unwrap();
    assert_eq!(delta["timings"]["predicted_n"], 6);

    let response = &events.last().unwrap()["response"];
    assert_eq!(text(response), COUNTED);
    let chat = json!({"messages": [{"role": "user", "content": COUNTING}], "logprobs": true, "top_logprobs": 3});
    let chat = server.post(CHAT, &chat).json()["choices"][0]["logprobs"]["content"].take();
    assert_eq!(response["output"][0]["content"][0]["logprobs"], chat);
}
