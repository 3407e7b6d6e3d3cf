//! Where each setting of a command line goes in a spec.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use penstock_api::{Pictures, reserved_advice};
use penstock_policy::{FlagInput, FlagReader, Mode, Parameter, Policy};
use serde_json::{Value, json};

use super::command_line::{CommandLine, Setting};
use super::model::{self, Model};
use super::pictures;

/// They take a path, though their names do not end in `-file`, `-path` or `-dir`.
const TAKE_PATHS: [&str; 7] = [
    "--lora",
    "--lora-scaled",
    "--spec-draft-model",
    "--control-vector",
    "--control-vector-scaled",
    "--lookup-cache-static",
    "--lookup-cache-dynamic",
];
const LONGEST_ARGUMENT: usize = 8192;
const LONGEST_NAME: usize = 63;

#[derive(Default)]
pub struct Draft {
    pub name: String,
    pub spec: Value,
    /// A flag or variable, and why. No value is quoted, since it may be a key.
    pub left_out: Vec<(String, String)>,
    pub advice: Vec<String>,
}

struct Parts<'a> {
    sampling: FlagReader,
    /// The last value of each flag that has a field of its own.
    fields: BTreeMap<&'a str, &'a str>,
    pictures: Pictures,
    args: Vec<String>,
    env: Vec<Value>,
}

impl Draft {
    pub fn of(line: &CommandLine, claim: &str) -> Result<Self> {
        let escapes = line.settings.iter().rfind(|setting| setting.id() == "--escape");
        let escapes = escapes.is_none_or(|setting| !setting.name.starts_with("--no"));
        let mut parts = Parts {
            // Earlier builds of llama-server took -1 for the whole history, as a policy does.
            sampling: FlagReader::new(Mode::Offline).escapes(escapes),
            fields: BTreeMap::new(),
            pictures: Pictures::default(),
            args: Vec::new(),
            env: Vec::new(),
        };
        let mut draft = Self::default();
        for setting in &line.settings {
            if let Err(why) = parts.place(setting) {
                draft.left_out.push((setting.name.clone(), format!("{why:#}")));
            }
        }
        if line.other_words > 0 {
            let what = format!("{} of the words", line.other_words);
            draft.left_out.push((what, "they are no part of llama-server's command".into()));
        }
        draft.assemble(parts, claim)?;
        Ok(draft)
    }

    fn assemble(&mut self, parts: Parts, claim: &str) -> Result<()> {
        let model = Model::of(&parts.fields, claim)?;
        self.name = resource_name(parts.fields.get("--alias").copied().unwrap_or(model.name()));
        let number = |flag| parts.fields.get(flag).and_then(|text| count(text).ok());

        // As in llama-server, --no-mmproj beats the other flags for pictures.
        let is_off = parts.pictures.enabled == Some(false);
        let projector = Model::projector(&parts.fields, claim).filter(|_| !is_off);
        for (field, file) in [("uri", Some(model)), ("projector", projector)] {
            let Some(Model { uri, local_path }) = file else { continue };
            self.spec["model"][field] = uri.into();
            let advice =
                |path| format!("copy {path} to the claim {claim}, or change spec.model.{field}");
            self.advice.extend(local_path.map(advice));
        }
        if is_off {
            self.spec["pictures"] = json!({"enabled": false});
        } else if parts.pictures != Pictures::default() {
            self.spec["pictures"] = json!(parts.pictures);
        }
        if let Some(tokens) = number("--ctx-size").filter(|&tokens| tokens > 0) {
            self.spec["model"]["contextSize"] = tokens.into();
        }
        let mut sampling = parts.sampling.finish();
        let stops = sampling.stop.take().unwrap_or_default();
        // Through text, so that 0.7 stays 0.7 and the result is known to be a valid declaration.
        let policy = Policy::new(sampling, stops).to_yaml();
        Policy::from_yaml(&policy).context("a resource cannot declare these sampler flags")?;
        let policy: serde_json::Map<_, _> = serde_yaml::from_str(&policy)?;
        for (field, value) in policy.into_iter().filter(|(_, value)| *value != json!({})) {
            self.spec[field] = value;
        }
        if !parts.args.is_empty() {
            self.spec["server"] = json!({"args": parts.args});
        }
        if !parts.env.is_empty() {
            self.spec["pod"] = json!({"env": parts.env});
        }
        if let Some(port) = number("--port").filter(|port| (1..=65_535).contains(port)) {
            self.spec["service"] = json!({"port": port});
        }
        Ok(())
    }
}

