//! The limits on time that the budget, which counts memory, cannot keep.

use penstock_policy::Settings;
use penstock_wire::FieldError;

use crate::service::Service;

/// Prompts times choices.
const MAX_ANSWERS: usize = 1024;
/// No real text has this many bytes a token.
const TEXT_BYTES_PER_TOKEN: usize = 16;
/// This much may be tokenized or counted however small the context is.
const USUAL_TEXT_BYTES: usize = 2 << 20;
/// Stop strings are matched within the step.
const MAX_STOP_BYTES: usize = 4096;

/// In bytes. A longer text is refused at once, and not after it has been tokenized.
pub fn longest_text(service: &Service) -> usize {
    USUAL_TEXT_BYTES.max(service.engine.info().context_size.saturating_mul(TEXT_BYTES_PER_TOKEN))
}

pub fn check_answers(answers: usize) -> Result<(), FieldError> {
    let refusal =
        || FieldError::new("prompt", format!("prompts times choices may be {MAX_ANSWERS} at most"));
    if answers > MAX_ANSWERS { Err(refusal()) } else { Ok(()) }
}

pub fn check_stops(settings: &Settings) -> Result<(), FieldError> {
    let refusal = || {
        FieldError::new("stop", format!("a stop string may have {MAX_STOP_BYTES} bytes at most"))
    };
    if settings.stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
        Err(refusal())
    } else {
        Ok(())
    }
}
