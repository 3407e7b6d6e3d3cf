//! Measures Penstock against llama.cpp, on the same files and over HTTP.

mod machine;
mod memory;
mod parity;
mod pictures;
mod race;
mod server;
mod stats;
mod tenants;

use std::process::ExitCode;

use clap::Parser;

/// Plain prose, with a few numbers and a little code.
const TEXT: &str = include_str!("text.txt");

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Time both servers, turn about, on the same model file and threads
    Race(race::Options),
    /// Time both servers' first token after a picture; exit 1 on a miss
    Pictures(pictures::Options),
    /// Compare both servers' log-probabilities over a text; exit 1 on a miss
    Parity(parity::Options),
    /// Serve large models, and compare peak memory with their sizes; exit 1 on a miss
    Memory(memory::Options),
    /// Time one tenant and /health beside another's floods; exit 1 on a miss
    Tenants(tenants::Options),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Race(options) => race::run(&options).map(|()| true),
        Command::Pictures(options) => pictures::run(&options),
        Command::Parity(options) => parity::run(&options),
        Command::Memory(options) => memory::run(&options),
        Command::Tenants(options) => tenants::run(&options),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
