//! Where a schema's references lead. Nothing is fetched.

use std::cell::OnceCell;
use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

pub(in crate::grammar) struct Document<'a> {
    root: &'a Value,
    /// The parts that have an address or an anchor. It is smaller than the document.
    named: OnceCell<HashMap<Name<'a>, &'a Value>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Name<'a> {
    Address(&'a str),
    Anchor(&'a str),
}

impl<'a> Document<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, named: OnceCell::new() }
    }

    pub(super) fn root(&self) -> &'a Value {
        self.root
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
            collect_names(self.root, &mut named);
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

fn collect_names<'a>(value: &'a Value, named: &mut HashMap<Name<'a>, &'a Value>) {
    let anchors = ["$anchor", "$dynamicAnchor"].map(|keyword| value[keyword].as_str());
    let old_anchor = address(value).and_then(|id| id.strip_prefix('#'));
    let anchors = anchors.into_iter().flatten().chain(old_anchor).map(Name::Anchor);
    let addresses = address(value).into_iter().flat_map(|id| [id, file_of(id)]).map(Name::Address);
    for name in anchors.chain(addresses) {
        named.entry(name).or_insert(value);
    }
    let entries = value.as_object().into_iter().flat_map(|node| node.values());
    for inner in value.as_array().into_iter().flatten().chain(entries) {
        collect_names(inner, named);
    }
}
