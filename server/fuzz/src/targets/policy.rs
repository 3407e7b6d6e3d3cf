//! A policy is refused, or else it means the same once written out, as the operator writes it.

use penstock_policy::{Mode, PARAMETERS, Policy, Settings, keys_of};

use crate::Target;
use crate::fixtures::{edge_values, words};

pub const TARGET: Target = Target { run, seeds, words: keys };

fn run(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    assert!(keys_of(&text).iter().flat_map(|key| key.bytes()).all(|byte| byte.is_ascii_graphic()));
    let Ok(policy) = Policy::from_yaml(&text) else { return false };
    let written = policy.to_yaml();
    assert_eq!(Policy::from_yaml(&written).as_ref(), Ok(&policy), "{written}");
    let layers = policy.tenants.iter().map(|tenant| policy.layer_of(tenant));
    layers.chain([policy.layer()]).all(|layer| Settings::resolve(Mode::Server, [&layer]).is_ok())
}

fn seeds() -> Vec<Vec<u8>> {
    let merged = "sampling: &base {topK: 3}\r\ntenants:\r\n- {name: a, sampling: {<<: *base}}\r\n";
    let json =
        r#"{"sampling": {"jsonSchema": "{\"type\": \"string\"}"}, "reversePrompts": ["\n"]}"#;
    [include_str!("../../../../compat/stored/policy.yaml"), merged, json].map(Vec::from).into()
}

fn keys() -> Vec<String> {
    let names = PARAMETERS.iter().filter_map(|row| Some(format!("{}: ", row.name?)));
    let syntax =
        words("--- ... &a *a <<: !!str !!float !tag .inf .nan 0x10 0o7 |- >+ ~ ? \u{feff}");
    names.chain(syntax).chain(edge_values()).collect()
}
