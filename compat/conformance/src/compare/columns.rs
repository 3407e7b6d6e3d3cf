//! Two answers side by side.

use crate::outcome::excerpt;

/// In characters.
const WIDTH: usize = 42;
const MOST_LINES: usize = 3;

pub(super) fn side_by_side(texts: [&str; 2]) -> Vec<String> {
    let [left, right] = texts.map(wrapped);
    let cell = |lines: &[String], row: usize| lines.get(row).cloned().unwrap_or_default();
    let row = |row| format!("{:WIDTH$} | {}", cell(&left, row), cell(&right, row));
    (0..left.len().max(right.len()).min(MOST_LINES)).map(row).collect()
}

fn wrapped(text: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in excerpt(text.trim(), usize::MAX).split_inclusive(' ') {
        let letters: Vec<_> = word.chars().collect();
        for part in letters.chunks(WIDTH) {
            if lines.last().is_some_and(|line| line.chars().count() + part.len() > WIDTH) {
                lines.push(String::new());
            }
            lines.last_mut().into_iter().for_each(|line| line.extend(part));
        }
    }
    lines
}
