//! Requests that draw no token, and pool the states of their prompt's tokens instead.

use penstock_backend::{BackendInfo, Output};
use penstock_model::Pooling;

use crate::RequestError;

/// The pooling that picks the same rows. Only a decoder's last token has seen all that it scores.
pub(crate) fn rows_of(pooling: Pooling, backend: &BackendInfo) -> Pooling {
    let is_causal = backend.encoder_positions.is_none();
    if pooling == Pooling::Rank && is_causal { Pooling::Last } else { pooling }
}

/// Gathers a prompt's outputs, in the order of position, however they are cut into steps.
pub(crate) struct Pooler {
    pooling: Pooling,
    length: usize,
    /// The position of the next output.
    position: usize,
    rows: Vec<Vec<f32>>,
}

impl Pooler {
    pub fn new(pooling: Pooling, length: usize) -> Self {
        Self { pooling, length, position: 0, rows: Vec::new() }
    }

    /// Takes the next output, and says whether it was the last.
    pub fn add(&mut self, output: Output) -> bool {
        let (Output::Hidden(state) | Output::Logits(state)) = output else {
            unreachable!("it asked for a whole row")
        };
        match (self.pooling, &mut self.rows[..]) {
            (_, []) | (Pooling::None, _) => self.rows.push(state.to_vec()),
            (Pooling::Mean, [sums, ..]) => sums.iter_mut().zip(state).for_each(|(a, b)| *a += b),
            (Pooling::Last, [last, ..]) => last.copy_from_slice(state),
            (Pooling::Cls | Pooling::Rank, _) => {}
        }
        self.position += 1;
        self.position == self.length
    }

    /// Says where the next outputs come from. A request that was pre-empted starts again at 0.
    pub fn seek(&mut self, position: usize) {
        if position == 0 {
            self.rows.clear();
        }
        self.position = position;
    }

    pub fn finish(mut self) -> Result<Vec<Vec<f32>>, RequestError> {
        if self.pooling == Pooling::Mean {
            self.rows[0].iter_mut().for_each(|sum| *sum /= self.length as f32);
        }
        let is_sound = self.rows.iter().flatten().all(|number| number.is_finite());
        if is_sound { Ok(self.rows) } else { Err(RequestError::BadEmbedding) }
    }
}

/// How an embedding is scaled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Normalization {
    Off,
    /// The largest magnitude becomes 32760, to fit 16 bits.
    Largest,
    /// The p-norm becomes 1.
    Norm(u32),
}

impl Normalization {
    /// From llama-server's number: -1, 0, or p.
    pub fn from_number(number: i32) -> Self {
        match number {
            ..0 => Self::Off,
            0 => Self::Largest,
            p => Self::Norm(p as u32),
        }
    }

    pub fn apply(self, embedding: &mut [f32]) {
        let sizes = embedding.iter().map(|&number| f64::from(number).abs());
        let largest = sizes.clone().fold(0.0, f64::max);
        let divisor = match self {
            Self::Off => return,
            Self::Largest => largest / 32760.0,
            // Each term is at most 1, so no power overflows.
            Self::Norm(p) => {
                let sum: f64 = sizes.map(|size| libm::pow(size / largest, p.into())).sum();
                largest * libm::pow(sum, 1.0 / f64::from(p))
            }
        };
        for number in embedding.iter_mut().filter(|_| largest > 0.0) {
            *number = (f64::from(*number) / divisor) as f32;
        }
    }
}
