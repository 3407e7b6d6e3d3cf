use std::collections::HashSet;

use penstock_policy::{Kind, Mode, PARAMETERS, Parameter, Settings, reference_tables};
use serde_json::{Value, json};

use crate::{flags, policy, requested};

/// A value other than the default, as a policy declares it and as a flag spells it.
fn example(row: &Parameter) -> (Value, &'static str) {
    match row.kind() {
        Kind::Number if row.field == "dry_base" => (json!(1.3), "1.3"),
        Kind::Number => (json!(0.3), "0.3"),
        Kind::Integer | Kind::Seed => (json!(1), "1"),
        Kind::Window => (json!(-1), "2147483647"),
        Kind::Boolean => (json!(true), ""),
        Kind::Texts => (json!(["a"]), "a"),
        Kind::Chain => (json!([]), ""),
        Kind::LogitBias => (json!([{"token": 3, "ban": true}]), "3-inf"),
        Kind::Adapters => (json!([{"id": 1, "scale": 0.3}]), ""),
        Kind::Grammar => (json!("root ::= [a]"), "root ::= [a]"),
        Kind::JsonSchema => (json!({"type": "null"}), r#"{"type": "null"}"#),
        other => panic!("{other:?} needs an example"),
    }
}

#[test]
fn every_name_of_a_parameter_gives_the_same_settings() {
    for row in PARAMETERS.iter().filter(|row| row.name.is_some()) {
        let (value, raw) = example(row);
        let nested = row.path().unwrap().rsplit('.').fold(value, |inner, key| json!({key: inner}));
        let layer = policy(&nested.to_string()).layer();
        let declared = Settings::default().with(&layer).unwrap();
        assert_ne!(declared, Settings::default(), "{row:?}");

        let [(listed, sent)] = &layer.request_values()[..] else { panic!("{row:?}") };
        assert_eq!(listed.field, row.field);
        for field in row.field_aliases.iter().chain([&row.field]) {
            assert_eq!(requested(&json!({*field: sent})), declared, "{field}");
        }
        for name in row.flags.iter().flat_map(|flag| flag.names.iter().chain(&flag.env)) {
            assert_eq!(flags(Mode::Server, &[(name, raw)]).unwrap(), layer, "{name}");
        }
        let stored = serde_json::to_string(&declared).unwrap();
        assert_eq!(serde_json::from_str::<Settings>(&stored).unwrap(), declared, "{row:?}");
    }
}

#[test]
fn a_request_can_state_that_there_are_no_breakers() {
    let layer = policy("sampling: {drySequenceBreakers: []}").layer();
    let (row, sent) = layer.request_values().remove(0);
    assert!(requested(&json!({row.field: sent})).dry_sequence_breakers.is_empty());
}

#[test]
fn what_is_stored_or_hashed_has_the_fields_of_vllm_only_if_they_are_set() {
    let fields = json!({
        "min_tokens": 3, "stop_token_ids": [1], "include_stop_str_in_output": true,
        "bad_words": ["a", [2, 3]], "allowed_token_ids": [4],
    });
    let (plain, set) = (Settings::default(), requested(&fields));
    let (stored, layer) = (json!(set), format!("{:?}", policy("sampling: {topK: 1}").layer()));
    for (field, value) in fields.as_object().unwrap() {
        assert!(json!(plain).get(field).is_none() && !layer.contains(field), "{field}");
        assert_eq!(stored[field], *value);
    }
    assert_eq!(serde_json::from_value::<Settings>(stored).unwrap(), set);
}

#[test]
fn no_two_parameters_share_a_name() {
    let mut seen = HashSet::new();
    for row in PARAMETERS {
        let flags = row.flags.iter().flat_map(|flag| flag.names);
        let names = flags.chain(row.field_aliases).chain([&row.field]).chain(&row.name);
        for name in names.collect::<HashSet<_>>() {
            assert!(seen.insert(name), "{name}");
        }
    }
}

#[test]
fn the_manual_has_the_current_reference_tables() {
    const MARK: &str = "<!-- The rest of this page is generated from the parameter table. -->\n\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/sampling.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (prose, tables) = page.split_once(MARK).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, format!("{prose}{MARK}{}", reference_tables())).unwrap();
    }
    assert!(tables == reference_tables(), "run `make generate`");
}

#[cfg(feature = "schema")]
#[test]
fn the_schema_describes_and_bounds_everything_and_has_no_defaults() {
    fn check(schema: &Value) {
        assert!(schema.get("default").is_none(), "{schema}");
        match schema["type"].as_str().unwrap() {
            "object" => schema["properties"].as_object().unwrap().values().for_each(|property| {
                assert!(property["description"].is_string(), "{property}");
                check(property);
            }),
            "array" => {
                assert!(schema["maxItems"].is_u64(), "{schema}");
                check(&schema["items"]);
            }
            "string" => assert!(schema["maxLength"].is_u64(), "{schema}"),
            "boolean" => {}
            _ => {
                assert!(schema["minimum"].is_number() && schema["maximum"].is_number(), "{schema}");
            }
        }
    }
    check(schemars::schema_for!(penstock_policy::SamplingLayer).as_value());
    check(penstock_policy::tenants_schema(&mut schemars::SchemaGenerator::default()).as_value());
    check(
        penstock_policy::reverse_prompts_schema(&mut schemars::SchemaGenerator::default())
            .as_value(),
    );
}
