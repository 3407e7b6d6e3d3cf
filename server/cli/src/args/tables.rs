//! Every flag but the samplers', which come from the parameter table.

use anyhow::{Result, ensure};
use penstock_http::Keep;

use super::flag::{Empty, Flag, comma_separated, number, number_unless, parsed};
use super::{Options, Printout, Prompt};
use crate::text_file;

const MAX_TOKENS: usize = i32::MAX as usize;
pub const MAX_THREADS: usize = 1024;
const MAX_SLOTS: usize = 4096;

#[rustfmt::skip]
pub const GENERAL: &[Flag] = &[
    Flag::switch(&["-h", "--help", "--usage"], "Print this help.", |o| o.printout = Some(Printout::Help)),
    Flag::switch(&["--version"], "Print the version.", |o| o.printout = Some(Printout::Version)),
];

#[rustfmt::skip]
pub const MODEL: &[Flag] = &[
    Flag::value(&["-m", "--model"], "MODEL",
        "A GGUF file, a Hugging Face folder, hf://owner/repo[@revision][/file.gguf], or an \
         https://, s3:// or oci:// URI. With #sha256=DIGEST after it, no other bytes will do.",
        |o, text| parsed(&mut o.model, text)).env("LLAMA_ARG_MODEL").empty(Empty::Unset),
    Flag::value(&["-hf", "-hfr", "--hf-repo"], "OWNER/REPO[:QUANT]",
        "A Hugging Face repository to fetch the model from, and a quantization such as Q8_0.",
        |o, text| parsed(&mut o.hf_repo, text)).env("LLAMA_ARG_HF_REPO").empty(Empty::Unset),
    Flag::value(&["-hff", "--hf-file"], "FILE",
        "The GGUF file to take from that repository.",
        |o, text| parsed(&mut o.hf_file, text)).env("LLAMA_ARG_HF_FILE").empty(Empty::Unset),
];

#[rustfmt::skip]
pub const TEMPLATE: &[Flag] = &[
    Flag::value(&["--chat-template"], "JINJA",
        "A chat template to use in place of the model's: Jinja source, or a name such as chatml, \
         llama3, gemma or phi3.",
        |o, text| store(&mut o.chat_template, super::templates::source(text)?))
        .env("LLAMA_ARG_CHAT_TEMPLATE").empty(Empty::Unset),
    Flag::value(&["--chat-template-file"], "FILE",
        "A Jinja chat template to use in place of the model's.",
        |o, path| parsed(&mut o.chat_template, &text_file::read_filled(path)?))
        .env("LLAMA_ARG_CHAT_TEMPLATE_FILE"),
];

#[rustfmt::skip]
pub const HTTP: &[Flag] = &[
    Flag::value(&["-a", "--alias"], "NAMES",
        "Names for the model, separated by commas. Responses use the one that sorts first.",
        add_aliases).env("LLAMA_ARG_ALIAS").empty(Empty::Unset),
    Flag::value(&["--api-key"], "KEYS",
        "Keys, separated by commas. Every route but /health then needs one.",
        |o, text| add_keys(o, comma_separated(text))).env("LLAMA_API_KEY"),
    Flag::value(&["--api-key-file"], "FILE",
        "More keys, one a line. Lines that start with # are skipped.",
        add_key_file).env("LLAMA_ARG_API_KEY_FILE").empty(Empty::Read),
    Flag::switch(&["--metrics"],
        "Serve Prometheus metrics at /metrics.",
        |o| o.metrics = true).env("LLAMA_ARG_ENDPOINT_METRICS"),
];

