//! The names by which a request's `model` chooses an adapter.

use penstock_policy::{AdapterUse, SamplingLayer};

use crate::context::Context;

impl Context {
    /// The adapters that this caller can choose, each with its id.
    pub fn named_adapters(&self) -> impl Iterator<Item = (usize, &str)> {
        let (effective, scales) = (&self.caller.effective, self.own_scales());
        let is_locked = effective.locks("lora");
        self.adapter_names().filter(move |&(id, name)| {
            let is_on = scales.get(id).is_some_and(|&scale| scale != 0.0);
            effective.adapters.contains(id)
                && (is_on || !is_locked)
                && self.adapter_named(name) == Some(id)
        })
    }

    /// Adds the adapter that `model` names to a request's `lora`, unless that lists it. Locks and the
    /// tenant's list of adapters then apply as they do to `lora`.
    pub(crate) fn choose_adapter(&self, model: &str, layer: &mut SamplingLayer) {
        let Some(id) = self.adapter_named(model) else { return };
        let uses = layer.lora.get_or_insert_default();
        if uses.iter().all(|used| used.id != id) {
            let own = self.own_scales().get(id).copied().filter(|&scale| scale != 0.0);
            uses.push(AdapterUse { id, scale: own.unwrap_or(1.0) });
        }
    }

    /// What a reply calls the model that answered `model` under these adapters.
    pub(crate) fn name_in_reply(&self, model: Option<&str>, uses: &[AdapterUse]) -> &str {
        let scales = self.engine.adapters().scales_of(uses).unwrap_or_default();
        let chosen = model.and_then(|model| self.adapter_named(model));
        let applied = chosen.filter(|&id| scales.get(id).is_some_and(|&scale| scale != 0.0));
        applied.and_then(|id| self.adapter_names().nth(id)).map_or(self.name(), |(_, name)| name)
    }

    /// Of several with one name, the first that the caller may use. The model's own names are no
    /// adapter's.
    fn adapter_named(&self, model: &str) -> Option<usize> {
        let is_own = [self.full_name(), self.short_name()].contains(&model)
            || self.config.aliases.contains(model);
        let wanted = model.strip_suffix(".gguf").unwrap_or(model);
        let named = self.adapter_names().filter(|&(_, name)| !is_own && name == wanted);
        named.map(|(id, _)| id).min_by_key(|&id| !self.caller.effective.adapters.contains(id))
    }

    fn adapter_names(&self) -> impl Iterator<Item = (usize, &str)> {
        self.config.adapter_sources.iter().map(|source| name_of(source)).enumerate()
    }

    /// Those that the caller gets without asking.
    fn own_scales(&self) -> Vec<f32> {
        self.engine.adapters().scales_of(&self.caller.effective.settings.lora).unwrap_or_default()
    }
}

/// The last part of a path or URI. A pin does not change it.
fn name_of(source: &str) -> &str {
    let place = source.split("#sha256=").next().unwrap_or(source);
    let mut last = place.rsplit('/').find(|part| !part.is_empty()).unwrap_or(place);
    if place.starts_with("hf://") || place.starts_with("oci://") {
        last = last.split(['@', ':']).next().unwrap_or(last);
    }
    last.strip_suffix(".gguf").unwrap_or(last)
}

#[cfg(test)]
mod tests {
    use super::name_of;

    #[test]
    fn an_adapter_has_one_name_however_it_is_fetched_or_pinned() {
        for source in [
            "sales.gguf",
            "./adapters/sales/",
            "/mnt/a:b/sales.gguf#sha256=00",
            "hf://acme/sales",
            "hf://acme/sales@12fd25f7",
            "hf://acme/all@12fd25f7/sales.gguf",
            "https://example.com/sales.gguf#sha256=00",
            "s3://bucket/sales/#sha256=00",
            "oci://example.com:5000/acme/sales:v1@sha256:00",
        ] {
            assert_eq!(name_of(source), "sales", "{source}");
        }
    }
}
