//! Tells a request that breaks servers from those that were only there.
//!
//! When a server breaks, its unstreamed requests are suspects, and so are streams that had only just
//! come. Suspects get one more try, apart from each other and the newest first. One whose second
//! server breaks too is refused, with its repeats, unless another request on that server turns out
//! to be the cause. Other streams go on at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// How long the other requests of a broken server have to report, before any is judged.
const SETTLE: Duration = Duration::from_millis(250);
/// Breaks of one server that are further apart than this have different causes.
const INCIDENT_SPAN: Duration = Duration::from_secs(2);
/// How long a verdict waits for suspects that had reached the server before the accused.
const DOUBT: Duration = Duration::from_secs(10);
/// A stream has only just come if it is this young, or the last thing that its server took up.
const JUST_SENT: Duration = Duration::from_millis(200);
const REMEMBERED: Duration = Duration::from_mins(10);
/// Incidents and their suspects together. Beyond it, the oldest are forgotten early.
const MAX_RECORDS: usize = 1 << 15;
/// A stream that breaks this often while it gets no further is accused, whatever its company.
const MAX_REPLAYS: u32 = 5;

/// Of a request's caller, route and body. So a verdict never reaches another caller.
pub type Digest = [u8; 32];

/// One request's loss of its server.
#[derive(Debug, Clone, Copy)]
pub struct Break {
    pub request: Digest,
    pub caller: u64,
    pub server: u64,
    pub sent: Instant,
    pub stage: Stage,
    pub company: Company,
}

#[derive(Debug, Clone, Copy)]
pub enum Stage {
    /// An unstreamed request, or any suspect on trial.
    Unanswered {
        is_trial: bool,
    },
    /// A stream on its first server, of which no more than the opening has come.
    Opening,
    Streaming,
    /// A stream that got no further since it lost another server.
    Replaying {
        breaks: u32,
        longest_run: Duration,
    },
}

/// The server's requests, this one included.
#[derive(Debug, Clone, Copy, Default)]
pub struct Company {
    pub requests: usize,
    /// Those that had lost another server before.
    pub resent: usize,
    /// When the server last took up something new: a request was sent, or a stream got under way. So
    /// the last of a burst is not blamed for what any of them may have done.
    pub newest: Option<Instant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Send,
    /// Ask again soon.
    Wait,
    /// It is a suspect. Send it where no other is on trial, when it is next.
    Try {
        is_next: bool,
    },
    Refuse,
}

#[derive(Default)]
pub struct Quarantine {
    cases: HashMap<Digest, Case>,
    incidents: BTreeMap<u64, Incident>,
    /// The last incident of each server, and the suspect that it was last given.
    newest: HashMap<u64, u64>,
    trials: HashMap<u64, Digest>,
    /// The suspects that wait for a trial, by when they were first sent.
    queue: BTreeSet<(Instant, Digest)>,
    opened: u64,
    records: usize,
}

struct Incident {
    server: u64,
    at: Instant,
    /// As the first to report saw it.
    company: Company,
    /// With the time that each was sent.
    suspects: Vec<(Digest, Instant)>,
    has_culprit: bool,
}

struct Case {
    caller: u64,
    first_sent: Instant,
    /// How long it had been on the server that broke.
    run: Duration,
    first: u64,
    /// The incident during its trial.
    second: Option<u64>,
    /// The server, and the time by which it has outlived its first run too far to be the cause.
    trial: Option<(u64, Instant)>,
    is_abandoned: bool,
    is_refused: bool,
}

/// A request cannot have broken a server much sooner than it had already run without harm.
fn is_too_soon(run: Duration, earlier_run: Duration) -> bool {
    run + Duration::from_millis(50) < earlier_run / 2
}

impl Quarantine {
    pub fn report(&mut self, lost: &Break, now: Instant) {
        self.forget(now);
        let (id, run) = (self.incident_of(lost, now), now.saturating_duration_since(lost.sent));
        let incident = self.incidents.get_mut(&id).expect("it was just found");
        let is_newest = incident.company.newest == Some(lost.sent);
        let second = match lost.stage {
            Stage::Opening if run < JUST_SENT || is_newest => None,
            Stage::Opening | Stage::Streaming => return,
            Stage::Unanswered { is_trial } => is_trial.then_some(id),
            Stage::Replaying { breaks, longest_run } => {
                let is_alone =
                    incident.company.resent == 1 && is_newest && !is_too_soon(run, longest_run);
                if !is_alone && breaks < MAX_REPLAYS {
                    return;
                }
                Some(id)
            }
        };
        incident.suspects.push((lost.request, lost.sent));
        self.records += 1;
        let Some(case) = self.cases.get_mut(&lost.request) else {
            let case = Case {
                caller: lost.caller,
                first_sent: lost.sent,
                run,
                first: id,
                second: second.filter(|_| matches!(lost.stage, Stage::Replaying { .. })),
                trial: None,
                is_abandoned: false,
                is_refused: false,
            };
            self.queue.extend(case.second.is_none().then_some((lost.sent, lost.request)));
            self.cases.insert(lost.request, case);
            return;
        };
        // Otherwise it is a copy of the suspect that was already on its way.
        if second.is_some() {
            let is_cleared = self.incidents.get(&case.first).is_some_and(|first| {
                // On a busier server the same work takes longer, not half as long.
                let is_busier = lost.company.requests > first.company.requests;
                (first.suspects.len() > 1 || is_busier) && is_too_soon(run, case.run)
            });
            if is_cleared {
                (case.first, case.run) = (id, run);
            } else {
                case.second = second;
            }
            case.trial = None;
            self.queue.remove(&(case.first_sent, lost.request));
        }
    }

