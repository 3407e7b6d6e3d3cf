//! Conversations through the engine, on models that keep more than keys and values.

use penstock_engine::{Engine, PromptLookup};
use penstock_model::Model;
use penstock_testkit::{Encoding, Recording};
use serde_json::json;

use crate::Subject;
use crate::serving::{start, submit, tokens};

const ANSWER: usize = 5;

/// Steps go ahead with the device's draws, and a second turn starts from what the first left.
/// A prompt must pass a window and a block for the window pool to take a block back.
pub fn a_conversation_gets_the_same_tokens_alone_and_in_company(
    subject: &Subject,
    recording: &str,
    longest_prompt: usize,
) {
    let recording = Recording::named(recording);
    let model = Model::open(recording.gguf(Encoding::F32).temp()).unwrap();
    let begin = |engine: &Engine, prompt: &Vec<u32>, n_probs: usize| {
        let fields = json!({"seed": prompt.len(), "ignore_eos": true, "n_probs": n_probs});
        submit(engine, prompt, &fields, ANSWER)
    };
    let load = |lookup: Option<PromptLookup>, batch_tokens: usize| {
        start(&subject.device, &model, |config| {
            (config.speculation.lookup, config.asynchronous) = (lookup, true);
            config.slots = 3.try_into().unwrap();
            config.batch_tokens = batch_tokens.try_into().unwrap();
        })
    };
    let text = |first: usize, count| recording.tokens.iter().cycle().skip(first).take(count);
    let mut prompts: Vec<Vec<u32>> =
        [text(0, longest_prompt), text(1, 3)].map(|it| it.copied().collect()).into();

    let crowded = load(None, 24);
    let in_company = |prompts: &[Vec<u32>]| {
        let generations: Vec<_> = prompts.iter().map(|it| begin(&crowded, it, 0)).collect();
        generations.into_iter().map(tokens).collect::<Vec<_>>()
    };
    let mut found = in_company(&prompts);
    prompts.push([&prompts[0][..], &found[0], &prompts[1]].concat());
    found.extend(in_company(&prompts[2..]));
    let stats = crowded.stats();
    assert!(stats.steps_ahead > 0 && stats.draw_mismatches == 0, "{stats:?}");
    assert!(stats.cached_tokens >= longest_prompt as u64, "{stats:?}");

    // With a drafter no step goes ahead, and with probabilities the host draws. The second turn comes
    // first, so nothing is there to reuse.
    let alone = load(Some(PromptLookup::default()), 128);
    for (prompt, found) in prompts.iter().zip(found).rev() {
        assert_eq!(found, tokens(begin(&alone, prompt, 1)), "after {} tokens", prompt.len());
    }
}
