//! An engine that gives its memory back while nobody asks for anything.

use std::time::Duration;

use penstock_model::Model;

use crate::EngineConfig;
use crate::state::State;
use crate::stepper::{Pause, Stepper};

/// What it takes to load the model again. Its files stay mapped, so renaming another over one
/// changes nothing, and writing into one is found out.
pub struct Sleeper {
    pub model: Model,
    pub config: EngineConfig,
}

impl Sleeper {
    /// Serves until no request can arrive. The weights and the KV cache go whenever it is idle.
    pub fn serve(&self, mut stepper: Stepper, state: &mut State) -> Result<(), String> {
        loop {
            match stepper.serve(state, self.config.sleep_after) {
                Ok(Pause::Idle) => {}
                outcome => return outcome.map(drop).map_err(|error| error.to_string()),
            }
            drop(stepper);
            state.scheduler.forget_cache();
            state.report.stats.is_sleeping = true;
            state.publish();
            while state.jobs.is_empty() {
                if state.wait(Duration::MAX).is_none() {
                    return Ok(());
                }
                state.handle_messages();
            }
            self.config.wake_hook.iter().for_each(|hook| hook.before());
            stepper = Stepper::load(&self.model, &self.config)
                .map_err(|error| format!("cannot wake: {error}"))?;
            self.config.wake_hook.iter().for_each(|hook| hook.after());
            state.report.stats.is_sleeping = false;
        }
    }
}
