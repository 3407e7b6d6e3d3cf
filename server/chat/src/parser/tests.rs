use fastrand::Rng;
use penstock_wire::Tool;
use serde_json::{Value, json};

use super::Parser;
use crate::pattern::WORK;
use crate::syntax::{CALL_SYNTAXES, CallSyntax, FUNCTION_TAGS, LLAMA, REASONING_TAGS, TAGGED};
use crate::{BlockKind, Transcript};

const NAMES: [&str; 3] = ["get", "get weather", "é"];
const CASES: u64 = 1500;
/// Text that comes close to markup.
const NEAR_MISSES: [&str; 14] = [
    "a",
    "é",
    "🌊",
    " b",
    "\nc",
    "<",
    "</thin",
    "<tool_call",
    "<tool_call>!",
    "[TOOL",
    "{",
    "}",
    "\"",
    "\\",
];

/// Each block as a label and its text.
type Reply = Vec<(String, String)>;

fn parse(syntax: &'static CallSyntax, keeps_thoughts: bool, parts: &[&str]) -> Reply {
    let parameters = json!({"$defs": {"word": {"type": "string"}}, "properties": {
        "text": {"$ref": "#/$defs/word"},
        "data": {"type": "object"},
        "flag": {"type": "boolean"},
        "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "any": {},
        "count": {"type": ["string", "integer"]},
    }});
    let parameters = parameters.as_object().unwrap();
    let tools = NAMES.map(|name| Tool {
        name: name.into(),
        description: String::new(),
        parameters: parameters.clone(),
        strict: false,
    });
    let tools: Vec<_> = tools.iter().collect();
    let mut parser = Parser::new(syntax, &tools, Some(REASONING_TAGS[0]), keeps_thoughts, "");
    let mut pieces: Vec<_> = parts.iter().flat_map(|part| parser.push(part)).collect();
    pieces.extend(parser.finish(""));
    let label = |kind| match kind {
        BlockKind::Call { name, .. } => name,
        other => format!("{other:?}"),
    };
    let blocks = Transcript::from_iter(pieces).blocks;
    blocks.into_iter().map(|block| (label(block.kind), block.text)).collect()
}

fn cut<'a>(random: &mut Rng, mut text: &'a str) -> Vec<&'a str> {
    let (mut parts, longest) = (Vec::new(), random.usize(1..12));
    while !text.is_empty() {
        let part;
        (part, text) = text.split_at(text.ceil_char_boundary(random.usize(0..=longest)));
        parts.push(part);
    }
    parts
}

fn prose(random: &mut Rng) -> String {
    let words: String =
        (0..random.usize(..8)).map(|_| random.choice(NEAR_MISSES).unwrap()).collect();
    format!("x{words}")
}

fn spaced(random: &mut Rng, pattern: &str) -> String {
    let spaced = |character| match character {
        ' ' => random.choice(["", " ", "\n", "\n\t "]).unwrap().to_owned(),
        other => other.to_string(),
    };
    pattern.chars().map(spaced).collect()
}

fn tagged(key: &str, value: &str) -> String {
    format!("\n<parameter={key}>\n{value}\n</parameter>")
}

