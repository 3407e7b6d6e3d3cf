//! A tiny model that takes pictures: a Llama behind a tower, laid out as `SmolVLM` is.

use serde_json::{Value, json};

use crate::folder::tokenizer;
use crate::random::Random;
use crate::{
    Encoding, Folder, Gguf, GgufPair, GgufTensor, GgufValue, Shape, TempModel, TinyModel,
    vocabulary,
};

// In pixels.
const PATCH: usize = 8;
const TILE: usize = 32;
const LONGEST_EDGE: usize = 2 * TILE;
/// A square of this many patches a side gives one embedding.
const SCALE: usize = 2;

const LAYERS: usize = 2;
const WIDTH: usize = 64;
const HIDDEN_WIDTH: usize = 96;
const HEADS: usize = 2;
const EPSILON: f32 = 1e-6;

/// Every picture is scaled to two tiles along its longer edge. So a square one has four tiles and
/// one more for the whole, and one that is at least twice as wide as tall has two and one more.
#[derive(Debug, Clone)]
pub struct TinyVision {
    decoder: TinyModel,
    tower: Vec<Tensor>,
}

#[derive(Debug, Clone)]
struct Tensor {
    in_folder: String,
    in_gguf: String,
    shape: Vec<usize>,
    values: Vec<f32>,
}

impl TinyVision {
    pub const TILE_EMBEDDINGS: usize = (TILE / PATCH / SCALE).pow(2);

    pub fn random(seed: u64) -> Self {
        Self::random_with(Shape::default(), seed)
    }

    pub fn random_with(shape: Shape, seed: u64) -> Self {
        let shape = Shape { padding: marks().len(), ..shape };
        Self { decoder: TinyModel::random_with(shape, seed), tower: tower(shape.width, seed) }
    }

    /// The id of a mark, such as `<image>`.
    pub fn id(mark: &str) -> u32 {
        let index = marks().iter().position(|it| it == mark);
        (vocabulary::tokens().len() + index.unwrap_or_else(|| panic!("{mark} is no mark"))) as u32
    }

    pub fn folder(&self, encoding: Encoding) -> Folder {
        let mut folder = self.decoder.folder(encoding);
        folder.config = json!({
            "architectures": ["Idefics3ForConditionalGeneration"],
            "model_type": "idefics3",
            "image_token_id": Self::id("<image>"),
            "pad_token_id": vocabulary::END_OF_TEXT,
            "scale_factor": SCALE,
            "tie_word_embeddings": self.decoder.shape.tied,
            "text_config": folder.config,
            "vision_config": {
                "model_type": "idefics3",
                "hidden_act": "gelu_pytorch_tanh",
                "hidden_size": WIDTH,
                "image_size": TILE,
                "intermediate_size": HIDDEN_WIDTH,
                "layer_norm_eps": EPSILON,
                "num_attention_heads": HEADS,
                "num_channels": 3,
                "num_hidden_layers": LAYERS,
                "patch_size": PATCH,
            },
        });
        folder.files = processor_files().map(|(name, value)| (name.to_owned(), value)).into();
        folder.tokenizer = tokenizer(vocabulary::spellings(), &vocabulary::merges(), &marks());
        folder.tokenizer_config["chat_template"] = template().into();
        let decoder = std::mem::take(&mut folder.tensors).into_iter();
        let decoder = decoder.map(|(name, it)| (name.replace("model.", "model.text_model."), it));
        let tower = self.tower.iter().cloned().map(|it| (it.in_folder, (it.shape, it.values)));
        folder.tensors = decoder.chain(tower).collect();
        folder
    }

    pub fn gguf(&self, encoding: Encoding) -> GgufPair {
        let mut model = self.decoder.gguf(encoding);
        model.set_tokens_and_marks(vocabulary::spellings(), &marks());
        model.set("tokenizer.chat_template", template());
        GgufPair { model, projector: self.projector(encoding) }
    }

    /// Writes a GGUF file and [its projector](TempModel::projector), which last as long as the result.
    pub fn temp_gguf(&self, encoding: Encoding) -> TempModel {
        self.gguf(encoding).temp()
    }

    pub fn temp_folder(&self, encoding: Encoding) -> TempModel {
        self.folder(encoding).temp()
    }

