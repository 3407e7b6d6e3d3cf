//! A prompt's scores are the log-probabilities that generating it gave.

use fastrand::Rng;
use penstock_engine::{Engine, Event, Events, Request, Score, Scoring};
use penstock_testkit::{Encoding, Shape, TinyModel};
use serde_json::json;

use crate::support::{Case, count, lookup, memory, next, open, recorded, request, run, start};

const CONTEXT: usize = 160;

pub fn scored(engine: &Engine, case: &Case, scoring: Scoring) -> Events {
    engine.submit(Request { scoring: Some(scoring), ..case.on(engine) }, memory()).unwrap()
}

/// The scores, and then the tokens that were drawn.
pub fn read(mut events: Events) -> (Vec<Score>, Vec<u32>) {
    let (mut scores, mut tokens) = (Vec::new(), Vec::new());
    while let Some(event) = next(&mut events) {
        match event {
            Event::Scored(score) if tokens.is_empty() => scores.push(score),
            Event::Token(token) => tokens.push(token.id),
            Event::Scored(_) | Event::Failed(_) => panic!("unexpected {event:?}"),
            _ => {}
        }
    }
    (scores, tokens)
}

#[test]
fn scores_equal_generation_whatever_the_batch_cache_and_preemption() {
    let tiny = TinyModel::random_with(Shape { context: CONTEXT, ..Shape::default() }, 1);
    let (mut preemptions, mut ahead) = (0, 0);
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let model = match seed {
            10 => recorded("nemotron-h"),
            11 => recorded("gemma-4-e2b"),
            _ => open(&tiny, Encoding::ALL[seed as usize % 5]),
        };
        let engine = start(&model, |config| {
            config.context_size = Some(count(CONTEXT));
            config.slots = count(8);
            config.batch_tokens = count(rng.choice([1, 7, 33, 512]).unwrap());
            config.kv_tokens = Some(count(rng.choice([1, 2]).unwrap() * CONTEXT));
            config.asynchronous = seed % 2 == 0;
            config.speculation.lookup = (seed % 4 == 1).then(|| lookup(1));
        });
        let greedy = json!({"temperature": 0, "ignore_eos": true});
        let written = |seed: u32| {
            let fields = json!({"n_probs": 200, "seed": seed, "ignore_eos": true});
            let (answer, _) = run(&engine, &request(&[9], &fields, 30 + 9 * seed as usize));
            let case =
                request(&[&[9], &answer.tokens[..]].concat(), &greedy, seed as usize % 2 * 40);
            (answer, run(&engine, &case).0.tokens, case)
        };
        let texts: Vec<_> = (0..8).map(written).collect();

        // Long lists fill the channels, so the requests that are read last have to pause.
        let scoring = Scoring { alternatives: 200, ..Scoring::default() };
        let all: Vec<_> = texts.iter().map(|it| scored(&engine, &it.2, scoring.clone())).collect();
        for ((answer, continued, _), events) in texts.iter().zip(all) {
            let (scores, tokens) = read(events);
            let scores = scores.into_iter().map(|it| (it.token, it.logprob, it.top));
            let drawn = answer.tokens.iter().zip(&answer.probabilities);
            let drawn = drawn.map(|(&token, it)| (token, it.chosen, it.top.clone()));
            assert!(scores.eq(drawn), "seed {seed}");
            assert_eq!(&tokens, continued, "seed {seed}");
        }
        preemptions += engine.stats().preemptions;
        ahead += engine.stats().steps_ahead;
    }
    assert!(preemptions > 0 && ahead > 0);
}

#[test]
fn a_score_has_its_rank_and_the_tokens_that_were_named() {
    let engine = start(&open(&TinyModel::random(1), Encoding::F32), |_| {});
    let case = request(&[9, 10, 11], &json!({}), 0);
    let (all, _) =
        read(scored(&engine, &case, Scoring { alternatives: 9999, ..Scoring::default() }));
    let named = [vec![1], vec![], vec![7, 8]].into();
    let (some, _) = read(scored(&engine, &case, Scoring { alternatives: 0, named }));
    for (all, some) in all.iter().zip(&some) {
        assert_eq!(all.top[some.rank - 1], (some.token, some.logprob));
        assert!(some.top.is_empty() && some.named.iter().all(|named| all.top.contains(named)));
    }
    assert_eq!(some.iter().map(|score| score.named.len()).collect::<Vec<_>>(), [0, 2]);
}
