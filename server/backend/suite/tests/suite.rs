//! The suite on the CPU, which is held to the twin exactly.

use std::num::NonZeroUsize;

use penstock_cpu::CpuOptions;
use penstock_suite::Subject;

fn subject() -> Subject {
    let mut cpu = CpuOptions::default();
    cpu.threads = Some(NonZeroUsize::MIN);
    Subject::new(cpu)
}

penstock_suite::suite!(subject());
