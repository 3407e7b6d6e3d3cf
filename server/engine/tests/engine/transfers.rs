//! A long prompt's keys and values leave one engine and enter another, beside a stream.

use std::sync::{Arc, Mutex};

use penstock_backend::{Batch, Device};
use penstock_cpu::CpuOptions;
use penstock_engine::{Engine, Event, Sampler, Work};
use penstock_testkit::{Encoding, TinyModel};
use serde_json::json;

use crate::support::{self, Case, count, finish, memory, next, open, request, run, start};
use crate::watched::Watched;

const PROMPT: usize = 600;

/// Calls `submit` when a stream has arrived, and before its second step.
fn beside_a_stream<T>(
    engine: &Engine,
    batches: &Mutex<Vec<Batch>>,
    submit: impl FnOnce() -> T,
) -> T {
    let mut held = batches.lock().unwrap();
    held.clear();
    let stream = support::submit(
        engine,
        &request(&[30], &json!({"temperature": 0, "ignore_eos": true}), 12),
    );
    let submitted = submit();
    drop(held);
    assert_eq!(finish(stream.unwrap()).0.tokens.len(), 12);
    submitted
}

#[test]
fn a_stream_gets_a_token_in_every_step_that_moves_a_long_prompt() {
    let model = open(&TinyModel::random(1), Encoding::F32);
    let prompt: Vec<u32> = (0..PROMPT as u32).map(|at| 20 + at * at % 41).collect();
    let long = || request(&prompt, &json!({"seed": 1, "n_probs": 2, "ignore_eos": true}), 3);
    for asynchronous in [false, true] {
        let batches = Arc::<Mutex<Vec<Batch>>>::default();
        let [source, target] = [(); 2].map(|()| {
            let cpu = CpuOptions { threads: Some(count(1)), ..CpuOptions::default() };
            let device: Arc<dyn Device> = Arc::new(Watched(cpu, batches.clone()));
            start(&model, |config| {
                (config.device, config.asynchronous) = (Some(device), asynchronous);
            })
        });
        let moving_steps = || {
            let mut batches = batches.lock().unwrap();
            batches.retain(|batch| batch.imports.len() + batch.exports.len() > 0);
            let has_stream = |batch: &Batch| batch.chunks.iter().any(|chunk| chunk.start < 12);
            batches.iter().map(has_stream).collect::<Vec<_>>()
        };
        let (expected, _) = run(&source, &long());

        let frame = Sampler::new(&long().compiled(&source), &prompt, 0).unwrap().frame();
        let export = Case { work: Some(Work::Read { exports: true }), ..long() };
        let mut events =
            beside_a_stream(&source, &batches, || support::submit(&source, &export).unwrap());
        let mut kv = Vec::new();
        while let Some(event) = next(&mut events) {
            if let Event::Exported(piece) = event {
                kv.extend(piece);
            }
        }
        assert_eq!(moving_steps(), [true; 3]);

        let take_over = |engine: &Engine| {
            engine.take_over(long().on(engine), vec![(frame.clone(), kv.clone())], memory())
        };
        let taken = beside_a_stream(&target, &batches, || take_over(&target));
        let (found, finished) = finish(taken.unwrap());
        assert_eq!(moving_steps(), [true; 3]);
        assert_eq!((&found, finished.timings.cached_tokens), (&expected, PROMPT - 1));

        // With no stream, most steps have no rows at all.
        let (alone, _) = finish(take_over(&source).unwrap());
        assert_eq!((alone, moving_steps().len()), (expected, 6));
    }
}
