//! The tokenizer classes of transformers. Each builds some steps from `tokenizer_config.json`,
//! whatever `tokenizer.json` says of them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::description::{Description, steps_of_type};
use super::unigram;
use crate::error::Result;
use crate::folder::Folder;
use crate::metadata::Metadata;
use crate::tokenizer::words::TEKKEN;

const END_OF_TEXT: &str = "<|endoftext|>";
/// The types of model whose `tokenizer.json` is taken as it is.
const AS_THEY_ARE: [&str; 11] = [
    "glm4_moe",
    "glm4_moe_lite",
    "granite",
    "granitemoe",
    "granitemoehybrid",
    "ministral",
    "ministral3",
    "mistral",
    "mistral3",
    "mixtral",
    "phi3",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Class {
    Bert,
    MpNet,
    Roberta,
    XlmRoberta,
    Gpt2,
    Qwen2,
    Qwen35,
    Llama,
    Gemma,
    /// Its code comes with the model.
    Kimi,
    /// It takes the files as they are.
    Other,
}

impl Class {
    pub fn of(Folder { config, tokenizer_config, .. }: &Folder) -> Result<Self> {
        let key = "tokenizer_class";
        let named: Option<&str> = tokenizer_config.get(key)?.or(config.get(key)?);
        let named = named.map(|it| it.trim_end_matches("Fast").trim_end_matches("Tokenizer"));
        Ok(match (config.get("model_type")?, named) {
            // For these and for Qwen2 and 3.5, transformers passes over the class that the folder names.
            (Some(model), _) if AS_THEY_ARE.contains(&model) => Self::Other,
            (Some("qwen3_5" | "qwen3_5_text" | "qwen3_5_moe" | "qwen3_5_moe_text"), _)
            | (_, Some("Qwen3_5")) => Self::Qwen35,
            (Some("qwen2"), _) | (Some("qwen3" | "qwen3_moe"), None) | (_, Some("Qwen2")) => {
                Self::Qwen2
            }
            (Some("bert" | "nomic_bert"), None)
            | (_, Some("Bert" | "DistilBert" | "Electra" | "MobileBert")) => Self::Bert,
            (Some("mpnet"), None) | (_, Some("MPNet")) => Self::MpNet,
            (Some("roberta"), None) | (_, Some("Roberta")) => Self::Roberta,
            (Some("xlm-roberta"), None) | (_, Some("XLMRoberta")) => Self::XlmRoberta,
            (_, Some("GPT2")) => Self::Gpt2,
            (_, Some("Llama")) => Self::Llama,
            (Some("gemma2"), None) | (_, Some("Gemma")) => Self::Gemma,
            (_, Some("TikToken")) => Self::Kimi,
            _ => Self::Other,
        })
    }

    /// The special tokens that it has unless the folder names others.
    pub fn usual_tokens(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Bert => &[
                ("unk_token", "[UNK]"),
                ("sep_token", "[SEP]"),
                ("pad_token", "[PAD]"),
                ("cls_token", "[CLS]"),
                ("mask_token", "[MASK]"),
            ],
            Self::MpNet => &[
                ("unk_token", "[UNK]"),
                ("sep_token", "</s>"),
                ("pad_token", "<pad>"),
                ("cls_token", "<s>"),
                ("mask_token", "<mask>"),
            ],
            Self::Roberta | Self::XlmRoberta => &[
                ("unk_token", "<unk>"),
                ("sep_token", "</s>"),
                ("pad_token", "<pad>"),
                ("cls_token", "<s>"),
                ("mask_token", "<mask>"),
            ],
            Self::Gpt2 => &[
                ("unk_token", END_OF_TEXT),
                ("bos_token", END_OF_TEXT),
                ("eos_token", END_OF_TEXT),
            ],
            Self::Qwen2 | Self::Qwen35 => &[
                ("unk_token", END_OF_TEXT),
                ("pad_token", END_OF_TEXT),
                ("eos_token", END_OF_TEXT),
            ],
            Self::Llama => &[("unk_token", "<unk>"), ("bos_token", "<s>"), ("eos_token", "</s>")],
            Self::Gemma => &[
                ("unk_token", "<unk>"),
                ("bos_token", "<bos>"),
                ("eos_token", "<eos>"),
                ("pad_token", "<pad>"),
                ("mask_token", "<mask>"),
            ],
            Self::Kimi | Self::Other => &[],
        }
    }

    pub fn apply(
        self,
        folder: &Folder,
        named: &BTreeMap<String, String>,
        description: &mut Description,
    ) -> Result<()> {
        let config = &folder.tokenizer_config;
        config.refuse_unless("split_special_tokens", &false, "spelling out special tokens")?;
        let is_on_bytes =
            !steps_of_type(&description.steps, "pre_tokenizer", "ByteLevel").is_empty();
        match self {
            Self::Bert | Self::MpNet if description.is_word_piece() => {
                bert(config, description)?;
                self.surround(named, description);
            }
            Self::XlmRoberta if description.is_unigram() => {
                unigram::as_xlm_roberta(config, description)?;
                self.surround(named, description);
            }
            Self::Roberta if is_on_bytes => {
                let adds = config.get("add_prefix_space")?.unwrap_or(false);
                let words =
                    json!({"type": "ByteLevel", "add_prefix_space": adds, "trim_offsets": true});
                description.set_step("pre_tokenizer", words);
                self.surround(named, description);
            }
            Self::Llama if !is_on_bytes && !description.is_word_piece() => {
                llama(config, description)?;
            }
            Self::Gpt2 | Self::Qwen2 | Self::Qwen35 if is_on_bytes => {
                let mut words = description.steps.values()["pre_tokenizer"].clone();
                set_prefix_space(&mut words, config.get("add_prefix_space")?.unwrap_or(false));
                description.set_step("pre_tokenizer", words);
            }
            // Some of Mistral's files have another family's pattern.
            _ if is_on_bytes && config.get("fix_mistral_regex")? == Some(true) => {
                description.set_words(TEKKEN);
            }
            _ => {}
        }
        if folder.lowers_case {
            let own = description.steps.values().get("normalizer").filter(|it| !it.is_null());
            let all: Vec<_> =
                [json!({"type": "Lowercase"})].into_iter().chain(own.cloned()).collect();
            description.set_step("normalizer", json!({"type": "Sequence", "normalizers": all}));
        }
        Ok(())
    }

    /// An encoder's texts lie between its class token and its separator.
    fn surround(self, named: &BTreeMap<String, String>, description: &mut Description) {
        if let (Some(cls), Some(sep)) = (named.get("cls_token"), named.get("sep_token")) {
            let kind = if self == Self::Bert { "BertProcessing" } else { "RobertaProcessing" };
            description
                .set_step("post_processor", json!({"type": kind, "cls": [cls], "sep": [sep]}));
        }
    }
}

