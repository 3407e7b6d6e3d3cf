//! No number is read in part or wraps, under either of the binary's names.

use std::os::unix::process::CommandExt;

use penstock_policy::{FlagInput, Kind, PARAMETERS};
use serde_json::json;

use crate::support::{COUNTING, Copier, assert_mentions, failure, output, penstock};

/// Each flag that `--help` shows with a number, and its variable.
fn numeric_flags(help: &str) -> Vec<(String, Option<String>)> {
    let flag = |row: &str| {
        let head = row.lines().next()?.split("  ").next()?;
        let (name, placeholder) = head.rsplit(", ").next()?.split_once(' ')?;
        let name = if head.contains(", ") { name.into() } else { format!("-{name}") };
        let last = row.split_whitespace().last()?;
        let variable = last.strip_prefix('[').and_then(|it| it.strip_suffix(']')).map(Into::into);
        let numeric = ["N", "P", "PORT", "SECONDS", "MIB", "0|1", "SHARES"];
        numeric.contains(&placeholder).then_some((name, variable))
    };
    help.split("\n\n").flat_map(|group| group.split("\n  -").skip(1)).filter_map(flag).collect()
}

fn check(flag: &str, value: &str, is_linked: bool) -> Result<(), String> {
    let words = ["-m", "m.gguf", flag, value].map(String::from);
    penstock::check_serve_flags(&words, &|_| None, is_linked).map_err(|error| format!("{error:#}"))
}

#[test]
fn text_after_a_number_is_refused_in_every_flag_and_variable() {
    let mut flags = numeric_flags(&penstock::serve_help());
    let is_number = |kind| matches!(kind, Kind::Number | Kind::Integer | Kind::Window | Kind::Seed);
    let samplers = PARAMETERS.iter().filter(|row| is_number(row.kind())).flat_map(|row| row.flags);
    let samplers = samplers.filter(|flag| matches!(flag.input, FlagInput::Value));
    flags.extend(samplers.map(|flag| (flag.names[0].into(), flag.env.map(Into::into))));
    assert!(flags.len() > 80, "{flags:?}");
    for ((flag, variable), is_linked) in flags.iter().flat_map(|it| [(it, false), (it, true)]) {
        for value in ["1k", "1 000", "0x1"] {
            assert_mentions(&check(flag, value, is_linked).expect_err(flag), flag);
        }
        let Some(variable) = variable else { continue };
        let environment = |name: &str| (name == variable).then(|| "1k".into());
        let error = penstock::check_serve_flags(&[], &environment, is_linked).unwrap_err();
        assert_mentions(&format!("{error:#}"), variable);
    }
}

#[test]
fn a_number_too_large_for_its_type_is_refused() {
    let flags = "-c -n -np -b -ub -t --keep --port --timeout --seed --reasoning-budget --fit-target \
        --sleep-idle-seconds --embd-normalize --spec-draft-n-max -ngl -lv --yarn-orig-ctx";
    for (flag, is_linked) in flags.split(' ').flat_map(|it| [(it, false), (it, true)]) {
        for value in ["4294967297", "18446744073709551617", "-4294967295"] {
            assert_mentions(&check(flag, value, is_linked).expect_err(flag), value);
        }
    }
    assert_eq!(check("--seed", "4294967294", true), Ok(()));
}

#[test]
fn a_configuration_file_and_the_gate_read_numbers_as_strictly() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join("llama.cpp")).unwrap();
    std::fs::write(home.path().join("llama.cpp/config.ini"), "ctx-size = 4k").unwrap();
    let mut linked = penstock(&["-m", "m.gguf"]);
    linked.arg0("llama-server").env("XDG_CONFIG_HOME", home.path());
    assert_mentions(&failure(linked), "line 1: --ctx-size: expected a whole number");

    let flags = numeric_flags(&output(penstock(&["conform", "--help"]), ""));
    assert!(!flags.is_empty());
    for (flag, value) in flags.iter().flat_map(|(flag, _)| [(flag, "5m"), (flag, "4294967297")]) {
        let outcome = penstock(&["conform", flag, value]).output().unwrap();
        assert_eq!(outcome.status.code(), Some(2));
        assert_mentions(&String::from_utf8_lossy(&outcome.stderr), value);
    }
}

#[test]
fn a_huge_count_in_a_request_is_the_largest_and_a_huge_seed_is_never_random() {
    let server = Copier::new().serve(&[]);
    for huge in [(1 << 32) + 1, (1 << 53) - 1, i64::MAX as u64, u64::MAX] {
        let body = json!({
            "prompt": COUNTING, "stop": " five", "max_tokens": huge, "top_k": huge, "seed": huge,
        });
        let answer = server.post("/completion", &body).json();
        let settings = &answer["generation_settings"];
        assert_eq!(answer["content"], " two three four", "{huge}");
        assert_eq!(settings["top_k"], i32::MAX, "{huge}");
        assert_eq!(settings["seed"], (huge as u32).min(u32::MAX - 1), "{huge}");
    }
}
