//! One input times some matrices, as the launches that their types need.

use penstock_backend::tensor::QUANT_BLOCK;
use penstock_backend::{Activation, Tensor};

use crate::fragments::{Encoding, Rows};
use crate::packing::has_codes;
use crate::parameters::{CHUNK, Finish, Kind, MMA_ROWS, QUANTIZED_UNIT_BYTES, TARGETS};
use crate::tiles::Shape;
use crate::tuning::Tuning;
use crate::weights::Weights;

pub struct Multiplication {
    pub columns: usize,
    pub passes: Vec<Pass>,
}

/// Matrices that one kernel takes in one launch.
pub struct Pass {
    pub method: Method,
    /// The first of the multiplication's outputs that it makes, and the width of each.
    pub first_target: usize,
    pub widths: Vec<usize>,
    /// Whether it has a gate and an up matrix, which make one output.
    pub is_gated: bool,
}

/// Offsets are within the weights. A table of experts has a blank for each that another pass takes.
#[derive(Clone, Copy)]
pub enum Method {
    Simple { table: u64, is_quantized: bool },
    Fragments { shape: Shape, arrays: [u64; 2] },
    ExpertFragments { shape: Shape, table: u64 },
}

/// A form in which a kernel takes its input, other than as floats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operand {
    /// In 8 bits, as the CPU has it.
    Quantized,
    /// In 16-bit floats, with rows padded to whole chunks.
    Narrowed(Kind),
}

impl Operand {
    pub fn can_overflow(self) -> bool {
        self == Self::Narrowed(Kind::F16)
    }

    pub fn row_bytes(self, columns: usize) -> usize {
        match self {
            Self::Quantized => columns / QUANT_BLOCK * QUANTIZED_UNIT_BYTES,
            Self::Narrowed(_) => 2 * columns.next_multiple_of(CHUNK),
        }
    }
}

impl Method {
    pub fn shape(self) -> Option<Shape> {
        match self {
            Self::Simple { .. } => None,
            Self::Fragments { shape, .. } | Self::ExpertFragments { shape, .. } => Some(shape),
        }
    }

    pub fn operand(self) -> Option<Operand> {
        match self {
            Self::Simple { is_quantized, .. } => is_quantized.then_some(Operand::Quantized),
            _ => self.shape().map(|shape| Operand::Narrowed(shape.encoding.operand())),
        }
    }
}

impl Multiplication {
    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        self.passes.iter().filter_map(|pass| pass.method.operand())
    }

    /// Whether its input in that form makes the floats needless.
    pub fn takes_only(&self, fed: Option<Operand>) -> bool {
        matches!(fed, Some(Operand::Narrowed(_)))
            && self.passes.iter().all(|pass| pass.method.operand() == fed)
    }

    /// Whether it makes one output of a gate and an up matrix.
    pub fn is_gated(&self) -> bool {
        self.passes[0].is_gated
    }

    /// Whether it can give its output in that form too.
    pub fn narrows(&self, operand: Operand) -> bool {
        let can = |pass: &Pass| {
            pass.is_gated && pass.method.shape().is_some() && pass.widths[0].is_multiple_of(CHUNK)
        };
        operand != Operand::Quantized && matches!(&self.passes[..], [pass] if can(pass))
    }
}

/// How a product's own kernel applies a gate, for the activations that it has.
pub fn gate_of(activation: Activation) -> Option<Finish> {
    match activation {
        Activation::Silu => Some(Finish::GateSilu),
        Activation::GeluTanh => Some(Finish::GateGelu),
        _ => None,
    }
}

/// Plans multiplications, and places their weights.
pub struct Planner<'a> {
    pub tuning: &'a Tuning,
    pub weights: &'a mut Weights,
}

