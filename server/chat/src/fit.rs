//! Fits a conversation to the [rules](crate::rules) of a template, with all of its text.
//!
//! What becomes of a message does not depend on later turns, so a prompt keeps its start as the
//! conversation grows, and the cache serves it.

use std::collections::HashSet;

use penstock_wire::{ChatMessage, EarlierCall};
use serde_json::Value;

use crate::history::{self, REASONING, RESULT_TAG, append};
use crate::order::{self, Exchange, TOOL};
use crate::rules::{Rules, Shape, syntax_of};
use crate::syntax::{Ids, SHORT_ID, numbered_id};

const SYSTEM: &str = "system";
const USER: &str = "user";
const ASSISTANT: &str = "assistant";
const NO_RESULT: &str = "(no result)";
const PARAGRAPH: &str = "\n\n";

/// `instructions` go before all other text.
pub fn fitted(
    messages: &[ChatMessage],
    instructions: Option<String>,
    rules: &Rules,
) -> Vec<ChatMessage> {
    let mut turns = with_results(messages, rules);
    if rules.native.is_none() {
        turns = history::as_text(turns);
    }
    turns = with_known_roles(turns, rules);
    if let Some(instructions) = instructions {
        let role = if rules.takes(Shape::System) { SYSTEM } else { USER };
        prepend(&mut turns, role, instructions, PARAGRAPH);
    }
    add_missing_user(&mut turns, rules);
    turns = taking_turns(turns, rules);
    if !rules.takes(Shape::SystemWithoutFinalUser) {
        move_system_to_last_user(&mut turns);
    }
    turns
}

/// Most templates show no ids, so a model pairs calls and results by their order alone.
fn with_results(messages: &[ChatMessage], rules: &Rules) -> Vec<ChatMessage> {
    let (mut turns, mut calls_made) = (Vec::with_capacity(messages.len()), 0);
    let mut exchanges = order::exchanges(messages).into_iter().peekable();
    let needs_results = !rules.takes(Shape::UnansweredCall) || !rules.takes(Shape::RepeatedRole);
    while let Some(Exchange { message, results }) = exchanges.next() {
        let mut message = message.clone();
        if message.role == TOOL
            && !(rules.takes(Shape::UncalledResult) && rules.takes(Shape::AnyId))
        {
            message = ChatMessage::new(USER, history::result_as_text(&message.content));
        }
        name_calls(&mut message.tool_calls, &mut calls_made, rules);
        let answered = match exchanges.peek() {
            Some(next) if needs_results || next.message.role == TOOL => results.len(),
            _ => results.iter().rposition(|sent| !sent.is_empty()).map_or(0, |last| last + 1),
        };
        let results = message.tool_calls.iter().zip(&results[..answered]);
        let results: Vec<_> = results.map(|(call, sent)| result(call, sent)).collect();
        let together = if rules.takes(Shape::SeveralCalls) { usize::MAX } else { 1 };
        let later = message.tool_calls.split_off(together.min(message.tool_calls.len()));
        let mut results = results.into_iter();
        turns.push(message);
        turns.extend(results.by_ref().take(together));
        for call in later {
            let alone = ChatMessage::new(ASSISTANT, String::new());
            turns.push(ChatMessage { tool_calls: vec![call], ..alone });
            turns.extend(results.next());
        }
    }
    turns
}

/// Gives the calls of one message distinct ids that the template takes.
fn name_calls(calls: &mut [EarlierCall], calls_made: &mut usize, rules: &Rules) {
    let (mut taken, mut least) = (HashSet::new(), 0);
    for EarlierCall { id, name, .. } in calls {
        *calls_made += 1;
        if syntax_of(rules.native).ids == Ids::Numbered {
            let own = id.strip_prefix(&numbered_id(name, "")).and_then(|it| it.parse::<u32>().ok());
            let number = own.map_or(*calls_made - 1, |it| it as usize).max(least);
            // The numbers of one message rise, as the parser's do.
            least = number + 1;
            *id = numbered_id(name, number);
            continue;
        }
        let is_short = id.len() == SHORT_ID && id.bytes().all(|it| it.is_ascii_alphanumeric());
        let is_valid = is_short || rules.takes(Shape::AnyId) && !id.is_empty();
        if !(is_valid && taken.insert(id.clone())) {
            *id = format!("call{calls_made:0digits$}", digits = SHORT_ID - "call".len());
            id.drain(..id.len() - SHORT_ID);
        }
    }
}

fn result(call: &EarlierCall, sent: &[&ChatMessage]) -> ChatMessage {
    let mut result = match sent.first() {
        Some(&first) => first.clone(),
        None => ChatMessage::new(TOOL, NO_RESULT.into()),
    };
    for more in sent.iter().skip(1) {
        append(&mut result.content, PARAGRAPH, &more.content);
    }
    result.rest.insert("tool_call_id".into(), call.id.clone().into());
    result.rest.entry("name").or_insert_with(|| call.name.clone().into());
    result
}

