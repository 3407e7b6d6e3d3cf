//! Prompts with pictures, on a model of each family.

mod caching;
mod decoding_again;
mod determinism;
mod sharing;
mod state;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use penstock_engine::{Engine, EngineConfig, PlacedPicture};
use penstock_model::Model;
use penstock_picture::Picture;
use penstock_testkit::{VisionRecording, pictures};

use crate::kinds::{ask, text};
use crate::support::{Case, count, start};

/// Several tiles; a grid and a recurrent state; whole tiles and a window that is shorter than they are.
const FAMILIES: [&str; 3] = ["idefics3", QWEN, "gemma-4-31b"];
const QWEN: &str = "qwen-3.5";
const CONTEXT: usize = 384;

#[derive(Clone, Copy)]
enum Part {
    /// A seed and a length.
    Text(u64, usize),
    /// A seed. All have one size, and so the same tokens.
    Photo(u64),
}

fn model(name: &str) -> Model {
    static OPENED: Mutex<BTreeMap<String, Model>> = Mutex::new(BTreeMap::new());
    let open = || Model::open(VisionRecording::named(name).folder().temp()).unwrap();
    OPENED.lock().unwrap().entry(name.into()).or_insert_with(open).clone()
}

fn serve(model: &Model, change: impl FnOnce(&mut EngineConfig)) -> Engine {
    start(model, |config| {
        (config.context_size, config.kv_tokens) = (Some(count(CONTEXT)), Some(count(8 * CONTEXT)));
        change(config);
    })
}

fn add_picture(case: &mut Case, model: &Model, file: Vec<u8>) {
    let picture = Picture::open(file).unwrap();
    let layout = Arc::new(model.vision().unwrap().layout(picture.size()).unwrap());
    let start = case.prompt.len();
    case.prompt.extend(&layout.tokens);
    case.pictures =
        [&case.pictures[..], &[PlacedPicture { start, picture, layout }]].concat().into();
}

/// It asks for four tokens.
fn case(model: &Model, parts: &[Part]) -> Case {
    let mut case = ask(&[], 4);
    for &part in parts {
        match part {
            Part::Text(seed, length) => case.prompt.extend(text(seed, length)),
            Part::Photo(seed) => add_picture(&mut case, model, pictures::png(240, 168, seed)),
        }
    }
    case
}

/// Where its last picture's last tile ends.
fn end_of_rows(case: &Case) -> usize {
    let placed = case.pictures.last().unwrap();
    placed.start + placed.layout.tiles.last().unwrap().rows.end
}

/// The pictures that it has encoded, and those that it has found in a cache.
fn counts(engine: &Engine) -> (u64, u64) {
    (engine.stats().pictures_encoded, engine.stats().pictures_cached)
}
