- check: option.embedding
  steps:
    - serve: --embedding
    - POST /embedding: {content: " one two three"}
      is: {/0/index: 0, /0/embedding: {count: 3}}
    - serve: ""
    - POST /embedding: {content: " one"}
      is: {status: 501, /error/type: not_supported_error}

- check: option.pooling
  steps:
    - serve: -m $ENCODER --embedding
    - POST /embedding: &three {content: one two three, embd_normalize: -1}
      is: {/0/embedding: {count: 5}}
      save: {FIRST: /0/embedding/0/0, LAST: /0/embedding/-1/0}
    - serve: -m $ENCODER --embedding --pooling cls
    - POST /embedding: *three
      is: {/0/embedding: {count: 1}, /0/embedding/0/0: {near: $FIRST}}
    - serve: -m $ENCODER --embedding --pooling last
    - POST /embedding: *three
      is: {/0/embedding/0/0: {near: $LAST}}

- check: option.embd-normalize
  steps:
    - serve: -m $ENCODER --embedding --pooling mean
    - POST /embedding: {content: one two, embd_normalize: 0}
      save: {SCALED: /0/embedding/0/0}
    - serve: -m $ENCODER --embedding --pooling mean --embd-normalize 0
    - POST /embedding: {content: one two}
      is: {/0/embedding/0/0: $SCALED}

- check: route.embedding
  steps:
    - serve: -m $ENCODER --embedding --pooling mean
    - $ID: {input: [one, two three]}
      is: {/*/index: [0, 1], /1: {keys: index embedding}, /1/embedding/0: {count: 32}}

- check: route.v1_embeddings
  steps:
    - serve: -m $ENCODER --embedding --pooling mean
    - POST /v1/embeddings: {input: [one, two three], model: mine}
      is: {/model: mine, /object: list, /usage/total_tokens: 7, /data/1/embedding: {count: 32}}
    - POST /v1/embeddings: {input: one, encoding_format: base64}
      is: {/data/0/encoding_format: base64, /data/0/embedding: {has: "="}}
    - POST /v1/embeddings: {content: one}
      is: {/0/embedding: {count: 1}}
    - POST /v1/embeddings: {input: one, dimensions: 8}
      is: {/data/0/embedding: {count: 8}}
      differs: true

- check: difference.embedding_length
  steps:
    - serve: -m $ENCODER --embedding --pooling mean -ub 32
    - $ID: {input: "$REPEATS$REPEATS"}
      differs: true

- check: option.rerank
  steps:
    - serve: -m $ENCODER --rerank
    - POST /rerank: {query: one, documents: [two, three]}
      is: {/results: {count: 2}}
    - POST /embedding: {content: one}
      is: {status: 501}
      differs: true

# The two models differ only in the embedding of the second token type.
- check: route.rerank
  steps:
    - serve: -m $ENCODER --rerank
    - $ID: {query: one, documents: [two, three, one two], top_n: 2}
      is: {/object: list, /results: {count: 2}, /results/0: {keys: index relevance_score}}
    - $ID: {query: one, texts: [two], return_text: true}
      is: {/0/text: two}
      save: {SCORE: /0/score}
    - serve: -m $ONE_TYPE --rerank
    - $ID: {query: one, texts: [two]}
      is: {/0/score: {not: $SCORE}}
      differs: true

- check: difference.pair_end
  steps:
    - serve: -m $ENCODER --rerank
    - $ID: {query: one, documents: [two]}
      is: {/usage/prompt_tokens: 5}
      differs: true

- check: difference.foreign_ids
  steps:
    - serve: -m $ENCODER --embedding --pooling mean
    - POST /v1/embeddings: {input: [[7, 8]], model: text-embedding-3-small, encoding_format: base64}
      is: {status: 400, /error/message: {has: check_embedding_ctx_length}}
      differs: true

- check: difference.returned_documents
  steps:
    - serve: -m $ENCODER --rerank
    - $ID: {query: one, documents: [two], return_documents: true}
      is: {/results/0/document/text: two}
      differs: true
