//! A kernel as NVIDIA's compiler makes it, and as its tools read it back.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::process::Command;

use penstock_cuda::image_for;
use penstock_cuda::plan::{Traits, Variant};
use tempfile::NamedTempFile;

use crate::support::run;

pub struct Cubin {
    file: NamedTempFile,
    /// Disassembling takes half as long as compiling.
    code: OnceCell<String>,
}

/// What one thread of a kernel takes.
pub struct Usage {
    pub registers: usize,
    /// In bytes: its stack frame, which any spill is part of.
    pub local: usize,
}

impl Cubin {
    /// It comes from the server's own cache, unless the source, the options or the compiler are new.
    pub fn new(capability: i32, source: &str, options: &[String]) -> Self {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, image_for(capability, source, options).unwrap()).unwrap();
        Self { file, code: OnceCell::new() }
    }

    pub fn of(variant: &Variant, traits: Traits) -> Self {
        Self::new(traits.capability, variant.kernel.source(), &variant.options())
    }

    fn read(&self, tool: &str, option: &str) -> String {
        let folder = std::env::var("CUDA_BINARIES").unwrap();
        let [text, _] =
            run(Command::new(format!("{folder}/{tool}")).arg(option).arg(self.file.path()));
        text
    }

    pub fn code(&self) -> &str {
        self.code.get_or_init(|| self.read("nvdisasm", "--print-code"))
    }

    /// NVRTC 13.0 turns `max(min(x, 4), 0) == 4` into one `VIMNMX` with a predicate for its answer,
    /// and on an H100 that answer was wrong.
    pub fn compares_in_a_minimum(&self) -> bool {
        let compares = |(_, operands): (_, &str)| {
            operands.split(", ").nth(1).is_some_and(|it| it.starts_with('P') && it != "PT")
        };
        self.code().lines().filter_map(|line| line.split_once(" VIMNMX")).any(compares)
    }

    /// By the kernel's name.
    pub fn usage(&self) -> BTreeMap<String, Usage> {
        let kernel = |part: &str| {
            let field = |name: &str| -> usize {
                let rest = part.split_once(name).unwrap().1;
                rest.split_whitespace().next().unwrap().parse().unwrap()
            };
            let usage =
                Usage { registers: field("REG:"), local: field("STACK:") + field("LOCAL:") };
            (part.split_once(':').unwrap().0.to_owned(), usage)
        };
        self.read("cuobjdump", "--dump-resource-usage")
            .split(" Function ")
            .skip(1)
            .map(kernel)
            .collect()
    }

    /// The instructions of the shortest loop that has every product, without their operands.
    pub fn main_loop(&self) -> Vec<String> {
        let (mut labels, mut loops, mut names) = (BTreeMap::new(), Vec::new(), Vec::new());
        let code = self.code();
        for line in code.lines().map(str::trim) {
            if let Some(label) = line.strip_suffix(':') {
                labels.insert(label, names.len());
            } else if let Some((_, text)) =
                line.strip_prefix("/*").and_then(|it| it.split_once("*/"))
            {
                let name = text.split_whitespace().find(|word| !word.starts_with('@')).unwrap();
                names.push(name.trim_end_matches(';').to_owned());
                // Only a label that has been passed is known.
                let target = text.split_once("`(").and_then(|(_, rest)| rest.split_once(')'));
                let start = target.and_then(|(label, _)| labels.get(label));
                loops.extend(
                    start.filter(|_| name.starts_with("BRA")).map(|&start| start..names.len()),
                );
            }
        }
        let products = products_in(&names);
        let whole = loops.into_iter().filter(|it| products_in(&names[it.clone()]) == products);
        names[whole.min_by_key(ExactSizeIterator::len).expect("no loop has the products")].to_vec()
    }
}

pub fn products_in(instructions: &[String]) -> usize {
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
