//! The server's half of [`penstock_wire::relay`]: what lets a gateway move a request here.

pub mod admission;
mod fingerprint;
mod frame;
pub mod replay;

use std::mem::take;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use penstock_budget::{Reservation, Tally};
use penstock_chat::Parser;
use penstock_engine::{CompiledSettings, Engine, Events, Prompt, Request, RequestError};
use penstock_policy::{Seed, Settings};
use penstock_process::Buffer;
use penstock_sampling::Sampler;
use penstock_wire::relay::{FINGERPRINT_HEADER, Handoff, Pin};
use ring::rand::{SystemRandom, generate};

pub use self::frame::Frame;
use self::frame::Part;
use crate::error::ApiError;
use crate::service::Service;
use crate::service::unix_time;

const ID_BYTES: usize = 16;
/// For a sampler's numbers, as they are and as JSON.
const EXPORTED_ANSWER_BYTES: usize = 16 << 10;
const MISMATCH: &str = "This server has another model, policy, version or numerics id";

/// What a gateway said about one request. Most requests have none.
#[derive(Clone, Default)]
pub struct Relay(Option<Arc<Pinned>>);

struct Pinned {
    pin: Pin,
    /// Whether it came with the gateway's key.
    is_signed: bool,
    /// Unset if this back end cannot promise the same tokens twice.
    fingerprint: OnceLock<String>,
    /// The hand-off that came with the request, or the one being made.
    frame: Mutex<Frame>,
    /// For the hand-off that came with it.
    import_memory: Mutex<Option<Reservation>>,
}

impl Relay {
    fn pin(&self) -> Option<&Pin> {
        self.0.as_ref().map(|pinned| &pinned.pin)
    }

    pub fn id(&self) -> String {
        self.pin().map_or_else(unguessable_id, |pin| pin.id.clone())
    }

    pub fn created(&self) -> u64 {
        self.pin().map_or_else(unix_time, |pin| pin.created)
    }

    /// A parser for one answer, whose tool calls get the same ids on any server.
    pub fn parser(&self, parser: &Parser, answer: usize) -> Parser {
        let seed = self.pin().map(|pin| digest(answer as u64, pin.id.as_bytes()));
        parser.clone().with_id_seed(seed)
    }

    /// Whether another server answers for this request's admission, so no quota may refuse it.
    pub fn is_admitted_elsewhere(&self) -> bool {
        let is_signed = self.0.as_ref().is_some_and(|pinned| pinned.is_signed);
        is_signed && (self.exports() || self.pin().is_some_and(|pin| pin.resume.is_some()))
    }

    pub fn exports(&self) -> bool {
        self.pin().is_some_and(|pin| pin.handoff == Some(Handoff::Export))
    }

    /// Pins the seed. Declines a request that began on a server which would give other tokens.
    pub fn settle(
        &self,
        service: &Service,
        settings: &mut Settings,
        max_tokens: Option<usize>,
        prompts: &[Prompt],
    ) -> Result<(), ApiError> {
        let Some(pinned) = &self.0 else { return Ok(()) };
        let pin = &pinned.pin;
        if settings.seed == Seed::Random {
            settings.seed = Seed::Fixed(pin.seed);
        }
        let ours = service.engine.info().backend.batch_invariant.then(|| {
            let compute = || fingerprint::of_request(service, settings, max_tokens, prompts);
            pinned.fingerprint.get_or_init(compute)
        });
        let mut frame = pinned.frame();
        let fits = match pin.handoff {
            Some(Handoff::Import { .. }) => ours == Some(&frame.fingerprint),
            Some(Handoff::Export) => {
                ours.inspect(|ours| frame.fingerprint.clone_from(ours)).is_some()
            }
            None => true,
        };
        let resumes = pin.resume.as_ref().is_none_or(|resume| ours == Some(&resume.fingerprint));
        if fits && resumes { Ok(()) } else { Err(ApiError::Conflict(MISMATCH.into())) }
    }

