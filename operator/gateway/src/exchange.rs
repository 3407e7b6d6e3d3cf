//! One request's search for a server that answers it.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::http::{Response, StatusCode};
use futures::future::OptionFuture;
use hyper::body::Incoming;
use penstock_traffic::{Break, Pool, Stage, Verdict};
use penstock_wire::relay::{self, DECLINED, Pin};
use ring::rand::{SystemRandom, generate};
use tokio::time::{sleep, sleep_until};

use crate::caller::Account;
use crate::demand::{Active, Hold};
use crate::error::Refusal;
use crate::gateway::Gateway;
use crate::handoff::{self, Outcome};
use crate::health;
use crate::lease::Lease;
use crate::message::{Message, Summary};
use crate::pools::{Miss, Selector};
use crate::quotas::Ticket;
use crate::sync::lock;
use crate::upstream::Fault;

const ID_LENGTH: usize = 32;
/// How long a suspect waits for a server to itself, while servers are ready.
const TRIAL_WAIT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct Exchange {
    pub gateway: Arc<Gateway>,
    pub account: Arc<Account>,
    pub message: Message,
    summary: Summary,
    /// Present on the routes that generate.
    pub pin: Option<Pin>,
    /// The revision that it is bound to, once some of its answer is out.
    pub revision: Option<String>,
    is_canary: bool,
    history: History,
    _active: Active,
    _ticket: Option<Ticket>,
}

#[derive(Default)]
struct History {
    /// Some server has got its answer under way.
    is_under_way: bool,
    is_on_trial: bool,
    /// Since the answer last got further.
    breaks: u32,
    longest_run: Duration,
    /// The server that it last lost, and when.
    lost: Option<(u64, Instant)>,
}

pub struct Opened {
    pub lease: Lease,
    pub response: Response<Incoming>,
}

impl Exchange {
    pub fn new(
        gateway: Arc<Gateway>,
        account: Arc<Account>,
        (message, summary): (Message, Summary),
        ticket: Option<Ticket>,
    ) -> Self {
        Self {
            pin: (message.generates() && !message.is_recorded()).then(fresh_pin),
            revision: None,
            is_canary: message.work().is_some() && gateway.pools.is_canary_turn(),
            history: History::default(),
            _active: gateway.demand.begin(&account.load),
            _ticket: ticket,
            summary,
            message,
            account,
            gateway,
        }
    }

    /// Finds a server that takes the request. If all decline, it gives the last one's answer.
    pub async fn open(&mut self) -> Result<Opened, Refusal> {
        let (mut declined, mut last, mut deadline) = (Vec::new(), None, None);
        loop {
            let Some(mut lease) = self.lease(&declined, &mut deadline).await? else {
                let cause = "no server of the same revision is ready";
                return last.ok_or_else(|| Refusal::NotResumable(cause.into()));
            };
            match self.attempt(&mut lease).await {
                Outcome::Answered(response) => {
                    let status = response.status();
                    lease.has_failed =
                        status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED;
                    let is_declined = status == DECLINED && self.revision.is_some();
                    if status == StatusCode::SERVICE_UNAVAILABLE || is_declined {
                        self.cancel_trial();
                        declined.push(lease.server.id);
                        last = Some(Opened { lease, response });
                    } else if status == StatusCode::INTERNAL_SERVER_ERROR
                        && Box::pin(health::has_stopped(&lease.server)).await
                    {
                        self.lose(&mut lease, Fault::Failed)?;
                    } else {
                        return Ok(Opened { lease, response });
                    }
                }
                Outcome::Lost(fault) => self.lose(&mut lease, fault)?,
                Outcome::LostPrefill(mut prefill, fault) => self.lose(&mut prefill, fault)?,
            }
            if self.revision.is_none() {
                self.gateway.metrics.retries.inc();
            }
        }
    }

    async fn attempt(&self, lease: &mut Lease) -> Outcome {
        let Self { gateway, account, message, summary, .. } = self;
        let is_first = self.history.lost.is_none() && !self.history.is_on_trial;
        if let Some(pin) = self.pin.as_ref().filter(|_| is_first && !lease.is_warm) {
            let request = handoff::Request { gateway, account, message, pin };
            if let Some(outcome) = request.attempt(&summary.outline.prefix, lease).await {
                return outcome;
            }
        }
        let request = gateway.request(message, self.pin.as_ref());
        lease.send(request).await.map_or_else(Outcome::Lost, Outcome::Answered)
    }

    /// A body that was too large to parse has not said so.
    pub fn note_stream(&mut self) {
        self.summary.outline.is_streamed = true;
    }

    /// A server has answered, or has taken the stream further than it had been. Says whether that
    /// is the first progress there.
    pub fn note_progress(&mut self) -> bool {
        let history = &mut self.history;
        let is_first = !history.is_under_way || history.is_on_trial || history.breaks > 0;
        if is_first {
            (history.is_under_way, history.is_on_trial, history.breaks) = (true, false, 0);
            lock(&self.gateway.quarantine).acquit(&self.summary.digest);
        }
        is_first
    }

