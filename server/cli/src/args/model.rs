//! The flags that change how a model is read.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::Options;
use super::flag::{Flag, comma_separated, number_unless, parsed};

#[rustfmt::skip]
pub const READING: &[Flag] = &[
    Flag::value(&["--rope-scaling"], "KIND",
        "How a factor stretches the context: none, linear or yarn. Default: the model's, else linear.",
        |o, text| parsed(&mut o.reading.rope.scaling, text)).env("LLAMA_ARG_ROPE_SCALING_TYPE"),
    Flag::value(&["--rope-scale"], "N",
        "Stretch the context N times. Default: the model's factor.",
        |o, text| { o.reading.rope.factor = Some(positive(text)?); Ok(()) })
        .env("LLAMA_ARG_ROPE_SCALE"),
    Flag::value(&["--rope-freq-scale"], "N",
        "The same as --rope-scale 1/N.",
        |o, text| { o.reading.rope.factor = unless_zero(text)?.map(f32::recip); Ok(()) })
        .env("LLAMA_ARG_ROPE_FREQ_SCALE"),
    Flag::value(&["--rope-freq-base"], "N",
        "The base of the rotary frequencies. Default: the model's.",
        |o, text| { o.reading.rope.base = unless_zero(text)?; Ok(()) })
        .env("LLAMA_ARG_ROPE_FREQ_BASE"),
    Flag::value(&["--yarn-orig-ctx"], "N",
        "The context that the factor multiplies. Default: 0, the model's.",
        |o, text| number_unless(&["0"], &mut o.reading.rope.original_context, text, 1, i32::MAX as usize))
        .env("LLAMA_ARG_YARN_ORIG_CTX"),
    Flag::value(&["--yarn-ext-factor"], "N",
        "How much of their speed fast frequencies keep, from 0 to 1. Default: -1, which is 1 with yarn and otherwise 0.",
        |o, text| { o.reading.rope.extrapolation = fraction(text)?; Ok(()) })
        .env("LLAMA_ARG_YARN_EXT_FACTOR"),
    Flag::value(&["--yarn-attn-factor"], "N",
        "Multiplies rotated queries and keys. Default: -1, none.",
        |o, text| { o.reading.rope.attention_factor = unless_negative(text)?; Ok(()) })
        .env("LLAMA_ARG_YARN_ATTN_FACTOR"),
    Flag::value(&["--yarn-beta-fast"], "N",
        "With yarn, frequencies that turn more often in the original context are fast. Default: -1, the model's or 32.",
        |o, text| { o.reading.rope.beta_fast = unless_negative(text)?; Ok(()) })
        .env("LLAMA_ARG_YARN_BETA_FAST"),
    Flag::value(&["--yarn-beta-slow"], "N",
        "With yarn, those that turn less often are stretched in full. Default: -1, the model's or 1.",
        |o, text| { o.reading.rope.beta_slow = unless_negative(text)?; Ok(()) })
        .env("LLAMA_ARG_YARN_BETA_SLOW"),
    Flag::value(&["--override-kv"], "KEY=TYPE:VALUE,...",
        "Replace metadata of a GGUF file, or a folder's setting such as generation_config.top_k. \
         The types are int, float, bool and str. KEY=null removes one.",
        |o, text| comma_separated(text).try_for_each(|item| add_override(o, &item))),
    Flag::switch(&["--check-tensors"],
        "Refuse a model with a weight that is not a finite number.",
        |o| o.reading.check_tensors = true),
];

fn finite(text: &str) -> Result<f32> {
    let number = text.trim().parse().ok().filter(|number: &f32| number.is_finite());
    number.with_context(|| format!("expected a number, but got {text:?}"))
}

fn positive(text: &str) -> Result<f32> {
    let number = finite(text)?;
    ensure!(number >= f32::MIN_POSITIVE, "expected a number above 0, but got {text:?}");
    Ok(number)
}

fn unless_zero(text: &str) -> Result<Option<f32>> {
    (finite(text)? != 0.0).then(|| positive(text)).transpose()
}

fn unless_negative(text: &str) -> Result<Option<f32>> {
    (finite(text)? >= 0.0).then(|| positive(text)).transpose()
}

fn fraction(text: &str) -> Result<Option<f32>> {
    let number = finite(text)?;
    ensure!(number <= 1.0, "expected a number from 0 to 1, or -1, but got {text:?}");
    Ok((number >= 0.0).then_some(number))
}

fn add_override(options: &mut Options, item: &str) -> Result<()> {
    if let Some((key, "null")) = item.split_once('=').filter(|(key, _)| !key.is_empty()) {
        options.reading.metadata.insert(key.into(), Value::Null);
        return Ok(());
    }
    let parts = item.split_once('=').and_then(|(key, rest)| Some((key, rest.split_once(':')?)));
    let Some((key, (kind, text))) = parts.filter(|(key, _)| !key.is_empty()) else {
        bail!("expected KEY=TYPE:VALUE, but got {item:?}");
    };
    let value: Option<Value> = match kind {
        "int" => text.parse::<i64>().ok().map(Into::into),
        "float" => finite(text).ok().map(Into::into),
        "bool" => text.parse::<bool>().ok().map(Into::into),
        "str" => Some(text.into()),
        _ => bail!("unknown type {kind:?}; use int, float, bool or str"),
    };
    let value = value.with_context(|| format!("{text:?} is not a valid {kind}"))?;
    options.reading.metadata.insert(key.into(), value);
    Ok(())
}
