use penstock_policy::{AdapterUse, AllowedAdapters, Policy, ServerLayers};

use crate::{assert_refused, policy};

/// The adapters that the tenant `t` may ask for and those that its settings turn on, where the
/// server's flags apply adapter 2.
fn adapters_of(text: &str) -> (Vec<usize>, Option<Vec<usize>>) {
    let server =
        ServerLayers { adapters: vec![AdapterUse { id: 2, scale: 1.0 }], ..Default::default() };
    let policy = policy(text);
    let effective = policy.effective(policy.tenant("t"), &server).unwrap();
    let AllowedAdapters::Only(allowed) = effective.adapters else { panic!("all are allowed") };
    let uses = effective.settings.lora;
    let applied = uses.iter().filter(|used| used.scale != 0.0).map(|used| used.id);
    (allowed, (!uses.is_empty()).then(|| applied.collect()))
}

#[test]
fn a_tenant_has_the_adapters_that_it_lists_or_else_those_that_it_gets_unasked() {
    let shared = "sampling: {lora: [{id: 0, scale: 1}, {id: 1, scale: 1}]}";
    for (service, tenant, allowed, applied) in [
        ("", "", &[2][..], None),
        ("", "adapters: [0, 2]", &[0, 2], None),
        ("", "adapters: [0]", &[0], Some(&[][..])),
        ("", "sampling: {lora: [{id: 0, scale: 0}, {id: 1, scale: -1}]}", &[1], Some(&[1])),
        (shared, "", &[0, 1], Some(&[0, 1])),
        (shared, "adapters: [1, 3]", &[1, 3], Some(&[1])),
        (shared, "adapters: []", &[], Some(&[])),
    ] {
        let text = format!("{service}\ntenants: [{{name: t, {tenant}}}]");
        assert_eq!(adapters_of(&text), (allowed.to_vec(), applied.map(<[_]>::to_vec)), "{text}");
    }
}

#[test]
fn a_list_of_adapters_is_read_strictly_and_written_back() {
    for (entry, part) in [
        ("adapters: [-1]", "expected an adapter's id"),
        ("adapters: [sales]", "expected an adapter's id"),
        ("adapters: [1, 1]", "lists 1 a second time"),
        ("adapters: [1], sampling: {lora: [{id: 0, scale: 1}]}", "adapter 0; add it to adapters"),
    ] {
        assert_refused(Policy::from_yaml(&format!("tenants: [{{name: t, {entry}}}]")), &[part]);
    }
    let none = policy("tenants: [{name: t, adapters: []}]");
    assert_eq!(policy(&none.to_yaml()).tenants[0].adapters, Some(Vec::new()));
}
