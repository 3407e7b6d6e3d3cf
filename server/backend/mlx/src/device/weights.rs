//! A graph's tensors as MLX's arrays. A tensor that is used twice is held once.

use std::collections::HashMap;

use mlx_rs::Array;
use mlx_rs::error::Result;
use penstock_backend::graph::Op;
use penstock_backend::tensor::Identity;
use penstock_backend::{Error, Graph, Mixture, Tensor};

use super::arrays::floats;
use super::matrix::{Form, Matrix};
use super::support::check_matrix;

pub struct Weights {
    matrices: HashMap<Identity, Matrix>,
    vectors: HashMap<Identity, Array>,
    /// Gate, up and down, by the index of their operation.
    experts: HashMap<usize, [Matrix; 3]>,
}

impl Weights {
    pub fn load(graph: &Graph) -> Result<Self> {
        let needs = Needs::of(graph);
        let vector = |(key, tensor): (Identity, &Tensor)| (key, floats(&tensor.to_f32()));
        let matrix = |(key, tensor)| Ok((key, Matrix::load(tensor)?));
        let experts = |(op, stacks): (usize, Stacks)| {
            let [gate, up, down] = stacks.map(|stack| Matrix::load_stack(&stack));
            Ok((op, [gate?, up?, down?]))
        };
        Ok(Self {
            vectors: needs.vectors.into_iter().map(vector).collect(),
            matrices: needs.matrices.into_iter().map(matrix).collect::<Result<_>>()?,
            experts: needs.experts.into_iter().map(experts).collect::<Result<_>>()?,
        })
    }

    pub fn matrix(&self, tensor: &Tensor) -> &Matrix {
        &self.matrices[&tensor.identity()]
    }

    pub fn vector(&self, tensor: &Tensor) -> &Array {
        &self.vectors[&tensor.identity()]
    }

    pub fn experts(&self, op: usize) -> &[Matrix; 3] {
        &self.experts[&op]
    }
}

pub fn check(graph: &Graph) -> std::result::Result<(), Error> {
    let needs = Needs::of(graph);
    let stacked = needs.experts.iter().flat_map(|(_, stacks)| stacks).flatten();
    let mut matrices = needs.matrices.values().chain(stacked);
    matrices.try_for_each(|tensor| check_matrix(tensor).and_then(|()| tensor.check().map(drop)))
}

pub fn bytes(graph: &Graph) -> usize {
    let needs = Needs::of(graph);
    let matrices = needs.matrices.values().map(|tensor| Form::of(tensor).bytes(tensor));
    let vectors = needs.vectors.values().map(|tensor| Form::F32.bytes(tensor));
    let stacks = needs.experts.iter().flat_map(|(_, stacks)| stacks);
    let stacks = stacks.map(|stack| Form::of_stack(stack).bytes(stack[0]) * stack.len());
    matrices.chain(vectors).chain(stacks).sum()
}

type Stacks<'a> = [Vec<&'a Tensor>; 3];

#[derive(Default)]
struct Needs<'a> {
    matrices: HashMap<Identity, &'a Tensor>,
    vectors: HashMap<Identity, &'a Tensor>,
    experts: Vec<(usize, Stacks<'a>)>,
}

impl<'a> Needs<'a> {
    fn of(graph: &'a Graph) -> Self {
        let mut needs = Self::default();
        for (index, op) in graph.ops().iter().enumerate() {
            let (kind, tensors) = match op {
                Op::Embed { table: weight, .. } | Op::ProjectOnto { weight, .. } => {
                    (&mut needs.matrices, vec![weight])
                }
                Op::Project { products, .. } => {
                    (&mut needs.matrices, products.iter().map(|(weight, _)| weight).collect())
                }
                Op::Gated { gate, up, .. } => (&mut needs.matrices, vec![gate, up]),
                Op::Adapt { change, .. } => (&mut needs.matrices, vec![&change.down, &change.up]),
                Op::AddPlaces { positions, types, .. } => {
                    (&mut needs.matrices, vec![positions, types])
                }
                Op::RmsNorm { weight, .. } | Op::AddBias { bias: weight, .. } => {
                    (&mut needs.vectors, vec![weight])
                }
                Op::AttendBothWays { shape, .. } => {
                    (&mut needs.vectors, shape.bias.iter().collect())
                }
                Op::LayerNorm { weight, bias, .. } => (&mut needs.vectors, vec![weight, bias]),
                Op::MixOnto { mixture, .. } => {
                    needs.experts.push((index, stacks(mixture)));
                    continue;
                }
                _ => continue,
            };
            kind.extend(tensors.into_iter().map(|tensor| (tensor.identity(), tensor)));
        }
        needs
    }
}

fn stacks(mixture: &Mixture) -> Stacks<'_> {
    let experts = || mixture.experts.iter();
    [
        experts().filter_map(|expert| expert.gate.as_ref()).collect(),
        experts().map(|expert| &expert.up).collect(),
        experts().map(|expert| &expert.down).collect(),
    ]
}
