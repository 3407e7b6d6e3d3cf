//! A server's check of itself against its revision's record, before it takes any request.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use penstock_budget::Budget;
use penstock_conformance::{Record, Replica, Scores};
use penstock_engine::{Engine, Event, Prompt, Request, Scoring, Tenancy, TenantId, Work};
use penstock_http::{EmbeddingConfig, Service};
use penstock_model::Tokenizer;
use penstock_policy::AdapterUse;
use serde_json::Value;
use tracing::info;

/// No caller has this number, so none sees the check in its slots or its cache.
const NOBODY: TenantId = TenantId(u64::MAX);

pub struct Loaded<'a> {
    pub service: &'a Service,
    pub engine: &'a Engine,
    pub tokenizer: Arc<Tokenizer>,
    pub embeddings: Option<EmbeddingConfig>,
}

struct UnderAdapters<'a>(&'a Loaded<'a>, Vec<AdapterUse>);

/// The first pod of a revision has no record yet, since its gate makes that.
pub fn run(path: &Path, loaded: &Loaded) -> Result<()> {
    if !path.exists() {
        info!("there is no record at {}, so the results are not checked", path.display());
        return Ok(());
    }
    let record = Record::read(path).map_err(|cause| anyhow!("--check-record: {cause}"))?;
    let adapters = AdapterUse::list(&record.lora).map_err(|it| anyhow!("--check-record: {it}"))?;
    let found = record.verify(&UnderAdapters(loaded, adapters)).map_err(|cause| {
        anyhow!(
            "this is not what passed the gate: {cause}; undo the change, or have a new revision gated"
        )
    })?;
    info!("checked against the record: {found}");
    Ok(())
}

impl UnderAdapters<'_> {
    fn events(
        &self,
        prompt: Prompt,
        work: Work,
        scoring: Option<Scoring>,
    ) -> Result<Vec<Event>, String> {
        let (adapters, tenant) = (self.1.clone(), Tenancy::new(NOBODY));
        let request = Request { scoring, adapters, tenant, ..Request::new(vec![prompt], work) };
        let submitted = self.0.engine.submit(request, Budget::unlimited().share().reservation());
        let mut events = submitted.map_err(|cause| cause.to_string())?;
        let runtime = tokio::runtime::Handle::current();
        let all = std::iter::from_fn(|| runtime.block_on(events.next()));
        let sound = |(_, event)| match event {
            Event::Failed(cause) => Err(cause.to_string()),
            event => Ok(event),
        };
        all.map(sound).collect()
    }

    fn pooled(&self, prompt: Prompt, work: Work) -> Result<Vec<f32>, String> {
        match self.events(prompt, work, None)?.pop() {
            Some(Event::Finished(finished)) => Ok(finished.embedding.concat()),
            _ => Err("the engine gave no result".into()),
        }
    }
}

impl Replica for UnderAdapters<'_> {
    fn identity(&self) -> Value {
        self.0.service.identity(&self.1)
    }

    fn numerics_id(&self) -> Option<String> {
        let backend = &self.0.engine.info().backend;
        backend.batch_invariant.then(|| backend.numerics_id.clone())
    }

    fn scores(&self, tokens: &[u32], named: &[Vec<u32>]) -> Result<Vec<Scores>, String> {
        let scoring = Scoring { alternatives: 1, named: [&[Vec::new()], named].concat().into() };
        let events = self.events(tokens.into(), Work::Read { exports: false }, Some(scoring))?;
        let scores = events.into_iter().filter_map(|event| match event {
            Event::Scored(it) => {
                Some(Scores { own: it.logprob, listed: [it.top, it.named].concat() })
            }
            _ => None,
        });
        Ok(scores.collect())
    }

    fn embedding(&self, text: &str) -> Result<Vec<f32>, String> {
        let config = self.0.embeddings.ok_or("it does not embed")?;
        let tokens = self.0.tokenizer.encode(text, true, true);
        let mut vector = self.pooled(tokens.into(), Work::Embed(config.pooling))?;
        config.normalization.apply(&mut vector);
        Ok(vector)
    }

    fn relevance(&self, query: &str, document: &str) -> Result<f32, String> {
        let tokenizer = &self.0.tokenizer;
        let mut tokens = tokenizer.encode(query, true, true);
        let second_text = Some(tokens.len());
        tokens.extend(
            tokenizer.encode(document, false, true).into_iter().chain(tokenizer.added_eos()),
        );
        let scores = self.pooled(
            Prompt { tokens: tokens.into(), second_text, pictures: std::sync::Arc::default() },
            Work::Score,
        )?;
        scores.first().copied().ok_or_else(|| "the engine gave no score".into())
    }
}
