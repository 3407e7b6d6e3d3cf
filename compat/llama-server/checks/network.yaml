- check: option.host
  steps:
    - start: --host $DIR/server.sock
    - sh: curl -sS --unix-socket server.sock http://localhost/health
      is: {/status: ok}
      eventually: true

- check: option.port
  steps:
    - serve: --port $FREE_PORT
    - sh: test $PORT = $FREE_PORT

- check: option.reuse-port
  steps:
    - serve: --reuse-port
    - serve: --reuse-port --port $PORT
      is: {status: 200}
    - serve: --port $PORT
      is: {status: 1}

- check: option.tls
  steps:
    - sh: openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert
        -subj /CN=test -addext subjectAltName=IP:127.0.0.1
    - serve: --ssl-key-file key --ssl-cert-file cert
    - sh: curl -sS --cacert cert https://127.0.0.1:$PORT/health
      is: {/status: ok}
      eventually: true

- check: option.api-prefix
  steps:
    - serve: --api-prefix /llm --api-key k
    - POST /llm/completion: $COUNT
      with: &key {Authorization: Bearer k}
      is: {/content: $COUNTED}
    - POST /completion: $COUNT
      with: *key
      is: {status: 404}
    - GET /llm/health:
      differs: true

- check: option.cors
  steps:
    - serve: --cors-origins http://a.test --cors-methods POST --cors-headers X-One --no-cors-credentials
    - OPTIONS /completion:
      with: {Origin: "http://a.test"}
      is:
        access-control-allow-methods: POST
        access-control-allow-headers: X-One
        access-control-allow-credentials: "false"
        access-control-allow-origin: http://a.test

- check: option.cors-origins
  steps:
    - serve: --cors-origins http://a.test,http://b.test
    - GET /health:
      with: {Origin: "http://b.test"}
      is: {access-control-allow-origin: {has: "http://b.test"}}
    - GET /health:
      with: {Origin: "http://c.test"}
      is: {access-control-allow-origin: null}
      differs: true

# `cat` ends when the server closes the connection.
- check: option.timeout
  steps:
    - serve: --timeout 1
    - sh: exec 3<>/dev/tcp/127.0.0.1/$PORT; printf 'POST /completion HTTP/1.1\r\n' >&3;
        (cat <&3 || true; touch closed) &
    - sh: test -e closed
      eventually: true

- check: difference.idle_connection
  steps:
    - GET /health:
      is: {keep-alive: null}
      differs: true

# A stream is silent while a long prompt is read. The pause makes that long on any machine.
- checks:
    option.sse-ping-interval: {FLAGS: --sse-ping-interval 1, ASKED: {}}
    field.sse_ping_interval: {FLAGS: "", ASKED: {sse_ping_interval: 1}}
  steps:
    - serve: -m $ROOMY -np 1 $FLAGS
    - sh: printf '"%060000d"' 0
      save: {LONG: body}
    - begin POST /completion: [$ENDLESS, $ASKED, {prompt: $LONG}]
    - sh: kill -STOP $PID; sleep 1.1; kill -CONT $PID
    - sh: grep -q '^:' stream
      eventually: true

- check: option.threads-http
  steps:
    - serve: --threads-http 12
    - sh: ls /proc/$PID/task | wc -l
      is: {body: {above: 12}}

- check: option.api-key
  steps:
    - sh: printf '# not this\nfiled\n' >keys
    - serve: --api-key 'one,"t,wo"' --api-key-file keys
    - GET /health:
    - GET /v1/models:
      with: {Authorization: "Bearer # not this"}
      is: {status: 401, body: {error: {code: 401, message: Invalid API Key, type: authentication_error}}}
    - GET /v1/models:
      with: {Authorization: "Bearer t,wo"}
    - GET /v1/models:
      with: {X-Api-Key: filed}

- check: difference.foreign_origin
  steps:
    - GET /props:
      with: {Origin: "http://a.test"}
      is: {status: 403}
      differs: true
