//! The tools that a request offers, in any API's spelling.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::content::typed;
use super::parts::required;
use crate::read::{FromFields, Json, Object, Read, Reading, any_of, list_of, object, refuse};
use crate::request::{Tool, ToolOrigin, ToolOrigins};

const MAX_TOOLS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;
/// For a tool's places in the tables of names, and for a custom tool's schema.
const TOOL_BYTES: usize = 4096;
/// The one argument of the function that stands for a custom tool.
pub const CUSTOM_INPUT: &str = "input";

object! {
    struct Function {
        name: ToolName,
        description: Option<String>,
        parameters as "parameters" | "input_schema": Option<Parameters>,
        strict: bool,
    }
}

object! {
    struct Group {
        name: ToolName,
        description: Option<String>,
    }
}

object! {
    struct CustomFormat {
        definition: Option<String>,
    }
}

struct ToolName(String);

struct Parameters(Value);

/// Those that the model can call. A tool that a hosted service would run is left out.
#[derive(Default)]
pub struct Tools(Vec<(Tool, ToolOrigin)>);

/// The tools under the names that the model sees, each once.
#[derive(Default)]
pub struct Toolbox {
    pub tools: Vec<Tool>,
    pub origins: ToolOrigins,
    /// By group, and then by the name within it.
    names: HashMap<(Option<String>, String), String>,
}

impl Tools {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Leaves out the custom tools, for an API whose replies have no place for their calls.
    pub fn only_functions(mut self) -> Self {
        self.0.retain(|(_, origin)| !origin.is_custom);
        self
    }

    /// For an API in which `custom` names an ordinary function, here one with no arguments.
    pub fn schemas_optional(mut self) -> Self {
        for (tool, _) in self.0.iter_mut().filter(|(_, origin)| origin.is_custom) {
            tool.parameters.clear();
        }
        self
    }

    pub fn add_all(&mut self, list: Json) -> Reading<()> {
        list.each(|tool| self.add(tool, None))
    }

