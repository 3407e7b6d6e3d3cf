//! Asks a server for the results that a record holds.

use std::collections::BTreeMap;

use penstock_policy::OwnerCheck;
use serde::Deserialize;
use serde_json::{Value, json};

use super::record::{Embedding, Identity, Record, Scores, Search, Text, VERSION};
use super::texts::{CHATS, PASSAGES, SEARCHES, SENTENCES, SPELLING};
use crate::fields::{Fields, Token};
use crate::outcome::{CheckError, Outcome, excerpt};
use crate::route::{Route, one_message};
use crate::subject::{Subject, Task};
use crate::{owner_input, pooled};

/// The baseline's likeliest tokens, over which a divergence is taken.
const TOP: usize = 64;
const LONGEST_TEXT: usize = 256;
/// For all the owner's texts together. A record must fit in a `ConfigMap`.
const OWNERS_TOKENS: usize = 640;
const OWNERS_EMBEDDINGS: usize = 8;
/// In characters. Any encoder takes that many.
const LONGEST_EMBEDDED: usize = 200;
const ANSWER_TOKENS: usize = 20;

/// A text before it is scored.
struct Draft {
    name: String,
    route: Route,
    input: Value,
    /// What follows the prompt.
    rest: String,
    most_tokens: usize,
}

impl Subject {
    pub(super) fn identity(&self) -> Outcome<Identity> {
        let spelled = self.pieces(SPELLING)?.iter().map(|piece| piece.id).collect();
        let numerics = self.props["numerics_id"].as_str().filter(|_| self.is_batch_invariant());
        Ok(Identity {
            numerics: numerics.map(String::from),
            tokenizer: (self.vocabulary, spelled),
            ..Identity::deserialize(&self.props["model_identity"]).unwrap_or_default()
        })
    }

    pub(super) fn record(&self, checks: &[OwnerCheck]) -> Outcome<Record> {
        let (mut texts, mut embeddings, mut searches) = (Vec::new(), Vec::new(), Vec::new());
        if self.does(Task::Generate) {
            let drafts = drafts(checks);
            let scored = in_parallel(&drafts, |draft| self.text(draft))?;
            texts.extend(scored.into_iter().flatten());
        }
        if self.does(Task::Embed) {
            let owners = checks.iter().take(OWNERS_EMBEDDINGS).map(owner_input::last_text);
            let owners = owners.map(|text| &text[..text.floor_char_boundary(LONGEST_EMBEDDED)]);
            let given: Vec<_> = SENTENCES.into_iter().chain(owners).collect();
            let vectors = given.iter().zip(pooled::embed(&self.client, &given)?.1);
            embeddings
                .extend(vectors.map(|(&text, vector)| Embedding { text: text.into(), vector }));
        }
        for (query, documents) in SEARCHES.into_iter().filter(|_| self.does(Task::Rank)) {
            let scores = pooled::rank(&self.client, query, &documents)?.1;
            let documents = documents.map(String::from).into();
            searches.push(Search { query: query.into(), documents, scores });
        }
        let lora = self.client.send("/lora-adapters", None)?.json;
        let lora = lora.as_array().into_iter().flatten();
        let lora = lora.map(|adapter| json!({"id": adapter["id"], "scale": adapter["scale"]}));
        let (identity, lora) = (self.identity()?, lora.collect());
        Ok(Record { version: VERSION, identity, lora, texts, embeddings, searches })
    }

    /// There is none for a conversation that the template refuses, which is another check's to say.
    fn text(
        &self,
        Draft { name, route, input, rest, most_tokens }: &Draft,
    ) -> Outcome<Option<Text>> {
        let prompt = match input["prompt"].as_str() {
            Some(prompt) => prompt.into(),
            None => match self.rendered(input) {
                Err(CheckError::Failed(_)) => return Ok(None),
                rendered => rendered?,
            },
        };
        let mut tokens = self.prompt_tokens(&(prompt + rest))?;
        // The first stays, since it may be one that the model needs at the start of any text.
        let excess = tokens.len().saturating_sub(self.context.saturating_sub(1).min(*most_tokens));
        if tokens.len() - excess < 2 {
            return Ok(None);
        }
        tokens.drain(1..=excess);
        let fields = Fields::default().with(json!({"n_predict": ANSWER_TOKENS, "seed": 1}));
        let request = (route.path().to_owned(), route.body(input, fields));
        let (scores, answer) = (self.scores(&tokens, TOP, &[])?, self.answer(&request)?);
        Ok(Some(Text { name: name.clone(), tokens, scores, request, answer }))
    }

