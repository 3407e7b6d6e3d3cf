//! What recurrent, latent and windowed layers keep for later requests, and carry to other engines.

use fastrand::Rng;
use penstock_budget::Budget;
use penstock_engine::{
    ContextShift, Engine, EngineConfig, Event, Request, RequestError, Sampler, SavedSlot, TenantId,
    Work,
};
use penstock_model::Model;
use penstock_testkit::Recording;
use serde_json::json;

use crate::support::{
    Answer, Case, count, finish, memory, next, recorded, request, run, start, submit,
};

const WINDOWED: &str = "gemma-4-e2b";
const WINDOW: usize = 48;

pub fn text(seed: u64, length: usize) -> Vec<u32> {
    let mut rng = Rng::with_seed(seed);
    (0..length).map(|_| rng.u32(10..90)).collect()
}

pub fn ask(prompt: &[u32], tokens: usize) -> Case {
    request(prompt, &json!({"seed": 1, "n_probs": 2, "ignore_eos": true}), tokens)
}

fn serve(model: &Model, change: impl FnOnce(&mut EngineConfig)) -> Engine {
    start(model, |config| {
        config.context_size = Some(count(1024));
        change(config);
    })
}

/// With how much of the prompt was cached.
pub fn answer(engine: &Engine, case: &Case) -> (Answer, usize) {
    let (answer, finished) = run(engine, case);
    (answer, finished.timings.cached_tokens)
}

pub fn export(engine: &Engine, case: &Case) -> Vec<u8> {
    let case = Case { work: Some(Work::Read { exports: true }), ..case.clone() };
    let mut events = submit(engine, &case).unwrap();
    let piece = |event| if let Event::Exported(piece) = event { piece } else { Vec::new() };
    std::iter::from_fn(|| next(&mut events)).flat_map(piece).collect()
}

pub fn take_over(
    engine: &Engine,
    case: &Case,
    kv: Vec<u8>,
) -> Result<(Answer, usize), RequestError> {
    let history = case.on(engine).prompts[0].history().into_owned();
    let frame = Sampler::new(&case.compiled(engine), &history, 0).unwrap().frame();
    let (answer, end) = finish(engine.take_over(case.on(engine), vec![(frame, kv)], memory())?);
    Ok((answer, end.timings.cached_tokens))
}

pub fn save(engine: &Engine) -> SavedSlot {
    pollster::block_on(engine.save_slot(0, TenantId(0), &Budget::unlimited().share())).unwrap()
}

/// Returns how many tokens that took to compute.
pub fn restore(engine: &Engine, saved: &SavedSlot) -> u64 {
    let share = Budget::unlimited().share();
    pollster::block_on(engine.restore_slot(0, TenantId(0), saved.clone(), &share)).unwrap();
    engine.stats().prompt_tokens
}

#[test]
fn each_of_ten_turns_computes_its_new_tokens_and_at_most_one_distance_more() {
    for name in ["qwen-3.5", "nemotron-h", WINDOWED] {
        let engine = serve(&recorded(name), |config| config.asynchronous = true);
        let (distance, mut chat) = (engine.info().checkpoint_distance.unwrap_or(1), Vec::new());
        assert!(distance <= 32);
        for turn in 0..10 {
            // The template keeps the answer, trims it, or drops it with the end of its prompt.
            chat.truncate(chat.len().saturating_sub([0, 2, 25][turn % 3]));
            let common = chat.len();
            chat.extend(text(turn as u64, 50));
            let (found, cached) = answer(&engine, &ask(&chat, 20));
            assert!(common - cached <= distance, "{name}, turn {turn}: {cached} of {common}");
            if turn == 9 {
                let cold = Case { cache_prompt: false, ..ask(&chat, 20) };
                assert_eq!(answer(&engine, &cold), (found, 0), "{name}");
            } else {
                chat.extend(found.tokens);
            }
        }
    }
}

#[test]
fn at_ten_times_its_window_a_windowed_layers_cache_has_not_grown() {
    let model = recorded(WINDOWED);
    let used = |windows: usize| {
        let engine = serve(&model, |_| {});
        let (answer, _) = answer(&engine, &ask(&[9], windows * WINDOW));
        (engine.stats().cache.window_blocks_used, answer)
    };
    let (at_ten, long) = used(10);
    assert_eq!(at_ten, used(3).0);
    assert!((1..=4).contains(&at_ten));

    let whole = serve(&model, |config| config.checkpoints.keeps_whole_windows = true);
    assert_eq!(answer(&whole, &ask(&[9], 10 * WINDOW)).0, long);
    assert_eq!(whole.stats().cache.window_blocks_used, 0);
}

