//! Token t is in the history before token t + 1 is drawn, in every kind of loop.

use penstock_backend::KvType;
use penstock_engine::{DraftModel, Engine, PromptLookup};
use penstock_model::Model;
use penstock_testkit::{Encoding, Recording, TinyModel};
use serde_json::{Value, json};

use crate::Subject;
use crate::fixtures::batch;
use crate::sequences::Sequence;
use crate::serving::{generate, new_sampler, settings, start};

const TOKENS: usize = 30;

/// A plain loop over a `forward` pass. Each draw has a new sampler, which is handed the
/// whole text but for its `late` newest tokens. So no state of the engine or a sampler is involved.
fn sequential(
    mut forward: impl FnMut(u32) -> Vec<f32>,
    engine: &Engine,
    prompt: &[u32],
    fields: &Value,
    late: usize,
) -> Vec<u32> {
    let mut logits = prompt.iter().map(|&token| forward(token)).collect::<Vec<_>>().pop().unwrap();
    let mut text = prompt.to_vec();
    for drawn in 0..TOKENS {
        let history = &text[..(text.len() - late).max(prompt.len())];
        // Forced draws of the last few bring it to its next random number.
        let (given, forced) = history.split_at(history.len() - drawn);
        let mut sampler = new_sampler(&settings(fields), engine.vocabulary(), given);
        for &token in forced {
            let mut only = vec![f32::NEG_INFINITY; logits.len()];
            only[token as usize] = 0.0;
            sampler.sample(&only).unwrap();
        }
        let token = sampler.sample(&logits).unwrap().token;
        text.push(token);
        logits = forward(token);
    }
    text.split_off(prompt.len())
}

fn engines(subject: &Subject, model: &Model) -> [(&'static str, Engine); 4] {
    let draft = DraftModel::new(model.clone());
    let (device, mut lookup) = (&subject.device, PromptLookup::default());
    lookup.match_tokens = std::num::NonZeroUsize::MIN;
    [
        ("plain", start(device, model, |_| {})),
        ("asynchronous", start(device, model, |config| config.asynchronous = true)),
        ("lookup", start(device, model, |config| config.speculation.lookup = Some(lookup))),
        (
            "draft model",
            start(device, model, |config| config.speculation.draft_model = Some(draft)),
        ),
    ]
}

/// The plain loop runs the back end one token at a time, with its state in place.
pub fn so_does_every_loop_over_recurrent_latent_and_windowed_layers(subject: &Subject) {
    for family in Recording::OF_EACH_KIND {
        let recording = Recording::named(family);
        let model = Model::open(recording.gguf(Encoding::F32).temp()).unwrap();
        let (engines, prompt) = (engines(subject, &model), &recording.tokens[..60]);
        let plain = |fields: &Value, late| {
            let mut loaded = subject.load(&model.graph_for(256), KvType::F16);
            let mut sequence = Sequence::new(loaded.backend.info(), 0, 1);
            let forward = |token| loaded.run(batch([sequence.next(&[token])])).remove(0);
            sequential(forward, &engines[0].1, prompt, fields, late)
        };
        // A random model repeats itself only if it is pushed to.
        let pushed = json!([[prompt[7], 30], [prompt[8], 29]]);
        for (fields, reads_history) in [
            (json!({"temperature": 0}), false),
            (json!({"seed": 1, "logit_bias": pushed, "frequency_penalty": 2}), true),
        ] {
            let mut expected = plain(&fields, 0);
            assert!(!reads_history || plain(&fields, 1) != expected, "{family}");
            let end = expected.iter().position(|&token| engines[0].1.vocabulary().is_end(token));
            expected.truncate(end.map_or(TOKENS, |at| at + 1));
            for (name, engine) in &engines {
                let found = generate(engine, prompt, &fields, TOKENS);
                assert_eq!(found, expected, "{family}, {name} under {fields}");
            }
        }
        assert!(engines[1].1.stats().steps_ahead > 0, "{family}");
        for (name, engine) in &engines[2..] {
            let stats = engine.stats();
            assert!(
                (1..stats.drafted_tokens).contains(&stats.accepted_draft_tokens),
                "{family}, {name}"
            );
        }
    }
}

pub fn every_loop_draws_against_the_whole_history(subject: &Subject) {
    let tiny = TinyModel::induction();
    let model = Model::open(tiny.temp_gguf(Encoding::F32)).unwrap();
    let prompt = model.tokenizer().encode("1 2,3;4.1", false, false);
    let engines = engines(subject, &model);
    let reference = || {
        let mut forward = tiny.reference();
        move |token| forward(token).iter().map(|&logit| logit as f32).collect()
    };
    let draws = engines[1].1.info().backend.draws;
    for (fields, reads_history) in [
        (json!({"temperature": 0}), false),
        (json!({"temperature": 0, "repeat_penalty": 1.5, "repeat_last_n": 0}), false),
        (json!({"temperature": 0, "repeat_penalty": 1.5, "repeat_last_n": 9}), true),
        (json!({"temperature": 0, "repeat_penalty": 1.5, "repeat_last_n": 100_000}), true),
        (json!({"temperature": 0, "frequency_penalty": 1.5, "presence_penalty": 1}), true),
        (json!({"temperature": 0, "dry_multiplier": 3}), true),
        (json!({"seed": 1, "temperature": 4}), false),
        (json!({"seed": 1, "temperature": 4, "top_k": 20, "presence_penalty": 9}), true),
    ] {
        let expected = sequential(reference(), &engines[0].1, &prompt, &fields, 0);
        let late = sequential(reference(), &engines[0].1, &prompt, &fields, 1);
        assert_eq!(late != expected, reads_history, "a late token must show under {fields}");

        let ahead_before = engines[1].1.stats().steps_ahead;
        for (name, engine) in &engines {
            assert_eq!(
                generate(engine, &prompt, &fields, TOKENS),
                expected,
                "{name} under {fields}"
            );
        }
        let went_ahead = engines[1].1.stats().steps_ahead > ahead_before;
        let takes_best = !reads_history && fields["temperature"] == 0;
        let is_drawn = draws && fields["dry_multiplier"].is_null();
        assert_eq!(
            went_ahead,
            takes_best || is_drawn,
            "only the device's tokens go ahead: {fields}"
        );
    }
    assert!(engines.iter().all(|(_, engine)| engine.stats().draw_mismatches == 0));
    for (name, engine) in &engines[2..] {
        assert!(engine.stats().accepted_draft_tokens > 0, "{name} never guessed right");
    }
}
