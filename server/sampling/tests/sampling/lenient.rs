//! Schemas as a tool that is not strict has them.

use serde_json::{Value, json};

use crate::grammars::{WORDS, admits};
use crate::sampler;
use crate::schemas::assert_admitted;

fn tool(mut schema: Value) -> Value {
    schema["type"] = json!("object");
    schema["x-guidance"] = json!({"lenient": true, "any_order": true, "long_numbers": true});
    schema
}

/// Beside the part, a required property that must stay enforced.
fn beside(part: &Value) -> Value {
    tool(json!({"properties": {"a": part, "n": {"const": 1}}, "required": ["a", "n"]}))
}

#[test]
fn only_what_cannot_be_enforced_is_loosened() {
    let string = |pattern: &str| json!({"type": "string", "pattern": pattern});
    let with = |kind: &str, more: Value| json!({"type": kind, "allOf": [more]});
    // A part, a value that it admits, and one that it still does not.
    for (part, good, bad) in [
        (string(r"^\w+\b$"), r#""ab""#, r#""a b""#),
        (string(r"^(\d)\1$"), r#""11""#, r#""a1""#),
        (string(r"^(?!(a)\1)[a-z]+(?<!ab)$"), r#""ab""#, r#""1""#),
        (string("(["), r#""a""#, "1"),
        (json!({"type": "string", "enum": null}), r#""a""#, "1"),
        (json!({"type": "string", "enum": []}), r#""a""#, "1"),
        (json!({"type": "string", "enum": [1]}), r#""a""#, "1"),
        (json!({"type": "STRING", "nullable": true, "maxLength": "9"}), "null", "1"),
        (json!({"type": "str", "maxLength": 1}), r#""a""#, r#""ab""#),
        (with("string", json!({"minLength": 5, "maxLength": 2})), r#""abc""#, "1"),
        (with("string", json!({"minLength": 1e12, "maxLength": -1})), r#""abc""#, "1"),
        (with("string", json!({"$ref": "https://example.invalid/a"})), r#""a""#, "1"),
        (with("string", json!({"$ref": "#/$defs/absent"})), r#""a""#, "1"),
        (with("string", json!({"$ref": "#/properties/a"})), r#""a""#, "1"),
        (with("integer", json!({"minimum": 5, "maximum": 2})), "3", "3.5"),
        (with("integer", json!({"minimum": 0, "maximum": 1e308})), "99999999999999999999", "-1"),
        (with("number", json!({"multipleOf": 0, "minimum": "1", "maximum": 3})), "0.5", "4"),
        (with("number", json!({"multipleOf": 1e-300})), "0.5", "true"),
        (with("array", json!({"items": "string", "minItems": 1e9})), "[1]", "1"),
        (with("array", json!({"uniqueItems": true, "contains": 1})), "[1,2]", "[1,1]"),
        (
            with("object", json!({"properties": [], "required": "x", "anyOf": {}})),
            r#"{"b":1}"#,
            "1",
        ),
        (
            with("object", json!({"required": ["b"], "additionalProperties": false})),
            r#"{"b":1}"#,
            "{}",
        ),
    ] {
        let texts =
            [(good, 1), (bad, 1), (good, 2)].map(|(a, n)| format!(r#"{{"a":{a},"n":{n}}}"#));
        assert_admitted(&[(beside(&part), &[&texts[0]], &[&texts[1], &texts[2]])]);
    }
}

#[test]
fn what_is_impossible_or_too_large_loses_detail_down_to_any_object() {
    let either =
        |n| json!({"anyOf": [{"required": [format!("a{n}")]}, {"required": [format!("b{n}")]}]});
    let product = json!({"type": "object", "allOf": (0..40).map(either).collect::<Value>()});
    let wide: Value = (0..3000).map(|n| (format!("p{n}"), json!({"type": "null"}))).collect();
    let classes = json!({"type": "string", "pattern": r"\PL".repeat(20_000)});
    let any = &[r#"{"z":[1]}"#][..];
    assert_admitted(&[
        (
            beside(&json!({"$ref": "#"})),
            &[r#"{"n":1,"a":{"n":1,"a":{"n":1,"a":{"n":1,"a":{}}}}}"#],
            &[r#"{"n":2}"#],
        ),
        (beside(&product), &[r#"{"n":1,"a":{"a0":1,"a1":1,"b2":1}}"#], &[r#"{"n":2,"a":{}}"#]),
        (
            beside(&json!({"properties": wide})),
            &[r#"{"n":1,"a":{"p9":null}}"#],
            &[r#"{"n":2,"a":{}}"#],
        ),
        (tool(json!({"properties": wide})), any, &["1"]),
        (tool(json!({"properties": {"a": classes}})), &[r#"{"a":"1"}"#], &[r#"{"a":1}"#]),
        (tool(json!({"enum": [1], "not": {}})), any, &["1"]),
        (tool(json!({"$ref": "#/nothing"})), any, &["1"]),
    ]);
}

#[test]
fn many_large_schemas_lose_detail_until_they_fit_together() {
    let large = |index: usize| {
        let each = (0..40).map(|n| (format!("t{index}p{n}"), json!({"type": "null"})));
        format!("\"{index}\" %json {}", tool(json!({"properties": each.collect::<Value>()})))
    };
    let small = format!("\"s\" %json {}", beside(&json!({})));
    let all: Vec<_> = (0..600).map(large).chain([small]).collect();
    let fields = json!({"grammar": format!("root ::= {}", all.join(" | "))});
    assert!(admits(&fields, r#"7{"t7p3":null}"#));
    assert!(!admits(&fields, r#"s{"n":2,"a":1}"#));
}

#[test]
fn any_value_of_any_keyword_gives_an_object() {
    const KEYWORDS: &str = "type enum const $ref $id $defs allOf anyOf oneOf not if then else items \
        prefixItems additionalItems minItems maxItems uniqueItems contains properties required \
        patternProperties additionalProperties propertyNames minProperties maxProperties dependencies \
        unevaluatedProperties pattern format minLength maxLength minimum exclusiveMaximum multipleOf a";
    fn junk(random: &mut fastrand::Rng, depth: usize) -> Value {
        let plain = json!([
            null, true, false, 0, 2, -1.5, 1e300, "", "a", "#", "(", "string", "array", "object"
        ]);
        let entries = 0..random.usize(..5);
        match random.u8(..if depth == 0 { 1 } else { 4 }) {
            0 => random.choice(plain.as_array().unwrap()).unwrap().clone(),
            1 => entries.map(|_| junk(random, depth - 1)).collect(),
            _ => {
                let keywords: Vec<_> = KEYWORDS.split(' ').collect();
                entries
                    .map(|_| (*random.choice(&keywords).unwrap(), junk(random, depth - 1)))
                    .collect()
            }
        }
    }
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..250 {
        let (part, root) = (junk(&mut random, 3), junk(&mut random, 4));
        let schema = if root.is_object() { tool(root) } else { beside(&part) };
        let mut sampler =
            sampler(&json!({"json_schema": schema, "temperature": 0}), &WORDS).unwrap();
        let tokens = std::iter::repeat_with(|| {
            let mut logits: Vec<_> = (0..WORDS.size()).map(|_| random.f32()).collect();
            b"\"]}".iter().for_each(|&closer| logits[usize::from(closer)] += 0.5);
            sampler.sample(&logits).unwrap().token
        });
        let tokens = tokens.take(200).take_while(|&token| !WORDS.is_end(token));
        let text: Vec<_> = tokens.flat_map(|token| WORDS.piece(token).to_vec()).collect();
        match serde_json::from_slice::<serde::de::IgnoredAny>(&text) {
            Ok(_) => assert_eq!(text[0], b'{', "{schema}"),
            Err(error) => assert!(error.is_eof(), "{schema} gave {}", text.escape_ascii()),
        }
    }
}

#[test]
fn keys_come_in_any_order_and_each_once() {
    let keys = json!({"a": {}, "b": {}, "c": {"properties": {"x": {}, "y": {}}}});
    let object = |count: usize, required: usize| {
        let names = || (0..count).map(|n| format!("p{n}"));
        let properties: Value = names().map(|name| (name, json!({}))).collect();
        tool(
            json!({"properties": properties, "required": names().take(required).collect::<Value>()}),
        )
    };
    let of = |numbers: &mut dyn Iterator<Item = usize>| {
        format!("{{{}}}", numbers.map(|n| format!("\"p{n}\":1")).collect::<Vec<_>>().join(","))
    };
    assert_admitted(&[
        (
            tool(json!({"properties": keys, "required": ["a"]})),
            &[r#"{"c":{"y":1,"x":1},"b":1,"a":1}"#, r#"{"a":1}"#],
            &[r#"{"b":1}"#, r#"{"a":1,"b":1,"b":1}"#, r#"{"a":1,"a":1}"#, r#"{"a":1,"d":1}"#],
        ),
        (
            tool(json!({"properties": keys, "required": ["a"], "additionalProperties": true})),
            &[r#"{"z":1,"b":1,"y":1,"a":1,"x":1}"#],
            &[r#"{"z":1}"#, r#"{"z":1,"a":1,"z":1}"#],
        ),
        (object(100, 2), &[&of(&mut (0..100).rev())], &[&of(&mut [0, 90, 1, 90].into_iter())]),
        (object(70, 70), &[&of(&mut (0..64).rev().chain((64..70).rev()))], &[&of(&mut (0..69))]),
    ]);
}
