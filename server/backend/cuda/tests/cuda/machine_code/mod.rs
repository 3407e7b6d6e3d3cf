//! What the machine code shows of the kernels, for three generations of GPU. It is no measure of speed.

mod reading;

use fastrand::Rng;
use penstock_backend::DType;
use penstock_cuda::KernelSet;
use penstock_cuda::plan::{
    COMMON_SOURCE, CacheType, Encoding, Flash, Kernel, Shape, Tile, Traits, Tuning, Variant,
    embedding_variant,
};
use penstock_suite::operations::every_type;

use self::reading::{Cubin, count, resident_blocks};
use crate::support::{prepared, run_ignored};

/// With each, the bytes that its memory moves in a second.
const CARDS: [(Traits, f64); 3] = [
    // A100, H100 and RTX 5090.
    (Traits { capability: 80, multiprocessors: 108, shared_bytes: 164 << 10 }, 2.0e12),
    (Traits { capability: 90, multiprocessors: 132, shared_bytes: 228 << 10 }, 3.0e12),
    (Traits { capability: 120, multiprocessors: 170, shared_bytes: 100 << 10 }, 1.8e12),
];
const H100: Traits = CARDS[1].0;
/// How long a load from a GPU's memory takes, in seconds.
const LATENCY: f64 = 0.7e-6;
/// Llama 3.1 8B's matrices: queries with keys and values, their output, gate with up, down, logits.
const LLAMA: [[usize; 2]; 5] =
    [[6144, 4096], [4096, 4096], [28672, 4096], [4096, 14336], [128_256, 4096]];
/// The types that every tile is compiled for on every card. The others get two tiles on one.
const COMMONEST: [DType; 3] = [DType::BF16, DType::Q8_0, DType::Q4_K];

fn encodings() -> Vec<(DType, Encoding)> {
    let tensors = every_type(&mut Rng::with_seed(1), 1, 256);
    let mut all: Vec<_> =
        tensors.iter().filter_map(|it| Some((it.dtype(), Encoding::of(it)?))).collect();
    all.dedup();
    all
}

/// The cards for this run of NVRTC. `EVERY_KERNEL=1` leaves nothing out, and takes some minutes.
fn cards() -> impl Iterator<Item = (Traits, f64)> {
    CARDS.into_iter().filter(|card| is_exhaustive() || card.0 == H100 || !is_second_compiler())
}

fn is_exhaustive() -> bool {
    std::env::var_os("EVERY_KERNEL").is_some()
}

fn is_second_compiler() -> bool {
    std::env::var("LD_LIBRARY_PATH").unwrap().ends_with("cu13/lib")
}

