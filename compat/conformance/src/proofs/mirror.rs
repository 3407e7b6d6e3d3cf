//! Carries a proof over to streams, and to the routes that report no probabilities: the request that
//! decided it must get the same answer there.

use crate::draw;
use crate::outcome::{CheckError, Outcome};
use crate::route::{Generation, Route};
use crate::subject::Subject;

/// How far two log-probabilities of one answer may lie apart.
pub(super) const TOLERANCE: f64 = 2e-3;
const ROUNDS: usize = 4;

/// A route, and whether the answer is streamed.
pub(super) type Way = (Route, bool);

impl Subject {
    /// The ways in which a request on `route` can also be sent.
    pub(super) fn other_ways(&self, route: Route) -> impl Iterator<Item = Way> {
        let text_only = self.text_only_routes(route).iter();
        [(route, true)].into_iter().chain(text_only.flat_map(|&it| [(it, false), (it, true)]))
    }

    /// Under a seed that is locked at random, only the first distribution can be compared.
    pub(super) fn is_by_chance(&self) -> bool {
        self.holds("seed") && self.defaults.seed == penstock_policy::Seed::Random
    }

    /// For an answer that the request forces, or that its seed decides.
    pub(crate) fn mirror(&self, answer: &Generation) -> Outcome<()> {
        self.other_ways(answer.route).try_for_each(|way| self.mirror_in(way, answer, false))
    }

    pub(crate) fn mirror_on(&self, route: Route, answer: &Generation) -> Outcome<()> {
        [false, true].into_iter().try_for_each(|it| self.mirror_in((route, it), answer, false))
    }

    pub(crate) fn mirror_at(&self, alias: &str, answer: &Generation) -> Outcome<()> {
        let Generation { route, input, fields, .. } = answer;
        let at = |path| move || route.send_at(path, &self.client, input, fields.clone());
        let because = format!("as {} answers", route.path());
        require_equal(at(route.path()), at(alias), different_texts, &because).map(drop)
    }

    pub(super) fn mirror_in(&self, way: Way, answer: &Generation, by_chance: bool) -> Outcome<()> {
        let again = |(route, is_streamed): Way| {
            let fields = answer.fields.clone();
            let fields = if is_streamed { fields.set("stream", true) } else { fields };
            let came = route.send(&self.client, &answer.input, fields)?;
            Ok(came.described(answer.exchange.description()))
        };
        let differs = |ours: &Generation, theirs: &Generation| difference(ours, theirs, by_chance);
        if differs(answer, &again(way)?).is_none() {
            return Ok(());
        }
        let because = format!("as {} answers", answer.route.path());
        require_equal(|| again((answer.route, false)), || again(way), differs, &because).map(drop)
    }
}

/// A stream also lists the tokens of a stop string, so only the draws that both have count.
fn difference(ours: &Generation, theirs: &Generation, by_chance: bool) -> Option<[String; 2]> {
    let shared = ours.draws.len().min(theirs.draws.len());
    let [own, other] = [ours, theirs].map(|answer| &answer.draws[..shared]);
    if by_chance {
        draw::parting(own, other, TOLERANCE)?;
    }
    draw::difference(own, other, TOLERANCE).or_else(|| different_texts(ours, theirs))
}

pub(super) fn different_texts(ours: &Generation, theirs: &Generation) -> Option<[String; 2]> {
    (ours.text != theirs.text).then(|| [ours, theirs].map(|answer| format!("{:?}", answer.text)))
}

/// Gives both answers. Some servers' logits vary with their cache and their load, so a difference is
/// a failure only once each request has repeated its own answer.
pub(super) fn require_equal(
    control: impl Fn() -> Outcome<Generation>,
    test: impl Fn() -> Outcome<Generation>,
    differs: impl Fn(&Generation, &Generation) -> Option<[String; 2]>,
    because: &str,
) -> Outcome<[Generation; 2]> {
    let mut earlier: Option<[Generation; 2]> = None;
    for _ in 0..ROUNDS {
        let (expected, came) = (control()?, test()?);
        let Some([wanted, seen]) = differs(&expected, &came) else { return Ok([expected, came]) };
        let steady = |[before_expected, before_came]: &[Generation; 2]| {
            differs(before_expected, &expected).is_none() && differs(before_came, &came).is_none()
        };
        if earlier.as_ref().is_some_and(steady) {
            return Err(came.exchange.fail(format!("{wanted}, {because}"), seen));
        }
        earlier = Some([expected, came]);
    }
    Err(CheckError::Unproved("the server does not repeat its answer to a seeded request".into()))
}

/// For a proof that holds wherever probabilities show it.
pub(super) fn not_in_text() -> CheckError {
    let [messages, responses] = Route::TEXT_ONLY.map(Route::path);
    CheckError::Unproved(format!("no text showed it, as {messages} and {responses} need"))
}
