//! The operations that need nothing but each row's own numbers. Decoders and towers share them.

use std::ops::Range;

use super::buffers::{Buffers, Slot};
use super::kernels::{Activate, Apply, LayerNorm, RmsNorm, add, sigmoid};
use super::pool::Pool;
use super::products::{Finish, Products, Target};
use super::simd::Cpu;
use super::weights::{Matrix, WeightsBuilder};
use penstock_backend::graph::{Function, Op};
use penstock_backend::{Activation, Value};

/// Such an [`Op`] in the CPU's terms.
pub enum Rowwise {
    RmsNorm { input: Slot, weight: Vec<f32>, epsilon: f32, out: Slot },
    Project { input: Slot, weights: Vec<Matrix>, outs: Vec<Slot> },
    ProjectOnto { input: Slot, weight: Matrix, residual: Slot },
    Gated { input: Slot, activation: Activation, gate: Matrix, up: Matrix, out: Slot },
    Scale { value: Slot, factor: f32 },
    AddBias { value: Slot, bias: Vec<f32> },
    AddOnto { input: Slot, residual: Slot },
    LayerNorm { value: Slot, weight: Vec<f32>, bias: Vec<f32>, epsilon: f32 },
    Apply { value: Slot, function: Function },
    Gate { activation: Activation, up: Slot, gate: Slot },
    Zeros { out: Slot },
    Multiply { value: Slot, weight: Vec<f32> },
    Weigh { score: Slot, value: Slot },
    Gather { parts: Vec<(Slot, Range<usize>)>, heads: usize, out: Slot },
    ProjectHeads { input: Slot, weights: Vec<Matrix>, out: Slot },
}

