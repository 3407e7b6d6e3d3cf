//! Resampling as `PyTorch` does it for bytes, since models were measured on that: across and then
//! down, with 16-bit weights, and rounded to bytes in between.

use std::f64::consts::PI;

use crate::pixels::{Pixels, Size};

/// More than one output's list of weights takes, beside the weights.
const TAPS_BYTES: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn at(self, distance: f64) -> f64 {
        let (x, sinc) = (distance.abs(), |x: f64| libm::sin(PI * x) / (PI * x));
        match self {
            _ if x >= self.radius() => 0.0,
            _ if x == 0.0 => 1.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// For each output along one axis, its first input and the weights from there on.
struct Taps {
    outputs: Vec<(usize, Vec<i32>)>,
    /// The bits after the weights' point.
    precision: u32,
}

impl Taps {
    fn new(from: usize, to: usize, filter: Filter) -> Self {
        let scale = from as f64 / to as f64;
        let (reach, shrink) = (filter.radius() * scale.max(1.0), 1.0 / scale.max(1.0));
        let exact = |output: usize| {
            let center = scale * (output as f64 + 0.5);
            let inputs = (center - reach + 0.5) as usize..from.min((center + reach + 0.5) as usize);
            let weight = |input| filter.at((input as f64 - center + 0.5) * shrink);
            let weights: Vec<_> = inputs.clone().map(weight).collect();
            let sum: f64 = weights.iter().sum();
            (inputs.start, weights.iter().map(|weight| weight / sum).collect::<Vec<_>>())
        };
        let outputs: Vec<_> = (0..to).map(exact).collect();
        let largest = outputs.iter().flat_map(|it| &it.1).fold(0.0, |a, &b| f64::max(a, b));
        let fixed = |weight: f64, bits: u32| (weight * f64::from(1 << bits)).round() as i32;
        let precision = (0..22).find(|bits| fixed(largest, bits + 1) >= 1 << 15).unwrap_or(22);
        let round = |(first, weights): (usize, Vec<f64>)| {
            (first, weights.iter().map(|&weight| fixed(weight, precision)).collect())
        };
        Self { outputs: outputs.into_iter().map(round).collect(), precision }
    }

    fn byte(&self, sum: i32) -> u8 {
        ((sum + (1 << (self.precision - 1))) >> self.precision).clamp(0, 255) as u8
    }
}

/// The most memory that [`Pixels::resized`] takes, its result included.
pub fn resize_cost(from: Size, to: Size) -> usize {
    let taps = |from: usize, to: usize| 12 * 7 * from.max(to) + 2 * TAPS_BYTES * to;
    let tables = taps(from.width, to.width).max(taps(from.height, to.height)) + 12 * to.width;
    Size::new(to.width, from.height).bytes() + to.bytes() + tables
}

impl Pixels {
    #[must_use]
    pub fn resized(&self, to: Size, filter: Filter) -> Self {
        let from = self.size();
        match (from.width == to.width, from.height == to.height) {
            (true, true) => self.clone(),
            (true, false) => self.down(to.height, filter),
            (false, true) => self.across(to.width, filter),
            (false, false) => self.across(to.width, filter).down(to.height, filter),
        }
    }

    fn across(&self, width: usize, filter: Filter) -> Self {
        let (taps, size) =
            (Taps::new(self.size().width, width, filter), Size { width, ..self.size() });
        let mut rgb = Vec::with_capacity(size.bytes());
        for row in (0..size.height).map(|y| self.row(y)) {
            for (first, weights) in &taps.outputs {
                let mut sums = [0; 3];
                for (pixel, weight) in row[*first..].iter().zip(weights) {
                    sums = std::array::from_fn(|at| sums[at] + i32::from(pixel[at]) * weight);
                }
                rgb.extend(sums.map(|sum| taps.byte(sum)));
            }
        }
        Self::new(size, rgb)
    }

    fn down(&self, height: usize, filter: Filter) -> Self {
        let (taps, size) =
            (Taps::new(self.size().height, height, filter), Size { height, ..self.size() });
        let (mut rgb, mut sums) = (Vec::with_capacity(size.bytes()), vec![0; 3 * size.width]);
        for (first, weights) in &taps.outputs {
            sums.fill(0);
            for (y, &weight) in (*first..).zip(weights) {
                for (sum, &byte) in sums.iter_mut().zip(self.row(y).as_flattened()) {
                    *sum += i32::from(byte) * i32::from(weight as i16);
                }
            }
            rgb.extend(sums.iter().map(|&sum| taps.byte(sum)));
        }
        Self::new(size, rgb)
    }
}
