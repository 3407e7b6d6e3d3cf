use fastrand::Rng;
use penstock_policy::harmony::{COMMENTARY, END, FINAL, ROLE};
use penstock_wire::Tool;
use serde_json::{Value, json};

use super::Parser;
use crate::families::{CALL_SYNTAXES, FUNCTION_TAGS, LLAMA, TAGGED};
use crate::pattern::WORK;
use crate::syntax::{Arguments, CallSyntax, Ids, Notation, REASONING_TAGS, TagLayout};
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
    let tags = REASONING_TAGS.into_iter().find(|tags| tags.has_channels() == syntax.is_message);
    let mut parser = Parser::new(syntax, &tools, tags, keeps_thoughts, "");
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

/// What follows a call's name, for an object whose members are JSON.
fn arguments(random: &mut Rng, syntax: &CallSyntax, members: &[(&str, &str)]) -> String {
    let number = if syntax.ids == Ids::Numbered { ":12" } else { "" };
    let middle =
        if syntax.is_message { "<|message|>".into() } else { spaced(random, syntax.middle) };
    let listed = |member: &dyn Fn(&str, &str) -> String| {
        members.iter().map(|(key, json)| member(key, json)).collect::<Vec<_>>().join(", ")
    };
    let written = match syntax.arguments {
        Arguments::Json => object(members),
        Arguments::Literal(Notation::Python) => {
            format!("({})", listed(&|key, json| format!("{key}={json}")))
        }
        Arguments::Literal(Notation::Gemma) => {
            format!("{{{}}}", listed(&|key, json| format!("{key}:{}", with_gemmas_quotes(json))))
        }
        Arguments::Tags(TagLayout { open, after_key, lead, close, end, .. }) => {
            let tag = |(key, json): &(&str, &str)| {
                let text = serde_json::from_str::<String>(json).ok();
                let after_key = after_key[if text.is_some() { 0 } else { after_key.len() - 1 }];
                let (open, after_key) = (spaced(random, open), spaced(random, after_key));
                [&open, *key, &after_key, lead, text.as_deref().unwrap_or(json), close].concat()
            };
            members.iter().map(tag).collect::<String>() + &spaced(random, end)
        }
    };
    [number, &middle, &written].concat()
}

