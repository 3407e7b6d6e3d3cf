- check: field.n_cmpl
  steps:
    - POST /completion: [$COUNT, {temperature: 2, seed: 8}]
      save: {NEXT_SEED: /content}
    - POST /completion: [$COUNT, {temperature: 2, seed: 7, n_cmpl: 2}]
      is: {/*/index: [0, 1], /1/content: $NEXT_SEED, /0/content: {not: $NEXT_SEED}}
    - POST /v1/completions: [$COUNT, {n: 3}]
      is: {/choices/*/index: [0, 1, 2]}
    - POST /completion: [$COUNT, {n: 5}]
      is: {/*/index: [0, 1, 2, 3, 4]}
      differs: true

- check: field.n_indent
  steps:
    - POST /completion: [$COUNT, {grammar: 'root ::= "a\n  b\nc d e"', n_predict: 30, n_indent: 2}]
      is: {/stop_type: limit, /content: {has: "a\n  b", lacks: e}}

- check: field.t_max_predict_ms
  steps:
    - POST /completion:
        {prompt: a, grammar: 'root ::= [A-Z]{300} "\n" "end"', t_max_predict_ms: 1}
      is: {/stop_type: limit, /content: {has: "\n", lacks: end}}

- check: route.infill
  steps:
    - POST /infill: &gap {input_prefix: " one", input_suffix: " five", prompt: " two", n_predict: 1}
      is: {status: 501, /error/type: not_supported_error}
    - serve: -m $INFILL
    - POST /infill: *gap
      is: {/prompt: " red one two green five blue", /tokens_predicted: 1}
    - POST /infill: {input_prefix: a}
      is: {status: 400}
      differs: true
    - POST /infill: "{"
      is: {status: 400}
      differs: true

- check: option.spm-infill
  steps:
    - serve: -m $INFILL --spm-infill
    - POST /infill: *gap
      is: {/prompt: " green five red one two blue"}

- check: shape.chat
  steps:
    - POST /v1/chat/completions: [$HELLO, $FORCED, {logprobs: true, top_logprobs: 2}]
      is:
        body: {keys: choices created model system_fingerprint object usage id timings}
        /choices/0/message: {role: assistant, content: $PIECE}
        /choices/0/logprobs/content/0: {keys: id token bytes logprob top_logprobs}
        /choices/0/logprobs/content/0/top_logprobs: {count: 2}
    - POST /v1/chat/completions:
        - $HELLO
        - response_format: {type: json_schema, json_schema: {schema: {const: 7}}}
      is: {/choices/0/message/content: {has: "7"}, /choices/0/finish_reason: stop}
    - POST /v1/chat/completions: {messages: Hello}
      is: {status: 400, /error/type: invalid_request_error}
    - GET /v1/nothing:
      is: {status: 404, body: {error: {code: 404, message: File Not Found, type: not_found_error}}}

- check: route.models_shape
  steps:
    - GET /v1/models:
      is:
        body: {keys: models object data}
        /data/0: {keys: id aliases tags object created owned_by meta}
        /data/0/meta: {keys: vocab_type n_vocab n_ctx n_ctx_train n_embd n_params size ftype}
        /data/0/meta/n_embd: 128
        /data/0/meta/ftype: all F32
        /models/0/capabilities: [completion]
    - GET /v1/models:
      is: {/data/0/meta/vocab_type: 2}
      differs: true

- check: route.refused
  steps:
    - $ID: {}
      is: {status: 501, /error/message: {has: $ID}}

- check: shape.malformed_json
  steps:
    - $ID: "{"
      is: {status: 400, /error/type: invalid_request_error}
      differs: true

- check: difference.bad_request
  steps:
    - $ID: {messages: [{content: a}], input: [{role: user, content: [{type: input_text, text: 5}]}], content: 5, tokens: [999999], prompt: ""}
      is: {status: 400, /error/type: invalid_request_error}
      differs: true

- check: field.n_predict_zero
  steps:
    - POST /completion: [$COUNT, {n_predict: 0}]
      is: {/tokens_predicted: 0, /content: ""}
      differs: true

- check: field.progress_shape
  steps:
    - POST /completion: [$COUNT, {stream: true, return_progress: true}]
      is: {/0/content: ""}
    - POST /v1/chat/completions: [$HELLO, $FORCED, {stream: true, return_progress: true}]
      is: {/0/prompt_progress/processed: 0, /*/choices/0/delta/role: [assistant, assistant, assistant]}
    - POST /completion: [$COUNT, {stream: true, return_progress: true}]
      is: {/0/tokens: []}
      differs: true

