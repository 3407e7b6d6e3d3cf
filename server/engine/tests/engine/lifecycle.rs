//! How requests end, and what they leave behind.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use penstock_cpu::CpuOptions;
use penstock_engine::{
    DraftModel, Engine, EngineConfig, Event, FinishReason, RequestError, SamplingError,
};
use penstock_model::Model;
use penstock_testkit::{Encoding, TinyModel, vocabulary};
use serde_json::json;

use crate::support::{Case, count, finish, next, open, request, run, start, submit};
use crate::watched::Watched;

/// Greedy decoding goes on with `,2;3.1,2;3.` and so on.
fn counting() -> (Model, Vec<u32>) {
    let model = open(&TinyModel::induction(), Encoding::F32);
    let prompt = model.tokenizer().encode("1,2;3.1", false, false);
    (model, prompt)
}

#[test]
fn each_way_to_end_is_reported_and_loses_no_text() {
    let (model, prompt) = counting();
    for asynchronous in [false, true] {
        let engine = start(&model, |config| {
            (config.context_size, config.asynchronous) = (Some(count(16)), asynchronous);
        });
        let end = json!([[vocabulary::IM_END, 100]]);
        for (stop, bias, max_tokens, text, reason) in [
            ("x", json!([]), 4, ",2;3", FinishReason::MaxTokens),
            ("x", json!([]), 0, "", FinishReason::MaxTokens),
            ("x", json!([]), 99, ",2;3.1,2;", FinishReason::ContextFull),
            ("3.1", json!([]), 99, ",2;", FinishReason::StopString("3.1".into())),
            ("3.1", json!([]), 5, ",2;3.", FinishReason::MaxTokens),
            ("x", end, 99, "", FinishReason::EndToken),
        ] {
            let fields = json!({"temperature": 0, "stop": stop, "logit_bias": bias});
            let (answer, finished) = run(&engine, &request(&prompt, &fields, max_tokens));
            assert_eq!((answer.text.as_str(), finished.reason), (text, reason));
            assert_eq!(finished.timings.generated_tokens, answer.tokens.len());
        }
    }
}

#[test]
fn a_repeated_prompt_is_read_from_the_cache_unless_it_asks_not_to_be() {
    let (model, prompt) = counting();
    let engine = start(&model, |_| {});
    let cached = [true, true, false].map(|cache_prompt| {
        let mut request = request(&prompt, &json!({}), 2);
        request.cache_prompt = cache_prompt;
        let timings = run(&engine, &request).1.timings;
        (timings.cached_tokens, timings.prompt_tokens)
    });
    assert_eq!(cached, [(0, 7), (6, 1), (0, 7)]);
    let stats = engine.stats();
    assert_eq!((stats.cached_tokens, stats.prompt_tokens, stats.generated_tokens), (6, 15, 6));
}

#[test]
fn a_client_that_leaves_gives_up_its_slot_or_its_place_in_the_queue() {
    let (model, prompt) = counting();
    let engine = start(&model, |config| config.slots = count(1));
    let endless = || Case { max_tokens: None, ..request(&prompt, &json!({"temperature": 0}), 1) };
    let [mut running, queued] = [endless(), endless()].map(|r| submit(&engine, &r).unwrap());
    assert!(matches!(next(&mut running), Some(Event::Started { slot: 0, .. })));
    drop((queued, running));

    run(&engine, &request(&prompt, &json!({}), 1));
    let stats = engine.stats();
    assert_eq!((stats.running, stats.waiting, stats.kv_blocks_held), (0, 0, 0));
    assert!(stats.longest_sequence < engine.info().context_size, "one ran to its end");
}

#[test]
fn an_unread_answer_leaves_its_slot_and_goes_on_later_with_the_same_tokens() {
    let (model, prompt) = counting();
    for asynchronous in [false, true] {
        let engine =
            start(&model, |config| (config.slots, config.asynchronous) = (count(1), asynchronous));
        let wide = request(&prompt, &json!({"seed": 1, "n_probs": 128, "ignore_eos": true}), 300);
        let unread = submit(&engine, &wide).unwrap();
        let expected = run(&engine, &wide).0;
        let ahead = engine.stats().generated_tokens - 300;
        assert!((1..100).contains(&ahead), "it ran {ahead} tokens ahead of its reader");
        assert_eq!(finish(unread).0, expected);
    }
}

#[test]
fn a_step_that_never_ends_fails_the_engine_and_its_requests() {
    let (model, prompt) = counting();
    let batches = Arc::new(Mutex::default());
    let engine = start(&model, |config| {
        config.device = Some(Arc::new(Watched(CpuOptions::default(), batches.clone())));
        config.stuck_after = Duration::from_millis(200);
    });
    let _no_step_can_begin = batches.lock().unwrap();
    let mut events = submit(&engine, &request(&prompt, &json!({}), 1)).unwrap();
    let Some(Event::Failed(RequestError::Stopped(cause))) = next(&mut events) else {
        panic!("the request did not fail")
    };
    assert!(cause.contains("no progress"), "{cause}");
    assert_eq!(engine.stats().failure, Some(cause));
}

#[test]
fn a_bad_request_is_refused_before_it_is_queued() {
    let (model, _) = counting();
    let engine = start(&model, |config| config.context_size = Some(count(8)));
    let refusal = |prompt: &[u32]| submit(&engine, &request(prompt, &json!({}), 1)).unwrap_err();
    assert_eq!(refusal(&[]), RequestError::EmptyPrompt);
    assert_eq!(
        refusal(&[9; 8]),
        RequestError::ContextExceeded { prompt_tokens: 8, context_size: 8 }
    );
    assert!(refusal(&[9, 70_000]).to_string().contains("token id 70000"));
    assert_eq!(engine.stats().waiting, 0);
}

#[test]
fn a_request_that_fails_in_a_step_fails_alone() {
    let (model, prompt) = counting();
    let engine = start(&model, |_| {});
    let every_token: Vec<_> =
        (0..vocabulary::tokens().len()).map(|id| json!([id, false])).collect();
    let good = submit(&engine, &request(&prompt, &json!({"temperature": 0}), 60)).unwrap();
    let mut bad =
        submit(&engine, &request(&prompt, &json!({"logit_bias": every_token}), 9)).unwrap();

    let last = std::iter::from_fn(|| next(&mut bad)).last();
    assert_eq!(last, Some(Event::Failed(SamplingError::AllMasked.into())));
    assert_eq!(finish(good).0.text, ",2;3.1".repeat(10));
}

#[test]
fn a_draft_model_obeys_its_limits() {
    let (model, prompt) = counting();
    let drafted = |max_tokens, min_tokens, min_probability| {
        let mut draft = DraftModel::new(model.clone());
        (draft.max_tokens, draft.min_tokens) = (max_tokens, min_tokens);
        draft.min_probability = min_probability;
        let mut config = EngineConfig::default();
        config.speculation.draft_model = Some(draft);
        let engine = Engine::start(&model, config).unwrap();
        run(&engine, &request(&prompt, &json!({"temperature": 0}), 13)).1.timings.drafted_tokens
    };
    // After the first token, each step draws one token more than it drafted.
    assert_eq!(drafted(3, 0, 0.0), 3 + 3 + 3);
    assert_eq!(drafted(7, 0, 0.0), 7 + 3);
    assert_eq!(drafted(7, 4, 0.0), 7);
    assert_eq!(drafted(7, 0, 0.999), 0);
}
