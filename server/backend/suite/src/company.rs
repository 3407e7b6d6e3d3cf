//! What else is in a step changes nothing: not a bit, on a device that is batch-invariant.

use fastrand::Rng;
use penstock_backend::graph::Function;
use penstock_backend::{
    Activation, AdapterScales, DType, GraphBuilder, KvCapacity, KvType, LowRank, Tensor,
};

use crate::fixtures::{
    BLOCKS, DTYPES, VOCABULARY, batch, capacity, chunk, decoder, floats, random, tokens,
    variant_decoder,
};
use crate::hybrid::hybrid_decoder;
use crate::sequences::in_random_company;
use crate::subject::assert_near;
use crate::{Subject, twin};

pub fn a_row_gets_the_same_logits_in_any_company(subject: &Subject) {
    let sequences = [tokens(1, 140), tokens(2, 40), tokens(3, 9)];
    // Where company can tip a rounding to the KV type, it can tip the choice of an expert too.
    let is_invariant = subject.load(&decoder(&DTYPES), KvType::F16).backend.info().batch_invariant;
    let coarsest = subject.kv_types[subject.kv_types.len() - 1];
    let kv_types = [KvType::F16, if is_invariant { coarsest } else { KvType::F32 }];
    for (graph, kv_type) in [decoder(&DTYPES), variant_decoder(&DTYPES)].iter().zip(kv_types) {
        let (mut model, mut rng) = (subject.load(graph, kv_type), Rng::with_seed(1));
        // This also fills the cache: what a block's last owner left must not matter.
        let expected = sequences.each_ref().map(|tokens| model.in_one_chunk(tokens));
        let mut blocks: Vec<u32> = (0..BLOCKS).collect();
        rng.shuffle(&mut blocks[..15]);

        let mut done = [0; 3];
        while done.iter().zip(&sequences).any(|(&done, tokens)| done < tokens.len()) {
            let (mut chunks, mut wanted) = (Vec::new(), Vec::new());
            for (i, tokens) in sequences.iter().enumerate() {
                let end =
                    tokens.len().min(done[i] + rng.choice([0, 1, 1, 1, 2, 5, 19, 60]).unwrap());
                chunks.push(chunk(done[i], &tokens[done[i]..end], &blocks[5 * i..][..5]));
                wanted.extend_from_slice(&expected[i][done[i]..end]);
                done[i] = end;
            }
            let found = model.run(batch(chunks));
            model.assert_same(&found, &wanted, &format!("{kv_type}, up to {done:?}"));
        }
    }
}

pub fn a_hybrid_gets_the_same_logits_in_any_company(subject: &Subject) {
    let (graph, sequences) =
        (hybrid_decoder(&DTYPES), [tokens(1, 70), tokens(2, 20), tokens(3, 5)]);
    let mut alone = subject.load(&graph, KvType::F16);
    let expected = sequences.each_ref().map(|tokens| alone.in_one_chunk(tokens));
    let kv = KvCapacity { window_blocks: 16, ..capacity(&graph, KvType::F16) };
    let mut model = subject.load_with(&graph, kv);
    let info = model.backend.info().clone();
    let found = in_random_company(&info, &sequences, |batch| model.run(batch));
    model.assert_same(&found.concat(), &expected.concat(), "hybrid");
}

