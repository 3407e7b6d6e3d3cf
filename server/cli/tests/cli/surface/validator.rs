//! The manifest against the real flag parser, router and request types, in both directions.

use std::collections::BTreeSet;

use penstock_conformance::manifest::{Entry, Kind, State, entries, live_checks};
use penstock_policy::PARAMETERS;
use serde_json::{Value, json};

use super::{ENTRY, actions, all_scripts, assert_none, assert_up_to_date, compat_folder, naming};
use crate::support::{Copier, merged, output, penstock};

fn of_kind(kind: Kind) -> impl Iterator<Item = &'static Entry> {
    entries().iter().filter(move |entry| entry.kind() == kind)
}

fn is_refused(entry: &Entry) -> bool {
    entry.checks.iter().any(|check| check.ends_with(".refused"))
}

/// What the binary has and the manifest lacks must be exactly what `unlisted/` admits to.
fn assert_unlisted(file: &str, kind: Kind, ours: BTreeSet<String>) {
    let theirs: BTreeSet<_> =
        of_kind(kind).flat_map(|entry| entry.spellings().chain(entry.env.as_deref())).collect();
    let own = ours.into_iter().filter(|name| !theirs.contains(&**name));
    let lines: String = own.map(|name| name + "\n").collect();
    assert_up_to_date(&compat_folder().join("unlisted").join(file), &lines);
}

#[test]
fn every_entry_is_classed_once() {
    let pin = std::fs::read(compat_folder().join("b10621/pin.json")).unwrap();
    let pinned = &serde_json::from_slice::<Value>(&pin).unwrap()["entries"];
    let counts = [Kind::Option, Kind::Route, Kind::Field].map(|kind| of_kind(kind).count());
    assert_eq!(json!(counts), json!([pinned["options"], pinned["routes"], pinned["fields"]]));
    let ids: BTreeSet<_> = entries().iter().map(|entry| &entry.id).collect();
    assert_eq!(ids.len(), entries().len());

    let files = std::fs::read_dir(compat_folder().join("b10621")).unwrap();
    let found: BTreeSet<_> = files.map(|file| file.unwrap().file_name()).collect();
    let areas = entries().iter().map(|entry| entry.area).chain(["pin"]);
    assert_eq!(found, areas.map(|area| format!("{area}.json").into()).collect());
}

#[test]
fn every_state_has_its_note_and_its_checks() {
    let (scripts, live, mut faults) = (all_scripts(), live_checks(), Vec::new());
    for entry in entries() {
        let Entry { id, state, checks, note, area, .. } = entry;
        let mut require =
            |holds: bool, rule| faults.extend((!holds).then(|| format!("{id}: {rule}")));
        let own: Vec<_> = scripts.iter().filter(|script| checks.contains(&script.name)).collect();
        let exists = |name| live.contains(name) || own.iter().any(|script| script.name == *name);
        require(!checks.is_empty() && checks.iter().all(exists), "must name checks that exist");
        require((*state == State::Supported) == note.is_none(), "only supported has no note");
        let differs = own.iter().any(|script| script.first_difference().is_some());
        require(differs == (*state == State::ByDesign), "only by_design has a step that differs");
        require(is_refused(entry) || *state != State::Deferred, "deferred must be refused");
        require(!is_refused(entry) || !entry.works(), "what works cannot be refused");
        require(*state != State::Deferred || *area != "sampling-and-grammar", "cannot be deferred");
        let gives_it = own
            .iter()
            .map(|script| actions(script))
            .any(|text| text.contains(ENTRY) || entry.spellings().any(|name| text.contains(name)));
        require(entry.works() || gives_it, "no check of it gives it");
    }
    let mut names = BTreeSet::new();
    for script in &scripts {
        if naming(script).next().is_none() || !names.insert(&script.name) {
            faults.push(format!("{} is defined twice, or no entry names it", script.name));
        }
    }
    assert_none(&faults);
}

/// A row of the parser's tables, as `--help` prints it from them.
struct Flag {
    spellings: Vec<String>,
    values: usize,
    env: Option<String>,
    is_no_op: bool,
}

fn parser_flags() -> Vec<Flag> {
    let help = output(penstock(&["serve", "--help"]), "");
    let rows = help.split("\n\n").flat_map(|group| {
        group.split("\n  -").skip(1).map(|row| {
            let head = format!("-{}", row.lines().next().unwrap().split("  ").next().unwrap());
            let names = head.split(", ").map(|name| name.split(' ').next().unwrap().to_owned());
            let last = row.split_whitespace().last().unwrap();
            Flag {
                spellings: names.collect(),
                values: head.rsplit(", ").next().unwrap().split(' ').count() - 1,
                env: last.strip_prefix('[').and_then(|name| name.strip_suffix(']')).map(Into::into),
                is_no_op: group.starts_with("Accepted without effect"),
            }
        })
    });
    rows.collect()
}

