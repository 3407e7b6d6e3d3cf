//! Random GGUF files with the settings and tensors of released models, which llama.cpp runs too.

use super::blocks::{Blocks, Q4_0, Q6_K, Q8_0};
use crate::random::Random;
use crate::{Encoding, Gguf, GgufTensor, GgufValue};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReleasedShape {
    /// Qwen3.5-0.8B, without its draft layer: three layers in four are delta nets.
    Qwen35,
    /// Granite 3.1 1B-A400M: each token meets 8 of 32 experts.
    GraniteMoe,
}

/// Both models have these.
const LAYERS: usize = 24;
const WIDTH: usize = 1024;

impl ReleasedShape {
    pub const ALL: [Self; 2] = [Self::Qwen35, Self::GraniteMoe];

    pub fn name(self) -> &'static str {
        match self {
            Self::Qwen35 => "qwen3.5-0.8b",
            Self::GraniteMoe => "granite-3.1-1b-a400m",
        }
    }

    /// In the types that `llama-quantize` picks for `Q8_0` or `Q4_0`. There is none in any other.
    pub fn gguf(self, encoding: Encoding, seed: u64) -> Option<Gguf> {
        let (blocks, output_blocks) = match encoding {
            Encoding::Q8_0 => (&Q8_0, &Q8_0),
            Encoding::Q4_0 => (&Q4_0, &Q6_K),
            _ => return None,
        };
        let (gguf, random) = (Gguf::default(), Random(seed));
        let mut writer = Writer { gguf, random, blocks, output_blocks, architecture: "" };
        writer.gguf.set("general.file_type", encoding.gguf_numbers().1);
        match self {
            Self::Qwen35 => qwen_3_5(&mut writer),
            Self::GraniteMoe => granite_moe(&mut writer),
        }
        Some(writer.gguf)
    }
}

fn qwen_3_5(out: &mut Writer) {
    const HIDDEN: usize = 3584;
    const INNER: usize = 2048;
    out.start("qwen35", 248_320, 1.0);
    out.set([
        ("context_length", 262_144),
        ("feed_forward_length", HIDDEN as u32),
        ("attention.head_count", 8),
        ("attention.head_count_kv", 2),
        ("attention.key_length", 256),
        ("attention.value_length", 256),
        ("rope.dimension_count", 64),
        ("full_attention_interval", 4),
        ("ssm.conv_kernel", 4),
        ("ssm.state_size", 128),
        ("ssm.group_count", 16),
        ("ssm.time_step_rank", 16),
        ("ssm.inner_size", INNER as u32),
    ]);
    out.set([("rope.freq_base", 1e7_f32)]);
    out.set([("rope.dimension_sections", vec![11_i32, 11, 10, 0])]);
    for layer in 0..LAYERS {
        out.norms(layer, &["attn_norm", "post_attention_norm"], WIDTH);
        out.matrices(layer, &["ffn_gate", "ffn_up"], &[HIDDEN, WIDTH]);
        out.matrices(layer, &["ffn_down"], &[WIDTH, HIDDEN]);
        if layer % 4 == 3 {
            out.norms(layer, &["attn_q_norm", "attn_k_norm"], 256);
            out.matrices(layer, &["attn_q"], &[2 * INNER, WIDTH]);
            out.matrices(layer, &["attn_k", "attn_v"], &[512, WIDTH]);
            out.matrices(layer, &["attn_output"], &[WIDTH, INNER]);
        } else {
            out.norms(layer, &["ssm_norm"], 128);
            out.matrices(layer, &["attn_qkv"], &[3 * INNER, WIDTH]);
            out.matrices(layer, &["attn_gate"], &[INNER, WIDTH]);
            out.matrices(layer, &["ssm_alpha", "ssm_beta"], &[16, WIDTH]);
            out.matrices(layer, &["ssm_out"], &[WIDTH, INNER]);
            out.floats(format!("blk.{layer}.ssm_conv1d.weight"), &[3 * INNER, 4], |it| it / 2.0);
            out.floats(format!("blk.{layer}.ssm_a"), &[16], |it| -libm::expf(it - 2.0));
            out.floats(format!("blk.{layer}.ssm_dt.bias"), &[16], |it| it - 1.0);
        }
    }
}

