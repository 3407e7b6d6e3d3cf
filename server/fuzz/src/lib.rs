//! What each parser must do with any bytes. `make fuzz` runs the targets under libFuzzer, and
//! `cargo test` runs them on seeded mutations.

mod fixtures;
pub mod targets;

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

pub struct Target {
    /// Panics if a rule is broken. Tells whether the input got past the parser, to what uses it.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that get past it.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// What is worth splicing in.
    pub words: fn() -> Vec<String>,
}

impl Target {
    /// Writes the seeds and the dictionary into `$FUZZ_FOLDER`, before libFuzzer reads them.
    pub fn prepare(&self) {
        let Some(folder) = std::env::var_os("FUZZ_FOLDER").map(PathBuf::from) else { return };
        for (number, seed) in (self.seeds)().iter().enumerate() {
            fs::write(folder.join(format!("corpus/seed-{number}")), seed).unwrap();
        }
        let mut dictionary = String::new();
        for word in (self.words)().iter().filter(|word| !word.is_empty()) {
            dictionary.push('"');
            word.bytes().for_each(|byte| write!(dictionary, "\\x{byte:02x}").unwrap());
            dictionary.push_str("\"\n");
        }
        fs::write(folder.join("dictionary"), dictionary).unwrap();
    }
}
