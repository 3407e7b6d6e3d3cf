//! Files that another program writes into while they are open.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use penstock_backend::graph::Op;
use penstock_model::{Model, ModelOptions};
use penstock_testkit::{Encoding, TinyModel};

const CHANGED: &str = "was changed or cut short";

fn opened(path: &Path) -> File {
    File::options().write(true).open(path).unwrap()
}

/// A file system's clock is coarse, so a file that was just made is dated back.
fn age(path: &Path) {
    opened(path).set_modified(SystemTime::now() - Duration::from_hours(1)).unwrap();
}

fn overwrite(path: &Path) {
    opened(path).write_all_at(&[1; 64], path.metadata().unwrap().len() - 64).unwrap();
}

fn cut(path: &Path) {
    opened(path).set_len(0).unwrap();
}

fn read_embedding(model: &Model) -> Vec<f32> {
    let graph = model.graph();
    let Op::Embed { table, .. } = &graph.ops()[0] else { panic!() };
    table.to_f32()
}

#[test]
fn a_change_while_the_weights_are_read_is_an_error_that_names_the_file() {
    let tiny = TinyModel::random(1);
    for (change, which) in [overwrite, cut].into_iter().flat_map(|it| [0, 1, 2].map(|at| (it, at)))
    {
        let (gguf, folder) = (tiny.temp_gguf(Encoding::F32), tiny.temp_folder(Encoding::F32));
        let adapter = tiny.adapter(1).gguf().temp();
        let shard = folder.path().join("model.safetensors");
        let (path, changed) =
            [(gguf.path(), gguf.path()), (folder.path(), &shard), (gguf.path(), adapter.path())]
                [which];
        age(changed);
        let options = ModelOptions { adapters: vec![adapter.path().into()], ..Default::default() };
        let model = Model::open_with(path, &options).unwrap();
        let outcome = model.read_weights(|| {
            change(changed);
            read_embedding(&model).len()
        });
        let error = outcome.unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}: {CHANGED}", changed.display())), "{error}");
    }
}

#[test]
fn pages_that_were_lost_count_even_if_the_file_is_put_back_as_it_was() {
    let file = TinyModel::random(1).temp_gguf(Encoding::F32);
    let (bytes, written) = (fs::read(&file).unwrap(), file.path().metadata().unwrap().modified());
    let model = Model::open(&file).unwrap();
    let outcome = model.read_weights(|| {
        cut(file.path());
        assert!(read_embedding(&model).iter().all(|&number| number == 0.0));
        fs::write(&file, bytes).unwrap();
        opened(file.path()).set_modified(written.unwrap()).unwrap();
    });
    assert!(outcome.unwrap_err().to_string().contains(CHANGED));
}

#[test]
fn with_checksums_the_bytes_decide_and_not_the_times() {
    let file = TinyModel::random(1).temp_gguf(Encoding::F32);
    age(file.path());
    let model = Model::open(&file).unwrap();
    model.digests().unwrap();
    fs::write(&file, fs::read(&file).unwrap()).unwrap();
    model.read_weights(|| ()).unwrap();

    let written = file.path().metadata().unwrap().modified().unwrap();
    // Until the file system's clock has moved on.
    while file.path().metadata().unwrap().modified().unwrap() == written {
        overwrite(file.path());
    }
    opened(file.path()).set_modified(written).unwrap();
    assert!(model.read_weights(|| ()).unwrap_err().to_string().contains(CHANGED));
}

#[test]
fn renaming_another_file_over_it_leaves_the_weights_and_their_digest() {
    let [file, other] = [1, 2].map(|seed| TinyModel::random(seed).temp_gguf(Encoding::F32));
    let model = Model::open(&file).unwrap();
    let before = read_embedding(&model);
    let digests = Model::open(&file).unwrap().digests().unwrap();
    fs::rename(&other, &file).unwrap();
    assert_eq!(model.read_weights(|| read_embedding(&model)).unwrap(), before);
    assert_eq!(model.digests().unwrap(), digests);
}
