//! Speed, with the servers taking turns so that the machine's drift falls on all alike.

mod bounds;
mod chart;
mod report;
mod round;
mod workload;

use std::fs::File;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::ValueEnum;
use penstock_cpu::Isa;
use serde_json::json;

use self::bounds::Bounds;
use self::chart::Pair;
use self::report::Row;
use self::round::Round;
use self::workload::{Entrant, Workload};
use crate::machine::{self, Needed, Programs};
use crate::server::{Engine, PAUSE, Server};
use crate::stats;

const STARTS: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    programs: Programs,
    /// The GGUF files that both servers run, separated by commas
    #[arg(long, env = "BENCH_MODEL", value_name = "FILES", value_delimiter = ',')]
    model: Vec<PathBuf>,
    /// What to measure, separated by commas
    #[arg(
        long,
        env = "BENCH_WORKLOADS",
        value_delimiter = ',',
        default_value = "prefill,decode,depth,streams"
    )]
    workloads: Vec<Workload>,
    /// Timed rounds of each workload [default: 7 for most]
    #[arg(long, env = "BENCH_ROUNDS")]
    rounds: Option<NonZero<usize>>,
    /// The instruction set of Penstock and of the limits [default: the widest]
    #[arg(long, env = "PENSTOCK_CPU_ISA")]
    isa: Option<Isa>,
    /// The GPUs that both servers run on, such as CUDA0 [default: the CPU]
    #[arg(long, env = "BENCH_DEVICE")]
    device: Option<String>,
    /// Where to draw the comparisons with llama.cpp
    #[arg(long, env = "BENCH_CHART", value_name = "FILE.svg")]
    chart: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let (programs, threads) = (&options.programs, options.programs.threads());
    let mut entrants = options.workloads.iter().flat_map(|workload| workload.entrants(threads));
    let needs_peer = entrants.any(|entrant| entrant.engine == Engine::LlamaCpp);
    let needs = |path| {
        let peer = if needs_peer { programs.llama_server() } else { programs.penstock() };
        let model = Needed { path, what: "the model", ways: "--model or BENCH_MODEL" };
        machine::require([programs.penstock(), peer, model])
    };
    needs(options.model.first().map(PathBuf::as_path))?;
    let files: Vec<_> = options.model.iter().map(|it| needs(Some(it))).collect::<Result<_>>()?;

    let isa = options.isa.unwrap_or_else(Isa::best);
    let (place, on_device) = match &options.device {
        Some(device) => (device.clone(), format!("--device {device} -ngl 999")),
        None => (isa.to_string(), String::new()),
    };
    let caption = format!("{}, {threads} threads, {place}", machine::cpu_name());
    let mut pairs = Vec::new();
    for [penstock, peer, model] in &files {
        // Otherwise the first server to start would pay for the disk.
        let in_folder = model.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        for file in in_folder.chain([model.clone()]).filter(|path| path.is_file()) {
            std::io::copy(&mut File::open(file)?, &mut std::io::sink())?;
        }
        let start = |Entrant { engine, flags, .. }: &Entrant| match engine {
            Engine::Penstock => Server::start(
                *engine,
                penstock,
                model,
                threads,
                &format!("{flags} {on_device} --cpu-isa {isa}"),
            ),
            Engine::LlamaCpp => {
                Server::start(*engine, peer, model, threads, &format!("{flags} {on_device}"))
            }
        };
        // They are the CPU's limits.
        let bounds = options.device.is_none().then(|| Bounds::new(model, threads, options.isa));
        let mut bounds = bounds.transpose()?;
        println!("\n{caption}, {}", stem(model));
        for &workload in &options.workloads {
            let rounds = options.rounds.map_or(workload.default_rounds(), NonZero::get);
            let value = workload.to_possible_value().expect("no workload is hidden");
            let (name, help) = (value.get_name(), value.get_help().cloned().unwrap_or_default());
            println!("\n{name}: {help} ({rounds} rounds)");
            let rows = race(workload, &workload.entrants(threads), rounds, &mut bounds, start)?;
            pairs.extend(report::rivals(&rows).find(|row| row.arm.name == "llama.cpp").map(
                |peer| Pair {
                    label: format!("{} {name}", stem(model)),
                    ours: rows[0].median(),
                    theirs: peer.median(),
                    ratio: stats::median(&rows[0].ratios(peer)),
                },
            ));
        }
    }
    if let Some(path) = &options.chart {
        let written = std::fs::write(path, chart::draw(&caption, &pairs));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn stem(path: &Path) -> impl std::fmt::Display {
    path.file_stem().unwrap_or_default().display()
}

/// Starts a server several times, and keeps the last.
fn time_starts(start: impl Fn() -> Result<Server>) -> Result<(Server, Vec<f64>)> {
    let mut seconds = Vec::new();
    loop {
        sleep(PAUSE);
        let started = Instant::now();
        let server = start()?;
        let first = server.time(json!({"prompt": "The", "n_predict": 1}), || true)?.frames[0];
        seconds.push((first - started).as_secs_f64());
        if seconds.len() == STARTS {
            return Ok((server, seconds));
        }
    }
}

fn race(
    workload: Workload,
    entrants: &[Entrant],
    rounds: usize,
    bounds: &mut Option<Bounds>,
    start: impl Fn(&Entrant) -> Result<Server>,
) -> Result<Vec<Row>> {
    let servers: Vec<_> =
        entrants.iter().map(|entrant| time_starts(|| start(entrant))).collect::<Result<_>>()?;
    let text = &servers[0].0.tokenize(&workload.text())?;
    let mut rows = Vec::new();
    for (entrant, (server, starts)) in entrants.iter().zip(&servers) {
        for arm in entrant.arms.iter().cloned() {
            let (rates, gaps, starts) = (Vec::new(), Vec::new(), starts.clone());
            rows.push((server, Row { arm, rates, gaps, starts, peak_mebibytes: None, idle: None }));
        }
    }

    // Round 0 warms up, and each round starts with the next arm.
    let (arms, mut limits) = (rows.len(), Vec::new());
    for round in 0..=rounds {
        for turn in 0..arms {
            let (server, row) = &mut rows[(round + turn) % arms];
            if servers.len() > 1 {
                sleep(PAUSE);
            }
            let sample = Round { server, text, arm: &row.arm }.measure(workload);
            let sample = sample.with_context(|| row.label())?;
            if round > 0 {
                row.rates.push(sample.rate);
                row.gaps.extend(sample.gaps);
            }
        }
        if round > 0 {
            limits.extend(bounds.as_mut().and_then(|bounds| bounds.measure(workload)));
        }
    }

    sleep(PAUSE);
    let used: Vec<_> =
        rows.iter().map(|(server, _)| machine::cpu_time(server.process_id())).collect();
    sleep(Duration::from_secs(1));
    let finish = |((server, row), before): ((&Server, Row), Option<Duration>)| {
        let (process, after) = (server.process_id(), machine::cpu_time(server.process_id()));
        let idle = after.zip(before).map(|(after, before)| after.saturating_sub(before));
        Row { peak_mebibytes: machine::peak_mebibytes(process), idle, ..row }
    };
    let rows: Vec<_> = rows.into_iter().zip(used).map(finish).collect();
    report::print(&rows, &limits);
    Ok(rows)
}