    /// What a caller gets under its defaults, or the error in brackets.
    pub(super) fn answer(&self, (path, body): &(String, Value)) -> Outcome<String> {
        // A record is a file, and must not send the key anywhere else.
        let route = if path == Route::Chat.path() { Route::Chat } else { Route::Native };
        let exchange = self.client.send(route.path(), Some(body))?;
        let error = || format!("[{}]", excerpt(&exchange.json["error"]["message"], 100));
        Ok(route.text(&exchange).unwrap_or_else(|_| error()))
    }

    /// Each position lists its `top` likeliest tokens, and then those in `named`.
    pub(super) fn scores(
        &self,
        tokens: &[Token],
        top: usize,
        named: &[Vec<Token>],
    ) -> Outcome<Vec<Scores>> {
        #[derive(Deserialize)]
        struct Entry {
            logprob: f32,
            rank: Option<usize>,
        }
        let named_ids = [&[Vec::new()], named].concat();
        let request = json!({
            "prompt": tokens, "max_tokens": 0, "prompt_logprobs": top, "prompt_logprob_ids": named_ids,
        });
        let exchange = self.client.post(Route::Completions.path(), &request)?;
        let positions: Option<Vec<Option<BTreeMap<Token, Entry>>>> =
            exchange.read("/choices/0/prompt_logprobs")?;
        let read = |(position, entries): (usize, Option<BTreeMap<Token, Entry>>)| {
            let entries = entries?;
            let mut best: Vec<_> =
                entries.iter().filter(|it| it.1.rank.is_some_and(|rank| rank <= top)).collect();
            best.sort_by_key(|(_, entry)| entry.rank);
            let ids =
                best.iter().map(|it| it.0).chain(named_ids.get(position).into_iter().flatten());
            let listed: Option<Vec<_>> =
                ids.map(|id| Some((*id, entries.get(id)?.logprob))).collect();
            let own = entries.get(tokens.get(position)?)?.logprob;
            Some(Scores { own, listed: listed.filter(|_| !best.is_empty())? })
        };
        let scores: Option<Vec<_>> =
            positions.into_iter().flatten().enumerate().skip(1).map(read).collect();
        scores.filter(|scores| scores.len() + 1 == tokens.len()).ok_or_else(|| {
            let cause =
                "the server does not score a prompt; it takes prompt_logprobs, as Penstock has it";
            CheckError::Inconclusive(cause.into())
        })
    }
}

fn drafts(checks: &[OwnerCheck]) -> Vec<Draft> {
    let built_in = |name: &str, route, input, rest: &str| Draft {
        name: name.into(),
        route,
        input,
        rest: rest.into(),
        most_tokens: LONGEST_TEXT,
    };
    let passages = PASSAGES
        .map(|(name, start, rest)| built_in(name, Route::Native, json!({"prompt": start}), rest));
    let chats = CHATS
        .map(|(name, question, answer)| built_in(name, Route::Chat, one_message(question), answer));
    let most_tokens = (OWNERS_TOKENS / checks.len().max(1)).min(LONGEST_TEXT);
    let owners = checks.iter().enumerate().map(|(index, check)| {
        let (route, input) = owner_input::input(check);
        Draft {
            most_tokens,
            ..built_in(&format!("checks[{index}]"), route, input, &check.contains)
        }
    });
    passages.into_iter().chain(chats).chain(owners).collect()
}

/// A server batches requests that overlap.
pub(super) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Outcome<R> + Sync,
) -> Outcome<Vec<R>> {
    const AT_ONCE: usize = 4;
    let mut results = Vec::new();
    for batch in items.chunks(AT_ONCE) {
        std::thread::scope(|scope| {
            let threads: Vec<_> = batch.iter().map(|item| scope.spawn(|| work(item))).collect();
            for thread in threads {
                results
                    .push(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok(())
        })?;
    }
    Ok(results)
}
