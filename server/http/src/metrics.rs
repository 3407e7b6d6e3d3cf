//! The Prometheus page: llama-server's series, KV use, and OpenTelemetry's latency histograms.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use penstock_engine::{Stats, Timings};
use prometheus::core::Collector;
use prometheus::proto::MetricFamily;
use prometheus::{Counter, Gauge, Histogram, HistogramOpts, TextEncoder, exponential_buckets};

use crate::unknown_fields::UnknownFields;

type Series = (&'static str, &'static str, fn(&Stats) -> f64);

#[rustfmt::skip]
const COUNTERS: &[Series] = &[
    ("llamacpp:prompt_tokens_total", "Prompt tokens computed.",
        |s| s.prompt_tokens as f64),
    ("llamacpp:prompt_tokens_cached_total", "Prompt tokens found cached.",
        |s| s.cached_tokens as f64),
    ("llamacpp:prompt_seconds_total", "Time that requests spent on prompts.",
        |s| s.prompt_time.as_secs_f64()),
    ("llamacpp:tokens_predicted_total", "Tokens generated.",
        |s| s.generated_tokens as f64),
    ("llamacpp:tokens_predicted_seconds_total", "Time that requests spent generating.",
        |s| s.generation_time.as_secs_f64()),
    ("llamacpp:n_decode_total", "Steps run.",
        |s| s.steps as f64),
    ("llamacpp:n_tokens_max", "Tokens in the longest sequence so far.",
        |s| s.longest_sequence as f64),
    ("llamacpp:spec_decode_num_draft_tokens_total", "Tokens drafted.",
        |s| s.drafted_tokens as f64),
    ("llamacpp:spec_decode_num_accepted_tokens_total", "Drafted tokens kept.",
        |s| s.accepted_draft_tokens as f64),
    ("llamacpp:spec_decode_num_drafts_total", "Drafts checked.",
        |s| s.drafts as f64),
    ("penstock_preemptions_total", "Times that a request gave up its KV blocks.",
        |s| s.preemptions as f64),
    ("penstock_steps_ahead_total", "Steps submitted before the last was read.",
        |s| s.steps_ahead as f64),
    ("penstock_draw_mismatches_total", "Tokens that the device drew otherwise than the host.",
        |s| s.draw_mismatches as f64),
    ("penstock_pictures_encoded_total", "Pictures that the tower encoded.",
        |s| s.pictures_encoded as f64),
    ("penstock_pictures_cached_total", "Pictures found in a cache.",
        |s| s.pictures_cached as f64),
    ("penstock_picture_encoding_seconds_total", "Time that the tower ran.",
        |s| s.encoding_time.as_secs_f64()),
];

#[rustfmt::skip]
const GAUGES: &[Series] = &[
    ("llamacpp:requests_processing", "Sequences running.",
        |s| s.running as f64),
    ("llamacpp:requests_deferred", "Sequences waiting.",
        |s| s.waiting as f64),
    ("llamacpp:n_busy_slots_per_decode", "Mean sequences in a step.",
        |s| ratio(s.sequence_steps as f64, s.steps as f64)),
    ("penstock_kv_cache_usage_ratio", "Share of KV blocks that running requests hold.",
        |s| ratio(s.kv_blocks_held as f64, s.kv_blocks as f64)),
    ("penstock_window_blocks_held", "Blocks of windowed layers that running requests hold.",
        |s| s.cache.window_blocks_held as f64),
    ("penstock_window_blocks_used", "Blocks of windowed layers that have taken memory.",
        |s| s.cache.window_blocks_used as f64),
    ("penstock_recurrent_states_held", "Recurrent states that running requests hold.",
        |s| s.cache.states_held as f64),
    ("penstock_recurrent_states_used", "Places for recurrent states that have taken memory.",
        |s| s.cache.states_used as f64),
    ("penstock_checkpoints", "Recurrent states that are kept for later requests.",
        |s| s.cache.checkpoints as f64),
];

const OF_TENANT: [&str; 3] = [
    "llamacpp:tokens_predicted_total",
    "llamacpp:requests_processing",
    "llamacpp:requests_deferred",
];

/// What an endpoint picker chooses a pod by.
const OF_LOAD: [&str; 3] =
    ["llamacpp:requests_processing", "llamacpp:requests_deferred", "penstock_kv_cache_usage_ratio"];

pub const VALID: &str = "the names and buckets of our series are valid";
pub const FIRST_TOKEN_BUCKET: f64 = 0.005;

pub struct Metrics {
    pub unknown_fields: UnknownFields,
    pub pictures_checked: Counter,
    duration: Histogram,
    first_token: Histogram,
    per_token: Histogram,
    /// llama-server's two throughput gauges cover the time since the previous scrape.
    previous_scrape: Mutex<Stats>,
}

