//! How large a JSON schema becomes once llguidance has multiplied it out.
//!
//! The library copies what an object must fit into each of its alternatives, so a schema of a few
//! kilobytes can take gigabytes. This walks the same combinations first, and only counts them.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};

use super::classes;
use crate::json_size;

const NODE_BYTES: usize = 512;
/// For each byte of a name or a constant, and of a pattern.
const TEXT_BYTES: usize = 16;
const PATTERN_BYTES: usize = 2 << 10;
/// Nothing that counts more than this can be reserved, so the walk ends there.
const MOST_BYTES: usize = 1 << 30;
const MAX_DEPTH: usize = 512;
const UNIONS: [&str; 2] = ["anyOf", "oneOf"];
/// The keywords that the library acts on, beside those that combine schemas.
const CONSTRAINTS: &str = "type const enum items additionalItems prefixItems minItems maxItems \
    properties additionalProperties patternProperties required minProperties maxProperties minLength \
    maxLength pattern format minimum maximum exclusiveMinimum exclusiveMaximum multipleOf";

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Expansion {
    pub bytes: usize,
    pub nodes: usize,
    /// At least how deep the library recurses.
    pub depth: usize,
}

type Node = Map<String, Value>;

/// The schemas that one value must all fit.
#[derive(Clone, Default)]
struct Conjunction<'a> {
    parts: Vec<&'a Node>,
    unions: Vec<&'a [Value]>,
    references: Vec<&'a str>,
}

impl<'a> Conjunction<'a> {
    fn of(schemas: impl IntoIterator<Item = &'a Value>) -> Self {
        schemas.into_iter().fold(Self::default(), Self::and)
    }

    fn and(mut self, schema: &'a Value) -> Self {
        let Some(node) = schema.as_object() else { return self };
        if CONSTRAINTS.split(' ').any(|keyword| node.contains_key(keyword)) {
            self.parts.push(node);
        }
        self.unions.extend(UNIONS.iter().filter_map(|&key| Some(&node.get(key)?.as_array()?[..])));
        self.references.extend(schema["$ref"].as_str());
        list(node, "allOf").iter().fold(self, Self::and)
    }

    fn len(&self) -> usize {
        self.parts.len() + self.unions.len() + self.references.len()
    }
}

struct Walk<'a> {
    root: &'a Value,
    /// Whether a part has an address of its own, which changes what the references in it mean.
    has_inner_ids: bool,
    /// Each target of a reference is compiled once on its own.
    unvisited: Vec<&'a Value>,
    seen: HashSet<*const Value>,
    bytes: usize,
    nodes: usize,
}

pub(super) fn of(root: &Value) -> Result<Expansion, String> {
    let mut objects = Vec::new();
    collect_objects(root, &mut objects);
    let is_old = |it: &&Value| it["$schema"].as_str().is_some_and(|it| it.contains("draft-04"));
    let is_old = objects.iter().any(is_old);
    let has_id = |it: &&Value| it["$id"].is_string() || is_old && it["id"].is_string();
    let has_inner_ids = objects.iter().skip(1).any(has_id);
    let mut walk =
        Walk { root, has_inner_ids, unvisited: vec![], seen: HashSet::new(), bytes: 0, nodes: 0 };
    walk.visit_later(root);
    // Where a reference cannot be followed here, whatever it might lead to counts.
    let references = objects.iter().filter_map(|it| it["$ref"].as_str());
    let ends: HashSet<_> = references.filter(|to| walk.find(to).is_none()).map(last_step).collect();
    if !ends.is_empty() {
        let has_anchor =
            |it: &&Value| it["$anchor"].is_string() || it["$dynamicAnchor"].is_string();
        let mut targets: Vec<_> =
            objects.iter().copied().filter(|it| has_id(it) || has_anchor(it)).collect();
        collect_under(root, &ends, &mut targets);
        for target in targets {
            walk.visit_later(target);
        }
    }
    // One target can lead on to the next.
    let mut depth = 0;
    while let Some(target) = walk.unvisited.pop() {
        depth += 1 + walk.count(Conjunction::of([target]), 0)?;
    }
    Ok(Expansion { bytes: walk.bytes, nodes: walk.nodes, depth })
}

fn collect_objects<'a>(value: &'a Value, objects: &mut Vec<&'a Value>) {
    match value {
        Value::Array(list) => list.iter().for_each(|entry| collect_objects(entry, objects)),
        Value::Object(node) => {
            objects.push(value);
            node.values().for_each(|entry| collect_objects(entry, objects));
        }
        _ => {}
    }
}

/// The key or the index at which a reference ends, however that is spelled.
fn last_step(reference: &str) -> String {
    let decoded = percent_decode_str(reference).decode_utf8_lossy();
    plain_step(
        &decoded.rsplit('/').next().unwrap_or_default().replace("~1", "/").replace("~0", "~"),
    )
}

fn plain_step(step: &str) -> String {
    step.parse::<usize>().map_or_else(|_| step.into(), |index| index.to_string())
}

/// The objects, at any depth, whose key or index is one of `steps`.
fn collect_under<'a>(value: &'a Value, steps: &HashSet<String>, found: &mut Vec<&'a Value>) {
    let items = value.as_array().into_iter().flatten().enumerate();
    let entries = value.as_object().into_iter().flatten().map(|(key, it)| (plain_step(key), it));
    for (step, inner) in items.map(|(index, it)| (index.to_string(), it)).chain(entries) {
        found.extend((inner.is_object() && steps.contains(&step)).then_some(inner));
        collect_under(inner, steps, found);
    }
}

