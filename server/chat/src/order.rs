//! Puts a conversation in order, once, before any template sees it.

use std::collections::HashMap;

use penstock_wire::ChatMessage;

const SYSTEM: &str = "system";

/// Where a template shows system messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SystemRole {
    Nowhere,
    First,
    Anywhere,
}

pub fn arranged(messages: &[ChatMessage], system_role: SystemRole) -> Vec<ChatMessage> {
    let messages = with_results_after_their_calls(messages);
    if system_role == SystemRole::Anywhere {
        return messages;
    }
    let (systems, mut others): (Vec<_>, Vec<_>) =
        messages.into_iter().partition(|message| message.role == SYSTEM);
    let joined = systems.into_iter().reduce(|mut first, later| {
        first.content.extend(["\n\n", &later.content]);
        first
    });
    match (joined, others.first_mut(), system_role) {
        (None, ..) => {}
        (Some(system), Some(first), SystemRole::Nowhere) if first.role == "user" => {
            first.content = format!("{}\n{}", system.content, first.content);
        }
        (Some(system), _, SystemRole::Nowhere) => {
            others.insert(0, ChatMessage { role: "user".into(), ..system });
        }
        (Some(system), ..) => others.insert(0, system),
    }
    others
}

/// Most templates show no ids, so a model pairs calls and results by their order alone. A result
/// belongs to the latest call with its id. One that has none stays where it is.
fn with_results_after_their_calls(messages: &[ChatMessage]) -> Vec<ChatMessage> {
    let (mut calls, mut placed) = (HashMap::new(), Vec::with_capacity(messages.len()));
    for (index, message) in messages.iter().enumerate() {
        let own =
            message.tool_calls.iter().enumerate().rev().filter(|(_, call)| !call.id.is_empty());
        calls.extend(own.map(|(position, call)| (&*call.id, (index, position + 1))));
        let call = calls.get(message.call_id()).filter(|_| message.role == "tool");
        placed.push((call.copied().unwrap_or((index, 0)), message));
    }
    placed.sort_by_key(|(place, _)| *place);
    placed.into_iter().map(|(_, message)| message.clone()).collect()
}
