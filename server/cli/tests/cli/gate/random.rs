//! An honest server passes: every time, under load, and whatever its policy.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use fastrand::Rng;
use penstock_policy::{PARAMETERS, Stage};
use serde_json::{Map, Value, json};

use super::families::{FAMILIES, Family};
use super::{GATE_KEY, Service};

const POLICY: &str = r#"
sampling: {temperature: 0.7, repeatPenalty: 1.1, repeatLastN: 40, chain: [penalties, top_k, temperature]}
reversePrompts: ["User:"]
tenants:
  - {name: support, sampling: {temperature: 0.2}, locked: [temperature], limits: {maxTokens: 32}}
"#;

#[test]
fn an_honest_server_passes_under_load() {
    passes(1, true);
}

#[test]
fn random_policies_pass() {
    // Among them are locked grammars beside reverse prompts and reasoning.
    for (seed, family) in [172, 85, 39, 0, 49, 1].into_iter().zip(&FAMILIES) {
        assert_eq!(pass_random_policies(family, seed..seed + 1).0, "");
    }
}

#[test]
#[ignore = "run by `make soak-gate`"]
fn soak_an_honest_server_passes_20_times_at_rest_and_20_under_load() {
    passes(20, false);
    passes(20, true);
}

#[test]
#[ignore = "run by `make soak-gate`"]
fn soak_random_policies_pass() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..200".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range such as 0..200");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let outcomes = FAMILIES.each_ref().map(|family| pass_random_policies(family, seeds.clone()));
    assert_eq!(outcomes.iter().map(|(faults, _)| faults.as_str()).collect::<String>(), "");
    for (_, [proved, _, unproved]) in outcomes {
        assert!(proved > 4 * unproved, "a gate that proves little would pass anything");
    }
}

fn passes(times: usize, under_load: bool) {
    let service = Service::new(POLICY);
    let (done, answered) = (AtomicBool::new(false), AtomicUsize::new(0));
    let keep_busy = |seed: u64| {
        let (mut random, key) = (Rng::with_seed(seed), format!("Bearer {GATE_KEY}"));
        while !done.load(Ordering::Relaxed) {
            let prompt: Vec<_> = (0..random.usize(1..100)).map(|_| random.u32(40..200)).collect();
            let body = json!({"prompt": prompt, "n_predict": 16, "ignore_eos": true}).to_string();
            service.server.send("POST /completion", &[("Authorization", &key)], &body).json();
            answered.fetch_add(1, Ordering::Relaxed);
        }
    };
    let runs: Vec<_> = std::thread::scope(|scope| {
        for seed in (0..3).filter(|_| under_load) {
            scope.spawn(move || keep_busy(seed));
        }
        let runs = scope.spawn(|| (0..times).map(|_| service.gate()).collect()).join();
        done.store(true, Ordering::Relaxed);
        runs.unwrap()
    });
    assert_eq!(answered.into_inner() > 0, under_load);
    for run in runs {
        run.leaves_nothing_unproved();
    }
}

/// Gives the runs that did not pass, and how many checks were proved, inert and unproved.
fn pass_random_policies(family: &Family, seeds: Range<u64>) -> (String, [usize; 3]) {
    let (mut faults, mut counts) = (Vec::new(), [0; 3]);
    for seed in seeds {
        let policy = random_policy(&mut Rng::with_seed(seed)).to_string();
        let service = Service::of(family.model(), &policy);
        let parts = ["template", "api", "policy", "sampling", "tenants", "reversePrompts"];
        let run =
            service.gate_at(&service.server.address, &parts.map(|it| ["--only", it]).concat());
        for (count, result) in counts.iter_mut().zip(["proved", "inert", "unproved"]) {
            *count += run.named(result).len();
        }
        let gaps: Vec<_> = run.report.lines().filter(|it| it.starts_with("unproved")).collect();
        if !gaps.is_empty() {
            println!("seed {seed}: {policy}\n{}", gaps.join("\n"));
        }
        if run.code != 0 {
            faults.push(format!("{}, seed {seed}: {policy}\n{}\n", family.name, run.summary));
        }
    }
    let [proved, inert, unproved] = counts;
    println!("{}: {proved} proved, {inert} inert, {unproved} unproved", family.name);
    (faults.concat(), counts)
}

