//! llama.cpp's `config.ini` files, which hold options below the variables and the flags.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::variables::Environment;
use crate::text_file;

const SYSTEM_FOLDER: &str = "/etc";
const NAME: &str = "llama.cpp/config.ini";

pub struct Setting {
    /// The file and the line.
    pub place: String,
    /// A flag without its dashes, or a variable.
    pub key: String,
    pub value: String,
}

/// The system's settings, then the user's.
pub fn settings(environment: Environment) -> Result<Vec<Setting>> {
    let folder = |name| environment(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let user = folder("XDG_CONFIG_HOME").or_else(|| Some(folder("HOME")?.join(".config")));
    let mut settings = Vec::new();
    for folder in [Some(Path::new(SYSTEM_FOLDER)), user.as_deref()].into_iter().flatten() {
        let path = folder.join(NAME);
        if path.exists() {
            settings.extend(read(&path.to_string_lossy())?);
        }
    }
    Ok(settings)
}

fn read(path: &str) -> Result<Vec<Setting>> {
    let mut settings = Vec::new();
    // Other sections are presets for single models in llama-server's router mode.
    let mut applies = true;
    let text = text_file::read(path)?;
    for (line, number) in text.split(['\r', '\n']).zip(1..) {
        let place = format!("{path}, line {number}");
        let line = line.split([';', '#']).next().unwrap_or_default().trim();
        if let Some(section) = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            applies = ["*", "default"].contains(&section.trim());
        } else if let Some((key, value)) = line.split_once('=') {
            let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
            // This key is the version of the file's format, and not --version.
            if applies && key != "version" {
                settings.push(Setting { place, key, value });
            }
        } else if !line.is_empty() {
            bail!("{place}: expected `key = value` or `[section]`");
        }
    }
    Ok(settings)
}