fn granite_moe(out: &mut Writer) {
    const HIDDEN: usize = 512;
    const EXPERTS: usize = 32;
    out.start("granitemoe", 49_155, 6.0);
    out.set([
        ("context_length", 131_072),
        ("feed_forward_length", HIDDEN as u32),
        ("attention.head_count", 16),
        ("attention.head_count_kv", 8),
        ("rope.dimension_count", 64),
        ("expert_count", EXPERTS as u32),
        ("expert_used_count", 8),
    ]);
    out.set([
        ("rope.freq_base", 1.5e6_f32),
        ("attention.scale", 0.015_625),
        ("embedding_scale", 12.0),
        ("residual_scale", 0.22),
        ("logit_scale", 6.0),
    ]);
    for layer in 0..LAYERS {
        out.norms(layer, &["attn_norm", "ffn_norm"], WIDTH);
        out.matrices(layer, &["attn_q", "attn_output"], &[WIDTH, WIDTH]);
        out.matrices(layer, &["attn_k", "attn_v"], &[WIDTH / 2, WIDTH]);
        out.matrices(layer, &["ffn_gate_exps", "ffn_up_exps"], &[EXPERTS, HIDDEN, WIDTH]);
        out.matrices(layer, &["ffn_down_exps"], &[EXPERTS, WIDTH, HIDDEN]);
        out.floats(format!("blk.{layer}.ffn_gate_inp.weight"), &[EXPERTS, WIDTH], |it| it / 32.0);
    }
}

struct Writer {
    gguf: Gguf,
    random: Random,
    blocks: &'static Blocks,
    output_blocks: &'static Blocks,
    architecture: &'static str,
}

impl Writer {
    /// Writes all that is outside the layers. The model divides its logits by `logit_scale`.
    fn start(&mut self, architecture: &'static str, vocabulary: usize, logit_scale: f32) {
        // A token outweighs what attention adds to all tokens alike, so routing stays even.
        const EMBEDDING: f32 = 0.25;
        const LOGITS: f32 = 2.0;
        self.architecture = architecture;
        self.gguf.set("general.architecture", architecture);
        self.gguf.set_large_vocabulary(vocabulary);
        self.set([("block_count", LAYERS as u32), ("embedding_length", WIDTH as u32)]);
        self.set([("attention.layer_norm_rms_epsilon", 1e-6_f32)]);
        let table = self.output_blocks.random(&mut self.random, &[vocabulary, WIDTH], EMBEDDING);
        self.gguf.tensors.insert("token_embd.weight".into(), table);
        // With one sign, the tied output would choose the last token again and again.
        let gain = LOGITS * logit_scale / (EMBEDDING * (WIDTH as f32).sqrt());
        self.floats("output_norm.weight".into(), &[WIDTH], |it| gain.copysign(it));
    }

    fn set<T: Into<GgufValue>>(&mut self, keys: impl IntoIterator<Item = (&'static str, T)>) {
        for (key, value) in keys {
            self.gguf.set(&format!("{}.{key}", self.architecture), value);
        }
    }

    /// Each keeps the size of its input.
    fn matrices(&mut self, layer: usize, names: &[&str], shape: &[usize]) {
        let deviation = (shape[shape.len() - 1] as f32).sqrt().recip();
        for name in names {
            let matrix = self.blocks.random(&mut self.random, shape, deviation);
            self.gguf.tensors.insert(format!("blk.{layer}.{name}.weight"), matrix);
        }
    }

    fn norms(&mut self, layer: usize, names: &[&str], width: usize) {
        for name in names {
            self.floats(format!("blk.{layer}.{name}.weight"), &[width], |it| 1.0 + it / 4.0);
        }
    }

    /// `value` is given numbers of mean 0 and deviation 1.
    fn floats(&mut self, name: String, shape: &[usize], value: impl Fn(f32) -> f32) {
        let count: usize = shape.iter().product();
        let values: Vec<_> = (0..count).map(|_| value(self.random.next())).collect();
        let tensor = GgufTensor::new(&values, shape[shape.len() - 1], Encoding::F32);
        self.gguf.tensors.insert(name, tensor);
    }
}
