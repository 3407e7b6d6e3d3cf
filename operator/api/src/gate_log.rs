//! The log of a gate's Job: the revision's record on one line, if it made one, and the report.

const RECORD_START: &str = r#"{"version":"#;

pub fn record(log: &str) -> Option<&str> {
    log.lines().find(|line| line.starts_with(RECORD_START))
}

pub fn report(log: &str) -> String {
    log.split_inclusive('\n').filter(|line| !line.starts_with(RECORD_START)).collect()
}
