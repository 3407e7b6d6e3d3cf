//! What a model's files say about its embeddings and scores, beyond the graph.

mod classifier;
mod dense;
mod pair_prompt;
mod prompts;

use self::classifier::classifier;
use self::dense::Dense;
pub use self::pair_prompt::PairPrompt;
pub(crate) use self::pair_prompt::Template;
pub use self::prompts::Prompts;
use crate::architectures::Network;
use crate::error::Result;
use crate::source::Source;
use crate::tokenizer::Tokenizer;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Retrieval {
    pub prompts: Prompts,
    /// The text around a query and a document, if a decoder scores them.
    pub pair_prompt: Option<PairPrompt>,
    dense: Vec<Dense>,
}

impl Retrieval {
    /// The weights that it reads count among the network's.
    pub(crate) fn read(source: &Source, network: &mut Network) -> Result<Self> {
        let dense = dense::read(source, network.embedding_width, &mut network.weights)?;
        Ok(Self { prompts: Prompts::read(source)?, pair_prompt: None, dense })
    }

    /// Has a decoder end in its one score, if its files describe one.
    pub(crate) fn make_reranker(
        &mut self,
        source: &Source,
        architecture: &str,
        network: &mut Network,
        tokenizer: &Tokenizer,
        template: Template,
    ) -> Result<()> {
        if network.graph.is_encoder() {
            return Ok(());
        }
        let Some(row) = classifier(source, architecture, network, tokenizer)? else {
            return Ok(());
        };
        let short = network.short_graph.iter_mut().map(|(_, graph)| graph);
        for graph in short.chain([&mut network.graph]) {
            let scoring = graph.clone().with_classifier(row.clone());
            *graph = scoring.map_err(|cause| source.metadata().error(cause))?;
        }
        let instruction = self.prompts.get(None).map_err(|it| source.metadata().error(it))?;
        self.pair_prompt = Some(PairPrompt::read(source, template, tokenizer, instruction)?);
        Ok(())
    }

    /// Takes a pooled state through the model's `Dense` modules.
    pub fn project(&self, pooled: Vec<f32>) -> Vec<f32> {
        self.dense.iter().fold(pooled, |row, dense| dense.apply(&row))
    }

    /// The width of what [`Self::project`] gives, if it does anything.
    pub fn projected_width(&self) -> Option<usize> {
        self.dense.last().map(Dense::width)
    }
}
