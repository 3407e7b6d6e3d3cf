//! Random Llama models of a real size, written without holding their weights as floats.

mod blocks;
mod released;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::thread;

use half::bf16;
use serde_json::{Map, json};

use self::blocks::{Blocks, Q4_K, Q6_K};
pub use self::released::ReleasedShape;
use crate::random::Random;
use crate::vocabulary::{self, CONTROL, word_merges, words};
use crate::{Encoding, Gguf, GgufTensor, Shape, TinyModel};

/// Its output matrix gives control tokens the logit 0, so greedy text never ends.
#[derive(Debug, Clone, Copy)]
pub struct LargeModel {
    /// `tied` and `padding` are not read.
    pub shape: Shape,
    /// The tiny models' tokens, and then numbered words.
    pub vocabulary: usize,
}

/// A tensor. One with a single row is a norm's.
struct Part {
    gguf_name: String,
    folder_name: String,
    rows: usize,
    columns: usize,
    deviation: f32,
    blocks: &'static Blocks,
    /// How many of the first rows are zero.
    zero_rows: usize,
    seed: u64,
}

impl LargeModel {
    /// Its sizes are layers, width, hidden width, heads, KV heads, head size and vocabulary.
    pub fn new(sizes: [usize; 7]) -> Self {
        let [layers, width, hidden_width, heads, kv_heads, head_size, vocabulary] = sizes;
        assert!(vocabulary >= vocabulary::tokens().len(), "the vocabulary is too small");
        let llama_3 = Shape { context: 131_072, rope_base: 500_000.0, ..Shape::default() };
        let shape = Shape { layers, width, hidden_width, heads, kv_heads, head_size, ..llama_3 };
        Self { shape, vocabulary }
    }

    /// With the mix of types that `Q4_K_M` has.
    pub fn q4_k_m(&self) -> Gguf {
        let mut gguf = self.without_weights().gguf(Encoding::F32);
        gguf.set_large_vocabulary(self.vocabulary);
        gguf.set("general.file_type", 15_u32);
        let quantize = |part: &Part| (format!("{}.weight", part.gguf_name), part.quantized());
        let files =
            in_parallel(&self.files(), |_, parts| parts.iter().map(quantize).collect::<Vec<_>>());
        gguf.tensors = files.into_iter().flatten().collect();
        gguf
    }

    /// A Hugging Face folder in BF16, with a file for each layer. Its weights are not the GGUF's.
    pub fn write_folder(&self, path: &Path) -> io::Result<()> {
        let mut folder = self.without_weights().folder(Encoding::BF16);
        folder.config["vocab_size"] = self.vocabulary.into();
        for (id, word) in (vocabulary::tokens().len()..).zip(words(self.vocabulary)) {
            folder.tokenizer["model"]["vocab"][word] = id.into();
        }
        let merges = vocabulary::merges().into_iter().chain(word_merges(self.vocabulary));
        folder.tokenizer["model"]["merges"] = merges.collect();
        folder.write_all_but_weights(path)?;

        let files = self.files();
        let name =
            |index: usize| format!("model-{:05}-of-{:05}.safetensors", index + 1, files.len());
        let mut places = Map::new();
        for (index, parts) in files.iter().enumerate() {
            places.extend(parts.iter().map(|part| (part.key(), name(index).into())));
        }
        let index = json!({"metadata": {}, "weight_map": places});
        std::fs::write(path.join("model.safetensors.index.json"), index.to_string())?;
        let write = |index, parts: &[Part]| write_safetensors(&path.join(name(index)), parts);
        in_parallel(&files, write).into_iter().collect()
    }

    /// It gives the files their settings.
    fn without_weights(&self) -> TinyModel {
        TinyModel { shape: self.shape, layers: Vec::new(), ..TinyModel::random(1) }
    }