#[rustfmt::skip]
pub const SLOTS: &[Flag] = &[
    Flag::value(&["-np", "--parallel"], "N",
        "How many sequences run at once; others wait. A count divides the context among them. \
         Default: -1, which is 4 that share it.",
        |o, text| number_unless(&["-1"], &mut o.slots, text, 1, MAX_SLOTS))
        .env("LLAMA_ARG_N_PARALLEL"),
    Flag::value(&["--kv-tokens"], "N",
        "Tokens in the KV cache that all slots share. -c then bounds one request. Default: as -c.",
        |o, text| number(&mut o.kv_tokens, text, 1, MAX_TOKENS)),
    Flag::toggle(&["-kvu", "--kv-unified"], &["-no-kvu", "--no-kv-unified"],
        "Let each sequence use the whole context, whatever --parallel is.",
        |o, on| store(&mut o.kv_unified, on)).env("LLAMA_ARG_KV_UNIFIED"),
    Flag::toggle(&["-cb", "--cont-batching"], &["-nocb", "--no-cont-batching"],
        "Let requests start while others generate. Default: on.",
        |o, on| store(&mut o.continuous_batching, on)).env("LLAMA_ARG_CONT_BATCHING"),
    Flag::toggle(&["--cache-prompt"], &["--no-cache-prompt"],
        "Reuse cached prefixes, unless a request says otherwise. Default: on.",
        |o, on| store(&mut o.cache_prompt, on)).env("LLAMA_ARG_CACHE_PROMPT"),
    Flag::toggle(&["--context-shift"], &["--no-context-shift"],
        "Drop earlier tokens when the context is full, and go on. Default: off.",
        |o, on| store(&mut o.context_shift, on)).env("LLAMA_ARG_CONTEXT_SHIFT"),
    Flag::value(&["--keep"], "N",
        "Leading tokens that a context shift keeps; -1 is the whole prompt. Default: 0.",
        set_keep),
    Flag::toggle(&["--slots"], &["--no-slots"],
        "Describe the slots at /slots. Default: on.",
        |o, on| store(&mut o.serve_slots, on)).env("LLAMA_ARG_ENDPOINT_SLOTS"),
    Flag::value(&["--slot-save-path"], "FOLDER",
        "Let clients save slots to this folder, restore them from it, and erase them.",
        set_slot_folder),
    Flag::value(&["--slot-save-limit"], "MIB",
        "The most that one caller's saved slots may take. Default: 4096, or one full context if that \
         is more.",
        |o, text| super::flag::mebibytes(&mut o.slot_limit, text)),
];

#[rustfmt::skip]
pub const ENGINE: &[Flag] = &[
    Flag::value(&["-c", "--ctx-size"], "N",
        "Tokens in the KV cache, rounded up to a multiple of 256. Default: 0, the model's \
         training context, or as much of it as fits in memory.",
        |o, text| number_unless(&["0"], &mut o.context, text, 1, MAX_TOKENS))
        .env("LLAMA_ARG_CTX_SIZE"),
    Flag::value(&["-t", "--threads"], "N",
        "Compute threads. Default: -1, as many as the CPU quota allows.",
        |o, text| number_unless(&["-1", "0"], &mut o.threads, text, 1, MAX_THREADS))
        .env("LLAMA_ARG_THREADS"),
    Flag::value(&["-b", "--batch-size"], "N",
        "A step takes at most this many tokens, and at most --ubatch-size. Default: 2048.",
        |o, text| number(&mut o.batch, text, 1, MAX_TOKENS)).env("LLAMA_ARG_BATCH"),
    Flag::value(&["-ub", "--ubatch-size"], "N",
        "The other bound on a step's tokens. Default: 512.",
        |o, text| number(&mut o.ubatch, text, 1, MAX_TOKENS)).env("LLAMA_ARG_UBATCH"),
    Flag::value(&["-ctk", "--cache-type-k"], "TYPE",
        "How keys are stored: f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0 or iq4_nl. Default: f16.",
        |o, text| parsed(&mut o.key_type, text)).env("LLAMA_ARG_CACHE_TYPE_K"),
    Flag::value(&["-ctv", "--cache-type-v"], "TYPE",
        "How values are stored, likewise. Default: f16.",
        |o, text| parsed(&mut o.value_type, text)).env("LLAMA_ARG_CACHE_TYPE_V"),
    Flag::value(&["--cpu-isa"], "ISA",
        "The kernels to use: scalar, avx2, avx512 or neon. All give the same tokens. Default: the \
         widest that the CPU has.",
        |o, text| parsed(&mut o.isa, text)).env("PENSTOCK_CPU_ISA"),
    Flag::toggle(&["--cpu-async"], &["--no-cpu-async"],
        "Submit each step before the last is read, as on a GPU, where no sampler needs the history. \
         The tokens are the same. Default: off.",
        |o, on| store(&mut o.asynchronous, on)),
];

