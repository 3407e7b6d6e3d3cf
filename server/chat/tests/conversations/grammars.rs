//! What a sampler lets each family's model write.

use std::sync::Arc;

use penstock_budget::Budget;
use penstock_chat::ChatFormat;
use penstock_policy::{SamplingLayer, Settings};
use penstock_sampling::{CompiledSettings, Sampler, SamplingError, Vocabulary, VocabularyData};
use serde_json::{Value, json};

use crate::families::{FAMILIES, Family, GEMMA};
use crate::syntaxes::{asking, labelled, parsed};
use crate::with_turn;

const END: u32 = 256;

/// Its tokens are the bytes, an end, and the family's special ones, which are control tokens.
pub struct Scripted {
    pub format: &'static ChatFormat,
    vocabulary: Arc<Vocabulary>,
}

impl Scripted {
    pub fn new(family: &Family) -> Self {
        let special = ["<end>"].into_iter().chain(family.tokens.split(' ')).map(Vec::from);
        let pieces: Vec<_> = (0..=u8::MAX).map(|byte| vec![byte]).chain(special).collect();
        let (control_tokens, end_tokens) = ((END..pieces.len() as u32).collect(), vec![END]);
        let data =
            VocabularyData { pieces: pieces.clone(), control_tokens, end_tokens, ..<_>::default() };
        let tokenize = move |text: &str, _| {
            let (mut rest, mut tokens) = (text.as_bytes(), Vec::new());
            while let Some(id) = pieces.iter().rposition(|piece| rest.starts_with(piece)) {
                tokens.push(id as u32);
                rest = &rest[pieces[id].len()..];
            }
            tokens
        };
        let vocabulary = Vocabulary::new(data, tokenize).unwrap().into();
        Self { format: family.format(), vocabulary }
    }

    fn compile(
        &self,
        body: &Value,
        fields: &Value,
    ) -> Result<Arc<CompiledSettings>, SamplingError> {
        let mut layer = SamplingLayer::from_request(fields.as_object().unwrap()).unwrap();
        layer.temperature = Some(0.0);
        let markup = with_turn(self.format, body, |turn| {
            turn.steer(&mut layer, &Settings::default());
            turn.markup()
        });
        let (settings, memory) = (Settings::default().with(&layer), Budget::unlimited().share());
        let settings = settings.unwrap().into();
        CompiledSettings::with_markup(
            settings,
            markup.unwrap(),
            &self.vocabulary,
            memory.reservation(),
        )
    }

    /// The text of an answer. `prefer` sets the logits that follow the tokens so far.
    fn write(
        &self,
        compiled: &Arc<CompiledSettings>,
        limit: usize,
        mut prefer: impl FnMut(&[u32], &mut [f32]),
    ) -> String {
        let (mut sampler, mut text) = (Sampler::new(compiled, &[], 0).unwrap(), Vec::new());
        while sampler.history().last() != Some(&END) && sampler.history().len() < limit {
            let mut logits = vec![0.0; self.vocabulary.size()];
            prefer(sampler.history(), &mut logits);
            text.extend(compiled.piece(sampler.sample(&logits).unwrap().token, false));
        }
        String::from_utf8_lossy(&text).into()
    }

    /// The answer of a model that would write `script`, and that ends soon once it is stopped.
    pub fn answer(&self, body: &Value, fields: &Value, script: &str) -> String {
        self.follow(&self.compile(body, fields).unwrap(), script)
    }

    fn follow(&self, compiled: &Arc<CompiledSettings>, script: &str) -> String {
        let script = self.vocabulary.tokenize(script, true);
        self.write(compiled, script.len() + 8, |tokens, logits| {
            logits[END as usize..].fill(2.0);
            b"\"}])<".iter().for_each(|&byte| logits[usize::from(byte)] = 1.0);
            if let Some([next, ..]) = script.strip_prefix(tokens) {
                logits[*next as usize] = 3.0;
            }
        })
    }
}

#[test]
fn a_model_may_write_its_own_calls_and_no_wrong_ones() {
    for family @ Family { name, output, .. } in FAMILIES {
        let model = Scripted::new(&family);
        let [free, required, single] =
            [json!({}), json!({"tool_choice": "required"}), json!({"parallel_tool_calls": false})]
                .map(|fields| model.compile(&asking(&fields), &json!({})).unwrap());
        let admits = |compiled, script: &str| model.follow(compiled, script) == script;
        assert!(admits(&free, output), "{name}");
        for (right, wrong) in [("get_all", "get_any"), ("7", "x"), ("rue", "rux")] {
            assert!(!admits(&free, &output.replace(right, wrong)), "{name}: {wrong}");
        }
        let preamble = "<|channel|>commentary<|message|>So<|end|><|start|>assistant";
        assert!(admits(&required, &output.replace(preamble, "").replace("So", "")), "{name}");
        assert!(!admits(&required, output), "{name}");
        assert_eq!(admits(&single, output), name == "gpt-oss");
    }
}

#[test]
fn whatever_a_model_prefers_a_demanded_call_fits_its_schema() {
    let named = json!({"type": "function", "function": {"name": "get_all"}});
    let off = json!({"enable_thinking": false});
    let body = asking(&json!({"tool_choice": named, "chat_template_kwargs": off}));
    for family in FAMILIES {
        let model = Scripted::new(&family);
        let compiled = model.compile(&body, &json!({})).unwrap();
        for seed in 0..2 {
            let mut random = fastrand::Rng::with_seed(seed);
            let output =
                model.write(&compiled, 1000, |_, logits| logits.fill_with(|| random.f32()));
            let blocks = parsed(model.format, &body, &output);
            let [("get_all", json)] = labelled(&blocks)[..] else { panic!("{output:?}") };
            let call: Value = serde_json::from_str(json).expect(&output);
            let (city, days) = (call["city"].as_str().unwrap(), call["days"].as_array().unwrap());
            let fits = (1..4).contains(&city.len())
                && city.chars().all(|it| "0123456789'\\\"".contains(it))
                && days.iter().all(|day| day == 1 || day == 2)
                && (call["exact"].is_boolean() || call["exact"].is_null())
                && call.get("place").is_none_or(|place| *place == json!({"a: b": "x"}));
            assert!(fits, "{output:?}");
        }
    }
}

#[test]
fn a_spent_budget_ends_each_familys_reasoning() {
    for family in FAMILIES {
        let (model, body) = (Scripted::new(&family), asking(&json!({})));
        let script = family.output.replace("Hm.", "Hmmmmmmmm.");
        let fields = json!({"reasoning_budget_tokens": 4, "reasoning_budget_message": "!"});
        let blocks = parsed(model.format, &body, &model.answer(&body, &fields, &script));
        let found = labelled(&blocks);
        assert!(
            matches!(found[..], [("reasoning", "Hmm!" | "Hmmm!")]),
            "{}: {found:?}",
            family.name
        );
    }
}

#[test]
fn a_strict_tool_is_refused_if_its_notation_cannot_keep_items_unique() {
    let parameters = json!({"properties": {"list": {"type": "array", "uniqueItems": true}}});
    for strict in [true, false] {
        let function = json!({"name": "f", "parameters": parameters, "strict": strict});
        let body = asking(&json!({"tools": [{"type": "function", "function": function}]}));
        let refusal = Scripted::new(&GEMMA).compile(&body, &json!({})).err();
        assert_eq!(refusal.is_some_and(|it| it.to_string().contains("uniqueItems")), strict);
    }
}
