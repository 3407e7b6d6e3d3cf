mod adapted_families;
mod adapters;
mod changed_files;
mod checkpoints;
mod digests;
mod families;
mod faulty_folders;
mod faulty_ggufs;
mod faulty_quantized;
mod faulty_towers;
mod folder_templates;
mod folder_tokenizers;
mod forward;
mod layouts;
mod long_texts;
mod mlx_layouts;
mod opening;
mod quantized;
mod quantized_cases;
mod quantized_families;
mod quantized_folders;
mod retrieval;
mod rope;
mod run;
mod settings;
mod smollm;
mod template;
mod template_memory;
mod token_tables;
mod tokenizer;
mod towers;
mod unigram;
mod vision;
mod vocabularies;

use std::path::Path;

use penstock_model::Model;
use penstock_testkit::{Shape, ThreadAllocations, TinyModel};

#[global_allocator]
static ALLOCATOR: ThreadAllocations = ThreadAllocations;

/// For tests that write many files and run none.
fn smallest_model() -> TinyModel {
    let shape =
        Shape { layers: 1, width: 32, hidden_width: 32, heads: 2, kv_heads: 1, ..Shape::default() };
    TinyModel::random_with(shape, 1)
}

/// Asserts that opening `model` fails with one line that names its path and holds `cause`.
#[track_caller]
fn assert_refused(model: impl AsRef<Path>, cause: &str) {
    let path = model.as_ref();
    let Err(error) = Model::open(path) else { panic!("it opened, despite: {cause}") };
    let message = error.to_string();
    assert!(message.starts_with(path.to_str().unwrap()), "{message}");
    assert!(message.contains(cause), "expected {cause:?} in {message:?}");
    assert!(!message.contains(char::is_control), "{message:?}");
}
