//! How many tokens one request may hold, and how many the whole KV cache.

use anyhow::{Context, Result, ensure};
use penstock_engine::Footprint;

use crate::args::Options;
use crate::memory::CONTEXT_GRAIN;

pub struct CacheSize {
    pub context: usize,
    pub tokens: usize,
}

pub fn check(options: &Options) -> Result<()> {
    let Some(tokens) = options.kv_tokens else { return Ok(()) };
    ensure!(options.kv_unified != Some(false), "--kv-tokens is shared, so drop --no-kv-unified");
    let context = options.context.unwrap_or(0);
    ensure!(context <= tokens, "--kv-tokens {tokens} cannot hold one request of -c {context}");
    Ok(())
}

/// `wanted` is the context where the flags give none and memory allows it.
pub fn choose(
    options: &Options,
    slots: usize,
    needs: &[Footprint],
    wanted: usize,
) -> Result<CacheSize> {
    let rounded = |tokens: usize| tokens.max(1).next_multiple_of(CONTEXT_GRAIN);
    if let Some(tokens) = options.kv_tokens {
        let context = options.context.unwrap_or(wanted.min(tokens));
        options.fit.tokens(needs, Some(tokens), context).context("--kv-tokens")?;
        return Ok(CacheSize { context: rounded(context), tokens: rounded(tokens) });
    }
    let is_shared = options.kv_unified.unwrap_or(options.slots.is_none());
    let shares = if is_shared { 1 } else { slots };
    let mut total = options.fit.tokens(needs, options.context, wanted)?;
    // A GPU's free memory is otherwise idle, so there each slot gets up to a whole context.
    if let (None, Some(room)) = (options.context, options.fit.room_on_gpus(needs, wanted)) {
        let total_on_gpus = room.min(rounded(wanted).saturating_mul(slots));
        total = total.max(total_on_gpus - total_on_gpus % (shares * CONTEXT_GRAIN));
    }
    let context = rounded(rounded(total) / shares);
    Ok(CacheSize { context, tokens: context * shares })
}
