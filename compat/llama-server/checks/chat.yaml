# What a flag makes of the prompt.
- checks:
    option.chat-template:
      {FLAGS: "--chat-template '{% for m in messages %}({{ m.content }}){% endfor %}'", PROMPT: (Hello)}
    option.chat-template-file: {FLAGS: $THINK, PROMPT: {has: <think>}}
    option.chat-template-kwargs:
      {FLAGS: "$THINK --chat-template-kwargs '{\"tone\": \"dry\"}'", PROMPT: {has: "[tone dry]"}}
    option.reasoning: {FLAGS: $THINK --reasoning off, PROMPT: {has: <think></think>}}
    option.reasoning-effort: {FLAGS: $THINK --reasoning-effort low, PROMPT: {has: "[effort low]"}}
  steps:
    - serve: $FLAGS
    - POST /apply-template: $HELLO
      is: {/prompt: $PROMPT}

- check: option.reasoning-preserve
  steps:
    - serve: $THINK --reasoning-preserve
    - POST /apply-template: &later
        messages:
          - {role: user, content: a}
          - {role: assistant, content: b, reasoning_content: earlier}
          - {role: user, content: c}
      is: {/prompt: {has: <think>earlier</think>}}
    - serve: $THINK --no-reasoning-preserve
    - POST /apply-template: *later
      is: {/prompt: {lacks: earlier}}

- check: option.prefill-assistant
  steps:
    - POST /apply-template: &begun {messages: [{role: user, content: a}, {role: assistant, content: b}]}
      is: &continued {/prompt: "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\nb"}
    - serve: --no-prefill-assistant
    - POST /apply-template: *begun
      is: {/prompt: {has: "b<|im_end|>"}}

- check: field.continue_final_message
  steps:
    - serve: --no-prefill-assistant
    - POST /apply-template: [*begun, {continue_final_message: true, add_generation_prompt: false}]
      is: *continued
    - POST /apply-template: [*begun, {continue_final_message: true}]
      is: {status: 400}

# The template opens a block, and the model is made to say one word again and again.
- checks:
    option.reasoning-budget: {FLAGS: --reasoning-budget 2, ASKED: {}, CAME: &ended {/choices/0/message/content: {has: red}}}
    field.reasoning_budget_tokens: {FLAGS: "", ASKED: {reasoning_budget_tokens: 2}, CAME: *ended}
    option.reasoning-budget-message:
      FLAGS: --reasoning-budget 2 --reasoning-budget-message Done
      ASKED: {}
      CAME: &said {/choices/0/message/reasoning_content: {has: redDone}}
    field.reasoning_budget_message:
      {FLAGS: --reasoning-budget 2, ASKED: {reasoning_budget_message: Done}, CAME: *said}
    option.reasoning-format:
      FLAGS: --reasoning-budget 2 --reasoning-format none
      ASKED: {}
      CAME: &unparsed {/choices/0/message/content: {has: red</think>}, /choices/0/message/reasoning_content: null}
    field.reasoning_format: {FLAGS: --reasoning-budget 2, ASKED: {reasoning_format: none}, CAME: *unparsed}
    option.skip-chat-parsing:
      FLAGS: --skip-chat-parsing
      ASKED: {}
      CAME: {/choices/0/message/content: {has: red red}, /choices/0/message/reasoning_content: null}
  steps:
    - serve: $THINK $FLAGS
    - POST /v1/chat/completions: [$HELLO, $FORCED, {n_predict: 20}, $ASKED]
      is: $CAME

