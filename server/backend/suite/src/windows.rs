//! The pool for windowed layers.

use std::num::NonZeroUsize;

use penstock_backend::{Attention, BlockCopy, Graph, KvCapacity, KvPool, KvType, Rope, RopePairs};

use crate::Subject;
use crate::fixtures::{batch, capacity, chunk};
use crate::sequences::{Sequence, UNSEEN, spoil};
use crate::tables::{Tables, tokens};

/// One layer for each window, where 0 is none.
fn layers(windows: &[usize]) -> Graph {
    let mut graph = Tables::new();
    let sum = graph.input(32, 0.01);
    for &window in windows {
        let inputs = [32; 3].map(|width| graph.input(width, 2.0));
        let mut shape = Attention::new(1, 1, 32, Rope::new(RopePairs::Halves, 32, 500.0));
        shape.window = NonZeroUsize::new(window);
        let attended = graph.attend(inputs, shape).unwrap();
        graph.add_onto(sum, attended).unwrap();
    }
    graph.ending_in(sum)
}

pub fn the_window_pool_changes_no_result_whatever_unseen_blocks_hold(subject: &Subject) {
    // The second graph has nothing in the full pool, and passes the end of a segment of keys.
    for (windows, kv_type, length) in
        [(&[5, 0, 40][..], KvType::Q8_0, 140), (&[33], KvType::F16, 300)]
    {
        let (graph, tokens) = (layers(windows), tokens(length));
        let mut one_pool = subject.load(&graph, kv_type);
        let expected = one_pool.in_one_chunk(&tokens);
        let mut model =
            subject.load_with(&graph, KvCapacity { window_blocks: 5, ..capacity(&graph, kv_type) });
        let info = model.backend.info().clone();
        assert_eq!(info.window, windows.iter().copied().max());
        assert_eq!(info.kv_bytes_per_token > 0, windows.contains(&0));
        let bytes = info.kv_bytes_per_token + info.window_bytes_per_token;
        assert_eq!(bytes, one_pool.backend.info().kv_bytes_per_token);

        model.run(spoil(&info, KvPool::Window, UNSEEN));
        let mut sequence = Sequence::new(&info, 0, 1);
        for size in [45, 19, 1, 31, 2, 1].into_iter().cycle() {
            let rows = sequence.done..length.min(sequence.done + size);
            if rows.is_empty() {
                break;
            }
            let found = model.run(batch([sequence.next(&tokens[rows.clone()])]));
            model.assert_same(&found, &expected[rows.clone()], &format!("{windows:?} at {rows:?}"));
        }
    }
}

pub fn a_copied_window_block_continues_as_its_source_would(subject: &Subject) {
    let (graph, tokens) = (layers(&[9, 0]), tokens(20));
    let mut model =
        subject.load_with(&graph, KvCapacity { window_blocks: 4, ..capacity(&graph, KvType::F16) });
    let chunk = |start: usize, block, window_block| {
        let mut chunk = chunk(start, &tokens[start..], &[block]);
        chunk.window_blocks = vec![window_block];
        batch([chunk])
    };
    let expected = model.run(chunk(0, 1, 2));
    // Made in the wrong pool, either copy would spoil what the other needs.
    let mut resumed = chunk(11, 2, 1);
    let copy = |pool, from, to| BlockCopy { pool, from, to };
    resumed.copies = vec![copy(KvPool::Full, 1, 2), copy(KvPool::Window, 2, 1)];
    let found = model.run(resumed);
    model.assert_same(&found, &expected[11..], "copy");
}
