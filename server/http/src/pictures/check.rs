//! Decodes a request's pictures once, so that a broken file is refused before any answer starts.

use std::collections::BTreeSet;

use penstock_budget::{Refusal, Reservation, Tally};
use penstock_engine::{CacheSalt, Prompt, Request, Work, WorkspaceClaim};
use penstock_picture::Picture;

use super::opened::Pictures;
use crate::context::Context;
use crate::error::ApiError;
use crate::{limits, memory, pooled};

/// All that can be refused from the headers is refused first. Gives back the tally, and the memory
/// that the engine will want for the prompts that have pictures. Keep the claim until they are
/// submitted, so that requests which come together reserve for one decoding.
pub async fn check(
    context: &Context,
    pictures: Pictures,
    prompts: &[Prompt],
    salt: Option<CacheSalt>,
    mut tally: Tally,
) -> Result<(Tally, Reservation, Option<WorkspaceClaim>), ApiError> {
    let prompts: Vec<_> = prompts.iter().filter(|it| !it.pictures.is_empty()).cloned().collect();
    let used = distinct(&prompts);
    let Some(dearest) = used.iter().max_by_key(|picture| picture.decode_cost()) else {
        return Ok((tally, context.caller.share().reservation(), None));
    };
    prompts.iter().try_for_each(|prompt| pooled::check_length(context, prompt.tokens.len()))?;
    let mut request = Request::new(prompts, Work::Read { exports: false });
    request.tenant = context.caller.tenancy();
    let cost = || context.engine.cost(&request);
    if let Err(Refusal::TooLarge { bytes, share }) = tally.check(cost().max(dearest.decode_cost()))
    {
        let (size, needed, share) = (dearest.size(), bytes.div_ceil(1 << 20), share >> 20);
        return Err(pictures.origin(dearest.digest()).refusal(format_args!(
            "has {} x {} pixels. With it the request needs {needed} MiB of memory, and one caller \
             may have {share} MiB; scale it down",
            size.width, size.height
        )));
    }
    if let Some((picture, problem)) = limits::excess_pixels(&used) {
        return Err(pictures.origin(picture.digest()).refusal(problem));
    }
    let (recent, queues) = (context.caller.recent_pictures(), context.caller.work_queues());
    for picture in used {
        let (digest, bytes) = (picture.digest(), picture.decode_cost());
        if !recent.has(salt, digest) {
            let origin = pictures.origin(digest).clone();
            let decode = move |_: &Tally| origin.read(|| picture.decode()).map(drop);
            ((), tally) = queues.decode(tally, bytes, decode).await?;
            context.metrics.pictures_checked.inc();
        }
        recent.note(salt, digest);
    }
    let mut awaited = memory::wait_to_queue(context.caller.share(), tally.whole(), cost).await?;
    let claim = context.engine.claim_workspace(&request, &mut awaited)?;
    Ok((tally, awaited, claim))
}

/// In the order in which they first appear.
fn distinct(prompts: &[Prompt]) -> Vec<Picture> {
    let mut seen = BTreeSet::new();
    let all = prompts.iter().flat_map(|prompt| prompt.pictures.iter()).map(|it| &it.picture);
    all.filter(|picture| seen.insert(picture.digest())).cloned().collect()
}
