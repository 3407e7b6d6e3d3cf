//! The sampler's fields that vLLM's clients send, and what bounds an answer.

use penstock_testkit::vocabulary::{IM_END, IM_START, id};
use penstock_testkit::{Encoding, GgufValue, TinyModel};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::replies::{CHAT, each, reply};
use crate::support::templates::{MAY_THINK, TAGGED, THINKING};
use crate::support::{
    COUNTED, COUNTING, Copier, Route, Server, assert_mentions, merged, penstock, text,
};

const TEXT: &str = "/v1/completions";

fn complete(server: &Server, fields: &Value) -> Value {
    server.post("/completion", &merged(&json!({"prompt": COUNTING}), fields)).json()
}

#[test]
fn an_answer_fits_the_schema_in_any_spelling() {
    let server = Copier::new().serve(&["-n", "40"]);
    let schema = json!({"properties": {"km": {"const": 7}}, "required": ["km"]});
    let (wrapped, any) = (json!({"name": "a", "schema": schema}), json!({"type": "json_object"}));
    let format = |format: Value| json!({"response_format": format});
    for fields in [
        json!({"response_format": any, "json_schema": schema}),
        json!({"response_format": any, "json_schema": wrapped}),
        json!({"response_format": any, "guided_json": schema}),
        json!({"response_format": {"type": "json_object", "schema": {}}, "json_schema": schema}),
        json!({"response_format": {"type": "json_schema"}, "json_schema": schema}),
        json!({"response_format": {"type": "text"}, "json_schema": schema.to_string()}),
        format(json!({"type": "json_object", "schema": schema})),
        format(json!({"type": "json_object", "json_schema": wrapped})),
        format(json!({"type": "json_object", "json_schema": schema})),
        format(json!({"type": "json_schema", "schema": schema})),
        format(json!({"type": "json_schema", "json_schema": schema})),
        format(json!({"schema": schema})),
    ] {
        let fields = merged(&fields, &json!({"logit_bias": {"}": 100}}));
        for path in ["/completion", TEXT, CHAT] {
            let answer = Route(path).text(&server, COUNTING, &fields);
            assert_eq!(answer.parse::<Value>().ok(), Some(json!({"km": 7})), "{path}: {fields}");
        }
    }
    let answer = |options: Value| {
        let fields = json!({"structured_outputs": options, "logit_bias": {" ": 100, "}": 50}});
        Route(CHAT).text(&server, COUNTING, &fields)
    };
    assert_eq!(answer(json!({"json": schema, "disable_any_whitespace": true})), r#"{"km":7}"#);
    assert_eq!(answer(json!({"json_object": true, "whitespace_pattern": " {0,2}"})), "{  }");
    assert_eq!(answer(json!({"grammar": "start: \"a\" B\nB: /b/"})), "ab");
}

#[test]
fn what_is_not_implemented_or_cannot_be_met_is_refused_by_name() {
    let server = Copier::new().serve(&["-n", "6"]);
    let nested = |options: Value| json!({"structured_outputs": options});
    let format = json!({"type": "json_schema", "schema": {"const": 7}});
    for (fields, name) in [
        (nested(json!({"structural_tag": "{}"})), "structured_outputs.structural_tag"),
        (nested(json!({"json_schema": {}})), "structured_outputs.json_schema"),
        (nested(json!({"regex": "a", "choice": ["a"]})), "structured_outputs.choice"),
        (nested(json!({"regex": "("})), "structured_outputs.regex"),
        (nested(json!({"json": "{"})), "structured_outputs.json"),
        (json!({"guided_choice": []}), "guided_choice"),
        (json!({"ebnf": "root ::= missing"}), "ebnf"),
        (json!({"regex": "a", "grammar": "root ::= [a]"}), "regex"),
        (json!({"guided_json": {"const": 8}, "response_format": format}), "guided_json"),
        (json!({"response_format": {"type": "json_schema"}}), "response_format.json_schema.schema"),
        (json!({"response_format": {"type": "json_object"}, "json_schema": 5}), "json_schema"),
        (json!({"min_tokens": 3, "max_tokens": 2}), "min_tokens"),
        (json!({"allowed_token_ids": []}), "allowed_token_ids"),
        (json!({"stop_token_ids": [-1]}), "stop_token_ids"),
        (json!({"bad_words": "word"}), "bad_words"),
        (json!({"truncate_prompt_tokens": 0}), "truncate_prompt_tokens"),
        (json!({"cache_salt": ""}), "cache_salt"),
        (json!({"use_beam_search": true}), "use_beam_search"),
        (json!({"length_penalty": 0.5}), "length_penalty"),
        (json!({"logits_processors": ["a.B"]}), "logits_processors"),
        (json!({"prompt_embeds": "AAAA"}), "prompt_embeds"),
        (json!({"stop_regex": "a+"}), "stop_regex"),
    ] {
        for route in Route::ALL {
            assert_mentions(&server.post(route.0, &route.body("a", &fields)).refusal(), name);
        }
    }
    let asks_nothing = json!({
        "use_beam_search": false, "length_penalty": 1.0, "vllm_xargs": {}, "logits_processors": [],
        "min_tokens": 0, "bad_words": [], "stop_token_ids": [], "allowed_token_ids": null,
        "guided_grammar": "", "guided_json_object": false, "structured_outputs": {},
        "guided_decoding_backend": "xgrammar", "skip_special_tokens": true, "model": 5,
    });
    Route::assert_all_give(&server, COUNTING, &asks_nothing, COUNTED);
}

#[test]
fn a_stop_may_name_a_control_token_and_a_request_may_see_those() {
    let server = Copier::new().serve(&["-n", "6"]);
    let script =
        json!({"grammar": format!(r#"root ::= "a" <[{IM_START}]> "b" <[{IM_START}]> "c""#)});
    let script = merged(&script, &json!({"max_tokens": 9}));
    for (fields, expected) in [
        (json!({}), "abc"),
        (json!({"stop": ["<|im_start|>"]}), "a"),
        (json!({"stop": ["<|im_start|>c"]}), "ab"),
        (json!({"stop": ["<|im_start|>d", "im"]}), "abc"),
        (json!({"stop": ["<|im_start|>d", "bc"]}), "a"),
        (json!({"stop": ["<|im_start|>d", "ab"], "no_stop_trim": true}), "ab"),
        (json!({"stop_token_ids": [IM_START]}), "a"),
        (json!({"skip_special_tokens": false}), "a<|im_start|>b<|im_start|>c"),
    ] {
        Route::assert_all_give(&server, COUNTING, &merged(&script, &fields), expected);
    }
    let ending = |fields: Value| {
        let result = complete(&server, &fields);
        json!([result["stop_type"], result["stopping_word"], result["tokens_predicted"]])
    };
    assert_eq!(ending(json!({"stop_token_ids": [id(" four")]})), json!(["word", " four", 3]));
    let ends = json!({"stop_token_ids": [IM_END], "logit_bias": [[IM_END, 100]]});
    assert_eq!(ending(ends), json!(["eos", "", 1]));
}

#[test]
fn stops_spare_reasoning_and_calls() {
    let copier = Copier::new();
    let server = copier.serve(&["--chat-template", MAY_THINK, "-n", "60"]);
    let body = json!({
        "messages": [{"role": "user", "content": "go"}], "max_tokens": 60, "stop_sequences": [";"],
        "grammar": r#"root ::= "<think>a; b</think>Nile" ("; more")?"#, "logit_bias": {";": 100},
    });
    let answer = server.post("/v1/messages", &body).json();
    let [thought, said] = [0, 1].map(|index| &answer["content"][index]);
    assert_eq!(
        [&thought["thinking"], &said["text"], &answer["stop_sequence"]],
        ["a; b", "Nile", ";"]
    );

    let server = copier.serve(&["--chat-template", THINKING, "-n", "60"]);
    let fields = json!({
        "reasoning_budget_tokens": 0, "reasoning_budget_message": "a;\nb", "stop": [";", "\n"],
        "guided_choice": ["Nile; more"],
    });
    let answer = reply(&server, &Route(CHAT).body("go", &fields));
    assert_eq!([&answer["reasoning"], &answer["content"]], ["a;\nb", "Nile"]);

    let server = copier.serve(&["--chat-template", TAGGED, "-n", "200"]);
    let parameters = json!({"properties": {"a": {"const": "a; b"}}, "required": ["a"]});
    let fields = json!({
        "tools": [{"type": "function", "function": {"name": "run", "parameters": parameters}}],
        "tool_choice": "required", "parallel_tool_calls": false, "stop": [";", "\"", "\n", " "],
    });
    let answer = reply(&server, &Route(CHAT).body("go", &fields));
    let arguments = answer["calls"][0][1].as_str().unwrap().parse::<Value>().unwrap();
    assert_eq!((arguments, &answer["finish"]), (json!({"a": "a; b"}), &json!("tool_calls")));
}

#[test]
fn a_prompt_is_cut_or_left_without_its_bos_on_request() {
    let mut gguf = TinyModel::induction().gguf(Encoding::F32);
    gguf.set("tokenizer.ggml.add_bos_token", GgufValue::Bool(true));
    let model = gguf.temp();
    let server = Server::start(penstock(&["serve", "-m", text(&model), "-c", "256", "-np", "1"]));
    let read = |fields: Value| {
        complete(&server, &merged(&json!({"n_predict": 1}), &fields))["prompt"].take()
    };
    assert_eq!(read(json!({"truncate_prompt_tokens": 99})), format!("<|im_start|>{COUNTING}"));
    assert_eq!(read(json!({"add_special_tokens": false})), COUNTING);
    assert_eq!(read(json!({"truncate_prompt_tokens": 2})), " six one");
    let right = json!({"truncate_prompt_tokens": 2, "truncation_side": "right"});
    assert_eq!(read(right), "<|im_start|> one");
    let echoed = json!({"truncate_prompt_tokens": 2, "echo": true, "max_tokens": 0});
    assert_eq!(Route(TEXT).text(&server, COUNTING, &echoed), " six one");

    let long = " one".repeat(300);
    for route in [Route(TEXT), Route(CHAT)] {
        let post = |fields| server.post(route.0, &route.body(&long, &fields));
        let fitted = post(json!({"truncate_prompt_tokens": -1, "max_tokens": 6})).json();
        assert_eq!(fitted["usage"]["prompt_tokens"], 250);
        let overflow = post(json!({"truncate_prompt_tokens": 260})).text;
        assert_mentions(&overflow, "prompt is too long: 260 tokens > 256 maximum");
        assert_mentions(&overflow, "(260 tokens) exceeds the available context size (256 tokens)");
    }
}

#[test]
fn a_salt_keeps_its_cache_apart_even_through_a_saved_slot() {
    let (copier, folder) = (Copier::new(), TempDir::new().unwrap());
    let serve = || copier.serve(&["-n", "2", "-np", "1", "--slot-save-path", text(&folder)]);
    let cached = |server: &Server, salt: Option<&str>| {
        let result = complete(server, &json!({"cache_salt": salt}));
        assert_eq!(result["content"], " two three");
        result["timings"]["cache_n"].clone()
    };
    let (first, second, file) = (serve(), serve(), json!({"filename": "a.bin"}));
    let salts = [Some("a"), Some("b"), Some("b"), Some("a")];
    assert_eq!(salts.map(|salt| cached(&first, salt)), [0, 0, 6, 6]);
    first.post("/slots/0?action=save", &file).json();
    assert_eq!([None, None].map(|salt| cached(&first, salt)), [0, 6]);

    second.post("/slots/0?action=restore", &file).json();
    assert_eq!([None, Some("b"), Some("a")].map(|salt| cached(&second, salt)), [0, 0, 6]);
}

#[test]
fn choices_beyond_the_slots_wait_their_turn_and_get_the_same_tokens() {
    let model = TinyModel::random(1).temp_gguf(Encoding::F32);
    let server = Server::start(penstock(&["serve", "-m", text(&model), "-np", "2", "-n", "6"]));
    let texts = |fields: Value| {
        let body = merged(&json!({"prompt": "a", "temperature": 2}), &fields);
        each(&server.post(TEXT, &body).json()["choices"], "/text")
    };
    let alone: Value = (5..14).map(|seed| texts(json!({"seed": seed}))[0].take()).collect();
    assert_ne!(alone[0], alone[1]);
    assert_eq!(texts(json!({"seed": 5, "n": 9})), alone);
    let chat = server.post(CHAT, &Route(CHAT).body("a", &json!({"n": 5}))).json();
    assert_eq!(each(&chat["choices"], "/index"), json!([0, 1, 2, 3, 4]));
}

#[test]
fn no_alternatives_still_gives_the_drawn_tokens_log_probability() {
    let server = Copier::new().serve(&["-n", "1"]);
    let ask = |route: Route, fields: Value| server.post(route.0, &route.body(COUNTING, &fields));
    let listed = |route, fields| ask(route, fields).json()["choices"][0]["logprobs"].take();
    let expected = &complete(&server, &json!({"n_probs": 1}))["completion_probabilities"][0];
    let text = listed(Route(TEXT), json!({"logprobs": 0}));
    assert_eq!(
        [&text["tokens"][0], &text["token_logprobs"][0]],
        [&json!(" two"), &expected["logprob"]]
    );
    let chat = &listed(Route(CHAT), json!({"logprobs": true, "top_logprobs": 0}))["content"][0];
    assert_eq!([&chat["logprob"], &chat["top_logprobs"]], [&expected["logprob"], &json!([])]);
    assert_mentions(&ask(Route(TEXT), json!({"logprobs": -1})).refusal(), "logprobs");
}
