//! An embedding is the same bits, however it is served.

use fastrand::Rng;
use penstock_engine::{Pooling, Work};
use penstock_model::Model;
use penstock_testkit::{Encoding, Shape, TinyModel};
use serde_json::json;

use crate::support::{Case, count, finish, lookup, open, recorded, request, run, start, submit};

#[test]
fn chunks_company_the_cache_and_preemption_change_no_embedding() {
    let tiny = TinyModel::random_with(Shape { context: 160, ..Shape::default() }, 1);
    for model in [open(&tiny, Encoding::Q8_0), recorded("qwen-3.5"), recorded("gemma-4-e2b")] {
        no_embedding_changes(&model);
    }
}

fn no_embedding_changes(model: &Model) {
    let mut rng = Rng::with_seed(1);
    let text: Vec<u32> = (0..100).map(|_| rng.u32(10..90)).collect();
    // Streams that grow, each followed by an embedding that has to make way for it.
    let pair = |pooling| {
        let mut embedding = request(&text[..rng.usize(97..=100)], &json!({}), 0);
        embedding.work = Some(Work::Embed(pooling));
        [request(&text[..rng.usize(20..30)], &json!({"temperature": 0}), 60), embedding]
    };
    let poolings = [Pooling::Mean, Pooling::None, Pooling::Cls, Pooling::Last];
    let requests: Vec<Case> = poolings.map(pair).concat();

    let alone = |request: &Case| {
        let (answer, finished) =
            run(&start(model, |config| config.context_size = Some(count(160))), request);
        assert_eq!(finished.embedding.is_empty(), request.work.is_none());
        (answer, finished.embedding)
    };
    let expected: Vec<_> = requests.iter().map(alone).collect();
    let mut preemptions = 0;
    for batch_tokens in [3, 512] {
        let crowded = start(model, |config| {
            config.context_size = Some(count(160));
            config.batch_tokens = count(batch_tokens);
            config.asynchronous = true;
            config.speculation.lookup = (batch_tokens > 3).then(|| lookup(1));
        });
        let submitted: Vec<_> = requests.iter().map(|it| submit(&crowded, it).unwrap()).collect();
        let found = submitted.into_iter().map(finish).map(|(answer, end)| (answer, end.embedding));
        assert!(found.collect::<Vec<_>>() == expected, "{batch_tokens} tokens a step");
        preemptions += crowded.stats().preemptions;
    }
    assert!(preemptions > 0);
}
