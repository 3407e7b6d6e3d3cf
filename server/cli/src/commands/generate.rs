use std::io::IsTerminal;

use anyhow::{Context, Result};

use super::offline::{self, Interrupt, Session};
use super::{print, shown};
use crate::args::Options;

pub fn run(options: &Options) -> Result<()> {
    let prompt = offline::prompt(options)?.context("give a prompt with -p or -f")?;
    let pictures = shown::read(options)?;
    let session = Session::start(options)?;
    let model = &session.loaded.model;
    let lead = model.vision().map(|vision| vision.spelling().repeat(pictures.len()));
    let tokens = model.tokenizer().encode(&(lead.unwrap_or_default() + &prompt), true, true);
    let prompt = shown::place(model, tokens, &pictures)?;
    let text = session.stream(session.submit(prompt)?, Interrupt::EndsProgram)?;
    if std::io::stdout().is_terminal() && !text.ends_with('\n') {
        print("\n")?;
    }
    Ok(())
}
