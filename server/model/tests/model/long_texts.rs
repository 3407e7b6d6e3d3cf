//! A long text gets the tokens that the `tokenizers` crate gives it whole, within `encode_cost`.

use penstock_model::Tokenizer;
use penstock_testkit::ThreadAllocations;
use serde_json::{Map, Value, json};

use crate::vocabularies::Recording;

pub fn of_folder(file: &Value) -> Tokenizer {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokenizer.json"), file.to_string()).unwrap();
    Tokenizer::open(folder).unwrap()
}

/// Files of each kind, with each step that is not left to the library.
fn files() -> Vec<Value> {
    let pieces = Recording::sentencepiece().folder["model"].clone();
    let file = |model: &Value, normalizer: Value, words: Value| json!({"model": model, "normalizer": normalizer, "pre_tokenizer": words});
    let marks = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true});
    let tiny = crate::smallest_model().folder(penstock_testkit::Encoding::F32).tokenizer;
    let vocab = json!({"[UNK]": 0, "a": 1, "##a": 2, "e": 3, "!": 4, "日": 5, "the": 6, "7": 7});
    let wordpiece = json!({"type": "WordPiece", "vocab": vocab, "unk_token": "[UNK]",
        "continuing_subword_prefix": "##", "max_input_chars_per_word": 100});
    let bert = json!({"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
        "strip_accents": null, "lowercase": true});
    let metaspace = json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"});
    let mut files = vec![
        file(&pieces, marks, Value::Null),
        file(&tiny["model"], json!({"type": "NFC"}), bytes),
        file(&wordpiece, bert, json!({"type": "BertPreTokenizer"})),
        file(&pieces, json!({"type": "NFKC"}), metaspace),
        file(&pieces, json!({"type": "Lowercase"}), json!({"type": "Whitespace"})),
    ];
    for behavior in ["Removed", "Isolated", "Contiguous", "MergedWithPrevious", "MergedWithNext"] {
        for (pattern, invert) in [("[et]", false), ("[a-m]+", true), ("e*", false)] {
            let split = json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior,
                "invert": invert});
            files.push(file(&pieces, Value::Null, split));
        }
    }
    files
}

#[test]
fn a_long_text_gets_the_tokens_that_the_library_gives_it_whole() {
    let prose = Recording::sentencepiece().texts.concat();
    let prose = &prose[..prose.floor_char_boundary(12_000)];
    let unbroken: String =
        prose.chars().filter(char::is_ascii_alphabetic).cycle().take(9000).collect();
    let runs = format!("{}a{}{}", " ".repeat(5001), "é😀".repeat(1500), "e".repeat(5001));
    for (index, file) in files().iter().enumerate() {
        let library: tokenizers::Tokenizer = file.to_string().parse().unwrap();
        let ours = of_folder(file);
        let texts = [&prose[..prose.floor_char_boundary(1500)], prose, &unbroken, &runs];
        for text in &texts[..if index < 4 { 4 } else { 1 }] {
            let wanted = library.encode(*text, false).unwrap();
            assert!(
                ours.encode(text, false, false) == wanted.get_ids(),
                "file {index}: {text:.20}"
            );
        }
    }
}

/// Each merge ranks above the one to its left, so the last letter decides every token before it.
#[test]
fn a_merge_that_reaches_far_back_is_followed() {
    let letters: Vec<_> = ('\u{4e00}'..).take(2001).map(String::from).collect();
    let merges: Vec<_> = letters.windows(2).rev().collect();
    let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
    let spellings = bytes.chain(letters.clone()).chain(merges.iter().map(|pair| pair.concat()));
    let vocab: Map<_, _> = spellings.zip((0..).map(Value::from)).collect();
    let tokenizer =
        of_folder(&json!({"model": {"vocab": vocab, "merges": merges, "byte_fallback": true}}));
    for count in [2000, 2001] {
        let ids = tokenizer.encode(&letters[..count].concat(), false, false);
        let pairs = letters[..count].rchunks(2).rev().map(<[String]>::concat);
        assert!(ids.iter().map(|&id| tokenizer.decode(&[id], false)).eq(pairs), "{count}");
    }
}

#[test]
fn any_text_is_encoded_within_its_cost() {
    const BYTES: usize = 100_000;
    let gguf = [Recording::byte_level(), Recording::sentencepiece()];
    let llama = json!({"tokenizer.ggml.pre": "llama-bpe"});
    let gguf = gguf.iter().map(|recording| recording.gguf_tokenizer(llama.as_object().unwrap()));
    for tokenizer in gguf.chain(files()[..3].iter().map(of_folder)) {
        for unit in ["7", "e", " ", "\u{301}", "!\n"] {
            let text = unit.repeat(BYTES / unit.len()) + "a";
            // The fixed part is for tables that the first use fills, and would hide the rest here.
            tokenizer.encode(&text[..100], false, false);
            let (ids, peak) = ThreadAllocations::peak(|| tokenizer.encode(&text, false, true));
            let allowed = tokenizer.encode_cost(BYTES) - tokenizer.encode_cost(0) + (1 << 20);
            assert!(!ids.is_empty() && peak <= allowed, "{tokenizer:?} took {peak} for {unit:?}");
        }
        assert!(tokenizer.encode_cost(2 << 20) <= 132 << 20);
    }
}
