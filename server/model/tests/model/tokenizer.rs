use penstock_model::{Model, TokenKind, Tokenizer, VocabularyKind};
use penstock_testkit::vocabulary::{self, END_OF_TEXT, IM_END, IM_START, id};
use penstock_testkit::{Encoding, Gguf};
use serde_json::{Map, Value, json};

use crate::smallest_model;

/// Seeded texts with every kind of character that pre-tokenizers treat apart.
pub fn corpus() -> Vec<String> {
    let parts = "the, water,Don't,I'LL, ,   ,\n,\r\n\n,\t,\u{a0},\u{3000},7,12345,٣²,!!,(x),é,\
        e\u{301},日本語,Привет,😀,👩‍👩‍👧,\0,\x1b,\x7f,\u{ad},<|im_end|>,<|im_,<|endoftext|>";
    let parts: Vec<_> = parts.split(',').collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |length| (0..length).map(|_| parts[random.usize(..parts.len())]).collect();
    (0..300).map(|index| text(index % 12)).collect()
}

fn both_formats() -> [Tokenizer; 2] {
    let model = smallest_model();
    [model.temp_gguf(Encoding::F32), model.temp_folder(Encoding::F32)]
        .map(|file| Tokenizer::open(file).unwrap())
}

/// The text of each token, with bars between.
pub fn cut(tokenizer: &Tokenizer, text: &str, add_special: bool, parse_special: bool) -> String {
    let ids = tokenizer.encode(text, add_special, parse_special);
    let piece = |&id| tokenizer.token_bytes(id).escape_ascii().to_string();
    ids.iter().map(piece).collect::<Vec<_>>().join("|")
}

#[test]
fn both_formats_encode_alike_and_decode_to_the_same_text() {
    let [gguf, folder] = both_formats();
    for (text, parse_special) in corpus().iter().zip([false, true].into_iter().cycle()) {
        let ids = gguf.encode(text, false, parse_special);
        assert_eq!(folder.encode(text, false, parse_special), ids, "{text:?}");
        assert_eq!(&gguf.decode(&ids, true), text);
    }
    for (id, bytes) in (0..).zip(vocabulary::tokens()) {
        assert_eq!([gguf.token_bytes(id), folder.token_bytes(id)], [bytes; 2]);
    }
}

#[test]
fn control_tokens_are_parsed_and_shown_only_on_request() {
    for tokenizer in both_formats() {
        let ids = tokenizer.encode("<|im_start|> water", true, true);
        assert_eq!(ids, [IM_START, id(" water")]);
        assert_eq!(tokenizer.decode(&ids, false), " water");
        assert!(!tokenizer.encode("<|im_start|> water", true, false).contains(&IM_START));
        assert_eq!((tokenizer.bos(), tokenizer.eos()), (Some(IM_START), Some(IM_END)));
        assert_eq!(tokenizer.decode(&[u32::MAX], true), "");
    }
}

#[test]
fn each_pre_tokenizer_cuts_words_in_its_own_way() {
    for (name, wanted) in [
        ("smollm", r"1|2|1|2|1|2| |!!|\n|\n|ing"),
        ("gpt-2", r"12|12|12| |!!|\n|\n|ing"),
        ("llama-bpe", r"<|im_start|>|12|1|2|12| |!!|\n\n|ing"),
    ] {
        let mut gguf = smallest_model().gguf(Encoding::F32);
        gguf.set("tokenizer.ggml.pre", name);
        let tokenizer = Tokenizer::open(gguf.temp()).unwrap();
        assert_eq!(cut(&tokenizer, "121212 !!\n\ning", true, true), wanted, "{name}");
    }
}

#[test]
fn a_model_declares_end_tokens_suppressed_tokens_and_sampler_settings() {
    let mut gguf = smallest_model().gguf(Encoding::F32);
    gguf.set("tokenizer.ggml.eot_token_id", 50u32);
    gguf.set("tokenizer.ggml.suppress_tokens", vec![7, -1, 9000]);
    gguf.set("general.sampling.temp", 0.5);
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.generation_config = json!({"eos_token_id": [2, 50], "suppress_tokens": [7, 9000]});
    for file in [gguf.temp(), folder.temp()] {
        let model = Model::open(file).unwrap();
        assert_eq!(model.tokenizer().end_tokens(), [END_OF_TEXT, IM_END, 50]);
        assert_eq!(model.tokenizer().suppressed_tokens(), [7]);
    }
    let sampling = json!(Model::open(gguf.temp()).unwrap().info().sampling);
    assert_eq!(sampling, json!({"general.sampling.temp": 0.5}));
}

