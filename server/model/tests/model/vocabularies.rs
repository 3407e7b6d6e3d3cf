//! Tokenizers, against what llama.cpp, sentencepiece and tokenizers made of a seeded corpus.

use penstock_model::{Model, Tokenizer};
use penstock_testkit::{Encoding, Gguf, GgufValue};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::folder_tokenizers::open;
use crate::{assert_refused, smallest_model};

/// As `compat/oracles/record_tokens.py` writes it.
#[derive(Deserialize)]
pub struct Recording {
    pub texts: Vec<String>,
    gguf: Map<String, Value>,
    gguf_cases: Vec<Case>,
    #[serde(default)]
    pub folder: Map<String, Value>,
    #[serde(default)]
    folder_cases: Vec<Case>,
    #[serde(default)]
    ranks: Ranks,
}

/// A vocabulary in tiktoken's form, and what that package made of the texts.
#[derive(Default, Deserialize)]
struct Ranks {
    pattern: String,
    tokens: Vec<String>,
    digests: Vec<u32>,
}

fn digest(ids: impl IntoIterator<Item = u32>) -> u32 {
    ids.into_iter().fold(0x811C_9DC5, |hash, id| (hash ^ id).wrapping_mul(0x0100_0193))
}

/// Changes to the file, each of which gives tokens with these digests.
#[derive(Deserialize)]
struct Case {
    changes: Vec<Map<String, Value>>,
    /// None where the oracle is known to stray from the model's own tokenizer.
    digests: Vec<Option<u32>>,
}

impl Recording {
    pub fn byte_level() -> Self {
        serde_json::from_str(include_str!("../../../testkit/data/tokens/byte-level.json")).unwrap()
    }

    pub fn sentencepiece() -> Self {
        serde_json::from_str(include_str!("../../../testkit/data/tokens/sentencepiece.json"))
            .unwrap()
    }

    /// From a file that holds nothing else.
    pub fn gguf_tokenizer(&self, change: &Map<String, Value>) -> Tokenizer {
        let metadata = self.gguf.iter().chain(change);
        let metadata = metadata.map(|(key, value)| (key.clone(), GgufValue::from_json(value)));
        Tokenizer::open(Gguf { metadata: metadata.collect(), ..Gguf::default() }.temp()).unwrap()
    }

    pub fn folder_tokenizer(&self, change: &Map<String, Value>) -> Tokenizer {
        let (folder, mut file) = (tempfile::tempdir().unwrap(), self.folder.clone());
        file.extend(change.clone());
        std::fs::write(folder.path().join("tokenizer.json"), json!(file).to_string()).unwrap();
        Tokenizer::open(folder).unwrap()
    }

    fn assert_matches(&self, cases: &[Case], open: fn(&Self, &Map<String, Value>) -> Tokenizer) {
        assert!(cases.len() >= 3);
        let mut faults = Vec::new();
        for Case { changes, digests } in cases {
            for change in changes {
                let tokenizer = open(self, change);
                let texts = self.texts.iter().zip([false, true].into_iter().cycle()).zip(digests);
                let wrong = texts.filter(|&((text, special), wanted)| {
                    let found = digest(tokenizer.encode(text, special, special));
                    wanted.is_some_and(|wanted| wanted != found)
                });
                let shortest = wrong.map(|((text, _), _)| text).min_by_key(|text| text.len());
                faults.extend(shortest.map(|text| format!("{}: {text:?}", json!(change))));
            }
        }
        assert!(faults.is_empty(), "{}", faults.join("\n"));
    }
}

#[test]
fn every_pre_tokenizer_cuts_the_corpus_as_llama_cpp_does() {
    let recording = Recording::byte_level();
    recording.assert_matches(&recording.gguf_cases, Recording::gguf_tokenizer);

    let changes = recording.gguf_cases.iter().flat_map(|case| &case.changes);
    let mut names: Vec<_> =
        changes.filter_map(|change| change["tokenizer.ggml.pre"].as_str()).collect();
    names.sort_unstable();
    let mut gguf = smallest_model().gguf(Encoding::F32);
    gguf.set("tokenizer.ggml.pre", "novel");
    assert_refused(gguf.temp(), &format!("(supported: {})", names.join(", ")));
}

#[test]
fn sentencepiece_cuts_the_corpus_as_llama_cpp_does_from_gguf_and_as_tokenizers_does_from_a_folder()
{
    let recording = Recording::sentencepiece();
    recording.assert_matches(&recording.gguf_cases, Recording::gguf_tokenizer);
    recording.assert_matches(&recording.folder_cases, Recording::folder_tokenizer);
}

