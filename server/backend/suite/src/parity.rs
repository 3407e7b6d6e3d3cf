//! A sampler draws the same tokens from the device's top as from all logits.

use std::sync::{Arc, Mutex};

use penstock_backend::{
    Backend, BackendInfo, Batch, Demand, Device, Error, Graph, KvCapacity, Outputs, StepLimits,
    Want,
};
use penstock_model::Model;
use penstock_testkit::{Encoding, Shape, TinyModel};
use serde_json::json;

use crate::Subject;
use crate::serving::{generate, start};

/// Notes what the newest row wanted of the device or back end within.
#[derive(Debug)]
struct Watched<T>(T, Arc<Mutex<Option<Want>>>);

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

    fn submit(&mut self, batch: Batch) -> Result<(), Error> {
        *self.1.lock().unwrap() = batch.wants().last();
        self.0.submit(batch)
    }

    fn wait(&mut self, outputs: &mut Outputs) -> Result<(), Error> {
        self.0.wait(outputs)
    }
}

pub fn a_top_from_the_device_gives_the_tokens_that_all_logits_give(subject: &Subject) {
    let shape = Shape { layers: 1, width: 64, hidden_width: 32, heads: 2, ..Shape::default() };
    let model = Model::open(TinyModel::random_with(shape, 1).temp_gguf(Encoding::Q8_0)).unwrap();
    let wanted = Arc::<Mutex<_>>::default();
    let device: Arc<dyn Device> = Arc::new(Watched(subject.device.clone(), wanted.clone()));
    let engine = start(&device, &model, |config| config.asynchronous = true);
    let prompt = [20, 21, 22];
    let best = generate(&engine, &prompt, &json!({"temperature": 0}), 1)[0];
    let late_penalty = ["top_k", "penalties", "temperature"];
    for (mut fields, top) in [
        (json!({"temperature": 0}), Some(1)),
        (json!({"temperature": 2, "top_k": 40}), Some(40)),
        (json!({"top_k": 1, "logit_bias": [[best, false]]}), Some(2)),
        (json!({"top_k": 1, "xtc_probability": 0.5}), Some(2)),
        (json!({"top_k": 9, "typical_p": 0.9, "dynatemp_range": 0.5}), Some(9)),
        (json!({"top_k": 5, "repeat_penalty": 3, "samplers": late_penalty}), Some(5)),
        (json!({"top_k": 5, "repeat_penalty": 3}), None),
        (json!({"top_k": 5, "logit_bias": [[30, 9]]}), None),
        (json!({"top_k": 0}), None),
    ] {
        fields["seed"] = 7.into();
        let tokens = generate(&engine, &prompt, &fields, 12);
        let expected =
            top.map_or(Want::Logits, |count: usize| Want::Top(count.try_into().unwrap()));
        assert_eq!(*wanted.lock().unwrap(), Some(expected), "{fields}");
        // Probabilities take every logit.
        fields["n_probs"] = 1.into();
        assert_eq!(generate(&engine, &prompt, &fields, 12), tokens, "{fields}");
        assert_eq!(*wanted.lock().unwrap(), Some(Want::Logits), "{fields}");
    }
}
