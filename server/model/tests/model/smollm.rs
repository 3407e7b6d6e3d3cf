//! The real model, from the real hub. The expected values are llama-server's answers.

use penstock_model::{Chat, Model, Tokenizer};
use penstock_testkit::{Gguf, smollm};
use serde_json::{Value, json};

#[test]
fn smollm_is_fetched_and_read_as_llama_server_reads_it() {
    let model = Model::open(smollm()).unwrap();
    let (info, tokenizer) = (model.info(), model.tokenizer());
    assert_eq!((info.parameters, info.training_context), (134_515_008, 8192));
    assert_eq!(tokenizer.end_tokens(), [0, 2, 4]);
    let cases: [(&str, &[u32]); 4] = [
        ("Don't  pay 1234!\n\n", &[8084, 982, 216, 2290, 216, 33, 34, 35, 36, 17, 1116]),
        ("日本 😀", &[23274, 115, 40993, 40303, 218]),
        ("<|im_start|>user\nHi<|im_end|>", &[1, 4093, 198, 26843, 2]),
        // Byte 4 has no token. It is dropped, and its neighbours stay apart.
        ("!\x04!", &[17, 17]),
    ];
    for (text, wanted) in cases {
        assert_eq!(tokenizer.encode(text, true, true), wanted, "{text:?}");
    }
    let messages = [json!({"role": "user", "content": "Hi"})];
    assert_eq!(
        model.chat_template().unwrap().render(&Chat::new(&messages)).unwrap(),
        "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face\
         <|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    );
}

#[test]
fn smollms_vocabulary_encodes_alike_from_gguf_metadata() {
    let folder = smollm();
    let file = std::fs::read(folder.join("tokenizer.json")).unwrap();
    let file: Value = serde_json::from_slice(&file).unwrap();
    let mut spellings = vec![""; 49_152];
    for (spelling, id) in file["model"]["vocab"].as_object().unwrap() {
        spellings[id.as_u64().unwrap() as usize] = spelling;
    }
    let merges = file["model"]["merges"].as_array().unwrap().iter().filter_map(Value::as_str);
    let mut gguf = Gguf::default();
    gguf.set("tokenizer.ggml.model", "gpt2");
    gguf.set("tokenizer.ggml.pre", "smollm");
    gguf.set("tokenizer.ggml.tokens", spellings);
    gguf.set("tokenizer.ggml.merges", merges.collect::<Vec<_>>());
    let [gguf, folder] =
        [Tokenizer::open(gguf.temp()), Tokenizer::open(folder)].map(Result::unwrap);
    for text in crate::tokenizer::corpus() {
        assert_eq!(gguf.encode(&text, true, true), folder.encode(&text, true, true), "{text:?}");
    }
}
