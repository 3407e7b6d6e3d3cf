//! Tokenizers, against what llama.cpp, sentencepiece and tokenizers made of a seeded corpus.

use penstock_model::{Model, Tokenizer};
use penstock_testkit::{Encoding, Gguf, GgufValue};
use serde::Deserialize;
use serde_json::{Map, Value, json};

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
                let mix = |hash: u32, id: u32| (hash ^ id).wrapping_mul(0x0100_0193);
                let texts = self.texts.iter().zip([false, true].into_iter().cycle()).zip(digests);
                let wrong = texts.filter(|&((text, special), wanted)| {
                    let found =
                        tokenizer.encode(text, special, special).into_iter().fold(0x811C_9DC5, mix);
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
