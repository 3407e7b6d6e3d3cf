//! The stand-in's calls refuse what NVIDIA's refuse.

#![allow(unsafe_code)]

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{DriverError, result};

use crate::probe::Card;
use crate::support::on_stand_in;

const INVALID: Result<(), DriverError> = Err(DriverError(CUresult::CUDA_ERROR_INVALID_VALUE));

#[test]
#[ignore = "needs the stand-in"]
fn rule_of_constants() {
    let card = Card::open();
    let both = card.kernel("probe_constants", &["PROBE_CASE=3".into(), "PROBE_STRIDE=4".into()]);
    let one = card.kernel("probe_constants", &["PROBE_CASE=5".into()]);
    let mut probes = [(); 2].map(|()| [0, both.upload(&[0; 3])]);
    both.launch([1, 32], &mut probes[0]).unwrap();
    one.launch([1, 32], &mut probes[1]).unwrap();
    assert_eq!(probes.map(|[_, out]| both.download(out, 2)), [[3, 4], [5, 0x7ead_beef]]);
}

#[test]
#[ignore = "needs the stand-in"]
fn rule_of_limits() {
    let card = Card::open();
    let mut kernel = card.kernel("probe_constants", &[]);
    let mut probe = [0, kernel.upload(&[0; 3])];
    assert_eq!(kernel.launch([1, 64], &mut probe), INVALID, "more threads than its bounds");
    kernel.shared_bytes = 48 << 10;
    kernel.launch([1, 32], &mut probe).unwrap();
    kernel.shared_bytes += 1;
    assert_eq!(kernel.launch([1, 32], &mut probe), INVALID, "no opt-in");
    let most = if card.capability() == 90 { 227 << 10 } else { 99 << 10 };
    let kernel = kernel.with_shared(most).unwrap();
    kernel.launch([1, 32], &mut probe).unwrap();
    assert_eq!(kernel.with_shared(most + 1).map(drop), INVALID);
}

#[test]
#[ignore = "needs the stand-in"]
fn rule_of_captures() {
    let card = Card::open();
    let kernel = card.kernel("probe_constants", &[]);
    // SAFETY: the stream is alive.
    let wait = || unsafe { result::stream::synchronize(card.stream) };
    // SAFETY: the memory is never used.
    let allocate = || unsafe { result::malloc_sync(4) }.map(drop);
    for forbidden in [&wait as &dyn Fn() -> _, &allocate] {
        let refused = Err(DriverError(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
        let graph = kernel.capture(&mut || assert_eq!(forbidden(), refused));
        assert_eq!(graph.err(), Some(DriverError(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)));
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn rule_of_queries_and_timing() {
    let card = Card::open();
    let kernel = card.kernel("probe_constants", &[]);
    let mut probe = [0, kernel.upload(&[0; 3])];
    kernel.launch([1, 32], &mut probe).unwrap();
    // SAFETY: the stream is alive.
    let answers = [(); 2].map(|()| unsafe { sys::cuStreamQuery(card.stream) });
    assert_eq!(answers, [CUresult::CUDA_ERROR_NOT_READY, CUresult::CUDA_SUCCESS]);
    assert!(kernel.seconds([1000, 32], &mut probe) > 0.0);
}

#[test]
fn constants_limits_captures_and_queries_follow_the_drivers_rules() {
    on_stand_in("twins::driver::rule_of", &[]);
    on_stand_in("twins::driver::rule_of_limits", &[("STAND_IN_CAPABILITY", "120")]);
}

#[test]
#[ignore = "needs the stand-in"]
fn replay_a_graph() {
    let card = Card::open();
    let kernel = card.kernel("probe_constants", &[]);
    let outs = [(); 2].map(|()| kernel.upload(&[0; 3]));
    let mut probe = [0, outs[0]];
    let launch = kernel.capture(&mut || kernel.launch([1, 32], &mut probe).unwrap()).unwrap();
    probe[1] = outs[1];
    (0..3).for_each(|_| launch());
    kernel.launch([1, 32], &mut probe).unwrap();
    assert_eq!(outs.map(|out| kernel.download(out, 3)[2]), [3 * 32, 32]);

    card.kernel("probe_copy_timing", &[]).with_shared(16).unwrap().run([1, 32], &[7; 4], 5);
    let event = result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT).unwrap();
    // SAFETY: the event is alive.
    unsafe { result::event::synchronize(event) }.unwrap();
}

#[test]
fn a_graph_keeps_the_parameters_of_its_capture_and_is_counted_apart() {
    let file = tempfile::NamedTempFile::new().unwrap();
    on_stand_in("replay_a_graph", &[("STAND_IN_TRAFFIC", file.path().to_str().unwrap())]);
    // Each kernel reads a sector and writes one. The last reads by `cp.async`.
    assert_eq!(
        std::fs::read_to_string(file).unwrap(),
        "graphs=3 launches=2 kernels=5 touched=320 uploaded=60 downloaded=44 device_allocations=4 \
         pinned_allocations=0\n"
    );
}
