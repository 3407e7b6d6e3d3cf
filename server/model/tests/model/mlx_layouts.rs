//! The names and layouts that MLX's converter gives each family's tensors.

use penstock_testkit::{Encoding, Folder, Recording};

use crate::layouts::assert_alike;

/// Lays a recording's folder out anew: each tensor whose name has `part` becomes those that `make` gives.
fn replace(folder: &mut Folder, part: &str, make: impl Fn(&str, Tensor) -> Vec<(String, Tensor)>) {
    let found: Vec<_> = folder.tensors.keys().filter(|it| it.contains(part)).cloned().collect();
    assert!(!found.is_empty(), "{part}");
    for name in found {
        let parts = make(&name, folder.tensors.remove(&name).unwrap());
        folder.tensors.extend(parts);
    }
}

type Tensor = (Vec<usize>, Vec<f32>);

fn rename(folder: &mut Folder, old: &str, new: &str) {
    replace(folder, old, |name, tensor| vec![(name.replace(old, new), tensor)]);
}

/// Divides each fused matrix into `{module}.gate_proj` and `{module}.up_proj`.
fn divide(folder: &mut Folder, fused: &str, module: &str) {
    replace(folder, fused, |name, (mut shape, values)| {
        let rows = shape.len() - 2;
        shape[rows] /= 2;
        let halves = || values.chunks(shape[rows] * shape[rows + 1]);
        let half = |(first, part)| {
            let values = halves().skip(first).step_by(2).flatten().copied().collect();
            (name.replace(fused, &format!("{module}.{part}_proj.weight")), (shape.clone(), values))
        };
        [(0, "gate"), (1, "up")].map(half).into()
    });
}

/// Joins the `matrix` of each layer's experts under `switch_mlp`.
fn stack(folder: &mut Folder, matrix: &str, new: &str) {
    let first = format!("experts.0.{matrix}.weight");
    let layers = folder.tensors.keys().filter_map(|name| name.strip_suffix(&first));
    for layer in layers.map(str::to_owned).collect::<Vec<_>>() {
        let take = |it| folder.tensors.remove(&format!("{layer}experts.{it}.{matrix}.weight"));
        let (shapes, values): (Vec<_>, Vec<_>) = (0..).map_while(take).unzip();
        let shape = vec![shapes.len(), shapes[0][0], shapes[0][1]];
        folder.tensors.insert(format!("{layer}switch_mlp.{new}.weight"), (shape, values.concat()));
    }
}

/// Puts the GGUF file's tensors in place of the folder's that have `part`, where the two converters agree.
fn as_in_gguf(folder: &mut Folder, name: &str, part: &str, names: &[(&str, &str)]) {
    let gguf = Recording::named(name).gguf(Encoding::F32);
    replace(folder, part, |name, _| {
        let layer = name.split('.').nth(2).unwrap();
        let copy = |(in_gguf, in_mlx): &(&str, &str)| {
            let tensor = &gguf.tensors[&format!("blk.{layer}.{in_gguf}")];
            let shape = tensor.dimensions.iter().rev().map(|&it| it as usize).collect();
            let values = tensor.bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
            (format!("model.layers.{layer}.{in_mlx}"), (shape, values.collect()))
        };
        names.iter().map(copy).collect()
    });
}

#[track_caller]
fn assert_runs_as(name: &str, convert: impl Fn(&mut Folder)) {
    let released = Recording::named(name).folder();
    let mut converted = released.clone();
    convert(&mut converted);
    assert_alike(converted.temp(), released.temp());
}

#[test]
fn qwens_filters_are_turned_and_its_norms_gain_one() {
    assert_runs_as("qwen-3.5", |folder| {
        for (name, (shape, values)) in &mut folder.tensors {
            if name.ends_with("conv1d.weight") {
                shape.swap(1, 2);
            } else if name.ends_with("norm.weight") && !name.contains("linear_attn") {
                *values = values.iter().map(|value| value + 1.0).collect();
            }
        }
    });
}

#[test]
fn fused_matrices_are_divided() {
    assert_runs_as("gemma-4-moe", |folder| {
        divide(folder, "experts.gate_up_proj", "experts.switch_glu");
        rename(folder, "experts.down_proj", "experts.switch_glu.down_proj.weight");
    });
    assert_runs_as("granite-4", |folder| {
        divide(folder, "shared_mlp.input_linear.weight", "mlp");
        rename(folder, "shared_mlp.output_linear", "mlp.down_proj");
    });
    assert_runs_as("gpt-oss", |folder| {
        let names = [
            ("ffn_gate_exps.weight", "mlp.experts.gate_proj.weight"),
            ("ffn_gate_exps.bias", "mlp.experts.gate_proj.bias"),
            ("ffn_up_exps.weight", "mlp.experts.up_proj.weight"),
            ("ffn_up_exps.bias", "mlp.experts.up_proj.bias"),
            ("ffn_down_exps.weight", "mlp.experts.down_proj.weight"),
            ("ffn_down_exps.bias", "mlp.experts.down_proj.bias"),
        ];
        as_in_gguf(folder, "gpt-oss", "mlp.experts.", &names);
    });
    assert_runs_as("kimi-k2", |folder| {
        let names = [
            ("attn_k_b.weight", "self_attn.embed_q.weight"),
            ("attn_v_b.weight", "self_attn.unembed_out.weight"),
        ];
        as_in_gguf(folder, "kimi-k2", "kv_b_proj", &names);
    });
}

#[test]
fn experts_are_stacked_under_other_names() {
    assert_runs_as("nemotron-h-latent-moe", |folder| {
        stack(folder, "up_proj", "fc1");
        stack(folder, "down_proj", "fc2");
    });
    assert_runs_as("lfm-2-moe", |folder| {
        for (old, new) in [("w1", "gate_proj"), ("w3", "up_proj"), ("w2", "down_proj")] {
            stack(folder, old, new);
            rename(folder, old, new);
        }
    });
}
