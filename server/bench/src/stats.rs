//! The arithmetic. Every function wants at least one value.

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
}

pub fn median(values: &[f64]) -> f64 {
    let sorted = sorted(values);
    sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2])
}

/// The smallest value that this share of them do not exceed.
pub fn percentile(values: &[f64], share: f64) -> f64 {
    sorted(values)[((share * values.len() as f64).ceil() as usize).max(1) - 1]
}

pub fn range(values: &[f64]) -> (f64, f64) {
    let sorted = sorted(values);
    (sorted[0], sorted[sorted.len() - 1])
}

/// Bounds that hold the true median with 95% confidence or more, whatever the distribution.
/// Fewer than six values give none.
pub fn median_interval(values: &[f64]) -> Option<(f64, f64)> {
    let (sorted, count) = (sorted(values), values.len());
    // How many values lie below the median is binomial. Logarithms keep a long run from underflow.
    let (mut log_chance, mut tail, mut outside) = (count as f64 * 0.5f64.ln(), 0.0, None);
    for below in 0..count {
        tail += log_chance.exp();
        if tail > 0.025 {
            break;
        }
        outside = Some(below);
        log_chance += ((count - below) as f64 / (below + 1) as f64).ln();
    }
    outside.map(|outside| (sorted[outside], sorted[count - 1 - outside]))
}

pub fn median_in_words(values: &[f64]) -> String {
    let interval = median_interval(values)
        .map_or("too few rounds for an interval".into(), |(low, high)| {
            format!("95% interval {low:.3} to {high:.3}")
        });
    format!("{:.3} ({interval})", median(values))
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Of the mean, for two values or more.
pub fn standard_error(values: &[f64]) -> f64 {
    let (mean, count) = (mean(values), values.len() as f64);
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (squares / (count - 1.0) / count).sqrt()
}

/// KL(p ‖ q) in nats, from pairs of log-probabilities. Each side is first normalized over the
/// pairs given, so a server's rounding of its softmax total plays no part.
pub fn divergence(pairs: &[(f64, f64)]) -> f64 {
    let p_total: f64 = pairs.iter().map(|(p, _)| p.exp()).sum();
    let q_total: f64 = pairs.iter().map(|(_, q)| q.exp()).sum();
    pairs.iter().map(|(p, q)| p.exp() / p_total * (p - q)).sum::<f64>() + (q_total / p_total).ln()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counting(count: u32) -> Vec<f64> {
        (1..=count).rev().map(f64::from).collect()
    }

    #[test]
    fn the_median_is_the_middle_value_or_the_mean_of_two() {
        assert_eq!(median(&[9.0, 1.0, 2.0]), 2.0);
        assert_eq!(median(&[9.0, 1.0, 2.0, 4.0]), 3.0);
        assert_eq!(range(&[9.0, 1.0, 2.0]), (1.0, 9.0));
    }

    #[test]
    fn a_percentile_is_the_nearest_rank() {
        assert_eq!(percentile(&counting(200), 0.99), 198.0);
        assert_eq!(percentile(&counting(8), 0.99), 8.0);
    }

    #[test]
    fn the_interval_of_a_median_has_the_ranks_of_the_sign_test() {
        assert_eq!(median_interval(&counting(5)), None);
        assert_eq!(median_interval(&counting(6)), Some((1.0, 6.0)));
        assert_eq!(median_interval(&counting(20)), Some((6.0, 15.0)));
        assert_eq!(median_interval(&counting(100)), Some((40.0, 61.0)));
        assert_eq!(median_interval(&counting(2000)), Some((956.0, 1045.0)));
    }

    #[test]
    fn the_standard_error_uses_the_sample_variance() {
        assert_eq!(standard_error(&[1.0, 3.0]), 1.0);
    }

    #[test]
    fn divergence_is_directed_and_ignores_a_common_offset() {
        let pairs = [(0.5f64.ln(), 0.9f64.ln()), (0.5f64.ln(), 0.1f64.ln())];
        assert!((divergence(&pairs) - 0.510_826).abs() < 1e-6);
        assert!((divergence(&pairs.map(|(p, q)| (q, p))) - 0.368_064).abs() < 1e-6);
        assert!((divergence(&pairs.map(|(p, q)| (p - 1.0, q - 3.0))) - 0.510_826).abs() < 1e-6);
    }
}