/// A control vector follows all of its layer, adapters included, and an adapter of the output
/// matrix comes before the scale and the cap.
pub fn adapters_and_control_vectors_keep_their_places_before_a_cap(subject: &Subject) {
    const WIDTH: usize = 24;
    let mut rng = Rng::with_seed(3);
    let mut weight = |rows, columns| random(&mut rng, DType::F32, [rows, columns]);
    let [table, head] = [(); 2].map(|()| weight(VOCABULARY, WIDTH));
    let [base, down, up, head_up] =
        [[WIDTH; 2], [3, WIDTH], [WIDTH, 3], [VOCABULARY, 3]].map(|it| weight(it[0], it[1]));
    let directions = [(); 2].map(|()| weight(1, WIDTH));
    let graph_with = |is_spelled_out: bool| {
        let mut graph = GraphBuilder::default();
        let change = |graph: &mut GraphBuilder, input, up: &Tensor, onto| {
            if is_spelled_out {
                let [narrow] = graph.project(input, [down.clone()]).unwrap();
                graph.project_onto(onto, narrow, up.clone()).unwrap();
            }
        };
        let stream = graph.embed(table.clone());
        for direction in &directions {
            let [hidden] = graph.project(stream, [base.clone()]).unwrap();
            change(&mut graph, stream, &up, hidden);
            graph.apply(hidden, Function::ReluSquared).unwrap();
            graph.scale(stream, 3.0).unwrap();
            graph.project_onto(stream, hidden, base.clone()).unwrap();
            change(&mut graph, hidden, &up, stream);
            if is_spelled_out {
                graph.add_bias(stream, direction.clone()).unwrap();
            }
            graph.end_layer();
        }
        let kept = graph.keep_output_rows(stream).unwrap();
        let [logits] = graph.project(kept, [head.clone()]).unwrap();
        change(&mut graph, kept, &head_up, logits);
        graph.scale(logits, 1.5).unwrap();
        graph.apply(logits, Function::SoftCap(2.0)).unwrap();
        graph.finish(logits).unwrap()
    };
    let change =
        |up: &Tensor| LowRank { adapter: 0, down: down.clone(), up: up.clone(), scale: 1.0 };
    let adapted = graph_with(false).adapted(|_| vec![change(&up)]).unwrap();
    let adapted = adapted.with_adapted_output(change(&head_up)).unwrap();
    let steered = adapted.steered(|layer| directions.get(layer).cloned()).unwrap();

    let tokens = tokens(1, 5);
    let mut asking = chunk(0, &tokens, &[0]);
    asking.adapters = AdapterScales::new(&[1.0]);
    let found = subject.load(&steered, KvType::F16).run(batch([asking]));
    let expected = twin::logits(&graph_with(true), KvType::F16, &tokens);
    assert_near(&found, &expected, subject.tolerance.float, "adapted and steered");
}

pub fn adapters_change_only_the_rows_that_take_them(subject: &Subject) {
    const WIDTH: usize = 24;
    let mut rng = Rng::with_seed(1);
    let mut weight = |rows, columns| random(&mut rng, DType::F32, [rows, columns]);
    let [table, head] = [(); 2].map(|()| weight(VOCABULARY, WIDTH));
    let [base, up, down] =
        [[WIDTH; 2], [WIDTH, 3], [3, WIDTH]].map(|[rows, columns]| weight(rows, columns));
    let graph_with = |matrix: &Tensor| {
        let mut graph = GraphBuilder::default();
        let stream = graph.embed(table.clone());
        let hidden = graph.gated(stream, Activation::Silu, matrix.clone(), matrix.clone()).unwrap();
        graph.project_onto(stream, hidden, matrix.clone()).unwrap();
        let kept = graph.keep_output_rows(stream).unwrap();
        let [logits] = graph.project(kept, [head.clone()]).unwrap();
        graph.finish(logits).unwrap()
    };
    let merged = |scale: f32| {
        let (base, up, down) = (base.to_f32(), up.to_f32(), down.to_f32());
        let change = |at: usize| {
            (0..3).map(|k| up[at / WIDTH * 3 + k] * down[k * WIDTH + at % WIDTH]).sum::<f32>()
        };
        let sums: Vec<f32> = (0..base.len()).map(|at| base[at] + scale * change(at)).collect();
        graph_with(&floats([WIDTH; 2], &sums))
    };
    let change = LowRank { adapter: 1, down: down.clone(), up: up.clone(), scale: 4.0 };
    let adapted = graph_with(&base).adapted(|_| vec![change.clone()]).unwrap();
    let mut model = subject.load(&adapted, KvType::F16);

    for length in [1, 20] {
        let (tokens, scales) = (tokens(1, length), [1.0, 0.0, -0.5]);
        let chunks = scales.map(|scale| {
            let mut chunk = chunk(0, &tokens, &[0]);
            chunk.adapters = AdapterScales::new(&[1.0, scale]);
            chunk
        });
        let found = model.run(batch(chunks));
        let expected = scales.map(|scale| twin::logits(&merged(4.0 * scale), KvType::F16, &tokens));
        assert_near(&found, &expected.concat(), subject.tolerance.float.max(1e-5), "adapted");
        let plain = subject.load(&graph_with(&base), KvType::F16).in_one_chunk(&tokens);
        model.assert_same(&found[length..2 * length], &plain, "beside adapted rows");
    }
}

