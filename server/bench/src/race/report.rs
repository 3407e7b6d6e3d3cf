//! A race's results, as text.

use std::time::Duration;

use super::bounds::Bound;
use super::workload::Arm;
use crate::stats;

pub struct Row {
    pub arm: Arm,
    /// Tokens a second, by round.
    pub rates: Vec<f64>,
    pub gaps: Vec<f64>,
    /// Seconds from start to first token, for each start.
    pub starts: Vec<f64>,
    pub peak_mebibytes: Option<u64>,
    /// The CPU time that the server used in an idle second.
    pub idle: Option<Duration>,
}

impl Row {
    pub fn label(&self) -> String {
        format!("{} {}", self.arm.name, self.arm.variant).trim_end().into()
    }

    pub fn median(&self) -> f64 {
        stats::median(&self.rates)
    }

    /// This row's rate over the other's, by round.
    pub fn ratios(&self, other: &Self) -> Vec<f64> {
        self.rates.iter().zip(&other.rates).map(|(ours, theirs)| ours / theirs).collect()
    }
}

/// The fastest variant of each name after the first row's.
pub fn rivals(rows: &[Row]) -> impl Iterator<Item = &Row> {
    let names = rows[1..].chunk_by(|a, b| a.arm.name == b.arm.name);
    names.filter_map(|variants| variants.iter().max_by(|a, b| a.median().total_cmp(&b.median())))
}

pub fn print(rows: &[Row], bounds: &[Bound]) {
    println!(
        "  {:20} {:>9}  {:>19}  {:>8}  {:>20}  {:>11}",
        "", "tokens/s", "slowest to fastest", "peak MiB", "start to first token", "idle CPU"
    );
    for row in rows {
        let (slowest, fastest) = stats::range(&row.rates);
        println!(
            "  {:20} {:9.1}  {:>19}  {:>8}  {:17.0} ms  {:>11}",
            row.label(),
            row.median(),
            format!("{slowest:.1} to {fastest:.1}"),
            row.peak_mebibytes.map_or("unknown".into(), |peak| peak.to_string()),
            1e3 * stats::median(&row.starts),
            row.idle.map_or("unknown".into(), |idle| format!("{:.2}%", 100.0 * idle.as_secs_f64())),
        );
    }
    let ours = &rows[0];
    for rival in rivals(rows) {
        let ratio = stats::median_in_words(&ours.ratios(rival));
        println!("  {} / {}: {ratio}", ours.label(), rival.label());
    }
    for row in rows.iter().filter(|row| !row.gaps.is_empty()) {
        let [median, tail] = [0.5, 0.99].map(|share| 1e3 * stats::percentile(&row.gaps, share));
        let label = row.label();
        println!("  {label}: gap between tokens {median:.0} ms, 99th percentile {tail:.0} ms");
    }
    if let Some(Bound { unit, .. }) = bounds.first() {
        let limit = stats::median(&bounds.iter().map(|it| it.limit).collect::<Vec<_>>());
        let share = |row: &Row| {
            let shares = row.rates.iter().zip(bounds).map(|(rate, it)| rate / it.tokens_per_second);
            format!("{} {:.0}%", row.label(), 100.0 * stats::median(&shares.collect::<Vec<_>>()))
        };
        let shares: Vec<_> = [ours].into_iter().chain(rivals(rows)).map(share).collect();
        println!("  Share of the machine's {limit:.0} {unit}: {}", shares.join(", "));
    }
}
