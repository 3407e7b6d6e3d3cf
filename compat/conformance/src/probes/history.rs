//! Scenarios for the penalties, DRY and their windows.

use penstock_policy::Settings;
use serde_json::{Value, json};

use super::{LARGEST_LOGIT, Probe, Setup};
use crate::fields::{Fields, NEVER, Token};
use crate::outcome::{CheckError, Outcome};
use crate::prompt::Prompt;

/// Finding a window's edge takes a prompt as long as the window.
const LONGEST_WINDOW: usize = 1024;
/// The prompt for a window whose edge is out of reach, such as the whole history.
const LONG_HISTORY: usize = 260;
const LONGEST_REPEAT: usize = 16;
const MOST_BREAKERS: usize = 8;
/// A request may list no more breakers than this.
const MOST_LISTED: usize = 256;

/// A token that the prompt repeats and one that it lacks, about level once the penalty applies.
pub(super) fn penalty(setup: &Setup) -> Outcome<Probe> {
    const LEVEL: f64 = 8.0;
    let prompt = setup.short_prompt()?;
    let (seen, unseen) = (prompt.seen(), two_unseen(&prompt)?[0]);
    let seen = *seen.first().ok_or_else(no_tokens)?;
    let loss = match setup.field {
        "repeat_penalty" => LEVEL * (setup.number() - 1.0),
        "frequency_penalty" => setup.number() * prompt.count(seen, usize::MAX) as f64,
        _ => setup.number(),
    };
    let lift = if setup.field == "repeat_penalty" { 0.0 } else { (-loss).max(0.0) };
    let logits = [(seen, LEVEL + lift + loss), (unseen, LEVEL + lift + 0.3)]
        .map(|(token, logit)| (token, logit.clamp(0.001, LARGEST_LOGIT)));
    let scenario =
        setup.scenario(logits, &["penalties"]).set("repeat_last_n", prompt.history.len());
    Ok(setup.probe(prompt, [scenario]))
}

/// The frequency penalty counts the oldest token in the window, and not the one before it.
pub(super) fn repeat_window(setup: &Setup) -> Outcome<Probe> {
    const PENALTY: f64 = 0.5;
    let (prompt, gap) = prompt_past_window(setup)?;
    let window = setup.count().min(prompt.history.len());
    let at_edge = prompt.history.iter().rev().take(window + 1).skip(window.saturating_sub(1));
    let mut tokens = Vec::new();
    for &token in at_edge.chain(prompt.drawable.keys()) {
        if tokens.len() < 4 && !tokens.contains(&token) {
            tokens.push(token);
        }
    }
    let level = |(token, base)| (token, base + PENALTY * prompt.count(token, window) as f64);
    let logits = tokens.into_iter().zip([1.4, 1.3, 1.2, 1.1]).map(level);
    let scenario = setup.scenario(logits, &["penalties"]).set("frequency_penalty", PENALTY);
    let sides = [Some(setup.count() + 1), window.checked_sub(1)];
    let rivals = sides.into_iter().flatten().map(|rival| vec![json!(rival)]).collect();
    Ok(Probe { rivals, gap, ..setup.probe(prompt, [scenario]) })
}

/// The server draws a token from near the window's edge. DRY then penalizes what followed it
/// there, but only if the window still holds it.
pub(super) fn dry_window(setup: &Setup) -> Outcome<Probe> {
    let (prompt, gap) = prompt_past_window(setup)?;
    let (history, window) = (&prompt.history, setup.count());
    let reach = |position: usize| history.len() + 1 - position;
    let usable = |&position: &usize| {
        prompt.drawable.contains_key(&history[position])
            && history[position] != history[position + 1]
    };
    let positions = (0..history.len() - 1).filter(usable);
    let outside: Vec<_> =
        positions.clone().rev().filter(|&at| reach(at) > window).take(3).collect();
    let inside: Vec<_> = positions.filter(|&at| reach(at) <= window).take(3).collect();

    let scenarios: Vec<_> = (outside.iter().chain(&inside))
        .map(|&at| dry_scenario(setup, [history[at], history[at + 1]], 0.3, 2))
        .collect();
    let rivals = vec![
        outside.iter().map(|&at| json!(reach(at))).collect(),
        inside.iter().map(|&at| json!(reach(at) - 1)).collect(),
    ];
    Ok(Probe { rivals, gap, ..setup.probe(prompt, scenarios) })
}

