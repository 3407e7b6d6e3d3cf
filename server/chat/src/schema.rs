//! Takes a tool's JSON schema apart, for a syntax that writes each argument on its own.

use std::collections::{HashMap, HashSet};

use penstock_wire::Tool;
use serde_json::Value;

/// Bounds the work on a schema that refers to itself.
const MAX_STEPS: usize = 256;
/// Kinds of object repeat what they share. They may take this many times the schema, and a bit.
const GROWTH: usize = 3;
const SPARE_BYTES: usize = 256 << 10;
/// A parameter, and its place in a grammar's text.
const PROPERTY_BYTES: usize = 512;

/// One kind of object that a schema allows.
#[derive(Default)]
pub struct Kind<'a> {
    pub properties: Vec<Property<'a>>,
    /// What a property that it does not name must fit, if it may have any.
    pub others: Option<Vec<&'a Value>>,
}

pub struct Property<'a> {
    pub name: &'a str,
    /// It must fit them all.
    pub schemas: Vec<&'a Value>,
    pub is_required: bool,
}

/// The memory that the tools take as parameters.
pub fn memory(tools: &[&Tool]) -> usize {
    let each = tools.iter().map(|tool| {
        let root = Value::from(tool.parameters.clone());
        memory_of(&root) + kinds(&root, tool.strict).iter().map(Kind::memory).sum::<usize>()
    });
    each.sum()
}

pub fn memory_of(value: &Value) -> usize {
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

/// There is at least one. Those past a bound are left out if the tool is strict, and else become
/// one that is any object.
pub fn kinds(root: &Value, is_strict: bool) -> Vec<Kind<'_>> {
    // Each kind so far: the schemas that it must fit, and those that are yet to be looked into.
    let (mut pending, mut kinds) = (vec![(Vec::<&Value>::new(), vec![root])], Vec::new());
    let (most, mut memory) = (GROWTH * memory_of(root) + SPARE_BYTES, 0);
    for _ in 0..MAX_STEPS {
        let Some((mut parts, mut unread)) = pending.pop_if(|_| memory < most) else { break };
        let Some(node) = unread.pop() else {
            memory += kinds.push_mut(Kind::of(&parts, root, is_strict, most)).memory();
            continue;
        };
        if parts.iter().any(|&part| std::ptr::eq(part, node)) {
            pending.push((parts, unread));
            continue;
        }
        parts.push(node);
        unread.extend(list(node, "allOf").iter().take(MAX_STEPS).rev());
        unread.extend(target(node, root));
        unread.truncate(2 * MAX_STEPS);
        match choices(node) {
            [] => pending.push((parts, unread)),
            list => pending.extend(list.iter().take(MAX_STEPS).rev().map(|choice| {
                (parts.clone(), unread.iter().copied().chain([choice]).collect::<Vec<_>>())
            })),
        }
        if pending.len() > 2 * MAX_STEPS {
            break;
        }
    }
    if kinds.is_empty() {
        kinds.push(Kind::of(&[root], root, is_strict, most));
    }
    if !pending.is_empty() && !is_strict {
        kinds.push(Kind { others: Some(Vec::new()), ..Kind::default() });
    }
    kinds
}

impl<'a> Kind<'a> {
    /// An object that fits all of `parts`, which may take `most` bytes for what its properties share.
    fn of(parts: &[&'a Value], root: &Value, is_strict: bool, most: usize) -> Self {
        let listed =
            parts.iter().flat_map(|&it| it["properties"].as_object().into_iter().flatten());
        let required = parts.iter().flat_map(|&part| list(part, "required"));
        let required: Vec<_> = required.filter_map(Value::as_str).collect();
        let mut schemas = HashMap::<_, Vec<_>>::new();
        for (name, schema) in listed.clone() {
            schemas.entry(name.as_str()).or_default().push(schema);
        }
        let additional = || parts.iter().map(|&part| &part["additionalProperties"]);
        let has_patterns = parts.iter().any(|part| part["patternProperties"].is_object());
        let mut unlisted: Vec<_> = additional().filter(|it| it.is_object()).collect();
        let each = unlisted.iter().copied().map(memory_of).sum::<usize>();
        if has_patterns || each.saturating_mul(required.len()) > most {
            unlisted.clear();
        }
        let (needed, mut seen) = (HashSet::<_>::from_iter(required.clone()), HashSet::new());
        let names = listed.map(|(name, _)| name.as_str()).chain(required);
        let properties = names.filter(|&name| seen.insert(name)).map(|name| Property {
            name,
            schemas: schemas.remove(name).unwrap_or_else(|| unlisted.clone()),
            is_required: needed.contains(name),
        });
        let is_barred =
            |it: &Property| !it.is_required && it.schemas.iter().any(|&it| *it == false);
        let properties = properties.filter(|property| !is_barred(property)).collect();

        let is_unknown = |part: &&Value| part["$ref"].is_string() && target(part, root).is_none();
        let lists_all = parts.iter().any(|part| part["properties"].is_object())
            && !parts.iter().any(is_unknown)
            && additional().all(Value::is_null);
        let is_closed = lists_all || additional().any(|it| *it == false);
        let is_empty = root.as_object().is_some_and(serde_json::Map::is_empty);
        let is_open = !is_strict && !is_empty && (has_patterns || !is_closed);
        Self { properties, others: is_open.then_some(unlisted) }
    }

    fn memory(&self) -> usize {
        let schemas = |schemas: &[&Value]| schemas.iter().copied().map(memory_of).sum::<usize>();
        let each = self
            .properties
            .iter()
            .map(|it| PROPERTY_BYTES + 4 * it.name.len() + 2 * schemas(&it.schemas));
        each.sum::<usize>() + PROPERTY_BYTES + 2 * self.others.as_deref().map_or(0, schemas)
    }
}

pub fn target<'a>(node: &Value, root: &'a Value) -> Option<&'a Value> {
    root.pointer(node["$ref"].as_str()?.strip_prefix('#')?)
}

pub fn choices(node: &Value) -> &[Value] {
    Some(list(node, "anyOf")).filter(|it| !it.is_empty()).unwrap_or(list(node, "oneOf"))
}

pub fn list<'a>(node: &'a Value, keyword: &str) -> &'a [Value] {
    node[keyword].as_array().map_or(&[], Vec::as_slice)
}
