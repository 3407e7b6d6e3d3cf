//! Reasoning and calls: what stop strings spare, and a call that ends a reasoning block.

use std::sync::Arc;

use penstock_budget::Budget;
use penstock_policy::Markup;
use penstock_sampling::{CompiledSettings, Piece, Release, Sampler};
use serde_json::{Value, json};

use crate::{settings, vocabulary};

fn tagged() -> Markup {
    Markup {
        reasoning: Some(("<t>", "</t>")),
        call_openings: &["<c> { ", "<f="],
        names: vec!["run".into()],
        calls_anywhere: true,
        has_channels: false,
    }
}

/// Every byte is a token, and the end token comes last.
fn compiled(fields: &Value, markup: Markup) -> Arc<CompiledSettings> {
    let pieces = (0..128).map(|byte| vec![byte]).chain([b"<end>".to_vec()]);
    let memory = Budget::unlimited().share().reservation();
    CompiledSettings::with_markup(settings(fields).into(), markup, &vocabulary(pieces), memory)
        .unwrap()
}

/// What is released of `output`, however it is cut into tokens. A stop adds `|`.
#[track_caller]
fn released(markup: &Markup, lead: &str, stop: &[&str], output: &str) -> String {
    let compiled = compiled(&json!({"stop": stop, "generation_prompt": lead}), markup.clone());
    let in_pieces = |length| {
        let (mut matcher, mut all) = (compiled.stop_matcher(), String::new());
        let mut pieces = output.as_bytes().chunks(length).peekable();
        while let Some(bytes) = pieces.next() {
            match matcher.push_piece(Piece {
                bytes,
                is_last: pieces.peek().is_none(),
                ..<_>::default()
            }) {
                Release::Stopped { text, .. } => return all + &text + "|",
                Release::Text(text) => all += &text,
                Release::Incomplete => {}
            }
        }
        all + &matcher.finish()
    };
    let whole = in_pieces(output.len());
    (1..8).for_each(|length| assert_eq!(in_pieces(length), whole, "in pieces of {length}"));
    whole
}

#[test]
fn stops_spare_a_reasoning_block_with_its_tags_and_the_space_around_it() {
    let stops = [";", "\n", "<", "t>"];
    for (lead, output, expected) in [
        ("", "<t>a; b</t>Nile", "<t>a; b</t>Nile"),
        ("", "\n<t>\na;\n</t>\n\nNile; more", "\n<t>\na;\n</t>\n\nNile|"),
        ("<t>\n", "a; b</t>\nNile\nmore", "a; b</t>\nNile|"),
        ("<t>\n</t>", "\n\nNile;", "\n\nNile|"),
        ("<t></t>Ni", "\nle", "|"),
        ("", "Nile <t>a", "Nile |"),
        ("", "\nNile", "|"),
        ("", "<t", "|"),
        ("<t>", "a;<", "a;<"),
    ] {
        assert_eq!(released(&tagged(), lead, &stops, output), expected, "after {lead:?}");
    }
    assert_eq!(released(&tagged(), "", &["b</t>N", "\nN"], "<t>b</t>\nN"), "<t>b</t>\nN");
}

#[test]
fn stops_spare_calls_and_nothing_that_only_looks_like_one() {
    let stops = [";", "\n", "{"];
    for (output, expected) in [
        ("<c>\n{run a; b}</c>\n<c>{run;}", "<c>\n{run a; b}</c>\n<c>{run;}"),
        ("\nWait.<c>{run", "|"),
        ("\n<c>{run;", "\n<c>{run;"),
        ("Wait.<<f=run>;", "Wait.<<f=run>;"),
        ("<t>so<c>{run a; b", "<t>so<c>{run a; b"),
        ("<t><c>{walk</t>a; b", "<t><c>{walk</t>a|"),
        ("a; <c>{run", "a|"),
        ("<c>{walk", "<c>|"),
    ] {
        assert_eq!(released(&tagged(), "", &stops, output), expected);
    }
    let at_start = Markup { calls_anywhere: false, ..tagged() };
    assert_eq!(released(&at_start, "", &stops, "<t></t> <c>{run;"), "<t></t> <c>{run;");
    assert_eq!(released(&at_start, "", &stops, "a<c>{run;"), "a<c>|");
    assert_eq!(released(&Markup::default(), "<t>", &stops, "a;"), "a|");
}

#[test]
fn endless_white_space_does_not_outrun_a_stop() {
    for start in ["", "a<c>"] {
        let mut matcher = compiled(&json!({"stop": ["\n"]}), tagged()).stop_matcher();
        matcher.push(start.as_bytes());
        assert!((0..1000).any(|_| matches!(matcher.push(b"\n"), Release::Stopped { .. })));
    }
}

