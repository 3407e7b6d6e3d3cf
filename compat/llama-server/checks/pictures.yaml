- checks:
    option.mmproj: {FLAGS: --mmproj $PROJECTOR}
    option.mmproj-url: {FLAGS: --mmproj-url $HUB/projector.gguf}
  steps:
    - serve: -m $VISION $FLAGS
      with: &marker {LLAMA_MEDIA_MARKER: <here>}
    - GET /props:
      is: {/modalities/vision: true, /media_marker: <here>}
    - POST /completion: &shown {prompt: {prompt_string: <here>a, multimodal_data: [$PICTURE]}, n_predict: 1}
      is: {/tokens_evaluated: {above: 20}}

- check: difference.projector_uri
  steps:
    - serve: -m $VISION --mmproj $HUB/projector.gguf
      differs: true

- check: option.mmproj-auto
  steps:
    - sh: &cache repo=cache/models--owner--repo; commit=$(printf %040d 1); mkdir -p $repo/{refs,snapshots/$commit};
        printf $commit >$repo/refs/main; cp $VISION $repo/snapshots/$commit/a-Q8_0.gguf;
        cp $PROJECTOR $repo/snapshots/$commit/mmproj-a-f16.gguf
    - serve: --offline -hf owner/repo
      with: &unnamed {LLAMA_ARG_MODEL: null}
    - GET /props:
      is: {/modalities/vision: true}
    - serve: --offline -hf owner/repo --no-mmproj
      with: *unnamed
    - GET /props:
      is: {/modalities/vision: false}

- check: difference.unusable_projector
  steps:
    - sh: *cache
    - sh: sed -i s/idefics3/unknown3/ cache/*/snapshots/*/mmproj*
    - serve: --offline -hf owner/repo
      with: *unnamed
      is: {text: {has: [pictures are not taken, unknown3]}}
      differs: true

- checks:
    option.mmproj-offload: {FLAGS: --device CUDA0 --no-mmproj-offload, KIND: cpu}
    option.mmproj-device: {FLAGS: --mmproj-device CUDA1, KIND: cuda}
  steps:
    - serve: $SEEING $FLAGS
      with: {LD_LIBRARY_PATH: $STAND_IN, STAND_IN_GPUS: "256,256"}
      differs: true
    - GET /props:
      is: {/tower_numerics_id: {has: $KIND}}

# Unbounded, the picture has 20 rows and 14 marks.
- checks:
    option.image-min-tokens: {FLAGS: --image-min-tokens 30, COUNTS: {above: 44}}
    option.image-max-tokens: {FLAGS: --image-max-tokens 4, COUNTS: {below: 12}}
  steps:
    - serve: $SEEING $FLAGS
      with: *marker
      differs: true
    - POST /completion: *shown
      is: {/tokens_evaluated: $COUNTS}

# No reply tells how a picture was divided among steps, and none may depend on it.
- check: option.mtmd-batch-max-tokens
  steps:
    - serve: $SEEING
      with: *marker
    - POST /completion: &measured [*shown, {n_probs: 3, temperature: 0}]
      save: {PLAIN: /completion_probabilities}
    - serve: $SEEING --mtmd-batch-max-tokens 2
      with: *marker
      is: {text: {has: the work of at most 2 tokens}}
      differs: true
    - POST /completion: *measured
      is: {/completion_probabilities: $PLAIN}

- check: option.media-path
  steps:
    - sh: &folder mkdir media; base64 -d <<<$PICTURE >outside.png; cp outside.png media/a.png; ln -s ../outside.png media/link.png
    - serve: $SEEING --media-path media
    - POST /v1/chat/completions:
        {max_tokens: 1, messages: [{role: user, content: [{type: image_url, image_url: {url: "file://a.png"}}]}]}
      is: {/usage/prompt_tokens: {above: 20}}
    - POST /v1/chat/completions:
        {max_tokens: 1, messages: [{role: user, content: [{type: image_url, image_url: {url: "file://../outside.png"}}]}]}
      is: {status: 400}

- checks:
    difference.media_link: {PLACE: "file://link.png"}
    difference.media_host: {PLACE: $HUB/a.png}
  steps:
    - sh: *folder
    - serve: $SEEING --media-path media
    - POST /v1/chat/completions:
        {max_tokens: 1, messages: [{role: user, content: [{type: image_url, image_url: {url: $PLACE}}]}]}
      is: {status: 400, text: {has: --media-}}
      differs: true
