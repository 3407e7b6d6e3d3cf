//! Tiny models whose special tokens and chat template are those of a family.

use penstock_testkit::{Encoding, GgufValue, Shape, TempModel, TinyModel, vocabulary};

pub struct Family {
    pub name: &'static str,
    /// The first starts a text, and the second ends an answer.
    tokens: &'static [&'static str],
    pub template: &'static str,
}

macro_rules! chatml {
    ($call:literal, $opening:literal) => {
        concat!(
            "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}\
             {% for m in messages %}<|im_start|>{{ m.role }}\n\
             {% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}\
             {{ m.content }}{% for c in m.tool_calls or [] %}{% set f = c.function %}",
            $call,
            "{% endfor %}<|im_end|>\n{% endfor %}\
             {% if add_generation_prompt %}<|im_start|>assistant\n",
            $opening,
            "{% endif %}",
        )
    };
}

const CHATML_TOKENS: &[&str] = &["<|im_start|>", "<|im_end|>"];

pub const FAMILIES: [Family; 6] = [
    Family { name: "chatml", tokens: CHATML_TOKENS, template: vocabulary::CHAT_TEMPLATE },
    Family {
        name: "tagged calls, and reasoning that can be switched off",
        tokens: CHATML_TOKENS,
        template: chatml!(
            r#"<tool_call>{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}</tool_call>"#,
            "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
        ),
    },
    Family {
        name: "function tags, and reasoning that is always open",
        tokens: CHATML_TOKENS,
        template: chatml!(
            "<tool_call><function={{ f.name }}>{% for key, value in f.arguments | items %}\
             <parameter={{ key }}>{{ value }}</parameter>{% endfor %}</function></tool_call>",
            "<think>\n"
        ),
    },
    Family {
        name: "llama",
        tokens: &["<|begin_of_text|>", "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"],
        template: "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}\
            {% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n\
            {{ m.content | trim }}{% for c in m.tool_calls or [] %}\
            {\"name\": \"{{ c.function.name }}\", \"parameters\": {{ c.function.arguments | tojson }}}\
            {% endfor %}<|eot_id|>{% endfor %}\
            {% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}",
    },
    Family {
        name: "mistral",
        tokens: &["<s>", "</s>", "[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]"],
        template: "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}\
            {% for m in messages %}{% if m.role == 'assistant' %}{{ m.content }}\
            {% for c in m.tool_calls or [] %}[TOOL_CALLS]{{ c.function.name }}[ARGS]\
            {{ c.function.arguments | tojson }}{% endfor %}{{ eos_token }}\
            {% else %}[INST] {{ m.content }}[/INST]{% endif %}{% endfor %}",
    },
    Family {
        name: "gemma",
        tokens: &["<bos>", "<end_of_turn>", "<start_of_turn>"],
        template: "{{ bos_token }}{% set is_led = messages[0].role == 'system' %}\
            {% for m in (messages[1:] if is_led else messages) %}\
            {% if (m.role == 'user') != (loop.index0 % 2 == 0) %}\
            {{ raise_exception('The roles must take turns') }}{% endif %}\
            <start_of_turn>{{ 'model' if m.role == 'assistant' else m.role }}\n\
            {% if loop.first and is_led %}{{ messages[0].content + '\n\n' }}{% endif %}\
            {{ m.content | trim }}<end_of_turn>\n{% endfor %}\
            {% if add_generation_prompt %}<start_of_turn>model\n{% endif %}",
    },
];

impl Family {
    pub fn model(&self) -> TempModel {
        model_with(self.tokens, self.template)
    }
}

/// The first two tokens take the places of the usual first and last ones.
pub fn model_with(tokens: &[&str], template: &str) -> TempModel {
    const CONTROL: i32 = 3;
    let (ends, more) = tokens.split_at(2);
    let shape = Shape { context: 256, padding: more.len(), ..Shape::default() };
    let mut gguf = TinyModel::random_with(shape, 1).gguf(Encoding::Q8_0);
    let mut list = |key: &str| match gguf.metadata.remove(key) {
        Some(GgufValue::List(items)) => items[..vocabulary::tokens().len()].to_vec(),
        other => panic!("{key} is {other:?}"),
    };
    let (mut spellings, mut types) =
        (list("tokenizer.ggml.tokens"), list("tokenizer.ggml.token_type"));
    spellings.splice(1..3, ends.iter().map(|&token| token.into()));
    spellings.extend(more.iter().map(|&token| token.into()));
    types.extend(more.iter().map(|_| CONTROL.into()));
    gguf.set("tokenizer.ggml.tokens", spellings);
    gguf.set("tokenizer.ggml.token_type", types);
    gguf.set("tokenizer.chat_template", template);
    gguf.temp()
}
