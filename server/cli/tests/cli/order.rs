//! A conversation is put in order before a template sees it.

use serde_json::{Value, json};

use crate::support::{Copier, templates};

fn prompt(template: &str, messages: &Value) -> Value {
    let server = Copier::new().serve(&["--chat-template", template]);
    server.post("/apply-template", &json!({"messages": messages})).json()["prompt"].take()
}

#[test]
fn results_follow_their_calls_in_the_order_of_the_calls() {
    let calls = |ids: [&str; 2]| {
        let call = |id| json!({"id": id, "function": {"name": "f", "arguments": "{}"}});
        json!({"role": "assistant", "tool_calls": ids.map(call)})
    };
    let result = |id, content| json!({"role": "tool", "tool_call_id": id, "content": content});
    let messages = json!([
        calls(["a", "b"]), result("b", "2"), {"role": "user", "content": "3"}, result("a", "1"),
        calls(["b", "a"]), result("unknown", "6"), result("a", "5"), result("b", "4"),
    ]);
    for template in [templates::TAGGED, templates::PLAIN] {
        let shown = prompt(template, &messages).to_string();
        assert_eq!(shown.matches(char::is_numeric).collect::<String>(), "123456", "{shown}");
    }
}

#[test]
fn every_system_message_reaches_the_model_where_its_template_takes_one() {
    const FOLDED: &str = "system: s;user: u\n\n<system>\nd\n</system>;user: v;";
    let messages = json!([
        {"role": "system", "content": "s"}, {"role": "user", "content": "u"},
        {"role": "developer", "content": "d"}, {"role": "user", "content": "v"},
    ]);
    let showing = |rule: &str, otherwise: &str| {
        format!(
            "{{% for m in messages %}}{{% if m.role != 'system' or {rule} %}}\
             {{{{ m.role }}}}: {{{{ m.content }}}};{{% else %}}{otherwise}{{% endif %}}{{% endfor %}}"
        )
    };
    for (template, expected) in [
        (showing("true", ""), "system: s;user: u;system: d;user: v;"),
        (showing("loop.first", ""), FOLDED),
        (showing("loop.first", "{{ raise_exception('no') }}"), FOLDED),
        (showing("false", ""), "user: s\nu\n\n<system>\nd\n</system>;user: v;"),
    ] {
        assert_eq!(prompt(&template, &messages), expected, "{template}");
    }
}