#[test]
fn the_flag_parser_and_the_manifest_agree() {
    let (flags, mut faults) = (parser_flags(), Vec::new());
    for entry in of_kind(Kind::Option) {
        let has = |flag: &Flag, name: &str| flag.spellings.iter().any(|known| known == name);
        let flag = flags.iter().find(|flag| entry.spellings().any(|name| has(flag, name)));
        // The hub's client reads this one itself.
        let env = entry.env.as_ref().filter(|name| *name != "HF_TOKEN");
        let fault = match flag {
            None if is_refused(entry) => continue,
            None => "the parser lacks it",
            Some(_) if is_refused(entry) => "the parser takes it; class it anew",
            Some(flag) if flag.is_no_op == entry.works() => {
                "a no-op is not_applicable, and no other"
            }
            Some(flag) if !entry.spellings().all(|name| has(flag, name)) => "an alias is missing",
            Some(flag) if flag.values != entry.values => "it takes another number of values",
            Some(flag) if env.is_some() && flag.env.as_ref() != env => "its variable is missing",
            Some(_) => continue,
        };
        faults.push(format!("{}: {fault}", entry.id));
    }
    let ours = flags.into_iter().flat_map(|flag| flag.spellings.into_iter().chain(flag.env));
    assert_unlisted("options.txt", Kind::Option, ours.collect());
    assert_none(&faults);
}

#[test]
fn the_router_and_the_manifest_agree() {
    let (server, mut faults) = (Copier::new().serve(&[]), Vec::new());
    let mut routed = BTreeSet::new();
    for path in penstock_http::routed_paths() {
        for method in ["GET", "POST", "PUT", "DELETE"] {
            let route = format!("{method} {}", path.replace("/slots/{id}", "/slots/:id_slot"));
            let route = route.replace("{id}", ":id").replace("{*id}", ":id");
            let text = server.send(&route, &[], "{}").text;
            if !text.contains("File Not Found") && !text.contains(&format!("{route} is not")) {
                routed.insert(route);
            }
        }
    }
    // A route with a variable in it exists only under the option that its check gives.
    for entry in of_kind(Kind::Route).filter(|entry| !entry.id.contains('$')) {
        if routed.contains(&entry.id) == is_refused(entry) {
            faults.push(format!("{}: the router must have it unless it is refused", entry.id));
        }
    }
    assert_unlisted("routes.txt", Kind::Route, routed);
    assert_none(&faults);
}

#[test]
fn the_request_types_and_the_manifest_agree() {
    let hello = json!({"messages": [{"role": "user", "content": "a"}], "prompt": "a"});
    let schemas = penstock_wire::schemas();
    let declared = [&schemas["Chat"]["allOf"][0], &schemas["Generation"], &schemas["Sampling"]];
    let names =
        declared.into_iter().flat_map(|part| part["properties"].as_object().unwrap().keys());
    let mut read: BTreeSet<_> = names.cloned().collect();
    let sampled = PARAMETERS.iter().flat_map(|row| row.field_aliases.iter().chain([&row.field]));
    read.extend(sampled.map(ToString::to_string));

    let (server, mut faults) = (Copier::new().serve(&["-n", "1"]), Vec::new());
    for entry in of_kind(Kind::Field).filter(|entry| entry.works() || is_refused(entry)) {
        for name in entry.spellings() {
            let (outer, inner) = name.split_once('.').map_or((name, None), |(a, b)| (a, Some(b)));
            let is_named = [json!([[[]]]), json!("?")].into_iter().any(|nonsense| {
                let value = inner.map_or(nonsense.clone(), |inner| json!({inner: nonsense}));
                let wrong = merged(&hello, &json!({outer: value}));
                let replies =
                    ["/completion", "/chat/completions"].map(|path| server.post(path, &wrong));
                replies.iter().any(|reply| reply.status == 400 && reply.text.contains(name))
            });
            if !read.contains(outer) || !is_named {
                faults.push(format!("{name}: no request type reads it, and names it when wrong"));
            }
        }
    }
    assert_unlisted("fields.txt", Kind::Field, read);
    assert_none(&faults);
}
