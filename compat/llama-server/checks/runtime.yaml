- checks:
    option.ctx-size: {FLAGS: -c 300, SLOTS: 4, CONTEXT: 512}
    option.parallel: {FLAGS: -c 1024 -np 2, SLOTS: 2, CONTEXT: 512}
    option.kv-unified: {FLAGS: -c 512 -np 2 --kv-unified, SLOTS: 2, CONTEXT: 512}
  steps:
    - serve: $FLAGS
    - GET /slots:
      is: {body: {count: $SLOTS}}
    - POST /completion: {prompt: $HUNDRED$HUNDRED$HUNDRED$HUNDRED$HUNDRED$HUNDRED, n_predict: 1}
      is: {status: 400, /error/type: exceed_context_size_error, /error/n_ctx: $CONTEXT, /error/n_prompt_tokens: 600}

- check: option.swa-full
  steps:
    - serve: -m $WINDOWED -c 1024 -ub 64 --swa-full
    - POST /completion: &long [$FORCED, {prompt: $HUNDRED$HUNDRED$HUNDRED$HUNDRED$HUNDRED$HUNDRED}]
    - POST /completion: &short [$FORCED, {prompt: $HUNDRED$HUNDRED}]
      is: {/timings/cache_n: {above: 195}}

- check: option.ctx-checkpoints
  steps:
    - serve: -m $RECURRENT --ctx-checkpoints 0
    - POST /completion: *short
    - POST /completion: *short
      is: {/timings/cache_n: 0}

- check: difference.shared_checkpoints
  steps:
    - serve: -m $RECURRENT -c 1024 -ub 128 -np 8 --kv-unified --ctx-checkpoints 1
    - POST /completion: *long
    - POST /completion: *short
      is: {/timings/cache_n: {above: 0}}
      differs: true

- check: option.checkpoint-min-step
  steps:
    - serve: -m $RECURRENT --checkpoint-min-step 128
    - POST /completion: *long
    - POST /completion: *short
      is: {/timings/cache_n: 128}
      differs: true

- check: difference.full_cache
  steps:
    - serve: -c 256 -np 2 --kv-unified
    - POST /completion: [$COUNT, {prompt: [a, b], n_predict: 200, ignore_eos: true}]
      is: {/*/tokens_predicted: [200, 200]}
      differs: true

- check: option.predict
  steps:
    - serve: -n 2
    - POST /completion: [$COUNT, {n_predict: -1, stop: [" six"]}]
      is: {/content: " two three"}
    - POST /completion: $COUNT
      is: {/content: $COUNTED}

- check: option.batch-size
  steps:
    - serve: -b 32
    - POST /completion: &progress {prompt: $HUNDRED, n_predict: 1, stream: true, return_progress: true}
      is: &stepped {/*/prompt_progress/processed: [0, 32, 64, 96, 100]}

- check: option.ubatch-size
  steps:
    - serve: -ub 32
    - POST /completion: *progress
      is: *stepped
      differs: true

- check: option.cache-prompt
  steps:
    - POST /completion: $COUNT
    - POST /completion: $COUNT
      is: {/timings/cache_n: 6}
    - serve: --no-cache-prompt
    - POST /completion: $COUNT
    - POST /completion: $COUNT
      is: {/timings/cache_n: 0}

# The context fills once, and what is cached at the end shows how many tokens went.
- checks:
    option.context-shift: {FLAGS: "", ASKED: {}, LEFT: 139}
    option.keep: {FLAGS: --keep 100, ASKED: {}, LEFT: 189}
    field.n_keep: {FLAGS: "", ASKED: {n_keep: 100}, LEFT: 189}
    field.n_discard: {FLAGS: "", ASKED: {n_discard: 50}, LEFT: 216}
  steps:
    - serve: -c 256 -np 1 --context-shift $FLAGS
    - POST /completion: [$COUNT, {n_predict: 260, ignore_eos: true}, $ASKED]
      is: {/tokens_predicted: 260, /truncated: true, /tokens_cached: $LEFT}

