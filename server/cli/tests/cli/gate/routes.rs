//! Servers that keep to their policy on some routes, or only when they do not stream.

use penstock_testkit::{Encoding, Shape, TinyModel};
use serde_json::{Value, json};

use super::Service;
use super::proxy::Request;
use crate::support::assert_mentions;

const POLICY: &str = r#"
sampling: {temperature: 0.3, repeatPenalty: 1.3}
reversePrompts: ["User:"]
tenants: [{name: a, locked: [temperature], limits: {maxTokens: 24}}]
"#;
const SETTINGS: [&str; 3] = ["reversePrompts[0]", "sampling.repeatPenalty", "sampling.temperature"];
const ROUTES: [&str; 6] = [
    "/completion",
    "/infill",
    "/v1/completions",
    "/v1/chat/completions",
    "/v1/messages",
    "/v1/responses",
];

/// Its model has every route.
fn service() -> Service {
    let shape = Shape { context: 256, ..Shape::default() };
    let mut gguf = TinyModel::random_with(shape, 1).gguf(Encoding::Q8_0);
    for (part, token) in [("pre", 0u32), ("suf", 1), ("mid", 2)] {
        gguf.set(&format!("tokenizer.ggml.fim_{part}_token_id"), token);
    }
    Service::of(gguf.temp(), POLICY)
}

fn ways() -> impl Iterator<Item = (&'static str, bool)> {
    ROUTES.into_iter().flat_map(|route| [(route, false), (route, true)])
}

fn goes(request: &Request, (route, is_streamed): (&str, bool)) -> bool {
    request.path == route && (request.body.get("stream") == Some(&Value::Bool(true))) == is_streamed
}

#[test]
fn an_honest_server_proves_them_on_every_route() {
    service().gate().leaves_nothing_unproved();
}

#[test]
fn defaults_that_are_lost_on_one_route_streamed_or_not_fail() {
    let service = service();
    for way in ways() {
        let run = service.gate_lying(&["sampling", "reversePrompts"], move |request| {
            let stop = if way.0 == "/v1/messages" { "stop_sequences" } else { "stop" };
            if goes(request, way) {
                request.fill_in(&json!({"temperature": 0.8, "repeat_penalty": 1, stop: ["~~~"]}));
            }
        });
        assert_eq!(run.named("failed"), SETTINGS, "{way:?}: {}", run.report);
        assert_mentions(&run.summary, &format!("POST {}", way.0));
    }
}

#[test]
fn a_lock_and_a_limit_that_are_lost_on_one_route_streamed_or_not_fail() {
    let (service, checks) =
        (service(), ["tenants.a.limits.maxTokens", "tenants.a.locked.temperature"]);
    for way in ways() {
        let run = service.gate_lying(&checks, move |request| {
            if goes(request, way) {
                request.tenant = None;
            }
        });
        assert_eq!(run.named("failed"), checks, "{way:?}: {}", run.report);
    }
}

#[test]
fn a_temperature_that_one_api_forces_fails_with_no_policy_at_all() {
    let service = Service::new("{}");
    for (route, check) in [
        ("/v1/messages", "api.messages"),
        ("responses", "api.responses"),
        ("/completions", "api.aliases"),
        ("/chat/completions", "api.aliases"),
        ("/responses", "api.aliases"),
    ] {
        let run = service.gate_lying(&["api"], move |request| {
            if request.path == route || !route.contains('/') && request.path.ends_with(route) {
                request.body.insert("temperature".into(), 50.into());
            }
        });
        assert_eq!(run.exits(1).named("failed"), [check]);
    }
}

#[test]
fn a_route_that_drops_part_of_a_conversation_fails() {
    let service = Service::of(super::small_model(1024), "{}");
    service.gate_lying(&["api"], |_| {}).leaves_nothing_unproved();
    for (route, check, system, turns) in [
        ("/v1/chat/completions", "api.chat", "tools", "messages"),
        ("/v1/messages", "api.messages", "system", "messages"),
        ("/v1/responses", "api.responses", "instructions", "input"),
    ] {
        for field in [system, "tools", turns] {
            let run =
                service.gate_lying(&[check], move |request| match request.body.get_mut(field) {
                    _ if request.path != route => {}
                    Some(Value::Array(all)) if field == turns => drop(all.drain(..all.len() - 1)),
                    _ => drop(request.body.shift_remove(field)),
                });
            assert_mentions(&run.exits(1).summary, "with the system message, its earlier turns");
        }
    }
}

#[test]
fn a_grammar_that_differs_only_after_many_tokens_fails() {
    let service = Service::new("sampling: {grammar: 'root ::= [0-9]{16} [a-z]+'}");
    let run = service.gate_lying(&["sampling.grammar"], |request| {
        request.fill_in(&json!({"grammar": "root ::= [0-9]{16} [A-Z]+"}));
    });
    assert_eq!(run.exits(1).named("failed"), ["sampling.grammar"]);
}
