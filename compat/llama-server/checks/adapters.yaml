- checks:
    option.lora: {FLAGS: --lora $ADAPTER, MERGED: $ADAPTED}
    option.lora-scaled: {FLAGS: "--lora-scaled $ADAPTER:0.5", MERGED: $HALF_ADAPTED}
  steps:
    - serve: -m $MERGED
    - POST /completion: $COUNT
      save: {TEXT: /content}
    - serve: -m $RANDOM $FLAGS
    - POST /completion: $COUNT
      is: {/content: $TEXT}

- check: option.lora-init-without-apply
  steps:
    - serve: -m $RANDOM
    - POST /completion: $COUNT
      save: {PLAIN: /content}
    - serve: -m $RANDOM --lora $ADAPTER --lora-init-without-apply
    - GET /lora-adapters:
      is: {/0/id: 0}
    - POST /completion: $COUNT
      is: {/content: $PLAIN}
      differs: true

- check: route.lora-adapters
  steps:
    - serve: -m $HALF_ADAPTED
    - POST /completion: $COUNT
      save: {TEXT: /content}
    - serve: -m $RANDOM --lora $ADAPTER
    - POST /lora-adapters: '[{"id": 0, "scale": 0.5}]'
      is: {/success: true}
    - GET /lora-adapters:
      is: {/0: {keys: id path scale task_name prompt_prefix}, /0/path: $ADAPTER, /0/scale: 0.5}
    - POST /completion: $COUNT
      is: {/content: $TEXT}

- check: difference.lora-adapters
  steps:
    - POST /lora-adapters: '[{"id": 7, "scale": 1}]'
      is: {status: 400}
      differs: true

- check: field.lora
  steps:
    - serve: -m $HALF_ADAPTED
    - POST /completion: $COUNT
      save: {TEXT: /content}
    - serve: -m $RANDOM --lora $ADAPTER
    - POST /completion: [$COUNT, {lora: [{id: 0, scale: 0.5}]}]
      is: {/content: $TEXT}
    - POST /completion: [$COUNT, {lora: [{id: 7, scale: 1}]}]
      is: {status: 400}
      differs: true

- check: difference.listed_adapters
  steps:
    - serve: -m $RANDOM --lora $ADAPTER
    - GET /v1/models:
      is: {/data/1/id: adapter}
      differs: true
