//! The fields that all generating routes have, and those of a plain completion.

use std::num::NonZeroUsize;
use std::time::Duration;

use serde_json::{Value, json};

use super::unimplemented;
use crate::read::{
    AtLeast, Bounded, Fields, FromFields, Ignored, Json, Read, Reading, excerpt, object, refuse,
    words,
};
use crate::request::{
    GenerationOptions, Keep, Prompts, ReasoningFormat, Scores, TokenLimit, Truncation,
};

/// Those that find no slot wait their turn.
const MAX_CHOICES: usize = 1024;

words! {
    pub enum Side { Left = "left" | "Left", Right = "right" | "Right", }
    else |_, _| "must be left or right".into()
}

object! {
    #[expect(dead_code, reason = "the parameter table reads logprobs")]
    pub struct Completion {
        /// Text, or text and token ids in any mix; or a list of such prompts.
        prompt: Prompts,
        /// As `n_probs`.
        logprobs: Option<Count>,
        /// False adds no BOS or EOS token to a text.
        add_special_tokens: Option<bool>,
    }
}

object! {
    #[expect(clippy::struct_field_names, reason = "they are the request's own names")]
    #[expect(dead_code, reason = "some fields are only accepted")]
    pub struct Options {
        /// An adapter's name chooses that adapter. Any other name is the model.
        model: Ignored,
        /// The most tokens in an answer. -1 is the server's limit.
        limit as "n_predict" | "max_completion_tokens" | "max_tokens": Option<AtLeast<-1>>,
        /// Answers for each prompt, up to 1024.
        choices as "n_cmpl" | "n": Option<Bounded<1>>,
        /// Answer in server-sent events.
        stream: bool,
        stream_options: Option<StreamOptions>,
        /// Seconds of silence before a stream gets a comment.
        sse_ping_interval: Option<AtLeast<-1>>,
        /// Reuse a cached prefix. The tokens are the same either way.
        cache_prompt: Option<bool>,
        /// The slot to wait for. Below 0 is any.
        id_slot: Option<AtLeast<{ i32::MIN }>>,
        /// Tokens that a context shift keeps. -1 is the prompt.
        n_keep: Option<AtLeast<-1>>,
        /// Tokens that a context shift drops. 0 is half.
        n_discard: Option<AtLeast<0>>,
        /// End at a line that is indented less.
        n_indent: Option<AtLeast<0>>,
        /// End at the first line break after this long.
        t_max_predict_ms: Option<AtLeast<-1>>,
        /// Let the control route end the reasoning.
        reasoning_control: bool,
        reasoning_format: Option<FormatName>,
        /// The paths to keep of a native result.
        response_fields: Option<Vec<String>>,
        return_tokens: bool,
        /// List the token ids of the prompt and of the answer.
        return_token_ids: bool,
        return_progress: bool,
        timings_per_token: bool,
        verbose: Option<bool>,
        /// Keep only this many tokens of a longer prompt. -1 leaves room for the answer.
        truncate_prompt_tokens: Option<AtLeast<-1>>,
        /// The end of the prompt that is cut off. The default is left.
        truncation_side: Option<Side>,
        /// False shows control tokens in the text.
        skip_special_tokens: Option<bool>,
        /// Has no effect: tokens are joined as they are.
        spaces_between_special_tokens: bool,
        /// Has no effect: there is one back end for grammars.
        guided_decoding_backend: Ignored,
        /// Has no effect.
        user: Ignored,
        /// Only echoed.
        backend_sampling: bool,
        /// Has no effect.
        n_cache_reuse: Option<AtLeast<0>>,
    }
}

object! {
    pub struct Salted {
        /// Reuse only the cached prefixes of requests that had the same salt.
        cache_salt: Option<String>,
    }
}

object! {
    pub struct StreamOptions {
        include_usage: bool,
    }
}

/// A field that the parameter table reads. It is declared here for its schema.
pub struct Count;

impl Read for Count {
    fn read(_: Json) -> Reading<Self> {
        Ok(Self)
    }

    fn schema() -> Value {
        AtLeast::<0>::schema()
    }
}

/// A format of reasoning, and how it was spelled.
pub struct FormatName(pub ReasoningFormat, &'static str);

impl Read for FormatName {
    fn read(json: Json) -> Reading<Self> {
        let name = json.string()?;
        let format = excerpt(&name).parse().or_else(|problem: String| refuse("", problem))?;
        let spelled = ReasoningFormat::NAMES.into_iter().find(|known| *known == name);
        Ok(Self(format, spelled.unwrap_or_default()))
    }

    fn schema() -> Value {
        json!({"enum": ReasoningFormat::NAMES})
    }
}

/// The options, and `response_fields`. `default_limit` is an API's own, where the request gives none.
pub fn read(
    fields: &Fields,
    default_limit: Option<usize>,
) -> Reading<(GenerationOptions, Vec<String>)> {
    unimplemented::check(unimplemented::EVERYWHERE, fields)?;
    let given = Options::from_fields(fields)?;
    let name = if fields.get("n_cmpl").is_some() { "n_cmpl" } else { "n" };
    let choices = given.choices.map_or(Ok(1), |choices| choices.up_to(name, MAX_CHOICES))?;
    let count = |number: Option<AtLeast<0>>| number.and_then(AtLeast::count).unwrap_or(0);
    let millis = given.t_max_predict_ms.and_then(AtLeast::count).filter(|&millis| millis > 0);
    let limit = given.limit.map_or(default_limit, AtLeast::count);
    let truncation =
        truncation(given.truncate_prompt_tokens, given.truncation_side.unwrap_or(Side::Left))?;
    let options = GenerationOptions {
        limit: limit.map_or(TokenLimit::ServerDefault, TokenLimit::AtMost),
        choices: NonZeroUsize::new(choices as usize).unwrap_or(NonZeroUsize::MIN),
        stream: given.stream,
        include_usage: given.stream_options.is_some_and(|options| options.include_usage),
        return_tokens: given.return_tokens,
        return_token_ids: given.return_token_ids,
        timings_per_token: given.timings_per_token,
        verbose: given.verbose,
        backend_sampling: given.backend_sampling,
        reasoning_format: given.reasoning_format.map(|format| format.1),
        reasoning_control: given.reasoning_control,
        cache_prompt: given.cache_prompt,
        ping_interval: (given.sse_ping_interval)
            .map(|seconds| Duration::from_secs(seconds.count().unwrap_or(0) as u64)),
        return_progress: given.return_progress,
        slot: given.id_slot.and_then(AtLeast::count),
        keep: given.n_keep.map(|count| Keep::from(count.0)),
        discard: count(given.n_discard),
        min_indent: count(given.n_indent),
        time_limit: millis.map(|millis| Duration::from_millis(millis as u64)),
        scores: Scores::default(),
        truncation,
        adds_special: true,
        shows_special: given.skip_special_tokens.map(|skips| !skips),
    };
    Ok((options, given.response_fields.unwrap_or_default()))
}

/// What `truncate_prompt_tokens` asks for. `side` is the end that is cut off.
pub fn truncation(tokens: Option<AtLeast<-1>>, side: Side) -> Reading<Option<Truncation>> {
    match tokens.map(AtLeast::count) {
        Some(Some(0)) => refuse("truncate_prompt_tokens", "must be 1 or more, or -1"),
        asked => Ok(asked.map(|tokens| Truncation {
            tokens: tokens.and_then(NonZeroUsize::new),
            keeps_start: side == Side::Right,
        })),
    }
}
