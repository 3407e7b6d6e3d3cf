//! The flags that fit a model into memory.

use anyhow::{Context, Result};
use penstock_model::Conversion;

use super::Options;
use super::flag::{Flag, number};
use super::variables::truth;

#[rustfmt::skip]
pub const MEMORY: &[Flag] = &[
    Flag::value(&["-fit", "--fit"], "on|off",
        "Without -c, shrink the context to the container's memory; refuse what cannot fit. \
         Default: on.",
        set_fit).env("LLAMA_ARG_FIT"),
    Flag::value(&["-fitt", "--fit-target"], "MIB",
        "Memory to leave beside the weights and the KV cache. Default: 128 and 3% of the weights.",
        |o, text| number(&mut o.fit.margin_mebibytes, text, 0, i32::MAX as usize))
        .env("LLAMA_ARG_FIT_TARGET"),
    Flag::value(&["-fitc", "--fit-ctx"], "N",
        "The least context that --fit may choose. Default: 256.",
        |o, text| number(&mut o.fit.least_context, text, 1, i32::MAX as usize))
        .env("LLAMA_ARG_FIT_CTX"),
    Flag::switch(&["--swa-full"],
        "Keep every position of layers with a sliding window, so that any prefix can be reused.",
        |o| o.checkpoints.keeps_whole_windows = true).env("LLAMA_ARG_SWA_FULL"),
    Flag::value(&["-ctxcp", "--ctx-checkpoints", "--swa-checkpoints"], "N",
        "Recurrent states, or sliding windows, to keep for each slot. Default: 512 MiB of states \
         in all, and 2 windows.",
        |o, text| number(&mut o.checkpoints.per_slot, text, 0, i32::MAX as usize))
        .env("LLAMA_ARG_CTX_CHECKPOINTS"),
    Flag::value(&["-cms", "--checkpoint-min-step"], "N",
        "Tokens between checkpoints of a recurrent state. Default: 32 to 512, by the state's size.",
        |o, text| number(&mut o.checkpoints.distance, text, 0, i32::MAX as usize))
        .env("LLAMA_ARG_CHECKPOINT_MIN_SPACING_NT"),
];

#[rustfmt::skip]
pub const QUANTIZE: &[Flag] = &[
    Flag::value(&["--quantize"], "TYPE",
        "Convert float weights to Q8_0 or Q4_0, once, into the cache.",
        set_conversion),
];

fn set_conversion(options: &mut Options, text: &str) -> Result<()> {
    let cache = options.hub.fetcher().conversion_cache()?;
    options.reading.conversion = Some(Conversion::new(text.parse()?, cache));
    Ok(())
}

fn set_fit(options: &mut Options, text: &str) -> Result<()> {
    options.fit.is_off = !truth(text).context("expected on or off")?;
    Ok(())
}
