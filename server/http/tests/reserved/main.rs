//! Whatever a request asks, what it allocates stays within what it has reserved.
//!
//! Requests are built from the schemas that the server publishes, so every field takes its turn at a
//! large size, beside others that are drawn at random. `SEED=7` draws other ones.

mod counting;
mod pictures;
mod values;

use std::io::{Read, Write};
use std::net::TcpStream;

use fastrand::Rng;
use penstock_engine::{Engine, EngineConfig, Normalization, Pooling};
use penstock_http::{
    AccessConfig, EmbeddingConfig, MediaConfig, NetworkConfig, Server, Service, ServiceConfig,
};
use penstock_model::{ChatTemplate, Model};
use penstock_testkit::{Encoding, Gguf, GgufValue, Shape, TinyModel, TinyVision, vocabulary};
use penstock_wire::routes::{Operation, ROUTES};
use penstock_wire::{Object, body_schema, schemas};
use serde_json::{Value, json};

use self::counting::{Counting, Peaks};
use self::values::Values;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// For what belongs to the server and not to a request: a step's buffers, and the KV cache's books.
const SLACK_BYTES: isize = 512 << 10;
const LARGE_BYTES: usize = 200_000;

/// The prompt stays short unless a request asks for all of it, so that most requests are answered.
fn template(call: &str) -> String {
    [
        "{# <think> #}{% set all %}{{ tools | tojson }}{% for m in messages %}{{ m.content }}",
        "{% for c in m.tool_calls or [] %}{% set f = c.function %}",
        call,
        "{% endfor %}{% endfor %}{% endset %}",
        "{{ all if 'penstock' in all or reasoning_effort else all[:60] }}",
    ]
    .concat()
}

fn serve(runtime: &tokio::runtime::Runtime, gguf: &Gguf, pooling: Pooling, call: &str) -> String {
    let model = Model::open(gguf.temp().path()).unwrap();
    let template = ChatTemplate::new(&template(call), &model.tokenizer()).unwrap();
    serve_model(runtime, &model, template, pooling, MediaConfig::default())
}

fn serve_model(
    runtime: &tokio::runtime::Runtime,
    model: &Model,
    template: ChatTemplate,
    pooling: Pooling,
    media: MediaConfig,
) -> String {
    let engine =
        Engine::start(model, EngineConfig { threads: 1.try_into().ok(), ..<_>::default() });
    let mut config = ServiceConfig::new("tiny".into(), <_>::default());
    config.embeddings = Some(EmbeddingConfig { pooling, normalization: Normalization::Norm(2) });
    (config.max_tokens, config.media) = (Some(8), media);
    let access = AccessConfig { budget: counting::budget().clone(), ..<_>::default() };
    let server = runtime
        .block_on(Server::bind(NetworkConfig { port: 0, ..<_>::default() }, access))
        .unwrap();
    server.opener()(Service::new(model, template, engine.unwrap(), config).unwrap()).unwrap();
    let address = server.url().unwrap().replace("http://", "");
    runtime.spawn(server.run(std::future::pending()));
    address
}

/// The start of the reply, once all of it has been read and the request has let go of everything.
fn post(address: &str, path: &str, body: &Value) -> String {
    let (mut socket, body) = (TcpStream::connect(address).unwrap(), body.to_string());
    let request = format!("POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    socket.write_all(request.as_bytes()).unwrap();
    let mut start = Vec::new();
    (&socket).take(600).read_to_end(&mut start).unwrap();
    std::io::copy(&mut socket, &mut std::io::sink()).unwrap();
    drop(socket);
    let start = String::from_utf8_lossy(&start).into_owned();
    if let Some((_, rest)) = start.split_once(r#""id":"resp_"#) {
        let (mut socket, key) = (TcpStream::connect(address).unwrap(), rest.split('"').next());
        write!(socket, "DELETE /v1/responses/resp_{} HTTP/1.0\r\n\r\n", key.unwrap()).unwrap();
        std::io::copy(&mut socket, &mut std::io::sink()).unwrap();
    }
    let is_given_back = (0..60_000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(2));
        counting::budget().reserved() == 0
    });
    assert!(is_given_back, "{path} still holds {} bytes", counting::budget().reserved());
    start
}

/// A small request that is valid.
fn smallest(schema: &str) -> Value {
    match schema {
        "Chat" | "Messages" => {
            json!({"messages": [{"role": "user", "content": "a"}], "max_tokens": 8})
        }
        "Completion" => json!({"prompt": "a"}),
        "Infill" => json!({"input_prefix": "a", "input_suffix": "a"}),
        "Responses" | "Embeddings" => json!({"input": "a"}),
        "Rerank" => json!({"query": "a", "documents": ["a"]}),
        "Control" => json!({"id": "a", "action": "reasoning_end"}),
        _ => json!({}),
    }
}

fn fields(all: &Object, schema: &Value) -> Object {
    if let Some(name) = schema["$ref"].as_str() {
        return fields(all, &all[name.rsplit('/').next().unwrap()]);
    }
    let parts =
        schema["allOf"].as_array().into_iter().flatten().rev().flat_map(|part| fields(all, part));
    parts.chain(schema["properties"].as_object().cloned().unwrap_or_default()).collect()
}

fn can_be_large(schema: &Value) -> bool {
    schema["enum"].is_null()
        && schema["description"] != "Has no effect."
        && !["boolean", "integer", "number"].iter().any(|it| schema["type"] == *it)
}