- check: difference.context_shift
  steps:
    - serve: -m $RANDOM -c 256 -np 1 --context-shift
    - POST /completion: [&zero {n_probs: 1, logit_bias: [["0", 1000]]}, {prompt: $HUNDRED$HUNDRED, n_predict: 57, n_discard: 200}]
      save: {SHIFTED: /completion_probabilities/-1/logprob}
    - POST /completion: [*zero, {prompt: "00000000000000000000000000000000000000000000000000000000", n_predict: 1, cache_prompt: false}]
      is: {/completion_probabilities/0/logprob: {near: $SHIFTED}}
      differs: true

- checks:
    option.cache-type-k: {FLAGS: -ctk f32}
    option.cache-type-v: {FLAGS: -ctv f32}
  steps:
    - serve: -m $RANDOM -fa off
    - POST /completion: &measured [$COUNT, $FORCED, {n_probs: 1}]
      save: {HALF: /completion_probabilities/0/logprob}
    - serve: -m $RANDOM -fa off $FLAGS
    - POST /completion: *measured
      is: {/completion_probabilities/0/logprob: {not: $HALF, above: -100}}

- check: option.cache-types
  steps:
    - serve: -m $RANDOM -fa on
    - POST /completion: *measured
      save: {BEFORE: /completion_probabilities/0/logprob}
    - serve: -m $RANDOM -fa on $ID bf16
    - POST /completion: *measured
      is: {/completion_probabilities/0/logprob: {not: $BEFORE, above: -100}}
      save: {BEFORE: /completion_probabilities/0/logprob}
    - serve: -m $RANDOM -fa on $ID q8_0
    - POST /completion: *measured
      is: {/completion_probabilities/0/logprob: {not: $BEFORE, above: -100}}
      save: {BEFORE: /completion_probabilities/0/logprob}
    - serve: -m $RANDOM -fa on $ID q5_1
    - POST /completion: *measured
      is: {/completion_probabilities/0/logprob: {not: $BEFORE, above: -100}}
      save: {BEFORE: /completion_probabilities/0/logprob}
    - serve: -m $RANDOM -fa on $ID q5_0
    - POST /completion: *measured
      is: {/completion_probabilities/0/logprob: {not: $BEFORE, above: -100}}
      save: {BEFORE: /completion_probabilities/0/logprob}
    - serve: -m $RANDOM -fa on $ID q4_1
    - POST /completion: *measured
      is: {/completion_probabilities/0/logprob: {not: $BEFORE, above: -100}}
      save: {BEFORE: /completion_probabilities/0/logprob}
    - serve: -m $RANDOM -fa on $ID q4_0
    - POST /completion: *measured
      is: {/completion_probabilities/0/logprob: {not: $BEFORE, above: -100}}
      save: {BEFORE: /completion_probabilities/0/logprob}
    - serve: -m $RANDOM -fa on $ID iq4_nl
    - POST /completion: *measured
      is: {/completion_probabilities/0/logprob: {not: $BEFORE, above: -100}}
      save: {BEFORE: /completion_probabilities/0/logprob}

