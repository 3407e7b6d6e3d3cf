//! Writes GGUF files. The contents are open to change first, so a test can make a faulty one.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::tiny::{EPSILON, Matrix};
use crate::{Encoding, TempModel, TinyModel, vocabulary};

const ALIGNMENT: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub enum GgufValue {
    U32(u32),
    I32(i32),
    F32(f32),
    Bool(bool),
    Text(String),
    /// All of one type.
    List(Vec<GgufValue>),
}

#[derive(Debug, Clone)]
pub struct GgufTensor {
    /// Columns first.
    pub dimensions: Vec<u64>,
    pub type_number: u32,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Clone, Default)]
pub struct Gguf {
    pub metadata: BTreeMap<String, GgufValue>,
    pub tensors: BTreeMap<String, GgufTensor>,
}

/// A model, and the file that `--mmproj` takes with it.
#[derive(Debug, Clone)]
pub struct GgufPair {
    pub model: Gguf,
    pub projector: Gguf,
}

impl GgufPair {
    /// Writes `x.gguf`, and `mmproj-x.gguf` beside it.
    pub fn write(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.model.write(&path)?;
        self.projector.write(Self::projector_beside(path.as_ref()))
    }

    /// Writes `tiny.gguf` and its projector in a temporary folder.
    pub fn temp(&self) -> TempModel {
        TempModel::new("tiny.gguf", |path| self.write(path))
    }

    pub(crate) fn projector_beside(model: &Path) -> PathBuf {
        model.with_file_name(format!("mmproj-{}", model.file_name().unwrap_or_default().display()))
    }
}

impl TinyModel {
    pub fn gguf(&self, encoding: Encoding) -> Gguf {
        let shape = self.shape;
        let mut gguf = Gguf::default();
        gguf.set("general.architecture", "llama");
        gguf.set("general.file_type", encoding.gguf_numbers().1);
        for (key, count) in [
            ("context_length", shape.context),
            ("embedding_length", shape.width),
            ("feed_forward_length", shape.hidden_width),
            ("block_count", shape.layers),
            ("attention.head_count", shape.heads),
            ("attention.head_count_kv", shape.kv_heads),
            ("attention.key_length", shape.head_size),
            ("attention.value_length", shape.head_size),
            ("rope.dimension_count", shape.head_size),
        ] {
            gguf.set(&format!("llama.{key}"), count as u32);
        }
        gguf.set("llama.rope.freq_base", shape.rope_base);
        gguf.set("llama.attention.layer_norm_rms_epsilon", EPSILON);
        gguf.set_vocabulary();

        let mut add = |name: &str, matrix: &Matrix| {
            let encoding = if matrix.is_vector() { Encoding::F32 } else { encoding };
            let tensor = GgufTensor::new(&matrix.values, matrix.columns, encoding);
            gguf.tensors.insert(format!("{name}.weight"), tensor);
        };
        add("token_embd", &self.embedding);
        add("output_norm", &self.output_norm);
        if let Some(output) = &self.output {
            add("output", output);
        }
        for (index, layer) in self.layers.iter().enumerate() {
            for (name, matrix) in [
                ("attn_norm", &layer.attention_norm),
                ("attn_q", &layer.query),
                ("attn_k", &layer.key),
                ("attn_v", &layer.value),
                ("attn_output", &layer.attention_output),
                ("ffn_norm", &layer.feed_forward_norm),
                ("ffn_gate", &layer.gate),
                ("ffn_up", &layer.up),
                ("ffn_down", &layer.down),
            ] {
                add(&format!("blk.{index}.{name}"), matrix);
            }
        }
        gguf
    }
}

impl Gguf {
    pub fn set(&mut self, key: &str, value: impl Into<GgufValue>) {
        self.metadata.insert(key.to_owned(), value.into());
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.write_to(&mut bytes).expect("a vector takes any write");
        bytes
    }

    pub fn write(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.write_to(&mut File::create(path)?)
    }

    fn write_to(&self, file: &mut impl Write) -> io::Result<()> {
        let mut out = b"GGUF".to_vec();
        out.extend(3u32.to_le_bytes());
        put_size(&mut out, self.tensors.len());
        put_size(&mut out, self.metadata.len());
        for (key, value) in &self.metadata {
            put_text(&mut out, key);
            out.extend(value.type_number().to_le_bytes());
            value.put(&mut out);
        }
        let mut offset = 0;
        for (name, tensor) in &self.tensors {
            put_text(&mut out, name);
            out.extend((tensor.dimensions.len() as u32).to_le_bytes());
            out.extend(tensor.dimensions.iter().flat_map(|size| size.to_le_bytes()));
            out.extend(tensor.type_number.to_le_bytes());
            put_size(&mut out, offset);
            offset += tensor.bytes.len().next_multiple_of(ALIGNMENT);
        }
        file.write_all(&out)?;
        let mut last_size = out.len();
        for tensor in self.tensors.values() {
            file.write_all(&[0; ALIGNMENT][..last_size.next_multiple_of(ALIGNMENT) - last_size])?;
            file.write_all(&tensor.bytes)?;
            last_size = tensor.bytes.len();
        }
        Ok(())
    }

    /// Writes `tiny.gguf` in a temporary folder.
    pub fn temp(&self) -> TempModel {
        TempModel::new("tiny.gguf", |path| self.write(path))
    }

