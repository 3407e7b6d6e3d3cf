//! The rules of the `Backend` trait for recurrent states, beside both pools of blocks.

use std::ops::Range;

use penstock_backend::{
    Batch, Chunk, DType, KvBytes, KvCapacity, KvImport, KvPool, KvRange, KvType, StateImport,
    StateRange, StateSave,
};

use crate::Subject;
use crate::fixtures::{STATES, batch, capacity, chunk, tokens};
use crate::hybrid::hybrid_decoder;
use crate::subject::{LIMITS, Loaded};

fn load(subject: &Subject, kv_type: KvType) -> Loaded {
    let graph = hybrid_decoder(&[DType::F32]);
    subject.load_with(&graph, KvCapacity { window_blocks: 8, ..capacity(&graph, kv_type) })
}

/// It has the same blocks in both pools. A save is its rows and its place.
fn piece(
    tokens: &[u32],
    rows: Range<usize>,
    blocks: &[u32],
    state: Option<u32>,
    saves: &[(usize, u32)],
) -> Chunk {
    let saves = saves.iter().map(|&(rows, to)| StateSave { rows, to }).collect();
    Chunk {
        window_blocks: blocks.to_vec(),
        state,
        saves,
        ..chunk(rows.start, &tokens[rows], blocks)
    }
}

pub fn a_state_saved_within_a_chunk_continues_from_there(subject: &Subject) {
    let (mut model, tokens) = (load(subject, KvType::F16), tokens(1, 12));
    let expected = model.run(batch([piece(&tokens, 0..12, &[0], None, &[(1, 0), (4, 1), (4, 2)])]));
    for (rows, state, saves) in [
        // Only a save changes a state.
        (1..3, 0, &[][..]),
        (1..2, 0, &[(1, 3)]),
        (2..4, 3, &[]),
        // The first save replaces the state, which the second still depends on.
        (4..9, 1, &[(1, 1), (2, 4), (5, 5)]),
        (4..5, 2, &[]),
        (5..7, 1, &[]),
        (6..8, 4, &[]),
        (9..12, 5, &[]),
    ] {
        let found = model.run(batch([piece(&tokens, rows.clone(), &[0], Some(state), saves)]));
        model.assert_same(&found, &expected[rows.clone()], &format!("{rows:?} from {state}"));
    }
    // Two chunks share a checkpoint, and a new sequence takes a place that is not zero.
    let chunks = [(1..3, Some(0), 1), (1..2, Some(0), 2), (0..2, None, 5)];
    let chunks = chunks.map(|(rows, state, to)| piece(&tokens, rows, &[0], state, &[(1, to)]));
    let found = model.run(batch(chunks));
    model.assert_same(
        &found,
        &[&expected[1..3], &expected[1..2], &expected[..2]].concat(),
        "shared",
    );
}

pub fn an_exported_hybrid_continues_on_another_back_end(subject: &Subject) {
    // The next token's window starts within a block, at 20.
    let (tokens, positions) = (tokens(1, 44), [(KvPool::Full, 0..40), (KvPool::Window, 20..40)]);
    for kv_type in [KvType::F16, KvType::Q4_0] {
        let [mut source, mut target] = [(); 2].map(|()| load(subject, kv_type));
        let size = source.backend.info().state_bytes;
        let (parts, ranges) = ([0..1004, 1004..size], |blocks: [u32; 2]| {
            positions.clone().map(|(pool, positions)| KvRange {
                pool,
                positions,
                blocks: blocks.to_vec(),
            })
        });
        // All of it leaves in the step that computes it.
        let mut exporting = batch([piece(&tokens, 0..40, &[0, 1], None, &[(40, 2)])]);
        exporting.exports = ranges([0, 1]).into();
        exporting.state_exports = parts.clone().map(|bytes| StateRange { state: 2, bytes }).into();
        let exports = source.outputs(exporting).exports;
        let expected = source.run(batch([piece(&tokens, 40..44, &[0, 1], Some(2), &[])]));

        let sequence = KvBytes::from(exports.concat());
        let offset = |index: usize| exports[..index].iter().map(Vec::len).sum();
        let (mut first, mut last) =
            (batch([]), batch([piece(&tokens, 40..44, &[7, 3], Some(4), &[])]));
        let steps = [&mut first, &mut last].into_iter().zip(ranges([7, 3])).zip(parts);
        for (index, ((step, range), bytes)) in steps.enumerate() {
            step.imports.push(KvImport {
                range,
                sequence: sequence.clone(),
                offset: offset(index),
            });
            let (range, offset) = (StateRange { state: 4, bytes }, offset(2 + index));
            step.state_imports.push(StateImport { range, sequence: sequence.clone(), offset });
        }
        target.run(first);
        let found = target.run(last);
        target.assert_same(&found, &expected, &format!("import of {kv_type}"));
    }
}

