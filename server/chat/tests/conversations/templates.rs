//! Each has the demands of one family, and little else.

/// As Qwen3: it takes anything, and shows no ids.
pub const LENIENT: &str = r#"{% if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}({{ m.role }}){{ m.content }}{% for c in m.tool_calls or [] -%}
<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
{%- endfor %}{% endfor %}"#;

/// As Hermes: it drops the text beside calls, and roles that it does not know.
pub const CALLS_ONLY: &str = r#"{% if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages if m.role in ['system', 'user', 'assistant', 'tool'] %}({{ m.role }})
{%- for c in m.tool_calls or [] -%}
<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
{%- else %}{{ m.content }}{% endfor %}{% endfor %}"#;

/// As Qwen3.5: one system message, a real question, and reasoning only after the last of those.
pub const ONE_SYSTEM: &str = "{% set n = namespace(last=-1) %}
{%- for m in messages %}{% if m.role == 'user' and not m.content.startswith('<tool_response>') %}
{%- set n.last = loop.index0 %}{% endif %}{% endfor %}
{%- if n.last < 0 %}{{ raise_exception('no question') }}{% endif %}
{%- if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}
{%- if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif -%}
({{ m.role }}){% if loop.index0 > n.last %}{{ m.reasoning_content }}{% endif %}{{ m.content }}
{%- for c in m.tool_calls or [] %}<tool_call><function={{ c.function.name }}>
{%- for key, value in c.function.arguments | items %}<parameter={{ key }}>
{{- value if value is string else value | tojson }}</parameter>
{%- endfor %}</function>{% endfor %}{% endfor %}";

/// As Mistral Nemo: roles alternate, ids are short, and the system message needs a final question.
pub const ALTERNATING: &str =
    "{% set system = messages[0].content if messages[0].role == 'system' %}
{%- set n = namespace(turn=0) %}{% if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages[(0 if system is undefined else 1):] %}
{%- if m.tool_calls %}[TOOL_CALLS][{% for c in m.tool_calls %}
{%- if c.id | length != 9 %}{{ raise_exception('id') }}{% endif %}
{{- c.function | tojson }}{{ c.id }}{% endfor %}]
{%- elif m.role == 'tool' %}
{%- if m.tool_call_id | length != 9 %}{{ raise_exception('id') }}{% endif -%}
({{ m.tool_call_id }}){{ m.content }}
{%- elif m.role != ['user', 'assistant'][n.turn % 2] %}{{ raise_exception('alternate') }}
{%- else %}{% set n.turn = n.turn + 1 %}({{ m.role }})
{%- if loop.last and m.role == 'user' and system %}{{ system + '\\n\\n' }}{% endif %}{{ m.content }}
{%- endif %}{% endfor %}";

/// As Ministral: no answer is empty. It wants arguments as text, and the function's name in a result.
pub const NEVER_EMPTY: &str = "{% if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}({{ m.name if m.role == 'tool' else m.role }}){{ m.content }}
{%- if m.role == 'tool' and not m.name %}{{ raise_exception('name') }}{% endif %}
{%- if m.role == 'assistant' and not (m.content or m.tool_calls) %}{{ raise_exception('empty') }}
{%- elif m.role == 'user' and loop.previtem and loop.previtem.role == 'tool' %}
{{- raise_exception('answer first') }}{% endif %}
{%- for c in m.tool_calls or [] %}[TOOL_CALLS]{{ c.function.name + '[ARGS]' + c.function.arguments }}
{%- endfor %}{% endfor %}";

/// As Llama 3: one call at a time, and the first turn is taken for the user's.
pub const ONE_CALL: &str = r#"{% if tools %}{{ tools | tojson }}{% endif %}
{%- set start = 1 if messages[0].role == 'system' else 0 %}
{%- for m in messages %}{% if loop.index0 == start %}(user){{ m.content }}
{%- elif not m.tool_calls %}({{ m.role }}){{ m.content }}
{%- elif m.tool_calls | length > 1 %}{{ raise_exception('one call') }}
{%- else %}{% set f = m.tool_calls[0].function -%}
(assistant){"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}
{%- endif %}{% endfor %}"#;

/// As Gemma 2: two roles, in turn.
pub const TWO_ROLES: &str = "{% for m in messages %}
{%- if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('alternate') }}{% endif -%}
({{ m.role }}){{ m.content }}{% endfor %}";

/// As `DeepSeek`: all system messages are gathered at the start.
pub const GATHERING: &str = "{% for m in messages if m.role == 'system' %}{{ m.content }}{% endfor %}
{%- for m in messages if m.role in ['user', 'assistant'] %}({{ m.role }}){{ m.content }}{% endfor %}";

pub const ALL: [&str; 8] =
    [LENIENT, CALLS_ONLY, ONE_SYSTEM, ALTERNATING, NEVER_EMPTY, ONE_CALL, TWO_ROLES, GATHERING];
