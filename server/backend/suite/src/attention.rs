//! The variants of causal attention, against the twin.

use std::num::NonZeroUsize;

use penstock_backend::graph::PositionScale;
use penstock_backend::{Attention, Graph, KvType, Rope, RopePairs, Value};

use crate::sequences::Sequence;
use crate::subject::assert_near;
use crate::tables::{Tables, tokens};
use crate::{Subject, fixtures, twin};

const FLOATS: [KvType; 2] = [KvType::F32, KvType::F16];

/// The last token is a step of its own, for which devices have other kernels.
#[track_caller]
fn check(subject: &Subject, graph: &Graph, kv_types: &[KvType], length: usize, case: &str) {
    let tokens = tokens(length);
    for &kv_type in kv_types {
        let mut model = subject.load(graph, kv_type);
        let mut sequence = Sequence::new(model.backend.info(), 0, 1);
        let run = |tokens| model.run(fixtures::batch([sequence.next(tokens)]));
        let found: Vec<_> = tokens.chunks(length - 1).flat_map(run).collect();
        let (expected, tolerance) =
            (twin::logits(graph, kv_type, &tokens), subject.tolerance.of_attention(kv_type));
        assert_near(&found, &expected, tolerance, &format!("{case} in {kv_type}"));
    }
}

/// A latent, if the shape's values are narrower than its keys.
fn attend(graph: &mut Tables, shape: &Attention) -> Value {
    let [query, key] =
        [shape.heads, shape.kv_heads].map(|it| graph.input(it * shape.head_size, 2.0));
    if shape.value_size < shape.head_size {
        return graph.attend_latent([query, key], shape.clone()).unwrap();
    }
    let value = graph.input(key.width(), 1.0);
    graph.attend([query, key, value], shape.clone()).unwrap()
}

fn one_layer(shape: &Attention) -> Graph {
    let mut graph = Tables::new();
    let attended = attend(&mut graph, shape);
    graph.ending_in(attended)
}

fn latent(heads: usize, kv_heads: usize, turned: usize, value_size: usize) -> Attention {
    let rope = Rope::new(RopePairs::Adjacent, turned, 500.0);
    Attention { value_size, ..Attention::new(heads, kv_heads, turned + value_size, rope) }
}

pub fn caps_sinks_and_position_scales_equal_the_twin(subject: &Subject) {
    let plain = Attention::new(4, 2, 32, Rope::new(RopePairs::Halves, 32, 500.0));
    let (soft_cap, sinks) = (Some(1.5), Some(vec![3.0, -2.0, 0.5, 6.0]));
    let position_scale = NonZeroUsize::new(7).map(|period| PositionScale { beta: 0.4, period });
    let mut still = plain.rope.clone();
    still.frequencies[3..].fill(0.0);
    for (case, shape) in [
        ("a cap", Attention { soft_cap, ..plain.clone() }),
        ("sinks", Attention { sinks, window: NonZeroUsize::new(9), ..plain.clone() }),
        ("a position scale", Attention { position_scale, ..plain.clone() }),
        ("no rotation", Attention { rope: Rope::none(), ..plain.clone() }),
        ("still pairs", Attention { rope: still, ..plain }),
    ] {
        check(subject, &one_layer(&shape), &FLOATS, 35, case);
    }
    // A sink counts once, however many segments of keys there are.
    let plain = Attention::new(2, 1, 8, Rope::none());
    let all = Attention { soft_cap, sinks: Some(vec![5.0, 1.0]), position_scale, ..plain };
    check(subject, &one_layer(&all), &[KvType::F16], 270, "all three");
}

pub fn shared_layers_of_several_shapes_equal_the_twin(subject: &Subject) {
    let rope = Rope::new(RopePairs::Halves, 16, 500.0);
    let windowed =
        Attention { window: NonZeroUsize::new(5), ..Attention::new(2, 2, 24, rope.clone()) };
    let shapes = [windowed, Attention::new(2, 1, 64, rope), latent(2, 1, 8, 16)];
    let (mut graph, mut results) = (Tables::new(), Vec::new());
    for shape in &shapes {
        results.push(attend(&mut graph, shape));
    }
    for (layer, shape) in shapes.into_iter().enumerate() {
        let query = graph.input(4 * shape.head_size, 2.0);
        results.push(graph.attend_shared(query, layer, Attention { heads: 4, ..shape }).unwrap());
    }
    let parts: Vec<_> = results.into_iter().map(|it| (it, 0..it.width())).collect();
    let joined = graph.gather(&parts, 1).unwrap();
    check(subject, &graph.ending_in(joined), &[KvType::F32, KvType::Q8_0], 35, "shared layers");
}

pub fn a_latent_equals_the_twin(subject: &Subject) {
    check(subject, &one_layer(&latent(3, 1, 8, 40)), &subject.kv_types, 35, "a latent");
    check(subject, &one_layer(&latent(70, 2, 8, 8)), &FLOATS, 4, "two latents");
    check(subject, &one_layer(&latent(128, 1, 8, 8)), &FLOATS, 4, "128 heads");
    check(subject, &one_layer(&latent(2, 1, 8, 8)), &[KvType::F16], 270, "a long latent");
}

pub fn the_widest_heads_equal_the_twin(subject: &Subject) {
    let kv_types = [KvType::F16, KvType::Q8_0];
    let wide = Attention::new(2, 1, 512, Rope::new(RopePairs::Halves, 128, 500.0));
    check(subject, &one_layer(&wide), &kv_types, 10, "heads of 512");
    check(subject, &one_layer(&latent(2, 1, 64, 512)), &kv_types, 10, "a latent of 576");
}
