//! The recorded models that take pictures, for a device other than the CPU.

use std::sync::Arc;

use penstock_backend::{Device, KvType, TowerLimits};
use penstock_budget::Budget;
use penstock_cpu::CpuOptions;
use penstock_engine::{Engine, Events, Generate, PlacedPicture, Prompt, Request, Work};
use penstock_model::{Model, ModelOptions, Projector, VisionOptions};
use penstock_picture::Picture;
use penstock_sampling::CompiledSettings;
use penstock_testkit::{Encoding, PicturePrompt, VisionRecording};
use serde_json::json;

use crate::Subject;
use crate::serving::{settings, start, tokens};

const ANSWER: usize = 6;

/// The model, and its shortest prompt.
fn open(name: &str, encoding: Encoding) -> (Model, PicturePrompt) {
    let recording = VisionRecording::named(name);
    let (files, VisionRecording { min_tokens, max_tokens, prompts, .. }) =
        (recording.gguf(encoding).temp(), recording);
    let vision =
        VisionOptions { projector: Projector::File(files.projector()), min_tokens, max_tokens };
    let model = Model::open_with(&files, &ModelOptions { vision, ..ModelOptions::default() });
    (model.unwrap(), prompts.into_iter().min_by_key(|it| it.tokens().len()).unwrap())
}

/// How far a tower's embeddings are from transformers'.
pub fn tower_distance(subject: &Subject, name: &str, encoding: Encoding) -> f64 {
    let (model, recorded) = open(name, encoding);
    let (vision, mut found) = (model.vision().unwrap(), Vec::new());
    let limits = TowerLimits { rows: vision.most_patches(), lanes: 1 };
    let mut tower = subject.device.load_tower(vision.tower(), limits).unwrap();
    for file in recorded.files() {
        for patches in vision.patches(Picture::open(file).unwrap().decode().unwrap()) {
            tower.begin(0, patches).unwrap();
            let slices = std::iter::repeat_with(|| tower.advance(0, u64::MAX).unwrap().embeddings);
            found.extend(slices.flatten().next().unwrap());
        }
    }
    recorded.embeddings_distance(&found)
}

fn with_pictures(model: &Model, recorded: &PicturePrompt) -> Prompt {
    let (tokens, mut end) = (recorded.tokens(), 0);
    let place = |file| {
        let picture = Picture::open(file).unwrap();
        let layout = model.vision().unwrap().layout(picture.size()).unwrap();
        let start =
            (end..tokens.len()).find(|&at| tokens[at..].starts_with(&layout.tokens)).unwrap();
        end = start + layout.tokens.len();
        PlacedPicture { start, picture, layout: layout.into() }
    };
    Prompt { pictures: recorded.files().into_iter().map(place).collect(), ..tokens.into() }
}

fn submit(engine: &Engine, prompt: &Prompt) -> Events {
    let memory = || Budget::unlimited().share().reservation();
    let greedy = settings(&json!({"temperature": 0, "ignore_eos": true}));
    let compiled = CompiledSettings::new(greedy.into(), engine.vocabulary(), memory());
    let mut generate = Generate::new(compiled.unwrap());
    generate.max_tokens = ANSWER.try_into().ok();
    engine.submit(Request::new(vec![prompt.clone()], Work::Generate(generate)), memory()).unwrap()
}

/// In F32, beside a text, with short chunks and steps ahead, and then from the cache.
pub fn a_picture_gets_the_cpus_tokens_through_the_engine(subject: &Subject, name: &str) {
    let (model, recorded) = open(name, Encoding::F32);
    let prompts = [vec![7, 8, 9].into(), with_pictures(&model, &recorded)];
    let cpu: Arc<dyn Device> = Arc::new(CpuOptions::default());
    let [found, expected] = [&subject.device, &cpu].map(|device| {
        start(device, &model, |config| {
            (config.key_type, config.value_type) = (KvType::F32, KvType::F32);
            (config.asynchronous, config.slots) = (true, 2.try_into().unwrap());
            config.context_size = 512.try_into().ok();
            config.batch_tokens = 24.try_into().unwrap();
        })
    });
    let expected = prompts.each_ref().map(|prompt| tokens(submit(&expected, prompt)));
    assert_eq!(prompts.each_ref().map(|prompt| submit(&found, prompt)).map(tokens), expected);
    assert_eq!(tokens(submit(&found, &prompts[1])), expected[1], "from the cache");
    let (stats, pictures) = (found.stats(), recorded.pictures.len() as u64);
    assert!(stats.steps_ahead > 0 && stats.pictures_encoded == pictures, "{stats:?}");
}
