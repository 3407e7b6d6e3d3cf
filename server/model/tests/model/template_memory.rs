//! No template and no conversation takes more memory than `Chat::memory` says.

use penstock_model::{Chat, TemplateError};
use penstock_testkit::ThreadAllocations;
use serde_json::{Value, json};

use crate::template::compile;

/// Gives the length of the prompt.
#[track_caller]
fn render_within_bound(source: &str, chat: &Chat) -> Result<usize, TemplateError> {
    let template = compile(source)?;
    let (length, peak) = ThreadAllocations::peak(|| template.render(chat).map(|text| text.len()));
    let left = ThreadAllocations::held();
    assert!(peak <= chat.memory(), "{source:.200} took {peak} bytes of {}", chat.memory());
    assert!(left < 100_000, "{source:.200} left {left} bytes behind");
    length
}

/// Each has `s`, a text of 1 MB; `l`, a list that holds it; and `n`, a namespace.
const HOSTILE: &str = r"
    {% for _ in range(40) %}{% set n.s = n.s + n.s %}{% endfor %}
    {% for _ in range(40) %}{% set n.s = n.s ~ n.s %}{% endfor %}
    {% for _ in range(40) %}{% set n.s %}{{ n.s }}{{ n.s }}{% endset %}{% endfor %}
    {% for _ in range(99) %}{% set n.l = n.l + n.l %}{% endfor %}
    {% for _ in range(99) %}{% set n.e = [n.e, n.e] %}{% endfor %}{{ n.e }}
    {% for _ in range(99) %}{% set n.e = {'a': n.e, 'b': n.e} %}{% endfor %}{{ n.e | tojson }}
    {% for _ in range(99999) %}{% set n.e = [n.e] %}{% endfor %}
    {% for i in range(999) %}{% set n.l = n.l + [s ~ i] %}{% endfor %}
    {% set x %}{% for _ in range(999) %}{{ s }}{% endfor %}{% endset %}
    {% macro m() %}{% for _ in range(999) %}{{ l }}{% endfor %}{% endmacro %}{{ m() | length }}
    {% macro m(x) %}{{ m(x ~ 'a') }}{% endmacro %}{{ m(s) }}
    {% for x in range(99999) recursive %}{{ loop(range(99999)) }}{% endfor %}
    {% for _ in range(99999) %}{% macro m() %}{{ s }}{% endmacro %}{% endfor %}
    {% autoescape true %}{{ '<' * 2000000 }}{% endautoescape %}
    {% set n.me = n %}{{ n }}
    {% set n.me = [n] %}
    {% set n.me = namespace(a=n) %}
    {% for _ in l %}{{ loop.changed(loop, s) }}{% endfor %}
    {{ 'a' * 99999999 }}
    {{ ([0] * 99999999) ~ '' }}
    {{ (0, 1) * 9999999 }}
    {{ [[s] * 5] * 5 }}
    {{ s | replace('a', s) }}
    {{ s.replace('', 'bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb') }}
    {{ l | replace('a', l) }}
    {{ range(999) | join(s) }}
    {{ s.join(range(999)) }}
    {{ s | join(d='bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb') }}
    {{ ('a\n' * 9999) | indent(9999) }}
    {{ 'a\nb' | indent(width=99999999) }}
    {{ '%99999999s' | format('a') }}
    {{ '{:99999999}'.format('a') }}
    {{ ('{0}' * 99).format(s) }}
    {{ range(99) | map('indent', 999999, true) | length }}
    {{ ([s] * 5) | map('upper') | map('list') | length }}
    {{ l | map(*(['map'] * 9999)) }}
    {{ [1] | batch(9999999, 0) }}
    {{ [1] | slice(9999999) }}
    {{ s | list }}
    {{ s | sort }}
    {{ s.split('a') }}
    {{ dict(*s) }}
    {% for x in s if x %}{% endfor %}
    {{ range(999) | tojson(separators=(s, s)) }}
    {{ strftime_now('%99Y' * 99999) }}";

