use std::sync::{Arc, Mutex};

use penstock_backend::{
    Backend, BackendInfo, Batch, Demand, Device, Error, Graph, KvCapacity, Outputs, StepLimits,
};
use penstock_cpu::CpuOptions;

/// Keeps every batch that the device or back end within is given.
#[derive(Debug)]
pub struct Watched<T>(pub T, pub Arc<Mutex<Vec<Batch>>>);

impl Device for Watched<CpuOptions> {
    fn load(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        limits: StepLimits,
    ) -> Result<Box<dyn Backend>, Error> {
        Ok(Box::new(Watched(self.0.load(graph, kv, limits)?, self.1.clone())))
    }

    fn demands(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        limits: StepLimits,
    ) -> Result<Vec<Demand>, Error> {
        self.0.demands(graph, kv, limits)
    }
}

impl Backend for Watched<Box<dyn Backend>> {
    fn info(&self) -> &BackendInfo {
        self.0.info()
    }

    fn submit(&mut self, batch: Batch) -> Result<(), Error> {
        self.1.lock().unwrap().push(batch.clone());
        self.0.submit(batch)
    }

    fn wait(&mut self, outputs: &mut Outputs) -> Result<(), Error> {
        self.0.wait(outputs)
    }
}
