//! The suite on the CPU, which is held to the twin exactly.

use std::num::NonZeroUsize;

use penstock_cpu::CpuOptions;
use penstock_suite::Subject;

fn subject() -> Subject {
    let cpu = CpuOptions { threads: Some(NonZeroUsize::MIN), ..CpuOptions::default() };
    Subject::new(cpu)
}

penstock_suite::suite!(subject());
