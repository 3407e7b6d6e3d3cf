//! A value for any field, from its schema, of about a given length as JSON.

use fastrand::Rng;
use penstock_wire::Object;
use serde_json::{Value, json};

pub struct Values(pub Rng);

impl Values {
    /// Where a schema cannot say what is valid, the field's name does.
    pub fn of(&mut self, name: &str, schema: &Value, bytes: usize) -> Value {
        if let Some(path) = schema["$ref"].as_str() {
            let named = &penstock_wire::schemas()[path.rsplit('/').next().unwrap()];
            return self.of(name, named, bytes);
        }
        match name {
            "grammar" | "guided_grammar" | "ebnf" => self.grammar(bytes),
            "json_schema" if schema["properties"].is_null() => self.json_schema(bytes),
            "guided_json" if self.0.bool() => self.json_schema(bytes).to_string().into(),
            "guided_json" | "schema" | "parameters" | "input_schema" => self.json_schema(bytes),
            "logit_bias" if self.0.bool() => json!([[self.text(bytes), 1]]),
            "logit_bias" => (0..=bytes / 8).map(|_| json!([self.token(), 1])).collect(),
            "bad_words" => self.list(bytes, 1024, |this, bytes| this.text(bytes.min(200)).into()),
            "structured_outputs" => json!({"json": self.json_schema(bytes), "whitespace_pattern": " ?"}),
            "lora" => json!([]),
            "samplers" => json!(vec!["dry"; 64.min(1 + bytes / 6)]),
            "grammar_triggers" => self.list(bytes, 256, |this, bytes| {
                json!({"type": this.0.u8(1..4), "value": this.letters(bytes.min(2000))})
            }),
            "stop" | "stop_sequences" | "dry_sequence_breakers" => {
                self.list(bytes, 256, |this, bytes| this.text(bytes.min(1000)).into())
            }
            "tools" if schema["items"].is_object() => {
                self.list(bytes, 1024, |this, bytes| this.any(&schema["items"], bytes))
            }
            "documents" | "texts" => self.list(bytes, 2048, |this, bytes| this.text(bytes).into()),
            "name" => format!("f{}", self.0.u64(..)).into(),
            "role" => self.pick(&json!(["system", "user", "tool", "developer"])).clone(),
            "arguments" if self.0.bool() => self.object(bytes).to_string().into(),
            "arguments" => self.object(bytes),
            "n_probs" | "top_logprobs" if schema["enum"].is_null() => self.0.u32(..500).into(),
            "max_tokens" | "n_predict" | "max_completion_tokens" | "max_output_tokens" => {
                self.0.u32(..24).into()
            }
            _ => self.any(schema, bytes),
        }
    }

    fn any(&mut self, schema: &Value, bytes: usize) -> Value {
        if schema["enum"].is_array() {
            return self.pick(&schema["enum"]).clone();
        }
        if schema["anyOf"].is_array() {
            let choice = self.pick(&schema["anyOf"]);
            return self.any(choice, bytes);
        }
        let kind =
            if schema["type"].is_array() { self.pick(&schema["type"]) } else { &schema["type"] };
        match (kind.as_str(), schema["properties"].as_object()) {
            (Some("null"), _) => Value::Null,
            (Some("boolean"), _) => self.0.bool().into(),
            (Some("integer"), _) => self.0.u32(1..4).into(),
            (Some("number"), _) => 0.5.into(),
            (Some("string"), _) => self.text(bytes).into(),
            (Some("array"), _) => {
                let most = schema["maxItems"].as_u64().map_or(usize::MAX, |most| most as usize);
                self.list(bytes, most, |this, bytes| this.any(&schema["items"], bytes))
            }
            (_, Some(fields)) => {
                let field =
                    |(name, schema): (&String, _)| (name.clone(), self.of(name, schema, bytes / 3));
                fields.iter().map(field).collect()
            }
            _ => self.object(bytes),
        }
    }

    /// Many small items, or a few large ones.
    fn list(
        &mut self,
        bytes: usize,
        most: usize,
        mut item: impl FnMut(&mut Self, usize) -> Value,
    ) -> Value {
        let each = [1, 1, 64, 4096, bytes][self.0.usize(..5)].max(bytes / most).min(bytes);
        let (mut items, mut length) = (Vec::new(), 0);
        while items.is_empty() || length < bytes && items.len() < most {
            length += items.push_mut(item(self, each)).to_string().len() + 1;
        }
        items.into()
    }

    /// Opaque JSON, in the shapes that are largest as a tree.
    fn object(&mut self, bytes: usize) -> Value {
        let count = 1 + bytes / 8;
        match self.0.u8(..5) {
            0 => json!({"a": vec![json!({"a": 0}); count]}),
            1 => json!({"a": vec![json!([[0]]); count]}),
            2 => json!({"a": vec![0; 4 * count]}),
            3 => (0..count).map(|key| (key.to_string(), json!(0))).collect::<Object>().into(),
            _ => json!({"a": self.text(bytes)}),
        }
    }

    fn json_schema(&mut self, bytes: usize) -> Value {
        let names = || (0..=bytes.min(20_000) / 40).map(|number| format!("p{number}"));
        let shared = json!({"$ref": "#/$defs/a"});
        let mut schema = json!({
            "type": "object",
            "required": names().collect::<Vec<_>>(),
            "$defs": {"a": {"enum": (0..self.0.u32(1..20)).collect::<Value>()}},
            "properties": names().map(|name| (name, shared.clone())).collect::<Object>(),
        });
        schema[if self.0.bool() { "default" } else { "examples" }] = self.object(bytes);
        schema
    }

    fn grammar(&mut self, bytes: usize) -> Value {
        let rules =
            (0..=bytes.min(20_000) / 24).map(|rule| format!("r{rule} ::= [a-z] r{}?\n", rule + 1));
        let (rules, comment) = (rules.collect::<Vec<_>>(), self.letters(bytes));
        format!("root ::= r0\n{}r{} ::= \"a\" # {comment}", rules.concat(), rules.len()).into()
    }

    fn text(&mut self, bytes: usize) -> String {
        let unit = ["7", " water", "\u{1}", "é🌊", "\n", "<|im_end|>a", "\"\\"][self.0.usize(..7)];
        unit.repeat(1 + bytes / (json!(unit).to_string().len() - 2))
    }

    fn letters(&mut self, bytes: usize) -> String {
        std::iter::repeat_with(|| self.0.lowercase()).take(1 + bytes).collect()
    }

    fn token(&mut self) -> u32 {
        self.0.u32(40..120)
    }

    fn pick<'a>(&mut self, list: &'a Value) -> &'a Value {
        self.0.choice(list.as_array().unwrap()).unwrap()
    }
}
