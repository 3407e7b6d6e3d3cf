//! Accuracy: both servers read the same text, and report what they expect after each token.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::json;

use crate::machine::{self, Needed, Programs};
use crate::server::{Engine, Server};
use crate::{TEXT, stats};

const F32_TOLERANCE: f64 = 1e-3;
/// Our divergence is worse when it exceeds theirs by this many standard errors.
const SIGNIFICANT: f64 = 2.0;
/// How many of the likeliest tokens are compared at each position.
const CANDIDATES: usize = 1000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    programs: Programs,
    /// The model with F32 weights
    #[arg(long, env = "PARITY_F32", value_name = "FILE")]
    f32: Option<PathBuf>,
    /// The same model in F16, if that is to be compared too
    #[arg(long, env = "PARITY_F16", value_name = "FILE")]
    f16: Option<PathBuf>,
    /// The same model in `Q8_0`
    #[arg(long, env = "PARITY_Q8_0", value_name = "FILE")]
    q8_0: Option<PathBuf>,
    /// The same model in `Q4_0`
    #[arg(long, env = "PARITY_Q4_0", value_name = "FILE")]
    q4_0: Option<PathBuf>,
    /// Where Penstock runs, as its --device. llama.cpp stays on the CPU
    #[arg(long, env = "PARITY_DEVICE", default_value = "cpu")]
    device: String,
    /// How many tokens of the text to read
    #[arg(long, env = "PARITY_TOKENS", default_value_t = 200, value_parser = clap::value_parser!(u16).range(2..))]
    tokens: u16,
    /// A text to read in place of the built-in one
    #[arg(long, env = "PARITY_TEXT", value_name = "FILE")]
    text: Option<PathBuf>,
}

/// The log-probability of each likely next token.
type Expectation = BTreeMap<u32, f64>;

/// Whether every comparison was met.
pub fn run(options: &Options) -> Result<bool> {
    let programs = &options.programs;
    let [penstock, peer, f32, q8_0, q4_0] = machine::require([
        programs.penstock(),
        programs.llama_server(),
        Needed { path: options.f32.as_deref(), what: "the F32 model", ways: "--f32 or PARITY_F32" },
        Needed {
            path: options.q8_0.as_deref(),
            what: "the Q8_0 model",
            ways: "--q8-0 or PARITY_Q8_0",
        },
        Needed {
            path: options.q4_0.as_deref(),
            what: "the Q4_0 model",
            ways: "--q4-0 or PARITY_Q4_0",
        },
    ])?;
    let text = match &options.text {
        Some(path) => std::fs::read_to_string(path)
            .with_context(|| format!("cannot read {}", path.display()))?,
        None => TEXT.into(),
    };
    let length = usize::from(options.tokens);
    let start = |engine, model: &Path, flags: &str| {
        let (program, device) = if engine == Engine::Penstock {
            (&penstock, &options.device[..])
        } else {
            (&peer, "none")
        };
        let flags =
            format!("-c {} -np 1 --device {device} {flags}", (length + 2).next_multiple_of(256));
        Server::start(engine, program, model, programs.threads(), &flags)
    };

    let server = start(Engine::LlamaCpp, &f32, "-ctk f32 -ctv f32 -fa off")?;
    let tokens = server.tokenize(&text)?;
    ensure!(
        tokens.len() >= length,
        "the text has {} tokens; lower --tokens or give a longer --text",
        tokens.len()
    );
    let plain = *server.tokenize("a")?.last().context("the tokenizer gives nothing for \"a\"")?;
    let read = |server: Server| expectations(&server, &tokens[..length], plain);
    println!(
        "{}, --device {}, {length} positions, the {CANDIDATES} likeliest tokens at each",
        machine::cpu_name(),
        options.device
    );
    let truth = read(server)?;

    let ours = read(start(Engine::Penstock, &f32, "-ctk f32 -ctv f32")?)?;
    let largest = ours
        .iter()
        .zip(&truth)
        .map(|(ours, truth)| largest_difference(ours, truth))
        .fold(0.0, f64::max);
    let mut met = largest <= F32_TOLERANCE;
    println!(
        "F32   largest log-probability difference {largest:.2e}, allowed {F32_TOLERANCE:.0e}: {}",
        word(met)
    );

    let f16 = options.f16.as_ref().map(|model| ("F16 ", model));
    for (name, model) in f16.into_iter().chain([("Q8_0", &q8_0), ("Q4_0", &q4_0)]) {
        let ours = read(start(Engine::Penstock, model, "")?)?;
        let theirs = read(start(Engine::LlamaCpp, model, "")?)?;
        let (ours, theirs): (Vec<_>, Vec<_>) =
            (0..length).map(|at| divergences(&truth[at], &ours[at], &theirs[at])).unzip();
        let excess: Vec<_> = ours.iter().zip(&theirs).map(|(ours, theirs)| ours - theirs).collect();
        let (mean, error) = (stats::mean(&excess), stats::standard_error(&excess));
        let no_worse = mean <= SIGNIFICANT * error;
        println!(
            "{name}  mean KL from F32: penstock {:.3e}, llama.cpp {:.3e}, difference {mean:+.1e} ± {error:.1e}: {}",
            stats::mean(&ours),
            stats::mean(&theirs),
            word(no_worse),
        );
        met &= no_worse;
    }
    Ok(met)
}

