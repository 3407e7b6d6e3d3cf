//! A seeded request gets the same tokens and log-probabilities, however it is served.

use fastrand::Rng;
use penstock_engine::{DraftModel, Isa, Stats};
use penstock_model::Model;
use penstock_testkit::{Encoding, Recording, Shape, TinyModel, vocabulary};
use serde_json::json;

use crate::support::{Case, count, finish, lookup, open, recorded_as, request, run, start, submit};

const CONTEXT: usize = 160;

/// Sixteen requests whose prompts share beginnings of every length, and repeat themselves.
fn requests(rng: &mut Rng, greedy: bool) -> Vec<Case> {
    let words: Vec<u32> =
        vocabulary::WORDS[..6].iter().map(|word| vocabulary::id(&format!(" {word}"))).collect();
    let text =
        |rng: &mut Rng, length| (0..length).map(|_| words[rng.usize(..6)]).collect::<Vec<_>>();
    let shared = text(rng, 80);
    let samplers = [
        json!({"n_probs": 5}),
        json!({"n_probs": 5, "temperature": 0}),
        json!({"n_probs": 2, "repeat_penalty": 1.3, "repeat_last_n": 7, "frequency_penalty": 0.2}),
        json!({"n_probs": 2, "dry_multiplier": 0.8, "xtc_probability": 0.5}),
        json!({"n_probs": 2, "mirostat": 2}),
        json!({"temperature": 0}),
        json!({"min_tokens": 9, "stop_token_ids": words[..2], "logit_bias": [[words[0], 6]]}),
        json!({"allowed_token_ids": words, "bad_words": [" of", " the and", " to to"]}),
    ];
    let one = |index: usize| {
        let (common, own) = (rng.usize(..=80), rng.usize(1..30));
        let prompt = [&shared[..common], &text(rng, own)].concat();
        let mut fields = samplers[if greedy { 5 } else { index % samplers.len() }].clone();
        fields["seed"] = rng.u16(..).into();
        let mut request = request(&prompt, &fields, rng.usize(1..40));
        request.cache_prompt = rng.u8(..4) > 0;
        request
    };
    (0..16).map(one).collect()
}

#[test]
fn company_threads_chunks_cache_preemption_drafts_and_instruction_set_change_nothing() {
    let tiny = TinyModel::random_with(Shape { context: CONTEXT, ..Shape::default() }, 1);
    let ways = Ways {
        seeds: 15,
        isas: Isa::available().collect(),
        threads: 2,
        batches: &[1, 7, 33, 512],
        contexts: &[1, 2, 16],
    };
    nothing_changes(&ways, |encoding| open(&tiny, encoding));
}

#[test]
fn nor_do_they_with_recurrent_latent_or_windowed_layers() {
    // The back end's own tests vary the threads and the instruction set for these layers.
    let ways = Ways { seeds: 3, isas: Vec::new(), threads: 1, batches: &[33, 512], contexts: &[2] };
    for name in Recording::OF_EACH_KIND {
        let models = [Encoding::F32, Encoding::Q4_0].map(|encoding| recorded_as(name, encoding));
        nothing_changes(&ways, |encoding| models[usize::from(encoding == Encoding::Q4_0)].clone());
    }
}

/// What each seed picks from.
struct Ways {
    seeds: usize,
    isas: Vec<Isa>,
    threads: usize,
    batches: &'static [usize],
    /// The size of the cache.
    contexts: &'static [usize],
}

fn nothing_changes(ways: &Ways, open: impl Fn(Encoding) -> Model) {
    let Ways { seeds, ref isas, threads, batches, contexts } = *ways;
    let mut seen: Vec<Stats> = Vec::new();
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed as u64);
        let model = open(Encoding::ALL[seed % 5]);
        let requests = requests(&mut rng, seed % 4 == 0);

        let alone = start(&model, |config| config.context_size = Some(count(CONTEXT)));
        let cold = |request: &Case| {
            let mut request = request.clone();
            request.cache_prompt = false;
            run(&alone, &request).0
        };
        let expected: Vec<_> = requests.iter().map(cold).collect();

        let crowded = start(&model, |config| {
            config.isa = isas.iter().cycle().nth(seed).copied();
            config.threads = Some(count(rng.usize(1..=threads)));
            config.context_size = Some(count(CONTEXT));
            config.slots = count(16);
            config.batch_tokens = count(*rng.choice(batches).unwrap());
            config.kv_tokens = Some(count(rng.choice(contexts).unwrap() * CONTEXT));
            config.asynchronous = seed % 2 == 0;
            config.speculation.lookup = (seed % 4 == 1).then(|| lookup(1));
            // The same weights at another precision are right often, but not always.
            let draft = || DraftModel::new(open(Encoding::Q4_0));
            config.speculation.draft_model = (seed % 4 == 2).then(draft);
        });
        let submit = |request: &Case| submit(&crowded, request).unwrap();
        let generations: Vec<_> = requests.iter().map(submit).collect();
        for (index, (generation, expected)) in generations.into_iter().zip(&expected).enumerate() {
            assert_eq!(&finish(generation).0, expected, "seed {seed}, request {index}");
        }
        assert_eq!(run(&crowded, &requests[15]).0, expected[15], "seed {seed}, warm");
        assert_eq!(crowded.stats().kv_blocks_held, 0, "seed {seed}");
        seen.push(crowded.stats());
    }

    let happened = |what: fn(&Stats) -> bool| seen.iter().any(what);
    assert!(happened(|stats| stats.preemptions > 0));
    assert!(happened(|stats| stats.cached_tokens > 0));
    assert!(happened(|stats| stats.steps_ahead > 0));
    assert!(happened(|stats| stats.sequence_steps > 3 * stats.steps));
    assert!(happened(|stats| (1..stats.drafted_tokens).contains(&stats.accepted_draft_tokens)));
}