    fn projector(&self, encoding: Encoding) -> Gguf {
        let mut gguf = Gguf::default();
        let metadata = json!({
            "general.architecture": "clip",
            "general.type": "mmproj",
            "general.file_type": encoding.gguf_numbers().1,
            "clip.has_vision_encoder": true,
            "clip.projector_type": "idefics3",
            "clip.use_gelu": true,
            "clip.vision.attention.head_count": HEADS,
            "clip.vision.attention.layer_norm_epsilon": EPSILON,
            "clip.vision.block_count": LAYERS,
            "clip.vision.embedding_length": WIDTH,
            "clip.vision.feed_forward_length": HIDDEN_WIDTH,
            "clip.vision.image_mean": [0.5, 0.5, 0.5],
            "clip.vision.image_size": TILE,
            "clip.vision.image_std": [0.5, 0.5, 0.5],
            "clip.vision.patch_size": PATCH,
            "clip.vision.preproc_image_size": LONGEST_EDGE,
            "clip.vision.projection_dim": self.decoder.shape.width,
            "clip.vision.projector.scale_factor": SCALE,
        });
        for (key, value) in metadata.as_object().into_iter().flatten() {
            gguf.set(key, GgufValue::from_json(value));
        }
        for Tensor { in_folder, in_gguf, shape, values } in &self.tower {
            let stays_f32 = shape.len() == 1 || in_folder.contains(".embeddings.");
            let encoding = if stays_f32 { Encoding::F32 } else { encoding };
            gguf.tensors.insert(in_gguf.clone(), GgufTensor::shaped(values, shape, encoding));
        }
        gguf
    }
}

/// In the order of `SmolVLM`'s vocabulary.
fn marks() -> Vec<String> {
    let tiles = (0..36).map(|at| format!("<row_{}_col_{}>", at / 6 + 1, at % 6 + 1));
    let others = ["<fake_token_around_image>", "<image>", "<end_of_utterance>"].map(String::from);
    ["<global-img>".to_owned()].into_iter().chain(tiles).chain(others).collect()
}

fn template() -> String {
    vocabulary::chat_template_with_parts("<image>")
}

fn processor_files() -> [(&'static str, Value); 2] {
    let preprocessor = json!({
        "do_convert_rgb": true,
        "do_image_splitting": true,
        "do_normalize": true,
        "do_pad": true,
        "do_rescale": true,
        "do_resize": true,
        "image_mean": [0.5, 0.5, 0.5],
        "image_processor_type": "Idefics3ImageProcessor",
        "image_std": [0.5, 0.5, 0.5],
        "max_image_size": {"longest_edge": TILE},
        "processor_class": "Idefics3Processor",
        "resample": 1,
        "rescale_factor": 1.0 / 255.0,
        "size": {"longest_edge": LONGEST_EDGE},
    });
    let processor = json!({
        "image_seq_len": TinyVision::TILE_EMBEDDINGS,
        "processor_class": "Idefics3Processor",
    });
    [("preprocessor_config.json", preprocessor), ("processor_config.json", processor)]
}

fn tower(decoder_width: usize, seed: u64) -> Vec<Tensor> {
    let mut random = Random(!seed);
    let mut tensors = Vec::new();
    let mut add = |in_folder: &str, in_gguf: &str, shape: &[usize], has_bias: bool| {
        let mut push = |kind: &str, shape: &[usize], values: Vec<f32>| {
            let (in_folder, in_gguf) =
                (format!("model.{in_folder}.{kind}"), format!("{in_gguf}.{kind}"));
            tensors.push(Tensor { in_folder, in_gguf, shape: shape.to_vec(), values });
        };
        let weight = match shape {
            [width] => random.norm(*width),
            // Small biases and a large gain leave the picture as most of an embedding.
            _ => random.matrix(
                shape[0],
                shape[1..].iter().product(),
                if has_bias { 1.5 } else { 1.0 },
            ),
        };
        push("weight", shape, weight.values);
        if has_bias {
            push("bias", &shape[..1], (0..shape[0]).map(|_| random.next() * 0.05).collect());
        }
    };
    let patches = (TILE / PATCH).pow(2);
    let kernel = [WIDTH, 3, PATCH, PATCH];
    add("vision_model.embeddings.patch_embedding", "v.patch_embd", &kernel, true);
    add("vision_model.embeddings.position_embedding", "v.position_embd", &[patches, WIDTH], false);
    for layer in 0..LAYERS {
        for (in_folder, in_gguf, shape) in [
            ("layer_norm1", "ln1", &[WIDTH][..]),
            ("self_attn.q_proj", "attn_q", &[WIDTH, WIDTH]),
            ("self_attn.k_proj", "attn_k", &[WIDTH, WIDTH]),
            ("self_attn.v_proj", "attn_v", &[WIDTH, WIDTH]),
            ("self_attn.out_proj", "attn_out", &[WIDTH, WIDTH]),
            ("layer_norm2", "ln2", &[WIDTH]),
            ("mlp.fc1", "ffn_up", &[HIDDEN_WIDTH, WIDTH]),
            ("mlp.fc2", "ffn_down", &[WIDTH, HIDDEN_WIDTH]),
        ] {
            let in_folder = format!("vision_model.encoder.layers.{layer}.{in_folder}");
            add(&in_folder, &format!("v.blk.{layer}.{in_gguf}"), shape, true);
        }
    }
    add("vision_model.post_layernorm", "v.post_ln", &[WIDTH], true);
    let connector = [decoder_width, WIDTH * SCALE * SCALE];
    add("connector.modality_projection.proj", "mm.model.fc", &connector, false);
    tensors
}