fn random_policy(random: &mut Rng) -> Value {
    let tenants = ["a", "b"].map(|name| {
        let sampling = random_sampling(random);
        // Locks on what the tenant sets, and now and then on what it inherits.
        let names = PARAMETERS.iter().filter_map(|parameter| parameter.name);
        let locked: Vec<_> = names
            .filter(|name| random.f32() < if sampling.contains_key(*name) { 0.4 } else { 0.02 })
            .collect();
        let stops = random.bool().then(|| random_stops(random));
        let limit = random.bool().then(|| pick(random, &json!([6, 30, 60, 1000])));
        json!({
            "name": name, "sampling": sampling, "locked": locked, "reversePrompts": stops,
            "limits": limit.map(|most| json!({"maxTokens": most})),
        })
    });
    let mut sampling = random_sampling(random);
    sampling.entry("temperature").or_insert(json!(0.9));
    json!({"sampling": sampling, "reversePrompts": random_stops(random), "tenants": tenants})
}

fn random_stops(random: &mut Rng) -> Vec<&'static str> {
    let count = random.usize(1..3);
    random.choose_multiple(["User:", "User", "\n", "\n\n", " a", "b", "é日", "</s>"], count)
}

fn random_sampling(random: &mut Rng) -> Map<String, Value> {
    let names = PARAMETERS.iter().filter_map(|parameter| parameter.name);
    let mut sampling = Map::new();
    for name in names.filter(|name| !["reversePrompts", "lora"].contains(name)) {
        let is_rare = ["grammar", "jsonSchema", "mirostat"].contains(&name);
        if random.f32() < if is_rare { 0.05 } else { 0.13 } {
            sampling.insert(name.into(), random_value(random, name));
        }
    }
    if sampling.contains_key("grammar") {
        sampling.shift_remove("jsonSchema");
    }
    sampling
}

/// Usual values, with those that mean off and those that leave other settings inert.
fn random_value(random: &mut Rng, name: &str) -> Value {
    let choices = match name {
        "seed" => json!([-1, 0, 7, 4_000_000_000_u32]),
        "temperature" => json!([0, 0.05, 0.3, 1, 1.7, 5]),
        "topK" => json!([0, 1, 2, 10, 100]),
        "topP" | "typicalP" => json!([0.1, 0.5, 0.9, 0.99, 1]),
        "minP" | "xtcProbability" | "xtcThreshold" => json!([0, 0.02, 0.2, 0.6, 1]),
        "dynatempRange" | "dryMultiplier" | "mirostatEta" => json!([0, 0.3, 0.8, 2]),
        "dynatempExponent" | "dryBase" => json!([1, 1.5, 3]),
        "topNSigma" => json!([-1, 0.5, 1.5, 4]),
        "repeatLastN" | "dryPenaltyLastN" => json!([-1, 0, 1, 5, 33, 100]),
        "repeatPenalty" => json!([0.8, 1, 1.05, 1.3, 3]),
        "presencePenalty" | "frequencyPenalty" => json!([-1, 0, 0.1, 1.5]),
        "dryAllowedLength" | "minKeep" => json!([0, 1, 3, 6]),
        "drySequenceBreakers" => json!([[], ["\n"], [":", "a"]]),
        "mirostat" => json!([0, 1, 2]),
        "mirostatTau" => json!([1, 3, 8]),
        "adaptiveTarget" => json!([-1, 0.1, 0.6]),
        "adaptiveDecay" => json!([0, 0.5, 0.99]),
        "ignoreEos" => json!([true, false]),
        "logitBias" => {
            json!([[], [{"token": 80, "bias": 2}], [{"token": 81, "ban": true}, {"token": 99, "bias": -3}]])
        }
        "grammar" => json!(["root ::= [0-9]+", "root ::= [a-z ]*"]),
        "jsonSchema" => json!([{"type": "object"}, {"type": "string"}]),
        "chain" => {
            let mut stages: Vec<_> = Stage::all().map(Stage::name).collect();
            random.shuffle(&mut stages);
            return json!(stages[..random.usize(..=stages.len())]);
        }
        _ => panic!("{name} needs values here"),
    };
    pick(random, &choices)
}

fn pick(random: &mut Rng, choices: &Value) -> Value {
    random.choice(choices.as_array().unwrap()).unwrap().clone()
}
