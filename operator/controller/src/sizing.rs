//! From what a model needs to what its pods request.

use penstock_api::{Estimate, InferenceServiceSpec, ModelSource, SLOT_FLAGS, SLOT_VARIABLE};
use penstock_wire::estimate::Needs;

use crate::quantity::{amount, mebibytes};

const DEFAULT_SLOTS: i32 = 4;
/// For logs, compiled kernels and whatever else the flags make a server write.
pub const SCRATCH_BYTES: u64 = 1 << 30;
/// The cores for a model of up to so many bytes. A larger one gets twice the last.
const CORES: [(u64, i32); 3] = [(128 << 20, 1), (2 << 30, 2), (8 << 30, 4)];
const CORES_BESIDE_A_GPU: i32 = 2;

/// The most of a resource that the owner allows a server: the limit, or else the request.
pub fn stated(spec: &InferenceServiceSpec, resource: &str) -> Option<f64> {
    let resources = spec.pod.resources.as_ref()?;
    amount(&resources.limits.get(resource).or(resources.requests.get(resource))?.0)
}

/// The bytes are those of the model's files and of its side files.
pub fn estimate(
    spec: &InferenceServiceSpec,
    needs: &Needs,
    (bytes, side_bytes): (u64, u64),
) -> Estimate {
    let by_size = CORES.iter().find(|(most, _)| needs.weight_bytes <= *most).map_or(8, |it| it.1);
    let usual = if spec.gpus().is_some() { CORES_BESIDE_A_GPU } else { by_size };
    let allowed = stated(spec, "cpu").map(|cores| (cores as i32).max(1));
    let is_in_place = matches!(spec.model.source(), Some(ModelSource::Claim { .. }));
    let downloaded = side_bytes + if is_in_place { 0 } else { bytes };
    let kept = if spec.model.cache.is_some() { 0 } else { downloaded + needs.converted_bytes };
    Estimate {
        memory: mebibytes(needs.memory_bytes),
        cpu: needs.threads.map(|count| count as i32).or(allowed).unwrap_or(usual),
        ephemeral_storage: mebibytes(kept.saturating_add(SCRATCH_BYTES)),
        gpu_memory: needs.gpu_bytes.map(mebibytes),
        slots: needs.slots as i32,
        context_size: needs.context_size as i32,
        kv_tokens: needs.kv_tokens as i32,
    }
}

/// How many requests a server runs at once, however the spec says it.
pub fn slots(spec: &InferenceServiceSpec) -> i32 {
    let flag = spec.server.args.windows(2).rfind(|pair| SLOT_FLAGS.contains(&&*pair[0]));
    let variable = spec.pod.env.iter().find(|it| it.name == SLOT_VARIABLE);
    let text = flag.map(|pair| &pair[1]).or(variable.and_then(|it| it.value.as_ref()));
    let in_words = text.and_then(|it| it.parse().ok()).filter(|&count| count > 0);
    spec.server.slots.or(in_words).unwrap_or(DEFAULT_SLOTS)
}
