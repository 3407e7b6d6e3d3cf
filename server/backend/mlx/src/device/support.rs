//! What MLX cannot run, which is refused before any weight is read.

use penstock_backend::graph::{Function, Op, Scoring, Stored};
use penstock_backend::{Activation, Error, Graph, Tensor};

fn refusal(what: &str) -> Error {
    Error::Device(format!("{what} not implemented on MLX; use --device cpu"))
}

pub fn check(graph: &Graph) -> Result<(), Error> {
    // The parts of such a layer come first, and would not say what it is.
    let mixers = graph.ops().iter().filter_map(missing_mixer);
    let mut missing = mixers.chain(graph.ops().iter().filter_map(missing_operation));
    missing.next().map_or(Ok(()), |what| Err(refusal(what)))
}

pub fn check_matrix(tensor: &Tensor) -> Result<(), Error> {
    if tensor.is_reordered() {
        return Err(refusal("weights in the order of their activations (act-order) are"));
    }
    if tensor.format().is_some_and(|format| !format.has_whole_levels()) {
        return Err(refusal(&format!("{} weights are", tensor.dtype())));
    }
    Ok(())
}

fn missing_mixer(op: &Op) -> Option<&'static str> {
    Some(match op {
        Op::Scan { .. } | Op::Convolve { .. } => "recurrent layers are",
        Op::Attend { stored: Stored::Latent(_), .. } => "latent attention is",
        Op::Attend { stored: Stored::Nothing, .. } => "layers that share keys and values are",
        Op::Attend { shape, .. } if shape.soft_cap.is_some() => "a soft cap on attention is",
        Op::Attend { shape, .. } if shape.sinks.is_some() => "attention sinks are",
        _ => return None,
    })
}

fn missing_operation(op: &Op) -> Option<&'static str> {
    let activation = match op {
        Op::Apply { function: Function::ReluSquared, .. } => Activation::ReluSquared,
        Op::Gated { activation, .. } | Op::Gate { activation, .. } => *activation,
        Op::MixOnto { mixture, .. } => {
            if mixture.router.scoring != Scoring::Softmax {
                return Some("a sigmoid router is");
            }
            if mixture.experts.iter().any(|it| it.gate.is_none() || it.biases.is_some()) {
                return Some("experts with biases or with no gate are");
            }
            mixture.activation
        }
        Op::Zeros { .. } => return Some("a norm or a product after the experts is"),
        Op::Weigh { .. } => return Some("a gate on a shared expert is"),
        Op::Multiply { .. } => return Some("a norm by groups is"),
        Op::Gather { .. } | Op::ProjectHeads { .. } => {
            return Some("an input that is split by head or by layer is");
        }
        _ => return None,
    };
    match activation {
        Activation::Silu | Activation::GeluTanh => None,
        Activation::Sigmoid | Activation::Identity => Some("a gate on a mixer is"),
        Activation::ReluSquared => Some("squared ReLU is"),
        Activation::ClampedSwiglu { .. } => Some("clamped SwiGLU is"),
    }
}
