//! The shapes here are those that llama-server b10621 gives for the same requests.

use penstock_policy::Parameter;
use penstock_testkit::vocabulary::id;
use serde_json::{Value, json};

use crate::support::replies::each;
use crate::support::{COUNTING, Copier, keys, merged};

const RESULT: &str = "index content tokens id_slot stop model tokens_predicted tokens_evaluated \
    generation_settings prompt has_new_line truncated stop_type stopping_word tokens_cached timings";
const ECHO: &str = "seed temperature dynatemp_range dynatemp_exponent top_k top_p min_p \
    top_n_sigma xtc_probability xtc_threshold typical_p repeat_last_n repeat_penalty \
    presence_penalty frequency_penalty dry_multiplier dry_base dry_allowed_length \
    dry_penalty_last_n dry_sequence_breakers mirostat mirostat_tau mirostat_eta adaptive_target \
    adaptive_decay stop max_tokens n_predict n_keep n_discard ignore_eos stream logit_bias n_probs \
    min_keep grammar grammar_lazy grammar_triggers preserved_tokens chat_format reasoning_format \
    reasoning_in_content generation_prompt samplers speculative.types timings_per_token \
    post_sampling_probs backend_sampling lora";

fn counting(fields: &Value) -> Value {
    merged(&json!({"prompt": COUNTING, "n_predict": 2}), fields)
}

#[test]
fn a_native_result_has_llama_servers_shape() {
    let server = Copier::new().serve(&["-a", "mill,copier"]);
    let result = server.post("/completion", &counting(&json!({"return_tokens": true}))).json();
    assert_eq!(keys(&result), RESULT);
    let expected = json!({
        "content": " two three", "tokens": [id(" two"), id(" three")], "stop": true,
        "model": "copier", "tokens_predicted": 2, "tokens_evaluated": 7, "prompt": COUNTING,
        "truncated": false, "stop_type": "limit", "stopping_word": "", "tokens_cached": 8,
    });
    assert_eq!(merged(&result, &expected), result);
    assert_eq!(
        keys(&result["timings"]),
        "cache_n prompt_n prompt_ms prompt_per_token_ms prompt_per_second predicted_n \
         predicted_ms predicted_per_token_ms predicted_per_second"
    );
    // A sampler parameter that llama-server lacks is echoed among them.
    let mut echo = result["generation_settings"].as_object().unwrap().clone();
    echo.retain(|key, _| ECHO.split(' ').any(|it| it == key) || Parameter::by_field(key).is_none());
    assert_eq!(keys(&echo.into()), ECHO);
    assert_eq!(server.post("/completion", &counting(&json!({}))).json()["tokens"], json!([]));
}

#[test]
fn a_native_stream_has_a_frame_for_each_token_and_then_the_result() {
    let server = Copier::new().serve(&[]);
    let reply = server.stream("/completion", &counting(&json!({"return_tokens": true})));
    assert_eq!(reply.headers["x-accel-buffering"], "no");
    let [_, second, last] = &reply.frames()[..] else { panic!("{}", reply.text) };
    let expected = json!({
        "index": 0, "content": " three", "tokens": [id(" three")], "stop": false, "id_slot": -1,
        "tokens_predicted": 2, "tokens_evaluated": 7,
    });
    assert_eq!(*second, expected);
    assert_eq!(keys(last), RESULT);
    assert_eq!((&last["content"], &last["tokens"]), (&json!(""), &json!([])));

    let timed = server.stream("/completion", &counting(&json!({"timings_per_token": true})));
    assert_eq!(each(&timed.frames().into(), "/timings/predicted_n"), json!([1, 2, 2]));
}

#[test]
fn a_prompt_may_be_ids_or_a_mix() {
    let server = Copier::new().serve(&[]);
    let (red, blue) = (id(" red"), id(" blue"));
    for prompt in [json!([red, id(" green"), blue, red]), json!([" red green", blue, " red"])] {
        let result = server.post("/completion", &counting(&json!({"prompt": prompt}))).json();
        assert_eq!(result["prompt"], " red green blue red");
        assert_eq!(result["content"], " green blue");
    }
}

#[test]
fn choices_are_indexed_prompt_by_prompt_and_count_their_seeds_up() {
    let server = Copier::new().serve(&["--temp", "2", "-n", "8"]);
    let prompts = [COUNTING, " red green"];
    let alone = |(prompt, seed)| {
        let body = json!({"prompt": prompts[prompt as usize], "seed": seed});
        server.post("/completion", &body).json()["content"].clone()
    };
    let expected = [(0_u8, 5), (0, 6), (1, 5), (1, 6)].map(alone);
    assert_ne!(expected[0], expected[1]);

    let body = json!({"prompt": prompts, "n": 2, "seed": 5});
    assert_eq!(each(&server.post("/completion", &body).json(), "/content"), json!(expected));
    let openai = server.post("/v1/completions", &body).json();
    assert_eq!(each(&openai["choices"], "/text"), json!(expected));
    assert_eq!(each(&openai["choices"], "/index"), json!([0, 1, 2, 3]));
    assert_eq!(openai["usage"]["prompt_tokens"], 7 + 2);
    assert_eq!(openai["usage"]["completion_tokens"], 4 * 8);

    let mut streamed = [const { String::new() }; 4];
    for frame in server.stream("/v1/completions", &body).frames() {
        let choice = &frame["choices"][0];
        streamed[choice["index"].as_u64().unwrap() as usize] += choice["text"].as_str().unwrap();
    }
    assert_eq!(json!(streamed), json!(expected));
}