pub fn adapters_reach_the_embedding_and_the_output_matrix(subject: &Subject) {
    const WIDTH: usize = 24;
    const RANK: usize = 3;
    let mut rng = Rng::with_seed(2);
    let shapes = [[VOCABULARY, WIDTH], [VOCABULARY, RANK], [WIDTH, RANK], [RANK, WIDTH]];
    let [table, by_token, widening, narrowing] = shapes.map(|it| random(&mut rng, DType::F32, it));
    let graph_with = |table: &Tensor, output: &Tensor| {
        let mut graph = GraphBuilder::default();
        let stream = graph.embed(table.clone());
        let kept = graph.keep_output_rows(stream).unwrap();
        let [logits] = graph.project(kept, [output.clone()]).unwrap();
        graph.finish(logits).unwrap()
    };
    // The two are tied, and each takes a change of its own.
    let merged = |scale: f32| {
        let [table, by_token, widening, narrowing] =
            [&table, &by_token, &widening, &narrowing].map(Tensor::to_f32);
        let plus = |factor: &dyn Fn(usize, usize) -> f32| {
            let change = |at: usize| {
                (0..RANK)
                    .map(|k| by_token[at / WIDTH * RANK + k] * factor(k, at % WIDTH))
                    .sum::<f32>()
            };
            let sums: Vec<f32> =
                (0..table.len()).map(|at| table[at] + scale * change(at)).collect();
            floats([VOCABULARY, WIDTH], &sums)
        };
        graph_with(
            &plus(&|k, at| widening[at * RANK + k]),
            &plus(&|k, at| narrowing[k * WIDTH + at]),
        )
    };
    let change = |down: &Tensor, up: &Tensor| LowRank {
        adapter: 0,
        down: down.clone(),
        up: up.clone(),
        scale: 2.0,
    };
    let adapted = graph_with(&table, &table).with_adapted_embedding(change(&by_token, &widening));
    let adapted = adapted.unwrap().with_adapted_output(change(&narrowing, &by_token)).unwrap();
    let mut model = subject.load(&adapted, KvType::F16);

    // A chunk's first rows want nothing, so the rows of logits are not those of the step.
    for (length, silent) in [(1, 0), (20, 13)] {
        let (tokens, scales) = (tokens(1, length), [1.0, 0.0, -0.5]);
        let chunks = scales.map(|scale| {
            let mut chunk = chunk(0, &tokens, &[0]);
            chunk.rows[..silent].iter_mut().for_each(|row| row.want = None);
            chunk.adapters = AdapterScales::new(&[scale]);
            chunk
        });
        let (found, wanted) = (model.run(batch(chunks)), &tokens[silent..]);
        let expected = scales.map(|scale| twin::logits(&merged(2.0 * scale), KvType::F16, wanted));
        assert_near(&found, &expected.concat(), subject.tolerance.float.max(1e-5), "adapted");
        let plain = subject.load(&graph_with(&table, &table), KvType::F16).in_one_chunk(wanted);
        model.assert_same(&found[wanted.len()..][..wanted.len()], &plain, "beside adapted rows");
    }
}
