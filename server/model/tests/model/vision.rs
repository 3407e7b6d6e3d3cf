//! What a picture becomes in a prompt, and what a tower changes of its model.

use std::path::Path;

use penstock_backend::graph::Op;
use penstock_model::{Conversion, Model, ModelOptions, Projector, Vision, VisionOptions};
use penstock_picture::{Pixels, Size};
use penstock_testkit::{
    Encoding, Folder, TempModel, ThreadAllocations, TinyVision, VisionRecording,
};
use serde_json::{Value, json};

use crate::run::Schedule;

/// One for each rule of sizes.
const RULES: [&str; 3] = ["idefics3", "qwen-3.5", "gemma-4-e2b"];

pub fn open(path: impl AsRef<Path>, vision: VisionOptions) -> Result<Model, String> {
    let options = ModelOptions { vision, ..ModelOptions::default() };
    Model::open_with(path, &options).map_err(|error| error.to_string())
}

pub fn with_projector(path: impl AsRef<Path>) -> VisionOptions {
    VisionOptions { projector: Projector::File(path.as_ref().into()), ..VisionOptions::default() }
}

pub fn bounded(min_tokens: Option<usize>, max_tokens: Option<usize>) -> VisionOptions {
    VisionOptions { min_tokens, max_tokens, ..VisionOptions::default() }
}

/// The settings of its image processor, wherever it keeps them.
pub fn processor(folder: &mut Folder) -> &mut Value {
    if folder.files.contains_key("preprocessor_config.json") {
        return folder.files.get_mut("preprocessor_config.json").unwrap();
    }
    &mut folder.files.get_mut("processor_config.json").unwrap()["image_processor"]
}

pub fn pixels(width: usize, height: usize) -> Pixels {
    let mut rgb = vec![0; 3 * width * height];
    fastrand::Rng::with_seed(1).fill(&mut rgb);
    Pixels::new(Size::new(width, height), rgb)
}

fn of_folder(folder: &Folder) -> Model {
    let model = Model::open(folder.temp()).unwrap();
    assert_eq!(model.info().picture_refusal, None);
    model
}

fn embeddings(model: &Model, width: usize, height: usize) -> usize {
    let layout = model.vision().unwrap().layout(Size::new(width, height)).unwrap();
    layout.tiles.iter().map(|tile| tile.rows.len()).sum()
}

/// What the tower is fed for some of a picture's patches.
pub fn fed(vision: &Vision) -> Vec<f32> {
    let mut numbers = Vec::new();
    for patches in vision.patches(pixels(90, 50)) {
        for op in vision.tower().graph().ops() {
            let Op::Feed { input, out } = op else { continue };
            for row in [0, patches.rows() / 2, patches.rows() - 1] {
                let mut written = vec![f32::NAN; out.width()];
                patches.write(*input, row, &mut written);
                numbers.extend(written);
            }
        }
    }
    numbers
}

/// The tower's matrices and biases, in the order of their use.
fn weights(model: &Model) -> Vec<Vec<f32>> {
    let of_op = |op: &Op| match op {
        Op::Project { products, .. } => products.iter().map(|it| it.0.to_f32()).collect(),
        Op::AddBias { bias, .. } => vec![bias.to_f32()],
        _ => Vec::new(),
    };
    model.vision().unwrap().tower().graph().ops().iter().flat_map(of_op).collect()
}

#[test]
fn tiles_are_labelled_by_row_and_column_and_the_whole_picture_follows() {
    let file = TinyVision::random(1).temp_folder(Encoding::F32);
    let text = |max, width, height| {
        let model = open(&file, bounded(None, max)).unwrap();
        let layout = model.vision().unwrap().layout(Size::new(width, height)).unwrap();
        let rows = layout.tiles.iter().flat_map(|tile| &layout.tokens[tile.rows.clone()]);
        assert!(rows.into_iter().all(|&token| token == TinyVision::id("<image>")));
        let text = model.tokenizer().decode(&layout.tokens, true);
        text.replace("<fake_token_around_image>", "|").replace(&"<image>".repeat(4), "#")
    };
    assert_eq!(text(None, 10, 30), "|<row_1_col_1>#\n|<row_2_col_1>#\n\n|<global-img>#|");
    assert_eq!(text(None, 30, 10), "|<row_1_col_1>#|<row_1_col_2>#\n\n|<global-img>#|");
    assert_eq!(text(Some(4), 30, 10), "|<global-img>#|");
}

