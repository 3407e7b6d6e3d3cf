//! sentence-transformers' `Dense` modules, which follow the pooling. They run on the host, once for
//! each input, so their bits are the same beside any device.

use std::fmt;
use std::path::Path;

use crate::error::{Result, excerpt};
use crate::folder::modules::Modules;
use crate::folder::open_safetensors;
use crate::layout::{CONFIG, GGUF_DENSE, WEIGHTS};
use crate::metadata::Metadata;
use crate::source::Source;
use crate::weights::{Taken, Weights};

const POOLED: &str = "sentence_embedding";
const LANES: usize = 16;

#[derive(Clone, PartialEq)]
pub(super) struct Dense {
    /// A row for each output.
    weight: Vec<f32>,
    bias: Vec<f32>,
    has_tanh: bool,
}

pub(super) fn read(source: &Source, width: usize, taken: &mut Taken) -> Result<Vec<Dense>> {
    let mut all: Vec<Dense> = Vec::new();
    match source {
        Source::Gguf(gguf) => {
            let mut weights = gguf.weights()?;
            for name in GGUF_DENSE {
                if weights.contains(name) {
                    let width = all.last().map_or(width, Dense::width);
                    all.push(Dense::take(&mut weights, name, None, width)?);
                }
            }
        }
        Source::Folder(folder) => {
            for path in Modules::read(&folder.path)?.dense {
                all.push(Dense::read(&path, all.last().map_or(width, Dense::width), taken)?);
            }
        }
    }
    Ok(all)
}

impl Dense {
    fn read(folder: &Path, width: usize, taken: &mut Taken) -> Result<Self> {
        let config = Metadata::read(&folder.join(CONFIG))?;
        config.refuse_unless("use_residual", &false, "a residual connection")?;
        for key in ["module_input_name", "module_output_name"] {
            config.refuse_unless(key, &POOLED.to_owned(), "a module for other features")?;
        }
        let activation = config.get("activation_function")?.unwrap_or("torch.nn.Tanh");
        let has_tanh = match activation.strip_prefix("torch.").and_then(|it| it.rsplit('.').next())
        {
            Some("Identity") => false,
            Some("Tanh") => true,
            _ => {
                return Err(config.error(format!(
                    "activation_function {:?} is not supported (supported: Identity, Tanh)",
                    excerpt(activation)
                )));
            }
        };
        let rows = config.count("out_features", None)?;
        let mut weights = open_safetensors(&folder.join(WEIGHTS))?;
        let mut dense = Self::take(&mut weights, "linear.weight", Some(rows), width)?;
        if config.get("bias")? != Some(false) {
            dense.bias = weights.take("linear.bias", Some(1), rows)?.to_f32();
        }
        let own = weights.finish()?;
        taken.tensors.extend(own.tensors);
        taken.files.extend(own.files);
        Ok(Self { has_tanh, ..dense })
    }

    fn take(weights: &mut Weights, name: &str, rows: Option<usize>, width: usize) -> Result<Self> {
        let weight = weights.take(name, rows, width)?;
        Ok(Self { weight: weight.to_f32(), bias: vec![0.0; weight.rows()], has_tanh: false })
    }

    pub fn width(&self) -> usize {
        self.bias.len()
    }

    pub fn apply(&self, input: &[f32]) -> Vec<f32> {
        let rows = self.weight.chunks_exact(input.len()).zip(&self.bias);
        let sums = rows.map(|(row, bias)| dot(row, input) + bias);
        sums.map(|sum| if self.has_tanh { libm::tanhf(sum) } else { sum }).collect()
    }
}

/// The order of its sums is fixed, and suits any vector unit.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).sum()
}

impl fmt::Debug for Dense {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dense({} outputs)", self.width())
    }
}