impl Planner<'_> {
    /// An output for each matrix.
    pub fn plain(&mut self, matrices: &[&Tensor]) -> Multiplication {
        let (tuning, mut first_target) = (self.tuning, 0);
        let alike = matrices.chunk_by(|a, b| tuning.encoding(a) == tuning.encoding(b));
        let passes = alike.flat_map(|alike| alike.chunks(TARGETS)).map(|targets| {
            let rows: Vec<_> = targets.iter().map(|&it| Rows::Plain(it.clone())).collect();
            let widths = targets.iter().map(|it| it.rows()).collect();
            first_target += targets.len();
            let method = self.dense(&rows);
            Pass { method, first_target: first_target - targets.len(), widths, is_gated: false }
        });
        Multiplication { columns: matrices[0].columns(), passes: passes.collect() }
    }

    /// One gated output if it `may_fuse` and one kernel takes both matrices, or else one for each.
    pub fn gated(&mut self, [gate, up]: [&Tensor; 2], may_fuse: bool) -> Multiplication {
        if !may_fuse || self.tuning.encoding(gate) != self.tuning.encoding(up) {
            return self.plain(&[gate, up]);
        }
        let method = self.dense(&[Rows::GateAndUp([gate.clone(), up.clone()])]);
        let pass = Pass { method, first_target: 0, widths: vec![gate.rows()], is_gated: true };
        Multiplication { columns: gate.columns(), passes: vec![pass] }
    }

    /// Likewise, with a gate and an up matrix for each expert.
    pub fn gated_experts(&mut self, experts: &[[&Tensor; 2]], may_fuse: bool) -> Multiplication {
        let encodings = |both: &[&Tensor; 2]| both.map(|it| self.tuning.encoding(it));
        let passes = if may_fuse && experts.iter().map(encodings).all(|[gate, up]| gate == up) {
            self.experts(0, experts.iter().map(|both| Rows::GateAndUp(both.map(Tensor::clone))))
        } else {
            let side = |side: usize| experts.iter().map(move |it| Rows::Plain(it[side].clone()));
            (0..2).flat_map(|target| self.experts(target, side(target))).collect()
        };
        Multiplication { columns: experts[0][0].columns(), passes }
    }

    pub fn plain_experts(&mut self, experts: &[&Tensor]) -> Multiplication {
        let passes = self.experts(0, experts.iter().map(|&it| Rows::Plain(it.clone())));
        Multiplication { columns: experts[0].columns(), passes }
    }

    fn dense(&mut self, rows: &[Rows]) -> Method {
        let Some(encoding) = self.tuning.encoding(&rows[0].tensors()[0]) else {
            return self.simple(&rows.iter().flat_map(Rows::tensors).map(Some).collect::<Vec<_>>());
        };
        let arrays = self.weights.place_fragments(encoding, rows);
        Method::Fragments { shape: shape_of(encoding, rows), arrays }
    }

    fn simple(&mut self, matrices: &[Option<&Tensor>]) -> Method {
        let is_quantized = matrices.iter().flatten().any(|it| has_codes(it));
        Method::Simple { table: self.weights.place_matrices(matrices), is_quantized }
    }

    /// A pass for each encoding among the experts.
    fn experts(&mut self, first_target: usize, experts: impl Iterator<Item = Rows>) -> Vec<Pass> {
        let experts: Vec<_> =
            experts.map(|it| (self.tuning.encoding(&it.tensors()[0]), it)).collect();
        let is_first = |&at: &usize| experts[..at].iter().all(|it| it.0 != experts[at].0);
        let pass = |at: usize| {
            let (encoding, first) = &experts[at];
            let method = if let Some(encoding) = *encoding {
                let own =
                    experts.iter().map(|(its, rows)| (*its == Some(encoding)).then_some(rows));
                let table = self.weights.place_expert_fragments(encoding, own);
                Method::ExpertFragments {
                    shape: shape_of(encoding, std::slice::from_ref(first)),
                    table,
                }
            } else {
                let own = experts.iter().flat_map(|(its, rows)| {
                    rows.tensors().iter().map(|tensor| its.is_none().then_some(tensor))
                });
                self.simple(&own.collect::<Vec<_>>())
            };
            let (widths, is_gated) = (vec![first.tensors()[0].rows()], first.tensors().len() == 2);
            Pass { method, first_target, widths, is_gated }
        };
        (0..experts.len()).filter(is_first).map(pass).collect()
    }
}

fn shape_of(encoding: Encoding, rows: &[Rows]) -> Shape {
    let panels: usize = rows.iter().map(Rows::panels).sum();
    Shape::of(encoding, panels * MMA_ROWS, rows[0].tensors()[0].columns())
}
