use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use penstock_sampling::Vocabulary;
use serde_json::{Value, json};

use crate::{LOGITS, assert_refused, draw, letters, sampler, vocabulary};

/// Every byte, then a few longer tokens.
pub static WORDS: LazyLock<Arc<Vocabulary>> = LazyLock::new(|| {
    let longer = ["<end>", "<call>", "", "ab", "aab", "b)", "x{", "\":"].map(Vec::from);
    vocabulary((0..=u8::MAX).map(|byte| vec![byte]).chain(longer))
});

/// Whether a model that wants to write `text` and end is let through. The first pass and the mask
/// must agree, so the second attempt leads with the empty token, which no grammar allows.
pub fn admits(fields: &Value, text: &str) -> bool {
    let mut fields = fields.clone();
    fields["temperature"] = json!(0);
    let attempt = |decoy: f32| {
        let mut sampler = sampler(&fields, &WORDS).unwrap();
        WORDS.tokenize(&format!("{text}<end>"), true).into_iter().all(|wanted| {
            let mut logits = vec![0.0; WORDS.size()];
            (logits[wanted as usize], logits[258]) = (1.0, decoy);
            sampler.sample(&logits).unwrap().token == wanted
        })
    };
    let admitted = attempt(0.0);
    assert!(fields["grammar_lazy"] == true || admitted == attempt(2.0), "{fields} on {text:?}");
    admitted
}