#[test]
fn a_folder_adds_what_its_post_processor_says_whatever_its_configuration_says() {
    let mut folder = smallest_model().folder(Encoding::F32);
    let single = json!([{"SpecialToken": {"id": "<|endoftext|>"}}, {"Sequence": {"id": "A"}}]);
    let template = json!({"type": "TemplateProcessing", "single": single});
    folder.tokenizer["post_processor"] = json!({"type": "Sequence", "processors": [template]});
    let tokenizer = Tokenizer::open(folder.temp()).unwrap();
    assert_eq!(tokenizer.encode("a", true, false), [END_OF_TEXT, id("a")]);
    assert_eq!(tokenizer.encode("a", false, false), [id("a")]);

    folder.tokenizer_config["add_bos_token"] = false.into();
    folder.tokenizer_config["add_eos_token"] = true.into();
    assert_eq!(
        Tokenizer::open(folder.temp()).unwrap().encode("a", true, false),
        [END_OF_TEXT, id("a")]
    );
    folder.tokenizer["post_processor"] = Value::Null;
    assert_eq!(Tokenizer::open(folder.temp()).unwrap().encode("a", true, false), [id("a")]);
}

#[test]
fn added_tokens_are_always_whole_and_the_longer_of_two_wins() {
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.tokenizer["added_tokens"].as_array_mut().unwrap().extend([
        json!({"id": 500, "content": "xy"}),
        json!({"id": 501, "content": "yzz", "rstrip": true}),
    ]);
    let tokenizer = Tokenizer::open(folder.temp()).unwrap();
    assert_eq!(cut(&tokenizer, "xyzz  xy a", false, false), "x|yzz|xy| a");
    assert_eq!(tokenizer.token_kind(500), TokenKind::UserDefined);
    assert_eq!(tokenizer.decode(&[500], false), "xy");
}

const PIECES: [(&str, f32); 9] = [
    ("▁", -9.0),
    ("a", -9.0),
    ("b", -9.0),
    ("c", -9.0),
    ("bc", -1.0),
    ("ab", -2.0),
    ("▁a", -3.0),
    ("▁▁", -4.0),
    ("▁▁▁", -4.0),
];

pub fn sentencepiece_spellings() -> Vec<String> {
    let control = ["<unk>", "<s>", "</s>"].map(String::from).into_iter();
    let bytes = (0..=255).map(|byte| format!("<0x{byte:02X}>"));
    control.chain(bytes).chain(PIECES.map(|(piece, _)| piece.into())).collect()
}

#[test]
fn sentencepiece_joins_the_best_pair_first_and_falls_back_to_bytes() {
    let mut gguf = Gguf::default();
    gguf.set("tokenizer.ggml.model", "llama");
    gguf.set("tokenizer.ggml.tokens", sentencepiece_spellings());
    gguf.set("tokenizer.ggml.token_type", [&[2, 3, 3][..], &[6; 256], &[1; 9]].concat());
    gguf.set("tokenizer.ggml.scores", [&[0.0; 259][..], &PIECES.map(|(_, score)| score)].concat());
    let tokenizer = Tokenizer::open(gguf.temp()).unwrap();
    assert_eq!(tokenizer.vocabulary_kind(), VocabularyKind::SentencePiece);
    assert_eq!(cut(&tokenizer, "abc é</s>ab", true, true), r"<s>| a|bc| |\xc3|\xa9|</s>| |ab");
    assert_eq!(cut(&tokenizer, "    ", false, true), "   |  ", "ties go to the leftmost pair");
    assert_eq!(tokenizer.encode("", true, true), [1]);

    gguf.set("tokenizer.ggml.add_space_prefix", false);
    assert_eq!(cut(&Tokenizer::open(gguf.temp()).unwrap(), "abc", false, true), "a|bc");
}

#[test]
fn a_folder_may_hold_sentencepiece_as_merges() {
    let ids: Map<_, _> =
        sentencepiece_spellings().into_iter().zip((0..).map(Value::from)).collect();
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.tokenizer = json!({
        "added_tokens": [{"id": 2, "content": "</s>", "special": true}],
        "normalizer": {"type": "Sequence", "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ]},
        "model": {"vocab": ids, "merges": [["b", "c"], ["a", "b"], ["▁", "a"]], "byte_fallback": true},
    });
    let tokenizer = Tokenizer::open(folder.temp()).unwrap();
    assert_eq!(cut(&tokenizer, "abc é</s>ab", false, true), r" a|bc| |\xc3|\xa9|</s>| |ab");
}
