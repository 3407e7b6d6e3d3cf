//! What a picture may take of steps, memory and quotas, on a tower whose first run can be held up.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use penstock_backend::{
    Backend, Demand, Device, Error, Graph, KvCapacity, Patches, Progress, StepLimits, Tower,
    TowerBackend, TowerLimits,
};
use penstock_budget::Budget;
use penstock_cpu::CpuOptions;
use penstock_engine::{
    Engine, EngineConfig, Event, Meter, Request, RequestError, Tenancy, TenantId, TowerDevice,
};
use penstock_model::Model;
use penstock_testkit::pictures;

use super::Part::{Photo, Text};
use super::{CONTEXT, QWEN, add_picture, case, counts, model, serve};
use crate::kinds::answer;
use crate::support::{count, finish, memory, next, recorded, submit};

#[derive(Debug, Default)]
struct Gate {
    is_open: AtomicBool,
    /// The lane of the first run, until that is cancelled.
    held: Mutex<Option<usize>>,
    runs: AtomicUsize,
}

#[derive(Debug)]
struct Gated<T>(T, Arc<Gate>);

impl Device for Gated<CpuOptions> {
    fn load(&self, _: &Graph, _: KvCapacity, _: StepLimits) -> Result<Box<dyn Backend>, Error> {
        unreachable!("it is for the tower")
    }

    fn demands(&self, _: &Graph, _: KvCapacity, _: StepLimits) -> Result<Vec<Demand>, Error> {
        unreachable!("it is for the tower")
    }

    fn load_tower(
        &self,
        tower: &Tower,
        limits: TowerLimits,
    ) -> Result<Box<dyn TowerBackend>, Error> {
        Ok(Box::new(Gated(self.0.load_tower(tower, limits)?, self.1.clone())))
    }
}

impl TowerBackend for Gated<Box<dyn TowerBackend>> {
    fn numerics_id(&self) -> String {
        self.0.numerics_id()
    }

    fn begin(&mut self, lane: usize, patches: Arc<dyn Patches>) -> Result<(), Error> {
        self.cancel(lane);
        if self.1.runs.fetch_add(1, Ordering::SeqCst) == 0 {
            *self.1.held.lock().unwrap() = Some(lane);
        }
        self.0.begin(lane, patches)
    }

    fn advance(&mut self, lane: usize, work: u64) -> Result<Progress, Error> {
        if self.1.is_open.load(Ordering::SeqCst) || *self.1.held.lock().unwrap() != Some(lane) {
            return self.0.advance(lane, work);
        }
        sleep(Duration::from_micros(200));
        Ok(Progress { work: 1 << 16, embeddings: None })
    }

    fn cancel(&mut self, lane: usize) {
        self.1.held.lock().unwrap().take_if(|held| *held == lane);
        self.0.cancel(lane);
    }
}

fn gated(model: &Model, change: impl FnOnce(&mut EngineConfig)) -> (Engine, Arc<Gate>) {
    let (mut cpu, gate) = (CpuOptions::default(), Arc::<Gate>::default());
    cpu.threads = Some(count(1));
    let engine = serve(model, |config| {
        config.tower.device = TowerDevice::Other(Arc::new(Gated(cpu, gate.clone())));
        change(config);
    });
    (engine, gate)
}

pub fn wait_until(holds: impl Fn() -> bool) {
    for _ in 0..60_000 {
        if holds() {
            return;
        }
        sleep(Duration::from_millis(1));
    }
    panic!("it never came about");
}

#[derive(Debug, Default)]
struct Bill(AtomicUsize);

impl Meter for Bill {
    fn charge(&self, prompt_tokens: usize, _: usize) {
        self.0.fetch_add(prompt_tokens, Ordering::SeqCst);
    }

    fn balance(&self) -> Option<usize> {
        None
    }

    fn end_answer(&self) {}
}

#[test]
fn texts_and_another_tenants_picture_pass_a_picture_that_takes_long() {
    let model = model(QWEN);
    let slow = case(&model, &[Text(0, 9), Photo(1)]);
    let expected = answer(&serve(&model, |_| {}), &slow).0;
    for asynchronous in [false, true] {
        let (engine, gate) = gated(&model, |config| config.asynchronous = asynchronous);
        let (bill, mut request) = (Arc::<Bill>::default(), slow.on(&engine));
        request.meter = Some(bill.clone());
        let events = engine.submit(request, memory()).unwrap();
        wait_until(|| counts(&engine).0 == 1);
        for (tenant, part) in [(0, Text(1, 200)), (1, Text(1, 200)), (1, Photo(2)), (2, Photo(1))] {
            let request = case(&model, &[part]).on(&engine);
            let request = Request { tenant: Tenancy::new(TenantId(tenant)), ..request };
            finish(engine.submit(request, memory()).unwrap());
        }
        gate.is_open.store(true, Ordering::SeqCst);
        assert_eq!(finish(events).0, expected);
        assert_eq!(gate.runs.load(Ordering::SeqCst), 3);
        assert_eq!(bill.0.load(Ordering::SeqCst), slow.prompt.len());
    }
}

