//! Takes a tool's JSON schema apart, for a syntax that writes each argument on its own.

use std::collections::{HashMap, HashSet};

use penstock_wire::Tool;
use serde_json::{Value, json};

/// Bounds the work on a schema that refers to itself.
const MAX_STEPS: usize = 256;
/// Where a part of a schema finds the whole.
const WHOLE: &str = "whole";
/// The keywords whose entries references usually name.
const DEFINITIONS: [&str; 3] = ["$defs", "definitions", "properties"];

pub struct Property<'a> {
    pub name: &'a str,
    pub schema: Value,
    pub is_required: bool,
}

/// The memory that all the tools' parameters take, each standing alone, unless they are over `most`
/// bytes as text. Many can share one definition, and each gets a copy.
pub fn memory_alone(tools: &[&Tool], most: usize) -> Option<usize> {
    let (mut left, mut memory) = (most, 0);
    for tool in tools {
        let root = Value::from(tool.parameters.clone());
        for property in kinds(&root).into_iter().flat_map(properties) {
            let alone = standing_alone(&property.schema, &root, false);
            left = left.checked_sub(alone.to_string().len())?;
            memory += property.name.len() + memory_of(&alone);
        }
    }
    Some(memory)
}

fn memory_of(value: &Value) -> usize {
    let own = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(memory_of).sum(),
        Value::Object(entries) => {
            entries.iter().map(|(key, it)| 128 + key.len() + memory_of(it)).sum()
        }
        _ => 0,
    };
    own + size_of::<Value>()
}

/// The properties of each kind of object that `root` allows. There is at least one kind.
pub fn objects(root: &Value) -> Vec<Vec<Property<'_>>> {
    kinds(root).into_iter().map(|parts| properties(parts).collect()).collect()
}

/// For each kind of object, the schemas that it must fit.
fn kinds(root: &Value) -> Vec<Vec<&Value>> {
    // Each kind so far: the schemas that it must fit, and those that are yet to be looked into.
    let (mut pending, mut kinds) = (vec![(Vec::<&Value>::new(), vec![root])], Vec::new());
    for _ in 0..MAX_STEPS {
        let Some((mut parts, mut unread)) = pending.pop() else { break };
        let Some(node) = unread.pop() else {
            kinds.push(parts);
            continue;
        };
        if !parts.iter().any(|&part| std::ptr::eq(part, node)) {
            parts.push(node);
        }
        let all = node["allOf"].as_array().map_or(&[][..], Vec::as_slice);
        unread.extend(all.iter().take(MAX_STEPS).rev());
        unread.extend(target(node, root));
        match choices(node) {
            Some(list) => pending.extend(list.iter().take(MAX_STEPS).rev().map(|choice| {
                (parts.clone(), unread.iter().copied().chain([choice]).collect::<Vec<_>>())
            })),
            None => pending.push((parts, unread)),
        }
    }
    if kinds.is_empty() { vec![vec![root]] } else { kinds }
}

/// Those of an object that fits all of `parts`.
fn properties(parts: Vec<&Value>) -> impl Iterator<Item = Property<'_>> {
    let listed =
        parts.iter().flat_map(|&part| part["properties"].as_object().into_iter().flatten());
    let required = parts.iter().flat_map(|&part| part["required"].as_array().into_iter().flatten());
    let required: Vec<_> = required.filter_map(Value::as_str).collect();
    let mut schemas = HashMap::<_, Vec<_>>::new();
    for (name, schema) in listed.clone() {
        schemas.entry(name.as_str()).or_default().push(schema);
    }
    let (needed, mut seen) = (HashSet::<_>::from_iter(required.clone()), HashSet::new());
    let mut names: Vec<_> = listed.map(|(name, _)| name.as_str()).chain(required).collect();
    names.retain(|&name| seen.insert(name));
    let unlisted =
        parts.into_iter().map(|it| &it["additionalProperties"]).find(|it| it.is_object());
    names.into_iter().map(move |name| {
        let schema = match schemas.get(name).map(Vec::as_slice) {
            None => unlisted.cloned().unwrap_or_else(|| json!({})),
            Some(&[only]) => only.clone(),
            Some(all) => json!({"allOf": all}),
        };
        Property { name, schema, is_required: needed.contains(name) }
    })
}

/// The schemas of which a value must fit one, behind references and lists of alternatives.
pub fn alternatives<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let (mut pending, mut found, mut seen) = (vec![schema], Vec::new(), HashSet::new());
    while let Some(node) = pending.pop() {
        if !seen.insert(std::ptr::from_ref(node)) {
            continue;
        }
        let only = node["allOf"].as_array().filter(|parts| parts.len() == 1);
        if let Some(target) = target(node, root) {
            pending.push(target);
        } else if let Some(list) = choices(node).or(only) {
            pending.extend(list.iter().rev());
        } else {
            found.push(node);
        }
    }
    found
}

fn target<'a>(node: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(node["$ref"].as_str()?.strip_prefix('#')?)
}

fn choices(node: &Value) -> Option<&Vec<Value>> {
    node["anyOf"].as_array().or(node["oneOf"].as_array())
}

/// A part of `root` as a schema of its own, with what its references point to.
pub fn standing_alone(part: &Value, root: &Value, is_strict: bool) -> Value {
    let mut alone = json!({"anyOf": [part], "x-guidance": {"lenient": !is_strict}});
    if repoint(&mut alone) {
        let mut whole = referred_to(part, root).unwrap_or_else(|| root.clone());
        repoint(&mut whole);
        if let Some(whole) = whole.as_object_mut() {
            whole.retain(|keyword, _| keyword != "$id" && keyword != "$schema");
        }
        alone["$defs"] = json!({WHOLE: whole});
    }
    alone
}

/// `root` with only the definitions that `part` leads to. Nothing if it refers to anything else.
fn referred_to(part: &Value, root: &Value) -> Option<Value> {
    let (mut pending, mut kept) = (vec![part], json!({}));
    while let Some(value) = pending.pop() {
        pending.extend(value.as_array().into_iter().flatten());
        pending.extend(value.as_object().into_iter().flat_map(|node| node.values()));
        let Some(reference) = value["$ref"].as_str() else { continue };
        let mut path = reference.strip_prefix("#/")?.split('/');
        let group = path.next().filter(|group| DEFINITIONS.contains(group))?;
        let name = path.next().filter(|name| !name.contains(['~', '%']))?;
        if kept[group].get(name).is_none() {
            let definition = root[group].get(name)?;
            kept[group][name] = definition.clone();
            pending.push(definition);
        }
    }
    Some(kept)
}

/// Sends each reference to its place under [`WHOLE`], and says whether there was any.
fn repoint(value: &mut Value) -> bool {
    match value {
        Value::Array(list) => list.iter_mut().fold(false, |any, item| repoint(item) | any),
        Value::Object(node) => node.iter_mut().fold(false, |any, (key, value)| match value {
            Value::String(reference) if key == "$ref" => {
                if reference == "#" || reference.starts_with("#/") {
                    reference.replace_range(..1, &format!("#/$defs/{WHOLE}"));
                }
                true
            }
            _ => repoint(value) | any,
        }),
        _ => false,
    }
}
