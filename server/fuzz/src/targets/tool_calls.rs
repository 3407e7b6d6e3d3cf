//! A model's output parses to the same reply, whole or in pieces, in every family's syntax.
//! An input is a byte that picks the family, a byte that sizes the pieces, and the output.

use std::sync::LazyLock;

use penstock_budget::Tally;
use penstock_chat::{Block, ChatDefaults, ChatFormat, Parser, Transcript, Turn};
use penstock_model::ChatTemplate;
use penstock_wire::routes::Operation;
use penstock_wire::{Bounds, ChatRequest, Json};
use serde_json::json;

use crate::Target;
use crate::fixtures::{SERVED, share, words};

pub const TARGET: Target = Target { run, seeds, words: markup };

pub(super) const BOUNDS: Bounds = Bounds {
    embedding_width: 8,
    prefills: true,
    time: 0,
    takes_pictures: true,
    media_marker: penstock_wire::MEDIA_MARKER,
};

/// How a template shows a call `f`, and an output that makes one.
const FAMILIES: [(&str, &str); 13] = [
    (
        r#"<tool_call>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}"#,
        r#"So <tool_call> {"name": "get", "arguments": {"text": "}\"", "data": {}}} </tool_call>"#,
    ),
    (
        "<tool_call><function={{ f.name }}><parameter=key>value</parameter></function>",
        "<tool_call>\n<function=get>\n<parameter=text>\né\n</parameter>\n<parameter=data>\n{}\n\
         </parameter>\n<parameter=maybe>\nnull\n</parameter>\n</function>\n</tool_call>",
    ),
    (
        "[TOOL_CALLS][{{ f | tojson }}]",
        r#"[TOOL_CALLS] [{"name": "get", "arguments": {}}, {"name": "é", "arguments": {}}] end"#,
    ),
    (
        "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
        r#"[TOOL_CALLS]get[ARGS]{"text": "a"}[TOOL_CALLS]é[ARGS]{}"#,
    ),
    (
        r#"{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}"#,
        r#"{"name": "get", "parameters": {"data": [1, {"a": "\\"}]}}"#,
    ),
    (
        "to=functions.{{ f.name }}<|channel|>commentary<|message|>{{ f.arguments | tojson }}",
        "<|end|><|channel|>analysis<|message|>a<|end|><|start|>assistant to=functions.get\
         <|channel|>commentary <|constrain|>json<|message|>{}",
    ),
    (
        r#"<|tool_call>call:{{ f.name }}{key:<|"|>value<|"|>}"#,
        r#"<|tool_call>call:get{text:<|"|>é"<|"|>,data:{a:[1,null]}}<tool_call|>"#,
    ),
    (
        "<tool_call>{{ f.name }}<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>",
        r#"<tool_call>get <arg_key>data</arg_key><arg_value>{"\"": 1}</arg_value></tool_call>"#,
    ),
    (
        "<｜tool▁calls▁begin｜>function<｜tool▁sep｜>{{ f.name }}```json{{ f.arguments | tojson }}",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>get\n```json\n{}\n```\
         <｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    ),
    (
        r#"<｜DSML｜function_calls><｜DSML｜invoke name="{{ f.name }}">"#,
        "<｜DSML｜function_calls><｜DSML｜invoke name=\"get\"><｜DSML｜parameter name=\"maybe\" \
         string=\"true\">null</｜DSML｜parameter></｜DSML｜invoke></｜DSML｜function_calls>",
    ),
    (
        "{{ c.id }}<|tool_call_argument_begin|>{{ f.arguments | tojson }}",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.get:10\
         <|tool_call_argument_begin|>{}<|tool_call_end|><|tool_calls_section_end|>",
    ),
    (
        "<|tool_call_start|>[{{ f.name }}(key='value')]",
        r#"<|tool_call_start|>[get(text='\'\x41', data={"a": (True,)}), é()]<|tool_call_end|>"#,
    ),
    (
        "<|tool_call|>[{{ f | tojson }}]",
        r#"<|tool_call|>[{"name": "get", "arguments": {}}, {"name": "é", "arguments": {}}]"#,
    ),
];

pub(super) static FORMATS: LazyLock<[ChatFormat; 13]> = LazyLock::new(|| {
    FAMILIES.map(|(call, _)| {
        let source = [
            if call.contains("<|channel|>") { "" } else { "{# <think> #}" },
            "{{ tools | tojson }}{% for m in messages %}{{ m.content }}",
            "{% for c in m.tool_calls or [] %}{% set f = c.function %}",
            call,
            "{% endfor %}{% endfor %}",
        ];
        ChatFormat::new(ChatTemplate::new(&source.concat(), &SERVED.1).unwrap())
            .with_pictures("<image>")
    })
});

static PARSERS: LazyLock<Vec<Parser>> = LazyLock::new(|| {
    let parameters = json!({"properties": {
        "text": {"type": "string"}, "data": {"type": "object"}, "maybe": {"type": ["string", "null"]},
    }});
    let tool =
        |name| json!({"type": "function", "function": {"name": name, "parameters": parameters}});
    let tools = ["get", "get it", "é"].map(tool);
    let of_style = |style| {
        let messages = [json!({"role": "user", "content": ""})];
        let body = json!({"messages": messages, "tools": tools, "reasoning_format": style});
        let (body, tally) = (body.to_string(), Tally::new(&share()));
        let fields = Json::of_body(&body, usize::MAX, &tally).and_then(Json::body_fields);
        let (request, _) = ChatRequest::read(Operation::Chat, &fields.unwrap(), BOUNDS).unwrap();
        FORMATS.iter().map(move |format| {
            let parser = Turn::new(format, &ChatDefaults::default(), &request, false, &tally)
                .unwrap()
                .parser();
            parser.with_id_seed(Some(1))
        })
    };
    ["deepseek", "none"].into_iter().flat_map(of_style).collect()
});

fn run(bytes: &[u8]) -> bool {
    let [family, size, output @ ..] = bytes else { return false };
    let parser = &PARSERS[usize::from(*family) % PARSERS.len()];
    let output = String::from_utf8_lossy(output);
    let whole = parse(parser, &output, output.len());
    assert_eq!(parse(parser, &output, 1 + usize::from(size % 16)), whole);
    Transcript { blocks: whole }.calls() > 0
}

fn parse(parser: &Parser, mut output: &str, piece_bytes: usize) -> Vec<Block> {
    let (mut parser, mut pieces) = (parser.clone(), Vec::new());
    while !output.is_empty() {
        let piece;
        (piece, output) = output.split_at(output.ceil_char_boundary(piece_bytes));
        pieces.extend(parser.push(piece));
    }
    pieces.extend(parser.finish(""));
    Transcript::from_iter(pieces).blocks
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |(family, (_, output))| format!("{family}\0<think> a </think>\n{output}").into();
    ('\0'..).zip(FAMILIES).map(seed).collect()
}

fn markup() -> Vec<String> {
    words(
        "<think> </think> <tool_call> </tool_call> <function=get> </function> <parameter=text> \
         <parameter=maybe> </parameter> [TOOL_CALLS] [ARGS] \"name\": \"arguments\": null \\\" 🌊 \
         <|start|>assistant <|channel|>analysis <|message|> <|end|> to=functions.get <|\"|> \
         <|tool_call>call:get <arg_key> </arg_key><arg_value> </arg_value> ｜DSML｜ get( True \\x",
    )
}
