//! Requests under different adapters share steps, and never a cached block.

use penstock_engine::Isa;
use penstock_model::{Model, ModelOptions};
use penstock_testkit::{Encoding, Shape, TinyModel};
use serde_json::json;

use crate::support::{Case, count, finish, open, request, run, start, submit};

#[test]
fn an_adapted_request_gets_the_same_bits_in_any_company() {
    let tiny = TinyModel::random_with(Shape { context: 160, ..Shape::default() }, 1);
    let adapters = [2, 3].map(|seed| tiny.adapter(seed).gguf().temp());
    let options = ModelOptions {
        adapters: adapters.iter().map(|adapter| adapter.path().to_owned()).collect(),
        ..ModelOptions::default()
    };
    let model = Model::open_with(tiny.temp_gguf(Encoding::Q8_0), &options).unwrap();

    let prompt: Vec<u32> = (20..65).collect();
    let under = |[first, second]: [f32; 2]| {
        let lora = json!([{"id": 0, "scale": first}, {"id": 1, "scale": second}]);
        request(&prompt, &json!({"lora": lora, "n_probs": 3, "seed": 1}), 25)
    };
    let requests = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.5, 0.0], [1.0, -1.0]].map(under);
    let alone = |request: &Case| run(&start(&model, |_| {}), request).0;
    let expected = requests.each_ref().map(alone);
    assert!((1..5).all(|index| !expected[..index].contains(&expected[index])));
    let plain = request(&prompt, &json!({"n_probs": 3, "seed": 1}), 25);
    assert_eq!(run(&start(&open(&tiny, Encoding::Q8_0), |_| {}), &plain).0, expected[0]);

    for (isa, contexts) in Isa::available().zip([1, 8].into_iter().cycle()) {
        let crowded = start(&model, |config| {
            (config.isa, config.threads, config.slots) = (Some(isa), Some(count(2)), count(8));
            (config.batch_tokens, config.kv_tokens) = (count(70), Some(count(contexts * 160)));
        });
        for round in 0..2 {
            let submitted = requests.each_ref().map(|request| submit(&crowded, request).unwrap());
            let found = submitted.map(finish);
            assert!(found.iter().map(|(answer, _)| answer).eq(&expected), "{isa}, round {round}");
            let is_warm = found.iter().all(|(_, end)| end.timings.cached_tokens == 44);
            assert!(contexts == 1 || is_warm == (round == 1), "{isa}, round {round}");
        }
        assert!(crowded.stats().sequence_steps > crowded.stats().steps);
    }
}
