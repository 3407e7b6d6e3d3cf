//! `docs/compatibility.md`, which is written from the manifest.

use std::fmt::Write;

use penstock_conformance::manifest::{Entry, State, entries};

const MARKER: &str =
    "<!-- The rest of this page is generated from the manifest by `make compat`. -->\n";
const STATES: [(State, &str); 4] = [
    (State::Supported, "Supported"),
    (State::ByDesign, "By design"),
    (State::NotApplicable, "Not applicable"),
    (State::Deferred, "Deferred"),
];

fn counts(title: &str, entries: &[Entry]) -> String {
    let count = |state| entries.iter().filter(|entry| entry.state == state).count().to_string();
    format!("| {title} | {} |\n", STATES.map(|(state, _)| count(state)).join(" | "))
}

fn names<'a>(entries: impl Iterator<Item = &'a Entry>) -> String {
    entries.map(|entry| format!("`{}`", entry.id)).collect::<Vec<_>>().join(", ")
}

/// Entries with the same state and note share a row.
fn section(area: &[Entry]) -> String {
    let mut text = format!("\n### {}\n", area[0].area);
    let in_state = |state| area.iter().filter(move |entry| entry.state == state);
    if in_state(State::Supported).next().is_some() {
        writeln!(text, "\nSupported: {}.", names(in_state(State::Supported))).unwrap();
    }
    let mut rows = Vec::new();
    for &(state, title) in &STATES[1..] {
        for entry in in_state(state) {
            let alike = names(in_state(state).filter(|other| other.note == entry.note));
            let note = entry.note.as_deref().unwrap_or_default().replace('|', "\\|");
            let row = format!("| {alike} | {title} | {note} |\n");
            if !rows.contains(&row) {
                rows.push(row);
            }
        }
    }
    if !rows.is_empty() {
        text += "\n| Entry | State | Note |\n|---|---|---|\n";
    }
    text + &rows.concat()
}

fn generated() -> String {
    let areas = || entries().chunk_by(|a, b| a.area == b.area);
    let titles = STATES.map(|(_, title)| title).join(" | ");
    let mut text = format!("\n## The entries\n\n| Area | {titles} |\n|---|--:|--:|--:|--:|\n");
    text.extend(areas().map(|area| counts(&format!("[{0}](#{0})", area[0].area), area)));
    text += &counts(&format!("All {}", entries().len()), entries());
    text.extend(areas().map(section));
    text
}

#[test]
fn the_page_is_up_to_date() {
    let path = super::compat_folder().join("../../docs/compatibility.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let fresh = [page.split(MARKER).next().unwrap(), MARKER, &generated()].concat();
    super::assert_up_to_date(&path, &fresh);
}

#[test]
fn no_other_page_has_a_heading_or_a_table_of_differences() {
    let lists_differences = |line: &&str| {
        let line = line.to_lowercase();
        let is_heading = line.starts_with('#') && line.contains("differ") && line.contains("llama");
        is_heading || ["| llama-server |", "| llama-server b"].iter().any(|it| line.contains(it))
    };
    let mut faults = Vec::new();
    for file in std::fs::read_dir(super::compat_folder().join("../../docs")).unwrap() {
        let path = file.unwrap().path();
        if path.extension().is_some_and(|kind| kind == "md") && !path.ends_with("compatibility.md")
        {
            let page = std::fs::read_to_string(&path).unwrap();
            let lines = page.lines().filter(lists_differences);
            faults.extend(lines.map(|line| format!("{}: {line}", path.display())));
        }
    }
    super::assert_none(&faults);
}