fn object(members: &[(&str, &str)]) -> String {
    let members: Vec<_> = members.iter().map(|(key, json)| format!(r#""{key}": {json}"#)).collect();
    format!("{{{}}}", members.join(", "))
}

fn with_gemmas_quotes(json: &str) -> String {
    let Some(start) = json.find('"') else { return json.into() };
    let mut strings = serde_json::Deserializer::from_str(&json[start..]).into_iter::<String>();
    let text = strings.next().unwrap().unwrap();
    let rest = with_gemmas_quotes(&json[start + strings.byte_offset()..]);
    format!(r#"{}<|"|>{text}<|"|>{rest}"#, &json[..start])
}

/// A call from its name on, and its block.
fn call(random: &mut Rng, syntax: &CallSyntax) -> (String, (String, String)) {
    let (name, words) = (random.choice(NAMES).unwrap(), json!(prose(random) + "\n</param"));
    let close = if let Arguments::Tags(layout) = syntax.arguments { layout.close } else { "" };
    let (key, value) = (json!(prose(random)), json!(prose(random) + syntax.close + close));
    let members =
        [("text", &*words.to_string()), ("data", &format!(r#"{{{key}: [{{"a": {value}}}]}}"#))];
    let text = [name, &arguments(random, syntax, &members), &spaced(random, syntax.close)].concat();
    (text, (name.into(), object(&members)))
}

/// As [`output`], for a syntax with channels.
fn messages(random: &mut Rng, syntax: &CallSyntax) -> (String, Reply) {
    let (mut messages, mut reply) = (Vec::new(), Reply::new());
    let (preamble, calls) = (random.bool(), random.bool());
    let kinds = [
        random.bool().then_some(("Reasoning", "<|channel|>analysis<|message|>")),
        (preamble || !calls).then_some(("Content", if calls { COMMENTARY } else { FINAL })),
    ];
    for (label, header) in kinds.into_iter().flatten() {
        let text = prose(random);
        messages.push([header, &text].concat());
        reply.push((label.into(), text));
    }
    if calls {
        let (opening, (text, block)) =
            (random.choice(syntax.openings).unwrap(), call(random, syntax));
        let rest = ["<|channel|>commentary json", " <|constrain|>json", ""];
        let rest = [random.choice(rest).unwrap(), "<|message|>"].concat();
        messages.push([*opening, &text.replacen("<|message|>", &rest, 1)].concat());
        reply.push(block);
    }
    (messages.join(&[END, ROLE].concat()), reply)
}

/// An output in `syntax`, and the reply that it spells.
fn output(random: &mut Rng, syntax: &CallSyntax) -> (String, Reply) {
    if syntax.is_message {
        return messages(random, syntax);
    }
    let (mut text, mut reply) = (String::new(), Reply::new());
    let (calls, mut is_thinking) =
        (random.usize(..if syntax.next.is_some() { 4 } else { 2 }), false);
    if random.bool() {
        let thought = prose(random) + syntax.openings[0] + "ge";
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
    for index in 0..calls {
        let opening = random
            .choice(if is_thinking { &syntax.openings[..1] } else { syntax.openings })
            .unwrap();
        let opening = syntax.next.filter(|_| index > 0).unwrap_or(opening);
        let (written, block) = call(random, syntax);
        text += &(spaced(random, &format!(" {opening}")) + &written);
        reply.push(block);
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
            let (members, random) = ([(key, &*value)], &mut Rng::with_seed(0));
            for syntax in CALL_SYNTAXES {
                let call = [syntax.openings[0], "get", &arguments(random, syntax, &members)];
                assert_eq!(parse(syntax, false, &call), [("get".into(), object(&members))]);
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
    // The later syntaxes share most of their states with the first five, so a sample of places does.
    let thorough = (0..2).flat_map(|seed| CALL_SYNTAXES[..5].iter().map(move |it| (seed, it, 1)));
    for (seed, syntax, step) in thorough.chain(CALL_SYNTAXES[5..].iter().map(|it| (0, it, 9))) {
        let random = &mut Rng::with_seed(seed);
        let mut outputs = std::iter::repeat_with(|| output(random, syntax));
        let is_rich = |(_, reply): &(String, Reply)| {
            reply.len() == 2 && reply[0].0 == "Reasoning" && reply[1].0 != "Content"
        };
        let text = outputs.find(is_rich).unwrap().0;
        let near_markup = text.char_indices().filter(|(_, it)| "<>[]{}:,=\n".contains(*it));
        let places = near_markup.flat_map(|(at, _)| [at, at + 1]).chain([0]).step_by(step);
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

#[test]
fn a_literal_comes_back_as_json() {
    let of = |notation| {
        CALL_SYNTAXES.into_iter().find(|it| it.arguments == Arguments::Literal(notation)).unwrap()
    };
    for (notation, written, wanted) in [
        (Notation::Python, "()", json!({})),
        (Notation::Python, "( a = None, b=(True, -1.5,), )", json!({"a": null, "b": [true, -1.5]})),
        (Notation::Python, "(a='it\\'s \"\n\\x41\\d)')", json!({"a": "it's \"\nA\\d)"})),
        (
            Notation::Python,
            r#"(a={'b': "\u00e9'"}, "c=d"=[])"#,
            json!({"a": {"b": "é'"}, "c=d": []}),
        ),
        (Notation::Gemma, r#"{a b:<|"|>\n"}<|<|"|>}"#, json!({"a b": "\\n\"}<|"})),
        (Notation::Gemma, "{a:{b:[{},None]},c:word}", json!({"a": {"b": [{}, null]}, "c": "word"})),
    ] {
        let syntax = of(notation);
        let call = [syntax.openings[0], "get", written].concat();
        let reply = parse(syntax, false, &call.split_inclusive(|_| true).collect::<Vec<_>>());
        assert_eq!(serde_json::from_str::<Value>(&reply[0].1).unwrap(), wanted);
    }
}
