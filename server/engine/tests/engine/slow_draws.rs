//! A draw that takes long holds up only its own request, and gives the same token.

use penstock_engine::{Engine, EngineConfig, Event, Events};
use penstock_model::Model;
use penstock_testkit::{Encoding, TinyModel};
use serde_json::{Value, json};

use crate::support::{Case, count, lookup, next, open, request, run, start, submit};

/// It allows any text that does not end, and can parse each in very many ways.
fn costly_grammar() -> String {
    let rules = (0..40).map(|n| format!("r{n} ::= . r{} r{} | .\n", (n + 1) % 40, (n + 7) % 40));
    format!("root ::= r0+ \"\\x01\"\n{}", rules.collect::<Vec<_>>().concat())
}

fn greedy(model: &Model, grammar: &str, tokens: usize) -> Case {
    let prompt = model.tokenizer().encode(" one two three four one", false, false);
    let fields: Value = json!({"temperature": 0, "grammar": grammar});
    request(&prompt, &fields, tokens)
}

fn engine(change: impl FnOnce(&mut EngineConfig)) -> (Model, Engine) {
    let model = open(&TinyModel::induction(), Encoding::F32);
    let engine = start(&model, change);
    (model, engine)
}

#[test]
fn a_costly_grammar_sits_out_steps_while_others_go_on() {
    let (model, engine) = engine(|_| {});
    let mut costly = submit(&engine, &greedy(&model, &costly_grammar(), 4000)).unwrap();
    let is_slow =
        |event| matches!(event, Event::Token(token) if token.timings.generated_tokens == 8);
    assert!(std::iter::from_fn(|| next(&mut costly)).any(is_slow));

    // If the step waited for every draw, each step would give both requests a token.
    let before = engine.stats().generated_tokens;
    run(&engine, &greedy(&model, "", 200));
    let beside = engine.stats().generated_tokens - before - 200;
    assert!(beside < 100, "the costly request drew {beside} tokens beside the other's 200");
}

#[test]
fn a_step_waits_once_for_many_slow_draws() {
    let (model, engine) = engine(|config| config.slots = count(33));
    let costly = greedy(&model, &costly_grammar(), 4000);
    let _costly: Vec<_> = (0..32).map(|_| submit(&engine, &costly).unwrap()).collect();
    run(&engine, &greedy(&model, "", 200));
    // If a step waited for each draw in turn, every step would give each of them a token.
    let beside = engine.stats().generated_tokens - 200;
    assert!(beside < 32 * 50, "they drew {beside} tokens beside the other's 200");
}

#[test]
fn pauses_change_no_token_under_drafts_and_preemption() {
    let (model, engine) = engine(|config| {
        (config.context_size, config.asynchronous) = (Some(count(64)), true);
        config.speculation.lookup = Some(lookup(2));
    });
    let expected = run(&engine, &greedy(&model, "", 50)).0.tokens;
    let costly = submit(&engine, &greedy(&model, &costly_grammar(), 9)).unwrap();
    let plain = [(); 2].map(|()| submit(&engine, &greedy(&model, "", 50)).unwrap());
    let tokens = |mut events: Events| -> Vec<u32> {
        let id = |event| if let Event::Token(token) = event { Some(token.id) } else { None };
        std::iter::from_fn(|| next(&mut events)).filter_map(id).collect()
    };
    assert_eq!(tokens(costly), expected[..9]);
    assert_eq!(plain.map(tokens), [expected.clone(), expected]);
    assert!(engine.stats().preemptions > 0);
}
