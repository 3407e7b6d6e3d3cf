//! Picks the scenarios and seeds that tell a value from its rivals, and holds the server to them.

use serde_json::Value;

use super::Probe;
use crate::draw::{self, Draw};
use crate::fields::Fields;
use crate::outcome::{CheckError, Outcome};
use crate::prompt::Prompt;
use crate::reference::Reference;
use crate::route::{Generation, Route};
use crate::subject::Subject;

/// How far a reported log-probability may lie from the predicted one.
const TOLERANCE: f64 = 1e-3;
/// How far two predictions must lie apart, so that no answer can match both.
const SEPARATION: f64 = 5.0 * TOLERANCE;
/// A prediction that hangs on a smaller gap could go the other way in `f32`.
const SAFE_CALL: f64 = 2e-5;
/// Bounds the search for a seed in each scenario, in candidates that the reference ranks.
const SEARCH_BUDGET: usize = 4000;

/// One request, and what the value and one rival make of it.
pub(crate) struct Trial {
    field: &'static str,
    prompt: Prompt,
    fields: Fields,
    seed: u32,
    own: Arm,
    rival: Arm,
}

struct Arm {
    value: Value,
    draws: Vec<Draw>,
}

impl Probe {
    /// A trial against the nearest rival that any scenario can tell from the value.
    pub fn first_trial(&self, subject: &Subject) -> Outcome<Trial> {
        let mut rivals = self.rivals.iter().flatten();
        rivals.find_map(|rival| self.trial(subject, rival)).ok_or_else(no_trial)
    }

    /// As few trials as cover every direction in which the value could be wrong.
    pub fn trials(&self, subject: &Subject) -> Outcome<Vec<Trial>> {
        let mut trials: Vec<Trial> = Vec::new();
        for side in &self.rivals {
            for rival in side {
                if trials.iter().any(|trial| self.exposes(subject, trial, rival)) {
                    break;
                }
                if let Some(trial) = self.trial(subject, rival) {
                    trials.push(trial);
                    break;
                }
            }
        }
        if trials.is_empty() { Err(no_trial()) } else { Ok(trials) }
    }

    /// For routes that show only text: as few trials as have each direction, and `lost`, draw another
    /// token.
    pub fn trials_in_text(&self, subject: &Subject, lost: Option<&Value>) -> Vec<Trial> {
        let mut trials: Vec<Trial> = Vec::new();
        for side in self.rivals.iter().map(Vec::as_slice).chain(lost.map(std::slice::from_ref)) {
            for rival in side {
                let is_told = |trial: &Trial| {
                    let draws = self.predictor(subject, &trial.fields, rival)(trial.seed);
                    draws
                        .is_some_and(|draws| draw::tokens(&draws) != draw::tokens(&trial.own.draws))
                };
                if trials.iter().any(is_told) {
                    break;
                }
                let scenarios = self.scenarios.iter();
                let mut tried = scenarios.filter_map(|it| self.trial_in(subject, it, rival));
                if let Some(trial) = tried.find(is_told) {
                    trials.push(trial);
                    break;
                }
            }
        }
        trials
    }

    fn exposes(&self, subject: &Subject, trial: &Trial, rival: &Value) -> bool {
        let draws = self.predictor(subject, &trial.fields, rival)(trial.seed);
        draws.is_some_and(|draws| draw::difference(&trial.own.draws, &draws, SEPARATION).is_some())
    }

    fn trial(&self, subject: &Subject, rival: &Value) -> Option<Trial> {
        self.scenarios.iter().find_map(|scenario| self.trial_in(subject, scenario, rival))
    }

    /// Prefers a seed at which the tokens differ, and not only their probabilities.
    fn trial_in(&self, subject: &Subject, scenario: &Fields, rival: &Value) -> Option<Trial> {
        let [steps, size] =
            ["n_predict", "n_probs"].map(|name| scenario.get(name).as_u64().unwrap_or(1));
        let luck_matters = steps > 1 || self.field == "xtc_probability";
        let seeds = (SEARCH_BUDGET / (steps * size).max(4) as usize).max(40) as u32;
        let [own, other] =
            [&self.value, rival].map(|value| self.predictor(subject, scenario, value));

        let mut found = None;
        for seed in 0..seeds.min(self.most_seeds) {
            let Some((own, other)) = own(seed).and_then(|own| Some((own, other(seed)?))) else {
                continue;
            };
            if draw::tokens(&own) != draw::tokens(&other) {
                found = Some((seed, own, other));
                break;
            } else if draw::parting(&own, &other, SEPARATION).is_some() {
                found.get_or_insert((seed, own, other));
            } else if !luck_matters {
                break;
            }
        }
        let (seed, own, other) = found?;
        Some(Trial {
            field: self.field,
            prompt: self.prompt.clone(),
            fields: scenario.clone().set("seed", seed),
            seed,
            own: Arm { value: self.value.clone(), draws: own },
            rival: Arm { value: rival.clone(), draws: other },
        })
    }

    /// From a seed to the draws, unless they are too close to call or unfit to be generated.
    fn predictor(
        &self,
        subject: &Subject,
        scenario: &Fields,
        value: &Value,
    ) -> impl Fn(u32) -> Option<Vec<Draw>> {
        let reference = Reference::new(scenario.clone().set(self.field, value.clone()));
        let own_seed = value.as_u64().filter(|_| self.field == "seed").map(|seed| seed as u32);
        move |seed| {
            let seed = own_seed.unwrap_or(seed);
            let prediction = reference.as_ref()?.predict(&self.prompt, subject.vocabulary, seed);
            let drawable = |draw: &Draw| self.prompt.drawable.contains_key(&draw.token);
            (prediction.closest_call > SAFE_CALL && prediction.draws.iter().all(drawable))
                .then_some(prediction.draws)
        }
    }
}

fn no_trial() -> CheckError {
    CheckError::Unproved(
        "the gate found no request on which a nearby value acts differently".into(),
    )
}

impl Trial {
    pub fn rival(&self) -> &Value {
        &self.rival.value
    }

    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// Shows that a request's own value takes effect: this one, and the rival.
    pub fn run_stated(&self, subject: &Subject, route: Route) -> Outcome<()> {
        [&self.own, &self.rival].into_iter().try_for_each(|arm| {
            let fields = self.fields.clone().set(self.field, arm.value.clone());
            let stating = format!("stating {} {}", self.field, arm.value);
            self.run(subject, route, fields, &stating, arm).map(drop)
        })
    }

    /// Shows that a request with no value gets this one.
    pub fn run_omitted(&self, subject: &Subject, route: Route) -> Outcome<Generation> {
        let fields = self.fields.clone().without(self.field);
        self.run(subject, route, fields, &format!("omitting {}", self.field), &self.own)
    }

    fn run(
        &self,
        subject: &Subject,
        route: Route,
        fields: Fields,
        description: &str,
        arm: &Arm,
    ) -> Outcome<Generation> {
        let came = route.generate(&subject.client, &self.prompt, fields)?.described(description);
        let Some([expected, seen]) = draw::difference(&arm.draws, &came.draws, TOLERANCE) else {
            return Ok(came);
        };
        let lookalike = [&self.own, &self.rival]
            .into_iter()
            .find(|other| draw::difference(&other.draws, &came.draws, TOLERANCE).is_none())
            .map(|other| format!(", as {} gives", other.value));
        let expected = format!("{expected}, as {} {} gives", self.field, arm.value);
        Err(came.exchange.fail(expected, seen + &lookalike.unwrap_or_default()))
    }
}
