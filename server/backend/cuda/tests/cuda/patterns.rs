//! Bank conflicts and sectors, as the stand-in counts them. `stand-in/patterns.h` names the counts.

use std::collections::BTreeMap;

use fastrand::Rng;
use penstock_backend::{Attention, DType, KvType, Rope, RopePairs};
use penstock_cuda::Cuda;
use penstock_cuda::plan::Tile;
use penstock_suite::Subject;
use penstock_suite::fixtures::{one_product, random};
use penstock_suite::operations::every_type;

use crate::probe::Card;
use crate::support::{GPUS, attention_alone, on_stand_in};

/// Two of floats, fifteen of GGUF's blocks, MLX's two with three kinds of scale, FP8 and GPTQ.
const ENCODINGS: usize = 25;

pub type Counts = BTreeMap<String, usize>;

/// For each kernel that some ignored tests run, by its name and constants: `multiply BITS=4 STAGES=3`.
pub fn patterns_of(filter: &str, variables: &[(&str, &str)]) -> BTreeMap<String, Counts> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let report = ("STAND_IN_PATTERNS", file.path().to_str().unwrap());
    on_stand_in(filter, &[&[report], variables].concat());
    let count = |pair: &str| {
        let (name, count) = pair.split_once('=').unwrap();
        (name.to_owned(), count.parse().unwrap())
    };
    let kernel = |line: &str| {
        let (kernel, counts) = line.split_once(": ").unwrap();
        (kernel.to_owned(), counts.split(' ').map(count).collect())
    };
    std::fs::read_to_string(file).unwrap().lines().map(kernel).collect()
}

/// The case of `probe_pattern`, the bytes from lane to lane, and each count that is not zero for one
/// instruction.
const KNOWN: [(usize, usize, &str); 20] = [
    // Two lanes share each word.
    (1, 2, "loads=1"),
    (2, 4, "loads=1"),
    (2, 0, "loads=1"),
    (2, 8, "load_conflicts=1 loads=1"),
    (2, 128, "load_conflicts=31 loads=1"),
    (2, 132, "loads=1"),
    // 8 bytes go in two phases, and 16 in four.
    (3, 8, "stores=1"),
    (3, 16, "store_conflicts=2 stores=1"),
    (4, 16, "loads=1"),
    (4, 0, "loads=1"),
    (4, 32, "load_conflicts=4 loads=1"),
    (5, 16, "stores=1"),
    (5, 128, "store_conflicts=28 stores=1"),
    (6, 16, "matrix_loads=1"),
    (6, 128, "matrix_load_conflicts=28 matrix_loads=1"),
    (6, 144, "matrix_loads=1"),
    // All lanes write, and 24 read.
    (7, 16, "copied_bytes=384 copied_sectors=12 copies=1"),
    (7, 64, "copied_bytes=384 copied_sectors=24 copies=1 copy_conflicts=12"),
    // Every eighth lane.
    (8, 4, "stores=1"),
    (8, 16, "store_conflicts=3 stores=1"),
];
const BLOCKS: usize = 3;

#[test]
#[ignore = "needs the stand-in"]
fn run_known() {
    let card = Card::open();
    for (case, stride, _) in KNOWN {
        let constants = [format!("PROBE_CASE={case}"), format!("PROBE_STRIDE={stride}")];
        let kernel = card.kernel("probe_pattern", &constants).with_shared(8 << 10).unwrap();
        kernel.run([BLOCKS, 32], &[0; 512], 2);
    }
}

#[test]
fn known_conflicts_and_sectors_are_counted() {
    let patterns = patterns_of("patterns::run_known", &[]);
    for (case, stride, expected) in KNOWN {
        let kernel = format!("probe_pattern PROBE_CASE={case} PROBE_STRIDE={stride}");
        let counts = patterns[&kernel].iter().filter(|&(name, &n)| n > 0 && name != "launches");
        let each = counts.map(|(name, &n)| format!("{name}={}", n as f64 / (2 * BLOCKS) as f64));
        assert_eq!(each.collect::<Vec<_>>().join(" "), expected, "{kernel}");
    }
}

/// Every type of weights in every tile, and attention as Llama and Gemma have it.
#[test]
#[ignore = "needs the stand-in"]
fn run_tuned_kernels() {
    let mut rng = Rng::with_seed(1);
    for weight in every_type(&mut rng, 32, 512) {
        let graph = one_product(random(&mut rng, DType::F32, [32, weight.columns()]), weight);
        for tile in Tile::usual(GPUS[0].traits, false) {
            let subject = Subject::new(Cuda::new(&[0], None).unwrap().with_tile(tile));
            subject.load(&graph, KvType::F16).in_one_chunk(&[1; 5]);
        }
    }
    let subject = Subject::new(Cuda::new(&[0], None).unwrap());
    for (head_size, kv_type) in
        [(64, KvType::BF16), (128, KvType::F16), (128, KvType::Q8_0), (256, KvType::F16)]
    {
        let shape = Attention::new(4, 1, head_size, Rope::new(RopePairs::Halves, head_size, 1e4));
        subject.load(&attention_alone(shape), kv_type).in_one_chunk(&[1; 17]);
    }
}

#[test]
fn the_tuned_kernels_have_no_bank_conflict_and_use_every_sector_that_they_fetch() {
    for (capability, tiles) in [("80", 6), ("90", 9)] {
        let mut patterns =
            patterns_of("patterns::run_tuned_kernels", &[("STAND_IN_CAPABILITY", capability)]);
        let names = ["multiply_few ", "multiply_tiles ", "multiply_warpgroups ", "flash_attend "];
        patterns.retain(|kernel, _| names.iter().any(|name| kernel.starts_with(name)));
        assert_eq!(patterns.len(), ENCODINGS * tiles + 4);
        for (kernel, counts) in patterns {
            let conflicts = counts.iter().filter(|(name, _)| name.ends_with("_conflicts"));
            assert!(conflicts.map(|(_, &count)| count).eq([0; 4]), "{kernel}: {counts:?}");
            assert_eq!(32 * counts["copied_sectors"], counts["copied_bytes"], "{kernel}");
            // `wgmma` reads shared memory by itself.
            let is_by_warpgroup =
                kernel.contains("WARPGROUPS") || kernel.contains("BY_WARPGROUP=1");
            assert_eq!(counts["matrix_loads"] == 0, is_by_warpgroup, "{kernel}");
            assert!(counts["copied_bytes"] > 0, "{kernel}");
            // A bulk copy is no lane's access, so it has no pattern.
            let is_all_bulk = kernel.contains("WARPGROUPS") && kernel.contains("GATHERS=0");
            assert!(is_all_bulk || counts["copies"] + counts["stores"] > 0, "{kernel}");
        }
    }
}
