//! What clients really send as a conversation, and the prompt that it becomes.

use serde_json::{Value, json};

use crate::support::replies::CHAT;
use crate::support::{Copier, Server, assert_mentions, merged};

const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";
/// It shows all that it is given, and fails with that, so any route tells its prompt.
pub const TELLING: &str = concat!(
    "{% set all %}{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}{{ m.role }}",
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}:{{ m.content }}",
    "{% for c in m.tool_calls or [] %}",
    r#"<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}"#,
    "</tool_call>{% endfor %};{% endfor %}",
    "{% if enable_thinking is defined %}thinks={{ enable_thinking | tojson }};{% endif %}",
    "{{ reasoning_effort }}{{ verbosity }}{{ documents | tojson if documents }}{% endset %}",
    "{{ raise_exception('<<' + all + '>>') if tell else all }}",
);

/// The prompt of a request, on any route.
#[track_caller]
pub fn prompt(server: &Server, path: &str, body: &Value) -> String {
    let told = server.post(path, &merged(body, &json!({"chat_template_kwargs": {"tell": true}})));
    let message = told.refusal();
    let prompt = message.split_once("<<").and_then(|(_, rest)| rest.rsplit_once(">>"));
    prompt.unwrap_or_else(|| panic!("{message}")).0.into()
}

pub fn server() -> Server {
    Copier::new().serve(&["--chat-template", TELLING, "-c", "2048", "--no-prefill-assistant"])
}

