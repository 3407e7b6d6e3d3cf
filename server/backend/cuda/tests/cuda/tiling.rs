//! Which tiles are chosen. It needs no driver.

use fastrand::Rng;
use penstock_backend::DType;
use penstock_cuda::KernelSet;
use penstock_cuda::plan::{CacheType, Encoding, Flash, Heads, Shape, Traits, Tuning};
use penstock_suite::fixtures::random;

const A100: Traits = Traits { capability: 80, multiprocessors: 108, shared_bytes: 164 << 10 };
const H100: Traits = Traits { capability: 90, multiprocessors: 132, shared_bytes: 228 << 10 };
/// Llama 3.1 8B's matrices: queries with keys and values, their output, gate with up, down, logits.
const LLAMA: [[usize; 2]; 5] =
    [[6144, 4096], [4096, 4096], [28672, 4096], [4096, 14336], [128_256, 4096]];

fn shape(dtype: DType, [outputs, inputs]: [usize; 2]) -> Shape {
    let encoding = Encoding::of(&random(&mut Rng::with_seed(1), dtype, [1, 256])).unwrap();
    Shape::of(encoding, outputs, inputs)
}

fn shapes() -> impl Iterator<Item = Shape> {
    [DType::BF16, DType::Q4_K].into_iter().flat_map(|dtype| LLAMA.map(|it| shape(dtype, it)))
}

fn tuning(traits: Traits) -> Tuning {
    Tuning { kernels: KernelSet::Tuned, traits, tile: None }
}

#[test]
fn llamas_products_have_a_block_for_nearly_every_multiprocessor_of_an_a100() {
    for (shape, rows) in shapes().flat_map(|shape| (1..=4096).map(move |rows| (shape, rows))) {
        let tiling = tuning(A100).tiling(shape, rows);
        assert!(
            tiling.tasks(shape) >= 102 && tiling.threads(shape) == 8 * 32,
            "{rows}: {tiling:?}"
        );
    }
}

#[test]
fn llamas_attention_has_a_block_for_nearly_every_multiprocessor_of_an_h100() {
    // One stream at 4,096 positions, 16 at 1,024, and a prompt of 256.
    let flash = Flash::of(Heads::plain(128), [CacheType::F16; 2], H100).unwrap();
    for (tiles, segments) in [(1, 16), (16, 4), (16, 0)] {
        assert!(flash.grid(8, tiles, segments, H100).iter().product::<usize>() >= 128);
    }
}

/// In each case the next best took at least a twelfth longer.
#[test]
fn an_h100_gets_the_tiles_that_were_fastest_on_one() {
    use DType::{BF16, Q4_K};
    for (dtype, matrix, rows, tile, splits) in [
        (Q4_K, LLAMA[0], 16, "16x16", 1),
        (BF16, LLAMA[1], 64, "64x64 by wgmma", 1),
        (BF16, LLAMA[3], 256, "64x128 by wgmma", 1),
        (BF16, LLAMA[1], 512, "128x128 by wgmma", 1),
        (BF16, LLAMA[0], 512, "192x128 by wgmma", 1),
        (BF16, LLAMA[3], 4096, "192x128 by wgmma", 1),
        (Q4_K, LLAMA[2], 64, "128x64 by wgmma, paired", 1),
        (Q4_K, LLAMA[3], 128, "128x128 by wgmma", 8),
    ] {
        let tiling = tuning(H100).tiling(shape(dtype, matrix), rows);
        assert_eq!(
            (&tiling.tile.to_string()[..], tiling.splits),
            (tile, splits),
            "{dtype}, {rows}"
        );
    }
}

/// The buffer for them is sized by those multiples alone.
#[test]
fn no_product_has_more_partial_sums_than_one_of_the_next_multiple_of_eight_rows() {
    for (shape, traits) in shapes().flat_map(|shape| [(shape, A100), (shape, H100)]) {
        let bytes = |rows| tuning(traits).tiling(shape, rows).partial_bytes(shape);
        assert!((1..=1024).all(|rows| bytes(rows) <= bytes(rows.next_multiple_of(8))), "{shape:?}");
    }
}

#[test]
fn partial_sums_take_at_most_32_mib_of_an_h100() {
    let shape = shape(DType::Q4_K, [5120, 25_600]);
    let most = (1..=4096).map(|rows| tuning(H100).tiling(shape, rows).partial_bytes(shape)).max();
    assert!((1..=32 << 20).contains(&most.unwrap()), "{most:?}");
}
