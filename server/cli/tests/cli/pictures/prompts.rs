//! Where a picture's tokens stand in a prompt.

use penstock_testkit::pictures::base64;
use penstock_testkit::{Encoding, TinyVision, VisionRecording};
use serde_json::{Value, json};

use super::{
    Api, CHECKED, ENCODED, PICTURE_TOKENS, command, model, numbers, refusal, serve, square,
};
use crate::support::{Server, assert_mentions, merged, text};

fn prompt(text: &str, files: &[Vec<u8>]) -> Value {
    let data: Vec<_> = files.iter().map(|file| base64(file)).collect();
    json!({"prompt_string": text, "multimodal_data": data})
}

/// The prompt's tokens, and the answer with its log-probabilities.
#[track_caller]
fn complete(server: &Server, prompt: &Value, fields: &Value) -> (Vec<u32>, Value) {
    let body = json!({"prompt": prompt, "return_token_ids": true, "logprobs": 1});
    let mut choice =
        server.post("/v1/completions", &merged(&body, fields)).json()["choices"][0].take();
    (serde_json::from_value(choice["prompt_token_ids"].take()).unwrap(), choice)
}

#[test]
fn a_prompts_tokens_are_those_of_transformers_processor() {
    for name in ["idefics3", "qwen-3.5", "gemma-4-e2b"] {
        let recording = VisionRecording::named(name);
        let folder = recording.folder().temp();
        let mut command = command(&folder, &[]);
        command.env("LLAMA_MEDIA_MARKER", &recording.spelling);
        let fields = json!({"max_tokens": 1, "add_special_tokens": false});
        let server = Server::start(command);
        for recorded in &recording.prompts {
            let prompt = prompt(&recorded.text, &recorded.files());
            assert_eq!(complete(&server, &prompt, &fields).0, recorded.tokens(), "{name}");
        }
    }
}

#[test]
fn a_rendered_conversation_runs_on_the_completion_routes_as_it_does_in_chat() {
    let model = model();
    let mut command = command(&model, &[]);
    command.env("LLAMA_MEDIA_MARKER", "<here>");
    let server = Server::start(command);
    assert_eq!(server.get("/props").json()["media_marker"], "<here>");
    let (files, said) = ([square(1), square(2)], json!({"type": "text", "text": " one <image>"}));
    let body = Api::Chat.user(&[Api::Chat.picture(&files[0]), said, Api::Chat.picture(&files[1])]);
    let rendered = server.post("/apply-template", &body).json()["prompt"].take();
    assert_mentions(rendered.as_str().unwrap(), "user\n<here> one <image><here><|im_end|>");

    let prompt = prompt(rendered.as_str().unwrap(), &files);
    let (tokens, choice) = complete(&server, &prompt, &json!({}));
    assert_eq!(server.post("/tokenize", &body).json()["tokens"], json!(tokens));
    assert_eq!(choice["logprobs"]["content"][0]["logprob"], numbers(&server, &body)[0]["logprob"]);
    let native = server.post("/completion", &json!({"prompt": prompt})).json();
    assert_eq!(native["content"], choice["text"]);
    // The same ids, typed, are no picture.
    assert_ne!(complete(&server, &json!(tokens), &json!({})).1["logprobs"], choice["logprobs"]);

    let (_, echoed) = complete(&server, &prompt, &json!({"echo": true, "max_tokens": 0}));
    assert_eq!(echoed["logprobs"]["tokens"].as_array().unwrap().len(), tokens.len());
    assert_eq!(echoed["text"].as_str().unwrap().matches("<image>").count(), 41);
}

#[test]
fn truncation_never_cuts_inside_a_picture() {
    let server = serve(&["-c", "256"]);
    let files = [square(1), square(2)];
    let whole = prompt(" one<__media__> two<__media__> three", &files);
    for (side, most, text, kept) in [
        ("left", 68, "<__media__> two<__media__> three", &files[..]),
        ("left", 67, " two<__media__> three", &files[1..]),
        ("right", 67, " one<__media__> two", &files[..1]),
        ("right", 33, " one", &[]),
    ] {
        let fields = json!({"truncate_prompt_tokens": most, "truncation_side": side});
        let expected = complete(&server, &prompt(text, kept), &json!({}));
        assert_eq!(complete(&server, &whole, &fields), expected, "{side} {most}");
    }

    let api = Api::Responses;
    let turn = |seed| {
        let asked = json!({"role": "user", "content": [api.picture(&square(seed))]});
        [asked, json!({"role": "assistant", "content": " one"})]
    };
    let mut input: Vec<_> = (10..20).flat_map(turn).collect();
    input.pop();
    let before = server.metric(ENCODED);
    let answer = api.ask(&server, &json!({"input": input, "truncation": "auto"}));
    let kept = (server.metric(ENCODED) - before) as usize;
    assert!(answer.1 > 256 - 3 * PICTURE_TOKENS && kept < 10, "{answer:?}");
    assert_eq!(api.ask(&server, &json!({"input": input[20 - 2 * kept..]})), answer);
}

