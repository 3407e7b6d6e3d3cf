//! Whether the routes that take a conversation give the model all of it.

use serde_json::{Value, json};

use super::template::{SYSTEM, message, three_turns};
use crate::fields::Fields;
use crate::outcome::{CheckError, Outcome};
use crate::route::Route;
use crate::subject::Subject;

/// The route must read as many tokens as the template gives.
pub(super) fn is_read(subject: &Subject, route: Route) -> Outcome<()> {
    let has_tools = subject.props["chat_template_caps"]["supports_tools"] != false;
    for with_tool in [has_tools, false] {
        let prompt = subject.rendered(&as_taken_by(Route::Chat, with_tool))?;
        let expected = subject.prompt_tokens(&prompt)?.len();
        if expected + 1 >= subject.context {
            continue;
        }
        let fields = Fields::default().set("n_predict", 1);
        let answer = route.send(&subject.client, &as_taken_by(route, with_tool), fields)?;
        let usage = &answer.exchange.json["usage"];
        let counts = ["prompt_tokens", "input_tokens", "cache_read_input_tokens"];
        let read: u64 = counts.iter().filter_map(|name| usage[name].as_u64()).sum();
        if read == expected as u64 {
            return Ok(());
        }
        let parts = if with_tool { "its earlier turns and a tool" } else { "its earlier turns" };
        let expected = format!("a prompt of {expected} tokens, with the system message, {parts}");
        return Err(answer.exchange.fail(expected, format!("one of {read}")));
    }
    Err(CheckError::Reported(format!("{} tokens hold no conversation", subject.context)))
}

fn as_taken_by(route: Route, with_tool: bool) -> Value {
    let (name, description, schema) = ("look", "Looks.", json!({"type": "object"}));
    let (mut body, tool) = match route {
        Route::Messages => (
            json!({"system": SYSTEM.0, "messages": three_turns()}),
            json!({"name": name, "description": description, "input_schema": schema}),
        ),
        Route::Responses => (
            json!({"instructions": SYSTEM.0, "messages": three_turns()}),
            json!({"type": "function", "name": name, "description": description, "parameters": schema}),
        ),
        _ => {
            let function = json!({"name": name, "description": description, "parameters": schema});
            (
                json!({"messages": ([vec![message("system", SYSTEM)], three_turns()].concat())}),
                json!({"type": "function", "function": function}),
            )
        }
    };
    if with_tool {
        body["tools"] = json!([tool]);
    }
    body
}
