//! Requests that are small as text and large as what they make. Each runs under a cap of 3 GiB.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use super::{Files, Site};
use crate::support::{COUNTING, Server, assert_mentions, holds_soon, merged, templates};

const POLICY: &str = "apiKeysDir: keys\ntenants:\n- name: b\n- name: c\n\
    - {name: a, limits: {maxTokens: 12, concurrentRequests: 1, tokensPerMinute: 2000}}";
const RESERVED: &str = "penstock_request_memory_bytes";
const MIB: f64 = 1_048_576.0;

/// The tenant `a` has tight limits, and `b` and `c` have none.
struct Capped {
    site: Site,
    start_kib: u64,
}

impl Capped {
    fn new(files: Files, flags: &[&str]) -> Self {
        files.write("policy.yaml", POLICY);
        let serve = files.command(&[&["--policy", "policy.yaml"], flags].concat());
        let mut capped = Command::new("sh");
        capped.args(["-c", r#"ulimit -v 3145728 && exec "$@""#, "sh"]).arg(serve.get_program());
        capped.args(serve.get_args()).env_clear().current_dir(&files.folder);
        let mut server = Server::start(capped);
        let admin = server.wait_for_log("the admin port is http://");
        let site = Site { server, admin, files };
        Self { start_kib: peak_kib(&site), site }
    }

    /// Sends a request, and leaves its answer unread.
    fn begin(&self, who: &str, path: &str, body: &str) -> TcpStream {
        self.begin_with(who, path, "", body.len(), body)
    }

    fn begin_with(
        &self,
        who: &str,
        path: &str,
        headers: &str,
        length: usize,
        body: &str,
    ) -> TcpStream {
        let mut socket = self.site.server.connect();
        let head = format!("X-Api-Key: {who}-secret\r\nContent-Length: {length}\r\n{headers}");
        socket.write_all(format!("POST {path} HTTP/1.0\r\n{head}\r\n{body}").as_bytes()).unwrap();
        socket
    }

    /// The status, and a body of any length.
    fn post(&self, who: &str, path: &str, body: &str) -> (u16, String) {
        let reply = std::io::read_to_string(self.begin(who, path, body)).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn reserved_mib(&self) -> f64 {
        self.site.metric(RESERVED) / MIB
    }

    #[track_caller]
    fn assert_unharmed(&self) {
        assert_eq!(self.site.complete("c", &json!({"n_predict": 1, "id_slot": 1})).status, 200);
        let grown = (peak_kib(&self.site) - self.start_kib) >> 10;
        println!("the peak grew by {grown} MiB");
        assert!(grown < 256, "the peak grew by {grown} MiB");
    }
}

fn peak_kib(site: &Site) -> u64 {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", site.server.child.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

fn status(mut socket: &TcpStream) -> u16 {
    let mut line = [0; 12];
    socket.read_exact(&mut line).unwrap();
    str::from_utf8(&line[9..]).unwrap().parse().unwrap()
}

/// `count` copies of `item`, as a JSON array.
fn repeated(item: &str, count: usize) -> String {
    format!("[{}{item}]", format!("{item},").repeat(count - 1))
}

#[track_caller]
fn assert_too_large((status, body): (u16, String)) {
    assert_eq!(status, 400, "{body:.200}");
    assert_mentions(&body, "one caller may have 192 MiB");
}

#[test]
fn a_long_bias_and_many_triggers_exist_once_for_all_answers() {
    let server = Capped::new(Files::copier(), &[]);
    let biased = json!({"prompt": vec!["a"; 64], "logit_bias": [["7".repeat(60_000), 0]]});
    let answers = server.site.call("a", "POST /completion", &biased).json();
    assert_eq!(answers[63]["generation_settings"]["logit_bias"].as_array().unwrap().len(), 1);

    let lazy = json!({
        "prompt": vec!["a"; 16], "n_predict": 1, "grammar": "root ::= [a]", "grammar_lazy": true,
        "grammar_triggers": vec![json!({"type": 2, "value": "(a{100}){200}"}); 256],
    });
    let (status, body) = server.post("b", "/completion", &lazy.to_string());
    assert!(status == 200 || status == 400, "{body:.200}");
    server.assert_unharmed();
}

#[test]
fn a_schema_is_counted_however_it_is_referred_to_and_with_its_classes() {
    let server = Capped::new(Files::copier(), &[]);
    let post = |schema: &Value| {
        let body = json!({"prompt": "a", "n_predict": 2, "json_schema": schema});
        server.post("b", "/completion", &body.to_string())
    };
    let routes_to = |target: Value| {
        [
            json!({"$ref": "#/%78", "x": target}),
            json!({"$ref": "#/x/+0", "x": [target]}),
            json!({"$ref": "json-schema:///#/a~1b", "a/b": target}),
            json!({"$ref": "#/x", "x": target, "$defs": {"other": {"$id": "http://a.test/b"}}}),
            json!({"$ref": "#a", "$defs": {"x": merged(&target, &json!({"$anchor": "a"}))}}),
        ]
    };
    let string = |pattern: String| json!({"type": "string", "pattern": pattern});
    let small = routes_to(string(r"(?i)^[a-z]\pL$".into()));
    assert_eq!(small.each_ref().map(|schema| post(schema).0), [200; 5]);

    let either =
        |n| json!({"anyOf": [{"required": [format!("a{n}")]}, {"required": [format!("b{n}")]}]});
    let parts = (0..8).map(either).chain([json!({"required": ["x".repeat(1 << 20)]})]);
    let patterns = [
        r"\PL".repeat(25_000),
        format!("(?i){}", r"\PL".repeat(5000)),
        format!("(?x)( ?i:{})", r"[\x00-\x{10FFFF}]".repeat(300)),
    ];
    let large = routes_to(json!({"allOf": parts.collect::<Value>()}));
    for schema in large.into_iter().chain(patterns.map(string)) {
        let (status, refusal) = post(&schema);
        assert_eq!(status, 400, "{:.80}", schema.to_string());
        assert_mentions(&refusal, "make it smaller");
    }
    server.assert_unharmed();
}

#[test]
fn many_grammars_compile_at_once() {
    let server = Capped::new(Files::copier(), &[]);
    let body = json!({"prompt": "a", "n_predict": 1, "grammar": "root ::= [a]"}).to_string();
    let begin = |number: usize| server.begin(["b", "c"][number % 2], "/completion", &body);
    let requests: Vec<_> = (0..32).map(begin).collect();
    assert_eq!(requests.iter().map(status).collect::<Vec<_>>(), [200; 32]);
    server.assert_unharmed();
}

#[test]
fn a_slot_file_is_reserved_for_before_it_is_read() {
    let server = Capped::new(Files::roomy(), &["-np", "2", "-c", "65536", "--slot-save-path", "."]);
    let (site, file) = (&server.site, json!({"filename": "f"}));
    site.complete("b", &json!({"prompt": vec![5; 4000], "n_predict": 0, "id_slot": 0})).json();
    let saved = site.call("b", "POST /slots/0?action=save", &file).json();
    assert!(saved["n_written"].as_u64() > Some(2_000_000));

    let _busy = site.stream("b");
    let restore = |_| server.begin("b", "/slots/0?action=restore", &file.to_string());
    let _waiting: Vec<_> = (0..500).map(restore).collect();
    assert!(holds_soon(|| server.reserved_mib() > 130.0));
    server.assert_unharmed();
}

#[test]
fn a_long_text_is_tokenized_and_its_pieces_are_written_as_they_are_read() {
    let server = Capped::new(Files::copier(), &[]);
    let body = json!({"content": "x".repeat(2_000_000), "with_pieces": true}).to_string();
    let (status, reply) = server.post("a", "/tokenize", &body);
    let item = format!(r#"{{"id":{},"piece":"x"}}"#, penstock_testkit::vocabulary::id("x"));
    assert!(status == 200 && reply == format!(r#"{{"tokens":{}}}"#, repeated(&item, 2_000_000)));

    let ids = format!(r#"{{"content": {}, "with_pieces": true}}"#, repeated("5", 250_000));
    let unread: Vec<_> = (0..24).map(|_| server.begin("a", "/tokenize", &ids)).collect();
    assert!(unread.iter().all(|socket| self::status(socket) == 200));
    assert!(server.reserved_mib() < 72.0, "their replies alone are 140 MiB");
    server.assert_unharmed();
}

#[test]
fn what_reading_a_body_makes_is_counted() {
    let server = Capped::new(Files::copier(), &[]);
    let messages = repeated(r#"{"role":"user","content":""}"#, 600_000);
    assert_too_large(server.post(
        "a",
        "/apply-template",
        &format!(r#"{{"messages": {messages}}}"#),
    ));
    let objects = repeated(r#"{"a":1}"#, 690_000);
    let body = format!(r#"{{"messages": [], "chat_template_kwargs": {{"a": {objects}}}}}"#);
    assert_too_large(server.post("a", "/apply-template", &body));
    assert!(holds_soon(|| server.reserved_mib() < 1.0));
    server.assert_unharmed();
}

#[test]
fn unfinished_bodies_shut_out_only_their_caller_and_its_large_requests_first() {
    let server = Capped::new(Files::copier(), &[]);
    let unfinished =
        |length| server.begin_with("a", "/tokenize", "", length, &" ".repeat(length - 1));
    let padded = |who, length| server.post(who, "/tokenize", &(" ".repeat(length) + "{}"));

    let large: Vec<_> = (0..45).map(|_| unfinished(3 << 20)).collect();
    assert!(holds_soon(|| server.reserved_mib() > 125.0));
    let (status, refusal) = padded("a", 3 << 20);
    assert_eq!([status, padded("a", 9).0, padded("b", 3 << 20).0], [429, 200, 200]);
    assert_mentions(&refusal, "Too much memory is held");
    drop(large);
    assert!(holds_soon(|| server.reserved_mib() < 1.0));

    let small: Vec<_> = (0..900).map(|_| unfinished(260_000)).collect();
    assert_eq!(self::status(small.last().unwrap()), 429);
    server.assert_unharmed();
}

#[test]
fn recordings_keep_to_a_part_of_their_callers_share() {
    let server = Capped::new(Files::copier(), &[]);
    // Each result echoes the text, so each stream has 4 MB.
    let body = json!({
        "prompt": vec!["a"; 16], "n_predict": 1, "stream": true, "generation_prompt": "x".repeat(250_000),
    });
    let body = body.to_string();
    let record = |id| {
        let header = format!("X-Conversation-Id: a::{id}\r\n");
        status(&server.begin_with("b", "/completion", &header, body.len(), &body))
    };
    assert!((0..40).map(record).all(|status| status == 200));
    let all_done = || {
        let found =
            server.site.call("b", "POST /v1/streams/lookup", &json!({"conversation_ids": ["a"]}));
        found.json().as_array().unwrap().iter().all(|stream| stream["is_done"] == true)
    };
    assert!(holds_soon(all_done));
    assert!(holds_soon(|| (16.0..33.0).contains(&server.reserved_mib())));
    server.assert_unharmed();
}

#[test]
fn embeddings_without_pooling_are_kept_as_numbers_or_refused_before_they_are_computed() {
    let server = Capped::new(Files::copier(), &["--embedding", "--pooling", "none"]);
    let body = |inputs| format!(r#"{{"input": {}}}"#, repeated(&repeated("5", 400), inputs));
    assert_too_large(server.post("b", "/embeddings", &body(2048)));
    assert_eq!(server.site.tenant_metric("prompt_tokens_total", "b"), 0.0);
    let unread = server.begin("b", "/embeddings", &body(100));
    assert_eq!(status(&unread), 200);
    server.assert_unharmed();
}

#[test]
fn answers_that_nobody_reads_wait_or_are_refused() {
    let server = Capped::new(Files::roomy(), &["-c", "8192"]);
    let wide = json!({"prompt": vec!["a"; 1024], "n_probs": 128, "ignore_eos": true});
    let unread =
        server.begin("b", "/completion", &merged(&wide, &json!({"stream": true})).to_string());
    assert_eq!(status(&unread), 200);
    let metric = |name| server.site.tenant_metric(name, "b");
    assert!(holds_soon(
        || metric("generated_tokens_total") > 0.0 && metric("requests_running") == 0.0
    ));
    assert!(server.reserved_mib() < 48.0);
    drop(unread);
    assert!(holds_soon(|| server.reserved_mib() < 1.0));

    let echoed = json!({"prompt": vec!["a"; 1024], "n_predict": 1, "generation_prompt": "x".repeat(1 << 20)});
    assert_too_large(server.post("b", "/completion", &echoed.to_string()));
    server.assert_unharmed();
}

#[test]
fn queued_requests_hold_their_settings_of_the_share() {
    let server = Capped::new(Files::roomy(), &["-np", "2", "-c", "65536"]);
    let _busy = server.site.stream("b");
    let biases = repeated("[5,0]", 20_000);
    let body =
        format!(r#"{{"prompt": "a", "id_slot": 0, "stream": true, "logit_bias": {biases}}}"#);
    let mut queued = Vec::new();
    while queued.last().is_none_or(|socket| status(socket) == 200) {
        queued.push(server.begin("b", "/completion", &body));
        assert!(queued.len() < 200);
    }
    assert!(queued.len() > 5 && server.reserved_mib() > 96.0);
    server.assert_unharmed();
}

#[test]
fn a_long_list_of_response_fields_is_walked_once() {
    let server = Capped::new(Files::copier(), &[]);
    let (prompts, fields) = (repeated(r#""a""#, 1024), repeated(r#""index""#, 1_000_000));
    let body = format!(r#"{{"prompt": {prompts}, "n_predict": 1, "response_fields": {fields}}}"#);
    let (status, reply) = server.post("b", "/completion", &body);
    let expected: Value = (0..1024).map(|index| json!({"index": index})).collect();
    assert_eq!((status, reply), (200, expected.to_string()));
    server.assert_unharmed();
}

#[test]
fn one_callers_large_work_takes_one_thread_and_gives_way() {
    let server = Capped::new(Files::copier(), &[]);
    let body = json!({"content": "x ".repeat(500_000)}).to_string();
    let _flood: Vec<_> = (0..16).map(|_| server.begin("b", "/tokenize", &body)).collect();
    let niceness_of_workers = || -> Vec<String> {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", server.site.server.child.id())).unwrap();
        let stats =
            threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join("stat")).ok());
        stats
            .filter_map(|it| Some(it.split_once("(request) ")?.1.split(' ').nth(16)?.into()))
            .collect()
    };
    assert!(holds_soon(|| niceness_of_workers()
        .iter()
        .any(|nice| nice.parse::<i32>().unwrap() >= 10)));
    // Its own small requests pass, and so do those of others.
    assert_eq!(server.site.complete("b", &json!({})).status, 200);
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(niceness_of_workers().len() <= 3 * (cores / 4).max(1));
    server.assert_unharmed();
}

/// The count of prompt tokens that a chat request's first frame tells, before they are computed.
fn accepted_tokens(server: &Capped, fields: &Value) -> u64 {
    let body = merged(&json!({"stream": true, "return_progress": true}), fields).to_string();
    let lines = BufReader::new(server.begin("b", "/v1/chat/completions", &body)).lines();
    let first = lines.map(Result::unwrap).find(|line| line.contains('{')).unwrap();
    let frame: Value = serde_json::from_str(first.trim_start_matches("data: ")).unwrap();
    frame["prompt_progress"]["total"].as_u64().unwrap_or_else(|| panic!("{frame}"))
}

#[test]
fn what_users_really_bring_passes() {
    let flags =
        ["-c", "131072", "--embedding", "--pooling", "mean", "--chat-template", templates::TAGGED];
    let server = Capped::new(Files::roomy(), &flags);
    let full = json!({"messages": [{"role": "user", "content": " water".repeat(131_071)}]});
    assert_eq!(accepted_tokens(&server, &full), 131_071);

    let tool = |number| {
        let properties = json!({"a": {"type": "string"}, "b": {"type": "integer"}});
        json!({"function": {"name": format!("f{number}"), "parameters": {"properties": properties}}})
    };
    let tools: Value = (0..1000).map(tool).collect();
    let offered = json!({"messages": [{"role": "user", "content": COUNTING}], "tools": tools});
    let count = server.site.call("b", "POST /v1/chat/completions/input_tokens", &offered).json();
    assert!(count["input_tokens"].as_u64() > Some(100_000));

    let inputs = json!({"input": vec![COUNTING; 2048]});
    let embedded = server.site.call("b", "POST /v1/embeddings", &inputs).json();
    assert_eq!(embedded["data"][2047]["index"], 2047);
    assert_eq!(embedded["data"][2047]["embedding"], embedded["data"][0]["embedding"]);
    server.assert_unharmed();
}

#[test]
fn a_thousand_tools_with_descriptions_are_compiled_and_called() {
    // It shows the first tool alone, so that the prompt is quick to read.
    let template = templates::TAGGED.replace("tools | tojson", "(tools | tojson)[:300]");
    let server = Capped::new(Files::roomy(), &["-c", "8192", "--chat-template", &template]);
    let tool = |number| {
        let property = json!({"type": "integer", "description": "What it means. ".repeat(5)});
        let properties: Value = (0..5).map(|name| (format!("p{name}"), property.clone())).collect();
        let (name, description) = (format!("f{number}"), "What it does. ".repeat(10));
        json!({"function": {"name": name, "parameters": {"properties": properties}, "description": description}})
    };
    let body = json!({
        "messages": [{"role": "user", "content": "a"}], "tools": (0..1000).map(tool).collect::<Value>(),
        "tool_choice": "required", "max_tokens": 120, "temperature": 0, "logit_bias": {"}": 100},
    });
    let answer = server.site.call("b", "POST /v1/chat/completions", &body).json();
    let called = &answer["choices"][0]["message"]["tool_calls"][0]["function"]["name"];
    assert!(called.as_str().is_some_and(|name| name.starts_with('f')), "{answer}");
    server.assert_unharmed();
}