#[rustfmt::skip]
pub const GENERATION: &[Flag] = &[
    Flag::value(&["-n", "--predict", "--n-predict"], "N",
        "The most tokens in an answer; with -1 it runs until it stops or the context is full. \
         Default: a folder's max_new_tokens, or else -1.",
        |o, text| { o.gives_max_tokens = true; number_unless(&["-1"], &mut o.max_tokens, text, 0, MAX_TOKENS) })
        .env("LLAMA_ARG_N_PREDICT"),
    Flag::value(&["--policy"], "FILE",
        "Sampler defaults, reverse prompts and tenants, as YAML. Sampler flags override the defaults.",
        |o, path| parsed(&mut o.policy, path)),
    Flag::switch(&["-sp", "--special"], "Show control tokens in the text.", |o| o.special = true),
    Flag::toggle(&["-e", "--escape"], &["--no-escape"],
        r"Expand \n, \t, \xHH and the like in prompts, reverse prompts and breakers. Default: on.",
        |o, on| store(&mut o.escape, on)),
];

#[rustfmt::skip]
pub const PROMPT: &[Flag] = &[
    Flag::value(&["-p", "--prompt"], "TEXT", "The prompt.",
        |o, text| store(&mut o.prompt, Prompt::Typed(text.into()))),
    Flag::value(&["-f", "--file"], "FILE", "A file that holds the prompt, and may end its last line.",
        set_prompt_file),
];

#[rustfmt::skip]
pub const CHAT: &[Flag] = &[
    Flag::value(&["-sys", "--system-prompt"], "TEXT", "The system message.",
        |o, text| parsed(&mut o.system_prompt, text)),
];

#[expect(clippy::unnecessary_wraps, reason = "every setter has the same type")]
pub fn store<T>(place: &mut Option<T>, value: T) -> Result<()> {
    *place = Some(value);
    Ok(())
}

fn set_keep(options: &mut Options, text: &str) -> Result<()> {
    let mut count = None;
    number_unless(&["-1"], &mut count, text, 0, MAX_TOKENS)?;
    store(&mut options.keep, count.map_or(Keep::Prompt, Keep::Tokens))
}

fn set_slot_folder(options: &mut Options, path: &str) -> Result<()> {
    ensure!(std::path::Path::new(path).is_dir(), "{path:?} is not a folder");
    store(&mut options.slot_folder, path.into())
}

fn add_aliases(options: &mut Options, text: &str) -> Result<()> {
    let names: Vec<_> = text.split(',').map(str::trim).filter(|name| !name.is_empty()).collect();
    ensure!(!names.is_empty(), "expected a name");
    options.aliases.extend(names.into_iter().map(String::from));
    Ok(())
}

fn add_keys(options: &mut Options, keys: impl Iterator<Item = String>) -> Result<()> {
    let before = options.api_keys.len();
    options.api_keys.extend(keys);
    ensure!(options.api_keys.len() > before, "holds no key; to serve without keys, leave it out");
    Ok(())
}

fn add_key_file(options: &mut Options, path: &str) -> Result<()> {
    let text = text_file::read(path)?;
    let lines = text.split(['\r', '\n']).map(str::trim);
    add_keys(
        options,
        lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(Into::into),
    )
}

fn set_prompt_file(options: &mut Options, path: &str) -> Result<()> {
    let text = text_file::read(path)?;
    let prompt = text.strip_suffix('\n').unwrap_or(&text);
    store(&mut options.prompt, Prompt::FromFile(prompt.into()))
}