    pub fn join(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    fn add(&mut self, json: Json, group: Option<&str>) -> Reading<()> {
        let fields = json.fields()?;
        let kind = Option::<String>::field(&fields, &["type"])?;
        let kind = kind.as_deref().unwrap_or("function");
        if kind == "namespace" && group.is_none() {
            let Group { name: ToolName(name), description } = Group::from_fields(&fields)?;
            let (first, tools) = (self.0.len(), required(fields.get("tools"), "tools")?);
            tools.each(|tool| self.add(tool, Some(&name))).map_err(|it| it.within("tools"))?;
            if let (Some((tool, _)), Some(text)) = (self.0.get_mut(first), description) {
                json.tally.charge(text.len())?;
                tool.description = format!("{name}: {text}\n{}", tool.description);
            }
            return Ok(());
        }
        let has_schema = fields.get("input_schema").is_some();
        if !(has_schema || matches!(kind, "function" | "custom")) {
            return Ok(());
        }
        let Function { name: ToolName(name), description, parameters, strict } =
            match fields.get(kind) {
                Some(wrapped) => Function::read(wrapped).map_err(|error| error.within(kind))?,
                None => Function::from_fields(&fields)?,
            };
        json.tally.charge(TOOL_BYTES)?;
        let is_custom = kind == "custom" && !has_schema;
        let parameters = if is_custom {
            custom_schema(Read::field(&fields, &["format"])?)
        } else {
            object_schema(parameters.map(|it| it.0), strict)?
        };
        let origin = ToolOrigin { name: name.clone(), group: group.map(Into::into), is_custom };
        let tool = Tool { name, description: description.unwrap_or_default(), parameters, strict };
        json.push(&mut self.0, (tool, origin))?;
        // A tool that is repeated counts once, so the limit itself is applied later.
        if self.0.len() > 4 * MAX_TOOLS { too_many("") } else { Ok(()) }
    }

    /// A tool of a group keeps its own name, unless another tool has that too.
    pub fn named(mut self) -> Reading<Toolbox> {
        let mut seen = HashSet::new();
        self.0.retain(|(_, origin)| seen.insert((origin.group.clone(), origin.name.clone())));
        if self.0.len() > MAX_TOOLS {
            return too_many("tools");
        }
        let plain = self.0.iter().filter(|(_, origin)| origin.group.is_none());
        let mut taken: HashSet<_> = plain.map(|(tool, _)| tool.name.clone()).collect();
        let (mut tools, mut origins, mut names) = <(Vec<_>, ToolOrigins, HashMap<_, _>)>::default();
        for (index, (mut tool, origin)) in self.0.into_iter().enumerate() {
            if let Some(group) = &origin.group {
                let qualified = format!("{group}.{}", tool.name);
                let numbered = (index..).map(|number| format!("{qualified}.{number}"));
                let mut choices =
                    [tool.name.clone(), qualified.clone()].into_iter().chain(numbered);
                tool.name = choices.find(|name| taken.insert(name.clone())).unwrap_or_default();
            }
            names.insert((origin.group.clone(), origin.name.clone()), tool.name.clone());
            origins.insert(tool.name.clone(), origin);
            tools.push(tool);
        }
        Ok(Toolbox { tools, origins, names })
    }
}

fn too_many<T>(field: &str) -> Reading<T> {
    refuse(field, format!("may have {MAX_TOOLS} entries at most"))
}

/// Arguments are an object. A schema that says otherwise is loosened, unless the tool is strict.
fn object_schema(schema: Option<Value>, strict: bool) -> Reading<Object> {
    let allows_objects = |kind: &Value| {
        kind.is_null()
            || kind == "object"
            || kind.as_array().is_some_and(|it| it.contains(&"object".into()))
    };
    match schema {
        Some(Value::Object(mut schema))
            if !strict || schema.get("type").is_none_or(allows_objects) =>
        {
            if let Some(kind) = schema.get_mut("type").filter(|kind| !kind.is_null()) {
                *kind = "object".into();
            }
            Ok(schema)
        }
        Some(_) if strict => refuse("parameters", "must be the schema of an object"),
        _ => Ok(Object::new()),
    }
}

/// A custom tool takes free text. The model is shown the grammar of that text, and is not held to it.
fn custom_schema(format: Option<CustomFormat>) -> Object {
    let help = match format.and_then(|format| format.definition) {
        Some(grammar) => format!("The tool's whole input, in this grammar:\n{grammar}"),
        None => "The tool's whole input".into(),
    };
    let properties = json!({CUSTOM_INPUT: {"type": "string", "description": help}});
    let fields = [
        ("type", json!("object")),
        ("properties", properties),
        ("required", json!([CUSTOM_INPUT])),
    ];
    fields.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

impl Toolbox {
    /// The name by which the model knows a tool.
    pub fn name_of(&self, group: Option<&str>, name: &str) -> Option<&String> {
        self.names.get(&(group.map(Into::into), name.into()))
    }
}

impl Read for ToolName {
    fn read(json: Json) -> Reading<Self> {
        let name = String::read(json)?;
        let needs_escape = |letter: char| letter.is_control() || matches!(letter, '"' | '\\');
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(needs_escape) {
            let problem = format!(
                "must have 1 to {MAX_NAME_BYTES} bytes, and no quote, backslash or control character"
            );
            return refuse("", problem);
        }
        Ok(Self(name))
    }

    fn schema() -> Value {
        String::schema()
    }
}

impl Read for Parameters {
    fn read(json: Json) -> Reading<Self> {
        json.exact().map(Self)
    }

    fn schema() -> Value {
        Value::schema()
    }
}

impl Read for Tools {
    fn read(json: Json) -> Reading<Self> {
        let mut tools = Self::default();
        tools.add_all(json).map(|()| tools)
    }

    fn schema() -> Value {
        let mut flat = Function::schema();
        for name in ["parameters", "input_schema"] {
            flat["properties"][name] = Object::schema();
        }
        let wrapped =
            json!({"type": "object", "required": ["function"], "properties": {"function": flat}});
        let mut group = Group::schema();
        group["properties"]["tools"] = list_of(flat.clone());
        let kind = json!({"type": String::schema()});
        list_of(any_of([
            typed(wrapped, &["function"]),
            typed(flat, &["function", "custom"]),
            typed(group, &["namespace"]),
            json!({"type": "object", "required": ["type"], "properties": kind}),
        ]))
    }

    fn absent() -> Option<Self> {
        Some(Self::default())
    }
}
