//! The pictures that `--image` names, and their places in a prompt.

use anyhow::{Context, Result, anyhow};
use penstock_engine::{PlacedPicture, Prompt};
use penstock_model::Model;
use penstock_picture::Picture;

use crate::args::Options;

pub fn read(options: &Options) -> Result<Vec<Picture>> {
    let read = |path: &String| {
        let open = || {
            let picture = Picture::open(std::fs::read(path)?)?;
            picture.decode()?;
            anyhow::Ok(picture)
        };
        open().with_context(|| format!("--image {path:?}"))
    };
    options.pictures.files.iter().map(read).collect()
}

/// Each picture takes the place of the next of the model's own spellings of one.
pub fn place(model: &Model, mut tokens: Vec<u32>, pictures: &[Picture]) -> Result<Prompt> {
    let Some(vision) = model.vision() else { return Ok(tokens.into()) };
    let spelling = model.tokenizer().encode(vision.spelling(), false, true);
    let (mut placed, mut from) = (Vec::new(), 0);
    for (picture, number) in pictures.iter().zip(1..) {
        let offset = tokens[from..].windows(spelling.len()).position(|it| it == spelling);
        let start = from + offset.context("the chat template leaves out a picture")?;
        let layout = vision.layout(picture.size());
        let layout = layout.map_err(|cause| anyhow!("--image number {number}: {cause}"))?;
        tokens.splice(start..start + spelling.len(), layout.tokens.iter().copied());
        from = start + layout.tokens.len();
        placed.push(PlacedPicture { start, picture: picture.clone(), layout: layout.into() });
    }
    Ok(Prompt { pictures: placed.into(), ..tokens.into() })
}