#[test]
fn a_hidden_piece_is_part_of_a_stop_and_never_of_the_text() {
    let hidden = Piece { bytes: b"<s>", is_hidden: true, ..<_>::default() };
    let mut matcher = compiled(&json!({"stop": ["<s>user"]}), Markup::default()).stop_matcher();
    assert_eq!(matcher.push_piece(hidden), Release::Text(String::new()));
    assert_eq!(matcher.push(b"usual"), Release::Text("usual".into()));
    matcher.push_piece(hidden);
    matcher.push_piece(hidden);
    let stopped = Release::Stopped { text: String::new(), word: "<s>user".into() };
    assert_eq!(matcher.push(b"user"), stopped);
}

#[test]
fn hidden_pieces_change_no_other_stop_and_no_text() {
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let word: String = (0..3).map(|_| random.choice(['a', 'b', 's']).unwrap()).collect();
        let keeps = random.bool();
        let fields = json!({"stop": ["<s>ab!", word], "include_stop_str_in_output": keeps});
        let mut matcher = compiled(&fields, Markup::default()).stop_matcher();
        let (mut shown, mut all) = (String::new(), String::new());
        for _ in 0..16 {
            let text = random.choice(["<s>", "<s>", "a", "b", "s", "ab"]).unwrap();
            let is_hidden = text == "<s>";
            shown += if is_hidden { "" } else { text };
            match matcher.push_piece(Piece { bytes: text.as_bytes(), is_hidden, ..<_>::default() })
            {
                Release::Stopped { text, .. } => {
                    all += &text;
                    break;
                }
                Release::Text(text) => all += &text,
                Release::Incomplete => panic!("seed {seed}"),
            }
        }
        let end = shown.find(&word).map_or(shown.len(), |at| at + if keeps { 3 } else { 0 });
        assert_eq!(all + &matcher.finish(), shown[..end], "seed {seed}");
    }
}

/// What is drawn from a model that wants `wishes`, and would otherwise end.
fn drawn(fields: &Value, wishes: &str) -> String {
    let mut all = json!({
        "temperature": 0, "generation_prompt": "<t>", "reasoning_budget_tokens": 12,
        "reasoning_budget_start_tag": "<t>", "reasoning_budget_end_tags": ["</t>"],
    });
    all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let mut sampler = Sampler::new(&compiled(&all, tagged()), &[], 0).unwrap();
    let step = |wish: u8| {
        let mut logits = [0.0; 129];
        (logits[usize::from(wish)], logits[128]) = (2.0, 1.0);
        char::from(sampler.sample(&logits).unwrap().token as u8)
    };
    wishes.bytes().map(step).take_while(char::is_ascii).collect()
}

#[test]
fn a_call_in_an_open_block_ends_its_budget_and_is_held_to_the_grammar() {
    let call = r#""<c>" " "? "{" "run=0123456789}""#;
    let lazy = json!({
        "grammar": format!("root ::= {call}"), "grammar_lazy": true,
        "grammar_triggers": [{"type": 1, "value": "<c>"}],
    });
    let demanded = json!({"grammar": format!(r#"root ::= [^/]* "/t>" {call}"#)});
    for fields in [lazy, demanded] {
        let wishes = format!("so<c> {{run{}", "x".repeat(20));
        assert_eq!(drawn(&fields, &wishes), "so<c> {run=0123456789}", "{fields}");
        assert_eq!(drawn(&fields, &format!("a <c> tag{}", "x".repeat(7))), "a <c> tagxxx</t>");
    }
}

#[test]
fn stops_spare_headers_and_every_channel_but_the_users() {
    const THOUGHT: &str = "<|channel|>analysis<|message|>a;<|end|><|start|>assistant";
    let markup = Markup { has_channels: true, ..tagged() };
    for (lead, spared, rest) in [
        ("", format!("{THOUGHT}{THOUGHT}<|channel|>final<|message|>Nile"), "; more"),
        ("", format!("{THOUGHT} to=functions.run<|channel|>commentary<|message|>{{;}}"), ""),
        ("", "<|channel|>a;<|end|><|start|>assistant<|channel|>final<|message|>Nile".into(), ";"),
        ("", format!("<|channel|>{}<|end|>Nile", "a;".repeat(600)), ";"),
        ("", format!("<|channel|>commentary<|message|>So<|end|>{THOUGHT}<|chan"), ""),
        ("", "<|channel|>commentary to=functions.other<|message|>{".into(), ";}"),
        ("<|channel|>analysis<|message|>", "a;<|end|>Nile".into(), ";"),
        ("<|channel|>fi", "nal<|message|>Nile".into(), ";"),
        ("Ni", "le ".into(), "<|channel|>analysis<|message|>;"),
    ] {
        let found = released(&markup, lead, &[";", "a", "<"], &format!("{spared}{rest}"));
        assert_eq!(found, spared + if rest.is_empty() { "" } else { "|" });
    }
}
