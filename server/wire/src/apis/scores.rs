//! The fields that ask for the log-probabilities of a prompt.

use penstock_policy::SamplingLayer;

use crate::read::{AtLeast, Bounded, Fields, FromFields, Reading, object, refuse};
use crate::request::Scores;

/// They are listed within a step, for every token of a prompt.
const MAX_LISTED: usize = 256;

object! {
    pub struct Echo {
        /// Begin the text with the prompt. With `logprobs`, score the prompt too.
        echo: bool,
    }
}

object! {
    pub struct PromptLogprobs {
        /// Score each prompt token, and list this many of the likeliest in its place.
        prompt_logprobs: Option<Bounded<0>>,
        /// For each prompt token, the ids of more tokens to list.
        prompt_logprob_ids: Option<Vec<Vec<AtLeast<0>>>>,
    }
}

pub fn of_prompt(fields: &Fields, is_streamed: bool) -> Reading<Scores> {
    let PromptLogprobs { prompt_logprobs, prompt_logprob_ids: named } =
        PromptLogprobs::from_fields(fields)?;
    let Some(count) = prompt_logprobs else {
        return match named {
            Some(_) => refuse("prompt_logprob_ids", "needs prompt_logprobs"),
            None => Ok(Scores::default()),
        };
    };
    if is_streamed {
        return refuse("prompt_logprobs", "cannot be streamed; use echo with logprobs");
    }
    let named = named.unwrap_or_default();
    if named.iter().any(|ids| ids.len() > MAX_LISTED) {
        return refuse("prompt_logprob_ids", format!("may have {MAX_LISTED} ids for each token"));
    }
    fields.tally.make_room(2 * size_of_val(&named[..]))?;
    let ids = |ids: Vec<AtLeast<0>>| ids.into_iter().map(|id| id.0 as u32).collect();
    Ok(Scores {
        prompt_logprobs: Some(count.up_to("prompt_logprobs", MAX_LISTED)? as usize),
        named: named.into_iter().map(ids).collect(),
        ..Scores::default()
    })
}

/// `layer` has read `logprobs` as `n_probs`.
pub fn of_text(fields: &Fields, is_streamed: bool, layer: &mut SamplingLayer) -> Reading<Scores> {
    let (Echo { echo }, is_raw) =
        (Echo::from_fields(fields)?, layer.post_sampling_probs != Some(true));
    // To vLLM that is every token, and the table would read it as 0.
    if fields.get("logprobs").is_some_and(|json| json.text.starts_with('-')) {
        return refuse("logprobs", "must be 0 or more");
    }
    // To OpenAI, 0 asks for the chosen token alone. To llama-server, an `n_probs` of 0 is off.
    let asked = layer.n_probs.filter(|&count| count > 0 || fields.get("n_probs").is_none());
    match asked.filter(|_| echo) {
        Some(count) if count > MAX_LISTED => {
            return refuse("logprobs", format!("may be {MAX_LISTED} at most with echo"));
        }
        Some(_) if !is_raw => {
            return refuse(
                "post_sampling_probs",
                "cannot go with echo, as no sampler drew the prompt",
            );
        }
        _ => {}
    }
    let logprobs = asked.filter(|_| is_raw);
    layer.n_probs = logprobs.map(|count| count.max(1)).or(layer.n_probs);
    Ok(Scores { echo, logprobs, ..of_prompt(fields, is_streamed)? })
}
