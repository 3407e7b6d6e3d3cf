//! A sampler draws the same tokens from the device's top or draw as from all logits.

use std::fmt;
use std::sync::{Arc, Mutex};

use penstock_backend::{
    Backend, BackendInfo, Batch, Demand, Device, Error, Graph, KvCapacity, Outputs, StepLimits,
    Want,
};
use penstock_engine::{Engine, PromptLookup};
use penstock_model::Model;
use penstock_testkit::{Encoding, Shape, TinyModel};
use serde_json::json;

use crate::Subject;
use crate::serving::{generate, start, submit, tokens};

/// Shows each step to a function, on its way to the device or back end within.
struct Watched<T>(T, Arc<dyn Fn(&mut Batch) + Send + Sync>);

impl<T> fmt::Debug for Watched<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Watched")
    }
}

fn watched(
    subject: &Subject,
    watch: impl Fn(&mut Batch) + Send + Sync + 'static,
) -> Arc<dyn Device> {
    Arc::new(Watched(subject.device.clone(), Arc::new(watch)))
}

impl Device for Watched<Arc<dyn Device>> {
    fn load(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        limits: StepLimits,
    ) -> Result<Box<dyn Backend>, Error> {
        Ok(Box::new(Watched(self.0.load(graph, kv, limits)?, self.1.clone())))
    }

    fn demands(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        limits: StepLimits,
    ) -> Result<Vec<Demand>, Error> {
        self.0.demands(graph, kv, limits)
    }
}

impl Backend for Watched<Box<dyn Backend>> {
    fn info(&self) -> &BackendInfo {
        self.0.info()
    }

    fn submit(&mut self, mut batch: Batch) -> Result<(), Error> {
        self.1(&mut batch);
        self.0.submit(batch)
    }

    fn wait(&mut self, outputs: &mut Outputs) -> Result<(), Error> {
        self.0.wait(outputs)
    }
}

fn model() -> Model {
    let shape = Shape { layers: 1, width: 64, hidden_width: 32, heads: 2, ..Shape::default() };
    Model::open(TinyModel::random_with(shape, 1).temp_gguf(Encoding::Q8_0)).unwrap()
}

pub fn a_top_from_the_device_gives_the_tokens_that_all_logits_give(subject: &Subject) {
    const TOKENS: usize = 12;
    let wanted = Arc::<Mutex<Option<Want>>>::default();
    let noted = wanted.clone();
    let device = watched(subject, move |batch| *noted.lock().unwrap() = batch.wants().last());
    let engine = start(&device, &model(), |config| config.asynchronous = true);
    let (prompt, draws) = ([20, 21, 22], engine.info().backend.draws);
    let best = generate(&engine, &prompt, &json!({"temperature": 0}), 1)[0];
    let late_penalty = ["top_k", "penalties", "temperature"];
    let top = |count: usize| Want::Top(count.try_into().unwrap());
    let [draw, guess] = [false, true].map(|with_logits| Want::Draw { with_logits });
    // What it wants of a device that cannot draw, and of one that can.
    for (mut fields, wants) in [
        (json!({"temperature": 0}), [top(1); 2]),
        (json!({"temperature": 2, "top_k": 40}), [top(40), draw]),
        (json!({"temperature": 0.7, "top_p": 0.8}), [top(40), draw]),
        (json!({"top_k": 1, "logit_bias": [[best, false]]}), [top(2), draw]),
        (json!({"top_k": 1, "xtc_probability": 0.5}), [top(2); 2]),
        (json!({"top_k": 9, "typical_p": 0.9, "dynatemp_range": 0.5}), [top(9); 2]),
        (json!({"top_k": 5, "repeat_penalty": 3, "samplers": late_penalty}), [top(5), draw]),
        (json!({"top_k": 5, "repeat_penalty": 3}), [Want::Logits, draw]),
        (json!({"top_k": 20, "presence_penalty": 1.5, "ignore_eos": true}), [Want::Logits, draw]),
        (json!({"top_k": 5, "logit_bias": [[30, 9]]}), [Want::Logits, draw]),
        (json!({"samplers": ["temperature", "top_k"]}), [Want::Logits, guess]),
        (json!({"grammar": "root ::= [^ae]*"}), [Want::Logits, guess]),
        (json!({"top_k": 0}), [Want::Logits; 2]),
    ] {
        fields["seed"] = 7.into();
        let (expected, before) = (wants[usize::from(draws)], engine.stats().steps_ahead);
        let tokens = generate(&engine, &prompt, &fields, TOKENS);
        assert_eq!(*wanted.lock().unwrap(), Some(expected), "{fields}");
        let ahead = (engine.stats().steps_ahead - before) as usize;
        let all = tokens.len().min(TOKENS - 1);
        let allowed = match expected {
            _ if expected == guess => 1..=all,
            _ if expected == draw || expected == top(1) => all..=all,
            _ => 0..=0,
        };
        assert!(allowed.contains(&ahead), "{ahead} steps went ahead under {fields}");
        // Probabilities take every logit.
        fields["n_probs"] = 1.into();
        assert_eq!(generate(&engine, &prompt, &fields, TOKENS), tokens, "{fields}");
        let wanted = wanted.lock().unwrap().unwrap();
        assert!([Want::Logits, guess].contains(&wanted), "{fields}");
    }
    assert_eq!(engine.stats().draw_mismatches, 0);
}

