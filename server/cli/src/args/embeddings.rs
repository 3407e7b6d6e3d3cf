//! Flags for embeddings and reranking.

use anyhow::{Context, Result, ensure};
use penstock_engine::{Normalization, Pooling};
use penstock_http::EmbeddingConfig;
use penstock_model::ModelInfo;

use super::flag::{Flag, parsed};

#[derive(Default)]
pub struct EmbeddingOptions {
    embeds: bool,
    reranks: bool,
    pooling: Option<Pooling>,
    normalization: Option<Normalization>,
}

#[rustfmt::skip]
pub const EMBEDDINGS: &[Flag] = &[
    Flag::switch(&["--embedding", "--embeddings"],
        "Serve the embedding routes.",
        |o| o.embeddings.embeds = true).env("LLAMA_ARG_EMBEDDINGS"),
    Flag::switch(&["--rerank", "--reranking"],
        "Serve the rerank routes, with a model that has a classifier.",
        |o| o.embeddings.reranks = true).env("LLAMA_ARG_RERANKING"),
    Flag::value(&["--pooling"], "none|mean|cls|last|rank",
        "How tokens' states become one embedding. Default: the model's own way, or else none.",
        |o, text| parsed(&mut o.embeddings.pooling, text)).env("LLAMA_ARG_POOLING"),
    Flag::value(&["--embd-normalize"], "N",
        "Scale embeddings: -1 not at all, 0 to fit 16 bits, or to an N-norm of 1. Default: 2.",
        |o, text| {
            let number = text.trim().parse().ok().filter(|&number| number >= -1);
            let number = number.with_context(|| format!("expected -1 or more, but got {text:?}"))?;
            o.embeddings.normalization = Some(Normalization::from_number(number));
            Ok(())
        }),
];

impl EmbeddingOptions {
    pub fn is_on(&self) -> bool {
        self.embeds || self.reranks
    }

    /// The one that the flags ask for.
    pub fn pooling(&self) -> Option<Pooling> {
        if self.reranks { Some(Pooling::Rank) } else { self.pooling }
    }

    /// Refuses flags that would have no effect, unless the binary stands in for llama-server.
    pub fn check(&self, is_linked: bool) -> Result<()> {
        let is_tuned =
            self.pooling.is_some_and(|it| it != Pooling::None) || self.normalization.is_some();
        if is_tuned && !self.is_on() {
            let problem = "--pooling and --embd-normalize need --embedding";
            ensure!(is_linked, problem);
            tracing::warn!("{problem}, and are skipped");
        }
        ensure!(
            !self.reranks || self.pooling.is_none_or(|pooling| pooling == Pooling::Rank),
            "--rerank pools by rank; leave --pooling out"
        );
        Ok(())
    }

    pub fn config(&self, model: &ModelInfo) -> Result<Option<EmbeddingConfig>> {
        if !self.is_on() {
            if model.is_encoder {
                tracing::warn!("this model cannot generate text; add --embedding or --rerank");
            }
            return Ok(None);
        }
        if let Some(refusal) = &model.embedding_refusal {
            return Err(refusal.clone().into());
        }
        model.retrieval.prompts.get(None).map_err(anyhow::Error::msg)?;
        let pooling = self.pooling().or(model.pooling).unwrap_or(Pooling::None);
        ensure!(
            pooling != Pooling::Rank || model.classes == 1,
            "reranking needs a model with a classifier that gives one score, \
             and this model gives {}",
            model.classes
        );
        let normalization = self.normalization.unwrap_or(Normalization::Norm(2));
        Ok(Some(EmbeddingConfig { pooling, normalization }))
    }
}
