//! The `penstock` binary. Linked as `llama-server`, it is `penstock serve`.

mod args;
mod cache_size;
mod commands;
mod device;
mod hub;
mod log;
mod memory;
mod model_defaults;
mod pictures;
mod placement;
mod preflight;
mod projector;
mod self_check;
mod served_files;
mod setup;
mod source_watch;
mod stand_ins;
mod text_file;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};

use crate::args::{Command, Printout, completions, config_file, help};
use crate::commands::print;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let mut failure = ExitCode::FAILURE;
    let outcome = words().and_then(|words| {
        let command = words.first().and_then(|word| Command::named(word));
        if matches!(command, Some(Command::Conform | Command::Compare)) {
            failure = commands::conform::inconclusive();
        }
        command.map_or_else(|| without_command(&words), |command| run(command, &words[1..]))
    });
    outcome.unwrap_or_else(|error| {
        penstock_process::log::fatal(&error);
        if commands::pull::is_transient(&error) { ExitCode::from(2) } else { failure }
    })
}

/// Reads the flags of `serve` as far as that goes without a model, under either of its names.
pub fn check_serve_flags(
    words: &[String],
    environment: &dyn Fn(&str) -> Option<String>,
    is_linked: bool,
) -> Result<()> {
    let options = args::parse(Command::Serve, words, environment, is_linked.then_some(&[]))?;
    setup::Checked::new(&options, penstock_policy::Mode::Server).map(drop)
}

/// What `penstock serve --help` prints.
pub fn serve_help() -> String {
    help::of(Command::Serve)
}

fn is_linked() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).file_stem().is_some_and(|name| name == "llama-server")
}

/// The arguments, from the command's name on.
fn words() -> Result<Vec<String>> {
    let arguments = std::env::args_os().skip(1);
    let implied = is_linked().then(|| Command::Serve.name().into());
    let text = |word: std::ffi::OsString| {
        word.into_string().map_err(|word| anyhow!("the argument {} is not UTF-8", word.display()))
    };
    implied.into_iter().chain(arguments).map(text).collect()
}

fn run(command: Command, words: &[String]) -> Result<ExitCode> {
    let environment = args::from_process;
    // Under its own name, a stray file of another program must not beat a declared policy.
    let configured = is_linked().then(|| config_file::settings(&environment)).transpose()?;
    let options = args::parse(command, words, &environment, configured.as_deref())?;
    if options.printout.is_none() {
        log::start(&options.log)?;
        for remark in &options.remarks {
            tracing::warn!("{remark}");
        }
    }
    match (options.printout, command) {
        (Some(Printout::Help), _) => print(&help::of(command))?,
        (Some(Printout::Version), _) => print(help::VERSION)?,
        (Some(Printout::CachedModels), _) => {
            print(&hub::cache_listing(&options.hub, options.is_linked)?)?;
        }
        (Some(Printout::Devices), _) => print(&device::listing())?,
        (Some(Printout::Completion), _) => print(&completions::bash())?,
        (None, Command::Serve) => commands::serve::run(options)?,
        (None, Command::Generate) => commands::generate::run(&options)?,
        (None, Command::Run | Command::Chat) => commands::chat::run(&options)?,
        (None, Command::Inspect) => commands::inspect::run(options)?,
        (None, Command::Pull) => commands::pull::run(&options)?,
        (None, Command::Tokenize) => commands::tokenize(&options)?,
        (None, Command::Conform) => return commands::conform::run(&options),
        (None, Command::Compare) => return commands::conform::compare(&options),
    }
    Ok(ExitCode::SUCCESS)
}

fn without_command(words: &[String]) -> Result<ExitCode> {
    match words.first().map(String::as_str) {
        Some("help" | "--help" | "-h") => {
            let topic = words.get(1).and_then(|word| Command::named(word));
            print(&topic.map_or_else(help::overview, help::of))?;
        }
        Some("completions") => print(&completions::script(&words[1..].join(" "))?)?,
        Some("--version") => print(help::VERSION)?,
        Some(word) => bail!("unknown command {word:?}; see `penstock --help`"),
        None => {
            eprintln!("{}", help::overview());
            bail!("no command was given");
        }
    }
    Ok(ExitCode::SUCCESS)
}