impl Rowwise {
    /// The builder lets no graph hold an operation that neither this nor its caller knows.
    pub fn new<'a>(
        op: &'a Op,
        slot: impl Fn(&Value) -> Slot,
        weights: &mut WeightsBuilder<'a>,
    ) -> Self {
        match op {
            Op::RmsNorm { input, weight, epsilon, out } => Self::RmsNorm {
                input: slot(input),
                weight: weight.to_f32(),
                epsilon: *epsilon,
                out: slot(out),
            },
            Op::Project { input, products } => Self::Project {
                input: slot(input),
                weights: products.iter().map(|(weight, _)| weights.place(weight)).collect(),
                outs: products.iter().map(|(_, out)| slot(out)).collect(),
            },
            Op::ProjectOnto { input, weight, residual } => Self::ProjectOnto {
                input: slot(input),
                weight: weights.place(weight),
                residual: slot(residual),
            },
            Op::Gated { input, activation, gate, up, out } => Self::Gated {
                input: slot(input),
                activation: *activation,
                gate: weights.place(gate),
                up: weights.place(up),
                out: slot(out),
            },
            Op::Scale { value, factor } => Self::Scale { value: slot(value), factor: *factor },
            Op::AddBias { value, bias } => {
                Self::AddBias { value: slot(value), bias: bias.to_f32() }
            }
            Op::AddOnto { input, residual } => {
                Self::AddOnto { input: slot(input), residual: slot(residual) }
            }
            Op::LayerNorm { value, weight, bias, epsilon } => Self::LayerNorm {
                value: slot(value),
                weight: weight.to_f32(),
                bias: bias.to_f32(),
                epsilon: *epsilon,
            },
            Op::Apply { value, function } => {
                Self::Apply { value: slot(value), function: *function }
            }
            Op::Gate { activation, up, gate } => {
                Self::Gate { activation: *activation, up: slot(up), gate: slot(gate) }
            }
            Op::Zeros { out } => Self::Zeros { out: slot(out) },
            Op::Multiply { value, weight } => {
                Self::Multiply { value: slot(value), weight: weight.to_f32() }
            }
            Op::Weigh { score, value } => Self::Weigh { score: slot(score), value: slot(value) },
            Op::Gather { parts, heads, out } => Self::Gather {
                parts: parts.iter().map(|(value, range)| (slot(value), range.clone())).collect(),
                heads: *heads,
                out: slot(out),
            },
            Op::ProjectHeads { input, weights: tensors, out } => Self::ProjectHeads {
                input: slot(input),
                weights: tensors.iter().map(|it| weights.place(it)).collect(),
                out: slot(out),
            },
            _ => unreachable!("{op:?} is not row-wise"),
        }
    }

    pub fn run(&self, cpu: Cpu, pool: &mut Pool, products: &mut Products, buffers: &mut Buffers) {
        match self {
            Self::RmsNorm { input, weight, epsilon, out } => {
                buffers.write(*out, |buffers, out| {
                    let (rows, width) = (buffers.read(*input), input.width);
                    pool.each_part(out, width, |row, out| {
                        let heads = rows[row * width..].chunks_exact(weight.len());
                        for (input, out) in heads.zip(out.chunks_exact_mut(weight.len())) {
                            cpu.run(RmsNorm { input, weight, epsilon: *epsilon, out });
                        }
                    });
                });
            }
            Self::Project { input, weights, outs } => {
                buffers.write_all(outs, |buffers, outs| {
                    let target = |(matrix, out)| Target::new(matrix, Finish::Store, out);
                    let targets: Vec<_> = weights.iter().zip(outs).map(target).collect();
                    products.run(pool, buffers.read(*input), &targets);
                });
            }
            Self::ProjectOnto { input, weight, residual } => {
                buffers.write(*residual, |buffers, out| {
                    let target = Target::new(weight, Finish::Add, out);
                    products.run(pool, buffers.read(*input), &[target]);
                });
            }
            Self::Gated { input, activation, gate, up, out } => {
                buffers.write(*out, |buffers, out| {
                    let target = Target::new(gate, Finish::Gated(*activation, up), out);
                    products.run(pool, buffers.read(*input), &[target]);
                });
            }
            Self::Scale { value, factor } => buffers.write(*value, |_, out| {
                pool.each_part(out, value.width, |_, row| scale(row, *factor));
            }),
            Self::AddBias { value, bias } => buffers.write(*value, |_, out| {
                pool.each_part(out, value.width, |_, out| add(out, bias));
            }),
            Self::AddOnto { input, residual } => buffers.write(*residual, |buffers, out| {
                let (rows, width) = (buffers.read(*input), input.width);
                pool.each_part(out, width, |row, out| add(out, &rows[row * width..]));
            }),
            Self::LayerNorm { value, weight, bias, epsilon } => {
                buffers.write(*value, |_, rows| {
                    pool.each_part(rows, value.width, |_, row| {
                        cpu.run(LayerNorm { row, weight, bias, epsilon: *epsilon });
                    });
                });
            }
            Self::Apply { value, function } => buffers.write(*value, |_, rows| {
                pool.each_part(rows, value.width, |_, row| cpu.run(Apply(*function, row)));
            }),
            Self::Gate { activation, up, gate } => buffers.write(*gate, |buffers, out| {
                let (ups, width) = (buffers.read(*up), up.width);
                pool.each_part(out, width, |row, gate| {
                    cpu.run(Activate { activation: *activation, gate, up: &ups[row * width..] });
                });
            }),
            Self::Zeros { out } => buffers.write(*out, |_, out| out.fill(0.0)),
            Self::Multiply { value, weight } => buffers.write(*value, |_, rows| {
                pool.each_part(rows, value.width, |_, row| {
                    row.iter_mut().zip(weight).for_each(|(number, factor)| *number *= factor);
                });
            }),
            Self::Weigh { score, value } => buffers.write(*value, |buffers, rows| {
                let scores = buffers.read(*score);
                pool.each_part(rows, value.width, |row, out| scale(out, sigmoid(scores[row])));
            }),
            Self::Gather { parts, heads, out } => buffers.write(*out, |buffers, rows| {
                pool.each_part(rows, out.width, |row, out| buffers.gather(parts, *heads, row, out));
            }),
            Self::ProjectHeads { input, weights, out } => {
                buffers.write(*out, |buffers, out| {
                    products.run(pool, buffers.read(*input), &Target::for_heads(weights, out));
                });
            }
        }
    }
}

fn scale(row: &mut [f32], factor: f32) {
    for number in row {
        *number *= factor;
    }
}
