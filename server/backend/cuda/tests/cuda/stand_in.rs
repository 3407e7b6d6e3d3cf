//! The real host code and kernel source, on the stand-in driver.

use std::process::Command;

use crate::support::{failure_of, on_stand_in, prepared, run, run_ignored};

#[test]
fn one_gpu_passes_with_threads_in_order() {
    run_ignored("gpu::", &[("LD_LIBRARY_PATH", &prepared("stand-in.sh", &["counting"]))]);
}

/// The tests of the kernels that Hopper has for itself, and of the others' counterparts.
const BY_GENERATION: [&str; 3] = ["gpu::tiles::", "gpu::flash::", "gpu::rows::"];

#[test]
fn amperes_own_kernels_pass_with_threads_in_order() {
    for filter in BY_GENERATION {
        on_stand_in(filter, &[("STAND_IN_CAPABILITY", "80")]);
    }
}

/// Small and old, so that other tiles and depths of pipeline are chosen.
#[test]
fn two_gpus_pass_with_threads_reversed_under_address_sanitizer() {
    run_reversed_and_sanitized("gpu::", "86");
}

#[test]
fn hoppers_own_kernels_pass_with_threads_reversed_under_address_sanitizer() {
    for filter in BY_GENERATION {
        run_reversed_and_sanitized(filter, "90");
    }
}

#[test]
fn a_driver_that_cannot_record_overlapping_kernels_gets_them_in_turn() {
    on_stand_in("gpu::tuned::whole_decoders", &[("STAND_IN_DRIVER", "12020")]);
}

#[test]
fn a_kernel_that_would_hang_for_want_of_registers_is_refused_at_the_start() {
    let libraries = prepared("stand-in.sh", &["counting"]);
    let variables = [("LD_LIBRARY_PATH", &libraries[..]), ("STAND_IN_REGISTERS", "160")];
    let error = failure_of("gpu::rows::a_norm", &variables);
    assert!(error.contains("gave a kernel 160 registers, and it needs 168"), "{error}");
}

fn run_reversed_and_sanitized(filter: &str, capability: &str) {
    let [sanitizer, _] = run(Command::new("g++").arg("-print-file-name=libasan.so"));
    let variables = [
        ("LD_LIBRARY_PATH", &prepared("stand-in.sh", &["sanitized"])[..]),
        ("LD_PRELOAD", sanitizer.trim()),
        ("ASAN_OPTIONS", "detect_leaks=0:malloc_context_size=0"),
        ("STAND_IN_ORDER", "reverse"),
        ("STAND_IN_GPUS", "512,512"),
        // Copies that land at once show a stage that is refilled too early.
        ("STAND_IN_COPIES", "early"),
        ("STAND_IN_CAPABILITY", capability),
        ("STAND_IN_MULTIPROCESSORS", "2"),
    ];
    run_ignored(filter, &variables);
}

/// The stand-in watches addresses only while it counts them.
#[test]
fn no_kernel_touches_another_gpus_memory() {
    let variables = [
        ("LD_LIBRARY_PATH", &prepared("stand-in.sh", &["counting"])[..]),
        ("STAND_IN_GPUS", "512,512"),
        ("STAND_IN_TRAFFIC", "/dev/null"),
    ];
    for filter in ["gpu::splitting", "gpu::hybrids::splitting", "gpu::pictures::splitting"] {
        run_ignored(filter, &variables);
    }
}
