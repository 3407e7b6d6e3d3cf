//! The proof of the chain's order.
//!
//! A request that omits the chain cannot count on any stage to divide a scale out. So this proof
//! measures the model's logits, cancels them with biases, and switches stages on. The
//! reference picks scenarios in which a stage that moved, left or joined would show.

use penstock_policy::Stage;
use serde_json::{Value, json};

use super::comparison::{Comparison, Evidence};
use crate::draw;
use crate::fields::{Fields, Token};
use crate::outcome::{CheckError, Outcome};
use crate::prompt::Prompt;
use crate::reference::Reference;
use crate::route::Route;
use crate::subject::Subject;

const TOKENS: usize = 10;
/// So far above the other tokens that their spread does not matter to top-n-sigma.
const LIFT: f64 = 4096.0;
const SCENES_TRIED: u64 = 240;
const SCENES_SENT: usize = 6;
/// The measured logits are not exact, so predictions must differ widely and hang on no close call.
const SEPARATION: f64 = 0.05;
const SAFE_CALL: f64 = 0.003;

type Chain = Vec<String>;

struct Scenario {
    fields: Fields,
    logits: Vec<(Token, f64)>,
    /// The rival chains that would answer it differently.
    exposed: Vec<Chain>,
}

pub(super) fn prove(subject: &Subject, route: Route, stated: &Value) -> Outcome<Evidence> {
    let prompt = &subject.short_prompt(route)?;
    let comparison = Comparison { subject, route, prompt };
    let tokens: Vec<_> =
        prompt.seen().into_iter().take(3).chain(prompt.unseen()).take(TOKENS).collect();
    let own_logits = comparison.measure(&tokens)?;

    let declared: Chain = serde_json::from_value(stated.clone()).unwrap_or_default();
    let mut evidence = None;
    for Scenario { fields, logits, exposed } in scenarios(subject, prompt, &tokens, &declared) {
        let biases =
            logits.iter().zip(&own_logits).map(|((token, logit), own)| (token, logit - own));
        let fields = fields.set("logit_bias", json!(biases.collect::<Vec<_>>()));
        let answer = comparison.agree(&fields, "samplers", stated)?;
        let rival = json!(exposed[0]);
        if evidence.is_none() && comparison.differs(&answer, &fields, ("samplers", &rival))? {
            let detail =
                "acts as the declared order, not as one with a stage moved, dropped or added";
            evidence = Some(comparison.evidence(fields, ("samplers", rival), detail));
        }
    }
    evidence.ok_or_else(|| CheckError::Unproved("no other order acted differently".into()))
}

/// A few scenarios that between them expose as many rivals as can be.
fn scenarios(
    subject: &Subject,
    prompt: &Prompt,
    tokens: &[Token],
    declared: &Chain,
) -> Vec<Scenario> {
    let rivals = rivals(declared);
    let mut tried: Vec<_> = (0..SCENES_TRIED)
        .filter_map(|seed| {
            let (fields, logits) = random_scenario(subject, prompt, tokens, seed);
            let mut reference = Reference::new(
                subject.with_held_values(fields.clone()).set("logit_bias", json!(logits)),
            )?;
            let mut predict = |chain: &Chain| {
                reference.samplers.clone_from(chain);
                reference.predict(prompt, subject.vocabulary, 0)
            };
            let own = Some(predict(declared)).filter(|own| own.closest_call > SAFE_CALL)?;
            let shows = |rival: &&Chain| {
                draw::parting(&own.draws, &predict(rival).draws, SEPARATION).is_some()
            };
            let exposed = rivals.iter().filter(shows).cloned().collect();
            Some(Scenario { fields, logits, exposed })
        })
        .collect();

    let mut chosen = Vec::new();
    while chosen.len() < SCENES_SENT {
        tried.sort_by_key(|scenario| scenario.exposed.len());
        let Some(best) = tried.pop().filter(|scenario| !scenario.exposed.is_empty()) else { break };
        for scenario in &mut tried {
            scenario.exposed.retain(|rival| !best.exposed.contains(rival));
        }
        chosen.push(best);
    }
    chosen
}

/// The chain with one stage moved to either end or past its neighbour, dropped, or added.
fn rivals(chain: &[String]) -> Vec<Chain> {
    let mut rivals = Vec::new();
    let mut add = |rival: Chain| {
        if rival != chain && !rivals.contains(&rival) {
            rivals.push(rival);
        }
    };
    let inserted =
        |rest: &[String], at: usize, stage: String| [&rest[..at], &[stage], &rest[at..]].concat();
    for from in 0..chain.len() {
        let mut rest = chain.to_vec();
        let stage = rest.remove(from);
        for to in [(from + 1).min(rest.len()), 0, rest.len()] {
            add(inserted(&rest, to, stage.clone()));
        }
        add(rest);
    }
    for stage in
        Stage::all().map(|stage| stage.name().to_owned()).filter(|stage| !chain.contains(stage))
    {
        add(inserted(chain, chain.len(), stage));
    }
    rivals
}

fn random_scenario(
    subject: &Subject,
    prompt: &Prompt,
    tokens: &[Token],
    seed: u64,
) -> (Fields, Vec<(Token, f64)>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut between =
        |low: f64, high: f64| ((low + (high - low) * random.f64()) * 1e3).round() / 1e3;
    let logits = tokens.iter().map(|&token| (token, LIFT + between(0.0, 3.0))).collect();
    // Top-n-sigma measures another spread once an earlier stage has dropped the unbiased tokens.
    let share = tokens.len() as f64 / subject.vocabulary as f64;
    let spread = if between(0.0, 1.0) < 0.5 { LIFT * share.sqrt() } else { 1.0 };
    let fields = subject.neutral().reporting(tokens.len()).with(json!({
        "presence_penalty": between(0.3, 1.5), "repeat_last_n": prompt.history.len(),
        "dry_multiplier": between(0.3, 1.5), "dry_penalty_last_n": prompt.history.len(),
        "top_n_sigma": between(1.5, 3.0) / spread, "top_k": between(5.0, 10.0) as usize,
        "typical_p": between(0.6, 1.0), "top_p": between(0.6, 1.0), "min_p": between(0.05, 0.4),
        "xtc_probability": 1, "xtc_threshold": between(0.1, 0.35),
        "temperature": between(0.4, 2.0), "adaptive_target": 0.3,
    }));
    // With every stage on, the later ones would hide what the order of two earlier ones did.
    let switches = ["top_n_sigma", "top_k", "typical_p", "top_p", "min_p", "xtc_probability"];
    let (off, neutral) = (switches.into_iter().filter(|_| random.u8(..3) == 0), Fields::neutral());
    (off.fold(fields, |fields, name| fields.set(name, neutral.get(name).clone())), logits)
}
