//! The tokens that have a job.

use std::collections::BTreeMap;

use super::token::TokenId;

#[derive(Default)]
pub(super) struct Roles {
    pub bos: Option<TokenId>,
    pub eos: Option<TokenId>,
    pub adds_bos: bool,
    pub adds_eos: bool,
    /// Whether the texts of a pair have two end tokens between them, as in `RoBERTa`.
    pub doubles_separator: bool,
    pub ends: Vec<TokenId>,
    pub suppressed: Vec<TokenId>,
    pub infill: InfillTokens,
    /// The texts of special tokens, under transformers' names, such as `pad_token`.
    pub named: BTreeMap<String, String>,
}

impl Roles {
    /// Takes its job from each token from `end` on.
    pub fn keep_below(&mut self, end: TokenId) {
        let InfillTokens { prefix, suffix, middle, repository, file_separator } = &mut self.infill;
        for role in
            [&mut self.bos, &mut self.eos, prefix, suffix, middle, repository, file_separator]
        {
            role.take_if(|id| *id >= end);
        }
        self.ends.retain(|&id| id < end);
        self.suppressed.retain(|&id| id < end);
    }
}

/// The tokens that lay out a fill-in-the-middle prompt. Each is absent from a model that
/// was not trained with it.
#[derive(Debug, Clone, Copy, Default)]
pub struct InfillTokens {
    pub prefix: Option<TokenId>,
    pub suffix: Option<TokenId>,
    pub middle: Option<TokenId>,
    pub repository: Option<TokenId>,
    pub file_separator: Option<TokenId>,
}

/// Those of `ids` that name a token. Lists are often copied from a larger model, or hold -1.
pub(super) fn known_ids(ids: Option<Vec<i64>>, size: usize) -> Vec<TokenId> {
    let ids = ids.into_iter().flatten().filter_map(|id| TokenId::try_from(id).ok());
    ids.filter(|&id| (id as usize) < size).collect()
}
