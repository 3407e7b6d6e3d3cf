//! The jobs that a folder gives its tokens.

use std::collections::BTreeMap;

use serde_json::Value;

use super::description::steps_of_type;
use crate::error::Result;
use crate::folder::Folder;
use crate::metadata::Metadata;
use crate::tokenizer::end_tokens;
use crate::tokenizer::roles::{Roles, known_ids};
use crate::tokenizer::token::{Token, TokenId};

pub(super) fn read(
    Folder { config, generation_config, .. }: &Folder,
    steps: &Metadata,
    named: BTreeMap<String, String>,
    tokens: &mut [Token],
) -> Result<Roles> {
    let size = tokens.len();
    let listed = |file: &Metadata, key: &str| -> Result<Vec<TokenId>> {
        let one = file.values().get(key).and_then(Value::as_i64);
        Ok(known_ids(if let Some(id) = one { Some(vec![id]) } else { file.get(key)? }, size))
    };
    let id_of = |text: &str| {
        tokens.iter().rposition(|token| token.bytes == text.as_bytes()).map(|id| id as TokenId)
    };
    let role = |role: &str| -> Result<Option<TokenId>> {
        let id = named.get(&format!("{role}_token")).and_then(|text| id_of(text));
        Ok(id.or(listed(config, &format!("{role}_token_id"))?.first().copied()))
    };
    let [first, last] = around_a_text(steps)?.map(|text| text.and_then(id_of));
    let (bos, eos) = (first.or(role("bos")?), last.or(role("eos")?));
    let ends = [
        listed(config, "eos_token_id")?,
        listed(generation_config, "eos_token_id")?,
        role("eos")?.into_iter().chain(last).collect(),
    ];
    Ok(Roles {
        bos,
        eos,
        adds_bos: first.is_some(),
        adds_eos: last.is_some(),
        doubles_separator: doubles_separator(steps),
        suppressed: listed(generation_config, "suppress_tokens")?,
        ends: end_tokens::find(tokens, ends.concat()),
        named,
        ..Roles::default()
    })
}

/// The tokens that the post-processor puts before and after a text.
fn around_a_text(steps: &Metadata) -> Result<[Option<&str>; 2]> {
    let step = |kind| steps_of_type(steps, "post_processor", kind).first().copied();
    if let Some(step) = step("BertProcessing").or(step("RobertaProcessing")) {
        return Ok(["cls", "sep"].map(|role| step[role][0].as_str()));
    }
    let template = step("TemplateProcessing").and_then(|template| template["single"].as_array());
    let pieces = template.into_iter().flatten().map(|piece| piece["SpecialToken"]["id"].as_str());
    match pieces.collect::<Vec<_>>()[..] {
        [] | [_] => Ok([None, None]),
        [first, last] | [first, None, last] => Ok([first, last]),
        _ => Err(steps.error("post_processor may add only one token at each end")),
    }
}

fn doubles_separator(steps: &Metadata) -> bool {
    let has_two = |template: &&Value| {
        [2, 3].iter().all(|at| template["pair"][at]["SpecialToken"].is_object())
    };
    !steps_of_type(steps, "post_processor", "RobertaProcessing").is_empty()
        || steps_of_type(steps, "post_processor", "TemplateProcessing").iter().any(has_two)
}
