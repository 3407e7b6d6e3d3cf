//! The files that hold a vocabulary where there is no `tokenizer.json`.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::class::{Class, metaspace};
use super::description::{AddedToken, Description};
use super::model_proto::{ModelProto, PieceKind};
use super::ranks;
use super::unigram;
use crate::error::{Error, Result};
use crate::folder::Folder;
use crate::layout::{
    MERGES, SENTENCEPIECE, TEKKEN, TIKTOKEN, TOKENIZER, UNIGRAM, VOCABULARIES, VOCABULARY,
    WORD_PIECES,
};
use crate::mapping::MappedFile;
use crate::metadata::{Metadata, is_present, read_json, read_text};
use crate::tokenizer::words::{QWEN2, QWEN35};

/// Far above any real piece. Each of a piece's prefixes is looked up.
const LONGEST_PIECE: usize = 512;

/// Absent unless such files are all that the folder has.
pub(super) fn read(folder: &Folder, class: Class) -> Result<Option<Description>> {
    let is_whole = |files: &&[&str]| files.iter().all(|name| is_present(&folder.path.join(name)));
    let name = VOCABULARIES.into_iter().find(is_whole).map_or(TOKENIZER, |files| files[0]);
    let (path, config) = (&folder.path.join(name), &folder.tokenizer_config);
    let mut description = match (name, class) {
        (TOKENIZER, _) => return Ok(None),
        (SENTENCEPIECE, _) => sentencepiece(path, config)?,
        (VOCABULARY, Class::Gpt2 | Class::Qwen2 | Class::Qwen35) => byte_pairs(path, class)?,
        (TIKTOKEN, Class::Kimi) => return ranks::kimi(path, config).map(Some),
        (TEKKEN, _) => return ranks::tekken(path).map(Some),
        (VOCABULARY, Class::Roberta) => byte_pairs(path, Class::Gpt2)?,
        (UNIGRAM, Class::XlmRoberta) => unigram::read_xlm_roberta(path)?,
        (WORD_PIECES, Class::Bert | Class::MpNet) => word_pieces(path, config)?,
        _ => {
            let problem = format!(
                "does not say how to cut a text into words, and its tokenizer_class is not known \
                 here; save the tokenizer again with transformers, which writes {TOKENIZER}"
            );
            return Err(Error::new(path, problem));
        }
    };
    let is_sentencepiece = name == SENTENCEPIECE;
    // Beside `tokenizer.json`, transformers ignores these two settings.
    let added = |role: &str| -> Result<Value> {
        let name = format!("{role}_token");
        let class = if is_sentencepiece && class != Class::Gemma { Class::Llama } else { class };
        let usual = class.usual_tokens().iter().find(|(known, _)| *known == name);
        let text = token_text(config, &name).or(usual.map(|(_, text)| *text));
        let adds = config.get(&format!("add_{name}"))? == Some(true);
        Ok(json!({"SpecialToken": {"id": text.filter(|_| adds)}}))
    };
    let single = json!([added("bos")?, {"Sequence": {"id": "A"}}, added("eos")?]);
    description.set_step("post_processor", json!({"type": "TemplateProcessing", "single": single}));
    Ok(Some(description))
}

fn token_text<'a>(config: &'a Metadata, name: &str) -> Option<&'a str> {
    let token = config.values().get(name)?;
    token.get("content").unwrap_or(token).as_str()
}

fn numbered<'a>(spellings: impl Iterator<Item = &'a str>) -> Map<String, Value> {
    spellings.map(String::from).zip((0..).map(Value::from)).collect()
}

fn word_pieces(path: &Path, config: &Metadata) -> Result<Description> {
    let (vocabulary, unknown) =
        (numbered(read_text(path)?.lines()), token_text(config, "unk_token"));
    let model =
        json!({"type": "WordPiece", "vocab": vocabulary, "unk_token": unknown.unwrap_or("[UNK]")});
    Ok(Description::of_model(path, model))
}

fn byte_pairs(path: &Path, class: Class) -> Result<Description> {
    let merges = read_text(&path.with_file_name(MERGES))?;
    let merges = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
    let model = json!({"vocab": read_json::<Value>(path)?, "merges": merges.collect::<Vec<_>>()});
    let mut description = Description::of_model(path, model);
    if class == Class::Gpt2 {
        let words = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true});
        description.set_step("pre_tokenizer", words);
    } else {
        description.set_words(if class == Class::Qwen2 { QWEN2 } else { QWEN35 });
        description.set_step("normalizer", json!({"type": "NFC"}));
    }
    Ok(description)
}

fn sentencepiece(path: &Path, config: &Metadata) -> Result<Description> {
    let file = MappedFile::open(path)?;
    let bytes = file.to_vec()?;
    let is_sound = |it: &ModelProto| it.pieces.iter().all(|(text, _)| text.len() <= LONGEST_PIECE);
    let Some(proto) = ModelProto::parse(&bytes).filter(is_sound) else {
        return Err(file.error("is cut short, or is not a SentencePiece model"));
    };
    if !proto.is_bpe || !proto.charsmap.is_empty() {
        return Err(file.error("SentencePiece is supported only as BPE, with no normalization"));
    }
    let vocabulary = numbered(proto.pieces.iter().map(|(text, _)| *text));
    let merges = ranks::merges(proto.pieces.iter().map(|(text, _)| *text));
    let model = json!({"vocab": vocabulary, "merges": merges, "byte_fallback": true});
    let mut description = Description::of_model(path, model);
    let whole = (0..).zip(&proto.pieces).filter(|(_, (_, kind))| *kind != PieceKind::Merged);
    description.added_tokens.extend(whole.map(|(id, &(text, kind))| {
        let special = kind == PieceKind::Control;
        AddedToken { id, content: text.into(), special, ..AddedToken::default() }
    }));
    if proto.adds_space && config.get("legacy")? == Some(false) {
        description.set_step("pre_tokenizer", metaspace("first"));
    } else {
        let prefix = if proto.adds_space { "▁" } else { "" };
        let steps = json!([
            {"type": "Prepend", "prepend": prefix},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ]);
        description.set_step("normalizer", json!({"type": "Sequence", "normalizers": steps}));
    }
    Ok(description)
}
