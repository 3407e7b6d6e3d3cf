//! What steps take on this machine, learnt from the recent ones. Work is counted in
//! [rows](crate::scheduler::RowCost).

use std::time::Duration;

/// What a step's weight is multiplied by at each later step.
const DECAY: f64 = 0.99;
/// Before any step has been timed, this many operations a second are expected.
const FIRST_SPEED: f64 = 5e9;
/// Steps must differ by about this many rows before a line through their times means anything.
const LEAST_SPREAD: f64 = 4.0;
const LEAST_OVERHEAD: f64 = 2.0;

pub struct StepTimes {
    /// The worst of the recent steps.
    seconds_per_row: Option<f64>,
    first_seconds_per_row: f64,
    /// Decayed sums of 1, rows, seconds, rows squared, and rows times seconds.
    sums: [f64; 5],
    overhead: f64,
    most_overhead: f64,
}

impl StepTimes {
    /// `rows_beside_streams` is the back end's: the size of a step whose overhead hardly counts.
    pub fn new(parameters: u64, rows_beside_streams: usize) -> Self {
        let rows = rows_beside_streams as f64;
        Self {
            seconds_per_row: None,
            first_seconds_per_row: 2.0 * parameters as f64 / FIRST_SPEED,
            sums: [0.0; 5],
            overhead: (rows / 24.0).max(LEAST_OVERHEAD),
            most_overhead: (rows / 2.0).max(LEAST_OVERHEAD),
        }
    }

    /// What any step takes beside its rows, in rows. Most of it is reading the weights.
    pub fn overhead(&self) -> f64 {
        self.overhead
    }

    /// The seconds that a step of `rows` should take at most.
    pub fn expected(&self, rows: f64) -> f64 {
        (self.overhead + rows) * self.seconds_per_row.unwrap_or(self.first_seconds_per_row)
    }

    /// What a row usually takes.
    pub fn row_seconds(&self) -> f64 {
        let [steps, rows, seconds, ..] = self.sums;
        let mean = seconds / (steps * self.overhead + rows);
        if mean > 0.0 { mean } else { self.first_seconds_per_row }
    }

    pub fn observe(&mut self, rows: f64, time: Duration) {
        let seconds = time.as_secs_f64();
        let earlier = self.seconds_per_row.unwrap_or(0.0) * DECAY;
        self.seconds_per_row = Some(earlier.max(seconds / (self.overhead + rows)));

        let terms = [1.0, rows, seconds, rows * rows, rows * seconds];
        self.sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum = *sum * DECAY + term);
        let [_, rows, seconds, squares, products] = self.sums.map(|sum| sum / self.sums[0]);
        let (variance, covariance) = (squares - rows * rows, products - rows * seconds);
        if variance > LEAST_SPREAD * LEAST_SPREAD && covariance > 0.0 {
            let overhead = seconds * variance / covariance - rows;
            self.overhead = overhead.clamp(LEAST_OVERHEAD, self.most_overhead);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overhead_is_learnt_from_steps_of_different_sizes_and_kept_while_they_are_alike() {
        let mut times = StepTimes::new(1, 96);
        for rows in [1, 90, 3, 40].into_iter().chain([2; 2000]) {
            times.observe(rows.into(), Duration::from_millis(20) + Duration::from_millis(2) * rows);
        }
        assert!((times.overhead() - 10.0).abs() < 0.01, "{}", times.overhead());
    }

    #[test]
    fn a_large_step_is_expected_to_take_as_much_longer_as_it_is_larger() {
        let mut times = StepTimes::new(70_000_000_000, 96);
        assert!(times.expected(512.0) > 3600.0);
        times.observe(1.0, Duration::from_secs(5));
        assert_eq!(times.expected(512.0), 516.0);
    }
}
