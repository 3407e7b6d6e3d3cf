//! The instructions that only move bits.

use std::array::from_fn;

use fastrand::Rng;

use super::layouts;
use super::recording::check_exactly;
use crate::probe::Card;

#[test]
#[ignore = "needs a driver"]
fn load_matrices() {
    const CASES: usize = 8;
    let (card, mut rng) = (Card::open(), Rng::with_seed(1));
    let (mut input, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..CASES {
        let rows: [[u32; 4]; 32] = from_fn(|_| from_fn(|_| rng.u32(..)));
        let named: [usize; 32] = from_fn(|_| rng.usize(..32));
        let number = |at: usize| rows[named[at / 8]][at % 8 / 2] >> (at % 2 * 16) & 0xffff;
        for lane in 0..32 {
            input.extend(rows[lane].into_iter().chain([named[lane] as u32]));
            for layout in [layouts::plain, layouts::transposed] {
                let half = |value| number(layout(lane, value));
                expected.extend((0..4).map(|word| half(2 * word) | half(2 * word + 1) << 16));
            }
        }
    }
    let found = card.kernel("probe_load_matrices", &[]).run([CASES, 32], &input, expected.len());
    check_exactly(&card, "load_matrices", &found, &expected, 32 * 8);
}

/// It takes more shared memory than a kernel has without asking.
#[test]
#[ignore = "needs a driver"]
fn copy_async() {
    const THREADS: usize = 512;
    let (card, mut rng) = (Card::open(), Rng::with_seed(2));
    let chunks: Vec<[u32; 4]> = (0..8 * THREADS).map(|_| from_fn(|_| rng.u32(..))).collect();
    let expected: Vec<_> =
        chunks.iter().flat_map(|&chunk| if chunk[0] % 2 == 1 { chunk } else { [0; 4] }).collect();
    let kernel = card.kernel("probe_copy_async", &[]).with_shared(128 * THREADS).unwrap();
    let found = kernel.run([1, THREADS], chunks.as_flattened(), expected.len());
    check_exactly(&card, "copy_async", &found, &expected, 4);
}

#[test]
#[ignore = "needs a driver"]
fn shuffles_and_votes() {
    const BLOCKS: usize = 2;
    let (card, mut rng) = (Card::open(), Rng::with_seed(3));
    let warps: Vec<[u32; 32]> = (0..32 * BLOCKS).map(|_| from_fn(|_| rng.u32(..))).collect();
    let expect = |warp: &[u32; 32], lane: usize| {
        let (own, up) = (warp[lane], lane.checked_sub(3).unwrap_or(lane));
        let down = if lane < 29 { lane + 3 } else { lane };
        let sources = [own as usize % 32, lane / 8 * 8 + 3, lane ^ 5, up, down];
        let ballot = (0..32).map(|lane| (warp[lane] % 2) << lane).sum();
        sources.map(|from| warp[from]).into_iter().chain([ballot, own.count_ones(), BLOCKS as u32])
    };
    let expected: Vec<_> =
        warps.iter().flat_map(|warp| (0..32).flat_map(move |lane| expect(warp, lane))).collect();
    let kernel = card.kernel("probe_warp", &[]);
    let found = kernel.run([BLOCKS, 1024], warps.as_flattened(), expected.len());
    check_exactly(&card, "shuffles_and_votes", &found, &expected, 8);
}