#[test]
fn a_hand_off_leaves_one_token_to_compute_and_one_of_another_size_is_refused() {
    for name in Recording::OF_EACH_KIND {
        let model = recorded(name);
        let [source, target] =
            [true, false].map(|it| serve(&model, |config| config.asynchronous = it));
        for length in [1, 2, 33, 300] {
            let case = ask(&text(length as u64, length), 4);
            let kv = export(&source, &case);
            assert_eq!(kv.len(), source.info().export_bytes(length), "{name}");
            assert!(take_over(&target, &case, [&kv[..], &[0; 4]].concat()).is_err());
            let found = take_over(&target, &case, kv).unwrap();
            assert_eq!(found, (answer(&source, &case).0, length - 1), "{name}, {length} tokens");
        }
    }
}

#[test]
fn a_restored_slot_serves_its_prompt_and_its_answer() {
    for name in Recording::OF_EACH_KIND {
        let (model, first) = (recorded(name), ask(&text(1, 120), 90));
        let source = serve(&model, |_| {});
        let (expected, _) = answer(&source, &first);
        let saved = save(&source);
        let longer = ask(&[&first.prompt[..], &expected.tokens, &[9; 5]].concat(), 3);

        let target = serve(&model, |_| {});
        assert!(restore(&target, &saved) <= 34, "{name}");
        assert!(save(&target) == saved, "{name}");
        assert_eq!(answer(&target, &longer), (answer(&source, &longer).0, saved.tokens.len()));
        let target = serve(&model, |_| {});
        restore(&target, &saved);
        let (again, cached) = answer(&target, &first);
        assert!(again == expected && cached >= 96, "{name}: {cached}");

        // Its sizes fit, but another model or kernel made it.
        let mut foreign = saved.clone();
        foreign.kv.fill(0);
        foreign.snapshots.iter_mut().for_each(|snapshots| snapshots.probe[0] ^= 1);
        let target = serve(&model, |_| {});
        assert!(restore(&target, &foreign) >= saved.tokens.len() as u64, "{name}");
        assert_eq!(answer(&target, &longer).0, answer(&source, &longer).0);
    }
}

/// An engine that keeps whole windows writes what engines with no window pool wrote.
#[test]
fn a_slot_or_a_hand_off_with_every_position_of_a_window_opens_whole() {
    for name in ["gemma-3", "phi-3"] {
        let (model, case) = (recorded(name), ask(&text(1, 130), 8));
        let whole = serve(&model, |config| config.checkpoints.keeps_whole_windows = true);
        let (expected, _) = answer(&whole, &case);
        let saved = save(&whole);
        let row = whole.info().backend.kv_bytes_per_token;
        assert_eq!((saved.kv.len(), &saved.snapshots), (137 * row, &None));

        let engine = serve(&model, |_| {});
        assert!(engine.info().backend.window.is_some());
        assert!(restore(&engine, &saved) <= 36, "{name}");
        assert_eq!(answer(&engine, &ask(&case.prompt[..70], 1)).1, 69, "{name}");
        let warm = answer(&engine, &case);
        assert_eq!((&warm.0, warm.1), (&expected, 129), "{name}");
        let handed = take_over(&serve(&model, |_| {}), &case, export(&whole, &case));
        assert_eq!(handed.unwrap(), warm, "{name}");
    }
}

#[test]
fn after_a_shift_each_answer_goes_on_as_a_request_with_the_remaining_tokens() {
    for name in Recording::OF_EACH_KIND {
        let engine = serve(&recorded(name), |config| config.context_size = Some(count(128)));
        let greedy = json!({"temperature": 0, "ignore_eos": true});
        let case = request(&text(1, 120), &greedy, 16);
        let mut shifting = Request { choices: count(2), ..case.on(&engine) };
        let Work::Generate(generate) = &mut shifting.work else { unreachable!() };
        generate.context_shift = Some(ContextShift { keep: Some(40), discard: Some(count(30)) });
        let (mut events, mut answers) =
            (engine.submit(shifting, memory()).unwrap(), [vec![], vec![]]);
        while let Some((index, event)) = pollster::block_on(events.next()) {
            if let Event::Token(token) = event {
                answers[index].push(token.id);
            }
        }
        let remaining = [&case.prompt[..40], &case.prompt[70..], &answers[0][..8]].concat();
        let cold = Case { cache_prompt: false, ..request(&remaining, &greedy, 8) };
        assert_eq!(run(&engine, &cold).0.tokens, answers[0][8..], "{name}");
        assert_eq!(answers[0], answers[1], "{name}");
    }
}

#[test]
fn the_footprint_counts_what_the_engine_loads() {
    for name in Recording::OF_EACH_KIND {
        let model = recorded(name);
        let config = EngineConfig {
            context_size: Some(count(1024)),
            kv_tokens: Some(count(1 << 16)),
            ..EngineConfig::default()
        };
        let (graph, needs) = (model.graph(), config.footprints(&model).unwrap().remove(0));
        let loaded =
            penstock_cpu::CpuBackend::cache_bytes(&graph, config.kv_capacity(&model, 1024));
        assert_eq!(needs.cache_bytes(1024, 1 << 16), loaded, "{name}");
        assert_eq!(needs.tokens_within(1024, loaded), 1 << 16, "{name}");
    }
}