#[test]
fn a_tool_loop_loses_its_oldest_screenshots_and_is_counted_as_it_runs() {
    let (server, api) = (serve(&["-c", "512"]), Api::Responses);
    let step =
        |seed| api.result(&[api.picture(&square(seed))])["input"].as_array().unwrap().clone();
    let question = [json!({"role": "user", "content": [api.picture(&square(0))]})];
    let steps: Vec<_> = (1..=12).flat_map(|seed| step(seed).split_off(1)).collect();
    let input = |first: usize| json!({"input": ([&question, &steps[first..]].concat())});
    assert_mentions(&server.post(api.path(), &input(0)).text, "context_length_exceeded");

    let body = merged(&input(0), &json!({"truncation": "auto"}));
    let answer = api.ask(&server, &body);
    let kept = server.metric(CHECKED) as usize - 1;
    assert!((1..12).contains(&kept), "{kept}");
    assert_eq!(api.ask(&server, &input(24 - 2 * kept)), answer);
    assert_eq!(server.post("/v1/responses/input_tokens", &body).json()["input_tokens"], answer.1);
}

#[test]
fn a_prompt_that_truncation_leaves_empty_is_refused() {
    let body = json!({"prompt": prompt("<__media__>", &[square(1)]), "truncate_prompt_tokens": 8});
    assert_mentions(&refusal(&serve(&[]).post("/v1/completions", &body)), "has no tokens");
}

#[test]
fn infill_refuses_a_picture_though_its_model_takes_them() {
    let marks = [("pre", 3), ("suf", 4), ("mid", 5)]
        .map(|(role, id)| format!("tokenizer.ggml.fim_{role}_token_id=int:{id}"));
    let model = TinyVision::random(1).temp_gguf(Encoding::F32);
    let (projector, marks) = (model.projector(), marks.join(","));
    let server =
        Server::start(command(&model, &["--mmproj", text(&projector), "--override-kv", &marks]));
    let body = json!({"input_prefix": " one", "input_suffix": " two", "n_predict": 1});
    server.post("/infill", &body).json();
    for field in ["input_prefix", "input_suffix"] {
        let with = merged(&body, &json!({field: prompt("<__media__>", &[square(1)])}));
        let refused = refusal(&server.post("/infill", &with));
        assert_mentions(&refused, &format!("'{field}': multimodal_data is not implemented here"));
    }
}

#[test]
fn a_picture_can_be_embedded_and_not_tokenized_as_text() {
    let server = serve(&["--embeddings", "--pooling", "last"]);
    let embed = |text, files: &[Vec<u8>], fields: Value| {
        let body = merged(&json!({"input": prompt(text, files)}), &fields);
        let mut reply = server.post("/v1/embeddings", &body).json();
        (reply["data"][0]["embedding"].take(), reply["usage"]["prompt_tokens"].as_u64().unwrap())
    };
    let first = embed("<__media__> one", &[square(1)], json!({}));
    assert_eq!(first.1, PICTURE_TOKENS + 1);
    assert_ne!(embed("<__media__> one", &[square(2)], json!({})), first);
    let limit = json!({"truncate_prompt_tokens": 40, "truncation_side": "right"});
    assert_eq!(embed("<__media__> one<__media__>", &[square(1), square(2)], limit), first);

    let content = prompt("<__media__>", &[square(1)]);
    let refused = refusal(&server.post("/tokenize", &json!({"content": content})));
    assert_mentions(&refused, "multimodal_data");
}

#[test]
fn the_prompt_log_and_the_slots_show_marks_and_no_file() {
    let (folder, model, file) = (tempfile::tempdir().unwrap(), model(), square(1));
    let server = Server::start(command(&model, &["--log-prompts-dir", text(&folder), "--verbose"]));
    let reply = server.post(Api::Chat.path(), &Api::Chat.about(std::slice::from_ref(&file))).text;
    let logged = std::fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let logged = std::fs::read_to_string(logged).unwrap();
    assert_eq!(logged.matches("<image>").count(), 5 * TinyVision::TILE_EMBEDDINGS);
    for shown in [reply, logged, server.get("/slots").text, server.log()] {
        assert!(!shown.contains(&base64(&file)[..24]) && !shown.contains("PNG"), "{shown}");
    }
}