/// Gemma's runs of spaces are added tokens.
#[test]
fn an_added_token_of_spaces_is_shown_as_spaces() {
    let recording = Recording::sentencepiece();
    let tokenizer = recording.folder_tokenizer(&recording.folder_cases[2].changes[0]);
    for text in &recording.texts {
        assert_eq!(&tokenizer.decode(&tokenizer.encode(text, false, false), true), text);
    }
}

#[test]
fn an_added_token_may_be_listed_only_in_the_configuration() {
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.tokenizer_config["added_tokens_decoder"] = json!({"300": {"content": "<tool_call>"}});
    let tokenizer = Model::open(folder.temp()).unwrap().tokenizer();
    assert_eq!(tokenizer.encode("<tool_call>", false, false), [300]);
}

#[test]
fn kimis_ranks_cut_the_corpus_as_tiktoken_does() {
    let Recording { texts, ranks: Ranks { tokens, digests, .. }, .. } = Recording::byte_level();
    let lines: Vec<_> = (0..).zip(&tokens).map(|(rank, it)| format!("{it} {rank}")).collect();
    let (first, end) = (tokens.len() as u32, json!({"content": "<|im_end|>", "special": true}));
    let mut files = json!({"tiktoken.model": lines.join("\n"), "tokenizer_config.json": {
        "tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": {(first + 2).to_string(): end},
    }});
    let tokenizer = open(&files).unwrap();
    for (text, wanted) in texts.iter().zip(digests) {
        assert_eq!(digest(tokenizer.encode(text, true, true)), wanted, "{text:?}");
    }
    let special = format!("<|im_end|><|reserved_token_{first}|>");
    assert_eq!(tokenizer.encode(&special, true, true), [first + 2, first]);
    assert_eq!(tokenizer.end_tokens(), [first + 2]);

    for (file, problem) in [("IQ== 1", "line 1 is not a token"), ("! 0", "not a token in base64")] {
        files["tiktoken.model"] = file.into();
        assert!(open(&files).unwrap_err().contains(problem));
    }
    files["tokenizer_config.json"] = json!({});
    assert!(open(&files).unwrap_err().contains("does not say how to cut"));
}

#[test]
fn mistrals_ranks_follow_its_special_tokens_and_cut_the_corpus_as_tiktoken_does() {
    let Recording { texts, ranks: Ranks { pattern, tokens, digests }, .. } =
        Recording::byte_level();
    let size = tokens.len() + 10;
    let listed = tokens.iter().map(String::as_str).chain(["dW51c2Vk"]);
    let mut files = json!({"tekken.json": {
        "config": {"pattern": pattern, "default_vocab_size": size, "default_num_special_tokens": 10},
        "vocab": listed.map(|it| json!({"token_bytes": it})).collect::<Value>(),
        "special_tokens": [{"rank": 1, "token_str": "<s>"}, {"rank": 2, "token_str": "</s>"}],
    }});
    let tokenizer = open(&files).unwrap();
    for (text, wanted) in texts.iter().zip(digests) {
        let ranks = tokenizer.encode(text, false, false).into_iter().map(|id| id - 10);
        assert_eq!(digest(ranks), wanted, "{text:?}");
    }
    assert_eq!(tokenizer.encode("<SPECIAL_9></s>", true, true), [1, 9, 2]);
    assert_eq!((tokenizer.vocabulary_size(), tokenizer.end_tokens()), (size, &[2][..]));
    let config = &mut files["tekken.json"]["config"];
    (config["default_vocab_size"], config["default_num_special_tokens"]) =
        (u32::MAX.into(), u32::MAX.into());
    assert!(open(&files).unwrap_err().contains("is damaged"));
}

#[test]
fn a_family_has_its_own_end_tokens_and_shows_its_markup() {
    let model = smallest_model().folder(Encoding::F32).tokenizer;
    for (added, ends, shown) in [
        ("<|end|> </s> <|user|>", "<|end|></s>", ""),
        ("<|end|> <|return|> <|call|> <|channel|>", "<|return|><|call|>", "<|end|><|channel|>"),
        ("</s> <turn|> <|tool_response> <|\"|> <|turn>", "<turn|><|tool_response>", "<|\"|>"),
        ("[gMASK] <|user|> <|assistant|> <|observation|>", "<|user|><|observation|>", ""),
    ] {
        let token = |(id, text)| json!({"id": id, "content": text, "special": true});
        let mut file = model.clone();
        file["added_tokens"] = (1000..).zip(added.split(' ')).map(token).collect();
        let tokenizer = open(&json!({"tokenizer.json": file})).unwrap();
        let own: Vec<_> = tokenizer.end_tokens().iter().copied().filter(|&id| id >= 1000).collect();
        assert_eq!(tokenizer.decode(&own, true), ends);
        assert_eq!(tokenizer.decode(&[1000, 1001, 1002, 1003, 1004], false), shown);
    }
}
