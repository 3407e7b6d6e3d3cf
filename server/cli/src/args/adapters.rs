//! Flags that load `LoRA` adapters and control vectors.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use penstock_model::Steering;
use penstock_policy::AdapterUse;

use super::flag::{Empty, Flag, comma_separated};
use crate::hub::HubOptions;

#[derive(Default)]
pub struct AdapterOptions {
    /// Each adapter's path or URI, and its scale.
    sources: Vec<Scaled>,
    start_off: bool,
    /// Likewise for control vectors.
    vectors: Vec<Scaled>,
    steered_layers: Option<RangeInclusive<usize>>,
}

#[rustfmt::skip]
pub const ADAPTERS: &[Flag] = &[
    Flag::value(&["--lora"], "ADAPTERS",
        "LoRA adapters, separated by commas: GGUF files, PEFT folders or URIs. Repeatable.",
        |o, text| add(&mut o.adapters.sources, text, |it| Ok((it.into(), 1.0)))).empty(Empty::Unset),
    Flag::value(&["--lora-scaled"], "ADAPTER:SCALE,...",
        "As --lora, each with a scale other than 1.",
        |o, text| add(&mut o.adapters.sources, text, scaled)).empty(Empty::Unset),
    Flag::switch(&["--lora-init-without-apply"],
        "Start with every scale at 0, so that only a request, a policy or POST /lora-adapters applies one.",
        |o| o.adapters.start_off = true),
    Flag::value(&["--control-vector"], "VECTORS",
        "Control vectors, separated by commas: GGUF files or URIs. Repeatable.",
        |o, text| add(&mut o.adapters.vectors, text, |it| Ok((it.into(), 1.0)))).empty(Empty::Unset),
    Flag::value(&["--control-vector-scaled"], "VECTOR:SCALE,...",
        "As --control-vector, each with a scale other than 1.",
        |o, text| add(&mut o.adapters.vectors, text, scaled)).empty(Empty::Unset),
    Flag::value(&["--control-vector-layer-range"], "FIRST LAST",
        "The layers that control vectors steer. 0 or less leaves an end open. Default: all.",
        |o, text| { o.adapters.steered_layers = Some(layers(text)?); Ok(()) }),
];

type Scaled = (String, f32);

fn add(list: &mut Vec<Scaled>, text: &str, read: fn(&str) -> Result<Scaled>) -> Result<()> {
    let items: Vec<_> = comma_separated(text).map(|item| read(&item)).collect::<Result<_>>()?;
    ensure!(!items.is_empty(), "names no file");
    list.extend(items);
    Ok(())
}

fn layers(text: &str) -> Result<RangeInclusive<usize>> {
    let ends = text.split_once(' ').and_then(|(a, b)| Some([a.parse().ok()?, b.parse().ok()?]));
    let ends: [i32; 2] = ends.with_context(|| format!("expected two numbers, but got {text:?}"))?;
    let [first, last] = ends.map(|end| usize::try_from(end).ok().filter(|&end| end > 0));
    let range = first.unwrap_or(0)..=last.unwrap_or(usize::MAX);
    ensure!(!range.is_empty(), "the first layer comes after the last in {text:?}");
    Ok(range)
}

fn scaled(item: &str) -> Result<Scaled> {
    let parts = item.rsplit_once(':').filter(|(source, _)| !source.is_empty());
    let parsed =
        parts.and_then(|(source, scale)| Some((source.into(), scale.parse::<f32>().ok()?)));
    (parsed.filter(|(_, scale)| scale.is_finite()))
        .with_context(|| format!("expected a form such as adapter.gguf:0.5, but got {item:?}"))
}

impl AdapterOptions {
    /// Those of the adapters alone.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().map(|(source, _)| source.as_str())
    }

    pub fn sources_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.sources.iter_mut().chain(&mut self.vectors).map(|(source, _)| source)
    }

    /// Fetches those that need it.
    pub fn locate(&self, hub: &HubOptions) -> Result<Vec<PathBuf>> {
        self.sources.iter().map(|(source, _)| hub.locate(source).context("--lora")).collect()
    }

    /// Fetches the control vectors that need it.
    pub fn steering(&self, hub: &HubOptions) -> Result<Steering> {
        let mut steering = Steering::default();
        steering.layers.clone_from(&self.steered_layers);
        for (source, scale) in &self.vectors {
            steering.vectors.push((hub.locate(source).context("--control-vector")?, *scale));
        }
        Ok(steering)
    }

    pub fn uses(&self) -> Vec<AdapterUse> {
        let applied = self.sources.iter().enumerate().filter(|_| !self.start_off);
        applied.map(|(id, &(_, scale))| AdapterUse { id, scale }).collect()
    }
}
