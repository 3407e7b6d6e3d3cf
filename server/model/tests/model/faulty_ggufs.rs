use std::fs;

use penstock_model::{Model, Tokenizer};
use penstock_testkit::{Encoding, Gguf, GgufTensor, GgufValue};

use crate::{assert_refused, smallest_model};

fn gguf() -> Gguf {
    smallest_model().gguf(Encoding::Q8_0)
}

/// Where the last tensor's description ends, or a little after.
fn header_size(gguf: &Gguf) -> usize {
    gguf.to_bytes().len() - gguf.tensors.values().map(|tensor| tensor.bytes.len()).sum::<usize>()
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    assert_refused(&path, "No such file");
    for (contents, cause) in [
        (&b""[..], "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML page"),
        (b"PK\x03\x04 an archive", "is not a GGUF file"),
        (b"GGUF\x01\0\0\0", "version 1"),
        (b"GGUF\0\0\0\x03", "big-endian"),
    ] {
        fs::write(&path, contents).unwrap();
        assert_refused(&path, cause);
    }
}

#[test]
fn a_file_cut_anywhere_is_said_to_be_cut() {
    let (gguf, file) = (gguf(), gguf().temp());
    let (header, size) = (header_size(&gguf), gguf.to_bytes().len());
    let writable = fs::File::options().write(true).open(&file).unwrap();
    let cuts = (1..200).chain((200..header).step_by(7)).chain((header..size).step_by(211));
    for cut in cuts.chain([size - 1]).collect::<Vec<_>>().into_iter().rev() {
        writable.set_len(cut as u64).unwrap();
        assert_refused(&file, "is cut short");
    }
}

#[test]
fn a_damaged_header_opens_or_is_refused_but_never_panics() {
    let (whole, header, file) = (gguf().to_bytes(), header_size(&gguf()), gguf().temp());
    let mut random = fastrand::Rng::with_seed(1);
    // The vocabulary fills the middle of the header; the shapes are at its two ends.
    let places = (0..700).chain(header - 700..header).chain((700..header).step_by(41));
    let mut refused = 0;
    for place in places {
        let mut bytes = whole.clone();
        bytes[place] = random.choice([0, 1, 0x7F, 0x80, 0xFF]).unwrap();
        fs::write(&file, bytes).unwrap();
        match Model::open(&file) {
            Ok(model) => assert_ne!(model.tokenizer().encode("the gate", true, true), [0; 0]),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000, "only {refused} were refused");
}

#[test]
fn metadata_that_we_cannot_honour_is_refused_by_name() {
    let cases: [(&str, GgufValue, &str); 22] = [
        ("general.architecture", "mamba".into(), r#"unknown architecture "mamba""#),
        ("general.architecture", "a\nerror: b".into(), "unknown architecture"),
        ("general.alignment", 24u32.into(), "general.alignment is 24"),
        ("split.count", 3u32.into(), "3 parts of a split GGUF"),
        ("split.no", 1u32.into(), "give the first part"),
        ("llama.attention.max_alibi_bias", 8.0.into(), "ALiBi"),
        ("llama.attention.value_length", 64u32.into(), "value_length is 64"),
        ("llama.attention.head_count", 0u32.into(), "head_count must be at least 1"),
        ("llama.rope.scaling.type", "ntk".into(), r#"RoPE scaling "ntk""#),
        ("llama.rope.scaling.factor", (-2.0).into(), "factor must be above 0"),
        ("llama.rope.freq_base", f32::NAN.into(), "freq_base is not valid"),
        ("llama.rope.dimension_count", u32::MAX.into(), "even head size"),
        ("llama.rope.dimension_count", 64u32.into(), "rotates 64 numbers of a head of 32"),
        ("llama.block_count", "one".into(), "block_count is not valid"),
        ("llama.block_count", u32::MAX.into(), "tensor blk.1.attn_norm.weight is missing"),
        ("llama.feed_forward_length", 64u32.into(), "blk.0.ffn_gate.weight has shape [32, 32]"),
        ("tokenizer.ggml.model", "rwkv".into(), r#"unknown tokenizer model "rwkv""#),
        ("tokenizer.ggml.model", "llama".into(), "lacks the byte token <0x00>"),
        ("tokenizer.ggml.pre", "novel".into(), r#"unknown pre-tokenizer "novel""#),
        ("tokenizer.ggml.merges", vec!["zz z"].into(), "merges do not fit"),
        ("tokenizer.ggml.token_type", vec![1].into(), "token_type has 1 items"),
        ("tokenizer.ggml.eos_token_id", 9000u32.into(), "eos_token_id is 9000"),
    ];
    for (key, value, cause) in cases {
        let mut gguf = gguf();
        gguf.set(key, value);
        assert_refused(gguf.temp(), cause);
    }
    for key in ["general.architecture", "llama.context_length", "tokenizer.ggml.pre"] {
        let mut gguf = gguf();
        gguf.metadata.remove(key);
        assert_refused(gguf.temp(), &format!("{key} is missing"));
    }
}

#[test]
fn a_tensor_that_is_missing_misshapen_unused_or_of_another_type_is_named() {
    const NAME: &str = "blk.0.attn_k.weight";
    let refused = |cause, edit: &dyn Fn(&mut Gguf)| {
        let mut gguf = gguf();
        edit(&mut gguf);
        assert_refused(gguf.temp(), cause);
    };
    let zeros = |rows: usize| GgufTensor::new(&vec![0.0; rows * 32], 32, Encoding::F32);
    let with = |name: &'static str, rows| {
        move |gguf: &mut Gguf| drop(gguf.tensors.insert(name.into(), zeros(rows)))
    };
    let typed =
        |number| move |gguf: &mut Gguf| gguf.tensors.get_mut(NAME).unwrap().type_number = number;
    refused("tensor blk.0.attn_k.weight is missing", &|gguf| drop(gguf.tensors.remove(NAME)));
    refused("attn_k.weight has shape [8, 32], but the model needs [32, 32]", &with(NAME, 8));
    refused("attn_k.weight has type TQ1_0", &typed(34));
    refused("attn_k.weight has type number 999", &typed(999));
    refused("ffn_down.bias would go unused", &with("blk.0.ffn_down.bias", 1));
    refused("ffn_gate_inp.weight would go unused", &with("blk.0.ffn_gate_inp.weight", 8));
    refused("blk.0.attn_q_norm.weight would go unused", &with("blk.0.attn_q_norm.weight", 1));
    refused("but the weights only 100", &|gguf| {
        with("token_embd.weight", 100)(gguf);
        gguf.tensors.remove("output.weight");
    });
}

#[test]
fn a_vocabulary_alone_tokenizes_but_is_no_model() {
    let mut gguf = gguf();
    gguf.tensors.clear();
    let file = gguf.temp();
    assert_refused(&file, "holds no tensors");
    assert_eq!(Tokenizer::open(&file).unwrap().encode("<|im_end|>", false, true), [2]);
}