/// The server draws one token again and again, until the run is long enough for DRY to act.
pub(super) fn dry(setup: &Setup) -> Outcome<Probe> {
    let prompt = setup.short_prompt()?;
    let tokens = two_unseen(&prompt)?;
    let scenarios = match setup.field {
        "dry_multiplier" => {
            let leads = [2.0, 2.0 + setup.number().clamp(0.0, LARGEST_LOGIT)];
            leads.map(|lead| dry_scenario(setup, tokens, lead, 3)).into()
        }
        "dry_base" => {
            vec![dry_scenario(setup, tokens, 2.0, 4).set("dry_multiplier", 1.0 / setup.number())]
        }
        _ if setup.count() > LONGEST_REPEAT => {
            let reason =
                format!("the gate generates no repeat longer than {LONGEST_REPEAT} tokens");
            return Err(CheckError::Unproved(reason));
        }
        _ => {
            setup.subject.require_room(&prompt, setup.count() + 2)?;
            vec![dry_scenario(setup, tokens, 2.0, setup.count() + 2)]
        }
    };
    Ok(setup.probe(prompt, scenarios))
}

/// A run of a breaker goes unpenalized. Each listed breaker must act so, and each built-in one
/// that the list leaves out must not.
pub(super) fn dry_breakers(setup: &Setup) -> Outcome<Probe> {
    let mut prompt = setup.short_prompt()?;
    let listed = setup.value.as_array().into_iter().flatten().filter_map(Value::as_str);
    let listed: Vec<_> = listed.filter(|breaker| !breaker.is_empty()).collect();
    let built_in = Settings::default().dry_sequence_breakers;
    let left_out = built_in.iter().map(String::as_str).filter(|breaker| !listed.contains(breaker));
    // The reference cannot follow a breaker that goes on into the next token.
    let begins_a_breaker = |text: &str| {
        let prefixes = |breaker: &&str| {
            breaker.char_indices().skip(1).any(|(end, _)| text.ends_with(&breaker[..end]))
        };
        listed.iter().any(prefixes)
    };

    let (mut scenarios, mut rivals, mut gap) = (Vec::new(), Vec::new(), None);
    for breaker in listed.iter().copied().chain(left_out) {
        let pieces = setup.subject.pieces(breaker)?;
        let piece = pieces.into_iter().find(|piece| piece.text.contains(breaker));
        let piece = piece.filter(|piece| !begins_a_breaker(&piece.text));
        let Some(piece) = piece.filter(|_| scenarios.len() < MOST_BREAKERS) else {
            if listed.contains(&breaker) {
                gap = Some(format!("the gate cannot build a repeat from the breaker {breaker:?}"));
            }
            continue;
        };
        let [first, second] = two_unseen(&prompt)?;
        let other = if first == piece.id { second } else { first };
        scenarios.push(dry_scenario(setup, [piece.id, other], 2.0, 3));
        prompt.drawable.insert(piece.id, piece.text);

        let mut toggled: Vec<_> = listed.iter().copied().filter(|kept| *kept != breaker).collect();
        toggled.truncate(MOST_LISTED - 1);
        toggled.push(if listed.contains(&breaker) { NEVER } else { breaker });
        rivals.push(vec![json!(toggled)]);
    }
    Ok(Probe { rivals, gap, ..setup.probe(prompt, scenarios) })
}

fn dry_scenario(setup: &Setup, [first, second]: [Token; 2], lead: f64, steps: usize) -> Fields {
    let scenario = setup.scenario([(first, 1.0 + lead), (second, 1.0)], &["dry"]);
    scenario.with(json!({"dry_multiplier": 1, "dry_penalty_last_n": steps + 1, "n_predict": steps}))
}

/// A prompt that reaches past the window's edge or, when none can, why not.
fn prompt_past_window(setup: &Setup) -> Outcome<(Prompt, Option<String>)> {
    let window = setup.count();
    let whole_history = window >= setup.subject.context;
    let length = if whole_history || window > LONGEST_WINDOW { LONG_HISTORY } else { window + 4 };
    let prompt = setup.subject.long_prompt(setup.route, length)?;
    setup.subject.require_room(&prompt, 2)?;
    let reached = prompt.history.len();
    let gap = (reached <= window && !whole_history)
        .then(|| format!("shown only to reach back {reached} tokens or more"));
    Ok((prompt, gap))
}

fn two_unseen(prompt: &Prompt) -> Outcome<[Token; 2]> {
    prompt.unseen().first_chunk().copied().ok_or_else(no_tokens)
}

fn no_tokens() -> CheckError {
    CheckError::Unproved("the vocabulary has too few plain tokens".into())
}
