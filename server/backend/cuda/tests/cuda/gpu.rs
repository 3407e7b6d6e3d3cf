//! The suite that every device must pass, and what only this one promises.

mod cache;
mod families;
mod flash;
mod formats;
mod hybrids;
mod pictures;
mod rows;
mod tiles;
mod towers;
mod twin;

use penstock_backend::{
    Attention, DType, Device, GraphBuilder, KvCapacity, KvType, Rope, RopePairs, StepLimits,
    Tensor, Want,
};
use penstock_cpu::CpuOptions;
use penstock_cuda::{Cuda, KernelSet};
use penstock_model::Model;
use penstock_suite::{Subject, Tolerance};
use penstock_testkit::{Encoding, Shape, TinyModel};

use crate::support::{GPUS, chunk, export, import, logits, step};

const TOLERANCE: Tolerance =
    Tolerance { float: 2e-5, quantized: 2e-5, compounded: 0.05, narrowed: 0.0 };

fn every_gpu() -> Cuda {
    Cuda::new(&(0..GPUS.len()).collect::<Vec<_>>(), None).unwrap()
}

fn subject() -> Subject {
    tuned_subject(every_gpu())
}

fn tuned_subject(device: Cuda) -> Subject {
    let tolerance = Tolerance { narrowed: 2e-3, ..TOLERANCE };
    Subject { tolerance, product: twin::product, ..Subject::new(device) }
}

mod tuned {
    penstock_suite::suite!(super::subject(), #[ignore = "needs a driver"]);
}

mod simple {
    use super::{KernelSet, Subject, TOLERANCE, every_gpu};

    fn subject() -> Subject {
        Subject {
            tolerance: TOLERANCE,
            ..Subject::new(every_gpu().with_kernels(KernelSet::Simple))
        }
    }

    penstock_suite::suite!(subject(), #[ignore = "needs a driver"]);
}

#[test]
#[ignore = "needs a driver"]
fn splitting_the_layers_changes_no_bit_of_logits_or_of_an_export() {
    let shape = Shape { layers: 4, width: 64, hidden_width: 32, ..Shape::default() };
    let graph =
        Model::open(TinyModel::random_with(shape, 1).temp_gguf(Encoding::Q4_0)).unwrap().graph();
    let kv = KvCapacity::new(64, KvType::Q8_0, KvType::F16);
    // With one GPU, the parts have a stream each on it.
    let last = GPUS.len() - 1;
    let run = |shares: &[f64], layers: &[usize]| {
        let mut backend = Cuda::new(&[0, last, 0], Some(shares))
            .unwrap()
            .load(&graph, kv, StepLimits::new(3, 64))
            .unwrap();
        let described = backend.info().description.split("layers: ").skip(1);
        assert!(
            described.map(|rest| rest[..1].parse::<usize>().unwrap()).eq(layers.iter().copied())
        );
        let outputs = step(backend.as_mut(), chunk(0, &[20, 21, 22], Want::Logits));
        (logits(&outputs).to_vec(), export(backend.as_mut(), 3), backend.info().numerics_id.clone())
    };
    let whole = run(&[1.0], &[4]);
    assert!(run(&[3.0, 1.0], &[3, 1]) == whole);
    assert!(run(&[1.0, 2.0, 1.0], &[1, 2, 1]) == whole);
    assert!(run(&[0.0, 1.0], &[4]) == whole);
}

/// The twin is too slow to reach the positions where a split takes a second segment.
#[test]
#[ignore = "needs a driver"]
fn attention_to_a_long_context_equals_the_cpus() {
    const PAST: usize = 4200;
    let floats =
        |count: usize| (0..count).flat_map(|i| ((i * i % 1009) as f32 / 200.0 - 2.5).to_le_bytes());
    let table = Tensor::new(
        "table",
        DType::F32,
        [8, 8],
        std::sync::Arc::new(floats(64).collect::<Vec<_>>()),
        0,
    );
    let mut graph = GraphBuilder::default();
    let embedded = graph.embed(table.unwrap());
    let shape = Attention::new(1, 1, 8, Rope::new(RopePairs::Halves, 8, 1e4));
    let attended = graph.attend([embedded; 3], shape).unwrap();
    let kept = graph.keep_output_rows(attended).unwrap();
    let graph = graph.finish(kept).unwrap();

    let run = |device: &dyn Device| {
        let mut backend = device
            .load(
                &graph,
                KvCapacity::new(PAST + 1, KvType::F32, KvType::F32),
                StepLimits::new(1, PAST + 1),
            )
            .unwrap();
        import(backend.as_mut(), floats(PAST * 16).collect());
        logits(&step(backend.as_mut(), chunk(PAST, &[3], Want::Logits))).to_vec()
    };
    let (found, expected) = (run(subject().device.as_ref()), run(&CpuOptions::default()));
    assert!(
        found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5),
        "{found:?}, not {expected:?}"
    );
}
