//! The text files that flags name.

use anyhow::{Context, Result, ensure};

pub fn read(path: &str) -> Result<String> {
    penstock_text::read(path).with_context(|| format!("cannot read {path:?}"))
}

/// For a file whose emptiness, as after a failed export, would pass for no setting at all.
pub fn read_filled(path: &str) -> Result<String> {
    let text = read(path)?;
    ensure!(!text.trim().is_empty(), "{path:?} is empty; fill it in, or leave the flag out");
    Ok(text)
}
