//! The prompt of `POST /infill`, laid out and trimmed as llama-server does.

use penstock_model::{InfillTokens, Tokenizer};
use penstock_wire::{FieldError, Fields, Prompt};
use serde_json::Value;

use crate::error::ApiError;
use crate::prompts;
use crate::service::Service;

const EXTRA: &str = "input_extra";

pub fn prompt(service: &Service, fields: Fields) -> Result<Vec<u32>, ApiError> {
    let Service { tokenizer, config, engine, .. } = service;
    let marks = tokenizer.infill_tokens();
    let (Some(prefix_mark), Some(suffix_mark), Some(middle_mark)) =
        (marks.prefix, marks.suffix, marks.middle)
    else {
        let problem = "Infill is not supported by this model: it has no fill-in-the-middle tokens";
        return Err(ApiError::NotSupported(problem.into()));
    };
    let required = |name| {
        let value = fields.get(name).ok_or_else(|| FieldError::new(name, "is required"))?;
        prompts::encode(tokenizer, name, &Prompt::parse(name, value)?, false, false)
    };
    let (prefix, mut suffix) = (required("input_prefix")?, required("input_suffix")?);
    let typed = tokenizer.encode(text(fields.get("prompt"), "prompt", Some(""))?, false, true);
    let extra = other_files(tokenizer, marks, fields)?;

    // The file gets one batch, three quarters of it before the cursor. The other files get what
    // is left of the context.
    let quarter = config.infill_tokens / 4;
    suffix.truncate(quarter.saturating_sub(2 + typed.len()));
    let answer = config.max_tokens.map_or(-1, |count| count as i64);
    let room = engine.info().context_size as i64 - config.infill_tokens as i64 - 2 * answer;

    let before = [&[prefix_mark], last(&prefix, 3 * quarter), &typed].concat();
    let after = [&[suffix_mark], &suffix[..]].concat();
    let (first, second) =
        if config.infill_suffix_first { (after, before) } else { (before, after) };
    let (extra, bos) = (last(&extra, room.max(0) as usize), tokenizer.added_bos());
    Ok([extra, bos.as_slice(), &first, &second, &[middle_mark]].concat())
}

fn other_files(
    tokenizer: &Tokenizer,
    marks: InfillTokens,
    fields: Fields,
) -> Result<Vec<u32>, FieldError> {
    let encode = |text: &str| tokenizer.encode(text, false, false);
    let heading = |mark: u32, name: &str| [vec![mark], encode(&format!("{name}\n"))].concat();
    let mut tokens = marks.repository.map(|mark| heading(mark, "myproject")).unwrap_or_default();
    for file in fields.array(EXTRA)?.into_iter().flatten() {
        let name = text(file.get("filename"), "input_extra.filename", Some("tmp"))?;
        tokens.extend(match marks.file_separator {
            Some(mark) => heading(mark, name),
            None => encode("\n\n--- snippet ---\n\n"),
        });
        tokens.extend(encode(text(file.get("text"), "input_extra.text", None)?));
    }
    tokens.extend(marks.file_separator.into_iter().flat_map(|mark| heading(mark, "filename")));
    Ok(tokens)
}

fn text<'a>(
    value: Option<&'a Value>,
    name: &str,
    default: Option<&'a str>,
) -> Result<&'a str, FieldError> {
    let text = value.filter(|value| !value.is_null()).map_or(default, Value::as_str);
    text.ok_or_else(|| FieldError::new(name, "must be a string"))
}

fn last(tokens: &[u32], count: usize) -> &[u32] {
    &tokens[tokens.len().saturating_sub(count)..]
}
