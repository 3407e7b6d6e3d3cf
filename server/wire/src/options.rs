use std::time::Duration;

use serde_json::Value;

use crate::{FieldError, Fields, unimplemented};

/// What every generating route reads besides its prompt and its sampler settings.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "they mirror independent request fields")]
pub struct GenerationOptions {
    pub limit: TokenLimit,
    /// Completions of each prompt.
    pub choices: usize,
    pub stream: bool,
    pub include_usage: bool,
    pub return_tokens: bool,
    pub timings_per_token: bool,
    pub verbose: bool,
    /// It is only echoed.
    pub backend_sampling: bool,
    /// Whether the client may end the reasoning while the answer streams.
    pub reasoning_control: bool,
    pub cache_prompt: Option<bool>,
    /// How long a stream may stay silent before a comment is sent; `None` sends none.
    pub ping_interval: Option<Duration>,
    /// Paths to keep of a native result; empty keeps all.
    pub response_fields: Vec<String>,
    pub return_progress: bool,
    /// The slot to run in, before it is taken modulo their count.
    pub slot: Option<usize>,
    /// What a context shift keeps, and how many tokens it drops; 0 is half of the rest.
    pub keep: Option<Keep>,
    pub discard: usize,
    pub min_indent: usize,
    pub time_limit: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenLimit {
    ServerDefault,
    AtMost(usize),
}

impl GenerationOptions {
    pub fn parse(
        fields: Fields,
        max_choices: usize,
        default_ping: Duration,
    ) -> Result<Self, FieldError> {
        unimplemented::refuse(fields)?;
        let switch = |name| fields.boolean(name).map(Option::unwrap_or_default);
        // A hint about speed, which has no effect.
        fields.integer(&["n_cache_reuse"], 0..=i32::MAX)?;
        let limit =
            fields.integer(&["n_predict", "max_completion_tokens", "max_tokens"], -1..=i32::MAX)?;
        let choices = fields.integer(&["n_cmpl", "n"], 1..=max_choices as i32)?;
        let ping = fields.integer(&["sse_ping_interval"], -1..=i32::MAX)?;
        let ping = ping.map_or(default_ping, |seconds| Duration::from_secs(seconds.max(0) as u64));
        let include_usage = match fields.object("stream_options")? {
            Some(options) => {
                options.boolean("include_usage").map_err(|error| error.within("stream_options"))?
            }
            None => None,
        };
        Ok(Self {
            limit: (limit.and_then(|limit| usize::try_from(limit).ok()))
                .map_or(TokenLimit::ServerDefault, TokenLimit::AtMost),
            choices: choices.unwrap_or(1) as usize,
            stream: switch("stream")?,
            include_usage: include_usage.unwrap_or(false),
            return_tokens: switch("return_tokens")?,
            timings_per_token: switch("timings_per_token")?,
            verbose: switch("verbose")?,
            backend_sampling: switch("backend_sampling")?,
            reasoning_control: switch("reasoning_control")?,
            cache_prompt: fields.boolean("cache_prompt")?,
            ping_interval: (!ping.is_zero()).then_some(ping),
            response_fields: response_fields(fields)?,
            return_progress: switch("return_progress")?,
            slot: fields
                .integer(&["id_slot"], i32::MIN..=i32::MAX)?
                .and_then(|id| id.try_into().ok()),
            keep: fields.integer(&["n_keep"], -1..=i32::MAX)?.map(Keep::from),
            discard: fields.integer(&["n_discard"], 0..=i32::MAX)?.unwrap_or(0) as usize,
            min_indent: fields.integer(&["n_indent"], 0..=i32::MAX)?.unwrap_or(0) as usize,
            time_limit: (fields.integer(&["t_max_predict_ms"], -1..=i32::MAX)?)
                .filter(|&millis| millis > 0)
                .map(|millis| Duration::from_millis(millis as u64)),
        })
    }
}

/// The start of a sequence that a context shift leaves in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Tokens(usize),
    Prompt,
}

impl From<i32> for Keep {
    fn from(count: i32) -> Self {
        usize::try_from(count).map_or(Self::Prompt, Self::Tokens)
    }
}

impl From<Keep> for i32 {
    fn from(keep: Keep) -> Self {
        if let Keep::Tokens(count) = keep { count as i32 } else { -1 }
    }
}

fn response_fields(fields: Fields) -> Result<Vec<String>, FieldError> {
    const NAME: &str = "response_fields";
    let path = |path: &Value| match path {
        Value::String(path) => Ok(path.clone()),
        other => Err(FieldError::wrong_type(NAME, "made of strings", other)),
    };
    fields.array(NAME)?.into_iter().flatten().map(path).collect()
}
