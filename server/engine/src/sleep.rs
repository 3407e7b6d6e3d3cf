//! An engine that gives its memory back while nobody asks for anything.

use std::sync::mpsc::Receiver;

use penstock_model::Model;

use crate::speculation::Drafter;
use crate::stepper::{Message, Pause, Stepper};
use crate::{EngineConfig, EngineError};

/// Hears of each time that a sleeping engine loads its model again, on the engine's thread.
pub trait WakeHook: std::fmt::Debug + Send + Sync {
    fn before(&self);
    fn after(&self);
}

/// What it takes to load the model again. Its files stay mapped, so renaming another over one
/// changes nothing, and writing into one is found out.
pub struct Sleeper {
    pub model: Model,
    pub config: EngineConfig,
}

impl Sleeper {
    /// Serves until no request can arrive. The weights and the KV cache go whenever it is idle.
    pub fn serve(&self, mut stepper: Stepper, inbox: &Receiver<Message>) -> Result<(), String> {
        let mut first = None;
        loop {
            match stepper.serve(first, inbox, self.config.sleep_after) {
                Ok(Pause::Idle) => {}
                outcome => return outcome.map(drop).map_err(|error| error.to_string()),
            }
            let (mut scheduler, mut report, stats) = stepper.unload();
            report.stats.is_sleeping = true;
            stats.publish(&report.stats, Vec::new());

            first = inbox.iter().find_map(|message| match message {
                Message::Visit(visit) => {
                    visit(&mut scheduler);
                    None
                }
                request @ Message::Run(_) => Some(request),
            });
            if first.is_none() {
                return Ok(());
            }
            report.stats.is_sleeping = false;
            let wake = || {
                let backend =
                    self.config.load(&self.model, self.config.context_for(&self.model))?;
                let drafter = Drafter::new(&self.config, &self.model)?;
                Ok(Stepper::new(backend, scheduler, drafter, stats, report))
            };
            self.config.wake_hook.iter().for_each(|hook| hook.before());
            stepper = wake().map_err(|error: EngineError| format!("cannot wake: {error}"))?;
            self.config.wake_hook.iter().for_each(|hook| hook.after());
        }
    }
}
