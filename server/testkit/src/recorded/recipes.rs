//! How a recording's tensors are made: a folder's from their names, and a GGUF file's from those.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::random::Random;
use crate::{Encoding, GgufTensor};

/// Each tensor's shape and values.
pub type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

/// A folder's tensor. Its name may hold `{layer}` and `{expert}`.
#[derive(Debug, Clone, Deserialize)]
pub struct Seeded {
    name: String,
    shape: Vec<usize>,
    mean: f32,
    deviation: f32,
    #[serde(default = "once")]
    layers: Vec<usize>,
    experts: Option<usize>,
}

/// A GGUF file's tensor, as llama.cpp's converter was seen to make it.
#[derive(Debug, Clone, Deserialize)]
pub struct Converted {
    name: String,
    shape: Vec<usize>,
    #[serde(default = "once")]
    layers: Vec<usize>,
    #[serde(default)]
    stays_f32: bool,
    /// Those of a table that follows from the settings alone.
    #[serde(default)]
    values: Vec<f32>,
    /// One after another.
    #[serde(default)]
    views: Vec<View>,
    function: Option<Function>,
}

#[derive(Debug, Clone, Deserialize)]
struct View {
    /// A name with `{expert}` stands for all the experts, stacked.
    of: String,
    #[serde(default)]
    start: usize,
    /// Each axis's length and stride, outermost first. When absent, the whole tensor.
    axes: Option<Vec<(usize, usize)>>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Function {
    PlusOne,
    MinusExp,
}

fn once() -> Vec<usize> {
    vec![0]
}

fn numbered(pattern: &str, placeholder: &str, number: usize) -> String {
    pattern.replace(placeholder, &number.to_string())
}

impl Seeded {
    pub fn add_to(&self, tensors: &mut Tensors) {
        for &layer in &self.layers {
            for expert in 0..self.experts.unwrap_or(1) {
                let name = numbered(&numbered(&self.name, "{layer}", layer), "{expert}", expert);
                let values = self.values(&name);
                tensors.insert(name, (self.shape.clone(), values));
            }
        }
    }

    fn values(&self, name: &str) -> Vec<f32> {
        let mut random = Random::named(name);
        (0..self.shape.iter().product())
            .map(|_: usize| random.next() * self.deviation + self.mean)
            .collect()
    }
}

impl Converted {
    /// The name and the tensor in each layer.
    pub fn tensors(
        &self,
        sources: &Tensors,
        encoding: Encoding,
    ) -> impl Iterator<Item = (String, GgufTensor)> {
        let is_whole_blocks = self.shape.last().is_some_and(|columns| columns.is_multiple_of(32));
        let encoding = match encoding {
            _ if self.stays_f32 => Encoding::F32,
            Encoding::Q8_0 | Encoding::Q4_0 if !is_whole_blocks => Encoding::F16,
            other => other,
        };
        self.layers.iter().map(move |&layer| {
            let mut values = self.values.clone();
            let viewed = self.views.iter().flat_map(|view| view.values(sources, layer));
            values.extend(viewed.map(|value| match self.function {
                None => value,
                Some(Function::PlusOne) => value + 1.0,
                Some(Function::MinusExp) => -libm::expf(value),
            }));
            assert_eq!(values.len(), self.shape.iter().product::<usize>(), "{}", self.name);
            let tensor = GgufTensor::shaped(&values, &self.shape, encoding);
            (numbered(&self.name, "{layer}", layer), tensor)
        })
    }
}

impl View {
    fn values(&self, sources: &Tensors, layer: usize) -> Vec<f32> {
        let name = numbered(&self.of, "{layer}", layer);
        let whole: Vec<f32> = if name.contains("{expert}") {
            let experts = (0..).map_while(|at| sources.get(&numbered(&name, "{expert}", at)));
            experts.flat_map(|(_, values)| values).copied().collect()
        } else {
            sources[&name].1.clone()
        };
        let Some(axes) = &self.axes else { return whole };
        let places = axes.iter().fold(vec![self.start], |starts, &(length, stride)| {
            starts.iter().flat_map(|start| (0..length).map(move |at| start + at * stride)).collect()
        });
        places.into_iter().map(|place| whole[place]).collect()
    }
}