- checks:
    option.threads: {FLAGS: -t 3}
    option.threads-batch: {FLAGS: -tb 3}
    option.spec-draft-threads: {FLAGS: $DRAFT -td 3}
    option.spec-draft-threads-batch: {FLAGS: $DRAFT -tbd 3}
  steps:
    - serve: ""
    - sh: &threads cat /proc/$PID/task/*/comm | grep -vc tokio
      save: {FEWER: body}
    - serve: $FLAGS
    - POST /completion: [$COUNT, {n_predict: 3}]
    - sh: *threads
      is: {body: {above: $FEWER}}

# The second request has long arrived when the stream has grown by 300 more frames.
- check: option.cont-batching
  steps:
    - serve: -m $ROOMY -np 2 --no-cont-batching
    - begin POST /completion: $ENDLESS
    - sh: grep -q data stream
      eventually: true
    - sh: >-
        curl -s $URL/completion -d '{"prompt": "one two three", "n_predict": 1}' -o second --trace-ascii sent
        >/dev/null 2>&1 &
    - sh: grep -q n_predict sent && echo $(( $(grep -c data stream) + 300 ))
      eventually: true
      save: {ENOUGH: body}
    - sh: test $(grep -c data stream) -gt $ENOUGH
      eventually: true
    - sh: test ! -s second

# The values are llama-server's.
- checks:
    option.control-vector: {FLAGS: --control-vector $VECTOR, LOGPROB: -11.2982}
    option.control-vector-scaled: {FLAGS: "--control-vector-scaled $VECTOR:0.5,$VECTOR:-2", LOGPROB: -8.906}
    option.control-vector-layer-range: {FLAGS: --control-vector $VECTOR --control-vector-layer-range 2 2, LOGPROB: -11.4867}
  steps:
    - serve: -m $DEEP -c 256 -ctk f32 -ctv f32 -fa off $FLAGS
    - POST /completion: [$FORCED, {prompt: $REPEATS, n_probs: 1}]
      is: {/completion_probabilities/0/logprob: {near: $LOGPROB}}

# A thread's last allowed CPU is the machine's, unless it was told to keep to the first.
- checks:
    option.cpu-mask: {FLAGS: -C 1}
    option.cpu-range: {FLAGS: -Cr 0-0}
    option.cpu-strict: {FLAGS: -Cr 0-1 --cpu-strict 1}
  steps:
    - serve: -t 2 $FLAGS
    - POST /completion: [$COUNT, {n_predict: 1}]
    - sh: grep -h Cpus_allowed_list /proc/$PID/task/*/status
      is: {text: {has: ":\t0\n"}}

