//! Gives a quantized folder's matrices the names and shapes of the unquantized checkpoint.
//!
//! A fault in a matrix shows only when it is taken, since an architecture may leave it out.

use std::sync::Arc;

use crate::error::Result;
use crate::quantized::{Array, Codes, Matrix, Method, Settings};
use crate::weights::{Entry, Scales, Weights};

/// Whether it scales activations or the cache, which we keep at a higher precision, or has sizes
/// that the model's settings give too.
fn is_unused(name: &str) -> bool {
    // A stack of experts has no module of its own.
    let leaf = name.rsplit('.').next().unwrap_or(name);
    matches!(
        leaf.rsplit("_proj_").next().unwrap_or(leaf).split_once('_'),
        Some(
            (
                "activation" | "input" | "output" | "q" | "k" | "v" | "kv" | "prob",
                "scale" | "global_scale" | "scale_ub" | "zero_point"
            ) | ("k" | "v", "bias")
                | ("qscale", "act")
                | ("weight", "shape")
        )
    )
}

pub(super) fn join(weights: &mut Weights, settings: Settings) -> Result<()> {
    weights.discard_if(is_unused);
    let settings = Arc::new(settings);
    let others = weights.entries().filter(|(_, entry)| entry.dtype.is_err());
    let names: Vec<_> = others.map(|(name, _)| name.to_owned()).collect();
    for name in names {
        let Some((plain, matrix)) = gather(weights, &name, &settings) else { continue };
        if matrix.kind == Codes::Gptq {
            // Older versions wrote a bias of zeros where the model has none.
            weights.mark_spare(&format!("{}bias", plain.trim_end_matches("weight")));
        }
        let dtype = matrix.family();
        let (Array { file, offset, .. }, shape) = (matrix.codes.clone(), matrix.shape(None));
        let scales = Scales::Apart(Box::new(matrix));
        weights.insert(plain, Entry { file, offset, shape, dtype: Ok(dtype), scales })?;
    }
    Ok(())
}

/// If the tensor holds codes: the matrix's plain name, and how they are stored.
fn codes_in(name: &str, dtype: &str, method: Method) -> Option<(String, Codes)> {
    if let Some(module) = name.strip_suffix(".qweight") {
        let kind = match method {
            Method::Awq => Codes::Awq,
            Method::Gptq | Method::GptqV2 => Codes::Gptq,
            _ => return None,
        };
        return Some((format!("{module}.weight"), kind));
    }
    if let Some(plain) = name.strip_suffix("_packed").or(name.strip_suffix("_blocks")) {
        return Some((plain.into(), if dtype == "I32" { Codes::Packed } else { Codes::Fp4 }));
    }
    let kind = match dtype {
        "F8_E4M3" => Codes::Fp8,
        "I8" if method != Method::Floats => Codes::Int8,
        "I8" | "U8" | "F4" => Codes::Fp4,
        _ => return None,
    };
    matches!(name.rsplit(['.', '_']).next(), Some("weight" | "proj")).then(|| (name.into(), kind))
}

/// If `name` holds codes, removes all that belongs to them, and gives the matrix's plain name.
fn gather(weights: &mut Weights, name: &str, settings: &Arc<Settings>) -> Option<(String, Matrix)> {
    let mut codes = weights.get(name)?.array();
    let (plain, kind) = codes_in(name, &codes.dtype, settings.method)?;
    weights.discard(name);
    // gpt-oss has `[experts, rows, blocks, 16 bytes]`.
    let is_blocks = name.ends_with("_blocks");
    if let (true, [.., blocks, 16]) = (is_blocks, &mut codes.shape[..]) {
        *blocks = blocks.saturating_mul(16);
        codes.shape.pop();
    }
    // A part is named after the matrix, or after its module, which a stack has not.
    let module =
        plain.strip_suffix("weight").map_or_else(|| format!("{plain}_weight_"), Into::into);
    let mut part = |leaves: &[&str]| {
        let names = |leaf| [format!("{plain}_{leaf}"), format!("{module}{leaf}")];
        let name = leaves.iter().flat_map(names).find(|name| weights.contains(name))?;
        Some(weights.remove(&name).ok()?.array())
    };
    let matrix = Matrix {
        kind,
        codes,
        scales: part(&["scale", "scale_inv", "scales", "qscale_weight"]),
        zero_points: part(&["zero_point", "qzeros"]),
        whole_scale: match part(&["global_scale"]) {
            Some(divisor) => Some((divisor, true)),
            None => part(&["scale_2"]).map(|factor| (factor, false)),
        },
        groups: part(&["g_idx"]),
        is_transposed: is_blocks,
        settings: settings.clone(),
    };
    Some((plain, matrix))
}
