//! The formats that are enforced. Any other is an annotation.

const HEX: &str = "[0-9a-fA-F]";
const YEAR: &str = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])";
const DAY: &str = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])\
    |(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)";
/// The multiples of 4 from 04 to 96.
const FOURTH: &str = "(?:0[48]|[2468][048]|[13579][26])";
const MINUTE: &str = "(?:[01][0-9]|2[0-3]):[0-5][0-9]";
const LABEL: &str = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?";
const OCTET: &str = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])";
const ATOM: &str = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+";

/// In the syntax of Rust's regex crate. None matches a character that JSON escapes.
pub(super) fn syntax(format: &str) -> Option<String> {
    let date = || format!("(?:{YEAR}-{DAY}|(?:[0-9]{{2}}{FOURTH}|{FOURTH}00)-02-29)");
    let time = || format!(r"{MINUTE}:[0-5][0-9](?:\.[0-9]{{1,9}})?(?:Z|[+-]{MINUTE})");
    let uuid = |version: &str, variant: &str| {
        format!("{HEX}{{8}}-{HEX}{{4}}-{version}{HEX}{{3}}-{variant}{HEX}{{3}}-{HEX}{{12}}")
    };
    Some(match format {
        "date" => date(),
        "time" => time(),
        "date-time" => format!("{}T{}", date(), time()),
        "duration" => duration(),
        "hostname" => format!(r"{LABEL}(?:\.{LABEL})*"),
        "email" => format!(r"{ATOM}(?:\.{ATOM})*@{LABEL}(?:\.{LABEL})+"),
        "ipv4" => format!(r"{OCTET}(?:\.{OCTET}){{3}}"),
        "ipv6" => ipv6(),
        "uri" => uri(),
        "uuid" => uuid(HEX, HEX),
        _ => match format.strip_prefix("uuid")? {
            version @ ("1" | "2" | "3" | "4" | "5" | "6" | "7" | "8") => uuid(version, "[89abAB]"),
            _ => return None,
        },
    })
}

fn duration() -> String {
    let units = |[large, middle, small]: [char; 3]| {
        let rest = format!("[0-9]+{middle}(?:[0-9]+{small})?");
        format!("(?:[0-9]+{large}(?:{rest})?|{rest}|[0-9]+{small})")
    };
    let (days, time) = (units(['Y', 'M', 'D']), units(['H', 'M', 'S']));
    format!("P(?:{days}(?:T{time})?|T{time}|[0-9]+W)")
}

/// Eight groups, or up to seven around a `::`.
fn ipv6() -> String {
    let groups = |least: usize, most: usize| match most {
        0 => String::new(),
        _ => format!("(?:{HEX}{{1,4}}(?::{HEX}{{1,4}}){{{},{}}})", least - 1, most - 1),
    };
    let short = (0..8).map(|left| format!("{}::(?:{})?", groups(left, left), groups(1, 7 - left)));
    format!("(?:{}|{})", groups(8, 8), short.collect::<Vec<_>>().join("|"))
}

fn uri() -> String {
    let any_of = |more: &str| format!("(?:[a-zA-Z0-9._~!$&'()*+,;={more}-]|%{HEX}{{2}})");
    let host =
        format!(r"(?:{}+@)?(?:{}+|\[{}\])(?::[0-9]{{1,5}})?", any_of(":"), any_of(""), ipv6());
    let (segment, query) = (any_of(":@"), any_of(":@/?"));
    let path = format!("(?://{host}|///{segment}*|/?{segment}+)(?:/{segment}*)*");
    format!(r"[a-zA-Z][a-zA-Z0-9+.-]*:{path}(?:\?{query}*)?(?:#{query}*)?")
}
