//! Where a schema's references lead. Nothing is fetched.

use std::cell::OnceCell;
use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

/// An entry in a map that has just doubled.
const NAME_BYTES: usize = 128;

pub(in crate::grammar) struct Document<'a> {
    root: &'a Value,
    /// The parts that have an address or an anchor, and how many names they have.
    named: OnceCell<HashMap<Name<'a>, &'a Value>>,
    names: OnceCell<usize>,
}

#[derive(PartialEq, Eq, Hash)]
enum Name<'a> {
    Address(&'a str),
    Anchor(&'a str),
}

impl<'a> Document<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, named: OnceCell::new(), names: OnceCell::new() }
    }

    pub(super) fn root(&self) -> &'a Value {
        self.root
    }

    /// What [`Self::resolve`] will allocate.
    pub(super) fn bytes_to_resolve(&self, reference: &str) -> usize {
        if reference == "#" || reference.starts_with("#/") || self.named.get().is_some() {
            return 0;
        }
        let names = self.names.get_or_init(|| {
            let mut count = 0;
            each_name(self.root, &mut |_, _| count += 1);
            count
        });
        names * NAME_BYTES
    }

    /// The target, and the resource that it lies in. `scope` is that of the reference.
    pub(super) fn resolve<'b>(
        &'b self,
        reference: &'b str,
        scope: &'b Value,
    ) -> Option<[&'b Value; 2]> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let fragment = percent_decode_str(fragment).decode_utf8_lossy();
        let resource = match address {
            "" => scope,
            "json-schema:///" => self.root,
            _ => [address, file_of(address)]
                .into_iter()
                .find_map(|it| self.find(&Name::Address(it)))?,
        };
        if !fragment.is_empty() && !fragment.starts_with('/') {
            return Some([self.find(&Name::Anchor(&fragment))?, resource]);
        }
        // Generators that give a part an `$id` often go on pointing from the root.
        [resource, self.root].into_iter().find_map(|from| Some([follow(from, &fragment)?, from]))
    }

    fn find(&self, name: &Name) -> Option<&'a Value> {
        let named: &HashMap<Name, _> = self.named.get_or_init(|| {
            let mut named = HashMap::new();
            each_name(self.root, &mut |name, part| _ = named.entry(name).or_insert(part));
            named
        });
        named.get(name).copied()
    }
}

/// The address that a schema gives itself.
pub(super) fn address(schema: &Value) -> Option<&str> {
    schema["$id"].as_str().or(schema["id"].as_str()).map(|id| id.trim_end_matches('#'))
}

fn file_of(address: &str) -> &str {
    address.rsplit('/').next().unwrap_or(address)
}

fn follow<'a>(from: &'a Value, pointer: &str) -> Option<&'a Value> {
    pointer.split('/').skip(1).try_fold(from, |value, step| match value {
        Value::Array(list) => list.get(step.parse::<usize>().ok()?),
        _ => value.get(step.replace("~1", "/").replace("~0", "~")),
    })
}

fn each_name<'a>(value: &'a Value, visit: &mut dyn FnMut(Name<'a>, &'a Value)) {
    let anchors = ["$anchor", "$dynamicAnchor"].map(|keyword| value[keyword].as_str());
    let old_anchor = address(value).and_then(|id| id.strip_prefix('#'));
    let anchors = anchors.into_iter().flatten().chain(old_anchor).map(Name::Anchor);
    let addresses = address(value).into_iter().flat_map(|id| [id, file_of(id)]).map(Name::Address);
    for name in anchors.chain(addresses) {
        visit(name, value);
    }
    let entries = value.as_object().into_iter().flat_map(|node| node.values());
    for inner in value.as_array().into_iter().flatten().chain(entries) {
        each_name(inner, visit);
    }
}
