//! A picture gives the bits that it gives alone, and those are transformers' numbers.

use fastrand::Rng;
use penstock_engine::{
    DraftModel, Event, KvType, Pooling, Request, Score, Scoring, Tenancy, TenantId, TowerDevice,
    Work,
};
use penstock_testkit::VisionRecording;
use serde_json::json;

use super::Part::{Photo, Text};
use super::{CONTEXT, FAMILIES, QWEN, add_picture, case, model, serve};
use crate::kinds::ask;
use crate::scores::{read, scored};
use crate::support::{Case, count, finish, lookup, memory, next, run, settings};

#[test]
fn no_batch_chunk_cache_draft_or_thread_count_changes_a_bit() {
    let (mut preemptions, mut ahead, mut drafts) = (0, 0, 0);
    for name in FAMILIES {
        let model = model(name);
        let mut cases = [
            case(&model, &[Text(0, 9), Photo(1), Text(1, 3)]),
            case(&model, &[Text(0, 9), Photo(1), Text(2, 30), Photo(2)]),
            case(&model, &[Photo(2), Photo(1), Text(3, 1)]),
            case(&model, &[Text(4, 100)]),
            case(&model, &[Text(5, 40), Photo(1), Text(1, 3)]),
        ];
        for case in &mut cases {
            case.max_tokens = Some(count(34));
        }
        cases[0].settings = settings(&json!({"temperature": 0, "ignore_eos": true}));
        cases[4].work = Some(Work::Embed(Pooling::Mean));
        let alone = serve(&model, |_| {});
        let expected = cases.each_ref().map(|case| {
            let (answer, finished) = run(&alone, &Case { cache_prompt: false, ..case.clone() });
            (answer, finished.embedding)
        });
        for (seed, batch) in [3, 7, 50, 512].into_iter().enumerate() {
            let engine = serve(&model, |config| {
                (config.batch_tokens, config.asynchronous) = (count(batch), seed % 2 == 0);
                (config.threads, config.kv_tokens) = (Some(count(1 + seed / 3)), None);
                config.cached_embeddings = [1 << 14, 0][seed / 2];
                config.speculation.lookup = (seed == 1).then(|| lookup(1));
                config.speculation.draft_model =
                    (seed == 3).then(|| DraftModel::new(model.clone()));
                config.tower.device = if seed == 1 { TowerDevice::Cpu } else { TowerDevice::Same };
                config.tower.batch_tokens = (seed == 2).then(|| count(3));
            });
            let mut rng = Rng::with_seed(seed as u64);
            let submit = |case: &Case| {
                let tenant = Tenancy::new(TenantId(rng.u64(..3)));
                engine.submit(Request { tenant, ..case.on(&engine) }, memory()).unwrap()
            };
            let all: Vec<_> = cases.iter().map(submit).collect();
            for (mut events, (answer, embedding)) in all.into_iter().zip(&expected) {
                let (mut tokens, mut listed) = (Vec::new(), Vec::new());
                while let Some(event) = next(&mut events) {
                    match event {
                        Event::Token(token) => {
                            tokens.push(token.id);
                            listed.extend(token.probabilities);
                        }
                        Event::Finished(end) => assert_eq!(&end.embedding, embedding),
                        Event::Failed(error) => panic!("{name}: {error}"),
                        _ => {}
                    }
                }
                assert_eq!((&tokens, &listed), (&answer.tokens, &answer.probabilities), "{name}");
            }
            let stats = engine.stats();
            (preemptions, ahead) = (preemptions + stats.preemptions, ahead + stats.steps_ahead);
            drafts += stats.drafts;
        }
    }
    assert!(preemptions > 0 && ahead > 0 && drafts > 0, "{preemptions} {ahead} {drafts}");
}

#[test]
fn scores_are_those_of_transformers_and_a_pictures_rows_are_given() {
    for name in ["idefics3", QWEN, "gemma-4-e2b", "gemma-4-31b"] {
        let (model, recorded) = (model(name), VisionRecording::named(name).prompts.remove(0));
        let (mut case, mut files) = (ask(&[], 0), recorded.files().into_iter());
        for text in recorded.text.split(model.vision().unwrap().spelling()) {
            case.prompt.extend(model.tokenizer().encode(text, false, true));
            files.next().into_iter().for_each(|file| add_picture(&mut case, &model, file));
        }
        case.prompt.push(9);
        let [scores, in_short_steps] = [512, 5].map(|batch| {
            let engine = serve(&model, |config| {
                (config.batch_tokens, config.asynchronous) = (count(batch), batch == 5);
                (config.key_type, config.value_type) = (KvType::F32, KvType::F32);
            });
            read(scored(&engine, &case, Scoring { alternatives: CONTEXT, ..Scoring::default() })).0
        });
        assert!(scores == in_short_steps, "{name}");
        assert!(scores.iter().map(|score| &score.token).eq(&case.prompt[1..]), "{name}");

        let is_given = |score: &&Score| score.top.is_empty() && score.logprob == 0.0;
        let history = case.on(&serve(&model, |_| {})).prompts[0].history().len();
        assert_eq!(scores.iter().filter(is_given).count(), case.prompt.len() - history, "{name}");
        let mut last = scores.last().unwrap().top.clone();
        last.sort_by_key(|&(id, _)| id);
        let distance = recorded.last_logits_distance(last.iter().map(|it| it.1).collect());
        assert!(distance < 0.0005, "{name}: {distance}");
    }
}

#[test]
fn penalties_see_a_pictures_marks_and_not_its_rows() {
    let model = model(QWEN);
    let (engine, mut case) = (serve(&model, |_| {}), case(&model, &[Text(0, 3), Photo(1)]));
    let tokens = case.pictures[0].layout.tokens.clone();
    let mut draws = |token: u32| {
        case.max_tokens = Some(count(1));
        case.settings = settings(&json!({
            "temperature": 0, "logit_bias": [[token, 50]], "presence_penalty": 100,
        }));
        finish(engine.submit(case.on(&engine), memory()).unwrap()).0.tokens == [token]
    };
    assert_eq!([draws(tokens[0]), draws(tokens[1])], [false, true]);
}
