//! The files that shape a folder's tokenizer. The expected pieces follow transformers 5's rules.

use std::fs;

use penstock_model::{Model, Tokenizer};
use penstock_testkit::Encoding;
use penstock_testkit::vocabulary::{self, END_OF_TEXT, IM_END};
use serde_json::{Map, Value, json};

use crate::tokenizer::{cut, sentencepiece_spellings};
use crate::{assert_refused, smallest_model};

const WORD_PIECES: &str = "[PAD] [UNK] [CLS] [SEP] tall Tall cafe café 日 日本 ##s";

/// Each file is a JSON value, or else the text of a string.
pub fn open(files: &Value) -> Result<Tokenizer, String> {
    open_with(files, None)
}

fn open_with(files: &Value, model: Option<&[u8]>) -> Result<Tokenizer, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, file) in files.as_object().unwrap() {
        let text = file.as_str().map_or_else(|| file.to_string(), Into::into);
        fs::write(folder.path().join(name), text).unwrap();
    }
    if let Some(bytes) = model {
        fs::write(folder.path().join("tokenizer.model"), bytes).unwrap();
    }
    Tokenizer::open(&folder).map_err(|error| error.to_string())
}

fn numbered(spellings: impl IntoIterator<Item = impl Into<String>>) -> Map<String, Value> {
    spellings.into_iter().map(Into::into).zip((0..).map(Value::from)).collect()
}

/// It keeps case and accents, and puts nothing around a text.
fn cased_bert() -> Value {
    json!({
        "added_tokens": [{"id": 11, "content": "Nile", "normalized": true}],
        "normalizer": {
            "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
            "strip_accents": null, "lowercase": false,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "unk_token": "[UNK]", "vocab": numbered(WORD_PIECES.split(' '))},
    })
}

#[test]
fn casing_is_as_the_tokenizers_configuration_and_sentence_transformers_declare() {
    let (cased, generic) =
        (json!({"do_lower_case": false}), json!({"tokenizer_class": "PreTrainedTokenizerFast"}));
    for (config, sentence, wanted) in [
        (json!({"do_lower_case": true}), json!({}), &[2, 4, 6, 8, 1, 11, 3][..]),
        (json!({}), json!({"do_lower_case": false}), &[2, 4, 6, 8, 1, 11, 3]),
        (cased.clone(), json!({}), &[2, 5, 7, 8, 1, 1, 3]),
        (json!({"strip_accents": false}), json!({}), &[2, 4, 7, 8, 1, 11, 3]),
        (json!({"tokenize_chinese_chars": false}), json!({}), &[2, 4, 6, 9, 11, 3]),
        (cased.clone(), json!({"do_lower_case": true}), &[2, 4, 7, 8, 1, 11, 3]),
        (cased, json!({"tokenizer_args": {"do_lower_case": true}}), &[2, 4, 6, 8, 1, 11, 3]),
        (generic.clone(), json!({}), &[5, 7, 8, 1, 1]),
        (generic, json!({"do_lower_case": true}), &[4, 7, 8, 1, 11]),
    ] {
        let files = json!({
            "config.json": {"model_type": "bert"}, "tokenizer.json": cased_bert(),
            "tokenizer_config.json": config, "sentence_bert_config.json": sentence,
        });
        let found = open(&files).unwrap().encode("Tall café 日本 NILE", true, true);
        assert_eq!(found, wanted, "{config} {sentence}");
    }
}

