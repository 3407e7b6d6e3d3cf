pub mod chat;
pub mod conform;
pub mod generate;
pub mod inspect;
mod offline;
pub mod pull;
pub mod serve;
mod shown;

use std::io::{self, Read, Write};

use anyhow::{Context, Result};
use penstock_model::Tokenizer;

use crate::args::Options;
use crate::setup::model_source;

pub fn tokenize(options: &Options) -> Result<()> {
    let tokenizer = Tokenizer::open(options.hub.locate(&model_source(options)?)?)?;
    let mut bytes = Vec::new();
    let text = io::stdin().read_to_end(&mut bytes).and_then(|_| penstock_text::decode(&bytes));
    let text = text.context("standard input")?;
    print(&(serde_json::to_string(&tokenizer.encode(&text, false, false))? + "\n"))
}

/// Writes to standard output at once. A reader that has had enough, such as `head`, ends the
/// program quietly.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        outcome => outcome.context("standard output"),
    }
}
