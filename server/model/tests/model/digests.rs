use std::collections::BTreeSet;

use penstock_model::{Digests, Model, ModelOptions};
use penstock_testkit::{Encoding, TinyModel};

fn of(path: impl AsRef<std::path::Path>) -> Digests {
    Model::open(path).unwrap().digests().unwrap()
}

#[test]
fn any_one_byte_of_the_weights_changes_their_digest() {
    let bytes = TinyModel::random(1).gguf(Encoding::F32).to_bytes();
    let folder = tempfile::tempdir().unwrap();
    let places = (bytes.len() / 2..bytes.len()).step_by(bytes.len() / 80);
    let digests = places.clone().map(|place| {
        let (mut changed, path) = (bytes.clone(), folder.path().join(place.to_string()));
        changed[place] ^= 1;
        std::fs::write(&path, changed).unwrap();
        of(path).weights
    });
    assert_eq!(digests.collect::<BTreeSet<_>>().len(), places.count());
}

#[test]
fn every_part_of_a_split_file_and_a_folders_settings_count() {
    let [one, other] = [1, 2].map(|seed| TinyModel::random(seed).gguf(Encoding::F32));
    let [first, second] = [&one, &other].map(|gguf| gguf.temp_in_parts(2));
    let last = |first: &std::path::Path| first.to_str().unwrap().replace("00001-of", "00002-of");
    let before = of(&first).weights;
    assert_eq!(before, of(one.temp_in_parts(2)).weights);
    std::fs::copy(last(second.path()), last(first.path())).unwrap();
    assert_ne!(before, of(&first).weights);

    let folder = TinyModel::random(1).temp_folder(Encoding::F32);
    let (before, config) = (of(&folder).weights, folder.path().join("config.json"));
    std::fs::write(folder.path().join("eval_results.json"), "{}").unwrap();
    std::fs::write(folder.path().join("tokenizer_config.json"), "{}").unwrap();
    assert_eq!(before, of(&folder).weights);
    std::fs::write(&config, std::fs::read_to_string(&config).unwrap() + "\n").unwrap();
    assert_ne!(before, of(&folder).weights);
}

#[test]
fn the_norms_are_the_same_in_every_quantization_and_differ_between_models() {
    let tiny = TinyModel::random(1);
    let norms = of(tiny.temp_folder(Encoding::F32)).norms;
    for encoding in [Encoding::F16, Encoding::Q8_0, Encoding::Q4_0] {
        assert_eq!(of(tiny.temp_gguf(encoding)).norms, norms, "{encoding:?}");
    }
    assert_ne!(of(TinyModel::random(2).temp_gguf(Encoding::F32)).norms, norms);
}

#[test]
fn adapters_and_control_vectors_have_digests_of_their_own() {
    let tiny = TinyModel::random(1);
    let (file, vector) = (tiny.temp_gguf(Encoding::F32), tiny.control_vector(1).temp());
    let adapters = [1, 2].map(|seed| tiny.adapter(seed).gguf().temp());
    let [once, twice] = [1.0, 2.0].map(|scale| {
        let mut options = ModelOptions::default();
        options.adapters.extend(adapters.iter().map(|adapter| adapter.path().into()));
        options.steering.vectors.push((vector.path().into(), scale));
        Model::open_with(file.path(), &options).unwrap().digests().unwrap()
    });
    assert_eq!((once.weights, &once.adapters), (of(&file).weights, &twice.adapters));
    assert_ne!(once.adapters[0], once.adapters[1]);
    assert_ne!(once.steering, twice.steering);
}
