//! Gated feed-forward layers, and mixtures of them. Routing stays on the device.

use mlx_rs::Array;
use mlx_rs::error::Result;
use mlx_rs::ops::indexing::TryIndexOp;
use mlx_rs::ops::{argsort, argsort_axis, sigmoid, softmax_axis};
use penstock_backend::{Activation, Mixture};

use super::arrays::{floats, indices, not_implemented};
use super::matrix::Matrix;

/// From this many picks on, they are sorted so that each expert's weights are read once.
const WORTH_SORTING: usize = 64;

/// `activation(gate) * up`.
pub fn gate(activation: Activation, gate: &Array, up: &Array) -> Result<Array> {
    let inner = match activation {
        Activation::Silu => gate.clone(),
        // (1 + tanh(x)) / 2 is sigmoid(2x).
        Activation::GeluTanh => {
            let cubic = gate.square()?.multiply(Array::from_f32(0.071_354_814))?;
            cubic.add(Array::from_f32(1.595_769_2))?.multiply(gate)?
        }
        other => return Err(not_implemented(other)),
    };
    sigmoid(inner)?.multiply(gate)?.multiply(up)
}

/// The weighted sum of the outputs of each row's experts.
pub fn mix(
    mixture: &Mixture,
    [gates, ups, downs]: &[Matrix; 3],
    input: &Array,
    scores: &Array,
) -> Result<Array> {
    let (rows, used) = (input.dim(0), mixture.used as i32);
    // The sort is stable, so the lower index wins a tie.
    let picks = argsort_axis(scores.negative()?, 1)?.try_index((.., ..used))?;
    let mut weights = if mixture.router.renormalize {
        softmax_axis(scores.take_along_axis(&picks, 1)?, 1, true)?
    } else {
        softmax_axis(scores, 1, true)?.take_along_axis(&picks, 1)?
    };
    if let Some(scales) = &mixture.router.scales {
        weights = weights.multiply(floats(scales).take(&picks)?)?;
    }

    let mut picks = picks.reshape(&[-1])?;
    let mut owners = indices((0..picks.size()).map(|pick| pick / mixture.used));
    let order = (picks.size() >= WORTH_SORTING).then(|| argsort(&picks)).transpose()?;
    if let Some(order) = &order {
        (picks, owners) = (picks.take(order)?, owners.take(order)?);
    }
    let times = |stack: &Matrix, input: &Array| stack.picked_times(&picks, order.is_some(), input);
    let input = input.take_axis(owners, 0)?.expand_dims(1)?;
    let hidden = gate(mixture.activation, &times(gates, &input)?, &times(ups, &input)?)?;
    let mut outputs = times(downs, &hidden)?;
    if let Some(order) = &order {
        outputs = outputs.take_axis(argsort(order)?, 0)?;
    }
    outputs.reshape(&[rows, used, -1])?.multiply(weights.expand_dims(2)?)?.sum_axis(1, false)
}