pub fn a_bad_use_of_states_or_windows_is_refused(subject: &Subject) {
    let (mut model, tokens) = (load(subject, KvType::F16), tokens(1, 3));
    let size = model.backend.info().state_bytes;
    let first = |saves| piece(&tokens, 0..2, &[0], None, saves);
    let later = |state| piece(&tokens, 2..3, &[1], state, &[]);
    let moving =
        |state, bytes| Batch { state_exports: vec![StateRange { state, bytes }], ..batch([]) };
    let range = StateRange { state: 0, bytes: 0..8 };
    let short = vec![StateImport { range, sequence: vec![0; 10].into(), offset: 4 }];
    let too_much = vec![StateRange { state: 0, bytes: 0..size }; (32 << 20) / size + 1];
    for (step, cause) in [
        (batch([later(Some(STATES))]), "state is outside the cache"),
        (batch([first(&[(1, STATES)])]), "state is outside the cache"),
        (moving(STATES, 0..4), "state is outside the cache"),
        (batch([later(None)]), "unless it starts its sequence"),
        (batch([Chunk { state: Some(0), ..first(&[]) }]), "unless it starts its sequence"),
        (batch([first(&[(0, 0)])]), "saves must follow its rows"),
        (batch([first(&[(3, 0)])]), "saves must follow its rows"),
        (batch([first(&[(2, 0), (1, 1)])]), "saves must follow its rows"),
        (batch([first(&[(1, 0)]), first(&[(2, 0)])]), "saved to one place"),
        (batch([later(Some(1)), first(&[(2, 1)])]), "over the state of another"),
        (moving(0, 0..size + 4), "no part of a recurrent state"),
        (moving(0, 2..8), "no part of a recurrent state"),
        (Batch { state_imports: short, ..batch([]) }, "has 10 bytes, not 12"),
        (Batch { state_exports: too_much, ..batch([]) }, "moves too much"),
        (batch([Chunk { window_blocks: vec![8], ..first(&[]) }]), "block 8 is outside"),
        (batch([Chunk { window_blocks: vec![], ..first(&[]) }]), "no block holds position 1"),
    ] {
        let error = model.backend.submit(step).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}, not {cause}");
    }
    assert_eq!(model.run(batch([first(&[(2, 0)])])).len(), 2);
}

pub fn demands_count_both_pools_and_the_states(subject: &Subject) {
    let graph = hybrid_decoder(&[DType::F32]);
    let cache = |blocks, window_blocks, states| {
        let kv = KvCapacity { blocks, window_blocks, states, ..capacity(&graph, KvType::F16) };
        subject.device.demands(&graph, kv, LIMITS).unwrap().iter().map(|it| it.cache).sum::<usize>()
    };
    // The least for a block in F16: a latent of 40, and a key and a value of 32. A device may pad.
    for (what, more, least) in [
        ("blocks", cache(2048, 1024, 1024), 32 * 40 * 2),
        ("window blocks", cache(1024, 2048, 1024), 32 * 64 * 2),
        ("states", cache(1024, 1024, 2048), graph.state_bytes()),
    ] {
        let each = (more - cache(1024, 1024, 1024)) / 1024;
        assert!((least..least * 7 / 4).contains(&each), "{what} take {each} bytes, not {least}");
    }
}
