//! The worst callers that we can write. Each spends one of the server's resources as fast as it may.

use serde_json::{Value, json};

/// One request, sent over and over on several connections at once.
pub struct Flood {
    pub name: &'static str,
    pub path: &'static str,
    pub body: String,
    pub connections: usize,
    pub manner: Manner,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Reads,
    NeverReads,
    /// It leaves out the body's last byte.
    NeverFinishes,
}

/// `context` is the most tokens in one sequence.
pub fn floods(context: usize) -> Vec<Flood> {
    use Manner::{NeverFinishes, NeverReads, Reads};

    let flood = |name, path, connections, manner, body: Value| Flood {
        name,
        path,
        body: body.to_string(),
        connections,
        manner,
    };
    let completion = |name, connections, manner, mut body: Value| {
        (body["ignore_eos"], body["stream"]) = (true.into(), true.into());
        flood(name, "/completion", connections, manner, body)
    };
    let many = vec!["Once"; 1024];
    let long: Vec<_> = (0..context - 8).map(|index| 1000 + index % 9000).collect();
    let rules = (0..40).map(|n| format!("r{n} ::= . r{} r{} | .\n", (n + 1) % 40, (n + 7) % 40));
    let ambiguous = format!("root ::= r0+ \"\\x01\"\n{}", rules.collect::<String>());
    let tool = |number| {
        let properties = json!({"a": {"type": "string"}, "b": {"type": "integer"}});
        json!({"function": {"name": format!("f{number}"), "parameters": {"properties": properties}}})
    };
    let choices: Vec<_> = (0..5000).map(|number| format!("choice {number}")).collect();
    let message = json!({"role": "user", "content": "a"});
    vec![
        completion("answers", 4, Reads, json!({"prompt": many})),
        completion("prompts", 16, Reads, json!({"prompt": long, "cache_prompt": false})),
        completion("unread", 4, NeverReads, json!({"prompt": many, "n_probs": 128})),
        completion("samplers", 16, Reads, json!({"prompt": "a", "mirostat": 2, "n_probs": 40_000})),
        completion("grammars", 16, Reads, json!({"prompt": "a", "grammar": ambiguous})),
        completion(
            "schemas",
            16,
            Reads,
            json!({"prompt": "a", "n_predict": 1, "json_schema": {"enum": choices}}),
        ),
        completion(
            "biases",
            16,
            Reads,
            json!({"prompt": many[..64], "n_predict": 1, "logit_bias": [["7".repeat(60_000), 0]]}),
        ),
        flood(
            "fields",
            "/completion",
            2,
            Reads,
            json!({"prompt": many, "n_predict": 1, "response_fields": vec!["index"; 1_000_000]}),
        ),
        flood(
            "tokenizing",
            "/tokenize",
            16,
            Reads,
            json!({"content": "7".repeat(2_000_000), "with_pieces": true}),
        ),
        flood(
            "templates",
            "/apply-template",
            16,
            Reads,
            json!({"messages": vec![message; 20_000], "tools": (0..1000).map(tool).collect::<Value>()}),
        ),
        flood("chatter", "/tokenize", 64, Reads, json!({"content": "a"})),
        flood("bodies", "/tokenize", 900, NeverFinishes, json!({"content": " ".repeat(260_000)})),
    ]
}
