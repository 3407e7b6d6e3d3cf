//! Conversions and arithmetic on 16-bit floats.

use fastrand::Rng;

use super::numbers::{BF16, F16, F32, Family, Format};
use super::recording::check_exactly;
use crate::probe::Card;

const THREADS: usize = 256;
const CASES: usize = 16 * THREADS;

fn pair_without_payloads(format: Format, pair: u32) -> u32 {
    format.without_payload(pair & 0xffff) | format.without_payload(pair >> 16) << 16
}

#[test]
#[ignore = "needs a driver"]
fn conversions() {
    let (card, mut rng) = (Card::open(), Rng::with_seed(1));
    let mut draw = |case| {
        let low = F32.draw_addend(Family::of_case(case), &mut rng);
        // Often a tie for one of the formats, or next to one.
        let high = F32.draw_addend(Family::of_case(case), &mut rng);
        let half = [0, 1 << 12, 1 << 15][case % 3];
        let high = if half == 0 { high } else { high & !(2 * half - 1) | half | rng.u32(..2) };
        [low, high, rng.u32(..1 << 16)]
    };
    let inputs: Vec<_> = (0..CASES).map(&mut draw).collect();
    let expect = |&[low, high, half]: &[u32; 3]| {
        let round = |format: Format, bits| format.nearest(F32.value(bits), 0.0);
        let pack = |format| round(format, low) | round(format, high) << 16;
        [pack(F16), pack(BF16), round(F16, low), F32.nearest(F16.value(half), 0.0)]
    };
    let kernel = card.kernel("probe_conversions", &[]);
    let found = kernel.run([CASES / THREADS, THREADS], inputs.as_flattened(), 4 * CASES);
    let clean = |&[f16, bf16, half, float]: &[u32; 4]| {
        let pairs = [(F16, f16), (BF16, bf16)].map(|(it, pair)| pair_without_payloads(it, pair));
        [pairs[0], pairs[1], F16.without_payload(half), F32.without_payload(float)]
    };
    let found: Vec<_> = found.as_chunks().0.iter().flat_map(clean).collect();
    let expected: Vec<_> = inputs.iter().flat_map(expect).collect();
    check_exactly(&card, "conversions", &found, &expected, 4);
}

fn fused(operands: [u32; 3]) -> u32 {
    let [a, b, c] = operands.map(|bits| BF16.value(bits));
    let (product, sum) = (a * b, a * b + c);
    // The product is exact, so this is what the sum lost.
    let excess = if product.abs() > c.abs() { c - (sum - product) } else { product - (sum - c) };
    BF16.nearest(sum, excess)
}

#[test]
#[ignore = "needs a driver"]
fn fma_bf16x2() {
    let (card, mut rng) = (Card::open(), Rng::with_seed(2));
    let mut draw = |case: usize| {
        let family = Family::of_case(case);
        let [a, b] = [(); 2].map(|()| BF16.draw(family, &mut rng));
        // Half of the products by 1.5 are ties, which an addend far below a float's last bit breaks.
        let low = [a, b, BF16.draw_addend(family, &mut rng)];
        [low, [a, BF16.nearest(1.5, 0.0), BF16.draw(Family::of_case(case / 8), &mut rng)]]
    };
    let halves: Vec<_> = (0..CASES).map(&mut draw).collect();
    let words = |[low, high]: &[[u32; 3]; 2]| [0, 1, 2].map(|i| low[i] | high[i] << 16);
    let input: Vec<_> = halves.iter().flat_map(words).collect();
    let found = card.kernel("probe_fma_bf16x2", &[]).run([CASES / THREADS, THREADS], &input, CASES);
    let found: Vec<_> = found.into_iter().map(|pair| pair_without_payloads(BF16, pair)).collect();
    let expected: Vec<_> =
        halves.into_iter().map(|[low, high]| fused(low) | fused(high) << 16).collect();
    check_exactly(&card, "fma_bf16x2", &found, &expected, 1);
}

#[test]
#[ignore = "needs a driver"]
fn mask_onto() {
    let (card, mut rng) = (Card::open(), Rng::with_seed(3));
    let input: Vec<u32> = (0..3 * THREADS).map(|_| rng.u32(..)).collect();
    let found = card.kernel("probe_mask_onto", &[]).run([1, THREADS], &input, THREADS);
    let expected: Vec<_> = input.chunks(3).map(|it| it[0] & it[1] | it[2]).collect();
    check_exactly(&card, "mask_onto", &found, &expected, 1);
}
