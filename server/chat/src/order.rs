//! Gives each tool result to its call.

use std::collections::{HashMap, VecDeque};

use penstock_wire::ChatMessage;

pub const TOOL: &str = "tool";

/// A message, and for each of its calls the results that were sent, wherever they stood.
pub struct Exchange<'a> {
    pub message: &'a ChatMessage,
    pub results: Vec<Vec<&'a ChatMessage>>,
}

/// The index of a message, and the position of a call in it.
type Place = (usize, usize);

/// A result that has no call stays where it is, as a message of its own.
pub fn exchanges(messages: &[ChatMessage]) -> Vec<Exchange<'_>> {
    let mut all: Vec<_> = (messages.iter())
        .map(|message| Exchange { message, results: vec![vec![]; message.tool_calls.len()] })
        .collect();
    let mut is_given = vec![false; messages.len()];
    by_id(messages, &mut all, &mut is_given);
    by_position(messages, &mut all, &mut is_given);
    all.into_iter().zip(is_given).filter_map(|(it, is_given)| (!is_given).then_some(it)).collect()
}

/// Clients use an id again, so a result belongs to the latest message with such a call, or else to
/// the next. Calls of one message that share an id take their results in turn.
fn by_id<'a>(messages: &'a [ChatMessage], all: &mut [Exchange<'a>], is_given: &mut [bool]) {
    let mut calls: HashMap<&str, VecDeque<Place>> = HashMap::new();
    let mut early: HashMap<&str, usize> = HashMap::new();
    for (index, message) in messages.iter().enumerate() {
        let named = message.tool_calls.iter().enumerate().filter(|(_, call)| !call.id.is_empty());
        for (position, call) in named {
            let places = calls.entry(&call.id).or_default();
            if places.front().is_some_and(|&(earlier, _)| earlier != index) {
                places.clear();
            }
            places.push_back((index, position));
            if let Some(result) = early.remove(&*call.id) {
                all[index].results[position].push(&messages[result]);
                is_given[result] = true;
            }
        }
        if message.role != TOOL {
            continue;
        }
        let Some(places) = calls.get_mut(message.call_id()) else {
            early.insert(message.call_id(), index);
            continue;
        };
        let (caller, position) = places[0];
        if places.len() > 1 {
            places.pop_front();
        }
        all[caller].results[position].push(message);
        is_given[index] = true;
    }
}

/// Where either has no id, a result belongs to the first open call of the latest message that made
/// any. If it names one of their functions, only calls of that function count.
fn by_position<'a>(messages: &'a [ChatMessage], all: &mut [Exchange<'a>], is_given: &mut [bool]) {
    let (mut caller, mut open) = (0, HashMap::<Option<&str>, VecDeque<usize>>::new());
    for (index, message) in messages.iter().enumerate() {
        if !message.tool_calls.is_empty() {
            (caller, open) = (index, HashMap::new());
            for (position, call) in message.tool_calls.iter().enumerate() {
                for name in [None, Some(&*call.name)] {
                    open.entry(name).or_default().push_back(position);
                }
            }
        }
        if message.role != TOOL || is_given[index] {
            continue;
        }
        let name = message.rest.get("name").and_then(|name| name.as_str());
        let name = name.filter(|_| open.contains_key(&name));
        let Some(positions) = open.get_mut(&name) else { continue };
        let Exchange { message: calling, results } = &mut all[caller];
        while positions.pop_front_if(|&mut position| !results[position].is_empty()).is_some() {}
        if let Some(&position) = positions.front()
            && (message.call_id().is_empty() || calling.tool_calls[position].id.is_empty())
        {
            results[position].push(message);
            is_given[index] = true;
        }
    }
}
