//! How each family of models writes its calls.

use penstock_policy::harmony;

use crate::syntax::{Arguments, CallSyntax, Ids, Notation, SHORT_ID, Spelling, TagLayout};

/// The first that fits a template counts.
pub const CALL_SYNTAXES: [&CallSyntax; 15] = [
    &TAGGED,
    &FUNCTION_TAGS,
    &MISTRAL_LIST,
    &MISTRAL_ARGS,
    &LLAMA,
    &HARMONY,
    &GEMMA,
    &GLM,
    &DEEPSEEK_FENCED,
    &DEEPSEEK,
    &DSML,
    &DSML_TOOLS,
    &KIMI,
    &PYTHON,
    &GRANITE,
];

/// What a family has unless it says otherwise.
const USUAL: CallSyntax = CallSyntax {
    signs: &[],
    openings: &[],
    middle: "",
    arguments: Arguments::Json,
    close: "",
    next: None,
    end: "",
    triggers: &[],
    markers: &[],
    ids: Ids::Random(32),
    gap: "",
    is_message: false,
    spelling: None,
};

const ARGUMENTS: &str = r#"" , "arguments" : "#;

/// Hermes and Qwen, and the syntax that is taught to a model whose template has none.
pub const TAGGED: CallSyntax = CallSyntax {
    signs: &[r#"<tool_call>{"name":"NAME""#, r#"<tool_call>{"arguments":"#],
    openings: &[r#"<tool_call> { "name" : ""#],
    middle: ARGUMENTS,
    close: " } </tool_call>",
    next: Some(r#" <tool_call> { "name" : ""#),
    triggers: &["<tool_call> {"],
    markers: &["<tool_call>", "</tool_call>"],
    gap: "\n",
    spelling: Some(Spelling {
        clues: &[r#"<tool_call>{"name":"#],
        lacks_tools: false,
        opening: "<tool_call>\n{\"name\": \"",
        middle: r#"", "arguments": "#,
        close: "}\n</tool_call>",
        next: "\n<tool_call>\n{\"name\": \"",
        end: "",
    }),
    ..USUAL
};

/// Qwen3-Coder, which often leaves out the first tag.
pub const FUNCTION_TAGS: CallSyntax = CallSyntax {
    signs: &["<tool_call><function=NAME><parameter=key>value</parameter></function>"],
    openings: &["<tool_call> <function=", "<function="],
    middle: ">",
    arguments: Arguments::Tags(&TagLayout {
        open: " <parameter=",
        after_key: &[">"],
        lead: "\n",
        close: "\n</parameter>",
        end: " </function>",
        has_python_words: true,
    }),
    close: " </tool_call>",
    next: Some(" <tool_call> <function="),
    triggers: &["<tool_call> <", "<function="],
    spelling: None,
    ..TAGGED
};

pub const LLAMA: CallSyntax = CallSyntax {
    signs: &[r#"{"name":"NAME","parameters":"#],
    openings: &[r#"{ "name" : ""#, r#"{ "type" : "function" , "name" : ""#],
    middle: r#"" , "parameters" : "#,
    close: " }",
    ..USUAL
};

const MISTRAL_LIST: CallSyntax = CallSyntax {
    signs: &["[TOOL_CALLS][{"],
    openings: &[r#"[TOOL_CALLS] [ { "name" : ""#],
    middle: ARGUMENTS,
    close: " }",
    next: Some(r#" , { "name" : ""#),
    end: " ]",
    triggers: &["[TOOL_CALLS]"],
    markers: &["[TOOL_CALLS]"],
    ids: Ids::Random(SHORT_ID),
    ..USUAL
};

/// Some of these templates show an id before the arguments, which the model need not write.
const MISTRAL_ARGS: CallSyntax = CallSyntax {
    signs: &["[TOOL_CALLS]NAME[ARGS]", "[TOOL_CALLS]NAME[CALL_ID]"],
    openings: &["[TOOL_CALLS]"],
    middle: "[ARGS] ",
    close: "",
    next: Some(" [TOOL_CALLS]"),
    end: "",
    markers: &["[TOOL_CALLS]", "[ARGS]"],
    ..MISTRAL_LIST
};

/// gpt-oss names the recipient after its role or after its channel. The end token closes a call.
const HARMONY: CallSyntax = CallSyntax {
    signs: &["to=functions.NAME<|", "to=functions.NAMEjson<|"],
    openings: &[
        "<|channel|>commentary to=functions.",
        "<|channel|>analysis to=functions.",
        " to=functions.",
    ],
    triggers: &["<|channel|>commentary to=functions", "<|channel|>analysis to=functions"],
    markers: &harmony::MARKERS,
    is_message: true,
    ..USUAL
};

const GEMMA: CallSyntax = CallSyntax {
    signs: &[r#"<|tool_call>call:NAME{key:<|"|>value<|"|>}"#],
    openings: &["<|tool_call>call:"],
    arguments: Arguments::Literal(Notation::Gemma),
    close: " <tool_call|>",
    next: Some(" <|tool_call>call:"),
    triggers: &["<|tool_call>"],
    markers: &["<|tool_call>", "<tool_call|>", r#"<|"|>"#],
    ..USUAL
};

/// GLM-4.5 and 4.6 break the line before each tag, and 4.7 does not.
const GLM: CallSyntax = CallSyntax {
    signs: &["<tool_call>NAME<arg_key>key</arg_key><arg_value>value</arg_value></tool_call>"],
    openings: &["<tool_call>"],
    arguments: Arguments::Tags(&TagLayout {
        open: " <arg_key>",
        after_key: &["</arg_key> <arg_value>"],
        lead: "",
        close: "</arg_value>",
        end: " </tool_call>",
        has_python_words: false,
    }),
    next: Some(" <tool_call>"),
    triggers: &["<tool_call>"],
    markers: &[
        "<tool_call>",
        "</tool_call>",
        "<arg_key>",
        "</arg_key>",
        "<arg_value>",
        "</arg_value>",
    ],
    ..USUAL
};

/// `DeepSeek` V3.1.
const DEEPSEEK: CallSyntax = CallSyntax {
    signs: &["<｜tool▁call▁begin｜>NAME<｜tool▁sep｜>"],
    openings: &["<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜>"],
    middle: "<｜tool▁sep｜> ",
    close: " <｜tool▁call▁end｜>",
    next: Some(" <｜tool▁call▁begin｜>"),
    end: " <｜tool▁calls▁end｜>",
    triggers: &["<｜tool▁calls▁begin｜>"],
    markers: &[
        "<｜tool▁calls▁begin｜>",
        "<｜tool▁call▁begin｜>",
        "<｜tool▁sep｜>",
        "<｜tool▁call▁end｜>",
        "<｜tool▁calls▁end｜>",
    ],
    spelling: Some(Spelling {
        clues: &["<｜tool▁sep｜>"],
        lacks_tools: true,
        opening: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>",
        middle: "<｜tool▁sep｜>",
        close: "<｜tool▁call▁end｜>",
        next: "<｜tool▁call▁begin｜>",
        end: "<｜tool▁calls▁end｜>",
    }),
    ..USUAL
};

/// `DeepSeek` V3 and R1.
const DEEPSEEK_FENCED: CallSyntax = CallSyntax {
    signs: &["function<｜tool▁sep｜>NAME```json"],
    openings: &["<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜>function<｜tool▁sep｜>"],
    middle: " ```json ",
    close: " ``` <｜tool▁call▁end｜>",
    next: Some(" <｜tool▁call▁begin｜>function<｜tool▁sep｜>"),
    spelling: Some(Spelling {
        clues: &["<｜tool▁sep｜>", "```json"],
        lacks_tools: true,
        opening: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>",
        middle: "\n```json\n",
        close: "\n```<｜tool▁call▁end｜>",
        next: "\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
        end: "<｜tool▁calls▁end｜>",
    }),
    ..DEEPSEEK
};

/// `DeepSeek` V3.2.
const DSML: CallSyntax = CallSyntax {
    signs: &[r#"<｜DSML｜function_calls><｜DSML｜invokename="NAME">"#],
    openings: &[r#"<｜DSML｜function_calls> <｜DSML｜invoke name=""#],
    middle: r#"">"#,
    arguments: Arguments::Tags(&TagLayout {
        open: r#" <｜DSML｜parameter name=""#,
        after_key: &[r#"" string="true">"#, r#"" string="false">"#],
        lead: "",
        close: "</｜DSML｜parameter>",
        end: " </｜DSML｜invoke>",
        has_python_words: false,
    }),
    next: Some(r#" <｜DSML｜invoke name=""#),
    end: " </｜DSML｜function_calls>",
    triggers: &["<｜DSML｜function_calls>"],
    markers: &["｜DSML｜"],
    ..USUAL
};

/// `DeepSeek` V4.
const DSML_TOOLS: CallSyntax = CallSyntax {
    signs: &[r#"<｜DSML｜tool_calls><｜DSML｜invokename="NAME">"#],
    openings: &[r#"<｜DSML｜tool_calls> <｜DSML｜invoke name=""#],
    end: " </｜DSML｜tool_calls>",
    triggers: &["<｜DSML｜tool_calls>"],
    ..DSML
};

/// Kimi K2. Some of its templates show a call's id, and not its name.
const KIMI: CallSyntax = CallSyntax {
    signs: &["<|tool_call_argument_begin|>{"],
    openings: &["<|tool_calls_section_begin|> <|tool_call_begin|> functions."],
    middle: " <|tool_call_argument_begin|> ",
    close: " <|tool_call_end|>",
    next: Some(" <|tool_call_begin|> functions."),
    end: " <|tool_calls_section_end|>",
    triggers: &["<|tool_calls_section_begin|>"],
    markers: &[
        "<|tool_calls_section_begin|>",
        "<|tool_call_begin|>",
        "<|tool_call_argument_begin|>",
        "<|tool_call_end|>",
        "<|tool_calls_section_end|>",
    ],
    ids: Ids::Numbered,
    ..USUAL
};

/// LFM2 and LFM2.5.
const PYTHON: CallSyntax = CallSyntax {
    signs: &["<|tool_call_start|>[NAME(key="],
    openings: &["<|tool_call_start|> [ "],
    arguments: Arguments::Literal(Notation::Python),
    next: Some(" , "),
    end: " ] <|tool_call_end|>",
    triggers: &["<|tool_call_start|>"],
    markers: &["<|tool_call_start|>", "<|tool_call_end|>"],
    spelling: Some(Spelling {
        clues: &["Listoftools:", "<|im_start|>"],
        lacks_tools: false,
        opening: "<|tool_call_start|>[",
        middle: "",
        close: "",
        next: ", ",
        end: "]<|tool_call_end|>",
    }),
    ..USUAL
};

/// Granite 3.
const GRANITE: CallSyntax = CallSyntax {
    signs: &[r#"<|tool_call|>[{"name":"NAME""#],
    openings: &[r#"<|tool_call|> [ { "name" : ""#],
    triggers: &["<|tool_call|>"],
    markers: &["<|tool_call|>"],
    ids: USUAL.ids,
    spelling: Some(Spelling {
        clues: &["<|tool_call|>", "<|start_of_role|>"],
        lacks_tools: false,
        opening: r#"<|tool_call|>[{"name": ""#,
        middle: r#"", "arguments": "#,
        close: "}",
        next: r#", {"name": ""#,
        end: "]",
    }),
    ..MISTRAL_LIST
};
