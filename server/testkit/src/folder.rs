//! Writes Hugging Face folders. The contents are open to change first, so a test can make a
//! faulty one.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use serde_json::{Map, Value, json};

use crate::tiny::{EPSILON, Matrix};
use crate::vocabulary::{self, CONTROL, IM_END, IM_START};
use crate::{Encoding, TempModel, TinyModel};

#[derive(Debug, Clone)]
pub struct Folder {
    pub config: Value,
    pub generation_config: Value,
    pub tokenizer: Value,
    pub tokenizer_config: Value,
    /// Any other JSON files, by name.
    pub files: BTreeMap<String, Value>,
    /// Each tensor's shape and values.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    /// With more than one, the folder gets an index.
    pub shards: usize,
    encoding: Encoding,
}

impl TinyModel {
    pub fn folder(&self, encoding: Encoding) -> Folder {
        assert!(!matches!(encoding, Encoding::Q8_0 | Encoding::Q4_0), "a folder holds floats");
        let shape = self.shape;
        let config = json!({
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_act": "silu",
            "hidden_size": shape.width,
            "intermediate_size": shape.hidden_width,
            "num_hidden_layers": shape.layers,
            "num_attention_heads": shape.heads,
            "num_key_value_heads": shape.kv_heads,
            "head_dim": shape.head_size,
            "max_position_embeddings": shape.context,
            "rms_norm_eps": EPSILON,
            "rope_theta": shape.rope_base,
            "tie_word_embeddings": shape.tied,
            "vocab_size": self.embedding.rows().len(),
        });
        Folder {
            config,
            generation_config: json!({"bos_token_id": IM_START, "eos_token_id": IM_END}),
            tokenizer: tokenizer(vocabulary::spellings(), &vocabulary::merges(), &[]),
            tokenizer_config: json!({
                "bos_token": CONTROL[IM_START as usize],
                "eos_token": CONTROL[IM_END as usize],
                "chat_template": vocabulary::CHAT_TEMPLATE,
            }),
            files: BTreeMap::new(),
            tensors: self.folder_tensors(),
            shards: 1,
            encoding,
        }
    }

    fn folder_tensors(&self) -> BTreeMap<String, (Vec<usize>, Vec<f32>)> {
        let mut tensors = BTreeMap::new();
        let mut add = |name: &str, matrix: &Matrix| {
            let shape = [matrix.rows().len(), matrix.columns];
            let shape = shape[usize::from(matrix.is_vector())..].to_vec();
            tensors.insert(format!("{name}.weight"), (shape, matrix.values.clone()));
        };
        add("model.embed_tokens", &self.embedding);
        add("model.norm", &self.output_norm);
        if let Some(output) = &self.output {
            add("lm_head", output);
        }
        for (index, layer) in self.layers.iter().enumerate() {
            for (name, matrix) in [
                ("input_layernorm", &layer.attention_norm),
                ("self_attn.q_proj", &in_halves(&layer.query, self.shape.head_size)),
                ("self_attn.k_proj", &in_halves(&layer.key, self.shape.head_size)),
                ("self_attn.v_proj", &layer.value),
                ("self_attn.o_proj", &layer.attention_output),
                ("post_attention_layernorm", &layer.feed_forward_norm),
                ("mlp.gate_proj", &layer.gate),
                ("mlp.up_proj", &layer.up),
                ("mlp.down_proj", &layer.down),
            ] {
                add(&format!("model.layers.{index}.{name}"), matrix);
            }
        }
        tensors
    }
}

/// Reorders each head's rows so that the pairs' first members come before all their second ones.
pub(crate) fn in_halves(matrix: &Matrix, head_size: usize) -> Matrix {
    Matrix::new(matrix.rows().len(), matrix.columns, |row, column| {
        let (within, half) = (row % head_size, head_size / 2);
        let source = row - within + 2 * (within % half) + within / half;
        matrix.values[source * matrix.columns + column]
    })
}

/// `marks` are special tokens that follow the others.
pub(crate) fn tokenizer(spellings: Vec<String>, merges: &[String], marks: &[String]) -> Value {
    let marks = (spellings.len() as u32..).zip(marks.iter().map(String::as_str));
    let ids: Map<_, _> = spellings.into_iter().zip((0..).map(Value::from)).collect();
    let added = |(id, text): (u32, &str)| {
        json!({
            "id": id, "content": text, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        })
    };
    let bytes = json!({
        "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true,
    });
    let digits = json!({"type": "Digits", "individual_digits": true});
    json!({
        "version": "1.0",
        "added_tokens": (0..).zip(CONTROL).chain(marks).map(added).collect::<Vec<_>>(),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [digits, bytes]},
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    })
}

impl Folder {
    pub fn write(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        self.write_all_but_weights(path)?;
        if self.shards == 1 {
            return fs::write(
                path.join("model.safetensors"),
                self.safetensors(self.tensors.keys()),
            );
        }
        let mut files = Map::new();
        for shard in 0..self.shards {
            let file = format!("model-{:05}-of-{:05}.safetensors", shard + 1, self.shards);
            let names = self.tensors.keys().skip(shard).step_by(self.shards);
            files.extend(names.clone().map(|name| (name.clone(), file.clone().into())));
            fs::write(path.join(file), self.safetensors(names))?;
        }
        let index = json!({"weight_map": files});
        fs::write(path.join("model.safetensors.index.json"), index.to_string())
    }

    pub(crate) fn write_all_but_weights(&self, path: &Path) -> io::Result<()> {
        let write_json = |name: &str, value: &Value| fs::write(path.join(name), value.to_string());
        fs::create_dir_all(path)?;
        write_json("config.json", &self.config)?;
        write_json("generation_config.json", &self.generation_config)?;
        self.files.iter().try_for_each(|(name, value)| write_json(name, value))?;
        write_json("tokenizer.json", &self.tokenizer)?;
        write_json("tokenizer_config.json", &self.tokenizer_config)
    }

    /// Writes the folder `tiny` in a temporary one.
    pub fn temp(&self) -> TempModel {
        TempModel::new("tiny", |path| self.write(path))
    }

    pub(crate) fn safetensors<'a>(&self, names: impl Iterator<Item = &'a String>) -> Vec<u8> {
        let (mut header, mut data) = (Map::new(), Vec::new());
        for name in names {
            let (shape, values) = &self.tensors[name];
            let (start, dtype) = (data.len(), format!("{:?}", self.encoding));
            data.extend(self.encoding.encode(values).0);
            let entry =
                json!({"dtype": dtype, "shape": shape, "data_offsets": [start, data.len()]});
            header.insert(name.clone(), entry);
        }
        let header = Value::from(header).to_string();
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
    }
}
