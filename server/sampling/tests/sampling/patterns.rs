//! JavaScript's patterns, in a schema and alone.

use penstock_policy::Gbnf;
use serde_json::json;

use crate::grammars::{WORDS, admits};
use crate::{assert_refused, sampler};

/// Each pattern, with texts that it is found in and texts that it is not.
const CASES: &[(&str, &[&str], &[&str])] = &[
    (r"^\w+\b$", &["a_1"], &["", "a b"]),
    (r"\bcat\b", &["cat", "a cat."], &["cats", "bobcat"]),
    (r"a\B", &["ab"], &["a", "a b"]),
    (r"^(?=.*\d)(?=.*[A-Z]).{3,}$", &["a1B"], &["abc1", "A1"]),
    (r"^(?!\.)(?!.*\.\.)[a-z.]+$", &["a.b"], &[".a", "a..b"]),
    (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", &["-1.5", ".5"], &["", "-", "+."]),
    (r"^((?!-)[a-z-]{1,9}(?<!-)\.)+[a-z]+$", &["a-b.c.d"], &["-a.b", "a.b-.c"]),
    (r"(?<=\$)\d", &["a $1"], &["1", "a1"]),
    (r"^(?:(?!ab).)*$", &["", "ba"], &["cabc"]),
    (r"^(\d+(,|$))+$", &["1", "1,2,3", "1,"], &["", ",1"]),
    (r"^a|b$", &["ax", "xb"], &["xa", "bx"]),
    (r"^\p{Lu}\p{Script=Greek}\P{L}$", &["Éα1"], &["éα1", "Éa1"]),
    (r#"^[^"\\]+$"#, &["a\n/"], &["a\"", "\\"]),
    (r"^[\w-.[]+[^]\/\cJ\0$", &["a-.[\n/\n\0"], &["a"]),
    (r"^(?<name>a{,2}){x}\u{e9}\uD83D\uDE00$", &["aa{x}é😀"], &["aaa{x}é😀"]),
    (r"(?i)^[^a]b+?[[:digit:]]$", &["xBb1"], &["Ab1"]),
];

#[test]
fn a_schemas_pattern_is_searched_for_with_its_assertions() {
    for (pattern, good, bad) in CASES {
        let fields = json!({"json_schema": {"pattern": pattern}});
        for text in good.iter().chain(*bad) {
            let admitted = admits(&fields, &json!(text).to_string());
            assert_eq!(admitted, good.contains(text), "{pattern} on {text:?}");
        }
    }
}

#[test]
fn a_regex_must_match_the_whole_answer() {
    let fields = json!({"grammar": Gbnf::regex(r#"^\d+"(?!0)\w$|no"#).0});
    assert!(admits(&fields, "12\"a") && admits(&fields, "no"));
    assert!(!admits(&fields, "12\"0") && !admits(&fields, "not") && !admits(&fields, "1\""));
}

#[test]
fn a_pattern_that_cannot_be_enforced_is_refused_with_the_cause() {
    for (pattern, cause) in [
        (r"(a+)\1", "a back-reference"),
        ("(?<!ab)c", "more than one character"),
        ("(a(?=bc)|bc)*", "repeated group"),
        (&"(?!ab)[ab]?".repeat(6000), "over 64 look-aheads"),
        ("((((?!ab)[ab]?){8}){8}){8}", "over 64 look-aheads"),
        ("(a", "a ( has no )"),
        ("[z-a]", "backwards"),
        (r"\p{Nothing}", "unknown class"),
        (&"(".repeat(10_000), "nested parentheses"),
    ] {
        assert_refused(sampler(&json!({"json_schema": {"pattern": pattern}}), &WORDS), cause);
        assert_refused(sampler(&json!({"grammar": Gbnf::regex(pattern).0}), &WORDS), cause);
    }
}

#[test]
fn a_password_may_have_many_look_aheads_and_a_greatest_length() {
    let classes = r"^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[^\w])";
    for (rest, most) in [
        (".{8,64}$", Some(64)),
        (".{8,}$", Some(1024)),
        (r"(?!.*\s)[A-Za-z\d@$!%*?&]{8,20}$", None),
        (r"(?=.*\d.*\d)(?!.*password).{8,12}$", None),
        (r"(?!.*password).{8,}$", None),
    ] {
        let pattern = format!("{classes}{rest}");
        let schema = json!({"type": "string", "pattern": pattern, "maxLength": most});
        let forms = [json!({"json_schema": schema}), json!({"grammar": Gbnf::regex(&pattern).0})];
        for text in ["aaaa11B!", "aa11B!", "aaaa11BB"] {
            let is_good = text == "aaaa11B!";
            assert_eq!(admits(&forms[0], &json!(text).to_string()), is_good, "{schema} on {text}");
            assert_eq!(admits(&forms[1], text), is_good, "{pattern} on {text}");
        }
    }
    let fields = json!({"json_schema": {"pattern": format!("{classes}.{{8,64}}$")}});
    let padded = |count: usize| json!("é".repeat(count) + "aB1").to_string();
    assert!(admits(&fields, &padded(61)) && !admits(&fields, &padded(62)));
}