- checks:
    option.cpu-mask-batch: {FLAGS: -Cb 1}
    option.cpu-range-batch: {FLAGS: -Crb 0-0}
    option.cpu-strict-batch: {FLAGS: -Crb 0-1 --cpu-strict-batch 1}
  steps:
    - serve: -t 2 $FLAGS
    - POST /completion: [$COUNT, {n_predict: 2}]
    - sh: grep -h Cpus_allowed_list /proc/$PID/task/*/status
      is: {text: {has: ":\t0\n"}}
      differs: true

# Fields 19 and 41 of a thread's `stat` are its nice value and its scheduling policy.
- check: option.prio
  steps:
    - serve: --prio -1
    - sh: &niceness cut -d ' ' -f 19 /proc/$PID/task/*/stat | sort -u | wc -l
      is: {body: 2}
    - serve: -t 2 --prio -1
    - POST /completion: [$COUNT, {n_predict: 1}]
    - sh: cut -d ' ' -f 41 /proc/$PID/task/*/stat | sort -u | wc -l
      is: {body: 1}
      differs: true

- check: option.prio-batch
  steps:
    - serve: --prio -1 --prio-batch 0
    - sh: *niceness
      is: {body: 1}
      differs: true

# Locking needs a privilege or a high limit. Without either, both servers say so and go on.
- checks:
    option.mlock: {FLAGS: --mlock}
    option.load-mode: {FLAGS: --load-mode mlock}
  steps:
    - serve: $FLAGS
    - sh: grep 'VmLck:[[:space:]]*[1-9]' /proc/$PID/status || grep 'cannot lock' log
    - sh: awk '/VmLck/ { exit $2 < 10000 }' /proc/$PID/status || grep 'cannot lock' log
      differs: true

- check: option.device
  steps:
    - serve: --device none
    - serve: --device CUDA9
      is: {status: 1, text: {has: CUDA9}}

- check: option.list-devices
  steps:
    - serve: --list-devices
      is: {status: 0, text: {has: ["Available devices:", (none)]}}

# On two GPUs of the stand-in driver, which llama-server cannot use.
- checks:
    option.gpu-layers:
      FLAGS: --gpu-layers 99
      PLACE: "on CUDA0 (Stand-in GPU, layers: 1), CUDA1"
      WRONG: --gpu-layers 1
      CAUSE: 1 of 2 layers
    option.split-mode:
      FLAGS: --device cuda --split-mode none
      PLACE: "on CUDA0 (Stand-in GPU, layers: 2)"
      WRONG: --device cuda --split-mode row
      CAUSE: not implemented
    option.tensor-split:
      FLAGS: --device cuda --tensor-split 0,1
      PLACE: "on CUDA1 (Stand-in GPU, layers: 2)"
      WRONG: --device cuda --tensor-split 1,1,1
      CAUSE: more than 2 GPUs
    option.main-gpu:
      FLAGS: --device cuda --split-mode none --main-gpu 1
      PLACE: "on CUDA1 (Stand-in GPU, layers: 2)"
      WRONG: --device cuda --main-gpu 1
      CAUSE: needs --split-mode none
  steps:
    - serve: $FLAGS
      with: &two-gpus {LD_LIBRARY_PATH: $STAND_IN, STAND_IN_GPUS: "256,256"}
      is: {text: {has: $PLACE}}
      differs: true
    - serve: $WRONG
      with: *two-gpus
      is: {status: 1, text: {has: $CAUSE}}
      differs: true

- check: option.refused
  steps:
    - serve: $ID
      is: {status: 1, text: {has: ["$ID: this llama-server option is not implemented"]}}

- check: option.harmless
  steps:
    - POST /completion: *measured
      save: {PLAIN: /completion_probabilities}
    - serve: >-
        --no-kv-offload --no-op-offload
        --no-host --cpu-moe --n-cpu-moe 2 --flash-attn on --no-jinja --perf
        --poll 0 --poll-batch 0 --no-mmap --direct-io --no-repack --no-warmup
        --defrag-thold 0.1 --cache-ram 512
        --cache-idle-slots --cache-reuse 256 --slot-prompt-similarity 0.5 --backend-sampling
        --no-agent --no-ui-mcp-proxy --spec-draft-ngl 99
        --spec-draft-device none --spec-draft-cpu-moe --spec-draft-n-cpu-moe 2 --spec-draft-p-split 0.1
        --spec-draft-backend-sampling --spec-draft-poll 0 --spec-draft-poll-batch 0
        --spec-draft-cpu-mask 1 --spec-draft-cpu-range 0-1 --spec-draft-cpu-strict 1 --spec-draft-prio 1
        --spec-draft-cpu-mask-batch 1 --spec-draft-cpu-strict-batch 1 --spec-draft-prio-batch 1
      is: {text: {has: [--cpu-moe has no effect, --spec-draft-poll-batch has no effect]}}
    - POST /completion: *measured
      is: {/completion_probabilities: $PLAIN}

- check: option.removed
  steps:
    - serve: $ID 4
      is: {status: 1, text: {has: [$ID, removed]}}

# No machine has this margin to spare.
- checks:
    option.fit-target: {FLAGS: --fit-target 2000000000, CAME: {status: 1, text: {has: does not fit}}}
    option.fit-ctx: {FLAGS: --fit-target 2000000000 --fit-ctx 768, CAME: {status: 1, text: {has: 768 tokens}}}
  steps:
    - serve: $FLAGS
      is: $CAME
      differs: true

- check: option.fit
  steps:
    - serve: --fit-target 2000000000 --fit off

- check: difference.number_with_text
  steps:
    - serve: -c 4k
      is: {status: 1, text: {has: ["-c: expected a whole number", 4k]}}
      differs: true

- check: option.already_so
  steps:
    - serve: >-
        --override-tensor exps=CPU --spec-draft-override-tensor exps=CPU --numa numactl
        --models-max 1
        --ui-config {} --mcp-servers-json {}
      is: {text: {has: "--mcp-servers-json has no effect"}}
    - POST /completion: $COUNT
      is: {/content: $COUNTED}
