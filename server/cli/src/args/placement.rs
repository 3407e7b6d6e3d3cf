//! The flags that place the compute threads and lock memory. All threads share one placement, which
//! takes what a flag or its `-batch` twin asks for.

use anyhow::{Context, Result, bail, ensure};

use super::Options;
use super::flag::{Flag, number_unless, whole};
use super::tables::MAX_THREADS;

const MAX_CPU: usize = 1023;

#[rustfmt::skip]
pub const PLACEMENT: &[Flag] = &[
    Flag::value(&["-tb", "--threads-batch"], "N",
        "Compute threads for steps of more than one token. Default: as -t.",
        |o, text| number_unless(&["-1", "0"], &mut o.batch_threads, text, 1, MAX_THREADS)),
    Flag::value(&["-C", "--cpu-mask"], "HEX",
        "The CPUs that compute threads may run on; the lowest bit is CPU 0. Default: all.", add_mask),
    Flag::value(&["-Cr", "--cpu-range"], "FIRST-LAST", "More such CPUs.", add_range),
    Flag::value(&["-Cb", "--cpu-mask-batch"], "HEX", "More such CPUs.", add_mask),
    Flag::value(&["-Crb", "--cpu-range-batch"], "FIRST-LAST", "More such CPUs.", add_range),
    Flag::value(&["--cpu-strict"], "0|1",
        "Pin each compute thread to one of those CPUs. Default: 0.", set_strict),
    Flag::value(&["--cpu-strict-batch"], "0|1", "The same; either turns it on.", set_strict),
    Flag::value(&["--prio"], "N",
        "The compute threads' priority: -1 low, 0 normal, or with the privilege 1 to 3. Default: 0.",
        set_priority),
    Flag::value(&["--prio-batch"], "N", "The same; the higher of the two counts.", set_priority),
    Flag::switch(&["--mlock"], "Keep the server's memory from being swapped out.",
        |o| o.placement.locks_memory = true).env("LLAMA_ARG_MLOCK"),
    Flag::value(&["-lm", "--load-mode"], "MODE",
        "mlock and mmap+mlock act as --mlock. With auto, none, mmap and dio alike, the file is \
         mapped and its matrices are copied to memory at start.",
        set_load_mode).env("LLAMA_ARG_LOAD_MODE"),
];

fn add_mask(options: &mut Options, text: &str) -> Result<()> {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    for (place, digit) in digits.chars().rev().enumerate() {
        let bits = digit.to_digit(16).with_context(|| format!("{text:?} is not hexadecimal"))?;
        let cpus = (0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| 4 * place + bit);
        options.placement.cpus.extend(cpus);
    }
    ensure!(options.placement.cpus.last() <= Some(&MAX_CPU), "the last CPU is {MAX_CPU}");
    Ok(())
}

fn add_range(options: &mut Options, text: &str) -> Result<()> {
    let (first, last) = text.split_once('-').context("expected a range, such as 0-7")?;
    let first = if first.is_empty() { 0 } else { whole(first, 0, MAX_CPU)? };
    let last = if last.is_empty() { MAX_CPU } else { whole(last, first, MAX_CPU)? };
    options.placement.cpus.extend(first..=last);
    Ok(())
}

fn set_strict(options: &mut Options, text: &str) -> Result<()> {
    options.placement.is_strict |= whole(text, 0, 1)? == 1;
    Ok(())
}

fn set_priority(options: &mut Options, text: &str) -> Result<()> {
    let priority = if text == "-1" { -1 } else { whole(text, 0, 3)? as i32 };
    options.placement.priority = options.placement.priority.max(Some(priority));
    Ok(())
}

fn set_load_mode(options: &mut Options, mode: &str) -> Result<()> {
    options.placement.locks_memory = match mode {
        "mlock" | "mmap+mlock" => true,
        "auto" | "none" | "mmap" | "dio" => false,
        _ => bail!("expected auto, none, mmap, mlock, mmap+mlock or dio, but got {mode:?}"),
    };
    Ok(())
}
