//! What the machine code shows of the kernels, for three generations of GPU. It is no measure of speed.

mod reading;

use fastrand::Rng;
use penstock_backend::DType;
use penstock_cuda::plan::{
    COMMON_SOURCE, CacheType, Encoding, Flash, Heads, Kernel, Sight, Tile, Traits, Tuning, Variant,
    embedding_variant, scan_variant,
};
use penstock_cuda::{KernelSet, image_for};
use penstock_suite::operations::every_type;

use self::reading::{Cubin, count, image_of, resident_blocks, usage_in};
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
/// The types that every tile is compiled for on every card. The others get two tiles on one.
const COMMONEST: [DType; 4] = [DType::BF16, DType::Q8_0, DType::Q4_K, DType::Q6_K];

/// Large mixtures are released in these types, and gathering their items leaves fewer registers.
const FOR_EXPERTS: [DType; 2] = [DType::MXFP4, DType::FP8];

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

fn constant(variant: &Variant, name: &str) -> usize {
    variant.constants.iter().find(|it| it.0 == name).map_or(0, |it| it.1 as usize)
}

/// Checks what holds for every kernel with a pipeline. Returns its main loop and its resident blocks.
fn check_pipeline(
    variant: &Variant,
    cubin: &Cubin,
    traits: Traits,
    case: &str,
) -> (Vec<String>, usize) {
    let usage = &cubin.usage[variant.kernel.name().to_str().unwrap()];
    assert_eq!(usage.local, 0, "{case} uses local memory");
    assert!(!cubin.compares_in_a_minimum(), "{case}");
    let is_wide = constant(variant, "HEAD_SIZE") > 256;
    let most = if traits == H100 || is_wide { traits.shared_bytes - 1024 } else { 99 << 10 };
    assert!(variant.shared_bytes <= most, "{case}");
    let (code, warpgroups) = (cubin.main_loop(), constant(variant, "WARPGROUPS"));
    if warpgroups + constant(variant, "BY_WARPGROUP") > 0 {
        // Where the compiler doubts the registers, it waits after every one.
        assert!(count(&code, "HGMMA") >= 4, "{case}: {code:?}");
        assert_eq!(count(&code, "WARPGROUP.DEPBAR"), 2, "{case}: {code:?}");
    } else {
        assert!(count(&code, "HMMA.16816.F32") > 0 && count(&code, "LDSM") > 0, "{case}: {code:?}");
    }
    assert!(usage.registers >= variant.least_registers, "{case}");
    let shared_out = constant(variant, "COPIER_REGISTERS")
        + warpgroups * constant(variant, "MULTIPLIER_REGISTERS");
    assert!(warpgroups < 2 || shared_out <= (warpgroups + 1) * variant.least_registers, "{case}");
    (code, resident_blocks(variant, usage, traits))
}

/// A type of weights, a tile, and whether it is for experts.
type Product = ((DType, Encoding), Tile, bool);

fn check_products(card @ (traits, _): (Traits, f64), products: Vec<Product>) {
    let with_variant = |product @ ((_, encoding), tile, for_experts): Product| {
        (tile.variant(encoding, traits, for_experts), product)
    };
    let cases = products.into_iter().map(with_variant).collect();
    for ((variant, product), cubin) in Cubin::of_each(cases, traits) {
        check_product(card, product, &variant, &cubin);
    }
}

