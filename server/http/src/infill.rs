//! The prompt of `POST /infill`, laid out and trimmed as llama-server does.

use std::sync::Arc;

use penstock_budget::Tally;
use penstock_wire::{Infill, InfillFile};

use crate::error::ApiError;
use crate::prompts::{Special, Tokens};
use crate::service::Service;

/// The tokens before the prefix, the suffix and the middle.
pub fn marks(service: &Service) -> Result<[u32; 3], ApiError> {
    let marks = service.tokenizer.infill_tokens();
    let (Some(prefix), Some(suffix), Some(middle)) = (marks.prefix, marks.suffix, marks.middle)
    else {
        let problem = "Infill is not supported by this model: it has no fill-in-the-middle tokens";
        return Err(ApiError::NotSupported(problem.into()));
    };
    Ok([prefix, suffix, middle])
}

pub fn prompt(service: &Service, infill: &Infill, tally: &Tally) -> Result<Arc<[u32]>, ApiError> {
    let Service { tokenizer, config, engine, .. } = service;
    let ([prefix_mark, suffix_mark, middle_mark], new) =
        (marks(service)?, || Tokens::new(service, tally));
    let prefix = new().prompt("input_prefix", &infill.input_prefix, Special::NONE)?.finish();
    let suffix = new().prompt("input_suffix", &infill.input_suffix, Special::NONE)?.finish();
    let typed = new().text(infill.prompt.as_deref().unwrap_or_default(), Special::PARSED)?.finish();
    let extra = other_files(service, infill.input_extra.as_deref().unwrap_or_default(), tally)?;

    // The file gets one batch, three quarters of it before the cursor. The other files get what
    // is left of the context.
    let quarter = config.infill_tokens / 4;
    let suffix = &suffix[..suffix.len().min(quarter.saturating_sub(2 + typed.len()))];
    let answer = config.max_tokens.map_or(-1, |count| count as i64);
    let room = engine.info().context_size as i64 - config.infill_tokens as i64 - 2 * answer;

    let before: &[&[u32]] = &[&[prefix_mark], last(&prefix, 3 * quarter), &typed];
    let after: &[&[u32]] = &[&[suffix_mark], suffix];
    let (first, second) =
        if config.infill_suffix_first { (after, before) } else { (before, after) };
    let start =
        new().ids(last(&extra, room.max(0) as usize))?.ids(tokenizer.added_bos().as_slice())?;
    let whole = first.iter().chain(second).try_fold(start, |tokens, part| tokens.ids(part))?;
    Ok(whole.ids(&[middle_mark])?.finish())
}

fn other_files<'a>(
    service: &'a Service,
    files: &[InfillFile],
    tally: &'a Tally,
) -> Result<Arc<[u32]>, ApiError> {
    let marks = service.tokenizer.infill_tokens();
    let heading = |tokens: Tokens<'a>, mark: Option<u32>, name: &str, otherwise: &str| match mark {
        Some(mark) => tokens.ids(&[mark])?.text(&format!("{name}\n"), Special::NONE),
        None => tokens.text(otherwise, Special::NONE),
    };
    let mut tokens = heading(Tokens::new(service, tally), marks.repository, "myproject", "")?;
    for InfillFile { filename, text } in files {
        let name = filename.as_deref().unwrap_or("tmp");
        tokens = heading(tokens, marks.file_separator, name, "\n\n--- snippet ---\n\n")?;
        tokens = tokens.text(text, Special::NONE)?;
    }
    Ok(heading(tokens, marks.file_separator, "filename", "")?.finish())
}

fn last(tokens: &[u32], count: usize) -> &[u32] {
    &tokens[tokens.len().saturating_sub(count)..]
}
