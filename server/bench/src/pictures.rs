//! The time to the first token after a picture, with the servers taking turns.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use penstock_testkit::pictures::{data_url, png};
use serde_json::{Value, json};

use crate::machine::{self, Needed, Programs};
use crate::server::{Engine, PAUSE, Server};
use crate::stats;

/// Of llama.cpp's time.
const TARGET: f64 = 2.0 / 3.0;
/// By what share the prompts may differ in length, and still be the same work.
const LIKENESS: f64 = 0.02;
const FLAGS: &str = "-c 16384 -np 2 --metrics";

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    programs: Programs,
    /// The GGUF file that both servers run
    #[arg(long, env = "BENCH_MODEL", value_name = "FILE")]
    model: Option<PathBuf>,
    /// Its projector
    #[arg(long, env = "BENCH_MMPROJ", value_name = "FILE")]
    mmproj: Option<PathBuf>,
    /// The pictures' sizes, separated by commas
    #[arg(long, env = "BENCH_SIZES", value_delimiter = ',', value_parser = size)]
    #[arg(default_value = "1024x256,640x480")]
    sizes: Vec<(u32, u32)>,
    /// Timed rounds of each size
    #[arg(long, env = "BENCH_ROUNDS", default_value = "3")]
    rounds: NonZero<usize>,
}

fn size(text: &str) -> Result<(u32, u32)> {
    let (width, height) = text.split_once('x').context("expected WIDTHxHEIGHT")?;
    Ok((width.parse::<NonZero<u32>>()?.get(), height.parse::<NonZero<u32>>()?.get()))
}

struct Entrant {
    name: String,
    engine: Engine,
    server: Server,
}

/// One server's results for one size. Times are in seconds.
#[derive(Clone, Default)]
struct Row {
    prompt_tokens: f64,
    first: Vec<f64>,
    follow_up: Vec<f64>,
    /// For the follow-ups, where the server tells.
    encoded: Option<u64>,
    gaps: Vec<f64>,
}

/// Returns whether every size meets the targets.
pub fn run(options: &Options) -> Result<bool> {
    let Options { programs, sizes, rounds, .. } = options;
    let [penstock, peer, model, projector] = machine::require([
        programs.penstock(),
        programs.llama_server(),
        Needed {
            path: options.model.as_deref(),
            what: "the model",
            ways: "--model or BENCH_MODEL",
        },
        Needed {
            path: options.mmproj.as_deref(),
            what: "the projector",
            ways: "--mmproj or BENCH_MMPROJ",
        },
    ])?;
    let (files, threads) = ([("-m", &*model), ("--mmproj", &*projector)], programs.threads());
    let start = |engine, program, name: &str, flags: &str| -> Result<Entrant> {
        let server =
            Server::start_with(engine, program, &files, threads, &format!("{FLAGS} {flags}"))?;
        Ok(Entrant { name: format!("{name} {flags}").trim_end().into(), engine, server })
    };
    let entrants = [
        start(Engine::Penstock, &penstock, "Penstock", "")?,
        start(Engine::LlamaCpp, &peer, "llama.cpp", "-fa on")?,
        start(Engine::LlamaCpp, &peer, "llama.cpp", "-fa off")?,
    ];
    println!("{}, {threads} threads, {}", machine::cpu_name(), model.display());

    let mut seed = 0;
    let mut new_picture = |(width, height)| {
        seed += 1;
        data_url(&png(width, height, seed))
    };
    let warm_up = new_picture(sizes[0]);
    entrants.iter().try_for_each(|entrant| entrant.ask(&warm_up, false).map(drop))?;
    let mut is_met = true;
    for &size in sizes {
        let mut rows = vec![Row::default(); entrants.len()];
        // Each round starts with the next server.
        for round in 0..rounds.get() {
            let picture = new_picture(size);
            for at in (0..entrants.len()).map(|turn| (round + turn) % entrants.len()) {
                entrants[at].measure(&picture, &mut rows[at])?;
            }
        }
        let picture = new_picture(size);
        for (entrant, row) in entrants.iter().zip(&mut rows) {
            row.gaps = entrant.gaps(&picture)?;
        }
        println!("\n{} by {} ({rounds} rounds)", size.0, size.1);
        is_met &= report(&entrants, &rows);
    }
    Ok(is_met)
}

impl Entrant {
    fn measure(&self, picture: &str, row: &mut Row) -> Result<()> {
        sleep(PAUSE);
        let (first, prompt_tokens) = self.ask(picture, false)?;
        let before = self.encoded()?;
        row.follow_up.push(self.ask(picture, true)?.0);
        let encoded = self.encoded()?.zip(before).map(|(after, before)| after - before);
        row.encoded = encoded.map(|count| count + row.encoded.unwrap_or(0));
        row.first.push(first);
        row.prompt_tokens = prompt_tokens;
        Ok(())
    }