/// An output in `syntax`, and the reply that it spells.
fn output(random: &mut Rng, syntax: &CallSyntax) -> (String, Reply) {
    let (mut text, mut reply) = (String::new(), Reply::new());
    let (calls, mut is_thinking) =
        (random.usize(..if syntax.next.is_some() { 4 } else { 2 }), false);
    if random.bool() {
        let thought = prose(random) + syntax.openings[0] + "get";
        text = spaced(random, " <think> ") + &thought;
        is_thinking = calls > 0 && !syntax.triggers.is_empty() && random.bool();
        text += &spaced(random, if is_thinking { "" } else { " </think> " });
        reply.push(("Reasoning".into(), thought));
    }
    if calls == 0 || !syntax.triggers.is_empty() && !is_thinking && random.bool() {
        let content = prose(random);
        text += &content;
        reply.push(("Content".into(), content));
    }
    for call in 0..calls {
        let opening = random
            .choice(if is_thinking { &syntax.openings[..1] } else { syntax.openings })
            .unwrap();
        let opening = syntax.next.filter(|_| call > 0).unwrap_or(opening);
        let name = random.choice(NAMES).unwrap();
        let data = json!({prose(random): [{"a": prose(random) + syntax.close}]});
        let (written, arguments) = if syntax.has_tags {
            let words = prose(random) + "\n</param";
            let written =
                tagged("text", &words) + &tagged("data", &data.to_string()) + "</function>";
            (written, format!(r#"{{"text": {}, "data": {data}}}"#, json!(words)))
        } else {
            (data.to_string(), data.to_string())
        };
        text += &(spaced(random, &format!(" {opening}")) + name + &spaced(random, syntax.middle));
        text += &(written + &spaced(random, syntax.close));
        reply.push((name.into(), arguments));
    }
    if calls > 0 {
        text += &spaced(random, syntax.end);
    }
    (text, reply)
}

#[test]
fn an_output_gives_back_what_it_was_made_of_however_it_is_cut() {
    for seed in 0..CASES {
        let random = &mut Rng::with_seed(seed);
        let syntax = random.choice(CALL_SYNTAXES).unwrap();
        let (text, reply) = output(random, syntax);
        assert_eq!(parse(syntax, false, &cut(random, &text)), reply, "seed {seed}: {text:?}");
    }
}

#[test]
fn a_damaged_output_reads_the_same_streamed_as_whole() {
    for seed in 0..CASES {
        let random = &mut Rng::with_seed(seed);
        let (syntax, keeps) = (random.choice(CALL_SYNTAXES).unwrap(), random.bool());
        let mut text = String::new();
        for _ in 0..3 {
            let more = output(random, syntax).0;
            text += &more[..more.ceil_char_boundary(random.usize(..2 * more.len()))];
        }
        let streamed = parse(syntax, keeps, &cut(random, &text));
        assert_eq!(streamed, parse(syntax, keeps, &[&text]), "seed {seed}: {text:?}");
    }
}

#[test]
fn what_only_looks_like_a_call_stays_content_to_the_byte() {
    for (syntax, text) in [
        (&TAGGED, " <think"),
        (&TAGGED, "a <think>b</think> \n"),
        (&TAGGED, r#"<tool_call>{"name": "unknown", "arguments": {}}</tool_call>"#),
        (&TAGGED, r#"Cut short: <tool_call> {"name": "ge"#),
        (&LLAMA, r#" {"name": "Ada", "parameters": {}}"#),
        (&LLAMA, r#"Write {"name": "get", "parameters": {}}"#),
    ] {
        assert_eq!(parse(syntax, false, &[text]), [("Content".into(), text.into())]);
    }
}

#[test]
fn a_tagged_value_has_the_type_that_its_schema_gives_it() {
    for (key, text, wanted) in [
        ("text", "7", json!("7")),
        ("text", "\n a\"\n", json!("\n a\"\n")),
        ("text", "", json!("")),
        ("flag", "True", json!(true)),
        ("maybe", "7", json!("7")),
        ("maybe", "null", json!(null)),
        ("any", "[7.5]", json!([7.5])),
        ("any", "[7", json!("[7")),
        ("unlisted", "7", json!("7")),
    ] {
        let call = format!("<function=get>{}\n</function>\n</tool_call>", tagged(key, text));
        let [(_, arguments)] = &parse(&FUNCTION_TAGS, false, &[&call])[..] else {
            panic!("{call}")
        };
        assert_eq!(serde_json::from_str::<Value>(arguments).unwrap(), json!({key: wanted}));
    }
    let bare = parse(&FUNCTION_TAGS, false, &["<tool_call>\n<function=get>\n</function>"]);
    assert_eq!(bare, [("get".into(), "{}".into())]);
}

#[test]
fn numbers_in_arguments_keep_every_digit() {
    const BIG: &str = "99999999999999999999";
    for number in [BIG, "-0", "1.10", "0.12345678901234567890123", "1E400"] {
        for (key, value) in [("any", number.into()), ("data", format!(r#"{{"a": [{number}]}}"#))] {
            let arguments = format!(r#"{{"{key}": {value}}}"#);
            for syntax in CALL_SYNTAXES {
                let tags = tagged(key, &value) + "</function>";
                let written = if syntax.has_tags { &tags } else { &arguments };
                let parts = [syntax.openings[0], "get", syntax.middle, written];
                let parts = parts
                    .map(|part| if part == written { part.into() } else { part.replace(' ', "") });
                assert_eq!(
                    parse(syntax, false, &[&parts.concat()]),
                    [("get".into(), arguments.clone())]
                );
            }
        }
    }
    let call = format!("<function=get>{}</function>", tagged("count", BIG));
    assert_eq!(parse(&FUNCTION_TAGS, false, &[&call])[0].1, format!(r#"{{"count": {BIG}}}"#));
}

#[test]
fn a_kept_thought_is_content_up_to_its_end_or_a_call() {
    let closed = "<think>\nUse <tool_call></tool_call>.\n</think>\n\na";
    assert_eq!(parse(&TAGGED, true, &[closed]), [("Content".into(), closed.into())]);
    let open = "<think>\na\n<tool_call>{\"name\": \"get\", \"arguments\": {}}</tool_call>";
    let reply = [("Content".into(), "<think>\na".into()), ("get".into(), "{}".into())];
    assert_eq!(parse(&TAGGED, true, &[open]), reply);
}

#[test]
fn talk_of_calls_stays_in_the_thought() {
    for (syntax, thought) in [
        (&TAGGED, r#"As <tool_call>{"name": "other", "arguments": {}}</tool_call>"#),
        (&FUNCTION_TAGS, "Put <function=get></function> in <tool_call></tool_call>"),
        (&LLAMA, r#"{"name": "get", "parameters": {}}"#),
    ] {
        let reply = [("Reasoning".into(), thought.into()), ("Content".into(), "a".into())];
        assert_eq!(parse(syntax, false, &["<think>", thought, "</think>a"]), reply);
    }
}

#[test]
fn a_long_run_anywhere_in_an_output_takes_linear_work_and_reads_the_same_streamed() {
    const RUN: usize = 3000;
    for (seed, syntax) in (0..2).flat_map(|seed| CALL_SYNTAXES.map(|syntax| (seed, syntax))) {
        let random = &mut Rng::with_seed(seed);
        let mut outputs = std::iter::repeat_with(|| output(random, syntax));
        let is_rich = |(_, reply): &(String, Reply)| {
            reply.len() == 2 && reply[0].0 == "Reasoning" && reply[1].0 != "Content"
        };
        let text = outputs.find(is_rich).unwrap().0;
        let near_markup = text.char_indices().filter(|(_, it)| "<>[]{}:,=\n".contains(*it));
        let places = near_markup.flat_map(|(at, _)| [at, at + 1]).chain([0]);
        for (at, filler) in places.zip([" ", "\n", " ", "x", "\n", " ", " >"].into_iter().cycle()) {
            let mut parts = vec![filler; RUN];
            parts.insert(0, &text[..at]);
            parts.push(&text[at..]);
            WORK.set(0);
            let streamed = parse(syntax, false, &parts);
            assert!(WORK.get() < 100 * RUN, "{} for {filler:?} at {at} in {text:?}", WORK.get());
            assert_eq!(streamed, parse(syntax, false, &[&parts.concat()]));
        }
    }
}