#[test]
fn a_hostile_template_fails_within_the_bound() {
    let start =
        "{% set s = 'a' * 1000000 %}{% set l = [s] %}{% set n = namespace(s=s, l=l, e=[]) %}";
    let chat = Chat::new(&[]);
    assert_eq!(chat.memory(), 12 << 20);
    assert_eq!(render_within_bound(&format!("{start}{{{{ n.s }}}}"), &chat), Ok(1_000_000));
    for source in HOSTILE.lines().skip(1) {
        let outcome = render_within_bound(&format!("{start}{source}"), &chat);
        let is_stopped = |cause: &str| {
            ["MiB of memory", "deep", "cannot be kept", "too long"]
                .iter()
                .any(|it| cause.contains(it))
        };
        assert!(
            matches!(&outcome, Err(TemplateError::Failed(it)) if is_stopped(it)),
            "{source}: {outcome:?}"
        );
    }
    let raised = render_within_bound(&format!("{start}{{{{ raise_exception(l) }}}}"), &chat);
    assert!(matches!(raised, Err(TemplateError::Refused(message)) if message.len() == 4096));
}

#[test]
fn a_template_that_would_overflow_the_compilers_stack_is_refused() {
    let chain = |link: &str, count| format!("{{{{ a{} }}}}", link.repeat(count));
    let prefixed = |link: &str, count| format!("{{{{ {}a }}}}", link.repeat(count));
    let elifs = |count| format!("{{% if a %}}{}{{% endif %}}", "{% elif a %}".repeat(count));
    let longest = [chain("+a", 495), chain("|e", 495), chain(" if a else a", 245), elifs(200)];
    for source in longest.into_iter().chain(["-", "not "].map(|link| prefixed(link, 990))) {
        let outcome = compile(&source).map(drop);
        assert!(!format!("{outcome:?}").contains("more than"), "{source:.20}: {outcome:?}");
    }
    for source in [chain("+a", 9999), prefixed("not ", 9999), elifs(999), "{{ a }}".repeat(9999)] {
        let error = compile(&source).unwrap_err();
        assert!(error.to_string().contains("it has more than"), "{error}");
    }
}

/// It copies each message several times, and builds the list of tools by adding to a text.
const WASTEFUL: &str = "{% set n = namespace(text='') %}\
    {% for tool in tools or [] %}{% set n.text = n.text + (tool | tojson) %}{% endfor %}{{ n.text }}\
    {% macro turn(m) %}{% set text = m.content.split('</think>')[-1].lstrip('\\n') | trim %}\
    {{ '<' + m.role + '>' + text + '</>' + '\\n' }}{% endmacro %}\
    {% for m in messages[1:] %}{{ turn(m) }}{% endfor %}";

#[test]
fn what_users_really_bring_is_rendered_within_the_bound() {
    let message = |text: &str| json!({"role": "user", "content": text});
    let tool = json!({"name": "f", "parameters": {"a": {"description": "word ".repeat(20)}}});
    let cases: [(Vec<Value>, Vec<Value>, usize); 3] = [
        (vec![message(""), message(&"a".repeat(2 << 20))], vec![], (2 << 20) + 10),
        (vec![message("Hello"); 10_001], vec![], 150_000),
        (vec![message("")], vec![tool; 1000], 155_000),
    ];
    for (messages, tools, length) in cases {
        let chat = Chat { tools: &tools, ..Chat::new(&messages) };
        assert_eq!(render_within_bound(WASTEFUL, &chat), Ok(length));
        assert!(chat.memory() < 40 << 20);
    }
}

#[test]
fn a_conversation_too_large_to_copy_fails_within_the_bound() {
    let variables = json!({"many": vec![json!({"a": 1}); 250_000]});
    let chat = Chat { variables: variables.as_object(), ..Chat::new(&[]) };
    assert_eq!(chat.memory(), 100 << 20);
    assert!(render_within_bound("a", &chat).is_err());
}