- check: difference.split_character
  steps:
    - POST /completion: {prompt: a, grammar: 'root ::= "ü"', stream: true}
      is: {/0/content: ü, /0/tokens: {count: 2}}
      differs: true

- check: difference.usage
  steps:
    - POST /v1/completions: [$COUNT, {n: 2}]
      is: {/usage/completion_tokens: 12}
      differs: true

- check: difference.incomplete
  steps:
    - POST /v1/responses: [$FORCED, {input: Hello}]
      is: {/status: incomplete}
      differs: true

- check: route.stream
  steps:
    - POST /completion: [$COUNT, {stream: true}]
      with: {X-Conversation-Id: first}
      save: {WHOLE: text}
    - GET /v1/stream?conv_id=first&from=0:
      is: {text: $WHOLE}
    - GET /v1/stream?conv_id=first&from=6:
      is: {text: {not: $WHOLE, has: '"stop":true'}}
    - POST /v1/streams/lookup: {conversation_ids: [first, second]}
      is: {/*/conversation_id: [first], /0: {keys: conversation_id is_done total_bytes started_at completed_at}}
    - DELETE /v1/stream?conv_id=first:
      is: {status: 204}
    - GET /v1/stream?conv_id=first:
      is: {status: 404}

- check: difference.stream_owner
  steps:
    - serve: --api-key mine,yours
    - POST /completion: [$COUNT, {stream: true}]
      with: {X-Conversation-Id: first, X-Api-Key: mine}
    - DELETE /v1/stream?conv_id=first:
      with: {X-Api-Key: yours}
      is: {status: 204}
    - GET /v1/stream?conv_id=first:
      with: {X-Api-Key: mine}
      differs: true
    - GET /v1/stream?conv_id=first:
      with: {X-Api-Key: yours}
      is: {status: 404}

- check: route.control
  steps:
    - serve: -m $ROOMY -np 1 --chat-template-file $FILES/think.jinja
    - begin POST /v1/chat/completions:
        [$HELLO, $FORCED, {n_predict: -1, stream: true, reasoning_control: true}]
    - read: stream
      is: {/1/choices/0/delta/reasoning_content: {has: red}, text: {lacks: '"content":"'}}
      save: {ANSWER: /0/id}
      eventually: true
    - POST /v1/chat/completions/control: {id: $ANSWER, action: reasoning_end}
      is: {/success: true}
    - read: stream
      is: {text: {has: '"content":"'}}
      eventually: true
    - POST /v1/chat/completions/control: {id: chatcmpl-unknown, action: reasoning_end}
      is: {/success: false}
    - POST /v1/chat/completions/control: {id: $ANSWER, action: dance}
      is: {status: 400}

- check: route.vertex
  steps:
    - serve: ""
      with: {AIP_MODE: PREDICTION, AIP_HTTP_PORT: 0, AIP_HEALTH_ROUTE: /alive, AIP_PREDICT_ROUTE: ask}
    - GET /alive:
      is: {/status: ok}
    - POST /ask:
        instances:
          - {"@requestFormat": chatCompletions, messages: [{role: user, content: a}], max_tokens: 1}
          - {"@requestFormat": completions, prompt: a, n_predict: 2, ignore_eos: true, stream: true}
          - {"@requestFormat": tokenize, content: $PIECE}
          - {"@requestFormat": dance}
      is:
        /predictions/0/object: chat.completion
        /predictions/2/tokens: [$TOKEN]
        /predictions/3/error/code: 400
    - POST /ask: {}
      is: {status: 400}
    - POST /ask: "{"
      is: {status: 400}

- check: option.path
  steps:
    - sh: mkdir -p site/more; echo home >site/index.html; echo code >'site/more/a b.js'; echo no >secret
    - serve: --path site
    - GET /:
      is: {text: "home\n", content-type: {has: text/html}}
    - GET /more/a%20b.js:
      is: {text: "code\n", content-type: {has: javascript}}
    - GET /%2e%2e/secret:
      is: {status: 404}
    - GET /health:
      is: {/status: ok}

- check: option.ui
  steps:
    - serve: --no-ui
    - GET /:
      is: {status: 404}
    - serve: --ui
    - GET /:
      is: {text: {has: Penstock playground}}
      differs: true

- check: difference.linked_file
  steps:
    - sh: mkdir site; echo no >secret; ln -s ../secret site/link; truncate -s 65M site/big
    - serve: --path site
    - GET /link:
      is: {status: 404}
      differs: true
    - HEAD /big:
      is: {status: 404}

- checks:
    difference.vllm_field:
      {AT: /completion, ASKED: [$COUNT, {allowed_token_ids: [$TOKEN], n_predict: 1}], CAME: {/content: $PIECE}}
    difference.unimplemented_field: {AT: /completion, ASKED: [$COUNT, {use_beam_search: true}], CAME: {status: 400}}
    difference.prompt_media:
      {AT: /completion, ASKED: [$COUNT, {image_data: [{id: 1, data: AAAA}]}], CAME: {status: 400}}
    difference.completion_format:
      AT: /v1/completions
      ASKED: [$COUNT, {n_predict: 1, response_format: {type: json_schema, json_schema: {schema: {const: 7}}}}]
      CAME: {/choices/0/text: "7"}
    difference.no_alternatives:
      {AT: /v1/completions, ASKED: [$COUNT, {logprobs: 0}], CAME: {/choices/0/logprobs/content: {count: 6}}}
    difference.store: {AT: /v1/chat/completions, ASKED: [$HELLO, $FORCED, {store: true}], CAME: {status: 400}}
    difference.text_format:
      AT: /v1/responses
      ASKED: [{input: a, max_output_tokens: 1, text: {format: {type: json_schema, name: a, schema: {const: 7}}}}, $FORCED]
      CAME: {/output/0/content/0/text: "7"}
    difference.stop_sequence:
      AT: /v1/messages
      ASKED:
        messages: [{role: user, content: a}, {role: assistant, content: " one$COUNTED"}]
        max_tokens: 6
        temperature: 0
        stop_sequences: [four]
      CAME: {/stop_reason: stop_sequence}
    difference.anthropic_error: {AT: /v1/messages, ASKED: [$HELLO, {temperature: a}], CAME: {status: 400, /type: error}}
    difference.progress_ping:
      {AT: /v1/messages, ASKED: [$HELLO, {max_tokens: 1, stream: true, return_progress: true}], CAME: {/1/type: ping}}
    difference.tokenize_prompt: {AT: /tokenize, ASKED: {prompt: $PIECE}, CAME: {/tokens: [$TOKEN]}}
    difference.cut_text: {AT: /tokenize, ASKED: '{"content": "\ud83d"}', CAME: {/tokens: {count: 3}}}
  steps:
    - POST $AT: $ASKED
      is: $CAME
      differs: true

- check: difference.sdk_error
  steps:
    - POST /v1/chat/completions: {messages: Hello}
      is: {status: 400, /error/code: 400}
    - POST /v1/chat/completions: {messages: Hello}
      with: {X-Stainless-Lang: python}
      is: {status: 400, /error/code: null}
      differs: true

- check: difference.stored
  steps:
    - POST /v1/responses: [$FORCED, {input: Hello}]
      save: {FIRST: /id}
    - POST /v1/responses: [$FORCED, {input: Again, previous_response_id: $FIRST}]
      is: {/previous_response_id: $FIRST}
      differs: true
