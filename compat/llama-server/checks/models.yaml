- check: option.model
  steps:
    - serve: -m $ROOMY -c 256
    - GET /v1/models:
      is: {/data/0/id: $ROOMY, /data/0/meta/n_ctx_train: 65536}
    - serve: -m missing.gguf
      is: {status: 1, text: {has: missing.gguf}}

- check: option.alias
  steps:
    - serve: --alias b,a --tags y,x
    - POST /completion: $COUNT
      is: {/model: a}
    - GET /v1/models:
      is: {/data/0/id: a, /data/0/aliases: [a, b], /data/0/tags: [x, y]}

# The cache holds two models in one repository, which differ in their context.
- checks:
    option.hf-repo: {FLAGS: "-hf owner/repo:F16", CAME: {/data/0/meta/n_ctx_train: 65536}}
    option.hf-file: {FLAGS: -hf owner/repo -hff big-F16.gguf, CAME: {/data/0/meta/n_ctx_train: 65536}}
  steps:
    - sh: &cache repo=cache/models--owner--repo; commit=$(printf %040d 1); mkdir -p $repo/{refs,snapshots/$commit};
        printf $commit >$repo/refs/main; cp $MODEL $repo/snapshots/$commit/a-Q8_0.gguf;
        cp $ROOMY $repo/snapshots/$commit/big-F16.gguf
    - serve: --offline -c 256 $FLAGS
      with: &unnamed {LLAMA_ARG_MODEL: null}
    - GET /v1/models:
      is: $CAME
    - serve: --offline -c 256 -m $MODEL $FLAGS
    - GET /v1/models:
      is: $CAME

- check: option.spec-draft-hf
  steps:
    - sh: *cache
    - serve: --offline -hfd owner/repo:Q8_0 --spec-type draft-simple
      differs: true
    - POST /completion: $COUNT
      is: {/timings/draft_n: {above: 0}}

- check: option.hf-repo-default
  steps:
    - sh: *cache
    - sh: cp $ROOMY cache/*/snapshots/*/ && cd cache/*/snapshots/*/ && mv roomy.gguf z-Q4_K_M.gguf && rm big*
    - serve: --offline -c 256 -hf owner/repo
      with: *unnamed
    - GET /v1/models:
      is: {/data/0/meta/n_ctx_train: 65536}
    - sh: cd cache/*/snapshots/*/ && mv z-Q4_K_M.gguf z-Q8_0.gguf && mv a-Q8_0.gguf a-F32.gguf
    - serve: --offline -c 256 -hf owner/repo
      with: *unnamed
    - GET /v1/models:
      is: {/data/0/meta/n_ctx_train: 65536}
    - sh: cd cache/*/snapshots/*/ && mv z-Q8_0.gguf z-Q5_0.gguf && mv a-F32.gguf imatrix.gguf
    - serve: --offline -c 256 -hf owner/repo
      with: *unnamed
    - GET /v1/models:
      is: {/data/0/meta/n_ctx_train: 65536}

- check: option.cache-list
  steps:
    - sh: *cache
    - serve: --cache-list
      is: {status: 0, text: {has: ["number of models in cache: 2", "owner/repo:Q8_0"]}}

- check: option.offline
  steps:
    - serve: --offline -hf owner/only-offline
      with: *unnamed
      is: {status: 1}
    - read: $HUB_LOG
      is: {text: {lacks: only-offline}}

- check: option.hf-token
  steps:
    - serve: -hf owner/private -hft hf_aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
      with: *unnamed
      is: {status: 1}
    - read: $HUB_LOG
      is: {text: {has: Bearer hf_aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa}}

