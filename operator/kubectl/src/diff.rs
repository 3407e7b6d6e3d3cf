//! `diff`: what applying a file would do to the settings that each caller gets.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use penstock_api::REVISION_FIELDS;
use penstock_policy::{Lock, Origin, Policy, ServerLayers, Tenant};
use serde_json::{Value, json};

use crate::kubectl::Kubectl;
use crate::output::{print, table};
use crate::resource::{Resource, is_policy_field, policy_of};

#[derive(clap::Args)]
pub struct Options {
    /// A file or folder that `kubectl apply` would take, or - for standard input
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Vec<String>,
    /// Apply as `kubectl apply --server-side` does
    #[arg(long)]
    server_side: bool,
    /// The manager that would apply it
    #[arg(long, value_name = "NAME")]
    field_manager: Option<String>,
}

pub fn run(kubectl: &Kubectl, options: &Options) -> Result<ExitCode> {
    let mut args = vec!["apply".to_owned(), "--dry-run=server".into()];
    args.extend(options.filename.iter().map(|file| format!("--filename={file}")));
    args.extend(options.server_side.then(|| "--server-side".into()));
    args.extend(options.field_manager.iter().map(|name| format!("--field-manager={name}")));
    let applied = kubectl.json(&args.iter().map(String::as_str).collect::<Vec<_>>())?;
    let objects = applied["items"].as_array().map_or(std::slice::from_ref(&applied), Vec::as_slice);
    let is_ours = |object: &&Value| {
        let group = object["apiVersion"].as_str().and_then(|it| it.split('/').next());
        object["kind"] == "InferenceService" && group == Some("penstock.dev")
    };
    ensure!(objects.iter().any(|it| is_ours(&it)), "the files hold no InferenceService");

    let mut differs = false;
    for object in objects.iter().filter(is_ours) {
        let [namespace, name] =
            ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or_default());
        let live = Resource::find(&kubectl.in_namespace(namespace), name)?;
        let before = live.as_ref().map(before);
        let changes = between(before.as_ref(), &object["spec"])?;
        differs |= !changes.is_empty();
        let heading = match (&live, changes.is_empty()) {
            (None, _) => "is new",
            (_, true) => "would not change",
            (_, false) => "would change",
        };
        print(format!("{namespace}/{name} {heading}\n{changes}"))?;
    }
    Ok(u8::from(differs).into())
}

/// What callers get now. That is not the spec while a candidate waits, or has failed.
fn before(live: &Resource) -> Value {
    let active = live.status.promotions.first();
    active.map_or_else(|| live.spec().clone(), |active| active.restore(live.spec()))
}

/// The changes from one spec to another, in words. Empty if there are none.
pub fn between(before: Option<&Value>, after: &Value) -> Result<String> {
    let (old, new) = (before.map(policy_of).transpose()?, policy_of(after)?);
    let mut callers = Vec::new();
    for caller in [&new].into_iter().chain(&old).flat_map(callers_of) {
        if !callers.contains(&caller) {
            callers.push(caller);
        }
    }
    let mut sections = Vec::new();
    for caller in callers {
        let was = old.as_ref().map(|policy| view(policy, caller)).transpose()?.flatten();
        sections.push(section(caller, was.as_ref(), view(&new, caller)?.as_ref())?);
    }
    sections.extend(before.map(|before| other_fields(before, after)));
    Ok(sections.concat())
}

/// Each tenant's name or, where there are none, `None` for all who call.
fn callers_of(policy: &Policy) -> Vec<Option<&str>> {
    let tenants: Vec<_> = policy.tenants.iter().map(|tenant| Some(tenant.name.as_str())).collect();
    if tenants.is_empty() { vec![None] } else { tenants }
}

/// Each setting's name and how it stands, in a fixed order.
type View = Vec<(String, String)>;

fn view(policy: &Policy, caller: Option<&str>) -> Result<Option<View>> {
    let tenant = caller.and_then(|name| policy.tenant(name));
    let is_served = callers_of(policy).contains(&caller);
    is_served.then(|| settings(policy, tenant)).transpose()
}

fn section(caller: Option<&str>, was: Option<&View>, is: Option<&View>) -> Result<String> {
    let who = caller.map_or_else(|| "callers with no key".into(), |name| format!("tenant {name}"));
    let Some(is) = is else { return Ok(format!("  {who}: no longer served\n")) };
    let undeclared = settings(&Policy::default(), None)?;
    let pairs = was.unwrap_or(&undeclared).clone().into_iter().zip(is.clone());
    let changed = pairs.filter(|(old, new)| old != new);
    let rows: Vec<_> =
        changed.map(|((name, old), (_, new))| [name, old, "->".into(), new]).collect();
    Ok(match was {
        Some(_) if rows.is_empty() => String::new(),
        Some(_) => format!("  {who}:\n{}", table("    ", &rows)),
        None => format!("  {who}: newly served\n{}", table("    ", &rows)),
    })
}

/// Which declared layer gave a value makes no difference to a caller, but the model's metadata may
/// replace a built-in one.
fn settings(policy: &Policy, tenant: Option<&Tenant>) -> Result<View> {
    let effective = policy.effective(tenant, &ServerLayers::default())?;
    let samplers = effective.entries().map(|entry| {
        let lock = match entry.lock {
            Lock::Open => None,
            Lock::Locked => Some("locked".into()),
            Lock::HeldBy(other) => Some(format!("held by {}", other.name.unwrap_or(other.field))),
        };
        let is_default = entry.origin == Origin::BuiltIn;
        let notes: Vec<String> =
            is_default.then(|| "default".into()).into_iter().chain(lock).collect();
        let notes =
            if notes.is_empty() { String::new() } else { format!(" ({})", notes.join(", ")) };
        let name = entry.parameter.name.unwrap_or(entry.parameter.field);
        (name.to_owned(), format!("{}{notes}", entry.value))
    });
    let declared = json!(effective.limits);
    let limits = ["maxTokens", "concurrentRequests", "tokensPerMinute"].map(|name| {
        (format!("limits.{name}"), declared.get(name).map_or("none".into(), Value::to_string))
    });
    let listed = tenant.and_then(|tenant| tenant.adapters.as_ref());
    let adapters = listed.map_or("as lora".into(), |ids| json!(ids).to_string());
    Ok(samplers.chain([("adapters".into(), adapters)]).chain(limits).collect())
}

fn other_fields(before: &Value, after: &Value) -> String {
    let fields = [before, after].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
    let mut changed: Vec<_> = fields
        .map(String::as_str)
        .filter(|field| !is_policy_field(field) && before[field] != after[field])
        .collect();
    changed.sort_unstable();
    changed.dedup();
    let (restarting, others): (Vec<_>, Vec<_>) = changed
        .into_iter()
        .partition(|field| *field != "rollout" && REVISION_FIELDS.contains(field));
    let line = |fields: Vec<&str>, effect| {
        (!fields.is_empty()).then(|| format!("  {effect}: spec.{}\n", fields.join(", spec.")))
    };
    [line(restarting, "new pods, for"), line(others, "also")].into_iter().flatten().collect()
}
