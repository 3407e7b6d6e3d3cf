//! The one row by which a decoder scores a query and a document.

use penstock_backend::Tensor;

use crate::architectures::Network;
use crate::error::{Error, Result};
use crate::folder::modules::Modules;
use crate::metadata::Metadata;
use crate::pooling::Pooling;
use crate::source::Source;
use crate::tokenizer::Tokenizer;

/// Its rerankers were released as plain chat models, with nothing in their files to tell them by.
const QWEN3: &str = "qwen3";

/// Absent if the files describe none.
pub(super) fn classifier(
    source: &Source,
    architecture: &str,
    network: &Network,
    tokenizer: &Tokenizer,
) -> Result<Option<Tensor>> {
    let (config, module, name) = match source {
        Source::Gguf(gguf) => (&gguf.metadata, None, "cls.output"),
        Source::Folder(it) => (&it.config, Modules::read(&it.path)?.logit_score, "score"),
    };
    if let Some(module) = module {
        let tokens = (module.require("true_token_id")?, module.get("false_token_id")?);
        return of_tokens(&module, network, tokens).map(Some);
    }
    if architecture != QWEN3 {
        return Ok(None);
    }
    let mut weights = source.weights()?;
    if weights.contains(&format!("{name}.bias")) {
        return Err(weights.error(format!("tensor {name}.bias is not supported in a decoder")));
    }
    let name = format!("{name}.weight");
    if weights.contains(&name) {
        let stored = weights.take(&name, None, network.embedding_width)?;
        let labels: Option<Vec<&str>> = config.get("qwen3.classifier.output_labels")?;
        return match (stored.rows(), labels.as_deref()) {
            (2, Some(["yes", "no"])) => difference(config, &stored, (0, Some(1))),
            (2, Some(["no", "yes"])) => difference(config, &stored, (1, Some(0))),
            _ => Ok(stored.copied()),
        }
        .map(Some);
    }
    // Qwen3-Embedding has the same tensors, and its scores would mean nothing.
    if let Some(Pooling::Mean | Pooling::Cls | Pooling::Last) =
        Pooling::declared(source, architecture)?
    {
        return Ok(None);
    }
    let id_of = |word: &str| {
        let is_it = |&id: &usize| tokenizer.token_bytes(id as u32) == word.as_bytes();
        let missing = || config.error(format!("to rerank, the model needs the token {word:?}"));
        (0..tokenizer.vocabulary_size()).find(is_it).ok_or_else(missing)
    };
    of_tokens(config, network, (id_of("yes")?, Some(id_of("no")?))).map(Some)
}

/// The first token's logit, less that of the second.
fn of_tokens(file: &Metadata, network: &Network, tokens: (usize, Option<usize>)) -> Result<Tensor> {
    if let Some(error) = &network.missing_output {
        return Err(Error::clone(error));
    }
    let problem = "scoring by logits that are scaled or capped is not supported";
    difference(file, network.graph.output_matrix().ok_or_else(|| file.error(problem))?, tokens)
}

fn difference(
    file: &Metadata,
    matrix: &Tensor,
    (yes, no): (usize, Option<usize>),
) -> Result<Tensor> {
    let row = |id: usize| {
        let missing = || file.error(format!("token {id} is not in the vocabulary"));
        (id < matrix.rows()).then(|| matrix.slice(id..id + 1).to_f32()).ok_or_else(missing)
    };
    let mut scores = row(yes)?;
    let others = no.map(row).transpose()?.unwrap_or_default();
    scores.iter_mut().zip(others).for_each(|(yes, no)| *yes -= no);
    Tensor::from_f32("classifier", scores.len(), &scores).map_err(|cause| file.error(cause))
}
