# The pods of the InferenceService "chat", for the Gateway API Inference Extension. A pod with the
# serving label is ready only once its revision is promoted, so the pool uses no pod that is being
# gated, on trial as a canary, or there to prefill.
#
# The endpoint picker scrapes /metrics on the serving port, with no key. Have it read:
#   queued requests   llamacpp:requests_deferred
#   running requests  llamacpp:requests_processing
#   KV cache use      penstock_kv_cache_usage_ratio
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: chat
spec:
  selector:
    matchLabels:
      penstock.dev/service: chat
      penstock.dev/serving: "true"
  targetPorts:
    - number: 8080
  endpointPickerRef:
    name: chat-endpoint-picker
    port: {number: 9002}
