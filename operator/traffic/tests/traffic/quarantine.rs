use std::time::{Duration, Instant};

use penstock_traffic::Verdict::{Refuse, Send, Try, Wait};
use penstock_traffic::{Break, Company, Quarantine, Stage, Verdict};

const FIRST: Stage = Stage::Unanswered { is_trial: false };
const TRIAL: Stage = Stage::Unanswered { is_trial: true };
const NEXT: Verdict = Try { is_next: true };

/// A request is a letter, and each is of another caller. Times are in milliseconds.
struct History {
    quarantine: Quarantine,
    start: Instant,
}

impl History {
    fn new() -> Self {
        Self { quarantine: Quarantine::default(), start: Instant::now() }
    }

    fn at(&self, time: u64) -> Instant {
        self.start + Duration::from_millis(time)
    }

    /// Each request comes with the time that it was sent there.
    fn crash(&mut self, server: u64, time: u64, requests: &[(u8, u64, Stage)]) {
        let is_resent = |it: &&(_, _, Stage)| {
            matches!(it.2, Stage::Replaying { .. } | Stage::Unanswered { is_trial: true })
        };
        let resent = requests.iter().filter(is_resent).count();
        let newest = requests.iter().map(|it| self.at(it.1)).max();
        let company = Company { requests: requests.len(), resent, newest };
        for &(name, sent, stage) in requests {
            let (request, caller, sent) = ([name; 32], name.into(), self.at(sent));
            let lost = Break { request, caller, server, sent, stage, company };
            self.quarantine.report(&lost, self.at(time));
        }
    }

    fn verdict(&mut self, name: u8, time: u64) -> Verdict {
        self.quarantine.verdict(&[name; 32], self.at(time))
    }

    fn begin_trial(&mut self, name: u8, server: u64, time: u64) {
        assert_eq!(self.verdict(name, time), NEXT);
        self.quarantine.begin_trial(&[name; 32], server, self.at(time));
    }

    /// `v` is on trial on a server that breaks just after `p` has come to it.
    fn with_a_framed_suspect() -> Self {
        let mut history = Self::new();
        history.crash(1, 100, &[(b'v', 0, FIRST)]);
        history.begin_trial(b'v', 2, 100);
        history.crash(2, 500, &[(b'v', 100, TRIAL), (b'p', 490, FIRST)]);
        assert_eq!(history.verdict(b'v', 800), Wait);
        history
    }
}

fn replaying(breaks: u32, millis: u64) -> Stage {
    Stage::Replaying { breaks, longest_run: Duration::from_millis(millis) }
}

#[test]
fn the_newest_suspect_is_tried_first_and_its_refusal_frees_the_others() {
    let mut history = History::new();
    history.crash(1, 900, &[(b'a', 0, FIRST), (b's', 10, Stage::Streaming), (b'p', 890, FIRST)]);
    assert_eq!([b'a', b's', b'p'].map(|name| history.verdict(name, 901)), [Wait, Send, Wait]);
    assert_eq!(history.verdict(b'a', 1200), Try { is_next: false });
    history.begin_trial(b'p', 2, 1200);
    assert!(history.quarantine.is_trying(2, history.at(1201)));
    assert_eq!(history.verdict(b'p', 1201), Wait, "a copy waits for the outcome");

    history.crash(2, 1210, &[(b'p', 1200, TRIAL), (b't', 0, Stage::Streaming)]);
    assert_eq!(history.verdict(b'p', 1500), Refuse);
    assert_eq!([b'a', b't'].map(|name| history.verdict(name, 1500)), [Send; 2]);
    assert_eq!([history.verdict(b'p', 590_000), history.verdict(b'p', 610_000)], [Refuse, Send]);
}

#[test]
fn a_client_that_leaves_and_asks_again_gets_no_more_tries() {
    let mut history = History::new();
    history.crash(1, 10, &[(b'p', 0, FIRST)]);
    history.quarantine.abandon(&[b'p'; 32]);
    history.begin_trial(b'p', 2, 5000);
    history.crash(2, 5010, &[(b'p', 5000, TRIAL)]);
    history.quarantine.abandon(&[b'p'; 32]);
    assert_eq!(history.verdict(b'p', 9000), Refuse);
}