impl<'a> Walk<'a> {
    fn find(&self, reference: &str) -> Option<&'a Value> {
        let pointer = reference.strip_prefix('#').filter(|_| !self.has_inner_ids)?;
        self.root.pointer(&percent_decode_str(pointer).decode_utf8().ok()?)
    }

    fn visit_later(&mut self, target: &'a Value) {
        if self.seen.insert(target) {
            self.unvisited.push(target);
        }
    }

    /// Adds what `all` takes, and gives its height.
    fn count(&mut self, mut all: Conjunction<'a>, depth: usize) -> Result<usize, String> {
        if depth > MAX_DEPTH {
            return Err("it nests too deeply, or has a circular $ref beside other keywords".into());
        }
        self.bytes = self.bytes.saturating_add(NODE_BYTES + all.len() * NODE_BYTES / 8);
        if self.bytes > MOST_BYTES {
            return Ok(0);
        }
        if let Some(options) = all.unions.pop() {
            let each = options.iter().map(|option| all.clone().and(option));
            return self.count_each(each, depth);
        }
        let Some(reference) = all.references.pop() else { return self.count_parts(&all, depth) };
        let target = self.find(reference).inspect(|target| self.visit_later(target));
        match target {
            _ if all.len() == 0 => Ok(1),
            Some(target) => self.count_each([all.and(target)].into_iter(), depth),
            None => Err(format!(
                "a $ref beside other keywords must be a plain pointer such as \"#/$defs/name\", in \
                 a schema with no inner $id; {reference:?} leads to nothing"
            )),
        }
    }

    fn count_each(
        &mut self,
        each: impl Iterator<Item = Conjunction<'a>>,
        depth: usize,
    ) -> Result<usize, String> {
        let mut height = 0;
        for all in each {
            height = height.max(self.count(all, depth + 1)?);
            if self.bytes > MOST_BYTES {
                break;
            }
        }
        Ok(height + 1)
    }

    fn count_parts(&mut self, all: &Conjunction<'a>, depth: usize) -> Result<usize, String> {
        let parts = &all.parts;
        self.nodes += 1;
        let copies = parts.iter().map(|part| list(part, "enum").len().max(1));
        let copies = copies.fold(1, usize::saturating_mul);
        let (each, once) = parts
            .iter()
            .copied()
            .map(own_bytes)
            .fold((0, 0), |sum, more| (sum.0 + more.0, sum.1 + more.1));
        self.bytes = self.bytes.saturating_add(copies.saturating_mul(each)).saturating_add(once);

        let before = self.bytes;
        let mut names = HashSet::new();
        let listed = parts.iter().flat_map(|part| named(part, "properties"));
        let listed = listed.map(|(name, _)| name).filter(|&name| names.insert(name));
        let properties = listed.map(Some).chain([None]).map(|name| {
            Conjunction::of(parts.iter().flat_map(|part| {
                let own = name.and_then(|name| part.get("properties")?.get(name));
                let matching = named(part, "patternProperties").map(|(_, schema)| schema);
                own.or(part.get("additionalProperties")).into_iter().chain(matching)
            }))
        });
        let longest = parts.iter().map(|part| tuple(part).len()).max().unwrap_or(0);
        let items = (0..=longest).map(|index| {
            Conjunction::of(parts.iter().filter_map(|part| {
                let rest = part.get("items").filter(|items| items.is_object());
                tuple(part).get(index).or(rest).or(part.get("additionalItems"))
            }))
        });
        let height = self.count_each(properties.chain(items).filter(|all| all.len() > 0), depth)?;
        // The library compiles a type as often as it is listed.
        let repeats = parts.iter().map(|part| repeats(list(part, "type")));
        let inner = (self.bytes - before).saturating_mul(repeats.fold(1, usize::saturating_mul));
        self.bytes = before.saturating_add(inner);
        // It also recurses along an object's properties.
        Ok(height + 1 + names.len() / 4)
    }
}

/// What a part takes in each copy, and what it takes once.
fn own_bytes(part: &Node) -> (usize, usize) {
    let required = list(part, "required").iter().filter_map(Value::as_str);
    let names = named(part, "properties").map(|(name, _)| name.as_str()).chain(required);
    let patterns = named(part, "patternProperties").map(|(pattern, _)| pattern.as_str());
    let patterns: Vec<_> = patterns.chain(part.get("pattern").and_then(Value::as_str)).collect();
    // The library keeps `\d` and `\w` to ASCII.
    let classes: usize = patterns.iter().map(|pattern| classes::bytes(pattern, b"pP")).sum();
    let patterns: usize = patterns.into_iter().map(str::len).sum();
    let constants = part.get("const").into_iter().chain(part.get("enum"));
    let each = names.map(|name| NODE_BYTES + name.len() * TEXT_BYTES).sum::<usize>();
    let once = constants.map(|it| json_size::weighted(it, NODE_BYTES, TEXT_BYTES)).sum::<usize>();
    (NODE_BYTES + each + patterns * TEXT_BYTES, once + patterns * PATTERN_BYTES + classes)
}

fn repeats(types: &[Value]) -> usize {
    let count = |name| types.iter().filter(|listed| *listed == name).count();
    count("object").max(count("array")).max(1)
}

fn list<'a>(node: &'a Node, key: &str) -> &'a [Value] {
    node.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn tuple(node: &Node) -> &[Value] {
    Some(list(node, "prefixItems")).filter(|it| !it.is_empty()).unwrap_or(list(node, "items"))
}

fn named<'a>(node: &'a Node, key: &str) -> impl Iterator<Item = (&'a String, &'a Value)> + use<'a> {
    node.get(key).and_then(Value::as_object).into_iter().flatten()
}
