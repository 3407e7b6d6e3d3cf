//! A small template in each family's syntax, and what its model would write.

use std::sync::LazyLock;

use penstock_chat::ChatFormat;

pub struct Family {
    pub name: &'static str,
    /// What the template writes for an assistant's message `m`. `@calls` begins a loop over its
    /// calls `c`, whose functions are `f`.
    answer: &'static str,
    /// It reasons `Hm.`, says `So`, and makes [`CALLS`].
    pub output: &'static str,
    /// The special tokens of its vocabulary.
    pub tokens: &'static str,
    lists_tools: bool,
}

/// A family without parallel calls makes only the first.
pub const CALLS: [(&str, &str); 2] =
    [("get_all", r#"{"city": "7", "days": [1, 2], "exact": true}"#), ("get", "{}")];

impl Family {
    /// Probing a template takes a while, so the tests share the result.
    pub fn format(&self) -> &'static ChatFormat {
        static ALL: LazyLock<Vec<ChatFormat>> =
            LazyLock::new(|| FAMILIES.iter().map(|it| crate::format(&it.template())).collect());
        &ALL[FAMILIES.iter().position(|it| it.name == self.name).unwrap()]
    }

    fn template(&self) -> String {
        let tools = if self.lists_tools { "{{ tools | tojson if tools }}" } else { "" };
        let role = if self.name == "gpt-oss" { "<|start|>assistant" } else { "(assistant)" };
        let answer = self
            .answer
            .replace("@calls", "{% for c in m.tool_calls or [] %}{% set f = c.function %}");
        format!(
            "{tools}{{% for m in messages %}}{{% if m.role == 'assistant' %}}{role}{answer}\
             {{% else %}}({{{{ m.role }}}}){{{{ m.content }}}}{{% endif %}}{{% endfor %}}{role}"
        )
    }
}

macro_rules! reasoned {
    ($($part:literal),+) => {
        concat!("<think>{{ m.reasoning_content }}</think>{{ m.content }}", $($part),+)
    };
}

const DEEPSEEK: &str = "<｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜> <｜tool▁call▁end｜> <｜tool▁calls▁end｜>";
const GLM: &str = "<tool_call> </tool_call> <arg_key> </arg_key> <arg_value> </arg_value>";
const LFM2: &str = "<|tool_call_start|> <|tool_call_end|>";

pub const GPT_OSS: Family = Family {
    name: "gpt-oss",
    answer: "{% if '<|channel|>' in m.content ~ m.thinking %}{{ raise_exception('channel') }}
        {%- elif not m.tool_calls %}<|channel|>final<|message|>{{ m.content }}<|end|>
        {%- elif m.content and m.thinking %}{{ raise_exception('both') }}
        {%- else %}{% set f = m.tool_calls[0].function %}{% if m.content or m.thinking -%}
        <|channel|>analysis<|message|>{{ m.content or m.thinking }}<|end|><|start|>assistant
        {%- endif %}{{ ' to=functions.' ~ f.name }}<|channel|>commentary json<|message|>
        {{- f.arguments | tojson }}<|call|>{% endif %}",
    output: "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary\
        <|message|>So<|end|><|start|>assistant to=functions.get_all<|channel|>commentary json\
        <|message|>{\"city\": \"7\", \"days\": [1, 2], \"exact\": true}",
    tokens: "<|start|> <|channel|> <|constrain|> <|message|> <|end|>",
    lists_tools: true,
};

pub const KIMI: Family = Family {
    name: "Kimi K2",
    answer: reasoned!(
        "@calls{{ '<|tool_calls_section_begin|>' if loop.first }}<|tool_call_begin|>{{ c.id }}",
        "<|tool_call_argument_begin|>{{ f.arguments | tojson }}<|tool_call_end|>",
        "{{ '<|tool_calls_section_end|>' if loop.last }}{% endfor %}"
    ),
    output: "<think>Hm.</think>So<|tool_calls_section_begin|><|tool_call_begin|>functions.get_all:3\
        <|tool_call_argument_begin|>{\"city\": \"7\", \"days\": [1, 2], \"exact\": true}\
        <|tool_call_end|><|tool_call_begin|>functions.get:14<|tool_call_argument_begin|>{}\
        <|tool_call_end|><|tool_calls_section_end|>",
    tokens: "<|tool_calls_section_begin|> <|tool_call_begin|> <|tool_call_argument_begin|> \
        <|tool_call_end|> <|tool_calls_section_end|>",
    lists_tools: true,
};

pub const GEMMA: Family = Family {
    name: "Gemma 4",
    answer: r#"{% set quote = '<|"|>' %}{% if m.tool_calls and m.reasoning_content %}
        {{- '<|channel>thought\n' ~ m.reasoning_content ~ '\n<channel|>' }}{% endif -%}
        @calls<|tool_call>call:{{ f.name ~ '{' }}{% for k, v in f.arguments | items %}{{ k }}:
        {{- quote ~ v ~ quote if v is string else v | tojson | replace(' ', '') }}
        {{- ',' if not loop.last }}{% endfor %}}<tool_call|>{% endfor %}{{ m.content }}"#,
    output: "<|channel>thought\nHm.\n<channel|>So<|tool_call>call:get_all{city:<|\"|>7<|\"|>,\
        days:[1,2],exact:true}<tool_call|><|tool_call>call:get{}<tool_call|>",
    tokens: r#"<|channel> <channel|> <|tool_call> <tool_call|> <|"|>"#,
    lists_tools: true,
};