    /// Begins the hand-off that an export gives, with a sampler for each answer. Each is written with
    /// its own copy of the settings, which take `settings_bytes`.
    pub fn prepare_export(
        &self,
        settings: &Arc<CompiledSettings>,
        prompts: &[Prompt],
        choices: usize,
        settings_bytes: usize,
        tally: &Tally,
    ) -> Result<(), ApiError> {
        let Some(pinned) = self.0.as_ref().filter(|_| self.exports()) else { return Ok(()) };
        for (prompt, choice) in
            prompts.iter().flat_map(|it| (0..choices).map(move |choice| (it, choice)))
        {
            tally.charge(EXPORTED_ANSWER_BYTES + 4 * settings_bytes + 36 * prompt.tokens.len())?;
            let sampler = Sampler::new(settings, &prompt.history(), choice as u32)
                .map_err(RequestError::from)?;
            pinned.frame().parts.push_back(Part { sampler: sampler.frame(), kv: Vec::new() });
        }
        Ok(())
    }

    pub fn take_import_memory(&self) -> Option<Reservation> {
        self.0.as_ref()?.import_memory.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub fn submit(
        &self,
        engine: &Engine,
        request: Request,
        memory: Reservation,
    ) -> Result<Events, ApiError> {
        let imports = |it: &&Arc<Pinned>| matches!(it.pin.handoff, Some(Handoff::Import { .. }));
        let Some(pinned) = self.0.as_ref().filter(imports) else {
            return Ok(engine.submit(request, memory)?);
        };
        let parts = take(&mut pinned.frame().parts).into_iter().map(|part| (part.sampler, part.kv));
        engine.take_over(request, parts.collect(), memory).map_err(|cause| frame::declined(&cause))
    }

    /// The gateway then sends the request whole to one server.
    pub fn decline_handoff(&self, reason: &str) -> Result<(), ApiError> {
        let is_handoff = self.pin().is_some_and(|pin| pin.handoff.is_some());
        if is_handoff { Err(ApiError::Conflict(reason.into())) } else { Ok(()) }
    }

    /// A hand-off that lacks memory is declined, so that the request is served without one.
    pub fn decline_if_short(&self, error: ApiError) -> ApiError {
        match error {
            ApiError::Memory(cause) if self.pin().is_some_and(|pin| pin.handoff.is_some()) => {
                ApiError::Conflict(cause.to_string())
            }
            other => other,
        }
    }

    pub fn keep_exported(&self, answer: usize, kv: &[u8]) {
        if let Some(pinned) = &self.0 {
            pinned.frame().parts[answer].kv.extend_from_slice(kv);
        }
    }

    /// The response to an export whose answers have all ended.
    pub fn exported(&self, memory: Reservation) -> Response {
        let frame = self.0.as_ref().map(|pinned| take(&mut *pinned.frame())).unwrap_or_default();
        let body = Buffer::of(frame.encode(), memory).freeze();
        ([(CONTENT_TYPE, "application/octet-stream")], body).into_response()
    }

    /// A stream that has this header has marks.
    pub fn header(&self) -> Option<[(&'static str, String); 1]> {
        Some([(FINGERPRINT_HEADER, self.0.as_ref()?.fingerprint.get()?.clone())])
    }
}

impl Pinned {
    fn frame(&self) -> MutexGuard<'_, Frame> {
        self.frame.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whoever has a stored response's id can read it, if the server has no keys.
fn unguessable_id() -> String {
    let random = generate::<[u8; ID_BYTES]>(&SystemRandom::new());
    let random = random.expect("the system has a source of random numbers").expose();
    format!("{:032x}", u128::from_le_bytes(random))
}

/// FNV-1a. It guards against accident: whoever chooses the text also receives it.
fn digest(state: u64, bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x0000_0100_0000_01b3);
    bytes.iter().fold(state ^ 0xcbf2_9ce4_8422_2325, step)
}