impl<'a> Parts<'a> {
    fn place(&mut self, setting: &'a Setting) -> Result<()> {
        let kind = if setting.is_variable { "variable" } else { "flag" };
        let flag = setting.flag.ok_or_else(|| anyhow!("llama-server b10621 has no such {kind}"))?;
        ensure!(setting.values.len() >= flag.values, "its value is missing");
        let (id, value) = (setting.id(), setting.values.first().map_or("", String::as_str));
        if let Some(parameter) = Parameter::by_flag(id) {
            let reads_file =
                |it: &penstock_policy::Flag| it.names.contains(&id) && it.input == FlagInput::File;
            let text =
                if parameter.flags.iter().any(reads_file) { read(value)? } else { value.into() };
            return Ok(self.sampling.set(id, &text)?);
        }
        if matches!(id, "--ctx-size" | "--port") {
            count(value)?;
        }
        match id {
            _ if model::FLAGS.contains(&id)
                || matches!(id, "--ctx-size" | "--port" | "--alias") =>
            {
                self.fields.insert(id, value);
            }
            _ if pictures::FLAGS.contains(&id) => pictures::set(&mut self.pictures, id, setting)?,
            // The first has done its work, and the operator sees to the others.
            "--escape" | "--host" | "--metrics" => {}
            "--api-key" | "--api-key-file" => {
                bail!(
                    "the service will be open to all until it has spec.tenants and spec.apiKeysSecret"
                )
            }
            "--chat-template-file" => self.pass_on(["--chat-template".into(), read(value)?])?,
            _ => self.carry(setting, flag.obstacle())?,
        }
        Ok(())
    }

    fn carry(&mut self, setting: &Setting, obstacle: Option<String>) -> Result<()> {
        let id = setting.id();
        if let Some(advice) = reserved_advice(id) {
            bail!("it {advice}");
        }
        if let Some(obstacle) = obstacle {
            bail!(obstacle);
        }
        let takes_path = ["-file", "-path", "-dir"].iter().any(|ending| id.ends_with(ending));
        ensure!(
            !takes_path && !TAKE_PATHS.contains(&id),
            "it names a path that a pod does not have"
        );
        if setting.is_variable {
            self.env.retain(|variable| variable["name"] != setting.name);
            self.env.push(json!({"name": setting.name, "value": setting.values[0]}));
            return Ok(());
        }
        self.pass_on([setting.name.clone()].into_iter().chain(setting.values.clone()))
    }

    fn pass_on(&mut self, words: impl IntoIterator<Item = String>) -> Result<()> {
        let words: Vec<_> = words.into_iter().collect();
        let fits = words.iter().all(|word| word.len() <= LONGEST_ARGUMENT);
        ensure!(fits, "an item of spec.server.args holds at most {LONGEST_ARGUMENT} bytes");
        self.args.extend(words);
        Ok(())
    }
}

impl Setting {
    fn id(&self) -> &'static str {
        self.flag.map_or("", |flag| &flag.id)
    }
}

fn count(text: &str) -> Result<u32> {
    text.trim().parse().map_err(|_| anyhow!("{text:?} is no whole number"))
}

fn read(path: &str) -> Result<String> {
    penstock_text::read(path).with_context(|| format!("cannot read {path}"))
}

/// A name that the resource's Service can have too.
fn resource_name(text: &str) -> String {
    let first = text.split(',').next().unwrap_or_default().to_ascii_lowercase();
    let words = first.split(|character: char| !character.is_ascii_alphanumeric());
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if !name.starts_with(|first: char| first.is_ascii_lowercase()) {
        name.insert_str(0, "model-");
    }
    name.truncate(LONGEST_NAME);
    name.trim_end_matches('-').into()
}