#[test]
fn probabilities_are_raw_unless_asked_for_after_sampling() {
    let server = Copier::new().serve(&[]);
    let body = counting(&json!({"n_probs": 2, "logit_bias": [[id(" one"), 9]]}));
    let entries = server.post("/completion", &body).json()["completion_probabilities"].clone();
    assert_eq!(keys(&entries[0]), "id token bytes logprob top_logprobs");
    assert_eq!(each(&entries[0]["top_logprobs"], "/token"), json!([" two", " one"]));
    assert_eq!((&entries[0]["token"], &entries[0]["bytes"]), (&json!(" one"), &json!(b" one")));
    assert_eq!(entries[0]["logprob"], entries[0]["top_logprobs"][1]["logprob"]);

    let frames = server.stream("/completion", &body).frames();
    assert_eq!(each(&frames[..2].into(), "/completion_probabilities/0"), entries);
    let openai = server.post("/v1/completions", &body).json();
    assert_eq!(openai["choices"][0]["logprobs"]["content"], entries);

    let after = merged(&body, &json!({"post_sampling_probs": true}));
    let only = json!({"id": id(" one"), "token": " one", "bytes": b" one", "prob": 1.0});
    assert_eq!(
        server.post("/completion", &after).json()["completion_probabilities"][0],
        merged(&only, &json!({"top_probs": [only]}))
    );
}

#[test]
fn a_stop_strings_tokens_have_no_probability_entries() {
    let body = counting(&json!({"n_probs": 1, "n_predict": 6, "stop": " four five"}));
    let result = Copier::new().serve(&[]).post("/completion", &body).json();
    assert_eq!(each(&result["completion_probabilities"], "/token"), json!([" two", " three"]));
}

#[test]
fn response_fields_keeps_only_the_listed_paths() {
    let body = counting(&json!({"response_fields": ["content", "timings/predicted_n", "no/such"]}));
    assert_eq!(
        Copier::new().serve(&[]).post("/completion", &body).json(),
        json!({"content": " two three", "timings/predicted_n": 2})
    );
}

#[test]
fn a_repeated_prompt_comes_from_the_cache_unless_that_is_off() {
    let copier = Copier::new();
    for (flags, fields, reused) in [
        (&[][..], json!({}), true),
        (&[], json!({"cache_prompt": false}), false),
        (&["--no-cache-prompt"], json!({}), false),
        (&["--no-cache-prompt"], json!({"cache_prompt": true}), true),
    ] {
        let server = copier.serve(flags);
        let body = merged(&json!({"prompt": COUNTING.repeat(10), "n_predict": 1}), &fields);
        assert_eq!(server.post("/v1/completions", &body).json()["timings"]["cache_n"], 0);
        let again = server.post("/v1/completions", &body).json();
        let cached = again["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap();
        assert_eq!(cached > 0, reused, "{flags:?} {fields}");
        assert_eq!(again["timings"]["prompt_n"], 70 - cached);
    }
}

#[test]
fn an_openai_completion_has_llama_servers_shape() {
    let server = Copier::new().serve(&[]);
    let envelope = "choices created model system_fingerprint object usage id timings";
    let choice = |text, reason| json!([{"text": text, "index": 0, "logprobs": null, "finish_reason": reason}]);
    let whole = server.post("/v1/completions", &counting(&json!({}))).json();
    assert_eq!((keys(&whole).as_str(), &whole["object"]), (envelope, &json!("text_completion")));
    assert_eq!(whole["choices"], choice(" two three", Some("length")));
    assert_eq!(whole["id"].as_str().unwrap().strip_prefix("chatcmpl-").unwrap().len(), 32);
    assert_eq!(whole["usage"]["total_tokens"], 9);

    let chunks = server.stream("/v1/completions", &counting(&json!({}))).frames();
    assert_eq!(keys(&chunks[0]), "choices created model system_fingerprint object id");
    assert_eq!(keys(&chunks[2]), envelope);
    assert_eq!(
        each(&chunks.into(), "/choices"),
        json!([choice(" two", None), choice(" three", None), choice("", Some("length"))])
    );

    let verbose = server.post("/v1/completions", &counting(&json!({"verbose": true}))).json();
    assert_eq!(keys(&verbose["__verbose"]), RESULT);
}