/// More streams than slots, with too few blocks for those that run, and prompts of several chunks.
pub fn a_crowd_goes_ahead_and_gets_the_hosts_tokens_even_from_a_device_that_errs(
    subject: &Subject,
) {
    let requests = [
        json!({"temperature": 1.5}),
        json!({"temperature": 0}),
        json!({"top_k": 20, "presence_penalty": 1.5, "ignore_eos": true}),
        json!({"grammar": "root ::= [^ae]*"}),
        json!({"repeat_penalty": 1.1, "repeat_last_n": 3, "stop": ["o"]}),
        json!({"top_p": 0.8, "frequency_penalty": -0.5}),
    ];
    let begin = |engine: &Engine, index: usize, n_probs: usize| {
        let mut fields = requests[index].clone();
        (fields["seed"], fields["n_probs"]) = (index.into(), n_probs.into());
        submit(engine, &(20..42 + index as u32).collect::<Vec<_>>(), &fields, 16)
    };
    let run = |engine: &Engine| {
        let generations: Vec<_> =
            (0..requests.len()).map(|index| begin(engine, index, 0)).collect();
        generations.into_iter().map(tokens).collect::<Vec<_>>()
    };
    let model = model();
    let crowded = |device: &Arc<dyn Device>| {
        start(device, &model, |config| {
            (config.context_size, config.kv_tokens) = (64.try_into().ok(), 160.try_into().ok());
            (config.slots, config.batch_tokens) = (3.try_into().unwrap(), 16.try_into().unwrap());
            config.asynchronous = true;
        })
    };
    // With a drafter no step goes ahead, and with probabilities the host draws from all logits.
    let alone = start(&subject.device, &model, |config| {
        config.speculation.lookup = Some(PromptLookup::default());
    });
    let expected: Vec<_> =
        (0..requests.len()).map(|index| tokens(begin(&alone, index, 1))).collect();
    assert_eq!(alone.stats().steps_ahead, 0);

    let engine = crowded(&subject.device);
    let (found, stats) = (run(&engine), engine.stats());
    assert!(
        found == expected || !engine.info().backend.batch_invariant,
        "{found:?}, not {expected:?}"
    );
    assert!(stats.steps_ahead > 0 && stats.draw_mismatches == 0, "{stats:?}");
    if engine.info().backend.draws {
        let erring = watched(subject, |batch| {
            let draws = batch.chunks.iter_mut().filter(|chunk| chunk.start % 4 == 0);
            draws.filter_map(|chunk| chunk.draw.as_mut()).for_each(|draw| draw.uniform = 0.5);
        });
        let engine = crowded(&erring);
        assert_eq!(run(&engine), expected);
        assert!(engine.stats().draw_mismatches > 0);
    }
}
