//! How each family of models writes its calls and its reasoning, as [patterns](crate::pattern).

/// A call is an opening (or `next`), the name, `middle`, the arguments and `close`.
#[derive(Debug, PartialEq, Eq)]
pub struct CallSyntax {
    /// What a template of this family makes of a call of `NAME`, less the white space.
    pub signs: &'static [&'static str],
    pub openings: &'static [&'static str],
    pub middle: &'static str,
    /// Whether the arguments are [tags](crate::parameters), and not a JSON object.
    pub has_tags: bool,
    pub close: &'static str,
    /// What opens a further call, if there can be one.
    pub next: Option<&'static str>,
    /// What follows the last call.
    pub end: &'static str,
    /// The starts of openings that commit the model to a call. A syntax without any cannot be
    /// told from other JSON until the name, and counts only at the start of an answer.
    pub triggers: &'static [&'static str],
    /// Markup that may be control tokens.
    pub markers: &'static [&'static str],
    pub id_length: usize,
}

impl CallSyntax {
    /// The openings that count inside a reasoning block, where a model may also talk about its markup.
    pub fn openings_in_thought(&self) -> &'static [&'static str] {
        if self.triggers.is_empty() { &[] } else { &self.openings[..1] }
    }
}

const ARGUMENTS: &str = r#"" , "arguments" : "#;

/// Hermes and Qwen, and the syntax that is taught to a model whose template has none.
pub const TAGGED: CallSyntax = CallSyntax {
    signs: &[r#"<tool_call>{"name":"NAME""#, r#"<tool_call>{"arguments":"#],
    openings: &[r#"<tool_call> { "name" : ""#],
    middle: ARGUMENTS,
    has_tags: false,
    close: " } </tool_call>",
    next: Some(r#" <tool_call> { "name" : ""#),
    end: "",
    triggers: &["<tool_call> {"],
    markers: &["<tool_call>", "</tool_call>"],
    id_length: 32,
};

/// Qwen3-Coder, which often leaves out the first tag.
pub const FUNCTION_TAGS: CallSyntax = CallSyntax {
    signs: &["<tool_call><function=NAME><parameter=key>value</parameter></function>"],
    openings: &["<tool_call> <function=", "<function="],
    middle: ">",
    has_tags: true,
    close: " </tool_call>",
    next: Some(" <tool_call> <function="),
    triggers: &["<tool_call> <", "<function="],
    ..TAGGED
};

pub const LLAMA: CallSyntax = CallSyntax {
    signs: &[r#"{"name":"NAME","parameters":"#],
    openings: &[r#"{ "name" : ""#, r#"{ "type" : "function" , "name" : ""#],
    middle: r#"" , "parameters" : "#,
    has_tags: false,
    close: " }",
    next: None,
    end: "",
    triggers: &[],
    markers: &[],
    id_length: 32,
};

/// Mistral's templates refuse an id of any other length.
pub const SHORT_ID: usize = 9;

pub const MISTRAL_LIST: CallSyntax = CallSyntax {
    signs: &["[TOOL_CALLS][{"],
    openings: &[r#"[TOOL_CALLS] [ { "name" : ""#],
    middle: ARGUMENTS,
    has_tags: false,
    close: " }",
    next: Some(r#" , { "name" : ""#),
    end: " ]",
    triggers: &["[TOOL_CALLS]"],
    markers: &["[TOOL_CALLS]"],
    id_length: SHORT_ID,
};

/// Some of these templates show an id before the arguments, which the model need not write.
pub const MISTRAL_ARGS: CallSyntax = CallSyntax {
    signs: &["[TOOL_CALLS]NAME[ARGS]", "[TOOL_CALLS]NAME[CALL_ID]"],
    openings: &["[TOOL_CALLS]"],
    middle: "[ARGS] ",
    close: "",
    next: Some(" [TOOL_CALLS]"),
    end: "",
    markers: &["[TOOL_CALLS]", "[ARGS]"],
    ..MISTRAL_LIST
};

pub const CALL_SYNTAXES: [&CallSyntax; 5] =
    [&TAGGED, &FUNCTION_TAGS, &MISTRAL_LIST, &MISTRAL_ARGS, &LLAMA];

/// The tags around a reasoning block. The first character of `end` occurs in it only once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tags {
    pub start: &'static str,
    pub end: &'static str,
}

impl Tags {
    /// Markup that may be control tokens. Gemma 4's start is one of them and a word.
    pub fn markers(self) -> [&'static str; 2] {
        [self.start.split_inclusive('>').next().unwrap_or(self.start), self.end]
    }
}

pub const REASONING_TAGS: [Tags; 6] = [
    Tags { start: "<think>", end: "</think>" },
    Tags { start: "[THINK]", end: "[/THINK]" },
    Tags { start: "<|channel>thought", end: "<channel|>" },
    Tags { start: "<|START_THINKING|>", end: "<|END_THINKING|>" },
    Tags { start: "<seed:think>", end: "</seed:think>" },
    Tags { start: "<mm:think>", end: "</mm:think>" },
];