#[test]
fn gbnf_has_its_own_meaning_with_recursion_and_without() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        (r#"[a-z]+ "s""#, &["cats", "ss"], &["cat", "s", "Cats"]),
        (r#"("a" | "ab") "bc""#, &["abc", "abbc"], &["ab", "ac"]),
        (r#""a"? "a"* "ab""#, &["ab", "aab", "aaaab"], &["b", "aa"]),
        (
            r#""ab"{2} [0-9]{1,} "x"{ 0 , 2 } "y"{0}"#,
            &["abab1", "abab12xx"],
            &["ab1", "abab1xxx", "abab1y"],
        ),
        (r#"| "a" | "b""#, &["", "a"], &["ab"]),
        (r#"[^a-c\n"] . [\]+-]"#, &["é\n-", "d😀]"], &["aa+", "\"a+", "dd,"]),
        (r#""\x41\u00e9\U0001F600\t\\\"/#""#, &["Aé😀\t\\\"/#"], &["A"]),
        (r"[\u0080-\uD7FF\uE000-\U0010FFFF] [^\uD800-\uDFFF]", &["éa"], &["aa"]),
        ("( # a comment\r\n \"a\" |\n \"b\"\n)+? # another", &["", "abba"], &["c"]),
        (r#"<call> "a" !<[97]> <[98]>"#, &["<call>acb"], &["<call>aa", "acb"]),
        ("[^!]*", &["<cal>"], &["<call>"]),
    ];
    for (body, good, bad) in cases {
        for root in ["root ::= body", "root ::= body | \"!\" root"] {
            let fields = json!({"grammar": format!("{root}\n\nbody ::= {body}\n")});
            for text in good.iter().chain(*bad) {
                assert_eq!(admits(&fields, text), good.contains(text), "{fields} on {text:?}");
            }
        }
    }
}

#[test]
fn recursion_counts_brackets() {
    let fields = json!({"grammar": "root ::= \"(\" root \")\" | root \"b\" | \"a\""});
    assert!(admits(&fields, "((ab)b)"));
    assert!(!admits(&fields, "((ab)"));
}

#[test]
fn a_preserved_control_token_may_spell_its_text() {
    let fields = json!({"grammar": "root ::= \"<call>\"", "preserved_tokens": ["<call>"]});
    assert!(admits(&fields, "<call>"));
}

#[test]
fn the_chain_runs_again_only_when_the_grammar_refuses_its_draw() {
    let tokens =
        |fields: Value, count| draw(&mut sampler(&fields, &letters()).unwrap(), &LOGITS, count);
    let free = tokens(json!({"seed": 42}), 16);
    assert_eq!(tokens(json!({"seed": 42, "grammar": "root ::= [^fh]+"}), 16), free);
    // The refused first draw and its replacement use up two draws of the same stream.
    let bound = tokens(json!({"seed": 42, "grammar": "root ::= \"h\" [^fh]+"}), 15);
    assert_eq!((bound[0], &bound[1..]), (7, &free[2..]));
}

#[test]
fn a_lazy_grammar_reads_from_its_trigger_on() {
    let lazy = |grammar: &str, trigger: Value| json!({"grammar": grammar, "grammar_lazy": true, "grammar_triggers": [trigger]});
    let braces = r#"root ::= "{" "1"+ "}""#;
    for (fields, good, bad) in [
        (lazy(r#"root ::= "{1" "1"* "}""#, json!({"type": 1, "value": "{1"})), "{ x{11}", "x{12"),
        (lazy(braces, json!({"type": 2, "value": "(y)?x(\\{)"})), "{ x{1}", "x{2"),
        (lazy(braces, json!({"type": 3, "value": "a+(\\{)"})), "ba{2", "aa{2"),
        (
            lazy("root ::= <call> [0-9]", json!({"type": 1, "value": "<call>"})),
            "a<call>1",
            "<call>a",
        ),
    ] {
        assert!(admits(&fields, "never woken") && admits(&fields, good), "{fields}");
        assert!(!admits(&fields, bad), "{fields}");
    }
    let mut misfit = lazy("root ::= \"c\"", json!({"type": 2, "value": "b"}));
    misfit["temperature"] = json!(0);
    assert_refused(
        sampler(&misfit, &letters()).unwrap().sample(&LOGITS),
        "does not fit the grammar",
    );
    let unclosed = lazy(braces, json!({"type": 2, "value": "("}));
    assert_refused(sampler(&unclosed, &letters()), "'grammar_triggers': cannot use the pattern");
}

#[test]
fn a_bad_grammar_is_refused_with_the_place() {
    for (grammar, message) in [
        ("root = \"a\"", "Field 'grammar': expected \"::=\" at line 1 column 6"),
        ("a ::= \"a\"", "no rule is named \"root\""),
        ("root ::= item", "no rule is named \"item\""),
        ("\nroot ::= \"a", "expected a closing \" at line 2"),
        ("root ::= (\"a\"", "expected \")\""),
        ("root ::= \"a\" )", "unexpected ')'"),
        ("root ::= [z-a]", "no text can complete it"),
        ("root ::= \"\\d\"", "unknown escape \\d"),
        ("root ::= \"a\"{3,2}", "below its minimum"),
        ("root ::= \"a\"{99999999999}", "count above"),
        ("root ::= <nothing>", "<nothing> is not a token"),
        (&format!("root ::= {}", "(".repeat(100_000)), "nested parentheses"),
    ] {
        assert_refused(sampler(&json!({"grammar": grammar}), &WORDS), message);
    }
}

#[test]
fn huge_and_endless_grammars_neither_hang_nor_overflow_the_stack() {
    let chain = |length: usize, link: fn(usize) -> String| {
        let mut grammar = format!("root ::= r0\nr{length} ::= \"c\"\n");
        (0..length).for_each(|rule| writeln!(grammar, "r{rule} ::= {}", link(rule + 1)).unwrap());
        grammar
    };
    for grammar in [
        chain(9990, |next| format!("\"c\" r{next}")),
        chain(60, |next| format!("r{next} r{next}")),
        "root ::= \"c\" root".into(),
        "root ::= \"c\"{100000}{100000}".into(),
    ] {
        let mut sampler = sampler(&json!({"grammar": grammar}), &letters()).unwrap();
        assert_eq!(draw(&mut sampler, &LOGITS, 3), [2; 3]);
    }
}
