//! The names that users depend on. `compat/public.txt` lists them, and none may go or change.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use penstock_policy::{PARAMETERS, Settings};
use serde_json::Value;

use crate::support::{Copier, Server, file, output, text};

type Lines = BTreeSet<String>;

const COMMANDS: [&str; 16] = [
    "penstock serve",
    "penstock generate",
    "penstock run",
    "penstock chat",
    "penstock pull",
    "penstock inspect",
    "penstock tokenize",
    "penstock conform",
    "penstock-gateway",
    "penstock-operator",
    "kubectl-penstock status",
    "kubectl-penstock diff",
    "kubectl-penstock chat",
    "kubectl-penstock promote",
    "kubectl-penstock rollback",
    "kubectl-penstock import",
];

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn yaml(path: &str) -> Value {
    serde_yaml::from_str(&fs::read_to_string(repository(path)).unwrap()).unwrap()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Each flag that opens a line of the command's help, and each variable.
fn flags(command: &str, lines: &mut Lines) {
    let mut words = command.split(' ');
    let program = Path::new(env!("CARGO_BIN_EXE_penstock")).with_file_name(words.next().unwrap());
    assert!(program.exists(), "{command} is not built; run `make build` first");
    let mut help = Command::new(program);
    help.args(words).arg("--help").env_clear();
    let help = output(help, "");
    for line in help.lines().filter(|line| line.len() - line.trim_start().len() <= 6) {
        let names =
            line.split_whitespace().take_while(|word| word.starts_with('-') && word.len() > 1);
        lines.extend(names.map(|name| format!("flag {command} {}", name.trim_end_matches(','))));
    }
    let is_variable = |word: &&str| word.starts_with("LLAMA_") || word.starts_with("PENSTOCK_");
    let variables = help.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    lines.extend(variables.filter(is_variable).map(|name| format!("variable {name}")));
}

/// Each field of a JSON schema, with each type and each word that it takes.
fn fields(path: &str, schema: &Value, lines: &mut Lines) {
    for taken in [&schema["type"], &schema["enum"]].into_iter().filter(|it| !it.is_null()) {
        let each = taken.as_array().map_or(std::slice::from_ref(taken), Vec::as_slice);
        lines.extend(
            each.iter().map(|word| format!("{path} {}", word.to_string().trim_matches('"'))),
        );
    }
    for (name, field) in entries(&schema["properties"]) {
        fields(&format!("{path}.{name}"), field, lines);
    }
    for part in ["allOf", "anyOf"].iter().filter_map(|key| schema[key].as_array()).flatten() {
        fields(path, part, lines);
    }
    if let Some(items) = schema.get("items") {
        fields(&format!("{path}[]"), items, lines);
    }
}

fn of_server(lines: &mut Lines) {
    let policy = file("{tenants: [{name: a}], apiKeysDir: none}");
    let flags = ["--admin-port", "0", "--policy", text(&policy), "--api-key", "k"];
    let mut server = Copier::new().serve(&flags);
    let document = server.send("GET /openapi.json", &[("x-api-key", "k")], "").json();
    for (path, methods) in entries(&document["paths"]) {
        lines.extend(entries(methods).map(|(method, _)| format!("route {path} {method}")));
    }
    for (name, schema) in entries(&document["components"]["schemas"]) {
        fields(&format!("body {name}"), schema, lines);
    }
    let admin = server.wait_for_log("the admin port is http://");
    let page = Server::send_to(&admin, "GET /metrics", &[], "").text;
    let series = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    lines.extend(series.map(|series| format!("metric {series}")));
}

fn current() -> Lines {
    let mut lines = Lines::new();
    for command in COMMANDS {
        flags(command, &mut lines);
    }
    of_server(&mut lines);
    let defaults = Settings::default();
    let default = |row: &penstock_policy::Parameter| {
        format!("default {} {}", row.field, row.request_value(&defaults))
    };
    lines.extend(PARAMETERS.iter().map(default));
    for version in yaml("crds/inferenceservices.yaml")["spec"]["versions"].as_array().unwrap() {
        let name = format!("resource {}", version["name"].as_str().unwrap());
        fields(&name, &version["schema"]["openAPIV3Schema"], &mut lines);
    }
    fields("chart values", &yaml("charts/penstock/values.schema.json"), &mut lines);
    lines
}

#[test]
fn no_public_name_has_gone_or_changed() {
    let (path, current) = (repository("compat/public.txt"), current());
    if std::env::var_os("UPDATE_PUBLIC").is_some() {
        fs::write(&path, current.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    }
    let promised = fs::read_to_string(path).unwrap();
    let gone: Vec<_> = promised.lines().filter(|line| !current.contains(*line)).collect();
    assert!(!promised.is_empty());
    assert!(gone.is_empty(), "{gone:#?} would break users; if that is meant, run `make public`");
}
