use serde_json::{Map, Value, json};

use crate::grammars::{WORDS, admits};
use crate::{assert_refused, sampler};

#[test]
fn a_schema_admits_what_it_does_in_llama_server() {
    let number = json!({"properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let other = json!({"properties": {"m": {"type": "null"}}, "required": ["m"]});
    let tree = json!({
        "$defs": {"tree": {"type": "array", "items": {"$ref": "#/$defs/tree"}}},
        "$ref": "#/$defs/tree",
    });
    let cases: &[(Value, &[&str], &[&str])] = &[
        (json!({}), &["{}", r#"{"a": [1]}"#], &["1", "{} "]),
        (
            number.clone(),
            &[r#"{"n":1}"#, "{\n  \"n\": -1\n}"],
            &["{}", "1", r#"{"n":1,"m":2}"#, "{   \"n\":1}"],
        ),
        (json!({"allOf": [number, other]}), &[r#"{"n":1,"m":null}"#], &[r#"{"n":1}"#]),
        (json!({"type": "integer", "maximum": 50}), &["5", "50"], &["51", ""]),
        (json!({"oneOf": [{"const": "a"}, {"type": "string"}]}), &["\"b\""], &["\"<call>\""]),
        (tree, &["[[],[[]]]"], &["[1]"]),
    ];
    assert_admitted(cases);
}

#[test]
fn keys_and_items_come_as_in_llama_server() {
    let nulls = json!({"a": {"type": "null"}, "b": {"type": "null"}, "c": {"type": "null"}});
    let pair = json!([{"type": "null"}, {"type": "integer"}]);
    assert_admitted(&[
        (
            json!({"properties": nulls, "required": ["c", "b"]}),
            &[r#"{"b":null,"c":null,"a":null}"#],
            &[r#"{"a":null,"b":null,"c":null}"#, r#"{"c":null,"b":null}"#],
        ),
        (json!({"items": {"type": "null"}}), &["[]", "[null]"], &["1"]),
        (json!({"prefixItems": pair}), &["[null,1]"], &["[null]", "[null,1,2]", "1"]),
        (json!({"items": pair}), &["[null,1]"], &["[null]", "[null,1,2]"]),
        (json!({"prefixItems": pair, "minItems": 1}), &["[null]", "[null,1,2]"], &["[]"]),
        (json!({"pattern": "^a+$"}), &[r#""aa""#], &["1"]),
        (json!({"type": "string"}), &[r#""\u00e9""#], &[]),
    ]);
}

#[test]
fn white_space_never_comes_before_a_comma() {
    let named = json!({"properties": {"a": {}, "b": {}}, "required": ["a", "b"]});
    assert_admitted(&[
        (named, &[r#"{ "a" : 1, "b": [ 1, "\" ," ] }"#], &[r#"{"a":1 ,"b":2}"#]),
        (
            json!({}),
            &["{\"a\": [1\n]\n}"],
            &[r#"{"a" :1}"#, r#"{"a":["\\" ,2]}"#, r#"{"a":[[] ,2]}"#],
        ),
    ]);
}

#[test]
fn a_number_has_sixteen_digits_unless_the_schema_needs_more() {
    let (sixteen, seventeen) = ("1234567890123456", "12345678901234567");
    let (fraction, tiny) = (format!("[{sixteen}.{sixteen}]"), "0.000000000000000001");
    assert_admitted(&[
        (json!({"type": "integer"}), &[sixteen], &[seventeen]),
        (json!({"items": {"type": "number"}}), &[&fraction], &[&format!("[0.{seventeen}]")]),
        (json!({"type": "string"}), &[&format!("\"{seventeen}\"")], &[]),
        (json!({"type": "integer", "maximum": 1e18}), &[seventeen], &[]),
        (json!({"type": "number", "exclusiveMinimum": 0}), &[tiny], &[]),
    ]);
}

pub fn assert_admitted(cases: &[(Value, &[&str], &[&str])]) {
    for (schema, good, bad) in cases {
        for text in good.iter().chain(*bad) {
            let admitted = admits(&json!({"json_schema": schema}), text);
            assert_eq!(admitted, good.contains(text), "{schema} on {text:?}");
        }
    }
}

#[test]
fn whatever_the_logits_the_output_fits_the_schema() {
    let schema = json!({
        "properties": {"name": {"type": "string", "maxLength": 4}, "size": {"enum": [1, 2]}},
        "required": ["name", "size"],
    });
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sampler = sampler(&json!({"json_schema": schema, "seed": seed}), &WORDS).unwrap();
        let tokens = std::iter::repeat_with(|| {
            let logits: Vec<_> = (0..WORDS.size()).map(|_| random.f32()).collect();
            sampler.sample(&logits).unwrap().token
        });
        let tokens = tokens.take(500).take_while(|&token| !WORDS.is_end(token));
        let text: Vec<_> = tokens.flat_map(|token| WORDS.piece(token).to_vec()).collect();
        let output: Map<_, _> = serde_json::from_slice(&text).unwrap();
        assert!(output["name"].as_str().unwrap().chars().count() <= 4);
        assert!(output.len() == 2 && (output["size"] == 1 || output["size"] == 2));
    }
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused() {
    for (schema, part) in [
        (json!({"type": "word"}), "word"),
        (json!({"type": "array", "minItems": "two"}), "minItems"),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "Field 'json_schema': "),
        (json!({"$ref": "https://example.invalid/schema"}), "example.invalid"),
    ] {
        assert_refused(sampler(&json!({"json_schema": schema}), &WORDS), part);
    }
}

#[test]
fn a_long_chain_of_references_compiles_or_is_refused() {
    let chained = |length: usize| {
        let link = |next: usize| json!({"type": "array", "items": {"$ref": format!("#/x/{next}")}});
        let mut links: Vec<_> = (1..length).map(link).collect();
        links.push(json!({"type": "null"}));
        sampler(&json!({"json_schema": {"x": links, "$ref": "#/x/0"}}), &WORDS)
    };
    chained(2000).unwrap();
    assert_refused(chained(40_000), "make it smaller");
    let bare: Value = (1..1000).map(|next| json!({"$ref": format!("#/x/{next}")})).collect();
    let bare = json!({"json_schema": {"x": bare, "$ref": "#/x/0"}});
    assert_refused(sampler(&bare, &WORDS), "nest too deeply");
}

#[test]
fn a_schema_that_is_too_wide_or_too_large_is_told_so() {
    let object = |count| {
        let each = (0..count).map(|n| (format!("p{n}"), json!({"type": "null"})));
        json!({"properties": each.collect::<Value>()})
    };
    let draw = |fields: Value| {
        let mut sampler = sampler(&fields, &WORDS)?;
        (0..4).try_for_each(|_| sampler.sample(&vec![0.0; WORDS.size()]).map(drop))
    };
    draw(json!({"json_schema": object(899), "temperature": 0})).unwrap();
    let wide = json!({"json_schema": object(900), "temperature": 0});
    assert_refused(draw(wide), "fewer alternatives or optional properties");
    let large = format!("root ::={}", format!(" %json {}", object(20)).repeat(2000));
    assert_refused(draw(json!({"grammar": large})), "make it smaller");
}