#[test]
fn every_size_gets_a_layout_within_the_limits_or_a_clear_error() {
    let sides = [1, 2, 31, 32, 33, 199, 200, 201, 640, 2047, 6400, 65_535];
    let bounds = [(None, None), (None, Some(4)), (Some(20), Some(20)), (Some(80), None)];
    for name in RULES {
        let file = VisionRecording::named(name).folder().temp();
        for (min, max) in bounds {
            let model = open(&file, bounded(min, max)).unwrap();
            let vision = model.vision().unwrap();
            assert!(max.is_none_or(|max| vision.most_embeddings() <= max));
            for (width, height) in sides.iter().flat_map(|&a| sides.map(|b| (a, b))) {
                let case = format!("{name}, {width} x {height}, {min:?} to {max:?}");
                let layout = match vision.layout(Size::new(width, height)) {
                    Ok(layout) => layout,
                    Err(error) => {
                        assert!(error.starts_with(&format!("has {width} x {height}")), "{error}");
                        let is_thin = width.max(height) > 200 * width.min(height);
                        assert!(name == "qwen-3.5" && is_thin, "{case}: {error}");
                        continue;
                    }
                };
                let counts = layout.tiles.iter().map(|tile| tile.rows.len());
                assert!((1..=vision.most_embeddings()).contains(&counts.clone().sum()), "{case}");
                let patches = counts.max().unwrap() * vision.tower().merged();
                assert!(patches <= vision.most_patches(), "{case}");
            }
        }
    }
}

#[test]
fn the_patches_fit_the_layout_and_take_no_more_memory_than_it_says() {
    for name in RULES {
        let model = of_folder(&VisionRecording::named(name).folder());
        let vision = model.vision().unwrap();
        for (width, height) in [(1, 1), (3, 500), (700, 450), (192, 192)] {
            let (pixels, layout) = (pixels(width, height), vision.layout(Size::new(width, height)));
            let (layout, (patches, peak)) =
                (layout.unwrap(), ThreadAllocations::peak(|| vision.patches(pixels)));
            assert!(peak <= layout.patches_cost, "{name}, {width} x {height}: {peak}");
            let rows = layout.tiles.iter().map(|it| it.rows.len() * vision.tower().merged());
            assert!(rows.eq(patches.iter().map(|it| it.rows())), "{name}, {width} x {height}");
        }
    }
}

#[test]
fn the_bounds_give_a_picture_fewer_or_more_embeddings() {
    // With the model's own bounds, at most 20, and at least 100.
    for (name, counts) in RULES.into_iter().zip([[68, 20, 104], [36, 16, 100], [64, 16, 100]]) {
        let file = VisionRecording::named(name).folder().temp();
        let models = [(None, None), (None, Some(20)), (Some(100), None)]
            .map(|(min, max)| open(&file, bounded(min, max)).unwrap());
        assert_eq!(models.each_ref().map(|it| embeddings(it, 256, 256)), counts, "{name}");
        let [own, fewer, more] = models.map(|it| it.vision().unwrap().settings());
        assert!(own != fewer && own != more, "{name}");
    }
}

#[test]
fn an_impossible_bound_is_refused_with_the_range() {
    let cases = [
        ("idefics3", None, Some(3), "max-tokens must be from 4 to 16384"),
        ("idefics3", Some(149), None, "min-tokens must be from 0 to 148"),
        ("qwen-3.5", None, Some(0), "max-tokens must be from 1 to 16384"),
        ("qwen-3.5", Some(9), Some(8), "min-tokens must be from 0 to 8"),
        ("gemma-4-e2b", None, Some(usize::MAX), "max-tokens must be from 1 to 1120"),
    ];
    for (name, min, max, cause) in cases {
        let error = open(VisionRecording::named(name).folder().temp(), bounded(min, max));
        assert!(error.as_ref().is_err_and(|it| it.contains(cause)), "{:?}", error.err());
    }
}