/// Checks what holds for every kernel with a pipeline. Returns its main loop and its resident blocks.
fn check_pipeline(variant: &Variant, traits: Traits, case: &str) -> (Vec<String>, usize) {
    let cubin = Cubin::of(variant, traits);
    let usage = &cubin.usage()[variant.kernel.name().to_str().unwrap()];
    assert_eq!(usage.local, 0, "{case} uses local memory");
    assert!(variant.shared_bytes <= 99 << 10, "{case}");
    let code = cubin.main_loop();
    assert!(count(&code, "HMMA.16816.F32") > 0 && count(&code, "LDSM") > 0, "{case}: {code:?}");
    (code, resident_blocks(variant, usage, traits))
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_products() {
    for ((traits, bandwidth), (dtype, encoding)) in
        cards().flat_map(|card| encodings().into_iter().map(move |it| (card, it)))
    {
        let [smallest, .., largest] = Tile::USUAL;
        let tiles = match () {
            () if is_exhaustive() || COMMONEST.contains(&dtype) => Tile::USUAL.to_vec(),
            () if traits == H100 && !is_second_compiler() => vec![smallest, largest],
            () => continue,
        };
        let embedding = Cubin::of(&embedding_variant(encoding), traits).usage();
        assert_eq!(embedding["embed_fragments"].local, 0, "{dtype}");
        for tile in tiles {
            let (variant, case) = (
                tile.variant(encoding, traits),
                format!("{dtype}, {tile}, sm_{}", traits.capability),
            );
            let (code, blocks) = check_pipeline(&variant, traits, &case);
            assert!(blocks * variant.threads >= 8 * 32, "{case} has {blocks} resident blocks");
            assert!(count(&code, "LDGSTS.E.BYPASS.128") > 0, "{case}: {code:?}");
            assert_eq!(count(&code, "LDG."), 0, "{case} waits for a load: {code:?}");
            if dtype == DType::BF16 && tile == largest {
                let products = count(&code, "HMMA");
                assert!(code.len() - products <= 4 * products, "{case}: {code:?}");
            }
            if tile == Tile::holding(1, encoding) && encoding.bits() >= 4 {
                // Each of eight warps has all its stages but one in flight, at twice what would just
                // cover the latency. On an H100 that is 32 KiB.
                let stages =
                    variant.constants.iter().find(|it| it.0 == "STAGES").unwrap().1 as usize;
                let in_flight = blocks * 8 * (stages - 1) * encoding.panel_bytes(64)[0];
                let needed = 2.0 * bandwidth * LATENCY / traits.multiprocessors as f64;
                assert!(
                    in_flight >= (needed as usize).next_multiple_of(1024),
                    "{case}: {in_flight}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_attention() {
    use CacheType::{BF16, F16, Iq4Nl, Q5_1, Q8_0};
    let mut cases = vec![(128, [F16; 2]), (64, [BF16; 2]), (256, [F16; 2]), (128, [Q8_0, Iq4Nl])];
    if is_exhaustive() {
        cases.extend(
            [32, 80, 96, 192].into_iter().flat_map(|size| [(size, [F16; 2]), (size, [Q5_1; 2])]),
        );
    }
    for (traits, _) in cards() {
        for &(head_size, types) in &cases {
            let (variant, case) = (
                Flash::of(head_size, types, traits).variant,
                format!("heads of {head_size}, sm_{}", traits.capability),
            );
            let (code, blocks) = check_pipeline(&variant, traits, &case);
            // The widest heads leave a consumer GPU room for four warps.
            assert!(
                blocks * variant.threads >= if head_size <= 128 { 8 * 32 } else { 4 * 32 },
                "{case}"
            );
            assert_eq!(count(&code, "LDGSTS") > 0, [F16, BF16].contains(&types[0]), "{case}");
            assert_eq!(count(&code, "MUFU.EX2"), 0, "{case}");
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_common_kernels() {
    for (traits, _) in cards() {
        let usage = Cubin::new(traits.capability, COMMON_SOURCE, &[]).usage();
        for name in Kernel::ALL.iter().map(|kernel| kernel.name().to_str().unwrap()) {
            assert_eq!(usage[name].local, 0, "{name} on sm_{}", traits.capability);
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_has_no_reason_to_give_other_bits_in_another_run() {
    let (_, encoding) = encodings().pop().unwrap();
    let flash = Flash::of(128, [CacheType::F16, CacheType::Q4_0], H100).variant;
    let variants = Tile::USUAL.map(|tile| tile.variant(encoding, H100));
    let sources = variants.iter().chain([&flash]).map(|it| (it.kernel.source(), it.options()));
    for (source, options) in sources.chain([(COMMON_SOURCE, Vec::new())]) {
        let ptx =
            String::from_utf8(penstock_cuda::compile("compute_80", source, &options).unwrap())
                .unwrap();
        for instruction in ["\tatom.", "\tred.", ".approx", ".ftz"] {
            assert!(!ptx.contains(instruction), "{instruction} under {options:?}");
        }
        let wanted = if options.is_empty() {
            ["dp4a.s32.s32", "ld.global.nc.v4"]
        } else {
            ["mma.sync", "cp.async"]
        };
        assert!(wanted.iter().all(|instruction| ptx.contains(instruction)), "{options:?}");
    }
}

fn with_nvrtc(folder: &str) {
    let tools = prepared("cuda-tools.sh", &[]);
    let (libraries, binaries) = (format!("{tools}/{folder}"), format!("{tools}/cu13/bin"));
    run_ignored(
        "machine_code::nvrtc_",
        &[("LD_LIBRARY_PATH", &libraries), ("CUDA_BINARIES", &binaries)],
    );
}

#[test]
fn nvidias_compiler_12_gives_tensor_core_loops_with_no_spills() {
    with_nvrtc("cuda_nvrtc/lib");
}

#[test]
fn nvidias_compiler_13_gives_tensor_core_loops_with_no_spills() {
    with_nvrtc("cu13/lib");
}

#[test]
fn llamas_products_and_attention_have_a_block_for_nearly_every_multiprocessor_of_an_h100() {
    let tuning = Tuning { kernels: KernelSet::Tuned, traits: H100, tile: None };
    for (_, encoding) in encodings() {
        for (rows, [outputs, inputs]) in (1..=4096).flat_map(|rows| LLAMA.map(|it| (rows, it))) {
            let tiling = tuning.tiling(Shape::of(encoding, outputs, inputs), rows);
            let blocks: usize = tiling.grid.iter().product();
            assert!(blocks >= 128 && tiling.threads == 8 * 32, "{rows} x {outputs}: {tiling:?}");
        }
    }
    // One stream at 4,096 positions, 16 at 1,024, and a prompt of 256.
    let flash = Flash::of(128, [CacheType::F16; 2], H100);
    for (tiles, segments) in [(1, 16), (16, 4), (16, 0)] {
        assert!(flash.grid(8, tiles, segments, H100).iter().product::<usize>() >= 128);
    }
}
