//! Convolutions and scans against the twin: their results, and the states that they leave.

use penstock_backend::graph::{Convolution, Scan, ScanRule};
use penstock_backend::{DType, Graph, KvType, StateRange};

use crate::fixtures::{self, DTYPES, batch};
use crate::hybrid::hybrid_decoder;
use crate::sequences::Sequence;
use crate::subject::assert_near;
use crate::tables::{Tables, tokens};
use crate::{Subject, twin};

#[track_caller]
fn check(subject: &Subject, graph: &Graph, tokens: &[u32], tolerance: f32, case: &str) {
    let (logits, state) = twin::run(subject.product, graph, KvType::F32, tokens);
    let mut model = subject.load(graph, KvType::F32);
    let whole = model.in_one_chunk(tokens);
    assert_near(&whole, &logits, tolerance, case);

    // Some chunks are shorter than a filter.
    let mut sequence = Sequence::new(model.backend.info(), 1, 2);
    for end in [1, 3, 4, tokens.len() - 1, tokens.len()] {
        let rows = sequence.done..end;
        let found = model.run(batch([sequence.next(&tokens[rows.clone()])]));
        model.assert_same(&found, &whole[rows], &format!("{case}, up to {end}"));
    }
    let mut exporting = batch([]);
    exporting.state_exports.push(StateRange { state: 1, bytes: 0..graph.state_bytes() });
    let bytes = model.outputs(exporting).exports.concat();
    let found = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    assert_near(&[found], &[state], tolerance, &format!("the state of {case}"));
}

pub fn convolutions_equal_the_twin(subject: &Subject) {
    for (channels, taps, has_bias, silu) in
        [(3, 2, true, false), (301, 4, true, true), (40, 7, false, true)]
    {
        let mut graph = Tables::new();
        let input = graph.input(channels, 4.0);
        let weight = graph.weight(if has_bias { DType::F32 } else { DType::BF16 }, channels, taps);
        let bias = has_bias.then(|| graph.weight(DType::F32, 1, channels));
        let out = graph.convolve(input, Convolution { weight, bias, silu }).unwrap();
        let case = format!("{taps} taps on {channels} channels");
        check(subject, &graph.ending_in(out), &tokens(15), subject.tolerance.float, &case);
    }
}

pub fn delta_scans_equal_the_twin(subject: &Subject) {
    check_scans(subject, [128, 128], |graph, heads| ScanRule::Delta {
        strength: graph.input(heads, 3.0),
    });
}

pub fn mamba_scans_equal_the_twin(subject: &Subject) {
    check_scans(subject, [128, 64], |graph, heads| {
        let step_limits = if heads > 4 { [0.3, 1.1] } else { [0.0, f32::INFINITY] };
        ScanRule::Mamba { skips: graph.numbers(heads, 2.0), step_limits }
    });
}

/// The first case has the sizes of released models.
fn check_scans(subject: &Subject, released: [usize; 2], rule: fn(&mut Tables, usize) -> ScanRule) {
    // The last has steps whose exponential overflows.
    for (heads, key_heads, is_tiled, [key_size, value_size], steps) in [
        (1, 1, false, released, 3.0),
        (6, 2, false, [7, 5], 3.0),
        (6, 3, true, [20, 37], 3.0),
        (3, 1, false, [33, 8], 100.0),
    ] {
        let mut graph = Tables::new();
        let [query, key] =
            [(); 2].map(|()| graph.input(key_heads * key_size, 1.5 / (key_size as f32).sqrt()));
        let (value, step) = (graph.input(heads * value_size, 1.0), graph.input(heads, steps));
        let rates = graph.numbers(heads, 1.0 / steps).iter().map(|rate| -rate.abs()).collect();
        let rule = rule(&mut graph, heads);
        let shape = Scan { heads, key_heads, is_tiled, key_size, value_size, rates, rule };
        let out = graph.scan([query, key, value], step, shape).unwrap();
        let case = format!("{heads} heads of {key_size} x {value_size}");
        check(subject, &graph.ending_in(out), &tokens(12), subject.tolerance.float, &case);
    }
}

pub fn a_whole_hybrid_equals_the_twin(subject: &Subject) {
    let (exactness, tokens) = (subject.tolerance, fixtures::tokens(1, 25));
    let in_floats = (8.0 * exactness.float).max(exactness.narrowed);
    check(subject, &hybrid_decoder(&[DType::F32]), &tokens, in_floats, "a hybrid in floats");
    check(subject, &hybrid_decoder(&DTYPES), &tokens[..8], exactness.compounded, "a hybrid");
}
