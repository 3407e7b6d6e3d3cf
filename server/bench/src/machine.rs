//! The machine, and the programs and files that a measurement needs on it.

use std::fs;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

#[derive(clap::Args)]
pub struct Programs {
    /// A release build of `penstock`
    #[arg(long, env = "PENSTOCK", value_name = "PATH")]
    penstock: Option<PathBuf>,
    /// llama.cpp's `llama-server`, built for this CPU
    #[arg(long, env = "LLAMA_SERVER", value_name = "PATH")]
    llama_server: Option<PathBuf>,
    /// Threads for each server [default: one for each CPU]
    #[arg(long, env = "BENCH_THREADS")]
    threads: Option<NonZero<usize>>,
}

/// A file that the user must name, and the two ways to name it.
pub struct Needed<'a> {
    pub path: Option<&'a Path>,
    pub what: &'static str,
    pub ways: &'static str,
}

impl Programs {
    pub fn penstock(&self) -> Needed<'_> {
        Needed {
            path: self.penstock.as_deref(),
            what: "the penstock binary",
            ways: "--penstock or PENSTOCK",
        }
    }

    pub fn llama_server(&self) -> Needed<'_> {
        Needed {
            path: self.llama_server.as_deref(),
            what: "llama.cpp's server",
            ways: "--llama-server or LLAMA_SERVER",
        }
    }

    pub fn threads(&self) -> usize {
        self.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZero::get)
    }
}

/// The paths, or one error that names all that are missing.
pub fn require<const N: usize>(needs: [Needed<'_>; N]) -> Result<[PathBuf; N]> {
    let complaint = |Needed { path, what, ways }: &Needed| match path {
        None => Some(format!("{what} is not given; set {ways}")),
        Some(path) if !path.exists() => {
            Some(format!("{what} is not at {} ({ways})", path.display()))
        }
        Some(_) => None,
    };
    let complaints: Vec<_> = needs.iter().filter_map(complaint).collect();
    if !complaints.is_empty() {
        bail!("{}\nserver/bench/README.md says how to get each", complaints.join("\n       "));
    }
    // A bare name would otherwise be looked up in PATH.
    Ok(needs.map(|need| Path::new(".").join(need.path.expect("a missing path is a complaint"))))
}

pub fn cpu_name() -> String {
    let from_sysctl = || {
        let output =
            std::process::Command::new("sysctl").args(["-n", "machdep.cpu.brand_string"]).output();
        Some(String::from_utf8(output.ok()?.stdout).ok()?.trim().to_owned())
            .filter(|name| !name.is_empty())
    };
    (proc_value("/proc/cpuinfo", "model name").or_else(from_sysctl))
        .unwrap_or_else(|| format!("an unnamed {} CPU", std::env::consts::ARCH))
}

/// The most memory that a process has had resident, mapped files included. Linux only.
pub fn peak_mebibytes(process: u32) -> Option<u64> {
    let peak = proc_value(&format!("/proc/{process}/status"), "VmHWM")?;
    Some(peak.strip_suffix(" kB")?.parse::<u64>().ok()? / 1024)
}

/// The time that a process's threads have spent running. Linux only.
pub fn cpu_time(process: u32) -> Option<Duration> {
    let nanoseconds = |thread: fs::DirEntry| {
        let figures = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        figures.split(' ').next()?.parse::<u64>().ok()
    };
    let threads = fs::read_dir(format!("/proc/{process}/task")).ok()?.flatten();
    threads.map(nanoseconds).sum::<Option<u64>>().map(Duration::from_nanos)
}

fn proc_value(file: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let line = text.lines().find(|line| line.starts_with(key))?;
    Some(line.split_once(':')?.1.trim().into())
}