/// One request for each field that can be large. The fields that all generating routes share are
/// dealt among those routes.
fn requests(operation: Operation, values: &mut Values) -> Vec<(String, Value)> {
    let (all, name) = (schemas(), body_schema(operation).unwrap());
    let known = fields(&all, &all[name]);
    let own = all[name]["allOf"][0]["properties"].as_object().unwrap_or(&known).clone();
    let mut requests = Vec::new();
    for (field, schema) in known.iter().filter(|(_, schema)| can_be_large(schema)) {
        if !(own.contains_key(field) || operation == Operation::Completion || values.0.u8(..8) == 0)
        {
            continue;
        }
        let (mut body, mut named) = (smallest(name), vec![field.as_str()]);
        if name == "Completion" {
            body["prompt"] = vec!["a"; values.0.usize(1..=32)].into();
        }
        for (other, schema) in &known {
            let odds = if can_be_large(schema) { 24 } else { 8 };
            // These make the large paths run, so they come more often.
            let is_usual =
                ["stream", "verbose", "n_probs", "with_pieces", "return_text"].contains(&&**other);
            if values.0.u8(..if is_usual { 2 } else { odds }) == 0 {
                let bytes = if values.0.bool() { LARGE_BYTES / 8 } else { 40 };
                body[other] = values.of(other, schema, bytes);
                named.push(other);
            }
        }
        body[field] = values.of(field, schema, LARGE_BYTES);
        requests.push((named.join(" "), body));
        // These have many shapes, and company may get a request refused before they are used.
        let has_shapes = ["messages", "input", "tools"].contains(&&**field);
        for _ in 0..if has_shapes && own.contains_key("tool_choice") { 5 } else { 0 } {
            let mut body = smallest(name);
            body[field] = values.of(field, schema, LARGE_BYTES);
            requests.push((field.clone(), body));
        }
    }
    requests
}

/// The allocator counts for the whole process, so this is a part of the one test.
fn pictures_stay_within_what_they_reserved(runtime: &tokio::runtime::Runtime) {
    let (files, folder) =
        (TinyVision::random(1).temp_folder(Encoding::F32), tempfile::tempdir().unwrap());
    let (model, (media, url)) =
        (Model::open(files.path()).unwrap(), pictures::places(folder.path()));
    let address =
        serve_model(runtime, &model, model.chat_template().unwrap(), Pooling::Mean, media);
    let first = pictures::completion(&[&penstock_testkit::pictures::png(9, 9, 0)[..]; 4]);
    post(&address, "/completion", &json!({"prompt": first, "n": 4}));
    post(&address, "/embeddings", &json!({"input": first}));
    for (path, body, status) in pictures::requests(&url) {
        let (reply, Peaks { held, unreserved }) = counting::measure(|| post(&address, path, &body));
        let line = format!("{path}: held {held}, unreserved {unreserved}: {reply}");
        assert!(
            reply[9..12] == *status && held > SLACK_BYTES && unreserved <= SLACK_BYTES,
            "{line}"
        );
    }
}

#[test]
fn what_a_request_allocates_stays_within_what_it_reserved() {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let mut gguf =
        TinyModel::random_with(Shape { context: 512, ..Shape::default() }, 1).gguf(Encoding::F32);
    for (role, word) in [("pre", " red"), ("suf", " green"), ("mid", " blue")] {
        gguf.set(
            &format!("tokenizer.ggml.fim_{role}_token_id"),
            GgufValue::U32(vocabulary::id(word)),
        );
    }
    let as_json = r#"<tool_call>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}"#;
    let as_tags = "<tool_call><function={{ f.name }}><parameter=key>value</parameter></function>";
    let generators = [(Pooling::Mean, as_json), (Pooling::None, as_tags)];
    let generators = generators.map(|(pooling, call)| serve(&runtime, &gguf, pooling, call));
    let reranker = serve(&runtime, &Gguf::tiny_bert(), Pooling::Rank, as_json);
    counting::become_client();
    pictures_stay_within_what_they_reserved(&runtime);

    // What a server builds once, and its steps' buffers at their largest, belong to no request.
    for address in &generators {
        let long: Value = (40..48).map(|token| json!(vec![token; 500])).collect();
        post(
            address,
            "/completion",
            &json!({"prompt": long, "grammar": "root ::= .+", "dry_multiplier": 1}),
        );
        post(address, "/embeddings", &json!({"input": long}));
    }
    post(&reranker, "/rerank", &json!({"query": "a", "documents": vec!["a b c"; 512]}));

    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut values, mut faults) = (Values(Rng::with_seed(seed)), Vec::new());
    let (mut sent, mut answered, mut large) = (0, 0, 0);
    let takes_fields = |operation| {
        body_schema(operation).is_some_and(|name| !["Adapters", "SlotFile"].contains(&name))
            && !matches!(
                operation,
                Operation::CountMessages | Operation::CountResponses | Operation::CountChat
            )
    };
    for route in ROUTES.iter().filter(|route| takes_fields(route.operation)) {
        for (named, body) in requests(route.operation, &mut values) {
            let is_rerank = route.operation == Operation::Rerank;
            let (address, path) =
                (if is_rerank { &reranker } else { &generators[sent % 2] }, route.paths[0]);
            let (reply, Peaks { held, unreserved }) =
                counting::measure(|| post(address, path, &body));
            let said = reply.split_once("\r\n\r\n").unwrap().1;
            let line =
                format!("{path} with {named}: held {held}, unreserved {unreserved}: {said:.120}");
            println!("{line}");
            let status = &reply[9..12];
            faults.extend(
                (unreserved > SLACK_BYTES || !["200", "400"].contains(&status)).then_some(line),
            );
            (sent, answered) = (sent + 1, answered + usize::from(status == "200"));
            large += usize::from(held > 4 * SLACK_BYTES);
        }
    }
    assert!(faults.is_empty(), "with SEED={seed}:\n{}", faults.join("\n"));
    assert!(
        answered > sent / 3 && large > sent / 4,
        "{answered} answered and {large} large, of {sent}"
    );
}
