.DEFAULT_GOAL := help
.NOTPARALLEL:
# No target is a file.
MAKEFLAGS += --always-make

# Puts the pinned helm and shellcheck first on the PATH, installing them if need be.
WITH_TOOLS = tools=$$(scripts/tools.sh) && PATH="$$tools:$$PATH"
WITH_NVRTC = tools=$$(scripts/cuda-tools.sh) && \
	LD_LIBRARY_PATH="$$tools/cuda_nvrtc/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}"
# Naming test targets with it leaves out the operator, whose dependencies the feature would rebuild.
WITH_MLX = --locked --workspace --features penstock/mlx
TEST = cargo test --locked --workspace
BIN = $(or $(CARGO_TARGET_DIR),target)/debug
RELEASE_BIN = $(or $(CARGO_TARGET_DIR),target)/release
BENCH = PENSTOCK="$${PENSTOCK:-$(RELEASE_BIN)/penstock}" "$(RELEASE_BIN)/penstock-bench"
# Builds the GPU trial's two programs into the folder $(1), with cargo's flags $(2), and packs them.
PACK_TRIAL = built=$$(cargo build --locked $(2) --workspace --bin penstock --test cuda \
		--message-format json-render-diagnostics) && \
	cp "$$(printf %s "$$built" | sed -n 's|.*"executable":"\([^"]*/deps/cuda-[^"]*\)".*|\1|p')" \
		"$(1)/penstock-cuda-tests" && \
	scripts/gpu-trial.sh "$(1)"
# The cluster's and the gateway's benchmarks are unoptimized harnesses around optimized binaries.
# PENSTOCK_BIN names a folder of those that are built already.
MEASURE = PENSTOCK_BIN="$(abspath $(or $(PENSTOCK_BIN),$(RELEASE_BIN)))" $(TEST)

## Every day

help: ## List these targets
	@awk -F ':.*## ' '/^## / { print "\n" substr($$0, 4) } \
		/^[a-z-]+:.*## / { printf "  make %-16s %s\n", $$1, $$2 }' Makefile

demo: build ## Start a local cluster, install Penstock and ask a model a question
	@"$(BIN)/penstock-e2e" demo

demo-down: ## Remove the local cluster
	@test -x "$(BIN)/penstock-e2e" || $(MAKE) build
	@"$(BIN)/penstock-e2e" down

# Most tests wait on other processes, so more run at once than there are cores.
test: lint ## Lint, then run every test, those on a cluster included
	RUST_TEST_THREADS=$$(($$(getconf _NPROCESSORS_ONLN) + 4)) $(TEST) --no-fail-fast