    /// Only a connection that cannot be made takes a server out. Whether one that broke off is still
    /// well, its health check says, so that nothing a caller sends can do that.
    pub fn lose(&mut self, lease: &mut Lease, fault: Fault) -> Result<(), Refusal> {
        if fault == Fault::Local {
            self.cancel_trial();
            return Err(Refusal::Busy("The gateway cannot open another connection".into()));
        }
        (lease.has_failed, self.is_canary) = (true, false);
        if let Fault::Refused | Fault::Unreachable = fault {
            self.gateway.pools.set_ready(&lease.server, None);
            self.cancel_trial();
            return Ok(());
        }
        let (history, now) = (&mut self.history, Instant::now());
        let server = lock(&lease.server.state);
        let (company, is_draining) = (server.company(), server.is_draining());
        drop(server);
        let was_resent = history.lost.replace((lease.server.id, now)).is_some();
        if is_draining && fault == Fault::Broke {
            self.cancel_trial();
            return Ok(());
        }
        history.breaks += 1;
        let History { is_under_way, is_on_trial, breaks, longest_run, .. } = *history;
        let stage = if is_on_trial || !self.summary.outline.is_streamed {
            Stage::Unanswered { is_trial: is_on_trial }
        } else if !is_under_way && !was_resent {
            Stage::Opening
        } else if breaks == 1 {
            Stage::Streaming
        } else {
            Stage::Replaying { breaks, longest_run }
        };
        (history.is_on_trial, history.longest_run) = (false, longest_run.max(now - lease.taken));
        let (request, caller, server) = (self.summary.digest, self.account.id, lease.server.id);
        let lost = Break { request, caller, server, sent: lease.taken, stage, company };
        lock(&self.gateway.quarantine).report(&lost, now);
        Ok(())
    }

    fn cancel_trial(&mut self) {
        if std::mem::take(&mut self.history.is_on_trial) {
            lock(&self.gateway.quarantine).cancel_trial(&self.summary.digest);
        }
    }

    /// Waits while no server is ready. Gives nothing if some are, and none of them will do.
    async fn lease(
        &mut self,
        except: &[u64],
        deadline: &mut Option<Instant>,
    ) -> Result<Option<Lease>, Refusal> {
        let gateway = self.gateway.clone();
        let Gateway { pools, demand, settings, metrics, .. } = &*gateway;
        let (mut changes, mut hold, mut since) = (pools.changes(), None::<Hold>, Instant::now());
        loop {
            let (verdict, found) = self.try_lease(except, since.elapsed() >= TRIAL_WAIT);
            let miss = match found {
                _ if verdict == Verdict::Refuse => return Err(Refusal::BreaksServers),
                Ok(lease) => {
                    metrics.warm_routes.inc_by(lease.is_warm.into());
                    return Ok(Some(lease));
                }
                Err(Miss::NoneFits) => return Ok(None),
                Err(miss) => miss,
            };
            if miss == Miss::NotYet {
                hold = None;
            } else if hold.is_none() {
                let Account { id, load, .. } = &*self.account;
                hold = Some(demand.hold(*id, load, self.history.lost.is_some())?);
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + settings.hold_limit);
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(POLL_INTERVAL), if miss == Miss::NotYet || verdict != Verdict::Send => {}
                Some(()) = OptionFuture::from(hold.as_ref().map(Hold::revoked)) => {
                    return Err(Refusal::HoldFull);
                }
                () = sleep_until(deadline.into()) => {
                    return Err(Refusal::HeldTooLong(settings.hold_limit.as_secs()));
                }
            }
            if miss == Miss::NoneReady {
                since = Instant::now();
            }
        }
    }

    fn try_lease(&mut self, except: &[u64], is_overdue: bool) -> (Verdict, Result<Lease, Miss>) {
        let (mut quarantine, now) = (lock(&self.gateway.quarantine), Instant::now());
        let verdict = quarantine.verdict(&self.summary.digest, now);
        // A server that has just died still looks ready, and would count as a second break.
        let is_checked = |server, checked| {
            let is_safe = |lost| verdict == Verdict::Send && server != lost;
            self.history.lost.is_none_or(|(lost, at)| checked > at || is_safe(lost))
        };
        let is_available = |server, checked| {
            is_checked(server, checked)
                && match verdict {
                    Verdict::Send => true,
                    Verdict::Try { is_next } => {
                        is_overdue || is_next && !quarantine.is_trying(server, now)
                    }
                    Verdict::Wait | Verdict::Refuse => false,
                }
        };
        let revision = self.revision.as_deref();
        let pools: &[Pool] = match revision {
            Some(_) => &[Pool::Stable, Pool::Canary],
            None if self.is_canary => &[Pool::Canary, Pool::Stable],
            None => &[Pool::Stable],
        };
        let prefix = &self.summary.outline.prefix;
        let selector = Selector { prefix, pools, revision, except, is_available: &is_available };
        let (path, is_resent) = (self.message.probe_path(), self.history.lost.is_some());
        let found = Lease::take(&self.gateway.pools, &selector, path, is_resent);
        if let (Ok(lease), Verdict::Try { .. }) = (&found, verdict) {
            quarantine.begin_trial(&self.summary.digest, lease.server.id, now);
            self.history.is_on_trial = true;
        }
        (verdict, found)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.history.is_under_way || self.history.breaks > 0 {
            lock(&self.gateway.quarantine).abandon(&self.summary.digest);
        }
    }
}

fn fresh_pin() -> Pin {
    const LETTERS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let random = generate::<[u8; ID_LENGTH]>(&SystemRandom::new());
    let random = random.expect("the system has a source of random numbers").expose();
    Pin {
        version: relay::VERSION,
        // The greatest value spells "random", so a client could not repeat it.
        seed: fastrand::u32(..u32::MAX),
        id: random.iter().map(|&byte| char::from(LETTERS[byte as usize % LETTERS.len()])).collect(),
        created: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        resume: None,
        handoff: None,
    }
}
