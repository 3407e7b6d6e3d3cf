//! A kernel as NVIDIA's compiler makes it, and as its tools read it back.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;
use std::sync::Arc;

use penstock_cuda::image_for;
use penstock_cuda::plan::{Traits, Variant};
use tempfile::NamedTempFile;

use crate::support::run;

const INSTRUCTION_BYTES: usize = 16;

pub struct Cubin {
    /// By the kernel's name.
    pub usage: BTreeMap<String, Usage>,
    /// Each instruction, with its predicate and its operands.
    code: Vec<String>,
    /// The address of the first, which the targets of branches count in.
    start: usize,
}

/// What one thread of a kernel takes.
pub struct Usage {
    pub registers: usize,
    /// In bytes: its stack frame, which any spill is part of.
    pub local: usize,
}

fn read(tool: &str, options: &[&str], bytes: &[u8]) -> String {
    let (folder, file) = (std::env::var("CUDA_BINARIES").unwrap(), NamedTempFile::new().unwrap());
    std::fs::write(&file, bytes).unwrap();
    let [text, _] = run(Command::new(format!("{folder}/{tool}")).args(options).arg(file.path()));
    text
}

/// It comes from the server's own cache, unless the source, the options or the compiler are new.
pub fn image_of(variant: &Variant, traits: Traits) -> Arc<[u8]> {
    image_for(traits.capability, variant.kernel.source(), &variant.options()).unwrap()
}

pub fn usage_in(image: &[u8]) -> BTreeMap<String, Usage> {
    let kernel = |part: &str| {
        let field = |name: &str| -> usize {
            let rest = part.split_once(name).unwrap().1;
            rest.split_whitespace().next().unwrap().parse().unwrap()
        };
        let usage = Usage { registers: field("REG:"), local: field("STACK:") + field("LOCAL:") };
        (part.split_once(':').unwrap().0.to_owned(), usage)
    };
    let text = read("cuobjdump", &["--dump-resource-usage"], image);
    text.split(" Function ").skip(1).map(kernel).collect()
}

/// The executable sections of an ELF file.
fn code_in(image: &[u8]) -> Vec<u8> {
    const EXECUTABLE: usize = 4;
    let word = |at: usize| u64::from_le_bytes(*image[at..].first_chunk().unwrap()) as usize;
    let headers = (0..word(0x3c) & 0xffff).map(|index| word(0x28) + 64 * index);
    let sections = headers.filter(|header| word(header + 8) & EXECUTABLE != 0);
    sections
        .map(|header| &image[word(header + 24)..][..word(header + 32)])
        .collect::<Vec<_>>()
        .concat()
}

impl Cubin {
    /// The disassembler takes half a second to start, so it gets the code of all in one file.
    pub fn all(images: impl IntoIterator<Item = Arc<[u8]>>, traits: Traits) -> Vec<Self> {
        let (usages, codes): (Vec<_>, Vec<_>) =
            images.into_iter().map(|image| (usage_in(&image), code_in(&image))).unzip();
        let target =
            format!("SM{}{}", traits.capability, if traits.is_hopper() { "a" } else { "" });
        let text = read("nvdisasm", &["--no-dataflow", "--binary", &target], &codes.concat());
        let mut lines = text.lines().filter_map(|line| line.split_once("/*")?.1.split_once("*/"));
        let mut end = 0;
        let cubin = |(usage, bytes): (_, Vec<u8>)| {
            let start = end;
            end += bytes.len();
            assert!(start < end, "a kernel has no code");
            let instruction = |address| {
                let (found, text) = lines.next().expect("an instruction was left out");
                assert_eq!(usize::from_str_radix(found, 16), Ok(address));
                text.trim_matches([' ', ';']).to_owned()
            };
            let code = (start..end).step_by(INSTRUCTION_BYTES).map(instruction).collect();
            Self { usage, code, start }
        };
        usages.into_iter().zip(codes).map(cubin).collect()
    }

    /// Each of `cases` with its variant's.
    pub fn of_each<T>(cases: Vec<(Variant, T)>, traits: Traits) -> Vec<((Variant, T), Self)> {
        let cubins = Self::all(cases.iter().map(|case| image_of(&case.0, traits)), traits);
        cases.into_iter().zip(cubins).collect()
    }

    /// NVRTC 13.0 turns `max(min(x, 4), 0) == 4` into one `VIMNMX` with a predicate for its answer,
    /// and on an H100 that answer was wrong.
    pub fn compares_in_a_minimum(&self) -> bool {
        let compares = |line: &String| {
            line.split(", ").nth(1).is_some_and(|it| it.starts_with('P') && it != "PT")
        };
        self.code.iter().filter(|line| name_in(line).starts_with("VIMNMX")).any(compares)
    }

    /// The instructions of the shortest loop that has every product, without their operands.
    pub fn main_loop(&self) -> Vec<String> {
        let names: Vec<_> = self.code.iter().map(|line| name_in(line).to_owned()).collect();
        let loop_to = |end: usize| -> Option<Range<usize>> {
            let (_, target) = self.code[end].rsplit_once(" 0x")?;
            let start = (usize::from_str_radix(target, 16).ok()? - self.start) / INSTRUCTION_BYTES;
            (start <= end).then_some(start..end + 1)
        };
        let branches = (0..names.len()).filter(|&at| names[at].starts_with("BRA"));
        let (loops, products) = (branches.filter_map(loop_to), products_in(&names));
        let whole = loops.filter(|it| products_in(&names[it.clone()]) == products);
        names[whole.min_by_key(ExactSizeIterator::len).expect("no loop has the products")].to_vec()
    }
}

fn name_in(instruction: &str) -> &str {
    instruction.split(' ').find(|word| !word.is_empty() && !word.starts_with('@')).unwrap()
}

fn products_in(instructions: &[String]) -> usize {
    count(instructions, "HMMA") + count(instructions, "HGMMA")
}

pub fn count(instructions: &[String], start: &str) -> usize {
    instructions.iter().filter(|name| name.starts_with(start)).count()
}

/// How many blocks of so many threads a multiprocessor holds at once.
pub fn resident_blocks(variant: &Variant, usage: &Usage, traits: Traits) -> usize {
    let by_registers = (64 << 10) / (usage.registers.next_multiple_of(8) * variant.threads);
    by_registers.min(traits.shared_bytes / (variant.shared_bytes + 1024))
}
