//! SmolVLM-256M-Instruct reads a word and names a shape. A tile takes seconds to encode, so each
//! picture goes to one server many times.

use std::path::Path;
use std::process::Command;

use penstock_testkit::{SMOLVLM_URI, pictures};
use serde_json::{Value, json};

use crate::support::{Server, assert_mentions, merged, output, penstock, text};

/// What transformers answered in float32, with its five likeliest tokens at each step.
const RECORDED: &str = include_str!("../data/smolvlm.jsonl");
const ONE_TILE: [&str; 2] = ["--image-max-tokens", "64"];
/// For a log-probability. The tower multiplies in 16 bits.
const TOLERANCE: f64 = 0.02;

#[test]
fn from_its_folder_it_answers_through_each_api_as_transformers_does() {
    let server = serve(&folder(), &ONE_TILE);
    for case in cases("one") {
        answers_through_each_api(&server, &case);
        assert!(distance(&server, &case) < TOLERANCE);
    }
    assert_eq!(server.metric("penstock_pictures_encoded_total"), 2.0);
}

#[test]
#[ignore = "takes a minute; run `make test-smolvlm`"]
fn with_all_its_tiles_it_answers_as_transformers_does() {
    let (server, [word, _]) = (serve(&folder(), &[]), cases("default"));
    answers_through_each_api(&server, &word);
    assert!(distance(&server, &word) < TOLERANCE);
}

#[test]
#[ignore = "needs llama.cpp's converter; run `make test-smolvlm`"]
fn from_the_converters_files_it_answers_through_each_api_as_transformers_does() {
    let (folder, out) = (folder(), tempfile::tempdir().unwrap());
    let serve = |kind, flags: &[&str]| {
        let [model, projector] = converted(&folder, out.path(), kind);
        serve(&model, &[&["--mmproj", &projector], flags].concat())
    };
    let (halved, in_8_bits) = (serve("f16", &ONE_TILE), serve("q8_0", &ONE_TILE));
    for case in cases("one") {
        answers_through_each_api(&halved, &case);
        answers_through_each_api(&in_8_bits, &case);
        assert!(distance(&halved, &case) < TOLERANCE);
    }
    let [_, shape] = cases("default");
    assert!(distance(&serve("f16", &[]), &shape) < TOLERANCE);
}

fn folder() -> String {
    let mut pull = penstock(&["pull", SMOLVLM_URI]);
    pull.envs(std::env::vars_os());
    output(pull, "").trim_end().into()
}

/// The model's file and the projector's, which are made once.
fn converted(folder: &str, out: &Path, kind: &str) -> [String; 2] {
    let checkout = std::env::var("LLAMA_CPP").expect("LLAMA_CPP names llama.cpp's checkout");
    [("", None), ("mmproj-", Some("--mmproj"))].map(|(prefix, flag)| {
        let file = out.join(format!("{prefix}{kind}.gguf"));
        if !file.exists() {
            let mut python = Command::new(std::env::var("PYTHON").unwrap_or("python3".into()));
            python.arg(Path::new(&checkout).join("convert_hf_to_gguf.py"));
            python.args([folder, "--outtype", kind, "--outfile", text(&file)]).args(flag);
            output(python, "");
        }
        text(&file).into()
    })
}

fn serve(model: &str, flags: &[&str]) -> Server {
    let mut serve = penstock(&["serve", "-m", model, "-c", "2048", "-np", "1", "--metrics"]);
    serve.args(["-ctk", "f32", "-ctv", "f32", "--temp", "0"]).args(flags);
    Server::start(serve)
}

/// The word's, and the shape's.
fn cases(tiles: &str) -> [Value; 2] {
    let all = RECORDED.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|case| case["tiles"] == tiles).collect::<Vec<_>>().try_into().unwrap()
}

fn drawing(case: &Value) -> Vec<u8> {
    pictures::named(case["drawing"].as_str().unwrap()).unwrap()
}

fn chat(case: &Value) -> Value {
    let content = json!([
        {"type": "image_url", "image_url": {"url": pictures::data_url(&drawing(case))}},
        {"type": "text", "text": case["question"]},
    ]);
    json!({"messages": [{"role": "user", "content": content}], "max_tokens": case["max_tokens"]})
}

fn answers_through_each_api(server: &Server, case: &Value) {
    let (file, question, most) = (drawing(case), &case["question"], &case["max_tokens"]);
    let responses = json!({"max_output_tokens": most, "input": [{"role": "user", "content": [
        {"type": "input_image", "image_url": pictures::data_url(&file)},
        {"type": "input_text", "text": question},
    ]}]});
    let source =
        json!({"type": "base64", "media_type": "image/png", "data": pictures::base64(&file)});
    let messages = json!({"max_tokens": most, "messages": [{"role": "user", "content": [
        {"type": "image", "source": source},
        {"type": "text", "text": question},
    ]}]});
    let answers = [
        ("/v1/chat/completions", chat(case), "/choices/0/message/content"),
        ("/v1/responses", responses, "/output/0/content/0/text"),
        ("/v1/messages", messages, "/content/0/text"),
    ]
    .map(|(path, body, pointer)| {
        let answer = server.post(path, &body).json();
        answer.pointer(pointer).and_then(Value::as_str).expect(path).to_lowercase()
    });
    for word in case["drawing"].as_str().unwrap().split('-') {
        assert_mentions(&answers[0], &word.to_lowercase());
    }
    assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
}

/// The largest difference from a recorded log-probability, once the prompt's length and the answer
/// are seen to be transformers'.
fn distance(server: &Server, case: &Value) -> f64 {
    let body = merged(&chat(case), &json!({"logprobs": true, "top_logprobs": 10}));
    let answer = server.post("/v1/chat/completions", &body).json();
    assert_eq!(answer["usage"]["prompt_tokens"], case["prompt_tokens"]);
    let (choice, trimmed) =
        (&answer["choices"][0], |it: &Value| it.as_str().unwrap().trim().to_owned());
    assert_eq!(trimmed(&choice["message"]["content"]), trimmed(&case["answer"]));
    let wanted: Vec<Vec<(u32, f64)>> = serde_json::from_value(case["likeliest"].clone()).unwrap();
    let steps = choice["logprobs"]["content"].as_array().unwrap();
    assert_eq!(steps.len(), wanted.len());
    let mut largest = 0.0f64;
    for (step, wanted) in steps.iter().zip(wanted) {
        for (id, logprob) in wanted {
            let found = step["top_logprobs"].as_array().unwrap().iter().find(|it| it["id"] == id);
            largest = largest.max((found.unwrap()["logprob"].as_f64().unwrap() - logprob).abs());
        }
    }
    println!("{}, {} tiles: {largest:.5} from transformers", case["drawing"], case["tiles"]);
    largest
}
