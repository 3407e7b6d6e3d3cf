//! The suite on the CPU, which is held to the twin exactly.

use std::num::NonZeroUsize;

use penstock_cpu::CpuOptions;
use penstock_suite::Subject;

fn subject() -> Subject {
    let cpu = CpuOptions { threads: Some(NonZeroUsize::MIN), ..CpuOptions::default() };
    Subject::new(cpu)
}

penstock_suite::suite!(subject());

/// It tests the engine, and takes more steps than a simulated device has time for.
#[test]
fn every_loop_over_any_kind_of_layer_draws_against_the_whole_history() {
    penstock_suite::history::so_does_every_loop_over_recurrent_latent_and_windowed_layers(
        &subject(),
    );
}