    /// The seconds to an answer of one token, and the prompt's tokens.
    fn ask(&self, picture: &str, is_follow_up: bool) -> Result<(f64, f64)> {
        let messages = [
            json!({"role": "user", "content": [
                {"type": "image_url", "image_url": {"url": picture}},
                {"type": "text", "text": "What is in this picture?"},
            ]}),
            json!({"role": "assistant", "content": "Sixteen coloured blocks."}),
            json!({"role": "user", "content": "Which is the brightest?"}),
        ];
        let messages = &messages[..if is_follow_up { 3 } else { 1 }];
        let request = json!({"messages": messages, "max_tokens": 1, "temperature": 0});
        let sent = Instant::now();
        let answer = self.server.post::<Value>("/v1/chat/completions", &request);
        let seconds = sent.elapsed().as_secs_f64();
        let tokens = answer.with_context(|| self.name.clone())?["usage"]["prompt_tokens"].as_f64();
        Ok((seconds, tokens.context("the answer has no usage")?))
    }

    /// How many pictures it has encoded. llama.cpp does not tell.
    fn encoded(&self) -> Result<Option<u64>> {
        if self.engine == Engine::LlamaCpp {
            return Ok(None);
        }
        let page = self.server.get_text("/metrics")?;
        let count =
            page.lines().find_map(|line| line.strip_prefix("penstock_pictures_encoded_total "));
        Ok(Some(count.context("/metrics counts no pictures")?.parse::<f64>()? as u64))
    }

    /// Those of one stream, while the server answers about the picture.
    fn gaps(&self, picture: &str) -> Result<Vec<f64>> {
        sleep(PAUSE);
        let (is_flowing, is_over) = (AtomicBool::new(false), AtomicBool::new(false));
        let request =
            json!({"prompt": "The river", "n_predict": 8000, "ignore_eos": true, "seed": 1});
        thread::scope(|scope| {
            let stream = scope.spawn(|| {
                self.server.time(request, || {
                    is_flowing.store(true, Relaxed);
                    !is_over.load(Relaxed)
                })
            });
            while !is_flowing.load(Relaxed) && !stream.is_finished() {
                sleep(Duration::from_millis(5));
            }
            let (from, answer, to) = (Instant::now(), self.ask(picture, false), Instant::now());
            is_over.store(true, Relaxed);
            let stream = stream.join().expect("no stream panics")?;
            answer?;
            Ok(stream.gaps(from, to).collect())
        })
    }
}

/// Returns whether the targets are met. The first row is Penstock's.
fn report(entrants: &[Entrant], rows: &[Row]) -> bool {
    println!(
        "  {:18} {:>6}  {:>11}  {:>9}  {:>7}  {:>20}",
        "", "prompt", "first token", "follow-up", "encoded", "gaps, median and most"
    );
    for (entrant, row) in entrants.iter().zip(rows) {
        let gaps = (!row.gaps.is_empty()).then(|| {
            format!(
                "{:.0}, {:.0} ms",
                1e3 * stats::median(&row.gaps),
                1e3 * stats::range(&row.gaps).1
            )
        });
        println!(
            "  {:18} {:6}  {:9.2} s  {:6.0} ms  {:>7}  {:>21}",
            entrant.name,
            row.prompt_tokens,
            stats::median(&row.first),
            1e3 * stats::median(&row.follow_up),
            row.encoded.map_or("unknown".into(), |count| count.to_string()),
            gaps.unwrap_or("none".into()),
        );
    }
    let time = |at: &usize| stats::median(&rows[*at].first);
    let fastest =
        (1..rows.len()).min_by(|a, b| time(a).total_cmp(&time(b))).expect("it has rivals");
    let (ours, theirs) = (&rows[0], &rows[fastest]);
    let ratios: Vec<_> = ours.first.iter().zip(&theirs.first).map(|(a, b)| a / b).collect();
    println!(
        "  Penstock's time / {}'s: {}",
        entrants[fastest].name,
        stats::median_in_words(&ratios)
    );
    let misses = [
        (stats::median(&ratios) > TARGET, "that is more than two thirds"),
        (ours.encoded != Some(0), "a follow-up encoded its picture again"),
        (
            (ours.prompt_tokens / theirs.prompt_tokens - 1.0).abs() > LIKENESS,
            "the prompts differ in length",
        ),
    ];
    for (_, miss) in misses.iter().filter(|(is_missed, _)| *is_missed) {
        println!("  Missed: {miss}");
    }
    misses.iter().all(|(is_missed, _)| !is_missed)
}
