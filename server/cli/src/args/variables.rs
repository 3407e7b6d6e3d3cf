//! Environment variables, and the words that they share with flags.

pub const ON: [&str; 4] = ["on", "enabled", "true", "1"];
pub const OFF: [&str; 4] = ["off", "disabled", "false", "0"];

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What a word for on or off says.
pub fn truth(word: &str) -> Option<bool> {
    (ON.contains(&word) || OFF.contains(&word)).then(|| ON.contains(&word))
}

/// The variable that forces a toggle off.
pub fn negated(variable: &str) -> String {
    variable.replacen("LLAMA_ARG_", "LLAMA_ARG_NO_", 1)
}

/// The [`Environment`] of this process.
pub fn from_process(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}