fn bert(config: &Metadata, description: &mut Description) -> Result<()> {
    let normalizer = json!({
        "type": "BertNormalizer",
        "clean_text": true,
        "handle_chinese_chars": config.get("tokenize_chinese_chars")?.unwrap_or(true),
        "strip_accents": config.get::<bool>("strip_accents")?,
        "lowercase": config.get("do_lower_case")?.unwrap_or(true),
    });
    description.set_step("normalizer", normalizer);
    description.set_step("pre_tokenizer", json!({"type": "BertPreTokenizer"}));
    Ok(())
}

fn llama(config: &Metadata, description: &mut Description) -> Result<()> {
    let scheme = match (config.get("add_prefix_space")?, config.get("legacy")?) {
        (Some(false), _) => "never",
        (_, Some(true)) => "always",
        _ => "first",
    };
    description.set_step("normalizer", Value::Null);
    description.set_step("pre_tokenizer", metaspace(scheme));
    Ok(())
}

/// Marks each space, and those texts between special tokens that `scheme` says.
pub(super) fn metaspace(scheme: &str) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false})
}

fn set_prefix_space(step: &mut Value, adds: bool) {
    if step["type"] == "ByteLevel" {
        step["add_prefix_space"] = adds.into();
    } else if let Some(Value::Array(steps)) = step.get_mut("pretokenizers") {
        for step in steps {
            set_prefix_space(step, adds);
        }
    }
}
