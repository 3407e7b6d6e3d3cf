//! The rules of the `Backend` trait.

use std::num::NonZeroUsize;

use fastrand::Rng;
use penstock_backend::{
    BlockCopy, DType, GraphBuilder, Input, KvBytes, KvImport, KvPool, KvRange, KvType, Output,
    Outputs, Want,
};

use crate::Subject;
use crate::fixtures::{
    BLOCKS, VOCABULARY, batch, chunk, decoder, floats, next_logits, one_product, random, tokens,
};
use crate::subject::{Loaded, assert_near};
use crate::twin::{decode_row, product};

fn load(subject: &Subject) -> Loaded {
    subject.load(&decoder(&[DType::Q8_0]), KvType::F16)
}

pub fn only_rows_that_want_an_output_get_one(subject: &Subject) {
    let (mut model, tokens) = (load(subject), tokens(1, 9));
    let all = model.run(batch([chunk(0, &tokens, &[0])]));
    let mut sparse = chunk(0, &tokens, &[1]);
    sparse.rows.iter_mut().for_each(|row| row.want = None);
    assert!(model.run(batch([sparse.clone()])).is_empty());

    sparse.rows[2].want = Some(Want::Logits);
    sparse.rows[7].want = NonZeroUsize::new(3).map(Want::Top);
    let mut top = all[7].clone();
    top.sort_by(|a, b| b.total_cmp(a));
    top.truncate(3);
    let found = model.run(batch([sparse]));
    model.assert_same(&found, &[all[2].clone(), top], "sparse");
}

pub fn the_top_is_exact_with_ties_by_id_and_nan_first(subject: &Subject) {
    const SIZE: usize = 13_000;
    let mut rng = Rng::with_seed(1);
    let mut logits: Vec<f32> = (0..SIZE).map(|_| f32::from(rng.i8(..))).collect();
    (logits[2400], logits[7]) = (f32::NAN, f32::NEG_INFINITY);
    let graph = one_product(floats([SIZE, 1], &vec![1.0; SIZE]), floats([SIZE, 1], &logits));
    let mut ids: Vec<u32> = (0..SIZE as u32).collect();
    ids.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));

    let counts = [1, 40, 2, 256, 1100, SIZE + 1];
    let mut asking = chunk(0, &[0; 6], &[0]);
    for (row, count) in asking.rows.iter_mut().zip(counts) {
        row.want = NonZeroUsize::new(count).map(Want::Top);
    }
    let outputs = subject.load(&graph, KvType::F16).outputs(batch([asking]));
    for (index, count) in counts.into_iter().enumerate() {
        let Some(Output::Top(top)) = outputs.get(index) else { panic!("no top of {count}") };
        assert!(top.iter().map(|it| &it.id).eq(ids.iter().take(count)), "{count}: {top:?}");
        assert!(top[0].logit.is_nan());
        assert!(top[1..].iter().all(|it| it.logit == logits[it.id as usize]));
    }
}

pub fn hidden_states_and_logits_share_a_step(subject: &Subject) {
    let mut rng = Rng::with_seed(2);
    let [table, head] = [(); 2].map(|()| random(&mut rng, DType::F32, [VOCABULARY, 40]));
    let mut graph = GraphBuilder::default();
    let embedded = graph.embed(table.clone());
    let kept = graph.keep_output_rows(embedded).unwrap();
    let rest = graph.read_hidden(kept).unwrap();
    let [logits] = graph.project(rest, [head.clone()]).unwrap();
    let mut model = subject.load(&graph.finish(logits).unwrap(), KvType::F16);

    let (hidden, logits) = (Some(Want::Hidden), Some(Want::Logits));
    for wants in [[hidden, None, logits, hidden, logits], [None, hidden, None, None, hidden]] {
        let (mut asking, mut expected) = (chunk(0, &[0, 1, 2, 3, 4], &[0]), Vec::new());
        for (token, (row, want)) in asking.rows.iter_mut().zip(wants).enumerate() {
            let state = decode_row(&table, token);
            row.want = want;
            expected
                .extend(want.map(|_| if want == hidden { state } else { product(&head, &state) }));
        }
        assert_near(&model.run(batch([asking])), &expected, subject.tolerance.float, "hidden");
    }
}

