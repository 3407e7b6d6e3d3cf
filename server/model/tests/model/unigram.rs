//! Unigram and its table of replacements, against the `tokenizers` crate.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use fastrand::Rng;
use penstock_model::{Error, Tokenizer};
use penstock_testkit::{RetrievalModel, ThreadAllocations};
use serde_json::{Value, json};

const PIECES: [&str; 24] = [
    "the",
    "water",
    "pipe",
    "e",
    "in",
    "ﬁ",
    "™",
    "Ａ",
    "\u{301}",
    "\u{a0}",
    "\u{200b}",
    "\u{7}",
    "½",
    "東京",
    "вода",
    "☃",
    "👩‍🚀",
    "▁",
    " ",
    "  ",
    "\r\n",
    "\0",
    "</s>",
    "<mask>",
];

fn model() -> RetrievalModel {
    RetrievalModel::named("xlm-roberta")
}

fn open(file: &Value) -> Result<Tokenizer, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    Tokenizer::open(folder)
}

fn texts() -> Vec<String> {
    let mut rng = Rng::with_seed(1);
    let mut text = |count| (0..count).map(|_| PIECES[rng.usize(..PIECES.len())]).collect();
    let mut texts: Vec<String> = (0..300).map(|index| text(index % 12)).collect();
    texts.push("thewaterinpipe".repeat(200));
    texts
}

#[track_caller]
fn assert_equals_library(ours: &Tokenizer, file: &Value, skipped: &str) {
    let library: tokenizers::Tokenizer = file.to_string().parse().unwrap();
    for text in texts().iter().filter(|text| !text.contains(skipped)) {
        assert_eq!(
            ours.encode(text, true, true),
            library.encode(&**text, true).unwrap().get_ids(),
            "{text:?}"
        );
    }
}

#[test]
fn each_form_of_the_vocabulary_gives_the_librarys_tokens() {
    let mut model = model();
    let file = model.file("tokenizer.json").clone();
    assert_equals_library(&Tokenizer::open(model.folder()).unwrap(), &file, "none");
    // The converter leaves the mask out.
    let gguf = Tokenizer::open(model.gguf().unwrap().temp()).unwrap();
    assert_equals_library(&gguf, &file, "<mask>");
    assert_eq!(gguf.around_a_pair(), [vec![0], vec![2, 2], vec![2]]);
    model.json.remove("tokenizer.json");
    assert_equals_library(&Tokenizer::open(model.folder()).unwrap(), &file, "none");
}

#[test]
fn a_folder_with_no_known_class_keeps_its_own_steps() {
    let mut file = model().file("tokenizer.json").take();
    let spaces = json!({"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "});
    file["normalizer"] = json!({"type": "Sequence", "normalizers": [file["normalizer"], spaces]});
    file["pre_tokenizer"] =
        json!({"type": "Metaspace", "replacement": "▁", "add_prefix_space": true});
    let tokenizer = open(&file).unwrap();
    assert_equals_library(&tokenizer, &file, "none");
    assert!(!tokenizer.encode("a</s>", false, false).contains(&2));
    assert_eq!(tokenizer.around_a_pair()[1], [2, 2]);
}

#[test]
fn one_long_word_is_encoded_within_its_cost() {
    let tokenizer = open(model().file("tokenizer.json")).unwrap();
    for unit in ["e", "½", "☃e", "\u{301}", "🇫"] {
        let text = unit.repeat(50_000 / unit.len());
        let (ids, peak) = ThreadAllocations::peak(|| tokenizer.encode(&text, false, true));
        let allowed = tokenizer.encode_cost(text.len()) - tokenizer.encode_cost(0);
        assert!(!ids.is_empty() && peak <= allowed, "{unit:?} took {peak}");
    }
}

fn with_table(mut file: Value, table: &[u8]) -> Result<Tokenizer, Error> {
    file["normalizer"]["precompiled_charsmap"] = BASE64_STANDARD.encode(table).into();
    open(&file)
}

#[test]
fn a_damaged_table_is_refused_or_does_no_harm() {
    let file = model().file("tokenizer.json").take();
    let table =
        BASE64_STANDARD.decode(file["normalizer"]["precompiled_charsmap"].as_str().unwrap());
    let (table, text, mut rng) = (table.unwrap(), PIECES.concat(), Rng::with_seed(2));
    let mut refused = 0;
    for _ in 0..100 {
        let mut damaged = table.clone();
        for _ in 0..20 {
            damaged[rng.usize(4..table.len())] = rng.u8(..);
        }
        match with_table(file.clone(), &damaged) {
            Ok(tokenizer) => {
                assert!(tokenizer.encode(&text, false, false).len() <= 16 * text.len());
            }
            Err(error) => {
                refused += usize::from(error.to_string().contains("precompiled_charsmap"));
            }
        }
    }
    assert!((1..100).contains(&refused), "{refused}");

    let mut inflating = table.clone();
    inflating.splice(table.len() - 1.., [b'a'; 200].into_iter().chain([0]));
    for bad in [&table[..3], &table[..500], &[0; 4], &[255; 64], &inflating] {
        let error = with_table(file.clone(), bad).unwrap_err().to_string();
        assert!(error.contains("precompiled_charsmap is damaged"), "{error}");
    }
}
