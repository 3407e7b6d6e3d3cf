//! The newer kinds of layer with as many heads, experts, rows and streams as released models have.
//! A GPU runs them in the trial. The stand-in would take hours, so there only the launches are checked.

mod layers;
mod towers;

use std::ops::Range;
use std::sync::LazyLock;

use penstock_backend::{
    Backend, Chunk, Device, Graph, KV_BLOCK_TOKENS, KvCapacity, KvType, StateSave, StepLimits,
};
use penstock_cpu::CpuOptions;
use penstock_cuda::{Cuda, GpuInfo};
use penstock_suite::assert_near;
use penstock_suite::fixtures::{assert_same_bits, batch, chunk, next_logits, tokens};

use crate::support::{GPUS, on_stand_in};

/// Past a segment of keys and gpt-oss's window, and still quick on a CPU.
const MOST_ON_CPU: usize = 300;
/// The CPU rounds the inputs of quantized products to 8 bits, and the GPU all others to BF16.
const FROM_CPU: f32 = 0.03;

#[derive(Clone, Copy)]
struct Sizes {
    rows: usize,
    streams: usize,
    /// Where the recurrent states start.
    far_bytes: usize,
}

impl Sizes {
    fn from_environment() -> Self {
        let [rows, streams, far_bytes] = ["ROWS", "STREAMS", "FAR_BYTES"]
            .map(|name| std::env::var(name).expect(name).parse().unwrap());
        Self { rows, streams, far_bytes }
    }
}

struct Trial {
    backend: Box<dyn Backend>,
    /// The bytes that the device said it would take.
    demanded: usize,
    tokens: Vec<u32>,
    /// The positions that want logits. The state before each has a place, from `far` on.
    probes: Vec<usize>,
    far: u32,
}

impl Trial {
    fn load(device: &dyn Device, graph: &Graph, Sizes { rows, streams, far_bytes }: Sizes) -> Self {
        let far = far_bytes.checked_div(graph.state_bytes()).map_or(0, |places| places + 1);
        let kv = KvCapacity::new(rows, KvType::F16, KvType::F16);
        let kv = KvCapacity {
            window_blocks: graph.window().map_or(0, |_| kv.blocks),
            states: if graph.state_bytes() > 0 { far + streams } else { 0 },
            ..kv
        };
        let limits = StepLimits { rows, sequences: streams, logits: streams, context: 64 * rows };
        let probes = (1..=streams).map(|index| index * (rows - 1) / streams).collect();
        let backend = device.load(graph, kv, limits).unwrap();
        let demand = &device.demands(graph, kv, limits).unwrap()[0];
        let demanded = demand.weights + demand.cache + demand.work;
        Self { backend, demanded, tokens: tokens(1, rows), probes, far: far as u32 }
    }

    /// It starts from the state in `place`, and saves the one before each probe to `saves` in turn.
    fn chunk(&self, positions: Range<usize>, place: Option<u32>, saves: Range<u32>) -> Chunk {
        let blocks: Vec<u32> = (0..positions.end.div_ceil(KV_BLOCK_TOKENS) as u32).collect();
        let mut chunk = chunk(positions.start, &self.tokens[positions.clone()], &blocks);
        for (row, at) in chunk.rows.iter_mut().zip(positions.clone()) {
            row.want = row.want.filter(|_| self.probes.contains(&at));
        }
        if self.backend.info().window.is_some() {
            chunk.window_blocks = blocks;
        }
        if self.backend.info().state_bytes > 0 {
            let later = self.probes.iter().filter(|&&at| at > positions.start);
            let save = |(at, to)| StateSave { rows: at - positions.start, to };
            (chunk.state, chunk.saves) = (place, later.zip(saves).map(save).collect());
        }
        chunk
    }

    fn run(&mut self, chunks: Vec<Chunk>) -> Vec<Vec<f32>> {
        self.backend.submit(batch(chunks)).unwrap();
        next_logits(self.backend.as_mut())
    }

    /// Every probe's logits from one prompt, once each other way has given the same bits.
    fn in_every_way(&mut self, name: &str) -> Vec<Vec<f32>> {
        let (rows, streams, far) = (self.tokens.len(), self.probes.len(), self.far);
        let expected = self.run(vec![self.chunk(0..rows, None, far..far + streams as u32)]);
        if far > 1 {
            // An address that wrapped round would now read the states of another text.
            self.tokens.reverse();
            self.run(vec![self.chunk(0..rows, None, 0..far)]);
            self.tokens.reverse();
        }
        for count in [1, streams] {
            let stream = |(&at, place)| self.chunk(at..at + 1, Some(place), 0..0);
            let found = self.run(self.probes[..count].iter().zip(far..).map(stream).collect());
            assert_same_bits(&found, &expected[..count], &format!("{name}, {count} streams"));
        }
        // The first chunk saves over its own state, long before it ends, and the second goes on from there.
        for (probe, saves) in [(0, far..far + 1), (1, 0..0)] {
            let found = self.run(vec![self.chunk(self.probes[probe]..rows, Some(far), saves)]);
            assert_same_bits(&found, &expected[probe..], &format!("{name}, from probe {probe}"));
        }
        expected
    }
}

fn on_gpu(graph: &Graph, sizes: Sizes) -> Trial {
    Trial::load(&Cuda::new(&[0], None).unwrap(), graph, sizes)
}

#[test]
#[ignore = "part of the trial"]
fn each_layer_equals_the_cpu_and_has_the_same_bits_in_a_prompt_and_in_streams() {
    LazyLock::force(&GPUS);
    let sizes = Sizes::from_environment();
    for (name, graph) in layers::all() {
        let found = on_gpu(&graph, sizes).in_every_way(name);
        let mut cpu = Trial::load(&CpuOptions::default(), &graph, Sizes { far_bytes: 0, ..sizes });
        let expected = cpu.run(vec![cpu.chunk(0..sizes.rows.min(MOST_ON_CPU), None, 0..0)]);
        assert!(!expected.is_empty(), "the CPU reaches no probe");
        assert_near(&found[..expected.len()], &expected, FROM_CPU, name);
    }
    towers::compare(sizes.rows, FROM_CPU);
}

#[test]
#[ignore = "needs the stand-in"]
fn launch_each_layer() {
    for (name, graph) in layers::all() {
        let mut trial = on_gpu(&graph, Sizes::from_environment());
        trial.in_every_way(name);
        let gpu = GpuInfo::read(0).unwrap();
        let (taken, demanded) = (gpu.total_bytes - gpu.memory.free, trial.demanded);
        // A small table for transfers is not counted.
        assert!(taken.abs_diff(demanded) < 1024, "{name} takes {taken} bytes, not {demanded}");
    }
    towers::launch(Sizes::from_environment().rows);
}

/// A buffer that is too small stops the host, and the driver refuses too large a grid or too much
/// shared memory. On the smaller GPU the widest heads take the simple kernel.
#[test]
fn every_launch_fits_the_demanded_memory_and_the_drivers_limits() {
    for (capability, rows) in [("90", "4096"), ("86", "256")] {
        let variables = [
            ("STAND_IN_DRY", "1"),
            ("STAND_IN_CAPABILITY", capability),
            ("STAND_IN_GPUS", "16384"),
            ("ROWS", rows),
            ("STREAMS", "128"),
            ("FAR_BYTES", "0"),
        ];
        on_stand_in("released::launch_each_layer", &variables);
    }
}
