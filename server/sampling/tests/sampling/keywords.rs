//! Each keyword of JSON Schema, alone and overlapping with others.

use serde_json::{Value, json};

use crate::grammars::WORDS;
use crate::schemas::assert_admitted;
use crate::{assert_refused, sampler};

#[test]
fn a_known_format_is_enforced_and_any_other_is_an_annotation() {
    let string = |format: &str| json!({"type": "string", "format": format});
    assert_admitted(&[
        (string("currency"), &[r#""7 €""#], &["7"]),
        (string("file-path"), &[r#""/a b""#], &["null"]),
        (json!({"type": "integer", "format": "int64"}), &["7"], &["7.5"]),
        (
            string("date"),
            &[r#""2024-02-29""#, r#""2000-02-29""#],
            &[r#""2023-02-29""#, r#""1900-02-29""#, r#""0000-01-01""#],
        ),
        (string("date-time"), &[r#""2024-12-31T23:59:59.5+01:00""#], &[r#""2024-12-31""#]),
        (string("duration"), &[r#""P1DT2H""#, r#""PT5S""#], &[r#""P""#]),
        (string("email"), &[r#""a.b@c.de""#], &[r#""a@b""#]),
        (string("ipv6"), &[r#""::1""#, r#""a:b::""#], &[r#""1:2""#]),
        (string("uri"), &[r#""https://a.b/c?d#e""#, r#""file:///a""#], &[r#""a b""#]),
    ]);
}

#[test]
fn an_impossible_alternative_leaves_the_others() {
    let impossible = [
        json!(false),
        json!({"not": {}}),
        json!({"enum": []}),
        json!({"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2}),
        json!({"type": "string", "pattern": "^a$", "minLength": 2}),
        json!({"type": "array", "minItems": 2, "maxItems": 1}),
        json!({"type": "array", "items": {"type": "boolean"}, "minItems": 3, "uniqueItems": true}),
        json!({"type": "object", "required": ["a"], "additionalProperties": false}),
        json!({"$ref": "#/$defs/endless"}),
        json!({"$ref": "#/$defs/circle"}),
    ];
    let definitions = json!({
        "endless": {"type": "object", "properties": {"a": {"$ref": "#/$defs/endless"}}, "required": ["a"]},
        "circle": {"$ref": "#/$defs/circle"},
    });
    for part in impossible {
        let with = |mut schema: Value| {
            schema["$defs"] = definitions.clone();
            schema
        };
        assert_admitted(&[
            (with(json!({"anyOf": [part, {"type": "null"}]})), &["null"], &["1", "[]", "{}"]),
            (with(json!({"oneOf": [{"type": "null"}, part]})), &["null"], &["\"a\""]),
            (with(json!({"properties": {"a": part, "b": {}}})), &[r#"{"b":1}"#], &[r#"{"a":1}"#]),
            (with(json!({"items": part})), &["[]"], &["[1]"]),
        ]);
        let alone = json!({"json_schema": with(json!({"allOf": [part]}))});
        assert_refused(sampler(&alone, &WORDS), "no text can complete it");
    }
}

#[test]
fn a_tuple_is_cut_short_if_it_cannot_be_whole() {
    let tuple = json!({"type": "array", "prefixItems": [{"type": "null"}, false]});
    assert_admitted(&[(tuple, &["[null]"], &["[1]", "[null,1]"])]);
}

#[test]
fn overlapping_keywords_all_hold() {
    let patterns = json!({"^a": {"type": "integer"}, "b$": {"minimum": 5, "type": "number"}});
    assert_admitted(&[
        (
            json!({"type": "string", "enum": ["a", "bb", 1, null], "minLength": 2}),
            &[r#""bb""#],
            &[r#""a""#, "1", "null"],
        ),
        (json!({"enum": [1, 2.5, 7, "x"], "type": "number", "maximum": 3}), &["1", "2.5"], &["7"]),
        (
            json!({"format": "date", "pattern": "^2024", "maxLength": 10}),
            &[r#""2024-01-02""#],
            &[r#""2025-01-02""#, r#""2024""#],
        ),
        (
            json!({"allOf": [{"multipleOf": 4}, {"multipleOf": 6}], "type": "integer"}),
            &["12", "-24", "0"],
            &["6", "8"],
        ),
        (
            json!({"type": "object", "patternProperties": patterns, "additionalProperties": false}),
            &[r#"{"a":1,"b":5.5,"ab":6}"#],
            &[r#"{"ab":1}"#, r#"{"ab":5.5}"#, r#"{"c":1}"#],
        ),
        (
            json!({"properties": {"a": {}, "b": {}, "c": {}}, "minProperties": 2, "maxProperties": 2}),
            &[r#"{"a":1,"c":1}"#],
            &[r#"{"a":1}"#, r#"{"a":1,"a":1}"#, r#"{"a":1,"b":1,"c":1}"#],
        ),
        (
            json!({"properties": {"next": {"$ref": "#", "required": ["n"]}, "n": {"const": 1}}}),
            &[r#"{"next":{"n":1,"next":{"n":1}}}"#],
            &[r#"{"next":{}}"#],
        ),
        (
            json!({"type": "string", "enum": null, "maxLength": null, "pattern": null}),
            &[r#""a""#],
            &["1"],
        ),
    ]);
}

#[test]
fn one_of_means_exactly_one_wherever_that_can_be_met() {
    let pet =
        |kind: &str| json!({"properties": {"kind": {"const": kind}, "age": {"type": "integer"}}});
    let keys = json!({"a": {}, "b": {}});
    assert_admitted(&[
        (json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}), &["1.5"], &["1", "1.0"]),
        (
            json!({"type": "integer", "oneOf": [{"multipleOf": 3}, {"multipleOf": 5}]}),
            &["9", "10"],
            &["15", "7"],
        ),
        (
            json!({"oneOf": [{"const": "a"}, {"type": "string"}]}),
            &[r#""b""#],
            &[r#""a""#, r#""\u0061""#],
        ),
        (
            json!({"properties": keys, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}),
            &[r#"{"a":1}"#, r#"{"b":1}"#],
            &["{}", r#"{"a":1,"b":1}"#],
        ),
        (
            json!({"oneOf": [pet("cat"), pet("dog")]}),
            &[r#"{"kind":"dog","age":1}"#],
            &[r#"{"age":1}"#],
        ),
        (
            json!({"oneOf": [{"type": "string"}, {"type": "string", "title": "b"}]}),
            &[r#""a""#],
            &["1"],
        ),
    ]);
}

#[test]
fn negations_and_conditions_hold() {
    let keys = json!({"a": {"type": "integer"}, "b": {"type": "integer"}});
    let condition = json!({"properties": {"a": {"const": 1}}, "required": ["a"]});
    assert_admitted(&[
        (json!({"type": "integer", "not": {"enum": [0, 13]}}), &["1", "130"], &["0", "-0", "13"]),
        (json!({"type": "string", "not": {"pattern": "x"}}), &[r#""ab""#], &[r#""axb""#]),
        (
            json!({"properties": keys, "if": condition, "then": {"required": ["b"]}}),
            &[r#"{"a":1,"b":2}"#, r#"{"a":2}"#, "{}"],
            &[r#"{"a":1}"#],
        ),
        (
            json!({"properties": keys, "dependentRequired": {"a": ["b"]}}),
            &[r#"{"a":1,"b":2}"#, r#"{"b":2}"#],
            &[r#"{"a":1}"#],
        ),
        (
            json!({"type": "array", "contains": {"const": 7}, "maxContains": 1}),
            &["[7,1]"],
            &["[1]", "[7,7]"],
        ),
        (
            json!({"allOf": [{"properties": keys}], "unevaluatedProperties": {"type": "null"}}),
            &[r#"{"a":1,"c":null}"#],
            &[r#"{"c":1}"#],
        ),
    ]);
}

#[test]
fn conditions_that_exclude_each_other_do_not_multiply() {
    let case = |n: i32| json!({"if": {"properties": {"k": {"const": n}}}, "then": {"properties": {"v": {"const": -n}}}});
    let schema = json!({"required": ["k", "v"], "type": "object", "allOf": (1..25).map(case).collect::<Value>()});
    let good = [r#"{"k":1,"v":-1}"#, r#"{"k":24,"v":-24}"#, r#"{"k":30,"v":1}"#];
    assert_admitted(&[(schema, &good, &[r#"{"k":12,"v":-1}"#])]);
}

#[test]
fn property_names_hold_for_listed_and_other_properties() {
    let colours = json!({
        "type": "object", "additionalProperties": {"type": "integer"},
        "propertyNames": {"$ref": "#/$defs/colour"}, "$defs": {"colour": {"enum": ["red", "green"]}},
    });
    assert_admitted(&[
        (
            colours,
            &["{}", r#"{"green":1,"red":2}"#],
            &[r#"{"blue":1}"#, r#"{"red":1,"red":2}"#, r#"{"red":"a"}"#],
        ),
        (
            json!({"properties": {"a": {}, "long": {}}, "propertyNames": {"maxLength": 2}}),
            &[r#"{"a":1}"#],
            &[r#"{"long":1}"#],
        ),
        (
            json!({"properties": {"a": {"type": "null"}}, "additionalProperties": true}),
            &[r#"{"b":1}"#],
            &[r#"{"\u0061":1}"#],
        ),
    ]);
}

#[test]
fn bounds_of_any_size_hold_to_the_digit() {
    let number = |keyword: &str, bound: Value| json!({"type": "number", keyword: bound});
    assert_admitted(&[
        (number("minimum", json!(-1.25)), &["-1.25", "-1.2", "0", "31"], &["-1.251", "-2", "-10"]),
        (number("maximum", json!(0.5)), &["0.5", "0.50", "-7"], &["0.51", "1"]),
        (number("exclusiveMaximum", json!(100)), &["99.99"], &["100", "99.9999999999999999"]),
        (number("exclusiveMinimum", json!(0)), &["0.01"], &["0", "0.0", "-1"]),
        (number("maximum", json!(f64::MAX)), &["1.5", "-3"], &["true"]),
        (number("multipleOf", json!(0.25)), &["0.5", "1.75", "2", "2.0"], &["0.3", "0.251"]),
        (number("multipleOf", json!(1000)), &["0", "12000"], &["1200"]),
        (
            json!({"type": "integer", "minimum": i64::MIN, "maximum": u64::MAX}),
            &["18446744073709551615", "-9223372036854775808"],
            &["18446744073709551616", "-9223372036854775809"],
        ),
        (json!({"type": "integer", "minimum": 1, "exclusiveMinimum": true}), &["2"], &["1"]),
        (
            json!({"type": "string", "maxLength": u64::MAX, "minLength": 1.0}),
            &[r#""a""#],
            &[r#""""#],
        ),
        (
            json!({"type": "array", "minItems": 3, "maxItems": 6}),
            &["[1,1,1]", "[1,1,1,1,1,1]"],
            &["[1,1]", "[1,1,1,1,1,1,1]"],
        ),
    ]);
}

#[test]
fn a_schema_may_choose_its_white_space() {
    let with = |options: Value| json!({"type": "array", "x-guidance": options});
    assert_admitted(&[
        (with(json!({"whitespace_flexible": false})), &[r#"[1,{"a":" "}]"#], &["[1, 2]"]),
        (with(json!({"whitespace_pattern": r"[\tx]*"})), &["[1,\t\t2]"], &["[1, 2]", "[1,x2]"]),
    ]);
}
