//! Choices, Lark, and what a grammar may say beside its rules.

use penstock_policy::Gbnf;
use serde_json::{Value, json};

use crate::grammars::{WORDS, admits};
use crate::{assert_refused, sampler};

#[track_caller]
fn assert_language(grammar: &Gbnf, good: &[&str], bad: &[&str]) {
    for text in good.iter().chain(bad) {
        let admitted = admits(&json!({"grammar": grammar.0}), text);
        assert_eq!(admitted, good.contains(text), "{grammar:?} on {text:?}");
    }
}

#[test]
fn a_rule_goes_on_until_the_next_begins() {
    for grammar in [
        "root ::= \"a\"\n| \"b\"",
        "root ::= \"a\" # one\r\n\r\n  # other\r\n  | b\r\nb ::= \"b\"",
        "\u{feff}root\n  ::= \"\"\n  \"a\" |\n \"b\" x ::= \"c\"",
        r#"root ::= [z-a] | [z-ab] [] | "a" "\'"{,0} | "c" none root"#,
        "root ::= \"a\"{1,1} | \"b\" | \"c\"{2,99999999999} none",
    ] {
        let grammar = format!("{grammar}\nnone ::= [9-0]");
        assert_language(&Gbnf(Some(grammar)), &["a", "b"], &["", "ab", "c"]);
    }
}

#[test]
fn a_choice_is_one_of_its_texts_exactly() {
    let choices = ["a", "a\"b\\n", "", "é\n# |"];
    assert_language(&Gbnf::choice(choices), &choices, &["aa", "a\"b\n"]);
}

#[test]
fn a_grammar_is_lark_unless_it_defines_a_rule_as_gbnf_does() {
    let lark =
        "?start: sum\nsum: INT (\"+\" INT)* -> add // comment\n%import common.INT\n%ignore \" \"";
    assert_language(&Gbnf::gbnf_or_lark(lark), &["1 + 23"], &["1 +", "a"]);
    assert_language(&Gbnf::gbnf_or_lark("start: \"::=\""), &["::="], &[""]);
    assert_language(&Gbnf::gbnf_or_lark("# a: b\nroot ::= \":\""), &[":"], &[""]);
    for (text, cause) in [
        ("start: absent", "absent"),
        ("start: %json {}", "%json is not implemented"),
        ("start[stop=\"a\"]: /b/", "stop is not implemented"),
    ] {
        assert_refused(sampler(&json!({"grammar": Gbnf::gbnf_or_lark(text).0}), &WORDS), cause);
    }
}

#[test]
fn other_text_may_be_put_before_an_answer_in_any_notation() {
    for grammar in
        [Gbnf::regex("y|n"), Gbnf::choice(["y", "n"]), Gbnf::gbnf_or_lark("start: /[yn]/")]
    {
        let later = Gbnf::after(r"(?:\([^)]*\) ?)?", &grammar.0.unwrap()).unwrap();
        assert_language(&later, &["y", "(hm) n"], &["(hm)", "hm"]);
    }
    assert_eq!(Gbnf::after("a", "root ::= [b]"), None);
}

#[test]
fn unordered_items_come_once_each_unless_they_may_repeat() {
    let grammar = Gbnf(Some(r#"root ::= %unordered("a" "b"? "c"* ".")"#.into()));
    assert_language(&grammar, &["a.", "cbcac."], &["b.", "aa.", "abb.", "a"]);
}

#[test]
fn a_prefill_is_read_first_in_whatever_layout_and_order_it_has() {
    let after = |prefill: &str, schema: &Value| {
        Gbnf::continuing(prefill, &format!("root ::= %json {schema}"))
    };
    let list = json!({"items": {"type": "integer"}, "uniqueItems": true});
    let object = json!({"properties": {"a": {}, "b": {}}, "required": ["a", "b"]});
    assert_language(&after("[1,", &list), &[" 2]"], &["[2, 1]", "1]", "]"]);
    assert_language(&after("\n[   1 ,\r\n   2   ", &list), &["]"], &["3]"]);
    assert_language(&after("[1]", &list), &[""], &["1"]);
    assert_language(&after("{", &object), &[r#""a":1,"b":2}"#], &[r#""b":1,"a":2}"#]);
    assert_language(&after(r#"{"b": "x  , "#, &object), &[r#"","a":2}"#], &[r#""}"#]);
    assert_language(&Gbnf::continuing("ab", "root ::= \"abc\""), &["c"], &["abc"]);
    for (grammar, place) in [
        (after("[1, \"", &list), r#""\"" cannot come after "[1,""#),
        (after("[1 2", &list), r#""2" cannot come after "[1 ""#),
        (after("[1, 1,", &list), r#""," cannot come after "[1,1""#),
        (Gbnf::continuing("é", "root ::= \"è\""), r#""é" cannot come first"#),
    ] {
        assert_refused(sampler(&json!({"grammar": grammar.0}), &WORDS), place);
    }
}
