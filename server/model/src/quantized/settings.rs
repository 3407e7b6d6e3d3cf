//! What a folder's files say of its quantization.
//!
//! A tensor's type and shape tell most of what it is, so lists of targets and of modules to leave
//! alone are not needed. Settings of activations and of the cache are not applied.

use std::path::Path;

use serde_json::{Map, Value};

use crate::error::{Result, excerpt};
use crate::layout::{GPTQ_CONFIG, MODELOPT_CONFIG};
use crate::metadata::Metadata;

const MODELOPT_ALGORITHMS: [&str; 12] = [
    "FP8",
    "FP8_PER_CHANNEL_PER_TOKEN",
    "FP8_PB_WO",
    "MXFP8",
    "NVFP4",
    "W4A16_NVFP4",
    "W4A8_NVFP4_FP8",
    "MXFP4",
    "W4A16_MXFP4",
    "W4A8_MXFP4_FP8",
    "W8A16",
    "MIXED_PRECISION",
];
const COMPRESSED_FORMATS: [&str; 9] = [
    "dense",
    "float-quantized",
    "int-quantized",
    "naive-quantized",
    "pack-quantized",
    "nvfp4-pack-quantized",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
    "mixed-precision",
];
const METHODS: &str = "awq, compressed-tensors, fbgemm_fp8, fp8, gptq, modelopt, mxfp4, mxfp8";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Method {
    /// FP8 and FP4, where signed bytes are pairs of FP4.
    #[default]
    Floats,
    ModelOpt,
    CompressedTensors,
    Awq,
    Gptq,
    GptqV2,
}

#[derive(Default)]
pub(crate) struct Settings {
    pub method: Method,
    /// The rows and the columns that may share a scale. The last group may be cut short.
    pub group_sizes: [Vec<usize>; 2],
    /// The bits that packed integers may have.
    pub widths: Vec<usize>,
    pub is_reordered: bool,
    /// Whether a matrix of integers may lack zero points.
    pub may_be_symmetric: bool,
}

impl Settings {
    /// `None` if the folder is not quantized.
    pub fn read(folder: &Path, config: &Metadata) -> Result<Option<Self>> {
        let has_values = |section: &Metadata| !section.values().is_empty();
        let sections = [
            config.section("quantization_config")?,
            config.section("text_config")?.section("quantization_config")?,
            config.section("compression_config")?,
        ];
        let modelopt = Metadata::read_optional(&folder.join(MODELOPT_CONFIG))?;
        let modelopt =
            Some(modelopt.section("quantization")?).filter(has_values).unwrap_or(modelopt);
        let gptq = || Metadata::read_optional(&folder.join(GPTQ_CONFIG));
        let (section, usual) = match sections.into_iter().find(has_values) {
            Some(section) if section.values().contains_key("quant_algo") => {
                (section, Some("modelopt"))
            }
            Some(section) if !has_values(&modelopt) => (section, None),
            Some(section) => (section, Some("modelopt")),
            None if has_values(&modelopt) => {
                (modelopt.with(modelopt.values().clone()), Some("modelopt"))
            }
            None => (gptq()?, Some("gptq")),
        };
        if !has_values(&section) {
            return Ok(None);
        }
        let name = match section.get::<&str>("quant_method")?.or(usual) {
            Some(name) => name.to_ascii_lowercase(),
            None => section.require("quant_method")?,
        };
        let mut settings = Self { may_be_symmetric: true, ..Self::default() };
        match name.as_str() {
            "fp8" | "fbgemm_fp8" | "mxfp8" | "mxfp4" => {
                settings.add_block(section.get("weight_block_size")?.unwrap_or([128; 2]));
            }
            "compressed-tensors" | "compressed_tensors" => settings.compressed_tensors(&section)?,
            "awq" | "gptq" => settings.integers(&name, &section)?,
            name if name.starts_with("modelopt") => {
                [&section, &modelopt].into_iter().try_for_each(|it| settings.modelopt(it))?;
            }
            name => {
                let problem = format!(
                    "quant_method {:?} is not supported (supported: {METHODS})",
                    excerpt(name)
                );
                return Err(section.error(problem));
            }
        }
        Ok(Some(settings))
    }

    fn add_block(&mut self, block: [usize; 2]) {
        self.group_sizes.iter_mut().zip(block).for_each(|(sizes, size)| sizes.push(size));
    }

    /// -1 stands for a whole row.
    fn add_group(&mut self, section: &Metadata, key: &str) -> Result<()> {
        let size = section.get::<i64>(key)?.and_then(|size| usize::try_from(size).ok());
        self.group_sizes[1].extend(size);
        Ok(())
    }

    fn add_width(&mut self, section: &Metadata, method: &str, bits: usize) -> Result<()> {
        if bits != 4 && (bits != 8 || method == "awq") {
            let known = if method == "awq" { "4" } else { "4 or 8" };
            let problem =
                format!("{bits}-bit {method} weights are not supported; use {known} bits");
            return Err(section.error(problem));
        }
        self.widths.push(bits);
        Ok(())
    }