lint: ## Run the linter of each language here
	@cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
	@cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
	cargo fmt --all --check
	$(WITH_TOOLS) shellcheck .ci/run scripts/*.sh scripts/mlx/*.sh e2e/tests/cluster/platform/manual/*.sh
	$(WITH_TOOLS) helm lint --strict charts/penstock
	bin=$$(scripts/tools.sh extras) && $(WITH_TOOLS) "$$bin/actionlint" .github/workflows/*.yaml && \
		cd server/http/playground && "$$bin/biome" ci --error-on-warnings
	bin=$$(scripts/python.sh) && "$$bin/ruff" check --no-cache compat server && \
		"$$bin/ruff" format --check --no-cache compat server && \
		"$$bin/mypy" --strict --ignore-missing-imports --cache-dir /dev/null compat/oracles \
			server/backend/cuda/trial server/backend/cuda/trial/run
	bin=$$(scripts/tools.sh deny) && "$$bin/cargo-deny" --locked check licenses bans
	cargo clippy --locked --workspace --all-targets -- -D warnings

# Naming one test makes cargo choose features as `cargo test` does, so that nothing compiles twice.
build: ## Build every binary, quickly
	cargo build --locked --workspace --bins --test cluster

release: ## Build every binary with full optimization
	cargo build --locked --release --workspace --bins

dist: release ## Pack the binaries, chart, manifest and images into dist/ (REGISTRY=host/path)
	rm -rf dist
	scripts/dist.sh "$(RELEASE_BIN)" dist

gpu-trial: ## Pack the trial that qualifies a GPU node into dist/ (see docs/gpu-trial.md)
	$(call PACK_TRIAL,$(RELEASE_BIN),--release) dist

## Generated files

generate: crds ## Rewrite the definition and every reference page
	UPDATE_DOCS=1 $(TEST) --test policy --test cli -- table:: surface::page surface::validator

crds: build ## Regenerate the InferenceService definition and its reference page
	"$(BIN)/penstock-operator" crd >"$(BIN)/inferenceservices.yaml"
	cp "$(BIN)/inferenceservices.yaml" crds/
	cp "$(BIN)/inferenceservices.yaml" charts/penstock/files/
	"$(BIN)/penstock-operator" fields >docs/resource.md

compat: ## Validate the compatibility manifest, run its checks and rewrite docs/compatibility.md
	UPDATE_DOCS=1 $(TEST) --test cli surface::

public: build ## Rewrite compat/public.txt, the names that may not go or change
	UPDATE_PUBLIC=1 $(TEST) --test cli public::

picture: demo ## Redraw the README's stopped rollout, on the demo's cluster
	scripts/draw-rollout.sh "$(BIN)"

simulate: ## Run the autoscaler through a simulated day, and redraw its plot
	PENSTOCK_UPDATE_PLOT=1 $(TEST) --test traffic bursty_day

recordings: build ## Record again what transformers and llama.cpp give (see compat/oracles/README.md)
	python3 -B compat/oracles/record_logits.py server/testkit/data/logits
	python3 -B compat/oracles/record_decoded.py server/backend/src/tensor/codebooks.bin \
		>server/backend/cpu/tests/data/decoded.txt
	python3 -B compat/oracles/record_quantized.py server/model/tests/data/quantized.safetensors
	python3 -B compat/oracles/record_pixels.py >server/picture/tests/data/pixels.jsonl
	python3 -B compat/oracles/record_towers.py server/testkit/data/towers
	python3 -B compat/oracles/record_smolvlm.py server/cli/tests/data/smolvlm.jsonl \
		"$(BIN)/penstock-tiny-model"
	python3 -B compat/oracles/record_tokens.py server/testkit/data/tokens
	python3 -B compat/oracles/record_retrieval.py server/testkit/data/retrieval

## Longer tests

test-planner: ## Run the operator's planner through 2,000 random histories
	PLANNER_SEEDS=2000 $(TEST) --bin penstock-operator any_history

test-upgrade: build ## Upgrade a serving cluster from a release that is built from git (FROM=7087b6a)
	release=$$(scripts/build-release.sh "$(or $(FROM),7087b6a)") && \
		PENSTOCK_RELEASE="$$release" $(TEST) --test cluster day_two::upgrade -- --ignored --nocapture

test-agents: ## Run Codex, opencode and Claude Code against the server, offline (see docs/agents.md)
	agents=$$(scripts/agents.sh) && PENSTOCK_AGENTS="$$agents" $(TEST) --test cli \
		--config 'target."cfg(unix)".runner = "$(abspath scripts/offline.sh)"' \
		agents:: -- --ignored --nocapture

test-smolvlm: ## Hold SmolVLM to transformers with all its tiles, and from GGUF (LLAMA_CPP=checkout)
	LLAMA_CPP="$(abspath $(LLAMA_CPP))" $(TEST) --test cli smolvlm:: -- --ignored --nocapture

templates: ## Render awkward conversations with every chat template in a folder, given TEMPLATES=path
	PENSTOCK_TEMPLATES="$(abspath $(TEMPLATES))" $(TEST) --test conversations -- --ignored --nocapture

test-gpu: ## Run the back ends' suite on this machine's NVIDIA GPUs (see docs/gpu.md)
	$(WITH_NVRTC) $(TEST) --test cuda gpu:: -- --ignored

gpu-gate: ## Gate a tiny model on the stand-in GPU
	$(TEST) --test cli gate::cuda:: -- --ignored --nocapture

gpu-rehearsal: ## Run the GPU trial on the stand-in, then with a wrong kernel (PYTHON=one with PyTorch)
	export CAPABILITIES=90 && $(call PACK_TRIAL,$(BIN)) "$(BIN)"
	scripts/rehearse-gpu-trial.sh "$(BIN)/gpu-trial.tar.gz"

test-mlx: ## Lint and test the MLX back end (see docs/mlx.md)
	scripts/with-mlx.sh cargo clippy $(WITH_MLX) --test mlx --test cli -- -D warnings
	scripts/with-mlx.sh cargo test $(WITH_MLX) --test mlx
	scripts/with-mlx.sh cargo test $(WITH_MLX) --test cli gate::mlx:: -- --ignored --nocapture

fuzz: ## Run each fuzz target for 10 minutes (or DURATION=60 TARGETS="gguf policy")
	scripts/fuzz.sh $(or $(DURATION),600) $(TARGETS)

fuzz-api: ## Run Schemathesis against the server's OpenAPI document (or EXAMPLES=20)
	$(TEST) --test cli schemathesis -- --ignored --nocapture

soak: build ## Serve mixed tenants through kills and rollouts for 20 minutes (or MINUTES=5 SEED=7)
	SOAK_MINUTES=$(or $(MINUTES),20) SOAK_SEED=$(or $(SEED),$$$$) \
		$(TEST) --test cluster soak -- --nocapture

soak-gate: measured ## Gate an honest server 40 times, and 200 random policies for each template (SEEDS=0..20)
	$(MEASURE) --test cli gate::random::soak -- --ignored --nocapture

compat-upstream: ## Run the manifest's checks against llama.cpp, given LLAMA_SERVER=path
	$(TEST) --test cli surface::scripts::llama -- --ignored --nocapture

lm-eval: release ## Hold lm-eval's scores on the server to transformers' (PYTHON=one with lm-eval)
	$(or $(PYTHON),python3) -B compat/oracles/check_lm_eval.py "$(RELEASE_BIN)/penstock"

parity: release ## Compare log-probabilities with llama.cpp's (see server/bench/README.md)
	$(BENCH) parity

## Benchmarks, for a quiet machine

bench: release ## Race llama.cpp on the same model file (see server/bench/README.md)
	$(if $(BENCH_DEVICE),$(WITH_NVRTC)) $(BENCH) race

bench-pictures: release ## Race llama.cpp to the first token after a picture (see server/bench/README.md)
	$(BENCH) pictures

bench-memory: release ## Compare large models' peak memory with their files and caches
	$(BENCH) memory

bench-tenants: release ## Time one tenant and /health beside another's floods (see docs/limits.md)
	$(BENCH) tenants

bench-sampler: ## Time the samplers on a large vocabulary
	$(TEST) --bench sampler

bench-gate: ## Time the gate on SmolLM2-135M (or MODEL=file.gguf), with three tenants
	$(TEST) --test cli gate::timing -- --ignored --nocapture

gpu-traffic: ## Count a decoded token's launches and bytes on the stand-in driver, given MODELS=files
	$(TEST) --test cuda traffic::print -- --ignored --nocapture

measured: $(if $(PENSTOCK_BIN),,release)

bench-gateway: measured ## Measure the gateway's latency, memory and routing (see docs/gateway.md)
	$(MEASURE) --bench gateway -- $(PARTS)

bench-policy: measured ## Time policy changes on a local cluster
	$(MEASURE) --test cluster policy_latency -- --ignored --nocapture

bench-wake: measured ## Time a wake from zero on a local cluster (see docs/autoscaling.md)
	$(MEASURE) --test cluster waking -- --ignored --nocapture

bench-operator: measured ## Measure the operator with 1,000 resources (see docs/install.md)
	$(MEASURE) --bench operator
