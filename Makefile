PYTHON ?= python3
BIN := .venv/bin
NPM := PATH="$(CURDIR)/$(BIN):$$PATH" npm --prefix clients/typescript

.PHONY: test demo lint soak store-fixture fuzz bench node-clients typescript typescript-types zed

test: .venv/.dev
	$(BIN)/pytest -q -n auto

demo: .venv/.installed
	$(BIN)/acp-server demo

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin
	$(BIN)/mypy --platform win32
	$(BIN)/lint-imports

soak: .venv/.dev
	CRASH_RUNS=500 CRASH_POINTS=all SOAK_TURNS=10000 MACHINE_RUNS=200 SEQUENCE_RUNS=100 \
		$(BIN)/pytest -q -n auto tests/soundness

# For a store format that is about to be released.
store-fixture: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m soundness.make_store

# atheris has wheels for few platforms and none for Python 3.15, so it gets an environment of its own.
fuzz:
	python$$(cat fuzz/.python-version) -m venv .venv/fuzz
	.venv/fuzz/bin/pip install -q --ignore-requires-python atheris -e .
	.venv/fuzz/bin/python -m fuzz

bench: .venv/.dev
	$(BIN)/python -m benchmarks

# The real Zed, on Linux, with only loopback so that it calls nobody. docs/editors.md lists what it needs.
zed: .venv/.dev
	@test -x "$(ZED_EDITOR)" || { echo "Set ZED_EDITOR to the path of zed-editor."; exit 1; }
	ZED_EDITOR="$(ZED_EDITOR)" unshare -rn sh -c 'ip link set lo up && exec $(BIN)/pytest -q tests/zed'

# ACP's npm package. Tests drive the server with its SDK, and check every message against its schemas.
# They also run pyright on the examples.
node-clients: .venv/.dev
	npm install --silent --no-save --no-package-lock --prefix .venv/node @agentclientprotocol/sdk@2 pyright

# The TypeScript client's checks. They fail if its generated types are stale.
typescript: .venv/.installed clients/typescript/node_modules
	$(NPM) run lint
	$(NPM) test

typescript-types: .venv/.installed clients/typescript/node_modules
	$(NPM) run generate

clients/typescript/node_modules: clients/typescript/package.json
	$(NPM) install --silent
	touch $@

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install -q -e '.[dev]'
	$(BIN)/pip install -q --no-deps deepseek-harness-sdk==0.2.1rc2  # its 95 MB runtime is what we stand in for
	touch $@
