# A small model that takes pictures, on the CPU. Its Service is `vision`, on port 8080.
apiVersion: penstock.dev/v1alpha1
kind: InferenceService
metadata:
  name: vision
spec:
  model:
    uri: hf://HuggingFaceTB/SmolVLM-256M-Instruct
    contextSize: 4096
  pictures:
    # No revision gets traffic unless it takes pictures.
    enabled: true
    # One tile of 512 by 512 pixels. Without this, a picture has up to 17, and small print is legible.
    maxTokens: 64
