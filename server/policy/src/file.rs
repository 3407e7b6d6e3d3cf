//! Reading a YAML or JSON file.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::PolicyError;
use crate::kinds::Reading;

/// A failed export leaves an empty file, which would ask for no key and leave the gate less to
/// prove. `nothing` is how a file says that it means to hold nothing.
pub(crate) fn read_file<T: DeserializeOwned>(path: &Path, nothing: &str) -> Result<T, PolicyError> {
    let read = |text: String| {
        if text.is_empty() && path.is_file() {
            return Err(format!("the file is empty; for none, write {nothing}"));
        }
        parse(&text)
    };
    (penstock_text::read(path).map_err(|error| error.to_string()).and_then(read))
        .map_err(|reason| PolicyError::Declaration(format!("{}: {reason}", path.display())))
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Reading<T> {
    serde_yaml::from_str(text).map_err(|error| {
        let message = error.to_string();
        let is_tabbed = |line: usize| {
            let line = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
            line.trim_start_matches(' ').starts_with('\t') && message.contains("while scanning")
        };
        match error.location() {
            Some(place) if is_tabbed(place.line()) => {
                format!("{message}; YAML is indented with spaces, not tabs")
            }
            // The parser leaves out the place when it is the very start.
            Some(place) if !message.contains(" at line ") => {
                format!("{message} at line {} column {}", place.line(), place.column())
            }
            _ => message,
        }
    })
}
