//! Whether the chat template carries a conversation to the model.

use serde_json::{Value, json};

use crate::client::Exchange;
use crate::outcome::{CheckError, Outcome};
use crate::subject::Subject;

/// The names by which templates open the model's turn.
pub(super) const OWN_ROLES: [&str; 4] = ["assistant", "model", "chatbot", "bot"];

/// Words that no template has, and what each stands for.
type Part = (&'static str, &'static str);

pub(super) const SYSTEM: Part = ("quoinwater", "the system message");
pub(super) const QUESTION: Part = ("sluicewright", "an earlier message of the user");
pub(super) const ANSWER: Part = ("tailracefinch", "an earlier answer of the assistant");
pub(super) const LAST: Part = ("weirlantern", "the user's last message");

pub(super) fn message(role: &str, (text, _): Part) -> Value {
    json!({"role": role, "content": text})
}

/// A conversation with no system message.
pub(super) fn three_turns() -> Vec<Value> {
    vec![message("user", QUESTION), message("assistant", ANSWER), message("user", LAST)]
}

/// What lies between two parts of a prompt.
pub(super) fn between(prompt: &str, (first, _): Part, (second, _): Part) -> Option<&str> {
    Some(prompt.split_once(first)?.1.split_once(second)?.0)
}

pub(super) fn render(subject: &Subject, conversation: &Value) -> Outcome<(Exchange, String)> {
    let exchange = subject.client.post("/apply-template", conversation)?;
    let prompt = exchange.read("/prompt")?;
    Ok((exchange, prompt))
}

pub(super) fn roles(subject: &Subject) -> Outcome {
    let with_system = [vec![message("system", SYSTEM)], three_turns()].concat();
    carries(subject, &json!({"messages": [message("user", LAST)]}), &[LAST])?;
    let all = [LAST, QUESTION, ANSWER, SYSTEM];
    let (exchange, _) = carries(subject, &json!({"messages": with_system}), &all)?;
    if subject.props["chat_template_origin"]["drops_system"] == true {
        let came = "a template that drops it, so that its text must pass for the user's";
        return Err(
            exchange.fail("the system message in a turn of its own, as the model has it", came)
        );
    }
    carries_as_written(subject)?;
    let conversation = json!({"messages": three_turns()});
    let (exchange, prompt) = carries(subject, &conversation, &[LAST, QUESTION, ANSWER])?;

    let before_answer = between(&prompt, QUESTION, ANSWER);
    let Some((opening, _)) = before_answer.zip(between(&prompt, ANSWER, LAST)) else {
        return Err(exchange.fail("the turns in their order", format!("{prompt:?}")));
    };
    let ending = prompt.rsplit(LAST.0).next().unwrap_or_default();
    if names_own_role(opening) && !names_own_role(ending) {
        let expected = format!("a prompt that opens the answer, as {opening:?} does");
        let came = format!("one that ends {ending:?}; see the template's add_generation_prompt");
        return Err(exchange.fail(expected, came));
    }
    Ok("the prompt has each role's text in order, and opens the answer".into())
}

/// Neither escaped, cut nor repeated.
fn carries_as_written(subject: &Subject) -> Outcome<()> {
    let text = format!("If a < b & \"c\" isn't é,\nthen{} Why?", " go on,".repeat(200));
    let (exchange, prompt) =
        render(subject, &json!({"messages": [{"role": "user", "content": text}]}))?;
    match prompt.matches(&text).count() {
        1 => Ok(()),
        _ => Err(exchange.fail("the user's text once, as it was written", format!("{prompt:?}"))),
    }
}

pub(super) fn names_own_role(text: &str) -> bool {
    OWN_ROLES.iter().any(|role| text.to_lowercase().contains(role))
}

pub(super) fn tools(subject: &Subject) -> Outcome {
    const NAME: Part = ("open_culvert", "a tool's name");
    const PURPOSE: Part = ("millpondsedge", "a tool's description");
    const PARAMETER: Part = ("spillwayrung", "a tool's parameter");
    const ARGUMENT: Part = ("headwaterloom", "the argument of an earlier call");
    const RESULT: Part = ("leatmarrow", "a tool's result");
    // Some templates insist on nine letters or digits.
    const ID: &str = "call00001";
    if subject.props["chat_template_caps"]["supports_tools"] == false {
        return Err(CheckError::Reported(
            "the server says that this template takes no tools".into(),
        ));
    }
    let property = json!({"type": "string", "description": "Which one."});
    let parameters =
        json!({"type": "object", "properties": {PARAMETER.0: property}, "required": [PARAMETER.0]});
    let function = json!({"name": NAME.0, "description": PURPOSE.0, "parameters": parameters});
    let tools = json!([{"type": "function", "function": function}]);
    let mut messages = vec![message("system", SYSTEM), message("user", LAST)];
    let offered = [LAST, SYSTEM, NAME, PURPOSE, PARAMETER];
    carries(subject, &json!({"messages": messages, "tools": tools}), &offered)?;

    let called = json!({"name": NAME.0, "arguments": json!({PARAMETER.0: ARGUMENT.0}).to_string()});
    let call = json!({"id": ID, "type": "function", "function": called});
    messages.extend([
        json!({"role": "assistant", "content": "", "tool_calls": [call]}),
        json!({"role": "tool", "tool_call_id": ID, "name": NAME.0, "content": RESULT.0}),
    ]);
    carries(subject, &json!({"messages": messages, "tools": tools}), &[LAST, ARGUMENT, RESULT])?;
    Ok("the prompt has the tools, an earlier call and its result".into())
}

fn carries(subject: &Subject, conversation: &Value, parts: &[Part]) -> Outcome<(Exchange, String)> {
    let (exchange, prompt) = render(subject, conversation)?;
    if let Some((text, what)) = parts.iter().find(|(text, _)| !prompt.contains(text)) {
        let expected = format!("a prompt with {what}, {text:?}, which the chat template drops");
        return Err(exchange.fail(expected, format!("{prompt:?}")));
    }
    Ok((exchange, prompt))
}
