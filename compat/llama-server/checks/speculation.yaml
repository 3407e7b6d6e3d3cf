- checks:
    option.spec-draft-model: {FLAGS: $DRAFT, DRAFTED: {above: 8}}
    option.spec-draft-n-max: {FLAGS: $DRAFT --spec-draft-n-max 1, DRAFTED: {above: 0, below: 8}}
    option.spec-draft-n-min: {FLAGS: $DRAFT --spec-draft-n-max 20 --spec-draft-n-min 20, DRAFTED: null}
    option.spec-draft-p-min: {FLAGS: $DRAFT --spec-draft-p-min 0.999, DRAFTED: null}
  steps:
    - serve: $FLAGS
    - POST /completion: [$COUNT, {n_predict: 14}]
      is: {/content: $COUNTED$COUNTED two three, /timings/draft_n: $DRAFTED}

- check: difference.draft_implied
  steps:
    - serve: -md $MODEL
    - POST /completion: $COUNT
      is: {/timings/draft_n: {above: 0}}
      differs: true

# The text repeats every six tokens, and the prompt holds it twelve times.
- checks:
    option.spec-type: {FLAGS: --spec-type ngram-simple --spec-ngram-simple-size-n 2, DRAFTED: {above: 8}}
    option.spec-default: {FLAGS: --spec-default --spec-ngram-mod-n-min 1, DRAFTED: {above: 8}}
    option.spec-ngram-simple-size-n: {FLAGS: --spec-type ngram-simple --spec-ngram-simple-size-n 200, DRAFTED: null}
    option.spec-ngram-simple-size-m: {FLAGS: --spec-type ngram-simple --spec-ngram-simple-size-n 1 --spec-ngram-simple-size-m 1, DRAFTED: &short {above: 0, below: 8}}
    option.spec-ngram-map-k-size-n: {FLAGS: --spec-type ngram-map-k --spec-ngram-map-k-size-n 200, DRAFTED: null}
    option.spec-ngram-map-k-size-m: {FLAGS: --spec-type ngram-map-k --spec-ngram-map-k-size-m 1, DRAFTED: *short}
    option.spec-ngram-map-k4v-size-n: {FLAGS: --spec-type ngram-map-k4v --spec-ngram-map-k4v-size-n 200, DRAFTED: null}
    option.spec-ngram-map-k4v-min-hits: {FLAGS: --spec-type ngram-map-k4v --spec-ngram-map-k4v-min-hits 200, DRAFTED: null}
    option.spec-ngram-map-k4v-size-m: {FLAGS: --spec-type ngram-map-k4v --spec-ngram-map-k4v-size-m 1, DRAFTED: *short}
    option.spec-ngram-mod-n-match: {FLAGS: --spec-type ngram-mod --spec-ngram-mod-n-min 1 --spec-ngram-mod-n-match 200, DRAFTED: null}
    option.spec-ngram-mod-n-max: {FLAGS: --spec-type ngram-mod --spec-ngram-mod-n-min 1 --spec-ngram-mod-n-max 1, DRAFTED: *short}
    option.spec-ngram-mod-n-min: {FLAGS: --spec-type ngram-mod --spec-ngram-mod-n-min 1, DRAFTED: {above: 8}}
  steps:
    - serve: $FLAGS
    - POST /completion: [$COUNT, {prompt: $REPEATS$REPEATS$REPEATS, n_predict: 14}]
      is: {/content: $COUNTED$COUNTED two three, /timings/draft_n: $DRAFTED}

- checks:
    option.spec-ngram-simple-min-hits: {FLAGS: ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-min-hits 200}
    option.spec-ngram-map-k-min-hits: {FLAGS: ngram-map-k --spec-ngram-map-k-min-hits 200}
  steps:
    - serve: --spec-type $FLAGS
    - POST /completion: [$COUNT, {prompt: $REPEATS$REPEATS$REPEATS}]
      is: {/timings/draft_n: null}
      differs: true

- check: difference.lookup
  steps:
    - serve: --spec-type ngram-simple
    - POST /completion: [$COUNT, {prompt: $REPEATS, n_predict: 14}]
      is: {/timings/draft_n: {above: 0}}
      differs: true

- check: option.spec-draft-n-max-alone
  steps:
    - serve: --spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-draft-n-max 1
    - POST /completion: [$COUNT, {prompt: $REPEATS$REPEATS$REPEATS, n_predict: 14}]
      is: {/timings/draft_n: {above: 8}}

# A model drafts for itself, and is wrong only where its coarser cache misleads it. Load changes
# how many tokens are drafted, and makes none of them wrong.
- checks:
    option.spec-draft-type-k: {FLAG: -ctkd}
    option.spec-draft-type-v: {FLAG: -ctvd}
  steps:
    - serve: -m $RANDOM --spec-type draft-simple -md $RANDOM -ctkd f16 -ctvd f16
    - POST /completion: &long [$COUNT, {n_predict: 60, ignore_eos: true}]
      save: {DRAFTED: /timings/draft_n, ACCEPTED: /timings/draft_n_accepted}
    - serve: -m $RANDOM --spec-type draft-simple -md $RANDOM $FLAG q4_0
    - POST /completion: *long
      save: {NOW_DRAFTED: /timings/draft_n, NOW_ACCEPTED: /timings/draft_n_accepted}
    - sh: test $(($NOW_DRAFTED - $NOW_ACCEPTED)) -gt $(($DRAFTED - $ACCEPTED))

- check: route.metrics_of_drafts
  steps:
    - serve: $DRAFT --metrics
    - POST /completion: [$COUNT, {n_predict: 9}]
    - GET /metrics:
      is: {text: {has: "llamacpp:spec_decode_num_accepted_tokens_per_pos_total{position=\"2\"} 2"}}
