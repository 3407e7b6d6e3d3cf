//! Hopper's `wgmma` must give the bits of `mma.sync`, since a row meets either as its batch grows.

use fastrand::Rng;

use super::numbers::{BF16, F16, F32, Family, Format};
use super::recording::{assert_same, record_or_compare};
use crate::probe::{Card, SOURCE};

const THREADS: usize = 128;
const CASES: usize = 16;
const SUMS: usize = 64;
/// After `mma.sync`, each form with the sums that it has for a thread.
const FORMS: [(&str, usize); 6] = [
    ("32 items", 16),
    ("64 items", 32),
    ("128 items", 64),
    ("64 transposed", 32),
    ("128 transposed", 64),
    ("both in shared memory", 32),
];

pub fn image(format: Format) -> Vec<u8> {
    let own =
        [include_str!("../../../kernels/hopper.cu"), include_str!("../../../probes/wgmma.cu")];
    let options = [format!("-DPROBE_IS_BF16={}", u8::from(format == BF16))];
    penstock_cuda::compile("sm_90a", &[SOURCE, &own.concat()].concat(), &options).unwrap()
}

#[test]
#[ignore = "needs a driver"]
fn gives_the_bits_of_mma() {
    let (card, mut rng) = (Card::open(), Rng::with_seed(1));
    // No other GPU has the instruction, or kernels that use it.
    if card.capability() != 90 {
        return;
    }
    for format in [F16, BF16] {
        let mut input = Vec::new();
        for family in (0..CASES).flat_map(|case| [Family::of_case(case); THREADS]) {
            let mut half = || format.draw(family, &mut rng);
            input.extend((0..12).map(|_| half() | half() << 16));
            input.extend((0..SUMS).map(|_| F32.draw_addend(family, &mut rng)));
        }
        let kernel = card.load(&image(format), "probe_wgmma").with_shared(40 << 10).unwrap();
        let words =
            kernel.run([CASES, THREADS], &input, CASES * THREADS * (1 + FORMS.len()) * SUMS);
        let words: Vec<_> = words.into_iter().map(|bits| F32.without_payload(bits)).collect();
        let of = |form: usize, count: usize| -> Vec<u32> {
            let threads = words.chunks(SUMS).skip(form).step_by(1 + FORMS.len());
            threads.flat_map(|sums| &sums[..count]).copied().collect()
        };
        let name = format!("wgmma_{}", format.name);
        for (form, (what, count)) in (1..).zip(FORMS) {
            assert_same(
                &format!("{name}, {what}"),
                &of(form, count),
                &of(0, count),
                THREADS * count,
            );
        }
        record_or_compare(&card, &name, &of(3, SUMS), THREADS * SUMS);
    }
}