    fn files(&self) -> Vec<Vec<Part>> {
        let Shape { layers, width, hidden_width, heads, kv_heads, head_size, .. } = self.shape;
        let (queries, keys, mut seed) = (heads * head_size, kv_heads * head_size, 0);
        // Each matrix keeps the size of its input.
        let mut part = |[gguf_name, folder_name]: [String; 2],
                        [rows, columns]: [usize; 2],
                        blocks| {
            seed += 1 << 40;
            let deviation = (columns as f32).sqrt().recip();
            Part { gguf_name, folder_name, rows, columns, deviation, blocks, zero_rows: 0, seed }
        };
        let table = [self.vocabulary, width];
        let embedding = part(["token_embd", "model.embed_tokens"].map(Into::into), table, &Q4_K);
        let output = part(["output", "lm_head"].map(Into::into), table, &Q6_K);
        let norm = part(["output_norm", "model.norm"].map(Into::into), [1, width], &Q4_K);
        let mut files = vec![
            vec![Part { deviation: 1.0, ..embedding }],
            vec![norm, Part { zero_rows: CONTROL.len(), ..output }],
        ];
        for layer in 0..layers {
            let finer = if layer % 2 == 0 { &Q6_K } else { &Q4_K };
            let parts = [
                ("attn_norm", "input_layernorm", [1, width], &Q4_K),
                ("attn_q", "self_attn.q_proj", [queries, width], &Q4_K),
                ("attn_k", "self_attn.k_proj", [keys, width], &Q4_K),
                ("attn_v", "self_attn.v_proj", [keys, width], finer),
                ("attn_output", "self_attn.o_proj", [width, queries], &Q4_K),
                ("ffn_norm", "post_attention_layernorm", [1, width], &Q4_K),
                ("ffn_gate", "mlp.gate_proj", [hidden_width, width], &Q4_K),
                ("ffn_up", "mlp.up_proj", [hidden_width, width], &Q4_K),
                ("ffn_down", "mlp.down_proj", [width, hidden_width], finer),
            ];
            files.push(Vec::from(parts.map(|(gguf, folder, size, blocks)| {
                let names =
                    [format!("blk.{layer}.{gguf}"), format!("model.layers.{layer}.{folder}")];
                part(names, size, blocks)
            })));
        }
        files
    }
}

impl Part {
    fn key(&self) -> String {
        format!("{}.weight", self.folder_name)
    }

    fn quantized(&self) -> GgufTensor {
        let mut random = Random(self.seed);
        if self.rows == 1 {
            return GgufTensor::new(&random.norm(self.columns).values, self.columns, Encoding::F32);
        }
        let mut tensor =
            self.blocks.random(&mut random, &[self.rows, self.columns], self.deviation);
        let row_bytes = tensor.bytes.len() / self.rows;
        tensor.bytes[..self.zero_rows * row_bytes].fill(0);
        tensor
    }

    fn write_bf16(&self, out: &mut impl Write) -> io::Result<()> {
        let mut random = Random(self.seed);
        if self.rows == 1 {
            return out.write_all(&Encoding::BF16.encode(&random.norm(self.columns).values).0);
        }
        let step = self.deviation * 3f32.sqrt() / 32_768.0;
        let uniform: Vec<_> = (i16::MIN..=i16::MAX)
            .map(|code| bf16::from_f32(f32::from(code) * step).to_le_bytes())
            .collect();
        let mut row = vec![0; 2 * self.columns];
        for index in 0..self.rows {
            if index >= self.zero_rows {
                random.fill(&mut row);
                for pair in row.as_chunks_mut().0 {
                    *pair = uniform[usize::from(u16::from_le_bytes(*pair))];
                }
            }
            out.write_all(&row)?;
        }
        Ok(())
    }
}

/// `work` gets each file's index and parts.
fn in_parallel<T: Send>(files: &[Vec<Part>], work: impl Fn(usize, &[Part]) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let start = |index| scope.spawn(move || work(index, &files[index]));
        let threads: Vec<_> = (0..files.len()).map(start).collect();
        threads.into_iter().map(|it| it.join().expect("the shape is valid")).collect()
    })
}

fn write_safetensors(path: &Path, parts: &[Part]) -> io::Result<()> {
    let (mut header, mut end) = (json!({"__metadata__": {"format": "pt"}}), 0);
    for part in parts {
        let (start, shape) = (end, [part.rows, part.columns]);
        end += 2 * part.rows * part.columns;
        let shape = &shape[usize::from(part.rows == 1)..];
        header[part.key()] = json!({"dtype": "BF16", "shape": shape, "data_offsets": [start, end]});
    }
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    let mut out = BufWriter::with_capacity(1 << 22, File::create(path)?);
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;
    parts.iter().try_for_each(|part| part.write_bf16(&mut out))?;
    out.flush()
}