#[test]
fn qwen_stops_at_4096_embeddings_unless_it_is_told_otherwise() {
    let recording = VisionRecording::named("qwen-3.5");
    let (mut folder, files) = (recording.folder(), recording.gguf(Encoding::F32).temp());
    processor(&mut folder)["size"] = json!({"shortest_edge": 65_536, "longest_edge": 16_777_216});
    for model in [of_folder(&folder), open(&files, with_projector(files.projector())).unwrap()] {
        assert_eq!([1, 4096].map(|side| embeddings(&model, side, side)), [64, 4096]);
    }
    let model = open(folder.temp(), bounded(None, Some(16_384))).unwrap();
    assert_eq!(embeddings(&model, 4096, 4096), 16_384);
}

#[test]
fn each_setting_of_a_processor_takes_effect() {
    let shared = json!({
        "resample": 2, "do_rescale": false, "rescale_factor": 0.5, "image_mean": 0.25,
        "image_std": [1, 2, 3], "do_normalize": false,
    });
    let own = [
        json!({"do_image_splitting": false, "size": {"longest_edge": 88}}),
        json!({"min_pixels": 30_000, "max_pixels": 2048, "size": {"min_pixels": 1, "max_pixels": 1}}),
        json!({"max_soft_tokens": 140}),
    ];
    for (name, own) in RULES.into_iter().zip(own) {
        let mut folder = VisionRecording::named(name).folder();
        processor(&mut folder)["do_normalize"] = true.into();
        processor(&mut folder)["image_std"] = 0.5.into();
        let file = folder.temp();
        let effect = |folder: Folder| {
            for (name, value) in &folder.files {
                std::fs::write(file.path().join(name), value.to_string()).unwrap();
            }
            let vision = Model::open(&file).unwrap().vision().unwrap().clone();
            (fed(&vision), vision.settings())
        };
        let before = effect(folder.clone());
        for (key, value) in [&shared, &own].into_iter().flat_map(|it| it.as_object().unwrap()) {
            let mut changed = folder.clone();
            processor(&mut changed)[key] = value.clone();
            let after = effect(changed);
            assert!(after.0 != before.0 && after.1 != before.1, "{name}: {key}");
        }
    }
}

#[test]
fn a_projector_is_fed_the_same_numbers_as_its_folder() {
    for name in VisionRecording::NAMES {
        let recording = VisionRecording::named(name);
        let files = recording.gguf(Encoding::F32).temp();
        let VisionRecording { min_tokens, max_tokens, .. } = recording;
        let options = VisionOptions { min_tokens, max_tokens, ..with_projector(files.projector()) };
        // The converter reorders the numbers of Gemma's patches.
        let [one, other] =
            [of_folder(&recording.folder()), open(&files, options).unwrap()].map(|it| {
                let mut numbers = fed(it.vision().unwrap());
                numbers.sort_by(f32::total_cmp);
                numbers
            });
        assert!(one == other, "{name}");
    }
}

#[test]
fn text_has_the_same_bits_and_digests_with_a_tower_and_without() {
    let tokens: Vec<u32> = (40..60).collect();
    for name in ["idefics3", "qwen-3.5", "gemma-4-31b"] {
        let recording = VisionRecording::named(name);
        let (folder, files) = (recording.folder().temp(), recording.gguf(Encoding::F32).temp());
        let apart = with_projector(files.projector());
        for (path, options) in [(&folder, VisionOptions::default()), (&files, apart)] {
            let none = VisionOptions { projector: Projector::None, ..VisionOptions::default() };
            let [with, without] = [options, none].map(|it| open(path, it).unwrap());
            assert!(with.graph().embedding_input_width().is_some());
            assert!(
                without.vision().is_none() && without.graph().embedding_input_width().is_none()
            );
            assert_eq!(with.digests(), without.digests());
            let [with, without] =
                [with, without].map(|it| Schedule::default().run(&it.graph(), &tokens));
            assert!(with == without, "{name}");
        }
    }
}

