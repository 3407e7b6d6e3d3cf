//! Moving keys and values never makes `submit` wait.

use penstock_backend::{
    Batch, Device, KvBytes, KvCapacity, KvImport, KvType, Outputs, StepLimits, Want,
};
use penstock_cuda::Cuda;
use penstock_model::Model;
use penstock_testkit::{Encoding, TinyModel};

use crate::support::{chunk, kv_range, on_stand_in};

#[test]
#[ignore = "needs the stand-in"]
fn submit_while_every_wait_fails() {
    let graph = Model::open(TinyModel::random(1).temp_gguf(Encoding::F32)).unwrap().graph();
    let (kv, limits) = (KvCapacity::new(544, KvType::Q8_0, KvType::F16), StepLimits::new(1, 544));
    let mut backend = Cuda::new(&[0, 1], None).unwrap().load(&graph, kv, limits).unwrap();
    let size = backend.info().kv_bytes_per_token;
    let bytes: Vec<u8> = (0..512 * size).map(|at| (at % 59) as u8).collect();
    let (sequence, fault) =
        (KvBytes::from(bytes.clone()), std::env::var("STAND_IN_FAULT").unwrap());

    std::fs::write(&fault, "999").unwrap();
    for positions in [0..256, 256..512] {
        let (mut batch, range) = (Batch::default(), kv_range(positions));
        batch.chunks.push(chunk(range.positions.end, &[1], Want::Logits));
        batch.exports.push(range.clone());
        let offset = range.positions.start * backend.info().kv_bytes_per_token;
        batch.imports.push(KvImport { range, sequence: sequence.clone(), offset });
        backend.submit(batch).unwrap();
    }
    std::fs::write(&fault, "").unwrap();
    let mut outputs = Outputs::default();
    for expected in bytes.chunks(256 * size) {
        backend.wait(&mut outputs).unwrap();
        assert!(outputs.exports == [expected]);
    }

    backend.check_device().unwrap();
    std::fs::write(&fault, "999").unwrap();
    assert!(backend.check_device().is_err(), "the fault would not have shown a wait");
}

#[test]
fn two_steps_that_import_and_export_are_queued_with_no_wait() {
    let fault = tempfile::NamedTempFile::new().unwrap();
    let variables =
        [("STAND_IN_GPUS", "512,512"), ("STAND_IN_FAULT", fault.path().to_str().unwrap())];
    on_stand_in("transfers::submit_while_every_wait_fails", &variables);
}