pub fn a_step_can_take_its_input_from_one_that_nobody_has_read(subject: &Subject) {
    let (mut model, tokens) = (load(subject), tokens(1, 4));
    let logits = model.run(batch([chunk(0, &tokens, &[0])]));
    let best = (0..).zip(&logits[3]).max_by(|a, b| a.1.total_cmp(b.1)).unwrap().0;
    let expected = model.run(batch([chunk(4, &[best], &[0])]));

    let (mut first, mut second) = (chunk(0, &tokens, &[1]), chunk(4, &[0], &[1]));
    first.rows[3].want = Some(Want::Top(NonZeroUsize::MIN));
    second.rows[0].input = Input::BestOf { output: 3 };
    model.backend.submit(batch([first])).unwrap();
    model.backend.submit(batch([second])).unwrap();
    let [first, second] = [(); 2].map(|()| next_logits(model.backend.as_mut()));
    model.assert_same(&first[..3], &logits[..3], "behind");
    model.assert_same(&second, &expected, "ahead");
}

pub fn a_copied_block_continues_as_its_source_would(subject: &Subject) {
    let (mut model, tokens) = (load(subject), tokens(1, 20));
    let expected = model.run(batch([chunk(0, &tokens, &[3])]));
    let mut resumed = batch([chunk(11, &tokens[11..], &[5])]);
    resumed.copies.push(BlockCopy { pool: KvPool::Full, from: 3, to: 5 });
    let found = model.run(resumed);
    model.assert_same(&found, &expected[11..], "copy");
}

pub fn exported_keys_and_values_continue_on_another_back_end(subject: &Subject) {
    let (graph, tokens) = (decoder(&[DType::Q8_0]), tokens(1, 50));
    for kv_type in KvType::ALL {
        if !subject.kv_types.contains(&kv_type) {
            let refusal = subject.try_load(&graph, kv_type).err().unwrap();
            assert!(refusal.to_string().contains(&kv_type.to_string()), "{refusal}");
            continue;
        }
        let [mut source, mut target] = [(); 2].map(|()| subject.load(&graph, kv_type));
        let expected = source.run(batch([chunk(0, &tokens, &[0, 1])]));
        let range = |positions, blocks: [u32; 2]| KvRange {
            pool: KvPool::Full,
            positions,
            blocks: blocks.to_vec(),
        };
        // Pieces end within blocks, and the second leaves in the step that computes it.
        source.run(batch([chunk(0, &tokens[..30], &[2])]));
        let mut exporting = batch([chunk(30, &tokens[30..40], &[2, 3])]);
        exporting.exports = vec![range(0..7, [2, 3]), range(7..40, [2, 3])];
        let sequence = KvBytes::from(source.outputs(exporting).exports.concat());

        let size = sequence.len() / 40;
        let import = |positions: std::ops::Range<usize>| KvImport {
            offset: positions.start * size,
            range: range(positions, [9, 4]),
            sequence: sequence.clone(),
        };
        let (mut first, mut last) = (batch([]), batch([chunk(40, &tokens[40..], &[9, 4])]));
        first.imports = vec![import(35..41)];
        assert!(target.backend.submit(first.clone()).is_err());
        (first.imports, last.imports) =
            (vec![import(21..35), import(0..3)], vec![import(3..21), import(35..40)]);
        target.backend.submit(first).unwrap();
        target.backend.submit(last).unwrap();
        let [_, found] = [(); 2].map(|()| next_logits(target.backend.as_mut()));
        target.assert_same(&found, &expected[40..], &format!("import of {kv_type}"));
    }
}

pub fn a_bad_step_is_refused_and_the_back_end_goes_on(subject: &Subject) {
    let mut model = load(subject);
    let mut dangling = chunk(0, &[1], &[0]);
    dangling.rows[0].input = Input::BestOf { output: 0 };
    for (chunk, cause) in [
        (chunk(0, &[75], &[0]), "token 75 is outside the vocabulary"),
        (chunk(0, &[1], &[BLOCKS]), "block 64 is outside the KV cache"),
        (chunk(32, &[1], &[0]), "no block holds position 32"),
        (dangling, "the previous step has no best token in output 0"),
    ] {
        let error = model.backend.submit(batch([chunk])).unwrap_err();
        assert_eq!(error.to_string(), format!("invalid step: {cause}"));
    }
    for (positions, blocks, cause) in [
        (0..33, vec![0], "no blocks hold the positions 0..33"),
        (0..1, vec![BLOCKS], "block 64 is outside the KV cache"),
        (0..257, vec![0; 9], "a step moves at most 256 positions each way"),
    ] {
        let mut exporting = batch([]);
        exporting.exports.push(KvRange { pool: KvPool::Full, positions, blocks });
        let error = model.backend.submit(exporting).unwrap_err();
        assert_eq!(error.to_string(), format!("invalid step: {cause}"));
    }
    assert!(model.backend.wait(&mut Outputs::default()).is_err());
    assert!(model.run(batch([])).is_empty());
    assert_eq!(model.run(batch([chunk(0, &[1], &[0])])).len(), 1);
}
