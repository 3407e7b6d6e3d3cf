//! Every tower with its preprocessing and its decoder, against what transformers made of the same
//! pictures and weights.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use penstock_backend::{Device, Patches, TowerBackend, TowerLimits};
use penstock_cpu::CpuOptions;
use penstock_model::{Model, ModelOptions, Projector, Tile, Vision, VisionOptions};
use penstock_picture::{Picture, Size};
use penstock_testkit::{Encoding, PicturePrompt, TinyVision, VisionRecording, pictures};

use crate::run::{Pictures, Schedule};

/// For a number of an embedding, and for a log-probability. Both deviate by about 1, and are
/// recorded to four places.
const IN_F32: f64 = 0.0005;
/// Some end within a tile, and some hold several.
const CHUNKS: &[usize] = &[1, 37, 5, 2, 70];

/// A prompt as the decoder takes it.
#[derive(Default)]
struct Prompt {
    tokens: Vec<u32>,
    pictures: Pictures,
    /// That of the next token, for rotations.
    position: usize,
}

impl Prompt {
    /// `text` has the model's spelling for each file.
    fn new(model: &Model, text: &str, files: Vec<Vec<u8>>) -> Self {
        let (vision, mut prompt) = (model.vision().unwrap(), Self::default());
        let (mut tower, mut files) = (load(vision), files.into_iter());
        for text in text.split(vision.spelling()) {
            prompt.add_text(&model.tokenizer().encode(text, false, true));
            let Some(file) = files.next() else { break };
            let picture = Picture::open(file).unwrap();
            let layout = vision.layout(picture.size()).unwrap();
            let patches = vision.patches(picture.decode().unwrap());
            assert_eq!(patches.len(), layout.tiles.len());
            let start = prompt.tokens.len();
            for (tile, patches) in layout.tiles.iter().zip(patches) {
                prompt.add_text(&layout.tokens[prompt.tokens.len() - start..tile.rows.start]);
                prompt.add_tile(tile, &layout.tokens, encode(tower.as_mut(), patches));
            }
            prompt.add_text(&layout.tokens[prompt.tokens.len() - start..]);
        }
        prompt
    }

    fn add_text(&mut self, tokens: &[u32]) {
        self.tokens.extend(tokens);
        self.pictures.places.extend((self.position..).take(tokens.len()).map(|at| [at; 3]));
        self.position += tokens.len();
    }

    fn add_tile(&mut self, tile: &Tile, layout: &[u32], embeddings: Vec<f32>) {
        let (start, tokens) = (self.tokens.len(), &layout[tile.rows.clone()]);
        self.pictures.tiles.push((start..start + tokens.len(), embeddings.into()));
        let Some(Size { width, height }) = tile.grid else { return self.add_text(tokens) };
        let at = self.position;
        self.tokens.extend(tokens);
        self.pictures
            .places
            .extend((0..tokens.len()).map(|row| [at, at + row / width, at + row % width]));
        self.position += width.max(height);
    }

    fn embeddings(&self) -> Vec<f32> {
        self.pictures.tiles.iter().flat_map(|(_, numbers)| numbers.iter().copied()).collect()
    }

    /// After each token.
    fn logits(&self, model: &Model) -> Vec<Vec<f32>> {
        let mut tokens = self.tokens.clone();
        for (rows, _) in &self.pictures.tiles {
            tokens[rows.clone()].fill(model.vision().unwrap().row_token());
        }
        let schedule = Schedule { chunks: CHUNKS, window_pool: true, ..Schedule::default() };
        schedule.run_with(&model.graph(), &tokens, &self.pictures)
    }
}

fn load(vision: &Vision) -> Box<dyn TowerBackend> {
    let cpu = CpuOptions { threads: Some(NonZeroUsize::MIN), ..CpuOptions::default() };
    cpu.load_tower(vision.tower(), TowerLimits { rows: vision.most_patches(), lanes: 1 }).unwrap()
}

fn encode(tower: &mut dyn TowerBackend, patches: Arc<dyn Patches>) -> Vec<f32> {
    tower.begin(0, patches).unwrap();
    std::iter::repeat_with(|| tower.advance(0, 1 << 26).unwrap().embeddings)
        .flatten()
        .next()
        .unwrap()
}

fn open(path: impl AsRef<Path>, vision: VisionOptions) -> Result<Model, String> {
    let model = Model::open_with(path, &ModelOptions { vision, ..ModelOptions::default() });
    let model = model.map_err(|error| error.to_string())?;
    model.vision().ok_or("it takes no pictures")?;
    Ok(model)
}

fn open_gguf(recording: &VisionRecording, encoding: Encoding) -> Result<Model, String> {
    let files = recording.gguf(encoding).temp();
    let VisionRecording { min_tokens, max_tokens, .. } = *recording;
    open(
        &files,
        VisionOptions { projector: Projector::File(files.projector()), min_tokens, max_tokens },
    )
}

