//! Pictures in hand-offs, saved slots and shifted contexts.

use penstock_engine::{ContextShift, Event, Work};
use penstock_model::{Model, ModelOptions, Projector, VisionOptions};
use penstock_testkit::{Encoding, TinyVision};
use serde_json::json;

use super::Part::{Photo, Text};
use super::{FAMILIES, case, counts, end_of_rows, model, serve};
use crate::kinds::{answer, export, restore, save, take_over};
use crate::support::{Case, count, finish, memory, next, run, settings};

#[test]
fn the_importing_side_of_a_hand_off_encodes_nothing() {
    for name in FAMILIES {
        let model = model(name);
        let case = case(&model, &[Text(0, 9), Photo(1), Text(1, 2), Photo(2)]);
        let source = serve(&model, |config| config.batch_tokens = count(20));
        let target = serve(&model, |_| {});
        let found = take_over(&target, &case, export(&source, &case)).unwrap();
        assert_eq!(found, (answer(&source, &case).0, case.prompt.len() - 1), "{name}");
        assert_eq!(counts(&target).0, 0, "{name}");
    }
}

#[test]
fn a_restored_slot_serves_its_picture_and_no_other() {
    for name in FAMILIES {
        let model = model(name);
        let [one, other] = [1, 2].map(|it| case(&model, &[Text(0, 9), Photo(it), Text(1, 3)]));
        let source = serve(&model, |_| {});
        let (expected, _) = answer(&source, &one);
        let saved = save(&source);
        assert_eq!(saved.tokens.len(), one.prompt.len() + 3, "{name}");

        let target = serve(&model, |_| {});
        restore(&target, &saved);
        assert!(save(&target) == saved, "{name}");
        let (again, cached) = answer(&target, &one);
        assert!(again == expected && cached >= end_of_rows(&one), "{name}: {cached}");
        assert_eq!(counts(&target).0, 0, "{name}");
        let cold = Case { cache_prompt: false, ..other.clone() };
        assert_eq!(answer(&target, &other).0, answer(&source, &cold).0, "{name}");
    }
}

#[test]
fn a_slot_ends_before_a_picture_of_another_tower() {
    let [ours, theirs] = [1, 2].map(|seed| TinyVision::random(seed).temp_gguf(Encoding::F32));
    let with = |projector| {
        let vision = VisionOptions { projector, ..VisionOptions::default() };
        Model::open_with(&ours, &ModelOptions { vision, ..ModelOptions::default() }).unwrap()
    };
    let [model, other] = [&ours, &theirs].map(|files| with(Projector::File(files.projector())));
    let (source, case) =
        (serve(&model, |_| {}), case(&model, &[Text(0, 40), Photo(1), Text(1, 3)]));
    answer(&source, &case);
    let (saved, first_row) = (save(&source), 40 + case.pictures[0].layout.tiles[0].rows.start);

    let target = serve(&other, |_| {});
    restore(&target, &saved);
    let cold = Case { cache_prompt: false, ..case.clone() };
    assert_eq!(answer(&target, &case), (answer(&target, &cold).0, first_row));
    let blind = serve(&with(Projector::None), |_| {});
    restore(&blind, &saved);
    assert_eq!(save(&blind).tokens, case.prompt[..first_row]);
}

#[test]
fn a_slot_that_has_left_the_cache_is_saved_as_far_as_its_embeddings_have_not() {
    let model = model(FAMILIES[1]);
    let first = case(&model, &[Text(0, 9), Photo(1), Text(1, 3)]);
    let [kept, lost] = [1 << 14, 0].map(|rows| {
        let engine =
            serve(&model, |config| (config.kv_tokens, config.cached_embeddings) = (None, rows));
        answer(&engine, &first);
        let mut flood = case(&model, &[Text(2, 325), Photo(2)]).on(&engine);
        flood.slot = Some(1);
        finish(engine.submit(flood, memory()).unwrap());
        save(&engine).tokens.len()
    });
    assert_eq!((kept, lost), (first.prompt.len() + 3, 10));
}

#[test]
fn after_a_shift_an_answer_goes_on_as_a_request_with_the_remaining_pictures() {
    for name in FAMILIES {
        let model = model(name);
        let greedy = |mut case: Case, tokens| {
            case.settings = settings(&json!({"temperature": 0, "ignore_eos": true, "n_probs": 2}));
            Case { max_tokens: Some(count(tokens)), ..case }
        };
        let whole = greedy(case(&model, &[Text(0, 9), Photo(1), Photo(2), Text(1, 5)]), 12);
        let engine = serve(&model, |it| it.context_size = Some(count(whole.prompt.len() + 6)));
        let mut request = whole.on(&engine);
        let Work::Generate(generate) = &mut request.work else { unreachable!() };
        generate.context_shift = Some(ContextShift { keep: Some(9), discard: Some(count(5)) });
        let mut events = engine.submit(request, memory()).unwrap();
        let token = |event| if let Event::Token(token) = event { Some(token) } else { None };
        let tokens: Vec<_> = std::iter::from_fn(|| next(&mut events)).filter_map(token).collect();

        let mut remaining = greedy(case(&model, &[Text(0, 9), Photo(2), Text(1, 5)]), 6);
        remaining.prompt.extend(tokens[..6].iter().map(|token| token.id));
        let (expected, _) = run(&serve(&model, |_| {}), &remaining);
        let found = tokens.into_iter().skip(6).filter_map(|token| token.probabilities);
        assert_eq!(found.collect::<Vec<_>>(), expected.probabilities, "{name}");
    }
}