# Each figure is llama-server's. With an f32 cache, the two servers agree to three places.
- checks:
    option.rope-scaling: {FLAGS: --rope-scaling yarn --rope-scale 4, LOGPROB: -13.7314}
    option.rope-scale: {FLAGS: --rope-scale 2, LOGPROB: -15.1774}
    option.rope-freq-scale: {FLAGS: --rope-freq-scale 0.5, LOGPROB: -15.1774}
    option.rope-freq-base: {FLAGS: --rope-freq-base 100, LOGPROB: -14.3173}
    option.yarn-orig-ctx: {FLAGS: --rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 64, LOGPROB: -12.4958}
    option.yarn-ext-factor: {FLAGS: --rope-scaling yarn --rope-scale 4 --yarn-ext-factor 0.25, LOGPROB: -14.5027}
    option.yarn-attn-factor: {FLAGS: --yarn-attn-factor 1.5, LOGPROB: -13.2981}
    option.yarn-beta-fast: {FLAGS: --rope-scaling yarn --rope-scale 4 --yarn-beta-fast 400, LOGPROB: -12.5762}
    option.yarn-beta-slow: {FLAGS: --rope-scaling yarn --rope-scale 4 --yarn-beta-slow 16, LOGPROB: -12.9853}
    option.override-kv: {FLAGS: "--override-kv llama.rope.freq_base=float:100", LOGPROB: -14.3173}
  steps:
    - serve: -m $RANDOM -c 256 -ctk f32 -ctv f32 -fa off $FLAGS
    - POST /completion: [$FORCED, {prompt: $REPEATS$HUNDRED$REPEATS, n_probs: 1}]
      is: {/completion_probabilities/0/logprob: {near: $LOGPROB}}

- check: option.check-tensors
  steps:
    - sh: head -c -64 $MODEL >bad.gguf; head -c 64 /dev/zero | tr '\0' '\377' >>bad.gguf
    - serve: --check-tensors
    - serve: --check-tensors -m bad.gguf
      is: {status: 1, text: {has: token_embd.weight}}

- check: option.model-url
  steps:
    - serve: --model-url $HUB/roomy.gguf -c 256
      with: *unnamed
    - GET /v1/models:
      is: {/data/0/meta/n_ctx_train: 65536}
      differs: true
    - serve: --model-url $HUB/roomy.gguf -m copy.gguf -c 256
      is: {status: 1, text: {has: both name a model}}

# llama-server would ask Docker Hub itself, so it stops at the first step.
- check: option.docker-repo
  steps:
    - serve: --version
      is: {status: 0, text: {has: penstock}}
      differs: true
    - serve: --docker-repo tiny:v1
      with: {LLAMA_ARG_MODEL: null, PENSTOCK_OCI_MIRRORS: docker.io=$HUB}
      is: {status: 1}
    - read: $HUB_LOG
      is: {text: {has: /v2/ai/tiny/manifests/v1}}

# The cache holds a tiny model under each name that the preset must ask for.
- checks:
    option.fim-qwen-1.5b-default: {FLAG: --fim-qwen-1.5b-default, NAMES: Qwen2.5-Coder-1.5B, DRAFTS: false}
    option.fim-qwen-3b-default: {FLAG: --fim-qwen-3b-default, NAMES: Qwen2.5-Coder-3B, DRAFTS: false}
    option.fim-qwen-7b-default: {FLAG: --fim-qwen-7b-default, NAMES: Qwen2.5-Coder-7B, DRAFTS: false}
    option.fim-qwen-7b-spec: {FLAG: --fim-qwen-7b-spec, NAMES: Qwen2.5-Coder-7B Qwen2.5-Coder-0.5B, DRAFTS: true}
    option.fim-qwen-14b-spec: {FLAG: --fim-qwen-14b-spec, NAMES: Qwen2.5-Coder-14B Qwen2.5-Coder-0.5B, DRAFTS: true}
    option.fim-qwen-30b-default: {FLAG: --fim-qwen-30b-default, NAMES: Qwen3-Coder-30B-A3B-Instruct, DRAFTS: false}
  steps:
    - sh: for name in $NAMES; do repo=cache/models--ggml-org--$name-Q8_0-GGUF; commit=$(printf %040d 1);
        mkdir -p $repo/{refs,snapshots/$commit}; printf $commit >$repo/refs/main;
        cp $INFILL $repo/snapshots/$commit/${name,,}-q8_0.gguf; done
    - serve: --offline $FLAG --port 0
      with: *unnamed
    - POST /infill: {input_prefix: a, input_suffix: b, n_predict: 1}
    - GET /slots:
      is: {/0/speculative: $DRAFTS}
      differs: true
    - read: log
      is: {text: {has: --cache-reuse has no effect}}
      differs: true

- check: difference.removed_key
  steps:
    - serve: -m $INFILL --override-kv tokenizer.ggml.fim_pre_token_id=null
      differs: true
    - POST /infill: {input_prefix: a, input_suffix: b, n_predict: 1}
      is: {status: 501}
