use penstock_policy::{Admission, Admitted, KeyId, KeyRing, Policy};

use crate::{assert_refused, policy};

fn admits_anyone(admission: &Admission, text: &str) -> bool {
    let policy = admission.complete(policy(text)).unwrap();
    admission.admit(&policy, &KeyRing::default(), b"") == Some(Admitted::Anonymous)
}

#[test]
fn only_a_service_with_no_keys_folder_and_no_key_of_its_own_is_open() {
    assert!(admits_anyone(&Admission::default(), "sampling: {topK: 1}"));
    assert!(!admits_anyone(&Admission::default(), "apiKeysDir: keys"));
    assert!(!admits_anyone(&Admission { keys_dir: Some("keys".into()), service_keys: None }, "{}"));
    let emptied = Admission { keys_dir: None, service_keys: Some(KeyRing::default()) };
    assert!(!admits_anyone(&emptied, "{}"));
    assert_refused(emptied.complete(policy("tenants: [{name: a}]")), &["--api-keys-dir"]);
}

#[test]
fn each_key_of_the_service_is_a_caller_and_a_tenants_key_is_the_tenant() {
    let admission = Admission { keys_dir: None, service_keys: Some(KeyRing::of_keys(["x", "y"])) };
    let (policy, keys) = (policy("tenants: [{name: a}]"), KeyRing::of_keys(["a"]));
    let [a, x, y, z] = [b"a", b"x", b"y", b"z"].map(|key| admission.admit(&policy, &keys, key));
    assert_eq!([a, x, z], [Some(Admitted::Tenant(0)), Some(Admitted::Key(KeyId::of(b"x"))), None]);
    assert!(y.is_some() && y != x);
}

#[test]
fn a_key_keeps_its_id_since_saved_slots_are_filed_under_it() {
    assert_eq!(KeyId::of(b"x").to_string(), "5238fd895355fcef0acb1ed2370e32a6");
}

#[test]
fn no_cut_of_a_policy_file_opens_the_service() {
    let parts = ["sampling: {topK: 3}\n", "apiKeysDir: keys\n", "tenants:\n- name: a\n"];
    let admission = Admission::default();
    let mut taken = 0;
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let text = format!("# Ours\n{}", order.map(|index| parts[index]).concat());
        let whole = policy(&text);
        for length in 0..text.len() {
            let cut = Policy::from_yaml(&text[..length]).and_then(|cut| admission.complete(cut));
            if let Some(cut) = cut.ok().filter(|cut| admission.check_change(&whole, cut).is_ok()) {
                assert_eq!(admission.admit(&cut, &KeyRing::default(), b""), None, "{cut:?}");
                taken += 1;
            }
        }
    }
    assert!(taken > 0);
    assert_eq!(admission.check_change(&policy("{}"), &policy(parts[0])), Ok(()));
}
