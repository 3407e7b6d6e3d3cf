- check: option.metrics
  steps:
    - GET /metrics:
      is: {status: 501, /error/type: not_supported_error}
    - serve: --metrics
    - POST /completion: $COUNT
    - GET /metrics:
      is: {content-type: {has: text/plain; version=0.0.4}, process-start-time-unix: {not: ""}}
    - sh: curl -sS $URL/metrics | grep '^llamacpp:' | cut -c10- | LC_ALL=C sort
      is:
        text:
          has:
            [n_busy_slots_per_decode 1, n_decode_total, n_tokens_max, predicted_tokens_seconds, prompt_seconds_total,
             prompt_tokens_cached_total 0, prompt_tokens_seconds, prompt_tokens_total 7, requests_deferred 0,
             requests_processing 0, spec_decode_num_accepted_tokens_total 0, spec_decode_num_draft_tokens_total 0,
             spec_decode_num_drafts_total 0, tokens_predicted_seconds_total, tokens_predicted_total 6]

- check: option.props
  steps:
    - POST /props: {}
      is: {status: 501}
    - serve: --props
    - POST /props: {}
      is: {body: {success: true}}

- check: difference.props
  steps:
    - serve: -n 5
    - GET /props:
      is: {/default_generation_settings/params/n_predict: 5}
      differs: true

- check: route.slots
  steps:
    - serve: -m $ROOMY -np 1
    - GET /slots:
      is: {body: [{id: 0, n_ctx: 65536, speculative: false, is_processing: false}]}
    - begin POST /completion: [$ENDLESS, {top_k: 3}]
    - GET /slots:
      is:
        /0: {keys: id n_ctx speculative is_processing id_task n_prompt_tokens n_prompt_tokens_processed
          n_prompt_tokens_cache params next_token}
        /0/is_processing: true
        /0/params/top_k: 3
        /0/next_token/0: {keys: has_next_token has_new_line n_remain n_decoded}
      eventually: true
    - GET /slots?fail_on_no_slot=1:
      is: {status: 503, /error/type: unavailable_error}
    - GET /slots:
      is: {/0/params/stream: false}
      differs: true

- check: option.slots
  steps:
    - serve: --no-slots
    - GET /slots:
      is: {status: 501}

- check: option.slot-save-path
  steps:
    - serve: --slot-save-path $DIR -np 1
    - POST /completion: $COUNT
    - POST /slots/0?action=save: {filename: saved}
      is: {/n_saved: 12, body: {keys: id_slot filename n_saved n_written timings}}
    - POST /slots/0?action=erase: {}
      is: {body: {id_slot: 0, n_erased: 12}}
    - serve: --slot-save-path $DIR -np 1
    - POST /slots/0?action=restore: {filename: saved}
      is: {/n_restored: 12}
    - POST /completion: $COUNT
      is: {/timings/cache_n: 6, /content: $COUNTED}
    - POST /slots/0?action=save: {filename: ../saved}
      is: {status: 400}

- check: difference.slot_file
  steps:
    - serve: --slot-save-path $DIR
    - POST /completion: [$COUNT, {id_slot: 0}]
    - POST /slots/0?action=save: {filename: saved}
    - sh: head -c 4 saved
      is: {text: {not: qsgg}}
      differs: true

- checks:
    option.help: {FLAGS: --help, SHOWN: [--ctx-size, LLAMA_ARG_CTX_SIZE]}
    option.completion-bash: {FLAGS: --completion-bash, SHOWN: [--ctx-size, complete, llama-server]}
  steps:
    - serve: $FLAGS
      is: {status: 0, text: {has: $SHOWN}}

- check: option.version
  steps:
    - serve: --version
      is: {status: 0}
    - sh: grep -E '[0-9]+[.][0-9]+' log

- checks:
    option.log-disable: {FLAGS: --log-disable, LOG: {lacks: listening}}
    option.verbosity: {FLAGS: --verbosity 1, LOG: {lacks: listening}}
    option.log-colors: {FLAGS: --log-colors on, LOG: {has: "\e["}}
  steps:
    - serve: $FLAGS
    - POST /completion: $COUNT
    - read: log
      is: {text: $LOG}
      eventually: true

- check: option.verbose
  steps:
    - serve: --verbose
    - sh: grep -Eq ' (D|DEBUG) ' log
      eventually: true
    - POST /v1/completions: $COUNT
      is: {/__verbose/content: $COUNTED}

- check: option.log-file
  steps:
    - serve: --log-file copy
    - read: copy
      is: {text: {has: listening on}}
      eventually: true

- checks:
    option.log-timestamps: {FLAGS: --no-log-timestamps, START: '^ *I[NFO]* '}
    option.log-prefix: {FLAGS: --no-log-prefix, START: '^[a-z]'}
  steps:
    - serve: $FLAGS
    - sh: grep 'listening on' log | grep '$START'
      eventually: true

- check: option.log-prompts-dir
  steps:
    - serve: --log-prompts-dir prompts
    - POST /completion: $COUNT
    - sh: cat prompts/*.txt
      is: {text: {has: one two three four five six one}}

- check: option.sleep-idle-seconds
  steps:
    - serve: --sleep-idle-seconds 1
    - POST /completion: $COUNT
    - GET /props:
      is: {/is_sleeping: true}
      eventually: true
    - GET /health:
    - POST /completion: $COUNT
      is: {/content: $COUNTED, /timings/cache_n: 0}
