//! The most that one request may ask for. Each bound keeps a small request from costing much.

use penstock_policy::Settings;
use penstock_wire::FieldError;

use crate::error::ApiError;
use crate::json::to_json;

/// Prompts times choices.
const MAX_ANSWERS: usize = 1024;
const MAX_NESTING: usize = 120;
/// A parsed value takes some forty times the two bytes that can spell it.
const MAX_VALUES: usize = 1 << 21;
/// Tokenizing can take hundreds of times a text's size. No real text has this many bytes a token.
const TEXT_BYTES_PER_TOKEN: usize = 16;
/// This much may be tokenized or counted however small the context is.
const USUAL_TEXT_BYTES: usize = 2 << 20;
/// Every stop string is tried at every token, within the step.
const MAX_STOP_BYTES: usize = 4096;
/// Each answer has a copy of the settings, and echoes them.
const MAX_SETTINGS_BYTES: usize = 32 << 20;
/// This many alternatives for each token are allowed in answers of any length.
const USUAL_PROBABILITIES: usize = 128;
const MAX_PROBABILITIES: usize = 1 << 20;

/// Refuses a text of `length` bytes that is too long to tokenize, given the size of the context.
pub fn check_text(length: usize, context: usize) -> Result<(), ApiError> {
    let most = USUAL_TEXT_BYTES.max(context.saturating_mul(TEXT_BYTES_PER_TOKEN));
    if length > most {
        let cause = format!("A text has {length} bytes, and may have {most} at this context size");
        return Err(ApiError::Invalid(cause));
    }
    Ok(())
}

/// Measures a body before any of it is allocated. Whether it is JSON at all is the parser's to say.
pub fn check_json(bytes: &[u8], context: usize) -> Result<(), ApiError> {
    let refuse = |what: String| Err(ApiError::Invalid(format!("The request body {what}")));
    let (mut depth, mut values, mut in_text) = (0_usize, 1, false);
    let (mut bytes, mut text_length) = (bytes.iter(), 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                check_text(std::mem::take(&mut text_length), context)?;
                in_text = !in_text;
            }
            b'\\' if in_text => text_length += usize::from(bytes.next().is_some()),
            _ if in_text => text_length += 1,
            b'[' | b'{' if depth == MAX_NESTING => {
                return refuse(format!("is nested more than {MAX_NESTING} deep"));
            }
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
    }
    if values > MAX_VALUES {
        return refuse(format!("has more than {MAX_VALUES} JSON values"));
    }
    Ok(())
}

/// `tokens` is the most that one answer can have, and `vocabulary` the count of all tokens.
pub fn check_job(
    settings: &Settings,
    answers: usize,
    tokens: usize,
    vocabulary: usize,
) -> Result<(), FieldError> {
    let refuse = |field, problem: String| Err(FieldError::new(field, problem));
    if answers > MAX_ANSWERS {
        return refuse("prompt", format!("prompts times choices may be {MAX_ANSWERS} at most"));
    }
    if settings.stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
        return refuse("stop", format!("a stop string may have {MAX_STOP_BYTES} bytes at most"));
    }
    let listed = settings.n_probs.min(vocabulary);
    if listed > USUAL_PROBABILITIES && tokens > MAX_PROBABILITIES / (listed * answers.max(1)) {
        let problem = format!(
            "above {USUAL_PROBABILITIES}, it may be {MAX_PROBABILITIES} at most when multiplied \
             by the tokens of all answers; lower it, or lower max_tokens"
        );
        return refuse("n_probs", problem);
    }
    if answers > 1 && to_json(settings).len() > MAX_SETTINGS_BYTES / answers {
        let most = MAX_SETTINGS_BYTES >> 20;
        let problem = format!("answers times the size of the settings may be {most} MiB at most");
        return refuse("prompt", problem);
    }
    Ok(())
}
