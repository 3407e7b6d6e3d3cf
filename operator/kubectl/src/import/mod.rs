//! `import`: a llama-server command line as a resource. It needs no cluster.

mod catalog;
mod command_line;
mod draft;
mod model;
mod pictures;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::draft::Draft;
use crate::kubectl::Kubectl;
use crate::output::{print, remark};

#[derive(clap::Args)]
pub struct Options {
    /// The resource's name; the alias or the model's name by default
    #[arg(long)]
    name: Option<String>,
    /// The claim that will hold a model that is now a local file
    #[arg(long, default_value = "models")]
    claim: String,
    /// Fail, and print no resource, if anything is not carried
    #[arg(long)]
    strict: bool,
    /// The command line: its words after --, or one quoted text; standard input by default
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    words: Vec<String>,
}

pub fn run(kubectl: &Kubectl, options: &Options) -> Result<()> {
    let words = match &options.words[..] {
        [] => {
            let mut bytes = Vec::new();
            let read = std::io::Read::read_to_end(&mut std::io::stdin(), &mut bytes);
            let text = read.and_then(|_| penstock_text::decode(&bytes));
            command_line::split(&text.context("cannot read standard input")?)?
        }
        [text] => command_line::split(&penstock_text::lossy(text))?,
        words => words.to_vec(),
    };
    let draft = Draft::of(&command_line::read(&words), &options.claim)?;
    for (what, why) in &draft.left_out {
        remark(format!("not carried: {what}: {why}"));
    }
    for advice in &draft.advice {
        remark(format!("note: {advice}"));
    }
    ensure!(!options.strict || draft.left_out.is_empty(), "not all of it can be carried");

    let mut metadata = json!({"name": options.name.as_ref().unwrap_or(&draft.name)});
    if let Some(namespace) = &kubectl.namespace {
        metadata["namespace"] = namespace.as_str().into();
    }
    print(serde_yaml::to_string(&json!({
        "apiVersion": "penstock.dev/v1alpha1",
        "kind": "InferenceService",
        "metadata": metadata,
        "spec": draft.spec,
    }))?)
}