#[test]
fn leaving_stops_the_tower_and_frees_the_memory_and_the_tile_is_charged() {
    let model = model(QWEN);
    let ((engine, gate), case) = (gated(&model, |_| {}), case(&model, &[Text(0, 9), Photo(1)]));
    let (bill, share) = (Arc::<Bill>::default(), Budget::unlimited().share());
    let request = Request { meter: Some(bill.clone()), ..case.on(&engine) };
    let events = engine.submit(request, share.reservation()).unwrap();
    wait_until(|| counts(&engine).0 == 1);
    drop(events);
    wait_until(|| gate.held.lock().unwrap().is_none() && share.held() == 0);
    assert_eq!(bill.0.load(Ordering::SeqCst), case.prompt.len() - 1);
}

#[test]
fn a_tenants_requests_reserve_for_one_picture_and_only_until_their_prompts_are_read() {
    let model = model(QWEN);
    let ((engine, gate), share) = (gated(&model, |_| {}), Budget::unlimited().share());
    let mut cases = [1, 2].map(|seed| case(&model, &[Text(0, 9), Photo(seed)]));
    let decoding = cases[0].pictures[0].picture.decode_cost();
    // Its reader falls behind, so it never ends.
    (cases[1].max_tokens, cases[1].settings.n_probs) = (None, 200);
    let requests = cases.each_ref().map(|case| case.on(&engine));
    assert!(engine.cost(&requests[1]) > decoding);
    let _events = requests.map(|request| engine.submit(request, share.reservation()).unwrap());
    assert!((decoding..decoding * 3 / 2).contains(&share.held()));
    gate.is_open.store(true, Ordering::SeqCst);
    wait_until(|| counts(&engine).0 == 2 && share.held() < decoding / 2);
    assert!(share.held() > 0);
}

#[test]
fn requests_that_have_yet_to_be_submitted_reserve_for_one_picture_too() {
    let model = model(QWEN);
    let (engine, share) = (serve(&model, |_| {}), Budget::unlimited().share());
    let case = case(&model, &[Text(0, 9), Photo(1)]);
    let (request, decoding) = (case.on(&engine), case.pictures[0].picture.decode_cost());
    let cost = engine.cost(&request);
    let held = [(); 4].map(|()| {
        let mut memory = share.reservation();
        memory.try_grow(cost).unwrap();
        (engine.claim_workspace(&request, &mut memory).unwrap(), memory)
    });
    assert!((cost..=4 * cost - 3 * decoding).contains(&share.held()));
    drop(held);
    assert_eq!((share.held(), engine.cost(&request)), (0, cost));
}

#[test]
fn a_picture_that_cannot_be_encoded_fails_its_request_alone() {
    let model = model(QWEN);
    let (engine, sound) = (serve(&model, |_| {}), case(&model, &[Text(0, 9), Photo(1)]));
    let (mut broken, mut file) = (sound.clone(), pictures::png(240, 168, 2));
    file.truncate(file.len() / 2);
    add_picture(&mut broken, &model, file);
    let [mut failing, passing] = [&broken, &sound].map(|case| submit(&engine, case).unwrap());
    let last = std::iter::from_fn(|| next(&mut failing)).last();
    assert!(matches!(last, Some(Event::Failed(RequestError::BadPicture { number: 2, .. }))));
    assert_eq!(finish(passing).0.tokens.len(), 4);

    let mut moved = sound.clone();
    moved.prompt.remove(0);
    assert!(matches!(submit(&engine, &moved), Err(RequestError::BadPicture { number: 1, .. })));
    let blind = serve(&recorded("qwen-3.5"), |_| {});
    let mut sound = sound;
    sound.prompt.fill(9);
    assert_eq!(submit(&blind, &sound).unwrap_err(), RequestError::NoTower);
}

#[test]
fn an_engine_that_has_slept_encodes_again() {
    let model = model(QWEN);
    let engine = serve(&model, |config| config.sleep_after = Some(Duration::from_millis(1)));
    let case = case(&model, &[Text(0, 9), Photo(1)]);
    let before = answer(&engine, &case);
    wait_until(|| engine.stats().is_sleeping);
    assert_eq!((answer(&engine, &case), counts(&engine)), (before, (2, 0)));
}

#[test]
fn the_footprint_has_the_tower_and_grows_until_the_context_holds_its_longest_tile() {
    let model = model(QWEN);
    let (vision, config) = (model.vision().unwrap(), EngineConfig::default());
    let [needs] = &config.footprints(&model).unwrap()[..] else { panic!("one memory") };
    let limits = TowerLimits { rows: vision.most_patches(), lanes: 2 };
    let tower = CpuOptions::default().tower_demands(vision.tower(), limits).unwrap().remove(0);
    let decoder = penstock_cpu::CpuBackend::weight_bytes(&model.graph());
    assert_eq!(needs.weights, decoder + tower.weights);
    let [short, whole, longer] = [8, CONTEXT, 2 * CONTEXT].map(|it| needs.picture_bytes(it));
    let cached = config.cached_embeddings * vision.tower().width() * 4;
    assert!(short < whole && whole == longer && whole >= tower.work + cached);
    assert!(needs.cache_bytes(CONTEXT, CONTEXT) > whole);
}
