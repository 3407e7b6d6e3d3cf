//! The limits on time that the budget, which counts memory, cannot keep.

use std::time::Duration;

use penstock_picture::{MAX_PIXELS, Picture};
use penstock_policy::Settings;
use penstock_wire::{FieldError, PictureSource};

use crate::service::Service;

/// Prompts times choices.
const MAX_ANSWERS: usize = 1024;
/// No real text has this many bytes a token.
const TEXT_BYTES_PER_TOKEN: usize = 16;
/// This much may be tokenized or counted however small the context is.
const USUAL_TEXT_BYTES: usize = 2 << 20;
/// Stop strings are matched within the step.
const MAX_STOP_BYTES: usize = 4096;
pub const MAX_PICTURES: usize = 1024;
/// What a byte of a picture's file adds to the pixels that a request may have. A screenshot has about
/// a third as many, and a file that is made to be slow has millions.
const PIXELS_PER_BYTE: usize = 64;
/// For all the URLs of one request.
pub const FETCH_TIME: Duration = Duration::from_secs(30);

/// In bytes. A longer text is refused at once, and not after it has been tokenized.
pub fn longest_text(service: &Service) -> usize {
    USUAL_TEXT_BYTES.max(service.engine.info().context_size.saturating_mul(TEXT_BYTES_PER_TOKEN))
}

pub fn check_answers(answers: usize) -> Result<(), FieldError> {
    let refusal =
        || FieldError::new("prompt", format!("prompts times choices may be {MAX_ANSWERS} at most"));
    if answers > MAX_ANSWERS { Err(refusal()) } else { Ok(()) }
}

pub fn check_pictures(sources: &[PictureSource]) -> Result<(), FieldError> {
    sources.get(MAX_PICTURES).map_or(Ok(()), |excess| {
        let problem = format!("a request may have {MAX_PICTURES} pictures at most");
        Err(FieldError::new(&excess.field, problem))
    })
}

/// The picture with which there are more pixels to decode than files of this size may ask for.
pub fn excess_pixels(pictures: &[Picture]) -> Option<(&Picture, String)> {
    let bytes: usize = pictures.iter().map(|picture| picture.file().len()).sum();
    let (most, mut pixels) = (MAX_PIXELS + PIXELS_PER_BYTE * bytes, 0);
    let excess = pictures.iter().find(|picture| {
        pixels += picture.size().area();
        pixels > most
    })?;
    let problem = format!(
        "brings the request to {pixels} pixels, and the limit for {bytes} bytes of files is {most}; \
         send fewer or smaller pictures"
    );
    Some((excess, problem))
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
