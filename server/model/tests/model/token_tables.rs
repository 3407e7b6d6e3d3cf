//! The tables that a tokenizer keeps: their size, and that they merge as the `tokenizers` crate does.

use penstock_model::Tokenizer;
use penstock_testkit::{Gguf, ThreadAllocations};
use serde_json::{Map, Value, json};

use crate::long_texts::of_folder;

#[test]
fn a_large_vocabulary_keeps_few_bytes_for_each_token() {
    const TOKENS: usize = 50_000;
    let kept = |size: usize, model: &str, words: &str| {
        let mut gguf = Gguf::default();
        gguf.set_large_vocabulary(size);
        gguf.set("tokenizer.ggml.model", model);
        gguf.set("tokenizer.ggml.pre", words);
        if model == "llama" {
            let bytes = (0..256).map(|byte| format!("<0x{byte:02X}>"));
            let pieces = bytes.chain((256..size).map(|id| format!("▁w{id}")));
            gguf.set("tokenizer.ggml.tokens", pieces.collect::<Vec<_>>());
        }
        let file = gguf.temp();
        let (tokenizer, _) = ThreadAllocations::peak(|| Tokenizer::open(&file).unwrap());
        let kept = ThreadAllocations::held() as usize;
        assert_eq!(tokenizer.decode(&[size as u32 - 1], false), format!(" w{}", size - 1));
        kept
    };
    // The second and third also find a token by its spelling.
    for (model, words, most) in [("gpt2", "qwen2", 30), ("gpt2", "llama3", 55), ("llama", "", 48)] {
        let each = (kept(1000 + TOKENS, model, words) - kept(1000, model, words)) / TOKENS;
        assert!(each <= most, "{model} {words} keeps {each} bytes for each token");
    }
}

/// No training gives such lists: a merge may come before those of its parts, or come twice.
#[test]
fn merges_in_any_order_give_the_tokens_that_the_library_gives() {
    const LETTERS: [&str; 4] = ["a", "b", "é", "日"];
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        // The last letter has no token, and its bytes take part in merges.
        let mut parts = ["a", "b", "é", "<0xE6>", "<0xA5>"].map(String::from).to_vec();
        let mut merges = Vec::new();
        for _ in 0..60 {
            let pair = [(); 2].map(|()| parts[random.usize(..parts.len().min(12))].clone());
            parts.push(pair.concat());
            merges.push(pair);
        }
        random.shuffle(&mut merges);
        let spellings = parts.into_iter().chain((0..256).map(|byte| format!("<0x{byte:02X}>")));
        let vocab: Map<_, _> = spellings.zip((0..).map(Value::from)).collect();
        let file = json!({"model": {"type": "BPE", "vocab": vocab, "merges": merges,
            "byte_fallback": true, "ignore_merges": seed % 2 == 0}});
        let library: tokenizers::Tokenizer = file.to_string().parse().unwrap();
        let ours = of_folder(&file);
        for length in (1..8).cycle().take(40).chain([300]) {
            let text: String = (0..length).map(|_| LETTERS[random.usize(..4)]).collect();
            let wanted = library.encode(&*text, false).unwrap();
            assert_eq!(ours.encode(&text, false, false), wanted.get_ids(), "{seed}: {text}");
        }
    }
}
