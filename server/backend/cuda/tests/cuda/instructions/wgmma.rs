//! Whether Hopper's `wgmma` gives the bits of `mma.sync`, and how much faster it is. No kernel uses
//! it, so this only informs.

use fastrand::Rng;

use super::numbers::{BF16, F16, F32, Family, Format};
use crate::probe::{Card, Kernel, SOURCE};

const THREADS: usize = 128;
const CASES: usize = 64;
const TIMED_ROUNDS: usize = 1 << 14;

pub fn image(format: Format, rounds: usize) -> Vec<u8> {
    let source = [SOURCE, include_str!("../../../probes/wgmma.cu")].concat();
    let options = [format!("-DIS_BF16={}", u8::from(format == BF16)), format!("-DROUNDS={rounds}")];
    penstock_cuda::compile("sm_90a", &source, &options).unwrap()
}

fn kernels(card: &Card, format: Format, rounds: usize) -> [Kernel; 2] {
    let image = image(format, rounds);
    ["probe_wgmma", "probe_wide_mma"].map(|name| card.load(&image, name))
}

fn input(format: Format, families: impl Iterator<Item = Family>) -> Vec<u32> {
    let (mut rng, mut words) = (Rng::with_seed(1), Vec::new());
    for family in families.flat_map(|family| [family; THREADS]) {
        let mut half = || format.draw(family, &mut rng);
        words.extend((0..8).map(|_| half() | half() << 16));
        words.extend((0..32).map(|_| F32.draw_addend(family, &mut rng)));
    }
    words
}

/// For each case, whether any of its bits differ.
fn differences(card: &Card, format: Format) -> Vec<bool> {
    let input = input(format, (0..CASES).map(Family::of_case));
    let [wide, narrow] = kernels(card, format, 1).map(|kernel| {
        let words = kernel.run([CASES, THREADS], &input, CASES * THREADS * 32);
        words.into_iter().map(|bits| F32.without_payload(bits)).collect::<Vec<_>>()
    });
    wide.chunks(THREADS * 32).zip(narrow.chunks(THREADS * 32)).map(|(a, b)| a != b).collect()
}

#[test]
#[ignore = "needs a driver"]
fn beside_mma() {
    let card = Card::open();
    if card.is_stand_in() || card.capability() != 90 {
        let reason =
            if card.is_stand_in() { "the stand-in has no twin" } else { "it needs Hopper" };
        println!("\n{{\"instruction\":\"wgmma\",\"ran\":false,\"reason\":\"{reason}\"}}");
        return;
    }
    let differences = [F16, BF16].map(|format| differences(&card, format)).concat();
    let differing = || (0..differences.len()).filter(|&case| differences[case]);
    // Their sums are exact, so a difference there is a fault in the probe's layouts.
    let integers = differing().filter(|&case| Family::of_case(case) == Family::Integers).count();

    let blocks = 4 * card.multiprocessors();
    let input = input(BF16, std::iter::repeat_n(Family::Ordinary, blocks));
    let [wide, narrow] = kernels(&card, BF16, TIMED_ROUNDS).map(|kernel| {
        let mut probe = [(); 2].map(|()| kernel.upload(&input));
        let operations = 2 * 64 * 64 * 16 * TIMED_ROUNDS * blocks;
        operations as f64 / kernel.seconds([blocks, THREADS], &mut probe) / 1e12
    });
    println!(
        "\n{{\"instruction\":\"wgmma\",\"ran\":true,\"cases\":{},\"differing\":{},\
         \"differing_integers\":{integers},\"wgmma_tflops\":{wide:.1},\"mma_tflops\":{narrow:.1}}}",
        differences.len(),
        differing().count(),
    );
}