- check: field.reasoning_budget_tags
  steps:
    - POST /completion:
        - $FORCED
        - &budget {prompt: a(, n_predict: 4, reasoning_budget_tokens: 2, reasoning_budget_message: ""}
        - {reasoning_budget_start_tag: (, reasoning_budget_end_tags: [)], generation_prompt: (}
      is: {/content: " red red) red"}

- check: difference.reasoning_block
  steps:
    - POST /completion:
        - $COUNT
        - {reasoning_budget_tokens: 0, reasoning_budget_message: ""}
        - {reasoning_budget_start_tag: " four", reasoning_budget_end_tags: [)]}
      is: {/content: $COUNTED}
      differs: true

- check: difference.prompt_budget
  steps:
    - POST /completion:
        - $FORCED
        - *budget
        - {reasoning_budget_start_tag: (, reasoning_budget_end_tags: [)], generation_prompt: (q}
      is: {/content: " red red) red"}
      differs: true

- check: field.parse_tool_calls
  steps:
    - serve: --chat-template-file $FILES/tools.jinja
    - POST /v1/chat/completions:
        - $HELLO
        - &call
          tools: [{type: function, function: {name: f, parameters: {type: object, properties: {}}}}]
          tool_choice: required
          parallel_tool_calls: false
          temperature: 0
          n_predict: 150
          logit_bias: [["}", 100]]
        - parse_tool_calls: false
      is: {/choices/0/message/content: {has: <tool_call>}, /choices/0/message/tool_calls: null}
      differs: true

- check: difference.named_tool
  steps:
    - serve: --chat-template-file $FILES/tools.jinja
    - POST /v1/chat/completions:
        [$HELLO, *call, {tool_choice: {type: function, function: {name: f}}}]
      is: {/choices/0/finish_reason: tool_calls}
      differs: true

- checks:
    template.llama2: {NAME: llama2, PROMPT: "[INST] s\nu [/INST]a</s>[INST] v [/INST]"}
    template.llama3:
      NAME: llama3
      PROMPT: "<|start_header_id|>system<|end_header_id|>\n\ns<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nu<|eot_id|>\
        <|start_header_id|>assistant<|end_header_id|>\n\na<|eot_id|><|start_header_id|>user<|end_header_id|>\n\nv<|eot_id|>\
        <|start_header_id|>assistant<|end_header_id|>\n\n"
    template.mistral-v7: {NAME: mistral-v7, PROMPT: "[SYSTEM_PROMPT] s[/SYSTEM_PROMPT][INST] u[/INST] a</s>[INST] v[/INST]"}
    template.gemma:
      NAME: gemma
      PROMPT: "<start_of_turn>user\ns\n\nu<end_of_turn>\n<start_of_turn>model\na<end_of_turn>\n\
        <start_of_turn>user\nv<end_of_turn>\n<start_of_turn>model\n"
    template.phi3:
      {NAME: phi3, PROMPT: "<|system|>\ns<|end|>\n<|user|>\nu<|end|>\n<|assistant|>\na<|end|>\n<|user|>\nv<|end|>\n<|assistant|>\n"}
    template.phi4:
      NAME: phi4
      PROMPT: <|im_start|>system<|im_sep|>s<|im_end|><|im_start|>user<|im_sep|>u<|im_end|><|im_start|>assistant<|im_sep|>a<|im_end|><|im_start|>user<|im_sep|>v<|im_end|><|im_start|>assistant<|im_sep|>
    template.zephyr:
      NAME: zephyr
      PROMPT: "<|system|>\ns<|endoftext|>\n<|user|>\nu<|endoftext|>\n<|assistant|>\na<|endoftext|>\n<|user|>\nv<|endoftext|>\n<|assistant|>\n"
    template.vicuna: {NAME: vicuna, PROMPT: "s\n\nUSER: u\nASSISTANT: a</s>\nUSER: v\nASSISTANT:"}
    template.deepseek3: {NAME: deepseek3, PROMPT: "s\n\n<｜User｜>u<｜Assistant｜>a<｜end▁of▁sentence｜><｜User｜>v<｜Assistant｜>"}
  steps:
    - serve: --no-jinja --chat-template $NAME
    - POST /apply-template:
        messages:
          [{role: system, content: s}, {role: user, content: u}, {role: assistant, content: a}, {role: user, content: v}]
      is: {/prompt: $PROMPT}

- check: difference.template_name
  steps:
    - serve: --no-jinja --chat-template orion
      is: {status: 1, text: {has: [orion, llama3]}}
      differs: true

- check: difference.continuation
  steps:
    - serve: $THINK
    - POST /apply-template:
        - &thought {messages: [{role: user, content: a}, {role: assistant, content: "", reasoning_content: R}]}
        - {continue_final_message: reasoning_content, add_generation_prompt: false}
      is: {/prompt: {has: <think>R, lacks: </think>}}
    - POST /apply-template: [*thought, {continue_final_message: content, add_generation_prompt: false}]
      is: {/prompt: {has: [<think>R, </think>]}}
    - POST /apply-template: [*thought, {continue_final_message: content, add_generation_prompt: false}]
      is: {/prompt: {has: "R\n</think>\n\n"}}
      differs: true

- check: field.echo
  steps:
    - POST /v1/chat/completions:
        [*begun, $FORCED, &continuing {continue_final_message: true, add_generation_prompt: false, stream: true}]
      is: {/*/choices/0/delta/content: {joined: $PIECE}}
    - POST /v1/chat/completions: [*begun, $FORCED, *continuing, {echo: true}]
      is: {/*/choices/0/delta/content: {joined: b$PIECE}}
    - POST /v1/completions: {prompt: " one two", max_tokens: 0, echo: true}
      is: {/choices/0/text: " one two"}
      differs: true
    - POST /completion: [$COUNT, {echo: true}]
      is: {status: 400}
      differs: true

- check: field.refused
  steps:
    - POST /completion: [$COUNT, {$ID: [1]}]
      is: {status: 400, /error/message: {has: [$ID, not implemented]}}

- check: field.harmless
  steps:
    - POST /completion:
        - $COUNT
        - {backend_sampling: true, n_cache_reuse: 256, speculative.n_max: 4, speculative.n_min: 1}
        - {speculative.p_min: 0.5, speculative.type: ngram-simple, speculative.ngram_size_n: 1}
        - {speculative.ngram_size_m: 2, speculative.ngram_min_hits: 1}
      is: {/content: $COUNTED, /timings/draft_n: null}

# What a template with tools makes of an agent's history.
- checks:
    difference.stamp:
      ASKED: {messages: [{role: system, content: "x-anthropic-billing-header: cch=1; Be brief."}, &ask {role: user, content: a}]}
      PROMPT: {has: Be brief., lacks: cch}
    difference.result_order:
      ASKED:
        messages:
          - *ask
          - role: assistant
            tool_calls:
              - {id: a, type: function, function: {name: f, arguments: "{}"}}
              - {id: b, type: function, function: {name: f, arguments: "{}"}}
          - {role: tool, tool_call_id: b, content: second}
          - &result {role: tool, tool_call_id: a, content: first}
      PROMPT: {has: [first, second]}
    difference.cut_arguments:
      ASKED:
        messages: [*ask, {role: assistant, tool_calls: [{id: a, type: function, function: {name: f, arguments: '{"n":'}}]}, *result]
      PROMPT: {has: '{"n":'}
    difference.digits:
      ASKED:
        messages: [*ask, {role: assistant, tool_calls: [{id: a, type: function, function: {name: f, arguments: '{"n":1.50}'}}]}, *result]
      PROMPT: {has: "1.50"}
    difference.new_block: {ASKED: {messages: [{role: user, content: [{type: note, text: words}]}]}, PROMPT: {has: words}}
    difference.skipped_tool: {ASKED: {messages: [*ask], tools: [{type: web_search}]}, PROMPT: {lacks: web_search}}
    difference.functions: {ASKED: {messages: [*ask], functions: [{name: weather}]}, PROMPT: {has: weather}}
    difference.joined_prefill:
      ASKED: {messages: [*ask, {role: assistant, content: one}, {role: assistant, content: two}]}
      PROMPT: {has: [one, two], lacks: "one<|im_end|>"}
  steps:
    - serve: --chat-template-file $FILES/tools.jinja
    - POST /apply-template: $ASKED
      is: {/prompt: $PROMPT}
      differs: true

- checks:
    difference.fitting:
      FLAGS: --chat-template '{% for m in messages if m.role != "system" %}({{ m.content }}){% endfor %}'
      PROMPT: {has: [Hello, late, again]}
    difference.no_tools:
      FLAGS: --chat-template '{{ tools is none }}{% for m in messages %}({{ m.content }}){% endfor %}'
      PROMPT: {has: "True"}
    difference.closed_block:
      FLAGS: >-
        --reasoning off --chat-template '{% for m in messages %}({{ m.content.split("</think>")[-1] }}){% endfor
        %}{% if add_generation_prompt %}<think>{% endif %}'
      PROMPT: {has: [<think>, </think>]}
  steps:
    - serve: $FLAGS
    - POST /apply-template: {messages: [{role: user, content: Hello}, {role: system, content: late}, {role: user, content: again}]}
      is: {/prompt: $PROMPT}
      differs: true

- check: difference.stop_reasoning
  steps:
    - serve: $THINK
    - POST /v1/chat/completions: [$HELLO, $FORCED, {n_predict: 3, stop: [red]}]
      is: {/choices/0/finish_reason: length}
      differs: true
