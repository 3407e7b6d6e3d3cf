use std::io::IsTerminal;

use anyhow::{Context, Result};

use super::offline::{self, Interrupt, Session};
use super::print;
use crate::args::Options;

pub fn run(options: &Options) -> Result<()> {
    let prompt = offline::prompt(options)?.context("give a prompt with -p or -f")?;
    let session = Session::start(options)?;
    let prompt = session.loaded.model.tokenizer().encode(&prompt, true, true);
    let text = session.stream(session.submit(prompt)?, Interrupt::EndsProgram)?;
    if std::io::stdout().is_terminal() && !text.ends_with('\n') {
        print("\n")?;
    }
    Ok(())
}
