//! Finds the fields of a body that its route's declaration does not name.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::read::{Fields, Kind, Object};

/// It names the route of a body that came through Vertex AI's.
const REQUEST_FORMAT: &str = "@requestFormat";

/// The top-level fields of each body, by the name of its schema.
pub struct DeclaredFields(HashMap<String, HashSet<String>>);

impl DeclaredFields {
    pub fn new(schemas: &Object) -> Self {
        let names = |schema| {
            let mut names = HashSet::from([REQUEST_FORMAT.to_owned()]);
            collect(schemas, schema, &mut names);
            names
        };
        Self(schemas.iter().map(|(name, schema)| (name.clone(), names(schema))).collect())
    }

    /// A field that is null counts as absent.
    pub fn unknown<'a>(&self, schema: &str, fields: &'a Fields) -> impl Iterator<Item = &'a str> {
        let is_chat = schema == "Tokenize" && fields.get("messages").is_some();
        let declared = [self.0.get(schema), self.0.get("Chat").filter(|_| is_chat)];
        let given = fields.iter().filter(|(_, value)| value.kind() != Kind::Null);
        given
            .map(|(name, _)| name)
            .filter(move |name| !declared.iter().flatten().any(|names| names.contains(*name)))
    }
}

fn collect(schemas: &Object, schema: &Value, names: &mut HashSet<String>) {
    let properties = schema["properties"].as_object().into_iter().flatten();
    names.extend(properties.map(|(name, _)| name.clone()));
    let referred = schema["$ref"].as_str().and_then(|path| schemas.get(path.rsplit('/').next()?));
    for part in schema["allOf"].as_array().into_iter().flatten().chain(referred) {
        collect(schemas, part, names);
    }
}
