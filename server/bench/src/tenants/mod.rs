//! One tenant's latency, and that of `/health`, alone and beside a tenant that floods the server.

mod callers;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use self::callers::{Flood, Manner};
use crate::machine::{self, Programs};
use crate::server::{Engine, KEY, Server};
use crate::stats;

const CONTEXT: usize = 8192;
const FLOODER_KEY: &str = "flooder";
/// For a flood to fill whatever it can.
const HEAD_START: Duration = Duration::from_secs(2);
/// Between the quiet tenant's requests, so that each arrives in the middle of the other's step.
const PAUSE: Duration = Duration::from_millis(70);
const HEALTH_PAUSE: Duration = Duration::from_millis(20);

const MOST_RATIO: f64 = 2.0;
const MOST_HEALTH_MS: f64 = 100.0;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    programs: Programs,
    /// A model with a context of 8,192 tokens or more [default: `SmolLM2-135M` in `Q8_0`]
    #[arg(long, env = "BENCH_MODEL", value_name = "PATH")]
    model: Option<PathBuf>,
    /// The floods to run, where `all` is every one at once [default: each, and then `all`]
    #[arg(long, env = "BENCH_WORKLOADS", value_delimiter = ',')]
    workloads: Vec<String>,
    /// The quiet tenant's requests, alone and again beside each flood
    #[arg(long, env = "BENCH_ROUNDS", default_value_t = 15)]
    rounds: usize,
}

/// Returns whether every flood kept within both targets.
pub fn run(options: &Options) -> Result<bool> {
    let Options { programs, workloads, rounds, .. } = options;
    let [penstock] = machine::require([programs.penstock()])?;
    let (model, quantize) = match &options.model {
        Some(model) => (model.clone(), ""),
        None => (penstock_testkit::SMOLLM_URI.into(), "--quantize Q8_0"),
    };
    let folder = tempfile::tempdir()?;
    let flags =
        format!("{quantize} -c {CONTEXT} --policy {}", write_policy(folder.path())?.display());

    let floods = callers::floods(CONTEXT);
    let each = floods.iter().map(|flood| (flood.name, std::slice::from_ref(flood)));
    let mut runs: Vec<_> = each.chain([("all", &floods[..])]).collect();
    for name in workloads {
        ensure!(runs.iter().any(|run| run.0 == name), "there is no flood called {name}");
    }
    runs.retain(|run| workloads.is_empty() || workloads.iter().any(|name| name == run.0));

    println!("{}, {} threads", machine::cpu_name(), programs.threads());
    println!(
        "flood       alone ms  beside ms  ratio  slowest health ms  peak +MiB  taken  refused"
    );
    let mut is_met = true;
    for (name, floods) in runs {
        let server =
            Server::start(Engine::Penstock, &penstock, &model, programs.threads(), &flags)?;
        let Figures { alone, beside, health, grown, taken, refused } =
            measure(server, floods, *rounds).with_context(|| format!("beside {name}"))?;
        let ratio = beside / alone;
        println!(
            "{name:<11} {alone:>8.0} {beside:>10.0} {ratio:>6.2} {health:>18.0} {grown:>10} \
             {taken:>6} {refused:>8}"
        );
        is_met &= ratio <= MOST_RATIO && health <= MOST_HEALTH_MS;
    }
    Ok(is_met)
}

/// Neither tenant has limits of its own.
fn write_policy(folder: &Path) -> Result<PathBuf> {
    std::fs::create_dir(folder.join("keys"))?;
    std::fs::write(folder.join("keys/quiet"), KEY)?;
    std::fs::write(folder.join("keys/flooder"), FLOODER_KEY)?;
    let path = folder.join("policy.yaml");
    std::fs::write(&path, "apiKeysDir: keys\ntenants: [{name: quiet}, {name: flooder}]")?;
    Ok(path)
}