fn call(name: &str, arguments: &str) -> String {
    format!(r#"<tool_call>{{"name": "{name}", "arguments": {arguments}}}</tool_call>"#)
}

pub fn user(content: impl Into<Value>) -> Value {
    json!({"role": "user", "content": content.into()})
}

#[test]
fn a_billing_stamp_is_left_out_and_the_text_around_it_stays() {
    let server = server();
    let stamp = |sum: &str| format!("x-anthropic-billing-header: cc_version=9.{sum}; cch={sum};");
    let block = |text: String| json!({"type": "text", "text": text});
    for (system, expected) in [
        (json!([block(stamp("aaaaa")), block("Be brief.".into())]), "system:Be brief.;"),
        (json!(stamp("1") + "You are x=y; so."), "system:You are x=y; so.;"),
        (json!(format!("Before. {} After.", stamp("2"))), "system:Before. After.;"),
        (json!("a\nx-anthropic-billing-header: cch=3\r\nb=c; d"), "system:a\nb=c; d;"),
        (json!(stamp("4")), ""),
    ] {
        let (expected, go) = (format!("{expected}user:go;"), user("go"));
        assert_eq!(
            prompt(&server, MESSAGES, &json!({"system": system, "messages": [go]})),
            expected
        );
        // A proxy passes the stamp on in another API.
        let messages = json!([{"role": "developer", "content": system}, go]);
        assert_eq!(prompt(&server, CHAT, &json!({"messages": messages})), expected);
    }
    let quoted = json!({"messages": [user(stamp("5"))]});
    assert_eq!(prompt(&server, MESSAGES, &quoted), format!("user:{};", stamp("5")));

    let computed = |sum| {
        let system = [block(stamp(sum)), block(" water".repeat(300))];
        let body = json!({"system": system, "messages": [user("go")], "max_tokens": 1});
        server.post(MESSAGES, &body).json()["usage"]["input_tokens"].as_u64().unwrap()
    };
    assert!(computed("aaaaa") > 300);
    assert_eq!(computed("12345"), 1);
}

#[test]
fn the_text_of_any_block_reaches_the_model() {
    let server = server();
    let (text, data) = (json!({"type": "text", "text": "Nile"}), "data:text/plain;base64,TmlsZQ==");
    let document = |source: Value| json!({"type": "document", "source": source});
    let plain = document(json!({"type": "text", "media_type": "text/plain", "data": "Nile"}));
    let found =
        json!({"type": "search_result", "source": "atlas", "title": "Rivers", "content": [text]});
    for (block, expected) in [
        (
            merged(&plain, &json!({"title": "T", "context": "C", "citations": {"enabled": true}})),
            "Nile\ntitle: T\ncontext: C",
        ),
        (document(json!({"type": "content", "content": [text, text]})), "Nile\nNile"),
        (document(json!({"type": "content", "content": "Nile"})), "Nile"),
        (document(json!({"type": "base64", "media_type": "text/csv", "data": "TmlsZQ=="})), "Nile"),
        (found, "source: atlas\ntitle: Rivers\nNile"),
        (json!({"type": "tool_reference", "tool_name": "grep"}), "tool_name: grep"),
        (
            json!({"type": "container_upload", "file_id": "f"}),
            "[file omitted: this model reads only text]",
        ),
        (
            json!({"type": "file", "file": {"filename": "a.txt", "file_data": data}}),
            "filename: a.txt\nNile",
        ),
        (json!({"type": "input_file", "file_data": data}), "Nile"),
        (json!({"type": "refusal", "refusal": "Nile"}), "Nile"),
        (json!({"type": "of_next_year", "id": "b", "content": "Nile", "signature": "c"}), "Nile"),
        (
            json!({"type": "input_file", "file_id": "f"}),
            "[file omitted: this model reads only text]",
        ),
        (
            document(json!({"type": "url", "url": "a"})),
            "[file omitted: this model reads only text]",
        ),
        (json!({"type": "thinking", "thinking": "Nile"}), "Nile"),
        (json!("Nile"), "Nile"),
    ] {
        let messages = json!([user([block.clone()])]);
        for (path, field) in [(CHAT, "messages"), (MESSAGES, "messages"), (RESPONSES, "input")] {
            assert_eq!(
                prompt(&server, path, &json!({field: messages})),
                format!("user:{expected};"),
                "{block}"
            );
        }
    }

    let pdf =
        document(json!({"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="}));
    let picture = json!({"type": "image", "source": {"type": "url", "url": "a"}});
    for media in [
        &pdf,
        &picture,
        &json!({"type": "input_file", "file_data": "JVBERg=="}),
        &json!({"type": "input_audio"}),
    ] {
        let refusal = server
            .post(MESSAGES, &json!({"messages": [user([text.clone(), media.clone()])]}))
            .refusal();
        assert_mentions(&refusal, "'messages[0].content[1].type'");
        assert_mentions(&refusal, "is not implemented");
    }

    let used =
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f"}]});
    for (result, expected) in [
        (
            json!({"content": [text, picture, pdf]}),
            "Nile\n[image omitted: this model reads only text]\n[file omitted: this model reads only text]",
        ),
        (json!({"content": [plain]}), "Nile"),
        (json!({"content": {"id": 7}}), r#"{"id":7}"#),
        (json!({"content": {"type": "order", "id": 7}}), r#"{"type":"order","id":7}"#),
        (json!({"content": [{"type": "file", "name": "a"}]}), r#"{"type":"file","name":"a"}"#),
        (json!({"content": [{"type": "video", "title": "a"}]}), r#"{"type":"video","title":"a"}"#),
        (json!({"content": {"type": "text", "value": "a"}}), r#"{"type":"text","value":"a"}"#),
        (json!({"content": "no such file", "is_error": true}), "Tool error: no such file"),
        (json!({"content": "so", "is_error": false}), "so"),
        (json!({}), ""),
    ] {
        let result = merged(&json!({"type": "tool_result", "tool_use_id": "a"}), &result);
        let told =
            prompt(&server, MESSAGES, &json!({"messages": [user("go"), used, user([result])]}));
        assert_eq!(told, format!("user:go;assistant:{};tool:{expected};", call("f", "{}")));
    }
}

#[test]
fn readable_reasoning_is_replayed_under_any_name_and_the_opaque_is_skipped() {
    let server = server();
    let (thought, hidden) = (
        json!({"type": "thinking", "thinking": "hm", "signature": "s"}),
        json!({"type": "redacted_thinking", "data": "x"}),
    );
    let (so, sealed) = (
        json!({"type": "text", "text": "so"}),
        json!({"type": "reasoning.encrypted", "data": "x"}),
    );
    let around = |answer: &[Value]| [&[user("a")], answer, &[user("b")]].concat();
    let expected = "user:a;assistant(hm):so;user:b;";
    for fields in [
        json!({"reasoning_content": "hm", "reasoning": "hm"}),
        json!({"reasoning_content": "", "reasoning": "hm"}),
        json!({"reasoning_text": "hm", "reasoning_opaque": "x"}),
        json!({"thinking": "hm"}),
        json!({"thinking_blocks": [hidden, thought]}),
        json!({"reasoning_details": [sealed, {"type": "reasoning.summary", "summary": "hm"}]}),
        json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}, so]}),
        json!({"content": [{"type": "reasoning", "text": "hm"}, so]}),
    ] {
        let answer = merged(&json!({"role": "assistant", "content": "so"}), &fields);
        assert_eq!(
            prompt(&server, CHAT, &json!({"messages": around(&[answer])})),
            expected,
            "{fields}"
        );
    }
    let answer = json!({"role": "assistant", "content": [hidden, thought, so]});
    assert_eq!(prompt(&server, MESSAGES, &json!({"messages": around(&[answer])})), expected);

    let answer = json!({"role": "assistant", "content": "so"});
    let summary = |text| json!([{"type": "summary_text", "text": text}]);
    for (fields, shown) in [
        (json!({"summary": summary("hm"), "content": null, "encrypted_content": "x"}), "(hm)"),
        (
            json!({"summary": summary("h"), "content": [{"type": "reasoning_text", "text": "hm"}]}),
            "(hm)",
        ),
        (json!({"summary": [], "encrypted_content": "x"}), ""),
    ] {
        let input =
            around(&[merged(&json!({"type": "reasoning", "id": "rs_1"}), &fields), answer.clone()]);
        assert_eq!(
            prompt(&server, RESPONSES, &json!({"input": input})),
            expected.replace("(hm)", shown)
        );
    }
    let opaque = ["reasoning", "compaction", "item_reference"]
        .map(|kind| json!({"type": kind, "id": "a", "encrypted_content": "x"}));
    let input = [&opaque[..], &[user("a")], &opaque, &[json!({"id": "msg_a"})]].concat();
    assert_eq!(prompt(&server, RESPONSES, &json!({"input": input})), "user:a;");
}

#[test]
fn any_call_that_a_model_or_a_service_made_is_history() {
    let server = server();
    let told = |path, field: &str, items: Value| {
        let items = [&[user("go")], &items.as_array().unwrap()[..]].concat();
        prompt(&server, path, &json!({field: items}))
    };
    let expected = |name, arguments, result| {
        format!("user:go;assistant:{};tool:{result};", call(name, arguments))
    };

    for arguments in [r#"{"n":"#, "[1]", "seven", r#"{"a":1}{"a":2}"#] {
        let called = json!({"id": "a", "function": {"name": "f", "arguments": arguments}});
        let messages = json!([user("go"), {"role": "assistant", "tool_calls": [called]}, {"role": "tool", "tool_call_id": "a"}]);
        let body = json!({"messages": messages, "max_tokens": 1});
        let rendered = server.post("/apply-template", &body).json();
        assert_mentions(rendered["prompt"].as_str().unwrap(), arguments);
        server.post(CHAT, &body).json();
    }
    let old = json!([
        {"role": "assistant", "content": null, "function_call": {"name": "f", "arguments": "{\"n\": 1}"}},
        {"role": "function", "name": "f", "content": "so"},
    ]);
    assert_eq!(told(CHAT, "messages", old), expected("f", r#"{"n": 1}"#, "so"));
    let used = json!({"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}});
    let result = user([json!({"type": "tool_result", "tool_use_id": "a", "content": "so"})]);
    let twin = json!([{"id": "a", "function": {"name": "f", "arguments": {"n": 1}}}]);
    for calls in [twin, Value::Null] {
        let answer = json!({"role": "assistant", "content": [used], "tool_calls": calls, "function_call": {}});
        assert_eq!(
            told(CHAT, "messages", json!([answer, result])),
            expected("f", r#"{"n": 1}"#, "so")
        );
    }
    let numbered = json!([{"role": "assistant", "tool_calls": [{"id": 7, "function": {"name": "f"}}]}, {"role": "tool", "tool_call_id": 7, "content": "so"}]);
    assert_eq!(told(CHAT, "messages", numbered), expected("f", "{}", "so"));
    let declined = json!([{"role": "assistant", "refusal": "no"}, user("b")]);
    assert_eq!(told(CHAT, "messages", declined), "user:go;assistant:no;user:b;");

    let hit = json!({"type": "web_search_result", "title": "Nile", "encrypted_content": "x"});
    let searched = json!([{"role": "assistant", "content": [
        {"type": "server_tool_use", "id": "a", "name": "web_search", "input": {"n": 1}},
        {"type": "web_search_tool_result", "tool_use_id": "a", "content": [hit]},
        {"type": "text", "text": "so"},
    ]}]);
    assert_eq!(
        told(MESSAGES, "messages", searched),
        expected("web_search", r#"{"n": 1}"#, "title: Nile") + "assistant:so;"
    );

    let output = |kind: &str, output: Value| json!({"type": format!("{kind}_output"), "call_id": "a", "output": output});
    for (items, name, arguments, result) in [
        (
            json!([{"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "x"}, output("custom_tool_call", "so".into())]),
            "patch",
            r#"{"input": "x"}"#,
            "so",
        ),
        (
            json!([{"type": "shell_call", "call_id": "a", "action": {"n": 1}}, output("shell_call", json!([{"stdout": "so"}]))]),
            "shell",
            r#"{"n": 1}"#,
            r#"{"stdout":"so"}"#,
        ),
        (
            json!([{"type": "mcp_call", "id": "a", "name": "f", "arguments": "{}", "output": "so"}]),
            "f",
            "{}",
            "so",
        ),
        (
            json!([{"type": "web_search_call", "id": "a", "status": "failed", "action": {"n": 1}}]),
            "web_search",
            r#"{"n": 1}"#,
            "Tool error: ",
        ),
    ] {
        assert_eq!(told(RESPONSES, "input", items), expected(name, arguments, result));
    }
}

#[test]
fn several_final_assistant_messages_are_one_prefill() {
    let server = Copier::new().serve(&[]);
    let said = |text| json!({"role": "assistant", "content": text});
    let body = json!({"messages": [user("a"), said("b"), said("c")]});
    assert_eq!(server.post("/apply-template", &body).json()["prompt"], "ab\nc");
}

#[test]
fn reasoning_is_switched_in_each_clients_spelling() {
    let server = server();
    for (fields, expected) in [
        (json!({"enable_thinking": false}), "thinks=false;"),
        (json!({"enable_thinking": true}), "thinks=true;"),
        (json!({"thinking": {"type": "disabled"}}), "thinks=false;"),
        (json!({"reasoning": {"enabled": false}}), "thinks=false;"),
        (json!({"reasoning": {"effort": "none"}}), "thinks=false;"),
        (json!({"enable_thinking": true, "reasoning": {"effort": "low"}}), "thinks=true;low"),
        (
            json!({"enable_thinking": true, "verbosity": "high", "documents": [7]}),
            "thinks=true;high[7]",
        ),
    ] {
        for (path, field) in [(CHAT, "messages"), (MESSAGES, "messages"), (RESPONSES, "input")] {
            let body = merged(&json!({field: [user("go")]}), &fields);
            assert_eq!(
                prompt(&server, path, &body),
                format!("user:go;{expected}"),
                "{path} {fields}"
            );
        }
    }
    for (field, value) in [
        ("store", json!(true)),
        ("include", json!(["message.output_text.logprobs"])),
        ("modalities", json!(["text", "audio"])),
        ("chat_template", json!("{{ 1 }}")),
        ("enable_thinking", json!("no")),
        ("include_reasoning", json!(false)),
    ] {
        let refusal = server.post(CHAT, &json!({"messages": [user("go")], field: value})).refusal();
        assert_mentions(&refusal, &format!("'{field}'"));
    }
}
