//! The weights that each operation reads as plain floats.

use penstock_backend::graph::{Op, ScanRule, Scoring};
use penstock_backend::{Error, Mixture, Tensor};

/// Where the experts' biases start among a mixture's vectors: each gate's, each up matrix's, and
/// then each down matrix's.
pub const FIRST_EXPERT_BIAS: usize = 2;

/// In the order in which the launches ask for them. A kernel gets null for one that is absent.
pub fn vectors_of(op: &Op) -> Result<Vec<Option<Tensor>>, Error> {
    let all = |tensors: &[&Tensor]| tensors.iter().map(|&it| Some(it.clone())).collect();
    Ok(match op {
        Op::RmsNorm { weight, .. }
        | Op::AddBias { bias: weight, .. }
        | Op::Multiply { weight, .. } => all(&[weight]),
        Op::LayerNorm { weight, bias, .. } => all(&[weight, bias]),
        Op::AddPlaces { positions, types, .. } => all(&[positions, types]),
        Op::AttendBothWays { shape, .. } => vec![shape.bias.clone()],
        Op::Attend { shape, .. } => vec![vector(shape.sinks.as_deref())?],
        Op::Convolve { filter, .. } => vec![Some(filter.weight.clone()), filter.bias.clone()],
        Op::Scan { shape, .. } => {
            let skips = match &shape.rule {
                ScanRule::Mamba { skips, .. } => Some(&skips[..]),
                ScanRule::Delta { .. } => None,
            };
            vec![vector(Some(&shape.rates))?, vector(skips)?]
        }
        Op::MixOnto { mixture: Mixture { experts, router, .. }, .. } => {
            let ranks = match &router.scoring {
                Scoring::Sigmoid { biases, .. } => Some(&biases[..]),
                Scoring::Softmax => None,
            };
            let biases = (0..3).flat_map(|matrix| {
                experts.iter().map(move |it| it.biases.as_ref().map(|all| all[matrix].clone()))
            });
            [vector(ranks)?, vector(router.scales.as_deref())?].into_iter().chain(biases).collect()
        }
        _ => Vec::new(),
    })
}

fn vector(numbers: Option<&[f32]>) -> Result<Option<Tensor>, Error> {
    numbers.map(|it| Tensor::from_f32("a vector", it.len(), it)).transpose()
}