#[test]
fn a_suspect_is_not_refused_for_what_another_caller_did_during_its_trial() {
    let mut stays = History::with_a_framed_suspect();
    assert_eq!(stays.verdict(b'v', 60_000), Wait);
    stays.begin_trial(b'p', 3, 60_000);
    stays.crash(3, 60_010, &[(b'p', 60_000, TRIAL)]);
    assert_eq!([b'v', b'p', b'v'].map(|name| stays.verdict(name, 60_010)), [Wait, Refuse, Send]);

    let mut leaves = History::with_a_framed_suspect();
    leaves.quarantine.abandon(&[b'p'; 32]);
    assert_eq!(leaves.verdict(b'v', 900), NEXT);

    let mut is_harmless = History::with_a_framed_suspect();
    is_harmless.quarantine.acquit(&[b'p'; 32]);
    assert_eq!(is_harmless.verdict(b'v', 900), Refuse);
}

#[test]
fn of_two_suspects_that_shared_their_second_server_only_the_older_is_tried_again() {
    let mut history = History::new();
    history.crash(1, 100, &[(b'a', 0, FIRST), (b'p', 90, FIRST)]);
    history.begin_trial(b'p', 2, 400);
    history.begin_trial(b'a', 2, 400);
    history.crash(2, 500, &[(b'a', 400, TRIAL), (b'p', 400, TRIAL)]);
    assert_eq!(history.verdict(b'p', 800), Wait);
    history.begin_trial(b'a', 3, 800);
    history.quarantine.acquit(&[b'a'; 32]);
    assert_eq!(history.verdict(b'p', 900), Refuse);
}

#[test]
fn a_server_that_breaks_long_before_a_suspect_could_matter_is_not_held_against_it() {
    let mut history = History::new();
    history.crash(1, 5000, &[(b'a', 0, FIRST), (b'b', 10, FIRST)]);
    history.begin_trial(b'b', 2, 5300);
    history.crash(2, 5400, &[(b'b', 5300, TRIAL)]);
    assert_eq!(history.verdict(b'b', 5700), NEXT);
}

#[test]
fn a_lone_suspect_is_cleared_by_an_early_break_only_on_a_busier_server() {
    for (company, verdict) in [(1, Refuse), (2, NEXT)] {
        let mut history = History::new();
        history.crash(1, 5000, &[(b'a', 0, FIRST)]);
        history.begin_trial(b'a', 2, 5300);
        history.crash(2, 5400, &[(b'a', 5300, TRIAL), (b's', 0, Stage::Streaming)][..company]);
        assert_eq!(history.verdict(b'a', 5700), verdict);
    }
}

#[test]
fn a_stream_is_refused_only_if_it_alone_broke_twice_at_one_place_or_keeps_breaking() {
    for (run, stage, has_company, verdict) in [
        (900, replaying(2, 1000), false, Refuse),
        (100, replaying(2, 1000), false, Send),
        (900, replaying(4, 1000), true, Send),
        (900, replaying(5, 1000), true, Refuse),
    ] {
        let (mut history, requests) =
            (History::new(), [(b's', 0, stage), (b't', 0, replaying(2, 9))]);
        history.crash(1, run, &requests[..=has_company.into()]);
        assert_eq!(history.verdict(b's', 2000), verdict, "{run} {stage:?}");
    }
}

#[test]
fn a_stream_that_has_not_got_under_way_is_a_suspect_only_if_it_had_just_come() {
    for (times, suspects) in [([0, 10, 20], "c"), ([0, 4900, 4950], "bc")] {
        let mut history = History::new();
        let streams = [0, 1, 2].map(|index| (b"abc"[index], times[index], Stage::Opening));
        history.crash(1, 5000, &streams);
        let held: String =
            "abc".chars().filter(|&it| history.verdict(it as u8, 5001) == Wait).collect();
        assert_eq!(held, suspects);
    }
}
