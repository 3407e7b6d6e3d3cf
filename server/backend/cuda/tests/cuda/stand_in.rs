//! The real host code and kernel source, on the stand-in driver.

use std::process::Command;

use crate::support::{prepared, run, run_ignored};

#[test]
fn one_gpu_passes_with_threads_in_order() {
    run_ignored("gpu::", &[("LD_LIBRARY_PATH", &prepared("stand-in.sh", &["counting"]))]);
}

#[test]
fn two_gpus_pass_with_threads_reversed_under_address_sanitizer() {
    let [sanitizer, _] = run(Command::new("g++").arg("-print-file-name=libasan.so"));
    let variables = [
        ("LD_LIBRARY_PATH", &prepared("stand-in.sh", &["sanitized"])[..]),
        ("LD_PRELOAD", sanitizer.trim()),
        ("ASAN_OPTIONS", "detect_leaks=0:malloc_context_size=0"),
        ("STAND_IN_ORDER", "reverse"),
        ("STAND_IN_GPUS", "512,512"),
        // Copies that land at once show a stage that is refilled too early.
        ("STAND_IN_COPIES", "early"),
        // Small and old, so that other tiles and depths of pipeline are chosen.
        ("STAND_IN_CAPABILITY", "86"),
        ("STAND_IN_MULTIPROCESSORS", "2"),
    ];
    run_ignored("gpu::", &variables);
}

/// The stand-in watches addresses only while it counts them.
#[test]
fn no_kernel_touches_another_gpus_memory() {
    let variables = [
        ("LD_LIBRARY_PATH", &prepared("stand-in.sh", &["counting"])[..]),
        ("STAND_IN_GPUS", "512,512"),
        ("STAND_IN_TRAFFIC", "/dev/null"),
    ];
    run_ignored("gpu::splitting", &variables);
}