fn check_product(
    (traits, bandwidth): (Traits, f64),
    ((dtype, encoding), tile, for_experts): Product,
    variant: &Variant,
    cubin: &Cubin,
) {
    let case = format!("{dtype}, {tile}, sm_{}, for experts: {for_experts}", traits.capability);
    let (code, blocks) = check_pipeline(variant, cubin, traits, &case);
    assert!(blocks >= constant(variant, "BLOCKS"), "{case} has {blocks} resident blocks");
    assert!(blocks * variant.threads >= 8 * 32, "{case} has {blocks} resident blocks");
    // Another warpgroup copies for those that multiply.
    let copies = !matches!(tile, Tile::Warpgroups { .. });
    assert_eq!(count(&code, "LDGSTS.E.BYPASS.128") > 0, copies, "{case}: {code:?}");
    assert_eq!(count(&code, "LDG."), 0, "{case} waits for a load: {code:?}");
    if dtype == DType::BF16 && matches!(tile, Tile::Many { items: 128, .. }) {
        let products = count(&code, "HMMA");
        assert!(code.len() - products <= 4 * products, "{case}: {code:?}");
    }
    if tile == Tile::SMALLEST && encoding.bits() >= 4 {
        // Each of eight warps has all its stages but one in flight, at twice what would just
        // cover the latency. On an H100 that is 32 KiB.
        let chunks = (constant(variant, "STAGES") - 1) * constant(variant, "DEPTH");
        let in_flight = blocks * 8 * chunks * encoding.panel_bytes(64)[0];
        let needed = 2.0 * bandwidth * LATENCY / traits.multiprocessors as f64;
        assert!(in_flight >= (needed as usize).next_multiple_of(1024), "{case}: {in_flight}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_products() {
    for card @ (traits, _) in cards() {
        let (tuning, mut products) =
            (Tuning { kernels: KernelSet::Tuned, traits, tile: None }, vec![]);
        for kind @ (dtype, encoding) in encodings() {
            let (dense, experts) = (tuning.tiles(encoding), tuning.expert_tiles());
            let is_common = is_exhaustive() || COMMONEST.contains(&dtype);
            if traits == H100 && !is_common && FOR_EXPERTS.contains(&dtype) {
                products.push((kind, experts[experts.len() - 1], true));
            }
            let tiles = match () {
                () if is_common => dense,
                () if traits == H100 && !is_second_compiler() => {
                    vec![dense[0], dense[dense.len() - 1]]
                }
                () => continue,
            };
            let embedding = usage_in(&image_of(&embedding_variant(encoding), traits));
            assert_eq!(embedding["embed_fragments"].local, 0, "{dtype}");
            products.extend(tiles.into_iter().map(|tile| (kind, tile, false)));
            let gathering = experts.into_iter().filter(|it| matches!(it, Tile::Warpgroups { .. }));
            products.extend(gathering.filter(|_| is_common).map(|tile| (kind, tile, true)));
        }
        let gathers =
            |dtype| products.iter().any(|&((its, _), _, gathers)| its == dtype && gathers);
        assert!(traits != H100 || FOR_EXPERTS.into_iter().all(gathers));
        check_products(card, products);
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
        let variant = |(size, types)| Flash::of(Heads::plain(size), types, traits).unwrap().variant;
        let cases = cases.iter().map(|&case| (variant(case), case)).collect();
        for ((variant, (head_size, types)), cubin) in Cubin::of_each(cases, traits) {
            let case = format!("heads of {head_size}, sm_{}", traits.capability);
            let (code, blocks) = check_pipeline(&variant, &cubin, traits, &case);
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

/// Those of gpt-oss, Gemma 2, Gemma 4 and Kimi K2, then of Gemma 4's pictures and of towers.
#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_attention_with_sinks_caps_wide_heads_and_later_keys() {
    let seeing = |sight, size| Heads { sight, ..Heads::plain(size) };
    let mut cases = vec![
        Heads { has_sinks: true, ..Heads::plain(64) },
        Heads { has_cap: true, ..Heads::plain(256) },
        Heads::plain(512),
        Heads { value_size: 512, ..Heads::plain(576) },
        seeing(Sight::Picture, 256),
        seeing(Sight::All, 72),
    ];
    if is_exhaustive() {
        cases.extend([seeing(Sight::Picture, 512), seeing(Sight::All, 64)]);
    }
    for (traits, _) in cards().filter(|card| is_exhaustive() || card.0.capability < 120) {
        let fitting = |&heads: &Heads| {
            let flash = Flash::of(heads, [CacheType::F16; 2], traits);
            assert!(
                flash.is_some() || heads.key_size > 256 && traits.capability == 120,
                "{heads:?}"
            );
            Some((flash?.variant, heads))
        };
        let cases = cases.iter().filter_map(fitting).collect();
        for ((variant, heads), cubin) in Cubin::of_each(cases, traits) {
            let case = format!("{heads:?}, sm_{}", traits.capability);
            let (code, blocks) = check_pipeline(&variant, &cubin, traits, &case);
            assert!(blocks > 0 && count(&code, "LDGSTS") > 0, "{case}");
            assert_eq!(count(&code, "MUFU.EX2") + count(&code, "MUFU.TANH"), 0, "{case}");
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_scans_keep_their_state_in_registers() {
    let widest = is_exhaustive().then_some((512, true));
    for (traits, _) in cards() {
        let cases = [(128, true), (128, false)].into_iter().chain(widest);
        let cases = cases.map(|(key_size, is_delta)| (scan_variant(key_size, is_delta), key_size));
        for ((_, key_size), cubin) in Cubin::of_each(cases.collect(), traits) {
            let case = format!("keys of {key_size}, sm_{}", traits.capability);
            assert_eq!(cubin.usage["scan"].local, 0, "{case}");
            assert!(!cubin.compares_in_a_minimum(), "{case}");
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_common_kernels() {
    for (traits, _) in cards() {
        let image = image_for(traits.capability, COMMON_SOURCE, &[]).unwrap();
        let cubin = Cubin::all([image], traits).remove(0);
        assert!(!cubin.compares_in_a_minimum(), "sm_{}", traits.capability);
        for name in Kernel::ALL.iter().map(|kernel| kernel.name().to_str().unwrap()) {
            assert_eq!(cubin.usage[name].local, 0, "{name} on sm_{}", traits.capability);
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_has_no_reason_to_give_other_bits_in_another_run() {
    let (_, encoding) = encodings().pop().unwrap();
    let variants = [(CARDS[0].0, "compute_80"), (H100, "compute_90a")].into_iter().flat_map(
        |(traits, target)| {
            let flash = Flash::of(Heads::plain(128), [CacheType::F16, CacheType::Q4_0], traits)
                .unwrap()
                .variant;
            // The smallest and the largest are the two kernels.
            let tiles = Tile::usual(traits, false);
            let [few, many] = [tiles[0], tiles[tiles.len() - 1]]
                .map(|tile| tile.variant(encoding, traits, false));
            [few, many, flash].map(|it| (target, it.kernel.source(), it.options()))
        },
    );
    let scan = scan_variant(16, true);
    let others = [(COMMON_SOURCE, Vec::new()), (scan.kernel.source(), scan.options())];
    for (target, source, options) in variants.chain(others.map(|it| ("compute_80", it.0, it.1))) {
        let ptx =
            String::from_utf8(penstock_cuda::compile(target, source, &options).unwrap()).unwrap();
        for instruction in ["\tatom.", "\tred.", ".approx", ".ftz"] {
            assert!(!ptx.contains(instruction), "{instruction} under {options:?}");
        }
        let wanted = if options.is_empty() {
            ["dp4a.s32.s32", "ld.global.nc.v4"]
        } else if options == scan.options() {
            ["shfl.sync", "fma.rn"]
        } else if options
            .iter()
            .any(|it| it.contains("WARPGROUPS") || it.contains("BY_WARPGROUP=1"))
        {
            ["wgmma.mma_async", "cp.async"]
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