/// The system messages at the start become one, or begin the user's turn. A later message in a role
/// that the template lacks joins the user's turn or the result beside it. A new turn after a result
/// would make many templates drop the reasoning before it.
fn with_known_roles(messages: Vec<ChatMessage>, rules: &Rules) -> Vec<ChatMessage> {
    let is_known = |role: &str| match role {
        USER | ASSISTANT | TOOL => true,
        SYSTEM => rules.takes(Shape::System) && rules.takes(Shape::LaterSystem),
        _ => rules.takes_role(role),
    };
    let (mut messages, mut opening) = (messages.into_iter().peekable(), None::<ChatMessage>);
    while let Some(system) = messages.next_if(|it| it.role == SYSTEM && !is_known(SYSTEM)) {
        match &mut opening {
            Some(first) => append(&mut first.content, PARAGRAPH, &system.content),
            None => opening = Some(system),
        }
    }
    let (mut turns, mut awaits_user) = (Vec::<ChatMessage>::new(), false);
    for message in messages {
        let ChatMessage { role, content, .. } = &message;
        let aside = (!is_known(role)).then(|| format!("<{role}>\n{content}\n</{role}>"));
        let last = turns.last_mut().filter(|last| last.role == USER || last.role == TOOL);
        match (aside, last) {
            (Some(_), _) if content.is_empty() => {}
            (Some(aside), Some(last)) => append(&mut last.content, PARAGRAPH, &aside),
            (Some(aside), None) => {
                turns.push(ChatMessage::new(USER, aside));
                awaits_user = true;
            }
            (None, Some(last)) if awaits_user && role == USER => {
                append(&mut last.content, PARAGRAPH, content);
                awaits_user = false;
            }
            (None, _) => {
                turns.push(message);
                awaits_user = false;
            }
        }
    }
    match opening {
        Some(system) if rules.takes(Shape::System) => turns.insert(0, system),
        Some(system) => prepend(&mut turns, USER, system.content, "\n"),
        None => {}
    }
    turns
}

/// To the first message if it has this role, or else as a message before it.
fn prepend(turns: &mut Vec<ChatMessage>, role: &str, mut text: String, separator: &str) {
    match turns.first_mut().filter(|first| first.role == role) {
        Some(first) => {
            append(&mut text, separator, &first.content);
            first.content = text;
        }
        None => turns.insert(0, ChatMessage::new(role, text)),
    }
}

fn add_missing_user(turns: &mut Vec<ChatMessage>, rules: &Rules) {
    let start = turns.iter().take_while(|turn| turn.role == SYSTEM).count();
    let is_first = turns.get(start).is_some_and(|first| first.role == USER);
    // Qwen's templates do not count a user's turn that holds only results.
    let asks = |turn: &ChatMessage| turn.role == USER && !turn.content.starts_with(RESULT_TAG);
    if !rules.takes(Shape::AssistantFirst) && !is_first
        || !rules.takes(Shape::NoUser) && !turns.iter().any(asks)
    {
        turns.insert(start, ChatMessage::new(USER, String::new()));
    }
}

fn taking_turns(messages: Vec<ChatMessage>, rules: &Rules) -> Vec<ChatMessage> {
    let mut turns = Vec::<ChatMessage>::with_capacity(messages.len());
    let speaks = |turn: &ChatMessage| {
        (turn.role == USER || turn.role == ASSISTANT) && turn.tool_calls.is_empty()
    };
    for message in messages {
        match turns.last_mut() {
            Some(last)
                if last.role == message.role
                    && speaks(last)
                    && !rules.takes(Shape::RepeatedRole) =>
            {
                join(last, message);
            }
            Some(last)
                if last.role == TOOL
                    && message.role == USER
                    && !rules.takes(Shape::UserAfterResult) =>
            {
                turns.extend([ChatMessage::new(ASSISTANT, String::new()), message]);
            }
            _ => turns.push(message),
        }
    }
    for turn in turns.iter_mut().filter(|turn| turn.content.is_empty() && speaks(turn)) {
        turn.content = rules.blank.into();
    }
    turns
}

fn join(first: &mut ChatMessage, second: ChatMessage) {
    append(&mut first.content, PARAGRAPH, &second.content);
    if !second.reasoning().is_empty()
        && let Value::String(thought) = first.rest.entry(REASONING).or_insert("".into())
    {
        append(thought, PARAGRAPH, second.reasoning());
    }
    first.tool_calls = second.tool_calls;
}

/// That is where such a template showed it while the user's turn was the last.
fn move_system_to_last_user(turns: &mut Vec<ChatMessage>) {
    let last_user = turns.iter().rposition(|turn| turn.role == USER);
    if let Some(user) = last_user.filter(|&user| user + 1 < turns.len() && turns[0].role == SYSTEM)
    {
        let system = turns.remove(0).content;
        turns[user - 1].content.insert_str(0, &(system + PARAGRAPH));
    }
}