#[test]
fn a_projector_has_a_digest_and_must_not_change_while_it_is_open() {
    let [one, other] = [1, 2].map(|seed| TinyVision::random(seed).temp_gguf(Encoding::F32));
    let with = |files: &TempModel| open(&one, with_projector(files.projector())).unwrap();
    let model = with(&one);
    assert_ne!(with(&one).projector_digest(), with(&other).projector_digest());
    model.digests().unwrap();

    // The same bytes with a new time pass, as they are known by now.
    let file = std::fs::File::options().write(true).open(one.projector()).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    model.read_weights(|| ()).unwrap();
    std::fs::copy(other.projector(), one.projector()).unwrap();
    let error = model.read_weights(|| ()).unwrap_err().to_string();
    assert!(error.contains("mmproj-tiny.gguf: was changed"), "{error}");
}

#[test]
fn quantizing_on_load_leaves_the_tower_as_it_is() {
    let (file, cache) =
        (TinyVision::random(1).temp_folder(Encoding::F32), tempfile::tempdir().unwrap());
    let conversion = Some(Conversion::new(penstock_model::Encoding::Q8_0, cache.path().into()));
    let converted =
        Model::open_with(&file, &ModelOptions { conversion, ..ModelOptions::default() });
    let (converted, plain) = (converted.unwrap(), Model::open(&file).unwrap());
    assert_ne!(converted.info().weight_type, plain.info().weight_type);
    assert!(weights(&converted) == weights(&plain));
}

#[test]
fn an_early_projector_whose_feed_forward_names_are_swapped_is_the_same_tower() {
    let mut pair = TinyVision::random(1).gguf(Encoding::F32);
    let files = pair.temp();
    let swapped = |name: String| {
        name.replace("ffn_up", "?").replace("ffn_down", "ffn_up").replace('?', "ffn_down")
    };
    let tensors = std::mem::take(&mut pair.projector.tensors).into_iter();
    pair.projector.tensors = tensors.map(|(name, it)| (swapped(name), it)).collect();
    let [usual, early] = [files, pair.temp()].map(|it| open(&it, with_projector(it.projector())));
    assert!(weights(&usual.unwrap()) == weights(&early.unwrap()));
}

#[test]
fn a_folder_may_have_mlxs_layout_or_the_names_that_transformers_has_in_memory() {
    let renamed = |folder: &Folder, pairs: &[(&str, &str)]| {
        let rename = |name: String| pairs.iter().fold(name, |name, (a, b)| name.replace(a, b));
        let tensors = folder.tensors.clone().into_iter().map(|(name, it)| (rename(name), it));
        let mut renamed = folder.clone();
        renamed.tensors = tensors.collect();
        renamed
    };
    let qwen = VisionRecording::named("qwen-3.5").folder();
    let mut mlx = renamed(&qwen, &[("model.visual.", "vision_tower.")]);
    let (shape, values) = mlx.tensors.get_mut("vision_tower.patch_embed.proj.weight").unwrap();
    let channel: usize = shape[2..].iter().product();
    let source = |at: usize| {
        let within = at % (3 * channel);
        at - within + within % 3 * channel + within / 3
    };
    *values = (0..values.len()).map(|at| values[source(at)]).collect();
    shape[1..].rotate_left(1);

    let unified = VisionRecording::named("gemma-4-unified").folder();
    let names = [
        ("embed_vision.", "embed_vision.multimodal_embedder."),
        ("vision_embedder.", "embed_vision."),
    ];
    for pair in [[&qwen, &mlx], [&unified, &renamed(&unified, &names)]] {
        assert!(pair[0].tensors.keys().ne(pair[1].tensors.keys()));
        let [usual, other] = pair.map(|folder| weights(&of_folder(folder)));
        assert!(usual == other);
    }
}

#[test]
fn smolvlm_is_idefics3_under_another_name() {
    let mut folder = TinyVision::random(1).folder(Encoding::F32);
    let usual = of_folder(&folder);
    folder.config["model_type"] = "smolvlm".into();
    folder.config["vision_config"]["model_type"] = "smolvlm_vision".into();
    processor(&mut folder)["image_processor_type"] = "SmolVLMImageProcessor".into();
    let twin = of_folder(&folder);
    assert!(weights(&twin) == weights(&usual));
    assert_eq!(twin.vision().unwrap().settings(), usual.vision().unwrap().settings());
}
