//! MLX's checkpoints, and conversion into the cache.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use penstock_backend::DType;
use penstock_backend::tensor::Encoding as Target;
use penstock_model::{Conversion, Error, Model, ModelOptions};
use penstock_testkit::{Encoding, Folder, Recording, Shape, TempModel, TinyModel};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::assert_refused;
use crate::run::{Schedule, logits};

const TOKENS: [u32; 6] = [9, 40, 77, 23, 9, 101];

fn distance(a: &[Vec<f32>], b: &[Vec<f32>]) -> f32 {
    let (a, b) = (a.concat(), b.concat());
    (a.iter().zip(&b).map(|(a, b)| (a - b).powi(2)).sum::<f32>() / a.len() as f32).sqrt()
}

fn float_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// Writes `folder` as MLX would in groups of 32, and rounds its own matrices to match.
fn as_mlx(folder: &mut Folder, bits_of: impl Fn(&str) -> usize) -> TempModel {
    let mut section = json!({"group_size": 32, "bits": 4});
    let mut tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)> = BTreeMap::new();
    for (name, (shape, values)) in &mut folder.tensors {
        let [rows, columns] = shape[..] else {
            tensors.insert(name.clone(), (Dtype::F32, shape.clone(), float_bytes(values)));
            continue;
        };
        let (module, bits) = (name.trim_end_matches(".weight"), bits_of(name));
        if bits != 4 {
            section[module] = json!({"bits": bits});
        }
        let (mut scales, mut biases, mut codes) =
            (vec![], vec![], vec![0; values.len() * bits / 8]);
        for (group, values) in values.chunks_mut(32).enumerate() {
            let low = values.iter().copied().fold(0.0, f32::min);
            let scale =
                (values.iter().copied().fold(0.0, f32::max) - low) / ((1 << bits) - 1) as f32;
            for (bit, value) in (group * 32 * bits..).step_by(bits).zip(values) {
                let code = ((*value - low) / scale).round();
                codes[bit / 8] |= (code as u8) << (bit % 8);
                *value = scale * code + low;
            }
            scales.push(scale);
            biases.push(low);
        }
        tensors.insert(name.clone(), (Dtype::U32, vec![rows, columns * bits / 32], codes));
        for (part, floats) in [("scales", scales), ("biases", biases)] {
            let factor = (Dtype::F32, vec![rows, columns / 32], float_bytes(&floats));
            tensors.insert(format!("{module}.{part}"), factor);
        }
    }
    let mut written = folder.clone();
    written.config["quantization"] = section.clone();
    written.config["quantization_config"] = section;
    let written = written.temp();
    let views = tensors.iter().map(|(name, (dtype, shape, bytes))| {
        (name, TensorView::new(*dtype, shape.clone(), bytes).unwrap())
    });
    let bytes = safetensors::serialize(views, None).unwrap();
    fs::write(written.path().join("model.safetensors"), bytes).unwrap();
    written
}

#[test]
fn an_mlx_folder_in_mixed_widths_runs_as_its_values_do() {
    let mut folder = TinyModel::random(1).folder(Encoding::F32);
    let mlx = as_mlx(&mut folder, |name| if name.contains("down_proj") { 8 } else { 4 });
    assert_eq!(Model::open(&mlx).unwrap().info().weight_type, DType::Mlx4);
    let distance = distance(&logits(&mlx, &TOKENS), &logits(folder.temp(), &TOKENS));
    assert!(distance < 0.06, "{distance}");
}

#[test]
fn other_widths_of_mlx_are_refused_by_name() {
    let mlx = as_mlx(&mut TinyModel::random(1).folder(Encoding::F32), |_| 2);
    assert_refused(mlx, "2-bit MLX weights are not supported");
}

#[test]
fn experts_that_mlx_stacked_give_the_same_logits() {
    let mut folder = Recording::named("qwen-3-moe").folder();
    let expected = logits(folder.temp(), &TOKENS);
    for (name, (shape, values)) in std::mem::take(&mut folder.tensors) {
        let Some((layer, rest)) = name.split_once(".experts.") else {
            folder.tensors.insert(name, (shape, values));
            continue;
        };
        let (index, part) = rest.split_once('.').unwrap();
        let index: usize = index.parse().unwrap();
        let (stacked, all) =
            folder.tensors.entry(format!("{layer}.switch_mlp.{part}")).or_default();
        all.resize(all.len().max((index + 1) * values.len()), 0.0);
        all[index * values.len()..][..values.len()].copy_from_slice(&values);
        *stacked = vec![all.len() / values.len(), shape[0], shape[1]];
    }
    assert!(folder.tensors.keys().any(|name| name.contains("switch_mlp")));
    assert_eq!(logits(folder.temp(), &TOKENS), expected);
}

fn converted(path: impl AsRef<Path>, to: Target, cache: &Path) -> Result<Model, Error> {
    let options = ModelOptions {
        conversion: Some(Conversion::new(to, cache.join("converted"))),
        ..ModelOptions::default()
    };
    Model::open_with(path, &options)
}

fn cached(cache: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(cache.join("converted")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().unwrap() != "lock").collect()
}

#[test]
fn a_converted_model_of_either_format_is_smaller_and_close_to_its_source() {
    let (cache, model) = (tempfile::tempdir().unwrap(), TinyModel::random(1));
    for source in [model.temp_gguf(Encoding::F16), model.temp_folder(Encoding::BF16)] {
        let expected = logits(&source, &TOKENS);
        for (to, tolerance) in [(Target::Q8_0, 0.1), (Target::Q4_0, 1.0)] {
            let model = converted(&source, to, cache.path()).unwrap();
            assert_eq!(model.info().weight_type, to.dtype());
            let distance = distance(&Schedule::default().run(&model.graph(), &TOKENS), &expected);
            assert!(distance > 0.0 && distance < tolerance, "{to}: {distance}");
        }
    }
    assert_eq!(cached(cache.path()).len(), 4);
}

#[test]
fn conversion_happens_once_and_again_only_if_the_copy_is_cut_or_the_source_changes() {
    let (cache, source) =
        (tempfile::tempdir().unwrap(), TinyModel::random(1).temp_gguf(Encoding::F32));
    let run = || {
        let model = converted(&source, Target::Q8_0, cache.path()).unwrap();
        Schedule::default().run(&model.graph(), &TOKENS)
    };
    let (first, file) = (run(), cached(cache.path()).remove(0));
    let open = || fs::File::options().write(true).open(&file).unwrap();
    open().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(run(), first);
    assert_eq!(file.metadata().unwrap().modified().unwrap(), std::time::UNIX_EPOCH);

    open().set_len(1000).unwrap();
    assert_eq!(run(), first);

    fs::copy(TinyModel::random(2).temp_gguf(Encoding::F32), &source).unwrap();
    assert_ne!(run(), first);
}

#[test]
fn a_quantized_model_is_not_converted_to_another_type() {
    let cache = tempfile::tempdir().unwrap();
    let source = TinyModel::random_with(Shape::default(), 1).temp_gguf(Encoding::Q8_0);
    assert!(converted(&source, Target::Q8_0, cache.path()).is_ok());
    let error = converted(&source, Target::Q4_0, cache.path()).unwrap_err().to_string();
    assert!(error.contains("has no float matrices to convert to Q4_0"), "{error}");
}