fn compare(model: &Model, recorded: &PicturePrompt, tolerance: f64) -> Result<(), String> {
    let (prompt, pictures) =
        (Prompt::new(model, &recorded.text, recorded.files()), &recorded.pictures);
    if prompt.tokens != recorded.tokens() {
        return Err(format!("{pictures:?} give {:?}, not {:?}", prompt.tokens, recorded.tokens()));
    }
    let embeddings = recorded.embeddings_distance(&prompt.embeddings());
    let logits = recorded.logits_distance(&prompt.logits(model));
    if embeddings.max(logits) > tolerance {
        return Err(format!(
            "{pictures:?}: embeddings are off by {embeddings:.5}, logits by {logits:.5}"
        ));
    }
    Ok(())
}

fn compare_counts(model: &Model, recording: &VisionRecording) -> Result<(), String> {
    recording.token_counts.iter().try_for_each(|&(width, height, count)| {
        let layout = model.vision().unwrap().layout(Size::new(width as usize, height as usize));
        match layout.map(|layout| layout.tokens.len()) {
            found if found.as_ref().ok() == count.as_ref() => Ok(()),
            found => Err(format!("{width} by {height} gives {found:?} tokens, not {count:?}")),
        }
    })
}

fn compare_all(model: &Model, recording: &VisionRecording) -> Result<(), String> {
    recording.prompts.iter().try_for_each(|prompt| compare(model, prompt, IN_F32))?;
    compare_counts(model, recording)
}

/// One run shows every model that fails.
#[track_caller]
fn check_each(check: impl Fn(&VisionRecording) -> Result<(), String>) {
    let miss = |name| Some(format!("{name}: {}", check(&VisionRecording::named(name)).err()?));
    let misses: Vec<_> = VisionRecording::NAMES.into_iter().filter_map(miss).collect();
    assert!(misses.is_empty(), "\n{}", misses.join("\n"));
}

#[test]
fn each_tower_matches_transformers_from_a_folder() {
    check_each(|recording| {
        compare_all(&open(recording.folder().temp(), VisionOptions::default())?, recording)
    });
}

#[test]
fn each_tower_matches_transformers_from_the_converters_files() {
    check_each(|recording| {
        // Qwen's processor passes its own bound on a very narrow picture, and a flag's bound holds.
        let (mut recording, marks) = (recording.clone(), 2);
        if let Some(most) = recording.max_tokens {
            recording.token_counts.retain(|(.., count)| count.is_none_or(|it| it <= most + marks));
        }
        compare_all(&open_gguf(&recording, Encoding::F32)?, &recording)
    });
}

#[test]
fn each_tower_matches_transformers_from_a_folder_that_it_saved_again() {
    check_each(|recording| {
        let mut folder = recording.folder();
        folder.config = recording.config_as_saved_by_transformers.clone();
        let processor = recording.processor_as_saved_by_transformers.clone();
        (folder.files, folder.shards) = ([("processor_config.json".into(), processor)].into(), 2);
        let model = open(folder.temp(), VisionOptions::default())?;
        compare(&model, &recording.prompts[0], IN_F32)?;
        compare_counts(&model, recording)
    });
}

#[test]
fn each_tower_stays_near_transformers_in_16_and_in_8_bits() {
    check_each(|recording| {
        [(Encoding::F16, 0.005), (Encoding::Q8_0, 0.1)].into_iter().try_for_each(
            |(encoding, most)| {
                let (model, recorded) = (open_gguf(recording, encoding)?, &recording.prompts[0]);
                let prompt = Prompt::new(&model, &recorded.text, recorded.files());
                match recorded.embeddings_distance(&prompt.embeddings()) {
                    distance if distance < most => Ok(()),
                    distance => {
                        Err(format!("in {encoding:?}, embeddings are off by {distance:.5}"))
                    }
                }
            },
        )
    });
}

#[test]
fn the_tiny_model_tells_pictures_apart_and_is_the_same_in_both_forms() {
    let tiny = TinyVision::random(1);
    let (folder, files) = (tiny.temp_folder(Encoding::F32), tiny.temp_gguf(Encoding::F32));
    let projector = Projector::File(files.projector());
    let folder = open(&folder, VisionOptions::default()).unwrap();
    let gguf = open(&files, VisionOptions { projector, ..VisionOptions::default() }).unwrap();
    let last_logits = |model, seed| {
        let prompt = Prompt::new(model, "<image> is it red", vec![pictures::png(50, 40, seed)]);
        prompt.logits(model).pop().unwrap()
    };
    let gap =
        |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    let first = last_logits(&folder, 1);
    assert!(gap(&first, &last_logits(&gguf, 1)) < 1e-4);
    assert!(gap(&first, &last_logits(&folder, 2)) > 1.0);
}
