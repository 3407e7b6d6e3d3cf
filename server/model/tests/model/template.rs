use std::fs;

use penstock_model::{Chat, ChatTemplate, Model, TemplateError, Tokenizer};
use penstock_testkit::{Encoding, GgufValue, vocabulary};
use serde_json::{Value, json};

use crate::{assert_refused, smallest_model};

fn messages() -> [Value; 2] {
    [
        json!({"role": "system", "content": " <b>&{{ 1 }} "}),
        json!({"role": "user", "content": "Hi"}),
    ]
}

pub fn compile(source: &str) -> Result<ChatTemplate, TemplateError> {
    ChatTemplate::new(source, &Tokenizer::open(smallest_model().temp_gguf(Encoding::F32)).unwrap())
}

fn render(source: &str) -> Result<String, TemplateError> {
    compile(source)?.render(&Chat::new(&messages()))
}

#[test]
fn a_model_without_a_template_gets_chatml_and_messages_stay_text() {
    let mut gguf = smallest_model().gguf(Encoding::F32);
    gguf.metadata.remove("tokenizer.chat_template");
    let template = Model::open(gguf.temp()).unwrap().chat_template().unwrap();
    let turns = "<|im_start|>system\n <b>&{{ 1 }} <|im_end|>\n<|im_start|>user\nHi<|im_end|>\n";
    let messages = messages();
    let mut chat = Chat::new(&messages);
    assert_eq!(template.render(&chat).unwrap(), format!("{turns}<|im_start|>assistant\n"));
    chat.add_generation_prompt = false;
    assert_eq!(template.render(&chat).unwrap(), turns);
    assert_eq!(compile("chatml").unwrap().source(), template.source());
}