pub const DEEPSEEK_V3: Family = Family {
    name: "DeepSeek V3 and R1",
    answer: "{# <think> #}{% if m.content is none %}@calls{{ 'function<｜tool▁sep｜>' ~ f.name }}
        {{- '```json' }}{% endfor %}{% else %}{{ m.content }}{% endif %}",
    output: "<think>\nHm.\n</think>\nSo<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>\
        get_all\n```json\n{\"city\": \"7\", \"days\": [1, 2], \"exact\": true}\n```<｜tool▁call▁end｜>\n\
        <｜tool▁call▁begin｜>function<｜tool▁sep｜>get\n```json\n{}\n```<｜tool▁call▁end｜>\
        <｜tool▁calls▁end｜>",
    tokens: DEEPSEEK,
    lists_tools: false,
};

pub const FAMILIES: [Family; 14] = [
    GPT_OSS,
    KIMI,
    GEMMA,
    DEEPSEEK_V3,
    Family {
        name: "DeepSeek V3.1",
        answer: reasoned!(
            "@calls{{ '<｜tool▁calls▁begin｜>' if loop.first }}<｜tool▁call▁begin｜>{{ f.name }}",
            "<｜tool▁sep｜>{{ '' + f.arguments }}<｜tool▁call▁end｜>",
            "{{ '<｜tool▁calls▁end｜>' if loop.last }}{% endfor %}"
        ),
        output: "<think>Hm.</think>So<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>get_all<｜tool▁sep｜>\
            {\"city\": \"7\", \"days\": [1, 2], \"exact\": true}<｜tool▁call▁end｜><｜tool▁call▁begin｜>\
            get<｜tool▁sep｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
        tokens: DEEPSEEK,
        lists_tools: false,
    },
    Family {
        name: "DeepSeek V3.2",
        answer: reasoned!(
            r#"@calls{{ '\n\n<｜DSML｜function_calls>\n' if loop.first }}"#,
            r#"<｜DSML｜invoke name="{{ f.name }}">{% for k, v in f.arguments | items %}"#,
            r#"<｜DSML｜parameter name="{{ k }}" string="{{ (v is string) | tojson }}">"#,
            "{{ v if v is string else v | tojson }}</｜DSML｜parameter>{% endfor %}",
            "</｜DSML｜invoke>{{ '</｜DSML｜function_calls>' if loop.last }}{% endfor %}"
        ),
        output: "<think>Hm.</think>So\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name=\"get_all\">\
            <｜DSML｜parameter name=\"city\" string=\"true\">7</｜DSML｜parameter>\
            <｜DSML｜parameter name=\"days\" string=\"false\">[1, 2]</｜DSML｜parameter>\
            <｜DSML｜parameter name=\"exact\" string=\"false\">true</｜DSML｜parameter>\
            </｜DSML｜invoke><｜DSML｜invoke name=\"get\"></｜DSML｜invoke></｜DSML｜function_calls>",
        tokens: "｜DSML｜",
        lists_tools: true,
    },
    Family {
        name: "GLM-4.6",
        answer: reasoned!(
            r"@calls{{ '\n<tool_call>' ~ f.name ~ '\n' }}{% for k, v in f.arguments | items %}",
            "<arg_key>{{ k }}</arg_key>\n<arg_value>{{ v if v is string else v | tojson }}",
            "</arg_value>\n{% endfor %}</tool_call>{% endfor %}"
        ),
        output: "<think>Hm.</think>So\n<tool_call>get_all\n<arg_key>city</arg_key>\n<arg_value>7\
            </arg_value>\n<arg_key>days</arg_key>\n<arg_value>[1, 2]</arg_value>\n<arg_key>exact\
            </arg_key>\n<arg_value>true</arg_value>\n</tool_call>\n<tool_call>get\n</tool_call>",
        tokens: GLM,
        lists_tools: true,
    },
    Family {
        name: "GLM-4.7",
        answer: reasoned!(
            "@calls<tool_call>{{ f.name }}{% for k, v in f.arguments | items %}<arg_key>{{ k }}",
            "</arg_key><arg_value>{{ v if v is string else v | tojson }}</arg_value>{% endfor %}",
            "</tool_call>{% endfor %}"
        ),
        output: "<think>Hm.</think>So<tool_call>get_all<arg_key>city</arg_key><arg_value>7\
            </arg_value><arg_key>days</arg_key><arg_value>[1, 2]</arg_value><arg_key>exact\
            </arg_key><arg_value>true</arg_value></tool_call><tool_call>get</tool_call>",
        tokens: GLM,
        lists_tools: true,
    },
    Family {
        name: "LFM2",
        answer: "{# <think> <|im_start|> List of tools: #}{{ m.content }}",
        output: "<think>\nHm.\n</think>\nSo<|tool_call_start|>\
            [get_all(city=\"7\", days=[1, 2], exact=True), get()]<|tool_call_end|>",
        tokens: LFM2,
        lists_tools: true,
    },
    Family {
        name: "LFM2.5",
        answer: r#"<think>{{ m.thinking }}</think>{{ m.content }}@calls
            {{- '<|tool_call_start|>[' if loop.first else ', ' }}{{ f.name }}(
            {%- for k, v in f.arguments | items %}{{ k }}={{ "'" ~ v ~ "'" if v is string else v }}
            {{- ', ' if not loop.last }}{% endfor %}){{ ']<|tool_call_end|>' if loop.last }}
            {%- endfor %}"#,
        output: "<think>Hm.</think>So<|tool_call_start|>\
            [get_all(city='7', days=[1, 2], exact=True), get()]<|tool_call_end|>",
        tokens: LFM2,
        lists_tools: true,
    },
    Family {
        name: "Granite 3.3",
        answer: "{# <think> <|start_of_role|> <|tool_call|> #}{{ m.content }}",
        output: "<think>\nHm.\n</think>\nSo<|tool_call|>[{\"name\": \"get_all\", \"arguments\": \
            {\"city\": \"7\", \"days\": [1, 2], \"exact\": true}}, \
            {\"name\": \"get\", \"arguments\": {}}]",
        tokens: "<|tool_call|>",
        lists_tools: true,
    },
    Family {
        name: "SmolLM3",
        answer: r#"{# <think> <tool_call>{"name": #}{{ m.content }}"#,
        output: "<think>\nHm.\n</think>\nSo\n<tool_call>\n{\"name\": \"get_all\", \"arguments\": \
            {\"city\": \"7\", \"days\": [1, 2], \"exact\": true}}\n</tool_call>\n\
            <tool_call>\n{\"name\": \"get\", \"arguments\": {}}\n</tool_call>",
        tokens: "<tool_call> </tool_call>",
        lists_tools: true,
    },
    Family {
        name: "Ministral 3",
        answer: "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}
            {{- '[THINK]' ~ part.thinking ~ '[/THINK]' if part.thinking else part.text }}
            {%- endfor %}{% endif %}@calls[TOOL_CALLS]{{ f.name }}[ARGS]
            {{- f.arguments | tojson }}{% endfor %}",
        output: "[THINK]Hm.[/THINK]So[TOOL_CALLS]get_all[ARGS]\
            {\"city\": \"7\", \"days\": [1, 2], \"exact\": true}[TOOL_CALLS]get[ARGS]{}",
        tokens: "[THINK] [/THINK] [TOOL_CALLS] [ARGS]",
        lists_tools: true,
    },
    Family {
        name: "Qwen3.5 and Nemotron 3",
        answer: reasoned!(
            r"@calls{{ '\n' }}<tool_call><function={{ f.name }}>{% for k, v in f.arguments | items %}",
            "<parameter={{ k }}>\n{{ v }}\n</parameter>{% endfor %}</function></tool_call>",
            "{% endfor %}"
        ),
        output: "<think>Hm.</think>So\n<tool_call><function=get_all><parameter=city>\n7\n\
            </parameter><parameter=days>\n[1, 2]\n</parameter><parameter=exact>\nTrue\n</parameter>\
            </function></tool_call>\n<tool_call><function=get></function></tool_call>",
        tokens: "<tool_call> </tool_call>",
        lists_tools: true,
    },
];
