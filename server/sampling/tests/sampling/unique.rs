//! `uniqueItems`, which is enforced beside the grammar.

use serde_json::{Value, json};

use crate::schemas::assert_admitted;
use crate::{sampler, vocabulary};

fn set_of(items: &Value) -> Value {
    json!({"type": "array", "uniqueItems": true, "items": items})
}

#[test]
fn no_item_repeats_in_any_spelling() {
    let point = json!({"properties": {"x": {"type": "integer"}, "y": {"type": "array"}}});
    let lists = json!({"set": set_of(&json!({})), "list": {"type": "array"}});
    assert_admitted(&[
        (
            set_of(&json!({"type": "string"})),
            &[r#"["a","ab","","a,","A"]"#, r#"["a b", "ab", "[", "\"["]"#],
            &[r#"["a","b", "a"]"#, r#"["a","\u0061"]"#, r#"["\n","\u000a"]"#],
        ),
        (
            set_of(&json!({"type": "number"})),
            &["[1,10,1.01,1.1,-1,1.0001]"],
            &["[1,2,1]", "[1,1.00]", "[0.50,0.5 ]", "[0,-0]", "[10,1e1]"],
        ),
        (set_of(&point), &[r#"[{"x":1},{"x":1,"y":[1,1]},{}]"#], &[r#"[{"x":1},{ "x": 1 }]"#]),
        (set_of(&set_of(&json!({}))), &["[[1,2],[2,1],[]]"], &["[[1],[1]]", "[[1,1]]", "[[],[]]"]),
        (
            json!({"properties": lists}),
            &[r#"{"set":[1,true],"list":[1,1]}"#],
            &[r#"{"set":[null,null]}"#],
        ),
        (json!({"items": set_of(&json!({}))}), &["[[1],[1]]"], &["[[1],[2,2]]"]),
    ]);
}

/// Its tokens span items, and it never wants to stop.
#[test]
fn a_model_is_never_led_to_where_only_a_repeat_is_left() {
    let bytes = (b' '..=b'~').map(|byte| vec![byte]);
    let longer =
        ["<end>", "[\"", "\",\"", "red\",\"red", "1,1", ",1", "ue,t", "},{"].map(Vec::from);
    let words = vocabulary(bytes.chain(longer));
    let pair = json!({"properties": {"a": {"type": "boolean"}, "b": {"enum": [1, 2]}}, "required": ["a", "b"]});
    for (items, count) in [
        (json!({"enum": ["red", "redder", "rose", 1, 11]}), 5),
        (json!({"type": ["boolean", "null"]}), 3),
        (json!({"type": "integer", "minimum": -1, "maximum": 12}), 14),
        (json!({"type": "number", "minimum": 1, "maximum": 1}), 1),
        (json!({"pattern": "^[ab]{1,2}$"}), 6),
        (pair, 4),
    ] {
        for seed in 0..5 {
            let mut random = fastrand::Rng::with_seed(seed);
            let fields = json!({"json_schema": set_of(&items), "temperature": 0});
            let mut sampler = sampler(&fields, &words).unwrap();
            let tokens = std::iter::repeat_with(|| {
                let mut logits: Vec<_> = (0..words.size()).map(|_| random.f32()).collect();
                (logits[0], logits[usize::from(b']' - b' ')]) = (-2.0, -1.0);
                sampler.sample(&logits).unwrap().token
            });
            let tokens = tokens.take(500).take_while(|&token| !words.is_end(token));
            let text: Vec<_> = tokens.flat_map(|token| words.piece(token).to_vec()).collect();
            let found: Vec<Value> = serde_json::from_slice(&text).unwrap();
            let is_new = |(index, item)| !found[..index].contains(item);
            assert!(found.len() == count && found.iter().enumerate().all(is_new), "{found:?}");
        }
    }
}
