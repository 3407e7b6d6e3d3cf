//! The parameter table. Rows are in the order of `generation_settings`.

use crate::flags::Flag;
use crate::kinds::{
    AdapterUse, BadWord, Budget, Gbnf, GrammarTrigger, LogitBias, MAX_COUNT, Mirostat,
    OutputSchema, Seed, Stage, Window,
};
use crate::parameter::Limits::{Clamp, DefaultBelow, Items, Positive, Refuse};
use crate::parameter::{Parameter, TypedSlot};

/// A row is its help text, then `request_field: Type = default => .details()`.
macro_rules! parameters {
    ($(
        $(#[doc = $help:literal])+
        $field:ident: $type:ty = $default:expr => $(.$detail:ident($($argument:expr),*))*;
    )+) => {
        /// Everything that shapes sampling, complete. It serializes as the fields of a request.
        #[derive(Debug, Clone, PartialEq)]
        pub struct Settings {
            $($(#[doc = $help])+ pub $field: $type,)+
        }

        /// The server's built-in defaults.
        impl Default for Settings {
            fn default() -> Self {
                Self { $($field: $default,)+ }
            }
        }

        /// What one source sets. It serializes as the `sampling` part of a policy, so settings that
        /// only a request or `reversePrompts` can give are left out there.
        #[derive(Clone, Default, PartialEq)]
        pub struct SamplingLayer {
            $($(#[doc = $help])+ pub $field: Option<$type>,)+
        }

        /// A server's identity has a digest of this text.
        impl std::fmt::Debug for SamplingLayer {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut shown = formatter.debug_struct("SamplingLayer");
                let values: &[&dyn std::fmt::Debug] = &[$(&self.$field),+];
                for (row, value) in PARAMETERS.iter().zip(values) {
                    if !row.is_sparse || row.slot.is_set(self) {
                        shown.field(row.field, value);
                    }
                }
                shown.finish()
            }
        }

        /// Every sampler parameter.
        pub static PARAMETERS: &[Parameter] = &[$(
            Parameter::new(
                stringify!($field),
                concat!($($help),+),
                &TypedSlot::<$type> {
                    layer: |layer| &layer.$field,
                    layer_mut: |layer| &mut layer.$field,
                    settings: |settings| &settings.$field,
                    settings_mut: |settings| &mut settings.$field,
                },
            )$(.$detail($($argument),*))*,
        )+];
    };
}

parameters! {
    /// Seed of the random number generators. -1 picks a fresh one for each request.
    seed: Seed = Seed::Random => .declared("seed")
        .with_flags(const { &[Flag::value(&["--seed", "-s"])] })
        .outside_chain();
    /// Divides the logits. Higher is more varied; 0 always takes the best candidate.
    temperature: f32 = 0.8 => .declared("temperature").metadata("temp")
        .with_flags(const { &[Flag::value(&["--temp", "--temperature"])] })
        .limited(Clamp(0.0, f64::INFINITY))
        // Adaptive-p replaces the logits that the temperature has scaled.
        .lock_holds(&["dynatemp_range", "dynatemp_exponent", "adaptive_target"]);
    /// Lets the temperature move this far either way with the entropy of the candidates. 0 is off.
    dynatemp_range: f32 = 0.0 => .declared("dynatempRange")
        .with_flags(const { &[Flag::value(&["--dynatemp-range"])] })
        .lock_holds(&["dynatemp_exponent"]);
    /// Exponent on the normalized entropy that sets the dynamic temperature.
    dynatemp_exponent: f32 = 1.0 => .declared("dynatempExponent")
        .with_flags(const { &[Flag::value(&["--dynatemp-exp"])] })
        .lock_holds(&["dynatemp_range"]);
    /// Keeps this many of the best candidates. 0 is off.
    top_k: usize = 40 => .declared("topK").metadata("top_k")
        .with_flags(const { &[Flag::value(&["--top-k"]).or_env("LLAMA_ARG_TOP_K")] })
        .limited(Clamp(0.0, MAX_COUNT));
    /// Keeps the fewest best candidates whose probabilities reach this sum. 1 is off.
    top_p: f32 = 0.95 => .declared("topP").metadata("top_p")
        .with_flags(const { &[Flag::value(&["--top-p"])] })
        .limited(Clamp(0.0, 1.0))
        .lock_holds(&["min_keep"]);
    /// Keeps candidates with at least this share of the best one's probability. 0 is off.
    min_p: f32 = 0.05 => .declared("minP").metadata("min_p")
        .with_flags(const { &[Flag::value(&["--min-p"])] })
        .limited(Clamp(0.0, 1.0))
        .lock_holds(&["min_keep"]);
    /// Keeps logits within this many standard deviations of the best. 0 or less is off.
    top_n_sigma: f32 = -1.0 => .declared("topNSigma")
        .with_flags(const { &[Flag::value(&["--top-nsigma", "--top-n-sigma"])] });
    /// Chance that XTC removes the likeliest candidates at a step. 0 is off.
    xtc_probability: f32 = 0.0 => .declared("xtcProbability").metadata("xtc_probability")
        .with_flags(const { &[Flag::value(&["--xtc-probability"])] })
        .limited(Clamp(0.0, 1.0))
        .lock_holds(&["min_keep", "xtc_threshold"]);
    /// XTC removes all but the last of the candidates this likely or more. Above 0.5 is off.
    xtc_threshold: f32 = 0.1 => .declared("xtcThreshold").metadata("xtc_threshold")
        .with_flags(const { &[Flag::value(&["--xtc-threshold"])] })
        .limited(Clamp(0.0, 1.0))
        .lock_holds(&["min_keep"]);
    /// Keeps the most typical candidates until their probabilities pass this sum. 1 is off.
    typical_p: f32 = 1.0 => .declared("typicalP")
        .with_flags(const { &[Flag::value(&["--typical", "--typical-p"])] })
        .lock_holds(&["min_keep"]);
    /// How many of the latest tokens, prompt included, the repeat, presence and frequency penalties
    /// see. 0 turns all three off. In a policy or an offline command, -1 is the whole history.
    repeat_last_n: Window = Window::Last(64) => .declared("repeatLastN").metadata("penalty_last_n")
        .with_flags(const { &[Flag::value(&["--repeat-last-n"])] })
        .aliased(&["repetition_context_size"]).limited(Refuse(0.0, MAX_COUNT));
    /// Scales down the logit of each token in the window. 1 is off.
    repeat_penalty: f32 = 1.0 => .declared("repeatPenalty").metadata("penalty_repeat")
        .with_flags(const { &[Flag::value(&["--repeat-penalty", "--repetition-penalty"])] })
        .aliased(&["repetition_penalty"]).limited(Positive)
        .lock_holds(&["repeat_last_n"]);
    /// Subtracted once from the logit of each token in the window. 0 is off.
    presence_penalty: f32 = 0.0 => .declared("presencePenalty")
        .with_flags(const { &[Flag::value(&["--presence-penalty"])] })
        .lock_holds(&["repeat_last_n"]);
    /// Subtracted from a token's logit for each time that it occurs in the window. 0 is off.
    frequency_penalty: f32 = 0.0 => .declared("frequencyPenalty")
        .with_flags(const { &[Flag::value(&["--frequency-penalty"])] })
        .lock_holds(&["repeat_last_n"]);
    /// Strength of DRY, which penalizes a token that would extend a repeated sequence. 0 is off.
    dry_multiplier: f32 = 0.0 => .declared("dryMultiplier")
        .with_flags(const { &[Flag::value(&["--dry-multiplier"])] })
        .lock_holds(&[
            "dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers"
        ]);
    /// DRY's penalty grows by this factor with each further token of the repeat.
    dry_base: f32 = 1.75 => .declared("dryBase")
        .with_flags(const { &[Flag::value(&["--dry-base"])] })
        .limited(DefaultBelow(1.0));
    /// DRY penalizes extending a repeat of this many tokens or more.
    dry_allowed_length: usize = 2 => .declared("dryAllowedLength")
        .with_flags(const { &[Flag::value(&["--dry-allowed-length"])] })
        .limited(Refuse(0.0, MAX_COUNT));
    /// How many of the latest tokens, prompt included, DRY searches. 0 turns DRY off. In a policy
    /// or an offline command, -1 is the whole history.
    dry_penalty_last_n: Window = Window::Last(64) => .declared("dryPenaltyLastN")
        .with_flags(const { &[Flag::value(&["--dry-penalty-last-n"])] })
        .limited(Refuse(0.0, MAX_COUNT));
    /// Texts that a DRY repeat cannot span.
    dry_sequence_breakers: Vec<String> = ["\n", ":", "\"", "*"].map(String::from).into() =>
        .declared("drySequenceBreakers")
        .with_flags(const { &[Flag::value(&["--dry-sequence-breaker"])
            .noted("Repeatable; the first replaces the defaults, and `none` empties the list.")
            .emptied_by("none")] })
        .limited(Items(256)).results_only().never_empty_in_requests();
    /// Mirostat version, 1 or 2; 0 is off. It replaces the whole chain but for plain temperature.
    mirostat: Mirostat = Mirostat::Off => .declared("mirostat").metadata("mirostat")
        .with_flags(const { &[Flag::value(&["--mirostat"])] })
        .limited(Clamp(0.0, 2.0))
        .outside_chain().lock_holds(&["mirostat_tau", "mirostat_eta"]);
    /// The surprise, in bits a token, that mirostat aims for.
    mirostat_tau: f32 = 5.0 => .declared("mirostatTau").metadata("mirostat_tau")
        .with_flags(const { &[Flag::value(&["--mirostat-ent"])] })
        .outside_chain().lock_holds(&["mirostat", "mirostat_eta"]);
    /// How fast mirostat corrects itself.
    mirostat_eta: f32 = 0.1 => .declared("mirostatEta").metadata("mirostat_eta")
        .with_flags(const { &[Flag::value(&["--mirostat-lr"])] })
        .outside_chain().lock_holds(&["mirostat", "mirostat_tau"]);
    /// The probability that adaptive-p favours, when the chain lists `adaptive_p`. Below 0 is off.
    adaptive_target: f32 = -1.0 => .declared("adaptiveTarget")
        .with_flags(const { &[Flag::value(&["--adaptive-target"])] })
        .limited(Clamp(f64::NEG_INFINITY, 1.0))
        .lock_holds(&["adaptive_decay"]);
    /// How much of its running average adaptive-p keeps at each token.
    adaptive_decay: f32 = 0.9 => .declared("adaptiveDecay")
        .with_flags(const { &[Flag::value(&["--adaptive-decay"])] })
        .limited(Refuse(0.0, 0.99));
    /// Texts that end generation and are left out of the answer. A request's non-empty list
    /// replaces them.
    stop: Vec<String> = Vec::new() => .declared_beside_sampling("reversePrompts")
        .with_flags(const { &[Flag::value(&["--reverse-prompt", "-r"]).noted("Repeatable.")] })
        .limited(Items(1024)).results_only()
        .outside_chain().lock_holds(&["min_tokens", "include_stop_str_in_output"]);
    /// Masks every token that ends generation, for as long as a grammar allows another.
    ignore_eos: bool = false => .declared("ignoreEos")
        .with_flags(const { &[Flag::switch(&["--ignore-eos"])] })
        .outside_chain().lock_holds(&["min_tokens"]);
    /// Amounts added to the logits of given tokens, or of every token of a text.
    logit_bias: Vec<LogitBias> = Vec::new() => .declared("logitBias")
        .with_flags(const { &[Flag::value(&["--logit-bias", "-l"])
            .noted("Repeatable, as `15043+1.5` or `15043-inf`.")] })
        .results_only()
        // These mask tokens whatever their bias.
        .outside_chain()
        .lock_holds(&["ignore_eos", "min_tokens", "bad_words", "allowed_token_ids"]);
    /// Reports each token's probability, and this many of the likeliest alternatives.
    n_probs: usize = 0 => .aliased(&["logprobs"]).limited(Clamp(0.0, MAX_COUNT));
    /// Typical, top-p, min-p and XTC leave at least this many candidates.
    min_keep: usize = 0 => .declared("minKeep").limited(Refuse(0.0, MAX_COUNT));
    /// A GBNF grammar that the output must follow, from the rule `root`.
    grammar: Gbnf = Gbnf::default() => .declared("grammar")
        .with_flags(const { &[Flag::value(&["--grammar"]), Flag::file(&["--grammar-file"])] })
        .results_only()
        .outside_chain().lock_holds(&["json_schema", "grammar_lazy", "grammar_triggers"]);
    /// A JSON schema that the output must follow.
    json_schema: OutputSchema = OutputSchema::default() => .declared("jsonSchema")
        .with_flags(const { &[
            Flag::value(&["--json-schema", "-j"]),
            Flag::file(&["--json-schema-file", "-jf"]),
        ] })
        .never_echoed()
        .outside_chain().lock_holds(&["grammar", "grammar_lazy", "grammar_triggers"]);
    /// Leaves the grammar dormant until a trigger appears in the output.
    grammar_lazy: bool = false => .results_only();
    /// The tokens, words and patterns that wake a lazy grammar.
    grammar_triggers: Vec<GrammarTrigger> = Vec::new() => .limited(Items(256)).results_only();
    /// Control tokens, by their text, that appear in the output and that a grammar may spell.
    preserved_tokens: Vec<String> = Vec::new() => .limited(Items(1024)).echoed_as_ids();
    /// The most tokens in a reasoning block, after which its end is forced. -1 is no limit.
    reasoning_budget_tokens: Budget = Budget(None) =>
        .aliased(&["thinking_budget_tokens", "thinking_token_budget"]).never_echoed();
    /// The text that opens a reasoning block at the start of an answer.
    reasoning_budget_start_tag: String = String::new() => .never_echoed();
    /// The texts that end a reasoning block. The first is the one that is forced.
    reasoning_budget_end_tags: Vec<String> = Vec::new() => .aliased(&["reasoning_budget_end_tag"])
        .limited(Items(16)).never_echoed();
    /// Forced before the end tag when the budget is spent.
    reasoning_budget_message: String = String::new() => .never_echoed();
    /// The start of the answer that the prompt already holds. It may open the reasoning block.
    generation_prompt: String = String::new() => ;
    /// The stages that run, in order. A stage that is not listed does not run.
    samplers: Vec<Stage> = Stage::DEFAULT_CHAIN.into() => .declared("chain").metadata("sequence")
        .with_flags(const { &[
            Flag::value(&["--samplers"]).noted("Names separated by `;`."),
            Flag::value(&["--sampler-seq", "--sampling-seq"]).noted("One letter a stage.").lettered(),
        ] })
        .limited(Items(64));
    /// Reports probabilities among the chain's final candidates, not from the raw logits.
    post_sampling_probs: bool = false => ;
    /// The adapters that apply, by their place among those that the server loaded, with their
    /// scales. Those that are not listed are off. With no list, the server's own scales apply.
    lora: Vec<AdapterUse> = Vec::new() => .declared("lora").limited(Items(64))
        .outside_chain();
    /// No end token, stop token or stop string ends an answer within its first this many tokens.
    min_tokens: usize = 0 => .limited(Refuse(0.0, MAX_COUNT)).sparse();
    /// More tokens that end generation. They are left out of the answer.
    stop_token_ids: Vec<u32> = Vec::new() => .limited(Items(1024)).sparse();
    /// Keeps the stop string or stop token that ended an answer in its text.
    include_stop_str_in_output: bool = false => .aliased(&["no_stop_trim"]).sparse();
    /// Texts or lists of token ids. The token that would complete one in the answer is masked.
    bad_words: Vec<BadWord> = Vec::new() => .limited(Items(1024)).sparse();
    /// Masks every token but these, end tokens included.
    allowed_token_ids: Vec<u32> = Vec::new() => .never_empty_in_requests().sparse();
}
