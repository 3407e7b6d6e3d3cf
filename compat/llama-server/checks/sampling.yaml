# A flag is a request's default: leaving the field out equals stating the flag's value, and differs
# from stating the built-in one. The gate's checks of the fields show what those values do.
- checks:
    option.seed: {FLAGS: --seed 5, SCENE: {seed: null}, SAME: {seed: 5}, OTHER: {seed: 6}}
    option.temp: {FLAGS: --temp 3, SAME: {temperature: 3}, OTHER: {temperature: 0.8}, SCENE: {temperature: null}}
    option.top-k: {FLAGS: --top-k 2, SCENE: {}, SAME: {top_k: 2}, OTHER: {top_k: 40}}
    option.top-p: {FLAGS: --top-p 0.4, SCENE: {}, SAME: {top_p: 0.4}, OTHER: {top_p: 0.95}}
    option.min-p: {FLAGS: --min-p 0.5, SCENE: {}, SAME: {min_p: 0.5}, OTHER: {min_p: 0.05}}
    option.top-nsigma: {FLAGS: --top-nsigma 0.01, SCENE: {}, SAME: {top_n_sigma: 0.01}, OTHER: {top_n_sigma: -1}}
    option.typical: {FLAGS: --typical 0.2, SCENE: {}, SAME: {typical_p: 0.2}, OTHER: {typical_p: 1}}
    option.samplers:
      {FLAGS: --samplers 'temp;top-k', SCENE: {}, SAME: {samplers: tk}, OTHER: {samplers: edskypmxt}}
    option.sampler-seq: {FLAGS: --sampler-seq tk, SCENE: {}, SAME: {samplers: tk}, OTHER: {samplers: edskypmxt}}
    option.xtc-probability:
      {FLAGS: --xtc-probability 1, SCENE: {xtc_threshold: 0.02}, SAME: {xtc_probability: 1}, OTHER: {xtc_probability: 0}}
    option.xtc-threshold:
      {FLAGS: --xtc-threshold 0.02, SCENE: {xtc_probability: 1}, SAME: {xtc_threshold: 0.02}, OTHER: {xtc_threshold: 0.1}}
    option.repeat-last-n:
      {FLAGS: --repeat-last-n 2, SCENE: {repeat_penalty: 1.5}, SAME: {repeat_last_n: 2}, OTHER: {repeat_last_n: 64}}
    option.repeat-penalty: {FLAGS: --repeat-penalty 1.5, SCENE: {}, SAME: {repeat_penalty: 1.5}, OTHER: {repeat_penalty: 1}}
    option.presence-penalty: {FLAGS: --presence-penalty 3, SCENE: {}, SAME: {presence_penalty: 3}, OTHER: {presence_penalty: 0}}
    option.frequency-penalty: {FLAGS: --frequency-penalty 3, SCENE: {}, SAME: {frequency_penalty: 3}, OTHER: {frequency_penalty: 0}}
    option.dry-multiplier: {FLAGS: --dry-multiplier 5, SCENE: {}, SAME: {dry_multiplier: 5}, OTHER: {dry_multiplier: 0}}
    option.dry-base:
      {FLAGS: --dry-base 9, SCENE: {dry_multiplier: 0.1, temperature: 0}, SAME: {dry_base: 9}, OTHER: {dry_base: 1.75}}
    option.dry-allowed-length:
      {FLAGS: --dry-allowed-length 6, SCENE: &dry {dry_multiplier: 5, temperature: 0}, SAME: {dry_allowed_length: 6}, OTHER: {dry_allowed_length: 2}}
    option.dry-penalty-last-n:
      {FLAGS: --dry-penalty-last-n 4, SCENE: *dry, SAME: {dry_penalty_last_n: 4}, OTHER: {dry_penalty_last_n: 64}}
    option.dry-sequence-breaker:
      FLAGS: --dry-sequence-breaker o --dry-sequence-breaker e
      SCENE: *dry
      SAME: {dry_sequence_breakers: [o, e]}
      OTHER: {dry_sequence_breakers: [":"]}
    option.adaptive-target:
      {FLAGS: --adaptive-target 0.1, SCENE: {samplers: ka}, SAME: {adaptive_target: 0.1}, OTHER: {adaptive_target: -1}}
    option.adaptive-decay:
      {FLAGS: --adaptive-decay 0, SCENE: {samplers: ka, adaptive_target: 0.3}, SAME: {adaptive_decay: 0}, OTHER: {adaptive_decay: 0.9}}
    option.dynatemp-range: {FLAGS: --dynatemp-range 2, SCENE: {}, SAME: {dynatemp_range: 2}, OTHER: {dynatemp_range: 0}}
    option.dynatemp-exp:
      {FLAGS: --dynatemp-exp 30, SCENE: {dynatemp_range: 2}, SAME: {dynatemp_exponent: 30}, OTHER: {dynatemp_exponent: 1}}
    option.mirostat: {FLAGS: --mirostat 2, SCENE: {}, SAME: {mirostat: 2}, OTHER: {mirostat: 0}}
    option.mirostat-lr: {FLAGS: --mirostat-lr 2, SCENE: {mirostat: 2}, SAME: {mirostat_eta: 2}, OTHER: {mirostat_eta: 0.1}}
    option.mirostat-ent: {FLAGS: --mirostat-ent 1, SCENE: {mirostat: 2}, SAME: {mirostat_tau: 1}, OTHER: {mirostat_tau: 5}}
    option.logit-bias: {FLAGS: -l $TOKEN+9, SCENE: {}, SAME: {logit_bias: [[$TOKEN, 9]]}, OTHER: {logit_bias: []}}
  steps:
    - serve: $FLAGS
    - POST /completion: [$COUNT, &drawn {temperature: 2, seed: 7, n_predict: 16, cache_prompt: false}, $SCENE]
      save: {OMITTED: /content}
    - POST /completion: [$COUNT, *drawn, $SCENE, $SAME]
      is: {/content: $OMITTED}
    - POST /completion: [$COUNT, *drawn, $SCENE, $OTHER]
      is: {/content: {not: $OMITTED}}