#[test]
fn templates_are_read_in_the_dialect_of_transformers() {
    for (source, wanted) in [
        ("  {% if true %}\na\n  {% endif %}\nb\n", "a\nb"),
        ("{{ messages[0].content.strip().split('&')[0] }}", "<b>"),
        ("{% for m in messages[::-1] %}{{ m.role }}{% break %}{% endfor %}", "user"),
        ("{% set n = namespace(x=1) %}{% set n.x = 2 %}{{ n.x }}", "2"),
        ("{% macro twice(x) %}{{ x * 2 }}{% endmacro %}{{ twice(2) }}", "4"),
        ("{%- generation %}a{% endgeneration -%} b", "ab"),
        ("{{ bos_token }}{{ eos_token }}{{ tools is none }}", "<|im_start|><|im_end|>True"),
        ("{{ tools is iterable }} {{ 'a' is iterable }} {{ {} is mapping }}", "False True True"),
        (
            "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join }}",
            "Hi",
        ),
        ("{% for key, value in messages[1] | items %}{{ key }} {% endfor %}", "role content "),
        ("{% for m in messages if m.role != 'system' %}{{ loop.length }}{% endfor %}", "1"),
        (
            "{% for g in messages | groupby('role') %}{{ g.grouper }}{{ g.list | length }}{% endfor %}",
            "system1user1",
        ),
        (
            "{{ messages[1].items() | list }} {{ messages[1:] + [1] }}",
            "[('role', 'user'), ('content', 'Hi')] [{'role': 'user', 'content': 'Hi'}, 1]",
        ),
        (
            "{% macro m(a, n) %}{% set n.x = a %}{{ caller() }}{% endmacro %}{% set n = namespace() %}{% call m(*[-2 * 3], n=n) %}!{% endcall %}{{ n.x }}",
            "!-6",
        ),
        (
            "{% for x in [[1, [2]], 3] recursive %}{{ '<' ~ loop(x) if x is iterable else x }}{% endfor %}",
            "<1<23",
        ),
        (
            "{% set x | upper %}a{{ dict(b=1, **{'c': 2}) | length }}{% endset %}{{ '{}-{:>3}'.format(x, 1) }}",
            "A2-  1",
        ),
        (r#"{{ {1: '"\\\n\x01', 'n': nothing} | tojson }}"#, r#"{"1": "\"\\\n\u0001", "n": null}"#),
        ("{{ strftime_now('%d %b %Y') | length }}", "11"),
        ("{{ 'a' + nothing + none + 1 }}{{ nothing.at.all + 'b' }}{{ 1 + 2 }}", "a1b3"),
        ("{{ {'b': [1, none], 'a': '<é>'} | tojson }}", r#"{"b": [1, null], "a": "<é>"}"#),
        ("{{ {'a': [1], 'b': {} } | tojson(indent=1) }}", "{\n \"a\": [\n  1\n ],\n \"b\": {}\n}"),
        ("{{ '😀' | tojson(ensure_ascii=true) }}", r#""\ud83d\ude00""#),
        ("{{ [1e-7, 1e16, 0.0001, 2.0] | tojson }}", "[1e-07, 1e+16, 0.0001, 2.0]"),
        (
            "{{ {'b': 1, 'a': 2} | tojson(separators=(',', ':'), sort_keys=true) }}",
            r#"{"a":2,"b":1}"#,
        ),
    ] {
        assert_eq!(render(source).as_deref(), Ok(wanted), "{source}");
    }
}

#[test]
fn variables_reach_the_template_but_cannot_replace_the_conversation() {
    let (messages, variables) = (messages(), json!({"mood": "calm", "messages": []}));
    let mut chat = Chat::new(&messages);
    chat.variables = variables.as_object();
    let template = compile("{{ mood }} {{ messages | length }}").unwrap();
    assert_eq!(template.render(&chat).unwrap(), "calm 2");
}

#[test]
fn dates_come_from_the_conversations_time_unless_a_variable_gives_one() {
    let template = compile("{{ strftime_now('%s') }} {{ date_string }}, {{ datetime }}").unwrap();
    let (time, given) = (1_718_445_600, json!({"date_string": "today"}));
    let mut chat = Chat { time, ..Chat::new(&[]) };
    assert_eq!(template.render(&chat).unwrap(), "1718445600 15 Jun 2024, Jun 15 2024");
    chat.variables = given.as_object();
    assert_eq!(template.render(&chat).unwrap(), "1718445600 today, Jun 15 2024");
}

#[test]
fn a_template_knows_the_padding_token() {
    let mut gguf = smallest_model().gguf(Encoding::F32);
    gguf.set("tokenizer.ggml.padding_token_id", GgufValue::U32(vocabulary::id("<|im_end|>")));
    gguf.set("tokenizer.chat_template", "{{ pad_token }}a");
    let template = Model::open(gguf.temp()).unwrap().chat_template().unwrap();
    assert_eq!(template.render(&Chat::new(&[])).unwrap(), "<|im_end|>a");
}

#[test]
fn a_template_that_refuses_breaks_or_never_ends_is_an_error() {
    let refusal =
        render("{% macro no() %}{{ raise_exception('no system') }}{% endmacro %}{{ no() }}");
    assert_eq!(refusal, Err(TemplateError::Refused("no system".into())));
    assert!(matches!(render("{% if %}"), Err(TemplateError::Invalid(_))));
    for source in [
        "{{ nothing() }}",
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        "{{ 'a' * 100000000000 }}",
    ] {
        assert!(matches!(render(source), Err(TemplateError::Failed(_))), "{source}");
    }
}

#[test]
fn a_broken_template_does_not_stop_the_model_from_opening() {
    let mut gguf = smallest_model().gguf(Encoding::F32);
    gguf.set("tokenizer.chat_template", "{% if %}");
    assert!(Model::open(gguf.temp()).unwrap().chat_template().is_err());
}

#[test]
fn a_prompt_gets_one_bos_token_when_both_template_and_tokenizer_add_it() {
    let mut gguf = smallest_model().gguf(Encoding::F32);
    gguf.set("tokenizer.ggml.add_bos_token", true);
    gguf.set("tokenizer.chat_template", "{{ bos_token }}a");
    let model = Model::open(gguf.temp()).unwrap();
    let prompt = model.chat_template().unwrap().render(&Chat::new(&[])).unwrap();
    let tokenizer = model.tokenizer();
    assert_eq!(tokenizer.decode(&tokenizer.encode(&prompt, true, true), true), "<|im_start|>a");
}

#[test]
fn a_template_file_beats_the_configuration_and_tools_choose_their_own_template() {
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.tokenizer_config["chat_template"] = json!([
        {"name": "tool_use", "template": "{{ tools | tojson }}"},
        {"name": "default", "template": "configured"},
    ]);
    let folder = folder.temp();
    let render = |tools| {
        let mut chat = Chat::new(&[]);
        chat.tools = tools;
        Model::open(&folder).unwrap().chat_template().unwrap().render(&chat).unwrap()
    };
    let tools = [json!({"name": "f", "about": "g"})];
    assert_eq!(render(&[]), "configured");
    assert_eq!(render(&tools), r#"[{"name": "f", "about": "g"}]"#);
    fs::write(folder.path().join("chat_template.jinja"), "from a file").unwrap();
    assert_eq!(render(&[]), "from a file");
}

#[test]
fn a_byte_order_mark_stays_out_of_the_prompt_and_another_encoding_is_named() {
    let folder = smallest_model().temp_folder(Encoding::F32);
    fs::write(folder.path().join("chat_template.jinja"), "\u{feff}a\r\nb\r\n").unwrap();
    let template = Model::open(&folder).unwrap().chat_template().unwrap();
    assert_eq!(template.render(&Chat::new(&[])).unwrap(), "a\nb");
    let utf16 = "\u{feff}\u{e9}\r\nb".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(folder.path().join("chat_template.jinja"), utf16.collect::<Vec<_>>()).unwrap();
    let template = Model::open(&folder).unwrap().chat_template().unwrap();
    assert_eq!(template.render(&Chat::new(&[])).unwrap(), "\u{e9}\nb");
    for name in ["chat_template.jinja", "generation_config.json"] {
        fs::write(folder.path().join(name), b"{\"caf\xE9\": 1}").unwrap();
        assert_refused(&folder, &format!("{name}: it is not UTF-8 text"));
    }
}

#[test]
fn a_request_cannot_make_an_ordinary_template_write_without_bound() {
    let messages = vec![json!({}); 10_000];
    let variables = json!({"eos_token": "a".repeat(1 << 20)});
    let tools = [(0..100).fold(json!(vec![0; 100_000]), |inner, _| json!([inner]))];
    let mut chat = Chat::new(&messages);
    (chat.variables, chat.tools) = (variables.as_object(), &tools);
    for (source, cause) in [
        ("{% for message in messages %}{{ eos_token }}{% endfor %}", "MiB of memory"),
        ("{{ tools | tojson(indent=4) }}", "MiB of memory"),
    ] {
        let outcome = compile(source).unwrap().render(&chat).map(|prompt| prompt.len());
        assert!(outcome.as_ref().is_err_and(|it| it.to_string().contains(cause)), "{outcome:?}");
    }
}
