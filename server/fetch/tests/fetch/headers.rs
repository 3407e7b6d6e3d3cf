//! A model that opens with no weights downloaded.

use std::fs;

use penstock_model::Model;
use penstock_testkit::{Encoding, GgufTensor, Shape, TinyModel};

use super::mock_hub::MockHub;
use super::real_server::RealServer;
use super::{User, bytes_below, write_folder};

#[test]
fn headers_alone_describe_a_model_as_its_files_do() {
    let root = tempfile::tempdir().unwrap();
    let bucket = root.path().join("models");
    let names = write_folder(&bucket.join("folder"));
    // The factors come after more weights than a header could be long, and zeros would be refused.
    let padding = (80 << 20) / size_of::<f32>() / Shape::default().width;
    let shape = Shape { padding, tied: false, ..Shape::default() };
    let mut gguf = TinyModel::random_with(shape, 1).gguf(Encoding::F32);
    let pairs = shape.head_size / 2;
    let factors = GgufTensor::new(&vec![2.0; pairs], pairs, Encoding::F32);
    gguf.tensors.insert("rope_freqs.weight".into(), factors);
    gguf.write(bucket.join("large.gguf")).unwrap();

    let server =
        RealServer::start("rclone", &["serve", "s3", root.path().to_str().unwrap()], "--addr");
    let read = |name: String| (name.clone(), fs::read(bucket.join("folder").join(name)).unwrap());
    let hub = MockHub::start(names.into_iter().map(read));
    let user = User::new().with("AWS_ENDPOINT_URL", &format!("http://{}", server.address));
    let user = user.with("HF_ENDPOINT", &hub.stub.url);
    for (uri, name) in [
        ("s3://models/large.gguf", "large.gguf"),
        ("s3://models/folder", "folder"),
        ("hf://owner/repo", "folder"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = user.fetcher.headers(uri, folder.path()).unwrap().path;
        let [found, whole] = [path, bucket.join(name)].map(|path| {
            let model = Model::open(path).unwrap();
            let info = model.info();
            let tokens = model.tokenizer().encode("one two", true, true);
            (info.parameters, info.weight_bytes, info.training_context, tokens)
        });
        assert_eq!(found, whole, "{uri}");
        assert!(bytes_below(folder.path()) < 1 << 20, "{uri}");
    }
    assert_eq!(bytes_below(user.home.path()), 0);
}
