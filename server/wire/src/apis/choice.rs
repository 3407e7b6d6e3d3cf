//! `tool_choice`, in any API's spelling.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::content::typed;
use super::tools::Toolbox;
use crate::read::{FromFields, Json, Kind, Read, Reading, any_of, excerpt, object, refuse};
use crate::request::{ToolChoice, ToolOrigin};

object! {
    /// A tool by its name, which may be wrapped as the chat API does.
    struct Reference {
        kind as "type": Option<String>,
        name: Option<String>,
        namespace: Option<String>,
        wrapped as "function" | "custom": Option<Named>,
    }
}

object! {
    struct Named {
        name: String,
    }
}

object! {
    struct Allowed {
        mode: Option<String>,
        tools: Vec<Reference>,
    }
}

/// A choice, with its tools as the client names them.
pub struct Choice {
    is_required: bool,
    among: Among,
}

enum Among {
    All,
    Nothing,
    One(Reference),
    Some(Vec<Reference>),
}

pub fn resolve(tools: &Toolbox, choice: Option<Choice>) -> Reading<ToolChoice> {
    let Some(Choice { is_required, among }) = choice else { return Ok(ToolChoice::Auto) };
    let find = |tool: &Reference| {
        let name = tool.name()?;
        let shown = || tools.origins.get_key_value(name).map(|(name, _)| name);
        tools.name_of(tool.namespace.as_deref(), name).or_else(shown).cloned()
    };
    let nothing =
        || refuse("tool_choice", "asks for a call, but there are no tools that can run here");
    match among {
        Among::Nothing => Ok(ToolChoice::None),
        Among::All if !is_required => Ok(ToolChoice::Auto),
        Among::All if tools.tools.is_empty() => nothing(),
        Among::All => Ok(ToolChoice::Required),
        Among::One(tool) => find(&tool).map(ToolChoice::Named).map_or_else(
            || {
                let name = excerpt(tool.name().or(tool.kind.as_deref()).unwrap_or_default());
                let problem =
                    format!("names {name:?}, which is not among the tools that can run here");
                refuse("tool_choice", problem)
            },
            Ok,
        ),
        Among::Some(allowed) => {
            let groups = allowed.iter().filter(|it| it.kind.as_deref() == Some("namespace"));
            let groups: HashSet<_> = groups.filter_map(Reference::name).collect();
            let is_in_group =
                |origin: &ToolOrigin| origin.group.as_deref().is_some_and(|it| groups.contains(it));
            let grouped = tools.origins.iter().filter(|(_, origin)| is_in_group(origin));
            let names =
                allowed.iter().filter_map(find).chain(grouped.map(|(name, _)| name.clone()));
            match names.collect::<BTreeSet<_>>() {
                names if !names.is_empty() => Ok(ToolChoice::Among { names, is_required }),
                _ if is_required => nothing(),
                _ => Ok(ToolChoice::None),
            }
        }
    }
}

impl Reference {
    fn name(&self) -> Option<&str> {
        self.wrapped.as_ref().map(|wrapped| &*wrapped.name).or(self.name.as_deref())
    }
}

impl Read for Choice {
    fn read(json: Json) -> Reading<Self> {
        let of_word = |word: &str| match word {
            "auto" => Some(Self { is_required: false, among: Among::All }),
            "required" | "any" => Some(Self { is_required: true, among: Among::All }),
            "none" => Some(Self { is_required: false, among: Among::Nothing }),
            _ => None,
        };
        let unknown = || refuse("", "must be auto, none, required or a function");
        if json.kind() == Kind::String {
            return of_word(&json.string()?).map_or_else(unknown, Ok);
        }
        let fields = json.fields()?;
        let tool = Reference::from_fields(&fields)?;
        match tool.kind.as_deref() {
            Some("allowed_tools") => {
                let Allowed { mode, tools } =
                    Allowed::read(fields.get("allowed_tools").unwrap_or(json))?;
                let is_required = mode.is_some_and(|mode| mode == "required");
                Ok(Self { is_required, among: Among::Some(tools) })
            }
            None | Some("function" | "tool" | "custom") if tool.name().is_none() => {
                refuse("name", "is required")
            }
            kind => Ok(kind
                .and_then(of_word)
                .unwrap_or(Self { is_required: true, among: Among::One(tool) })),
        }
    }

    fn schema() -> Value {
        let kinds = ["auto", "any", "none", "function", "tool", "custom"];
        let words = json!({"enum": ["auto", "none", "required"]});
        any_of([
            words,
            typed(Reference::schema(), &kinds),
            typed(Allowed::schema(), &["allowed_tools"]),
        ])
    }
}
