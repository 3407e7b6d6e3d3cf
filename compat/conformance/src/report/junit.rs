//! The report as the XML that CI systems show.

use super::{Finding, Report, Status};
use crate::outcome::Failure;

const SUITE: &str = "penstock conform";

impl Report {
    /// What blocks is a failure, an obstacle is an error, and the other unproved checks are skipped.
    pub fn to_junit(&self) -> String {
        let mut cases: Vec<_> =
            self.findings.iter().map(|finding| (finding.name(), self.ending(finding))).collect();
        cases.extend(
            self.obstacle
                .iter()
                .chain(&self.crash)
                .map(|cause| ("environment", Ending::Error(cause))),
        );

        let count = |tag| cases.iter().filter(|(_, ending)| ending.tag() == tag).count();
        let [failures, errors, skipped] = ["failure", "error", "skipped"].map(count);
        let attributes = format!(
            r#"name="{SUITE}" tests="{}" failures="{failures}" errors="{errors}""#,
            cases.len()
        );
        let mut lines = vec![
            r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
            format!("<testsuites {attributes}>"),
            format!(r#"  <testsuite {attributes} skipped="{skipped}">"#),
        ];
        lines.extend(cases.iter().map(|(name, ending)| {
            let (name, element) = (escape(name), ending.element());
            format!(r#"    <testcase classname="{SUITE}" name="{name}">{element}</testcase>"#)
        }));
        lines.join("\n") + "\n  </testsuite>\n</testsuites>\n"
    }

    fn ending<'a>(&self, finding: &'a Finding) -> Ending<'a> {
        match finding.status {
            _ if self.blocks(finding) => Ending::Failure(finding),
            Status::Unproved => Ending::Skipped(finding),
            _ => Ending::Passed(finding),
        }
    }
}

enum Ending<'a> {
    Passed(&'a Finding),
    Skipped(&'a Finding),
    Failure(&'a Finding),
    Error(&'a str),
}

impl Ending<'_> {
    fn tag(&self) -> &'static str {
        match self {
            Self::Passed(_) => "system-out",
            Self::Skipped(_) => "skipped",
            Self::Failure(_) => "failure",
            Self::Error(_) => "error",
        }
    }

    fn element(&self) -> String {
        let tag = self.tag();
        let said = |finding: &Finding| escape(&format!("{}: {}", finding.status, finding.detail));
        match self {
            Self::Passed(finding) => format!("<{tag}>{}</{tag}>", said(finding)),
            Self::Error(cause) => format!(r#"<{tag} message="{}"/>"#, escape(cause)),
            Self::Skipped(finding) | Self::Failure(finding) => {
                let body =
                    finding.failure.as_ref().map(|Failure { expected, came, curl, .. }| {
                        escape(&format!("expected {expected}\ncame {came}\nrepeat {curl}"))
                    });
                let body = body.unwrap_or_default();
                format!(r#"<{tag} message="{}">{body}</{tag}>"#, said(finding))
            }
        }
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\n' => escaped.push(character),
            // XML has no way to write these.
            '\0'..'\x20' | '\u{fffe}' | '\u{ffff}' => escaped.extend(character.escape_default()),
            _ => escaped.push(character),
        }
    }
    escaped
}
