//! A picture is encoded once for those who may share it, and never answers for another.

use penstock_engine::{CacheSalt, Event, Request, Tenancy, TenantId};

use super::Part::{Photo, Text};
use super::{FAMILIES, QWEN, case, counts, end_of_rows, model, serve};
use crate::kinds::answer;
use crate::support::{Case, count, finish, memory, next, submit};

#[test]
fn a_second_question_goes_on_from_the_end_of_the_picture() {
    for name in FAMILIES {
        let model = model(name);
        let question = |seed| case(&model, &[Text(0, 9), Photo(1), Text(seed, 70)]);
        let engine = serve(&model, |config| config.checkpoints.distance = Some(512));
        answer(&engine, &question(1));
        let (found, cached) = answer(&engine, &question(2));
        assert!(cached >= end_of_rows(&question(2)), "{name}: {cached}");
        assert_eq!(counts(&engine), (1, 1), "{name}");
        assert_eq!(found, answer(&serve(&model, |_| {}), &question(2)).0, "{name}");
    }
}

#[test]
fn equal_tokens_share_no_row_unless_they_are_of_one_picture() {
    for name in FAMILIES {
        let model = model(name);
        let [one, other] = [1, 2].map(|it| case(&model, &[Text(0, 9), Photo(it), Text(1, 3)]));
        let typed = Case { pictures: [].into(), ..one.clone() };
        assert_eq!(one.prompt, other.prompt);
        let first_row = 9 + one.pictures[0].layout.tiles[0].rows.start;
        let (engine, mut answers) = (serve(&model, |_| {}), Vec::new());
        for case in [one, other, typed] {
            let (found, cached) = answer(&engine, &case);
            assert!(cached <= first_row && !answers.contains(&found), "{name}");
            assert_eq!(found, answer(&serve(&model, |_| {}), &case).0, "{name}");
            answers.push(found);
        }
    }
}

#[test]
fn a_picture_is_encoded_once_wherever_and_however_often_it_comes() {
    for name in FAMILIES {
        let model = model(name);
        let engine = serve(&model, |_| {});
        let twice = |seed| case(&model, &[Text(seed, 5), Photo(1), Text(1, 2), Photo(1)]);
        let all: Vec<_> = (0..3).map(|seed| submit(&engine, &twice(seed)).unwrap()).collect();
        for events in all {
            finish(events);
        }
        assert_eq!(counts(&engine), (1, 5), "{name}");
    }
}

#[test]
fn choices_wait_for_the_first_and_take_the_pictures_rows_from_it() {
    let model = model("idefics3");
    let (engine, case) =
        (serve(&model, |_| {}), case(&model, &[Text(0, 5), Photo(1), Text(1, 40)]));
    let request = Request { choices: count(3), ..case.on(&engine) };
    let mut events = engine.submit(request, memory()).unwrap();
    let cached = std::iter::from_fn(|| next(&mut events)).filter_map(|event| match event {
        Event::Started { cached_tokens, .. } => Some(cached_tokens >= end_of_rows(&case)),
        _ => None,
    });
    assert_eq!(cached.collect::<Vec<_>>(), [false, true, true]);
    assert_eq!(counts(&engine).0, 1);
}

#[test]
fn embeddings_are_scoped_and_erased_as_prefixes_are() {
    let model = model(QWEN);
    let engine = serve(&model, |_| {});
    let mut seeds = 0..;
    let mut encodes = |change: &dyn Fn(&mut Request)| {
        let parts = [Text(seeds.next().unwrap(), 5), Photo(1), Photo(1)];
        let (mut request, before) = (case(&model, &parts).on(&engine), counts(&engine).0);
        change(&mut request);
        finish(engine.submit(request, memory()).unwrap());
        counts(&engine).0 - before
    };
    let of_another = |request: &mut Request| request.tenant = Tenancy::new(TenantId(1));
    assert_eq!([encodes(&|_| {}), encodes(&|_| {})], [1, 0]);
    assert_eq!([encodes(&of_another), encodes(&of_another)], [1, 0]);
    assert_eq!(encodes(&|request| request.cache_salt = Some(CacheSalt([1; 32]))), 1);
    assert_eq!(encodes(&|request| request.cache_prompt = false), 1);
    pollster::block_on(engine.erase_slot(0, TenantId(0))).unwrap();
    assert_eq!([encodes(&|_| {}), encodes(&of_another)], [1, 0]);
}