impl Metrics {
    pub fn new() -> Self {
        let histogram = |name: &str, help: &str, smallest| {
            Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets(smallest)))
                .expect(VALID)
        };
        Self {
            unknown_fields: UnknownFields::new().expect(VALID),
            pictures_checked: Counter::new(
                "penstock_pictures_checked_total",
                "Pictures that were decoded to check their files.",
            )
            .expect(VALID),
            duration: histogram(
                "gen_ai_server_request_duration_seconds",
                "From a request's arrival to the end of an answer.",
                0.01,
            ),
            first_token: histogram(
                "gen_ai_server_time_to_first_token_seconds",
                "From a request's arrival to an answer's first token.",
                FIRST_TOKEN_BUCKET,
            ),
            per_token: histogram(
                "gen_ai_server_time_per_output_token_seconds",
                "An answer's mean time for each token after the first.",
                0.000_25,
            ),
            previous_scrape: Mutex::default(),
        }
    }

    pub fn observe_first_token(&self, wait: Duration) {
        self.first_token.observe(wait.as_secs_f64());
    }

    pub fn observe_answer(&self, duration: Duration, timings: &Timings) {
        self.duration.observe(duration.as_secs_f64());
        if timings.generated_tokens > 1 {
            let steps = timings.generated_tokens - 1;
            self.per_token.observe(timings.generation_time.as_secs_f64() / steps as f64);
        }
    }

    pub fn page(&self, now: &Stats) -> String {
        let mut previous = self.previous_scrape.lock().unwrap_or_else(PoisonError::into_inner);
        let then = std::mem::replace(&mut *previous, now.clone());
        let rate = |phase: fn(&Stats) -> (u64, Duration)| {
            let ((tokens, time), (earlier_tokens, earlier_time)) = (phase(now), phase(&then));
            let tokens = tokens.saturating_sub(earlier_tokens);
            ratio(tokens as f64, time.saturating_sub(earlier_time).as_secs_f64())
        };
        let counters = COUNTERS.iter().map(|(name, help, read)| counter(name, help, read(now)));
        let gauges = GAUGES.iter().map(|(name, help, read)| gauge(name, help, read(now)));
        let rates = [
            gauge(
                "llamacpp:prompt_tokens_seconds",
                "Prompt tokens a second since the previous scrape.",
                rate(|stats| (stats.prompt_tokens, stats.prompt_time)),
            ),
            gauge(
                "llamacpp:predicted_tokens_seconds",
                "Generated tokens a second since the previous scrape.",
                rate(|stats| (stats.generated_tokens, stats.generation_time)),
            ),
        ];
        let histograms =
            [&self.duration, &self.first_token, &self.per_token].map(Collector::collect);
        let families: Vec<_> = counters
            .chain(accepted_by_position(now))
            .chain([self.unknown_fields.collect(), self.pictures_checked.collect()])
            .chain(gauges)
            .chain(rates)
            .chain(histograms)
            .flatten()
            .collect();
        encode(&families)
    }
}

/// The series that are counted for each tenant too, from one tenant's own figures.
pub fn page_of_tenant(own: &Stats) -> String {
    page_of(&OF_TENANT, own)
}

pub fn page_of_load(stats: &Stats) -> String {
    page_of(&OF_LOAD, stats)
}

fn page_of(names: &[&str], own: &Stats) -> String {
    let is_kept = |(name, ..): &&Series| names.contains(name);
    let counters =
        COUNTERS.iter().filter(is_kept).map(|(name, help, read)| counter(name, help, read(own)));
    let gauges =
        GAUGES.iter().filter(is_kept).map(|(name, help, read)| gauge(name, help, read(own)));
    encode(&counters.chain(gauges).flatten().collect::<Vec<_>>())
}

pub fn reserved_memory(bytes: usize) -> Vec<MetricFamily> {
    gauge("penstock_request_memory_bytes", "Memory that requests have reserved.", bytes as f64)
}

pub fn buckets(smallest: f64) -> Vec<f64> {
    exponential_buckets(smallest, 2.0, 16).expect(VALID)
}

pub fn encode(families: &[MetricFamily]) -> String {
    TextEncoder::new().encode_to_string(families).expect(VALID)
}

/// Absent until something has been drafted, as in llama-server.
fn accepted_by_position(stats: &Stats) -> Option<Vec<MetricFamily>> {
    const NAME: &str = "llamacpp:spec_decode_num_accepted_tokens_per_pos_total";
    let options =
        prometheus::Opts::new(NAME, "Drafted tokens kept, by their position in the draft.");
    let series = prometheus::IntCounterVec::new(options, &["position"]).expect(VALID);
    for (position, &count) in stats.accepted_by_position.iter().enumerate() {
        series.with_label_values(&[position.to_string()]).inc_by(count);
    }
    (!stats.accepted_by_position.is_empty()).then(|| series.collect())
}

fn counter(name: &str, help: &str, value: f64) -> Vec<MetricFamily> {
    let counter = Counter::new(name, help).expect(VALID);
    counter.inc_by(value);
    counter.collect()
}

fn gauge(name: &str, help: &str, value: f64) -> Vec<MetricFamily> {
    let gauge = Gauge::new(name, help).expect(VALID);
    gauge.set(value);
    gauge.collect()
}

pub fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