fn word(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn expectations(server: &Server, tokens: &[u32], plain: u32) -> Result<Vec<Expectation>> {
    #[derive(Deserialize)]
    struct Answer {
        completion_probabilities: [Position; 1],
    }
    #[derive(Deserialize)]
    struct Position {
        top_logprobs: Vec<Candidate>,
    }
    #[derive(Deserialize)]
    struct Candidate {
        id: u32,
        logprob: f64,
    }
    let after = |length| {
        // A token that is part of a character gets no report, so a plain one is forced. The
        // report is of the raw logits, which the bias does not touch.
        let request = json!({
            "prompt": tokens[..length], "n_predict": 1, "n_probs": CANDIDATES, "cache_prompt": true,
            "temperature": 0, "logit_bias": [[plain, 1000]],
        });
        let [position] = server.post::<Answer>("/completion", &request)?.completion_probabilities;
        ensure!(!position.top_logprobs.is_empty(), "the server reported no probabilities");
        Ok(position
            .top_logprobs
            .iter()
            .map(|candidate| (candidate.id, candidate.logprob))
            .collect())
    };
    (1..=tokens.len()).map(after).collect()
}

/// A token that one list lacks is at most as likely there as the least of that list.
fn largest_difference(ours: &Expectation, theirs: &Expectation) -> f64 {
    let one_way = |listed: &Expectation, other: &Expectation| {
        let least = other.values().copied().fold(f64::INFINITY, f64::min);
        let difference = |(token, logprob): (&u32, &f64)| {
            other.get(token).map_or(logprob - least, |other| (logprob - other).abs())
        };
        listed.iter().map(difference).fold(0.0, f64::max)
    };
    one_way(ours, theirs).max(one_way(theirs, ours))
}

/// Each server's divergence from the truth, over the tokens that the truth lists. One that a
/// server's list lacks is given the least probability of that list.
fn divergences(truth: &Expectation, ours: &Expectation, theirs: &Expectation) -> (f64, f64) {
    let from_truth = |other: &Expectation| {
        let least = other.values().copied().fold(f64::INFINITY, f64::min);
        let pair = |(token, &logprob)| (logprob, other.get(token).copied().unwrap_or(least));
        stats::divergence(&truth.iter().map(pair).collect::<Vec<_>>())
    };
    (from_truth(ours), from_truth(theirs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_likely_token_that_one_server_omits_is_a_large_difference() {
        let truth = Expectation::from([(1, -0.5), (2, -2.0), (3, -9.0)]);
        let near = Expectation::from([(1, -0.75), (2, -2.0), (4, -9.0)]);
        let without_the_best = Expectation::from([(2, -2.0), (3, -9.0), (4, -9.0)]);
        assert_eq!(largest_difference(&near, &truth), 0.25);
        assert_eq!(largest_difference(&without_the_best, &truth), 8.5);
        let (small, large) = divergences(&truth, &near, &without_the_best);
        assert!(small < 0.01 && large > 1.0, "{small} {large}");
    }
}