struct Figures {
    /// Medians, in milliseconds.
    alone: f64,
    beside: f64,
    /// The slowest.
    health: f64,
    /// What the floods added to the server's peak, in MiB. The KV cache that they fill is part of it.
    grown: u64,
    taken: usize,
    refused: usize,
}

#[derive(Default)]
struct Tally {
    is_over: AtomicBool,
    taken: AtomicUsize,
    refused: AtomicUsize,
}

fn measure(server: Server, floods: &[Flood], rounds: usize) -> Result<Figures> {
    let prompt = &server.tokenize(crate::TEXT)?[..64];
    let request =
        json!({"prompt": prompt, "n_predict": 32, "ignore_eos": true, "cache_prompt": false});
    let median = |server: &Server, rounds| {
        let once = |_| {
            thread::sleep(PAUSE);
            let timed = server.time(request.clone(), || true)?;
            Ok(milliseconds(timed.frames[timed.frames.len() - 1] - timed.sent))
        };
        (0..rounds).map(once).collect::<Result<Vec<_>>>().map(|times| stats::median(&times))
    };
    median(&server, 1)?;
    let alone = median(&server, rounds)?;
    let (address, process, tally) = (server.address(), server.process_id(), &Tally::default());
    let peak = || machine::peak_mebibytes(process).unwrap_or(0);
    let before = peak();

    thread::scope(|scope| {
        for flood in floods.iter().flat_map(|it| std::iter::repeat_n(it, it.connections)) {
            scope.spawn(move || {
                while !tally.is_over.load(Relaxed) {
                    // The server may cut a connection that it refuses.
                    let _ = send(address, flood, tally);
                }
            });
        }
        let health = scope.spawn(move || slowest_health(address, tally));
        thread::sleep(HEAD_START);
        let beside = median(&server, rounds);
        tally.is_over.store(true, Relaxed);
        let (health, grown) = (health.join().expect("it does not panic"), peak() - before);
        // That ends the floods' connections.
        drop(server);
        let (taken, refused) = (tally.taken.load(Relaxed), tally.refused.load(Relaxed));
        Ok(Figures { alone, beside: beside?, health: health?, grown, taken, refused })
    })
}

fn send(address: SocketAddr, flood: &Flood, tally: &Tally) -> io::Result<()> {
    let (Flood { path, body, manner, .. }, mut socket) = (flood, TcpStream::connect(address)?);
    let length = body.len();
    let head = format!("POST {path} HTTP/1.0\r\nX-Api-Key: {FLOODER_KEY}\r\n");
    socket.write_all(format!("{head}Content-Length: {length}\r\n\r\n").as_bytes())?;
    socket.write_all(&body.as_bytes()[..length - usize::from(*manner == Manner::NeverFinishes)])?;
    tally.taken.fetch_add(1, Relaxed);
    if !is_ok(&mut socket)? {
        tally.taken.fetch_sub(1, Relaxed);
        tally.refused.fetch_add(1, Relaxed);
    }
    if *manner == Manner::Reads {
        return io::copy(&mut socket, &mut io::sink()).map(drop);
    }
    while !tally.is_over.load(Relaxed) {
        thread::sleep(HEAD_START);
    }
    Ok(())
}

/// Each on a new connection, as a kubelet asks.
fn slowest_health(address: SocketAddr, tally: &Tally) -> Result<f64> {
    let mut slowest = Duration::ZERO;
    thread::sleep(HEAD_START);
    while !tally.is_over.load(Relaxed) {
        let sent = Instant::now();
        let mut socket = TcpStream::connect(address)?;
        socket.write_all(b"GET /health HTTP/1.0\r\n\r\n")?;
        ensure!(is_ok(&mut socket)?, "/health was refused");
        slowest = slowest.max(sent.elapsed());
        thread::sleep(HEALTH_PAUSE);
    }
    Ok(milliseconds(slowest))
}

fn is_ok(socket: &mut TcpStream) -> io::Result<bool> {
    let mut start = *b"HTTP/1.0 000";
    socket.read_exact(&mut start).map(|()| start.ends_with(b"200"))
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