- checks:
    option.grammar: {FLAGS: --grammar 'root ::= "7"'}
    option.grammar-file: {FLAGS: --grammar-file seven.gbnf}
    option.json-schema: {FLAGS: "--json-schema '{\"const\": 7}'"}
    option.json-schema-file: {FLAGS: --json-schema-file seven.json}
  steps:
    - sh: echo 'root ::= "7"' >seven.gbnf; echo '{"const":7}' >seven.json
    - serve: $FLAGS
    - POST /completion: [$COUNT, {n_predict: 1}]
      is: {/content: "7"}

- check: option.ignore-eos
  steps:
    - serve: --ignore-eos -l 2+1000
    - POST /completion: $COUNT
      is: {/content: $COUNTED}
    - POST /completion: [$COUNT, {logit_bias: [[2, 1000]]}]
      is: {/content: $COUNTED}
      differs: true

- check: option.reverse-prompt
  steps:
    - serve: -r ' four' -r ' six one'
    - POST /completion: $COUNT
      is: {/content: " two three", /stopping_word: " four"}
    - POST /completion: [$COUNT, {stop: [five]}]
      is: {/content: " two three four "}

- check: difference.held_text
  steps:
    - POST /completion: [$COUNT, {stop: [" one two"], stream: true}]
      is: {/*/content: {joined: $COUNTED}}
      differs: true

- check: field.post_sampling_probs
  steps:
    - POST /completion: [$COUNT, {n_predict: 1, n_probs: 3, post_sampling_probs: true}]
      is: {/completion_probabilities/0/prob: 1, /completion_probabilities/0/top_probs: {count: 1}}
    - POST /completion:
        [$COUNT, {n_predict: 1, n_probs: 3, post_sampling_probs: true, samplers: ka, top_k: 3, adaptive_target: 0.01}]
      is: {/completion_probabilities/0/top_probs/0/token: {not: " two"}}
      differs: true

- check: field.grammar_lazy
  steps:
    - POST /completion:
        - $COUNT
        - grammar: root ::= " four!"
          grammar_lazy: true
          grammar_triggers: [{type: 2, value: " four"}]
      is: {/content: " two three four!"}

- check: field.preserved_tokens
  steps:
    - POST /completion: &control {prompt: a, n_predict: 1, logit_bias: [[1, 1000]]}
      is: {/content: ""}
    - POST /completion: [*control, {preserved_tokens: [<|im_start|>]}]
      is: {/content: <|im_start|>}

- check: option.special
  steps:
    - serve: --special
    - POST /completion: *control
      is: {/content: <|im_start|>}

- check: option.escape
  steps:
    - serve: -r '\x20four' --no-escape
    - POST /completion: $COUNT
      is: {/content: $COUNTED}
    - serve: -r '\x20four' --escape
    - POST /completion: $COUNT
      is: {/content: " two three"}

- checks:
    difference.mirostat: {ASKED: {mirostat: 1, mirostat_tau: 100, temperature: 3, seed: 1}, PATH: /content, CAME: {not: $COUNTED}}
    difference.xtc_threshold:
      ASKED: {samplers: sx, top_n_sigma: 0.001, xtc_probability: 1, xtc_threshold: 0, n_predict: 1}
      PATH: /content
      CAME: " two"
    difference.left_recursion: {ASKED: {grammar: 'root ::= root "a" | "b"', n_predict: 1}, PATH: /content, CAME: b}
    difference.rule_lines: {ASKED: {grammar: "root ::= \"b\"\n | \"bb\"", n_predict: 1}, PATH: /content, CAME: b}
    difference.unique_items:
      ASKED: {json_schema: {type: array, items: {enum: [1, 2]}, minItems: 2, uniqueItems: true}, logit_bias: [["1", 100]], n_predict: 60}
      PATH: /content
      CAME: {has: ["1", "2"]}
    difference.stop_control: {ASKED: {stop: [<|im_start|>], logit_bias: [[1, 1000]]}, PATH: /stop_type, CAME: word}
  steps:
    - POST /completion: [$COUNT, $ASKED]
      is: {$PATH: $CAME}
      differs: true

- checks:
    difference.logit_bias: {ASKED: {logit_bias: [[99999, 1]]}}
    difference.samplers: {ASKED: {samplers: 5}}
    difference.json_schema: {ASKED: {json_schema: {allOf: [{type: string}, {type: integer}]}}}
    difference.grammar_triggers:
      {ASKED: {grammar: 'root ::= "a"', grammar_lazy: true, grammar_triggers: [{type: 2, value: "(?=q)q"}]}}
  steps:
    - POST /completion: [$COUNT, $ASKED]
      is: {status: 400}
      differs: true

- checks:
    difference.unknown_sampler: {FLAGS: --samplers top_q, CAUSE: top_q}
    difference.unknown_letter: {FLAGS: --sampler-seq q, CAUSE: unknown sampler letter}
    difference.bias_flag: {FLAGS: -l 99999+1, CAUSE: "99999"}
    difference.empty_key_file: {FLAGS: --api-key-file /dev/null, CAUSE: holds no key}
    difference.empty_key: {FLAGS: --api-key '', CAUSE: holds no key}
  steps:
    - serve: $FLAGS
      is: {status: 1, text: {has: $CAUSE}}
      differs: true

- check: difference.breakers
  steps:
    - sh: seq -s '","' 300 | sed 's/.*/["&"]/'
      save: {MANY: body}
    - POST /completion: [$COUNT, {dry_sequence_breakers: $MANY}]
      is: {status: 400}
      differs: true

- check: difference.n_probs
  steps:
    - serve: -m $STEEP
    - POST /completion: [$COUNT, {n_predict: 1, n_probs: 1, logit_bias: [[1, 1000]]}]
      is: {/completion_probabilities/0/logprob: {above: -1000, below: -104}}
      differs: true
