//! Numbers of a schema that a double cannot hold.

use penstock_policy::numerals;
use serde_json::{Value, json};

use crate::grammars::{WORDS, admits};
use crate::{assert_refused, sampler};

/// As a field, and within a grammar.
fn both(schema: &str) -> [Value; 2] {
    let tree: Value = serde_json::from_str(&numerals::carried(schema)).unwrap();
    [json!({"json_schema": tree}), json!({"grammar": format!("root ::= %json {schema}")})]
}

#[test]
fn constants_and_bounds_hold_digit_for_digit() {
    let (nines, next) = ("99999999999999999999", "100000000000000000000");
    let cases: &[(&str, &[&str], &[&str])] = &[
        (r#"{"const": 99999999999999999999}"#, &[nines], &[next]),
        (r#"{"const": {"a": [-9223372036854775809]}}"#, &[r#"{"a":[-9223372036854775809]}"#], &[]),
        (r#"{"enum": [0.10000000000000000001, "a"]}"#, &["0.10000000000000000001"], &["0.1"]),
        (r#"{"enum": [9007199254740993.0, 12E+1, -0.0]}"#, &["9007199254740993", "120", "0"], &[]),
        (r#"{"const": 1.5e-24}"#, &["0.0000000000000000000000015"], &["0"]),
        (r#"{"type": "integer", "enum": [1e23]}"#, &["100000000000000000000000"], &[]),
        (r#"{"const": "99999999999999999999"}"#, &["\"99999999999999999999\""], &[nines]),
        (r#"{"type": "integer", "maximum": 99999999999999999999}"#, &[nines], &[next]),
        (r#"{"type": "integer", "exclusiveMinimum": 99999999999999999999}"#, &[next], &[nines]),
        (r#"{"type": "number", "minimum": 1.00000000000000000001}"#, &["1.1"], &["1"]),
        (r#"{"type": "number", "maximum": 1.7976931348623157e308}"#, &[next], &[]),
        (r#"{"type": "string", "maxLength": 1e30}"#, &["\"a\""], &[]),
        (
            r#"{"minItems": 2, "uniqueItems": true, "items": {"type": "integer",
                "minimum": 99999999999999999998, "maximum": 99999999999999999999}}"#,
            &["[99999999999999999998,99999999999999999999]"],
            &["[99999999999999999999,99999999999999999999]"],
        ),
    ];
    for (schema, good, bad) in cases {
        for fields in both(schema) {
            for text in good.iter().chain(*bad) {
                assert_eq!(admits(&fields, text), good.contains(text), "{fields} on {text}");
            }
        }
    }
}

#[test]
fn a_number_that_is_too_long_is_refused_by_name_or_loosened() {
    for (keyword, cause) in [
        (r#""const": 1e999999999999"#, "the number 1e999999999999"),
        (r#""maximum": 1e400"#, r#""maximum" with the value 1e400"#),
        (r#""multipleOf": 0.10000000000000000001"#, "value 0.10000000000000000001"),
    ] {
        for fields in both(&format!(r#"{{"type": "integer", {keyword}}}"#)) {
            assert_refused(sampler(&fields, &WORDS), cause);
        }
        let lenient = r#""type": "integer", "x-guidance": {"lenient": true}"#;
        assert!(admits(&both(&format!("{{{lenient}, {keyword}}}"))[0], "7"));
    }
}
