//! What a tenant is charged, against what the engine computed for it.

use std::time::Instant;

use serde_json::json;

use super::{Files, Site};
use crate::support::{endless, holds_soon, merged, read_until};

fn serve(limits: &str) -> Site {
    let policy = format!("tenants: [{{name: a, limits: {limits}}}]");
    Files::roomy().serve_policy(&policy, &["-c", "65536"])
}

/// Once nothing of the tenant's runs: its prompt tokens and generated tokens, as they were charged.
#[track_caller]
fn charged_as_computed(site: &Site, choices: f64) -> [f64; 2] {
    let charged =
        || ["prompt", "generated"].map(|it| site.tenant_metric(&format!("{it}_tokens_total"), "a"));
    assert!(
        holds_soon(|| charged()[0] > 0.0 && site.tenant_metric("requests_running", "a") == 0.0)
    );
    let engine = |name| site.metric(&format!("llamacpp:{name}_total"));
    // A prompt counts once for all its choices.
    let prompts = (engine("prompt_tokens") / choices).ceil();
    assert_eq!(charged(), [prompts, engine("tokens_predicted")]);
    charged()
}

#[test]
fn a_stream_that_is_never_read_is_charged_for_all_that_it_made() {
    let site = serve("{tokensPerMinute: 60}");
    let started = Instant::now();
    let unread = site.begin("a", &merged(&endless(true), &json!({"n": 4, "n_probs": 128})));
    let [_, generated] = charged_as_computed(&site, 4.0);

    drop(unread);
    let refusal = site.complete("a", &json!({}));
    refusal.error(429, "rate_limit_error");
    // The bucket held 60 tokens, and gains one a second.
    let wait: f64 = refusal.headers["retry-after"].to_str().unwrap().parse().unwrap();
    assert!(wait >= generated - 60.0 - started.elapsed().as_secs_f64(), "{wait} s for {generated}");
}

#[test]
fn a_cancelled_answer_is_charged_up_to_its_last_token() {
    let site = serve("{}");
    drop(site.stream("a"));
    assert!(charged_as_computed(&site, 1.0)[1] > 0.0);
}

#[test]
fn a_cancelled_prompt_is_charged_as_far_as_it_was_read() {
    let site = serve("{}");
    let long = json!({"prompt": vec![5; 65_000], "stream": true, "return_progress": true});
    let mut stream = site.begin("a", &long);
    read_until(&mut stream, r#""processed":512"#);
    drop(stream);
    let [read, generated] = charged_as_computed(&site, 1.0);
    assert!(read < 65_000.0 && generated == 0.0, "{read} read and {generated} generated");
}

#[test]
fn a_batch_goes_beyond_its_quota_by_one_answer_at_most() {
    for stream in [false, true] {
        let site = serve("{tokensPerMinute: 600, maxTokens: 50}");
        let prompts: Vec<_> = (0..256).map(|token| [5 + token]).collect();
        let batch = json!({"prompt": prompts, "n": 4, "ignore_eos": true, "stream": stream});
        let started = Instant::now();
        let reply = site.call("a", "POST /completion", &batch);
        let allowed = 600.0 + 10.0 * started.elapsed().as_secs_f64();
        let spent: f64 = charged_as_computed(&site, 4.0).iter().sum();
        assert!((550.0..=allowed + 51.0).contains(&spent), "{spent} of {allowed}");

        if !stream {
            let last = &reply.json()[1023];
            assert_eq!((&last["tokens_predicted"], &last["truncated"]), (&json!(0), &json!(true)));
        }
    }
}

#[test]
fn what_a_context_shift_computes_again_is_charged() {
    let site =
        Files::roomy().serve_policy("tenants: [{name: a}]", &["-c", "256", "--context-shift"]);
    let body = json!({
        "prompt": (0..250).map(|index| 40 + index * 7 % 80).collect::<Vec<_>>(),
        "n_predict": 10, "n_keep": 50, "n_discard": 1, "ignore_eos": true,
    });
    site.call("a", "POST /completion", &body).json();
    // Each of the last four tokens follows a shift of all but the kept and the newest.
    assert_eq!(charged_as_computed(&site, 1.0), [250.0 + 4.0 * 204.0, 10.0]);
}
