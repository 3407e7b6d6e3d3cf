//! Requests for every sampler and route, and what must be equal about their answers.

use serde_json::{Value, json};

use crate::support::{Answer, Process, merged};

const TOKENS: usize = 96;
const ROUTES: [&str; 5] =
    ["/completion", "/v1/completions", "/v1/chat/completions", "/v1/messages", "/v1/responses"];
/// They depend on the clock or the cache.
const CIRCUMSTANCES: [&str; 6] = [
    "timings",
    "id_slot",
    "cached_tokens",
    "cache_read_input_tokens",
    "input_tokens",
    "completed_at",
];
const NAMES: [&str; 5] = ["id", "call_id", "item_id", "created", "created_at"];

pub struct Case {
    pub path: &'static str,
    pub body: Value,
}

fn samplers() -> Vec<Value> {
    // Nearly every token ends in the first half of one of these, and none is ever completed.
    let stops: Vec<_> = ('a'..='z').map(|letter| format!("{letter}\u{1}\u{2}\u{3}")).collect();
    let list = json!({"type": "array", "minItems": 30, "items": {"enum": ["up", "down", "left"]}});
    vec![
        json!({"temperature": 0}),
        json!({"temperature": 1.3, "top_k": 0, "top_p": 0.9, "min_p": 0.01, "cache_salt": "a"}),
        json!({"repeat_penalty": 1.4, "presence_penalty": 0.6, "frequency_penalty": 0.4}),
        json!({
            "dry_multiplier": 2, "dry_allowed_length": 1, "top_k": 3, "min_tokens": 90,
            "allowed_token_ids": [70, 71, 72, 73, 74], "stop_token_ids": [70],
            "bad_words": [[71, 72], [73, 73]], "truncate_prompt_tokens": 5,
        }),
        json!({"mirostat": 1, "mirostat_tau": 3}),
        json!({"mirostat": 2, "mirostat_eta": 0.5}),
        json!({"xtc_probability": 0.5, "xtc_threshold": 0.02, "typical_p": 0.8}),
        json!({"samplers": ["min_p", "adaptive_p"], "adaptive_target": 0.2}),
        json!({"dynatemp_range": 0.6, "top_n_sigma": 1.5, "logit_bias": [[70, 3]]}),
        json!({"stop": stops, "stop_sequences": stops}),
        json!({"grammar": "root ::= ([a-f] [0-9] \"é\"){40}", "ignore_eos": false}),
        json!({"json_schema": list, "ignore_eos": false}),
    ]
}

/// Two calls' worth of arguments, in each API's own words.
fn with_tools(path: &str) -> Value {
    let steps =
        json!({"type": "array", "minItems": 5, "maxItems": 5, "items": {"enum": [1, 2, 3]}});
    let schema = json!({"type": "object", "properties": {"steps": steps}, "required": ["steps"]});
    let function = json!({"name": "walk", "parameters": schema});
    let (tool, choice) = match path {
        "/v1/messages" => (json!({"name": "walk", "input_schema": schema}), json!({"type": "any"})),
        "/v1/responses" => (merged(&function, &json!({"type": "function"})), json!("required")),
        _ => (json!({"type": "function", "function": function}), json!("required")),
    };
    json!({"tools": [tool], "tool_choice": choice, "ignore_eos": false})
}

/// The first 60 are each sampler on each route. Every third has a seed of its own.
pub fn cases(count: usize) -> Vec<Case> {
    let samplers = samplers();
    let case = |number: usize| {
        let (mut path, prompt) = (ROUTES[number % 5], format!("{number}: once upon a time"));
        let mut fields = samplers[number % samplers.len()].clone();
        match number {
            60..75 => {
                path = ROUTES[2 + number % 3];
                fields = with_tools(path);
            }
            75..90 if number % 5 < 3 => fields["n"] = 2.into(),
            90.. if number % 5 < 3 => fields["return_progress"] = true.into(),
            _ => {}
        }
        if path == "/v1/completions" {
            // Each of its answers ends with the usage so far, which depends on who ends first.
            fields["n"] = 1.into();
        }
        if number.is_multiple_of(3) {
            fields["seed"] = number.into();
        }
        let asked = match path {
            "/completion" | "/v1/completions" => json!({"prompt": prompt}),
            "/v1/responses" => json!({"input": prompt, "max_output_tokens": TOKENS}),
            _ => json!({"messages": [{"role": "user", "content": prompt}]}),
        };
        let common = json!({"stream": true, "ignore_eos": true, "max_tokens": TOKENS});
        Case { path, body: merged(&merged(&common, &asked), &fields) }
    };
    (0..count).map(case).collect()
}

/// A whole stream, and the seed that the gateway pinned for it.
pub struct Heard {
    seed: Option<u32>,
    pub events: Vec<String>,
}

impl Heard {
    pub async fn from(mut answer: Answer, on_event: impl Fn()) -> Self {
        assert!(answer.status == 200, "{}", answer.text().await);
        let seed = answer.headers.get("x-penstock-seed");
        let mut heard =
            Self { seed: seed.map(|seed| seed.to_str().unwrap().parse().unwrap()), events: vec![] };
        while let Some(event) = answer.event().await {
            heard.events.push(event);
            on_event();
        }
        heard
    }

    /// Holds it to what one server gives, undisturbed and with no gateway.
    pub async fn assert_undisturbed(&self, case: &Case, server: &Process) {
        let body = merged(&json!({"seed": self.seed}), &case.body);
        let direct = Self::from(server.post(case.path, &body).await, || {}).await;
        let (ours, theirs) = (self.essence(), direct.essence());
        assert!(theirs.len() > 5, "{} {body} gave only {theirs:?}", case.path);
        for (ours, theirs) in ours.iter().zip(&theirs) {
            assert_eq!(ours, theirs, "{} {body}", case.path);
        }
        assert_eq!(ours.len(), theirs.len(), "{} {body}", case.path);
    }

    /// Every event, answer by answer. Ids are numbered, so one that changes in mid-stream shows.
    fn essence(&self) -> Vec<String> {
        let parsed = self.events.iter().filter(|event| *event != ":").map(|event| {
            let (name, data) = event.split_once("data: ").unwrap_or_else(|| panic!("{event}"));
            (name, serde_json::from_str(data).unwrap_or_else(|_| Value::from(data)))
        });
        let mut events: Vec<_> = parsed.collect();
        events.retain(|(_, data)| data.get("prompt_progress").is_none());
        events.sort_by_key(|(name, data)| {
            let index = data.pointer("/choices/0/index").or(data.get("index"));
            index.filter(|_| name.is_empty()).and_then(Value::as_u64).unwrap_or(u64::MAX)
        });
        let mut names = Vec::new();
        let plain = events.into_iter().map(|(name, mut data)| {
            strip(&mut data, &mut names);
            format!("{name}{data}")
        });
        plain.collect()
    }
}

fn strip(value: &mut Value, names: &mut Vec<Value>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| strip(item, names)),
        Value::Object(fields) => fields.retain(|key, field| {
            if NAMES.contains(&key.as_str()) {
                names.extend((!names.contains(field)).then(|| field.clone()));
                *field = names.iter().position(|name| name == field).into();
            }
            strip(field, names);
            !CIRCUMSTANCES.contains(&key.as_str())
        }),
        _ => {}
    }
}