#[test]
fn an_older_post_processor_surrounds_a_text() {
    let mut tokenizer = cased_bert();
    tokenizer["added_tokens"] = json!([
        {"id": 2, "content": "[CLS]", "special": true}, {"id": 3, "content": "[SEP]", "special": true},
    ]);
    tokenizer["post_processor"] =
        json!({"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]});
    assert_eq!(
        open(&json!({"tokenizer.json": tokenizer})).unwrap().encode("tall", true, true),
        [2, 4, 3]
    );
}

#[test]
fn a_list_of_word_pieces_is_a_tokenizer() {
    let mut files = json!({
        "config.json": {"model_type": "bert"}, "vocab.txt": WORD_PIECES.replace(' ', "\r\n"),
        "added_tokens.json": {"nile": 11, "<q>": 12},
        "special_tokens_map.json": {"additional_special_tokens": ["<q>"]},
    });
    let tokenizer = open(&files).unwrap();
    assert_eq!(tokenizer.encode("Talls[SEP]NILE<q>", true, true), [2, 4, 10, 3, 11, 12, 3]);
    assert!(tokenizer.is_control(12) && !tokenizer.is_control(11));
    files["tokenizer_config.json"] = json!({"tokenizer_class": "BertJapaneseTokenizer"});
    assert!(open(&files).unwrap_err().contains("vocab.txt: does not say how to cut"));
}

#[test]
fn a_vocabulary_with_its_merges_is_a_tokenizer() {
    let model = &smallest_model().folder(Encoding::F32).tokenizer["model"];
    let merges = model["merges"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let merges = ["#version: 0.2"].into_iter().chain(merges).collect::<Vec<_>>().join("\n");
    for (config, wanted) in [
        (json!({"tokenizer_class": "GPT2Tokenizer"}), r"t|h|e|12|e|\xcc|\x81|<|endoftext|>"),
        (json!({"tokenizer_class": "Qwen2Tokenizer"}), r"t|h|e|1|2|\xc3\xa9|<|endoftext|>"),
        (
            json!({"tokenizer_class": "GPT2TokenizerFast", "add_prefix_space": true, "add_bos_token": true}),
            r"<|endoftext|>| the|12|e|\xcc|\x81|<|endoftext|>",
        ),
    ] {
        let files = json!({"vocab.json": model["vocab"], "merges.txt": merges, "tokenizer_config.json": config});
        assert_eq!(cut(&open(&files).unwrap(), "the12e\u{301}<|endoftext|>", true, true), wanted);
    }
}

#[test]
fn mistrals_pattern_replaces_the_files_own_only_when_asked_for() {
    let tokenizer = smallest_model().folder(Encoding::F32).tokenizer;
    for (fixes, wanted) in [(false, "12"), (true, "1|2")] {
        let mut files = json!({
            "config.json": {"model_type": "mistral3"}, "tokenizer.json": tokenizer,
            "tokenizer_config.json": {"fix_mistral_regex": fixes},
        });
        files["tokenizer.json"]["pre_tokenizer"] =
            json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
        assert_eq!(cut(&open(&files).unwrap(), "12", false, true), wanted);
    }
}

/// `model_type` is 1 for Unigram, and 2 for BPE.
fn model_proto(model_type: u8) -> Vec<u8> {
    let field = |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len() as u8], bytes].concat();
    let piece = |(id, text): (usize, &String)| {
        let kind = [2, 3, 3].get(id).copied().unwrap_or(if id < 259 { 6 } else { 1 });
        field(
            1,
            &[&field(1, text.as_bytes())[..], &[2 << 3 | 5, 0, 0, 0, 0, 3 << 3, kind]].concat(),
        )
    };
    let pieces: Vec<_> = sentencepiece_spellings().iter().enumerate().flat_map(piece).collect();
    [pieces, field(2, &[3 << 3, model_type]), field(3, &field(1, b"identity"))].concat()
}

#[test]
fn llamas_class_marks_spaces_as_its_configuration_declares_in_either_form() {
    let described = json!({
        "normalizer": {"type": "Prepend", "prepend": "▁"},
        "model": {
            "vocab": numbered(sentencepiece_spellings()), "byte_fallback": true,
            "merges": [["b", "c"], ["a", "b"], ["▁", "a"]],
        },
    });
    for (mut config, wanted) in [
        (json!({"legacy": true}), r" a|bc| |\xc3|\xa9|</s>| |ab"),
        (json!({"legacy": false}), r" a|bc| |\xc3|\xa9|</s>|ab"),
        (json!({"add_prefix_space": false}), r"a|bc| |\xc3|\xa9|</s>|ab"),
    ] {
        (config["tokenizer_class"], config["add_bos_token"]) =
            ("LlamaTokenizer".into(), true.into());
        let mut files = json!({"tokenizer_config.json": config});
        let older = open_with(&files, Some(&model_proto(2))).unwrap();
        assert_eq!(cut(&older, "abc é</s>ab", true, true), format!("<s>|{wanted}"));
        files["tokenizer.json"] = described.clone();
        assert_eq!(cut(&open(&files).unwrap(), "abc é</s>ab", true, true), wanted);
    }
}

#[test]
fn a_sentencepiece_model_of_no_class_has_the_usual_ends() {
    let files = json!({"tokenizer_config.json": {"add_bos_token": true, "add_eos_token": true}});
    let tokenizer = open_with(&files, Some(&model_proto(2))).unwrap();
    assert_eq!(cut(&tokenizer, "abc", true, true), "<s>| a|bc|</s>");
}

#[test]
fn a_sentencepiece_model_that_is_cut_or_is_of_another_kind_is_refused() {
    let whole = model_proto(2);
    for end in (1..40).chain(whole.len() - 20..whole.len()) {
        assert!(open_with(&json!({}), Some(&whole[..end])).unwrap_err().contains("is cut short"));
    }
    assert!(open_with(&json!({}), Some(&model_proto(1))).unwrap_err().contains("only as BPE"));
}

#[test]
fn an_added_token_that_has_no_row_is_plain_text_whatever_its_job() {
    let rows = vocabulary::tokens().len();
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.tokenizer_config["added_tokens_decoder"] = json!({
        rows.to_string(): {"content": "[PAD]", "special": true},
        (rows + 1).to_string(): {"content": "</s>", "special": true},
    });
    folder.tokenizer_config["pad_token"] = "[PAD]".into();
    folder.tokenizer_config["eos_token"] = "</s>".into();
    folder.generation_config["suppress_tokens"] = json!([rows]);
    let tokenizer = Model::open(folder.temp()).unwrap().tokenizer();
    assert_eq!(cut(&tokenizer, "[PAD]", true, true), "[|P|A|D|]");
    assert_eq!(tokenizer.end_tokens(), [END_OF_TEXT, IM_END]);
    assert_eq!((tokenizer.eos(), tokenizer.suppressed_tokens()), (None, &[][..]));

    let single = json!([{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}]);
    folder.tokenizer["post_processor"] = json!({"type": "TemplateProcessing", "single": single});
    assert_refused(folder.temp(), "but the weights only");
}

#[test]
fn special_tokens_that_would_be_spelled_out_are_refused() {
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.tokenizer_config["split_special_tokens"] = true.into();
    assert_refused(folder.temp(), "split_special_tokens is true");
}
