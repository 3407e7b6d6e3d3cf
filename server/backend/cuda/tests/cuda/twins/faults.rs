//! Kernels that a GPU would answer with a fault, a hang or a wrong result.

use std::process::Command;

use crate::probe::{Card, Kernel};
use crate::support::{failure_of, on_stand_in, prepared, run};

/// Case 0 of `test` passes, and each constant of `faults` stops it with its cause.
fn assert_faults(test: &str, faults: &[(&str, &str)]) {
    on_stand_in(test, &[("CONSTANT", "PROBE_CASE=0")]);
    let libraries = prepared("stand-in.sh", &["counting"]);
    for &(constant, cause) in faults {
        let error = failure_of(test, &[("LD_LIBRARY_PATH", &libraries), ("CONSTANT", constant)]);
        assert!(error.contains(cause), "{constant}: {error}");
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn run_one() {
    let kernel = Card::open().kernel("probe_fault", &[std::env::var("CONSTANT").unwrap()]);
    kernel.with_shared(512).unwrap().run([1, 64], &[0; 4], 1);
}

#[test]
fn each_fault_stops_the_process_with_its_cause() {
    let faults = [
        ("PROBE_CASE=1", "some lanes of a warp reached mma_f16, and others the kernel's end"),
        ("PROBE_CASE=2", "a row of ldmatrix is not aligned"),
        ("PROBE_CASE=3", "a row of ldmatrix is not in shared memory"),
        ("PROBE_CASE=4", "byte 512 is outside the 512 of dynamic shared memory"),
        ("PROBE_CASE=5", "the target of cp.async is not aligned"),
        ("PROBE_CASE=6", "the source of cp.async is not aligned"),
        ("PROBE_CASE=7", "the source of cp.async is not allocated"),
        ("PROBE_CASE=8", "shared memory (probe_fault PROBE_CASE=8, block 0,0,0, thread 63)"),
        ("PROBE_CASE=9", "only some warps of a block reached a barrier"),
        ("PROBE_CASE=10", "an mbarrier is not initialized"),
        ("PROBE_CASE=11", "every warp of a block waits for another"),
        ("PROBE_CASE=12", "a bulk copy is not of aligned pieces"),
        ("PROBE_CASE=13", "more arrive at an mbarrier than it counts"),
        ("PROBE_CASE=14", "an operand of wgmma does not start a swizzle"),
        ("PROBE_CASE=15", "byte 0 is outside the 512 of dynamic shared memory"),
        ("PROBE_CASE=ONE", "-DPROBE_CASE=ONE does not give an integer"),
        ("PROBE_CAES=0", "PROBE_CAES is not listed in CONSTANTS"),
    ];
    assert_faults("faults::run_one", &faults);
}

#[test]
#[ignore = "needs the stand-in"]
fn run_overlapping() {
    let kernel = Card::open().kernel("probe_overlap", &[std::env::var("CONSTANT").unwrap()]);
    let mut probe = [kernel.upload(&[1]), Kernel::allocate(1)];
    kernel.launch_overlapping([1, 32], &mut probe).unwrap();
    kernel.download(probe[1], 1);
}

#[test]
fn a_kernel_that_starts_early_may_only_read_uploads_until_it_waits() {
    let faults = [
        ("PROBE_CASE=1", "a kernel reads another's output before await_previous"),
        ("PROBE_CASE=2", "a kernel writes before await_previous"),
        ("PROBE_CASE=3", "no thread called await_previous"),
    ];
    assert_faults("faults::run_overlapping", &faults);
}

#[test]
fn the_sanitized_build_sees_stray_copies_and_the_end_of_dynamic_shared_memory() {
    let [sanitizer, _] = run(Command::new("g++").arg("-print-file-name=libasan.so"));
    let libraries = prepared("stand-in.sh", &["sanitized"]);
    for (constant, cause) in
        [("PROBE_CASE=7", "cp.async is not allocated"), ("PROBE_CASE=8", "use-after-poison")]
    {
        let variables = [
            ("LD_LIBRARY_PATH", &libraries[..]),
            ("LD_PRELOAD", sanitizer.trim()),
            ("ASAN_OPTIONS", "detect_leaks=0:symbolize=0"),
            ("CONSTANT", constant),
        ];
        let error = failure_of("faults::run_one", &variables);
        assert!(error.contains(cause), "{constant}: {error}");
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn print_copy_timing() {
    let kernel = Card::open().kernel("probe_copy_timing", &[]).with_shared(16).unwrap();
    println!("{:x?}", kernel.run([2, 32], &[7; 4], 5));
}

#[test]
fn a_copy_lands_at_the_wait_that_covers_it_or_else_at_once() {
    for (mode, seen) in
        [("late", "[ffffffff, 1, ffffffff, ffffffff, 7]"), ("early", "[ffffffff, 1, 7, 7, 7]")]
    {
        let out = on_stand_in("faults::print_copy_timing", &[("STAND_IN_COPIES", mode)]);
        assert!(out.contains(seen), "{mode}: {out}");
    }
}
