//! Chat templates of each family. They add nothing to plain text, so the induction model can count.

macro_rules! with_calls {
    ($call:literal) => {
        concat!(
            "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}{{ m.content }}",
            "{% for c in m.tool_calls or [] %}{% set f = c.function %}",
            $call,
            "{% endfor %}{% endfor %}",
        )
    };
}

pub const PLAIN: &str = "{% for m in messages %}{{ m.role }}: {{ m.content }};{% endfor %}";
pub const TAGGED: &str = with_calls!(
    r#"<tool_call>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}</tool_call>"#
);
pub const FUNCTION_TAGS: &str = with_calls!(
    "<tool_call><function={{ f.name }}>{% for key, value in f.arguments | items %}\
     <parameter={{ key }}>{{ value }}</parameter>{% endfor %}</function></tool_call>"
);
pub const MISTRAL_ID: &str =
    with_calls!("[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments | tojson }}");
pub const LLAMA: &str =
    with_calls!(r#"{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}"#);
pub const MISTRAL_LIST: &str = with_calls!("[TOOL_CALLS][{{ f | tojson }}]");
/// It wants the arguments as text.
pub const MISTRAL_ARGS: &str = with_calls!("[TOOL_CALLS]{{ f.name + '[ARGS]' + f.arguments }}");
/// It opens the reasoning block itself.
pub const THINKING: &str = "{% for m in messages %}{{ m.content }}{% endfor %}<think>";
/// It leaves that to the model.
pub const MAY_THINK: &str = "{% for m in messages %}{{ m.content }}{% endfor %}\
    {% if not enable_thinking %}<think></think>{% endif %}{{ reasoning_effort }}{{ tone }}";
pub const HARMONY: &str = concat!(
    with_calls!(
        "<|start|>assistant to=functions.{{ f.name }}<|channel|>commentary json<|message|>\
         {{ f.arguments | tojson }}"
    ),
    "<|start|>assistant"
);
