//! A digest that tells one model from another.

use std::fmt::Write;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use penstock_model::ModelInfo;
use ring::digest::{Context, SHA256};

/// Reading all of a model would delay every start, and training or quantizing changes nearly every
/// page of it. So this many pages stand for each file.
const SAMPLES: u64 = 64;
const SAMPLE_BYTES: u64 = 4096;

/// It does not depend on where the model is kept.
pub fn digest(model: &ModelInfo) -> String {
    let mut digest = Context::new(&SHA256);
    let ModelInfo { weight_type, weight_bytes, alterations, .. } = model;
    digest.update(format!("{weight_type:?} {weight_bytes} {alterations}").as_bytes());
    let parts = [&model.path].into_iter().chain(&model.adapters).chain(&model.control_vectors);
    for path in parts.flat_map(|part| files_of(part)) {
        if sample(&path, &mut digest).is_err() {
            // Weights that cannot be read equal no others.
            digest.update(penstock_chat::random_id(32).as_bytes());
        }
    }
    hex(digest)
}

fn files_of(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.to_owned()] };
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|path| path.extension().is_some_and(|it| it == "safetensors" || it == "json"));
    files.sort();
    files
}

fn sample(path: &Path, digest: &mut Context) -> io::Result<()> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    digest.update(&size.to_le_bytes());
    let mut page = vec![0; size.min(SAMPLE_BYTES) as usize];
    for index in 0..SAMPLES {
        file.read_exact_at(&mut page, size.saturating_sub(SAMPLE_BYTES) * index / (SAMPLES - 1))?;
        digest.update(&page);
    }
    Ok(())
}

pub fn hex(digest: Context) -> String {
    digest.finish().as_ref()[..16].iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use penstock_model::{Model, ModelOptions};
    use penstock_testkit::{Encoding, TinyModel};

    #[test]
    fn all_that_changes_the_logits_changes_the_digest() {
        let tiny = TinyModel::random(1);
        let (file, vector) = (tiny.temp_gguf(Encoding::F32), tiny.control_vector(1).temp());
        let adapters = [1, 2].map(|seed| tiny.adapter(seed).gguf().temp());
        let edits: [&dyn Fn(&mut ModelOptions); 7] = [
            &|_| {},
            &|options| options.rope.factor = Some(2.0),
            &|options| drop(options.metadata.insert("llama.rope.freq_base".into(), 9.0.into())),
            &|options| options.adapters.push(adapters[0].path().into()),
            &|options| options.adapters.push(adapters[1].path().into()),
            &|options| options.steering.vectors.push((vector.path().into(), 1.0)),
            &|options| options.steering.vectors.push((vector.path().into(), 2.0)),
        ];
        let digest = |edit: &dyn Fn(&mut ModelOptions)| {
            let mut options = ModelOptions::default();
            edit(&mut options);
            super::digest(Model::open_with(file.path(), &options).unwrap().info())
        };
        assert_eq!(digest(edits[5]), digest(edits[5]));
        assert_eq!(BTreeSet::from(edits.map(digest)).len(), edits.len());
    }
}