    /// Writes `tiny-00001-of-0000N.gguf` and the other parts in a temporary folder.
    pub fn temp_in_parts(&self, count: usize) -> TempModel {
        let name = |index: usize| format!("tiny-{:05}-of-{count:05}.gguf", index + 1);
        let write = |first: &Path, index: usize| {
            let metadata = if index == 0 { self.metadata.clone() } else { BTreeMap::new() };
            // The first part holds no tensor, as some tools write it.
            let tensors =
                self.tensors.iter().enumerate().filter(|(i, _)| 1 + i % (count - 1) == index);
            let tensors =
                tensors.map(|(_, (name, tensor))| (name.clone(), tensor.clone())).collect();
            let mut part = Self { metadata, tensors };
            part.set("split.no", index as u32);
            part.set("split.count", count as u32);
            part.write(first.with_file_name(name(index)))
        };
        TempModel::new(&name(0), |first| (0..count).try_for_each(|index| write(first, index)))
    }

    pub(crate) fn set_tokens(&mut self, spellings: Vec<String>) {
        self.set_tokens_and_marks(spellings, &[]);
    }

    /// `marks` are control tokens that follow the others.
    pub(crate) fn set_tokens_and_marks(&mut self, mut spellings: Vec<String>, marks: &[String]) {
        let text = vocabulary::CONTROL.len()..spellings.len();
        spellings.extend_from_slice(marks);
        let token_type = |id| if text.contains(&id) { 1 } else { 3 };
        let types: Vec<i32> = (0..spellings.len()).map(token_type).collect();
        self.set("tokenizer.ggml.tokens", spellings);
        self.set("tokenizer.ggml.token_type", types);
    }

    pub(crate) fn set_vocabulary(&mut self) {
        self.set_tokens(vocabulary::spellings());
        self.set("tokenizer.ggml.model", "gpt2");
        self.set("tokenizer.ggml.pre", "smollm");
        self.set("tokenizer.ggml.merges", vocabulary::merges());
        self.set("tokenizer.ggml.bos_token_id", vocabulary::IM_START);
        self.set("tokenizer.ggml.eos_token_id", vocabulary::IM_END);
        self.set("tokenizer.chat_template", vocabulary::CHAT_TEMPLATE);
    }

    /// The tiny models' tokens, and then numbered words with their merges.
    pub fn set_large_vocabulary(&mut self, size: usize) {
        self.set_vocabulary();
        self.set_tokens(
            vocabulary::spellings().into_iter().chain(vocabulary::words(size)).collect(),
        );
        let merges = vocabulary::merges().into_iter().chain(vocabulary::word_merges(size));
        self.set("tokenizer.ggml.merges", merges.collect::<Vec<_>>());
    }
}

impl GgufTensor {
    pub fn new(values: &[f32], columns: usize, encoding: Encoding) -> Self {
        let mut dimensions = vec![columns as u64];
        dimensions.extend(Some((values.len() / columns) as u64).filter(|&rows| rows > 1));
        Self {
            dimensions,
            type_number: encoding.gguf_numbers().0,
            bytes: encoding.encode(values).0,
        }
    }

    /// `shape` has the columns last.
    pub(crate) fn shaped(values: &[f32], shape: &[usize], encoding: Encoding) -> Self {
        let dimensions = shape.iter().rev().map(|&size| size as u64).collect();
        Self { dimensions, ..Self::new(values, values.len(), encoding) }
    }
}

impl GgufValue {
    /// Whole numbers become U32, and other numbers F32.
    pub fn from_json(value: &Value) -> Self {
        match value {
            Value::Bool(flag) => Self::Bool(*flag),
            Value::String(text) => Self::Text(text.clone()),
            Value::Array(items) => Self::List(items.iter().map(Self::from_json).collect()),
            _ => match value.as_u64() {
                Some(whole) => Self::U32(whole as u32),
                None => Self::F32(value.as_f64().expect("GGUF has no such value") as f32),
            },
        }
    }

    fn type_number(&self) -> u32 {
        match self {
            Self::U32(_) => 4,
            Self::I32(_) => 5,
            Self::F32(_) => 6,
            Self::Bool(_) => 7,
            Self::Text(_) => 8,
            Self::List(_) => 9,
        }
    }

    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::U32(number) => out.extend(number.to_le_bytes()),
            Self::I32(number) => out.extend(number.to_le_bytes()),
            Self::F32(number) => out.extend(number.to_le_bytes()),
            Self::Bool(flag) => out.push(u8::from(*flag)),
            Self::Text(text) => put_text(out, text),
            Self::List(items) => {
                out.extend(items.first().map_or(8, Self::type_number).to_le_bytes());
                put_size(out, items.len());
                for item in items {
                    item.put(out);
                }
            }
        }
    }
}

fn put_size(out: &mut Vec<u8>, size: usize) {
    out.extend((size as u64).to_le_bytes());
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    put_size(out, text.len());
    out.extend_from_slice(text.as_bytes());
}

macro_rules! gguf_value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for GgufValue {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

gguf_value_from!(u32 => U32, i32 => I32, f32 => F32, bool => Bool, &str => Text, String => Text);

impl<T: Into<Self>> From<Vec<T>> for GgufValue {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
