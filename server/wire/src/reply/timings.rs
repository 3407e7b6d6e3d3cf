use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Timings {
    /// Prompt tokens that came from the cache.
    pub cache_n: usize,
    /// Prompt tokens that were computed.
    pub prompt_n: usize,
    pub prompt_ms: f64,
    pub prompt_per_token_ms: f64,
    pub prompt_per_second: f64,
    pub predicted_n: usize,
    pub predicted_ms: f64,
    pub predicted_per_token_ms: f64,
    pub predicted_per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft_n: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft_n_accepted: Option<usize>,
}

impl Timings {
    /// Works the rates out from the tokens and the time of each phase.
    pub fn new(cache_n: usize, prompt: (usize, Duration), predicted: (usize, Duration)) -> Self {
        let (prompt_n, prompt_ms) = (prompt.0, prompt.1.as_secs_f64() * 1e3);
        let (predicted_n, predicted_ms) = (predicted.0, predicted.1.as_secs_f64() * 1e3);
        // The prompt's own pass yields the first token.
        let steps = predicted_n.saturating_sub(1);
        Self {
            cache_n,
            prompt_n,
            prompt_ms,
            prompt_per_token_ms: ratio(prompt_ms, prompt_n as f64),
            prompt_per_second: ratio(prompt_n as f64 * 1e3, prompt_ms),
            predicted_n,
            predicted_ms,
            predicted_per_token_ms: ratio(predicted_ms, steps as f64),
            predicted_per_second: ratio(steps as f64 * 1e3, predicted_ms),
            draft_n: None,
            draft_n_accepted: None,
        }
    }
}

fn ratio(numerator: f64, denominator: f64) -> f64 {
    if denominator > 0.0 { numerator / denominator } else { 0.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generation_rates_leave_out_the_first_token() {
        let timings = Timings::new(0, (10, Duration::from_secs(2)), (5, Duration::from_secs(1)));
        assert_eq!((timings.prompt_per_second, timings.prompt_per_token_ms), (5.0, 200.0));
        assert_eq!((timings.predicted_per_second, timings.predicted_per_token_ms), (4.0, 250.0));
    }

    #[test]
    fn an_undefined_rate_is_zero() {
        let timings = Timings::new(0, (0, Duration::ZERO), (1, Duration::from_secs(1)));
        assert_eq!((timings.prompt_per_second, timings.predicted_per_token_ms), (0.0, 0.0));
    }
}