    /// Ask before each attempt.
    pub fn verdict(&mut self, request: &Digest, now: Instant) -> Verdict {
        self.forget(now);
        let Some(case) = self.cases.get_mut(request) else { return Verdict::Send };
        case.is_abandoned = false;
        let Some(incident) = self.incidents.get(&case.second.unwrap_or(case.first)) else {
            return Verdict::Send;
        };
        let is_settling = incident.company.requests > 1 && now < incident.at + SETTLE;
        if is_settling || case.trial.is_some_and(|(_, until)| now < until) {
            return Verdict::Wait;
        }
        if case.second.is_some() {
            return self.judge(request, now);
        }
        if incident.has_culprit {
            self.acquit(request);
            return Verdict::Send;
        }
        let place = (case.first_sent, *request);
        self.queue.insert(place);
        Verdict::Try { is_next: self.queue.last() == Some(&place) }
    }

    /// Whether a suspect is on trial there.
    pub fn is_trying(&self, server: u64, now: Instant) -> bool {
        let trial = self.trials.get(&server).and_then(|request| self.cases.get(request)?.trial);
        trial.is_some_and(|(place, until)| place == server && now < until)
    }

    pub fn begin_trial(&mut self, request: &Digest, server: u64, now: Instant) {
        let Some(case) = self.cases.get_mut(request) else { return };
        case.trial = Some((server, now + 2 * case.run + Duration::from_secs(1)));
        self.queue.remove(&(case.first_sent, *request));
        self.trials.insert(server, *request);
    }

    /// The trial showed nothing, as when the server did not take the request.
    pub fn cancel_trial(&mut self, request: &Digest) {
        if let Some(case) = self.cases.get_mut(request) {
            case.trial = None;
        }
    }

    /// A server has answered it, or got its stream under way.
    pub fn acquit(&mut self, request: &Digest) {
        if let Some(case) = self.cases.remove(request) {
            self.queue.remove(&(case.first_sent, *request));
        }
    }

    /// Its client has gone. A repeat takes the case up where it was left.
    pub fn abandon(&mut self, request: &Digest) {
        if let Some(case) = self.cases.get_mut(request) {
            case.is_abandoned = true;
            self.queue.remove(&(case.first_sent, *request));
        }
    }

    /// For a request whose second server broke too.
    fn judge(&mut self, request: &Digest, now: Instant) -> Verdict {
        let case = &self.cases[request];
        let incident = &self.incidents[&case.second.expect("the caller checked")];
        let own = incident.suspects.iter().find(|(each, _)| each == request).map(|&(_, sent)| sent);
        let others = incident.suspects.iter().filter(|(each, _)| each != request);
        let (mut is_excused, mut is_in_doubt) = (false, false);
        for (other, sent) in others.filter_map(|(each, sent)| Some((self.cases.get(each)?, *sent)))
        {
            // Otherwise a caller could break the server of another's trial, and leave.
            let has_fled = other.is_abandoned && other.caller != case.caller;
            let is_likelier = other.second == case.second && other.first_sent > case.first_sent;
            is_excused |= other.is_refused || has_fled || is_likelier;
            let is_open = !other.is_abandoned && other.trial.is_none_or(|(_, until)| now < until);
            is_in_doubt |= is_open && (Some(sent) > own || now < incident.at + DOUBT);
        }
        let case = self.cases.get_mut(request).expect("it was just read");
        if is_excused {
            if let Some(id) = case.second.take() {
                // Its first incident may be forgotten sooner, and would leave the case behind.
                case.first = id;
            }
            case.is_refused = false;
            return self.verdict(request, now);
        }
        if is_in_doubt && !case.is_refused {
            return Verdict::Wait;
        }
        case.is_refused = true;
        for id in [Some(case.first), case.second].iter().flatten() {
            if let Some(incident) = self.incidents.get_mut(id) {
                incident.has_culprit = true;
            }
        }
        Verdict::Refuse
    }

    fn incident_of(&mut self, lost: &Break, now: Instant) -> u64 {
        let is_same = |id: &u64| {
            self.incidents
                .get(id)
                .is_some_and(|it| lost.sent <= it.at && now < it.at + INCIDENT_SPAN)
        };
        if let Some(id) = self.newest.get(&lost.server).copied().filter(is_same) {
            return id;
        }
        (self.opened, self.records) = (self.opened + 1, self.records + 1);
        let Break { server, company, .. } = *lost;
        let incident =
            Incident { server, at: now, company, suspects: Vec::new(), has_culprit: false };
        self.incidents.insert(self.opened, incident);
        self.newest.insert(server, self.opened);
        self.opened
    }

    fn forget(&mut self, now: Instant) {
        while let Some(oldest) = self.incidents.first_entry()
            && (now >= oldest.get().at + REMEMBERED || self.records > MAX_RECORDS)
        {
            let (id, incident) = oldest.remove_entry();
            self.records -= 1 + incident.suspects.len();
            for (request, _) in &incident.suspects {
                if self.cases.get(request).is_some_and(|it| it.second.unwrap_or(it.first) == id) {
                    self.acquit(request);
                }
            }
            self.newest.retain(|_, newest| *newest != id);
            if !self.is_trying(incident.server, now) {
                self.trials.remove(&incident.server);
            }
        }
    }
}
