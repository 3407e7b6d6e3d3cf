//! MLX's checkpoints. A quantized `X.weight` holds codes in 32-bit words, beside `X.scales` and
//! `X.biases`, and a layer's experts are stacked under `switch_mlp`.

use penstock_backend::DType;
use serde_json::Value;

use crate::error::{Result, excerpt};
use crate::metadata::Metadata;
use crate::weights::{Entry, Scales, Weights};

pub(super) const SECTION: &str = "quantization";
/// The second is Gemma 4's.
const STACKS: [&str; 2] = [".switch_mlp.", ".experts.switch_glu."];
/// Each takes an entry, however small it is. Kimi K2 has 69,120.
const MOST_STACKED: usize = 1 << 18;

/// Joins each matrix's three tensors into one entry.
pub(super) fn join(weights: &mut Weights, config: &Metadata) -> Result<()> {
    let section = config.section(SECTION)?;
    let modules: Vec<_> = weights.entries().filter_map(module_with_scales).collect();
    for module in modules {
        // A mixed checkpoint lists the modules that differ.
        let own = section.values().get(&module).and_then(Value::as_object);
        let settings = own.map(|own| section.with(own.clone()));
        let settings = settings.as_ref().unwrap_or(&section);
        settings.refuse_unless("mode", &"affine".to_owned(), "this kind of MLX quantization")?;
        let (dtype, per_word) = match settings.count("bits", None)? {
            4 => (DType::Mlx4, 8),
            8 => (DType::Mlx8, 4),
            bits => {
                let problem = format!("{bits}-bit MLX weights are not supported; use 4 or 8 bits");
                return Err(config.error(problem));
            }
        };
        let mut part = |suffix| weights.remove(&format!("{module}.{suffix}"));
        let (mut codes, factors) = (part("weight")?, [part("scales")?, part("biases")?]);
        let name = format!("{module}.weight");
        match codes.shape.last_mut() {
            Some(words) if codes.dtype == Err("U32".into()) => {
                *words = words.saturating_mul(per_word);
            }
            _ => return Err(codes.file.error(format!("tensor {} is not U32", excerpt(name)))),
        }
        weights.insert(
            name,
            Entry { dtype: Ok(dtype), scales: Scales::Mlx(factors.into()), ..codes },
        )?;
    }
    Ok(())
}

fn module_with_scales((name, _): (&str, &Entry)) -> Option<String> {
    name.strip_suffix(".scales").map(str::to_owned)
}

/// Gives stacked experts the names that they have in other folders.
pub(super) fn unstack(weights: &mut Weights) -> Result<()> {
    let stacks = weights.entries().filter_map(|(name, _)| {
        Some((name.to_owned(), STACKS.into_iter().find(|it| name.contains(it))?))
    });
    let mut total = 0;
    for (name, module) in stacks.collect::<Vec<_>>() {
        let stack = weights.remove(&name)?;
        let count = stack.shape.first().copied().unwrap_or(0);
        total = count.saturating_add(total);
        if total > MOST_STACKED {
            return Err(weights.error(format!("its stacks hold more than {MOST_STACKED} matrices")));
        }
        for index in 0..count {
            let expert = stack.layer(index).ok_or_else(|| {
                stack.file.error(format!("tensor {} is no stack of matrices", excerpt(&name)))
            })?;
            weights.insert(name.replace(module, &format!(".experts.{index}.")), expert)?;
        }
    }
    Ok(())
}