    fn integers(&mut self, method: &str, section: &Metadata) -> Result<()> {
        let Some(bits) = section.get("bits")?.or(section.get("w_bit")?) else {
            return Err(section.error(format!("bits is missing from the settings of {method}")));
        };
        self.add_width(section, method, bits)?;
        ["group_size", "q_group_size"]
            .into_iter()
            .try_for_each(|it| self.add_group(section, it))?;
        for own in sections(section, "dynamic")? {
            own.get("bits")?.map_or(Ok(()), |bits| self.add_width(&own, method, bits))?;
            self.add_group(&own, "group_size")?;
            self.is_reordered |= own.get("desc_act")? == Some(true);
        }
        refuse_any(section, &["rotation", "adapter", "is_marlin_format"])?;
        one_of(section, "pack_dtype", &["int32"])?;
        if method == "awq" {
            self.method = Method::Awq;
            self.may_be_symmetric = section.get("zero_point")? == Some(false);
            let keys = ["version", "format", "checkpoint_format"];
            keys.into_iter().try_for_each(|key| one_of(section, key, &["gemm"]).map(drop))?;
            // The other values choose kernels, but this one has a layout of its own.
            let has_own_layout = section.get("backend")? == Some("llm-awq");
            return refuse_any(section, if has_own_layout { &["backend"] } else { &[] });
        }
        let format = |key| one_of(section, key, &["gptq", "gptq_v2"]);
        let is_second = format("checkpoint_format")?.or(format("format")?) == Some("gptq_v2");
        self.method = if is_second { Method::GptqV2 } else { Method::Gptq };
        self.may_be_symmetric = section.get("sym")? != Some(false);
        self.is_reordered |= section.get("desc_act")? == Some(true);
        // Static groups are made before the columns are sorted.
        self.is_reordered &= section.get("static_groups")? != Some(true);
        Ok(())
    }

    fn modelopt(&mut self, section: &Metadata) -> Result<()> {
        self.method = Method::ModelOpt;
        self.add_block([128; 2]);
        refuse_any(section, &["pre_quant_scale", "has_zero_point"])?;
        let layers = sections(section, "quantized_layers")?;
        let check = |it| one_of(it, "quant_algo", &MODELOPT_ALGORITHMS).map(drop);
        layers.iter().chain([section]).try_for_each(check)
    }

    fn compressed_tensors(&mut self, section: &Metadata) -> Result<()> {
        (self.method, self.is_reordered) = (Method::CompressedTensors, true);
        refuse_any(section, &["transform_config", "moe_sparsity_config"])?;
        let sparsity = section.section("sparsity_config")?;
        sparsity.refuse_unless("format", &"dense".to_owned(), "a sparse format")?;
        let (format, mut is_symmetric) =
            (one_of(section, "format", &COMPRESSED_FORMATS)?, Vec::new());
        for group in sections(section, "config_groups")? {
            let format = one_of(&group, "format", &COMPRESSED_FORMATS)?.or(format);
            let weights = group.section("weights")?;
            if weights.values().is_empty() {
                continue;
            }
            refuse_any(&weights, &["dynamic", "sub_block_structure"])?;
            one_of(&weights, "strategy", &["tensor", "channel", "group", "block", "tensor_group"])?;
            self.add_group(&weights, "group_size")?;
            weights.get("block_structure")?.into_iter().for_each(|block| self.add_block(block));
            let bits = weights.count("num_bits", Some(8))?;
            if one_of(&weights, "type", &["int", "float"])? == Some("float") {
                weights.refuse_unless("symmetric", &true, "a zero point for floats")?;
                if bits != 4 {
                    weights.refuse_unless("num_bits", &8, "a float of that width")?;
                }
                continue;
            }
            is_symmetric.push(weights.get("symmetric")? != Some(false));
            if !matches!(format, Some("int-quantized" | "naive-quantized")) {
                self.add_width(&weights, "compressed-tensors", bits)?;
            }
        }
        self.may_be_symmetric = is_symmetric.is_empty() || is_symmetric.contains(&true);
        Ok(())
    }
}

/// The objects within the object under `key`.
fn sections(section: &Metadata, key: &str) -> Result<Vec<Metadata>> {
    let all: Map<String, Value> = section.get(key)?.unwrap_or_default();
    Ok(all.values().filter_map(Value::as_object).map(|own| section.with(own.clone())).collect())
}

fn one_of(section: &Metadata, key: &str, known: &[&'static str]) -> Result<Option<&'static str>> {
    let Some(found) = section.get::<&str>(key)? else { return Ok(None) };
    let fault = || {
        let (found, known) = (excerpt(found), known.join(", "));
        section.error(format!(
            "quantization with {key} {found:?} is not supported (supported: {known})"
        ))
    };
    known.iter().find(|it| it.eq_ignore_ascii_case(found)).map(|&it| Some(it)).ok_or_else(fault)
}

/// Refuses each of `keys` that is neither false nor empty.
fn refuse_any(section: &Metadata, keys: &[&str]) -> Result<()> {
    let is_off = |value: &Value| {
        value.is_null() || *value == false || value.as_object().is_some_and(Map::is_empty)
    };
    let is_set = |(key, value): &(&String, &Value)| keys.contains(&key.as_str()) && !is_off(value);
    section.values().iter().find(is_set).map_or(Ok(()), |(key, value)| {
        Err(section.error(format!("quantization with {key} {} is not supported", excerpt(value))))
    })
}
