PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The agent frameworks are tested in an environment of their own.
LOCKED_EXTRAS := apprise otel pkcs11 postgres s3 sql stripe

# Tests start many processes, each of which would otherwise compile everything again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-integration lint format docs lock setup dist

# Without Node.js the first scenario says so and exits with 2, and the second still runs.
run: $(READY)
	@PATH="$$PATH:$(CURDIR)/tests/node/node_modules/.bin" $(BIN)/pointsman demo rewind || [ $$? = 2 ]
	@echo
	@$(BIN)/pointsman demo shop

# More workers than cores, because many tests wait for other processes.
test: setup
	$(BIN)/pytest -n 4 --dist worksteal -m "not integration" $(ARGS)

test-integration: setup
	$(BIN)/pytest -n 2 -m integration $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports --no-logo

format: $(READY)
	$(BIN)/ruff check --fix --quiet --exit-zero .
	$(BIN)/ruff format .

docs: $(READY)
	$(BIN)/python -m tests.manual.generate

dist: $(READY)
	$(BIN)/uv build --quiet
	$(BIN)/python deploy/sbom.py > dist/pointsman.cdx.json

bench-%: $(READY)
	@$(BIN)/python -m bench.$* $(ARGS)

bench-rewind: setup

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		$(addprefix --extra ,$(LOCKED_EXTRAS)) --group dev pyproject.toml --output-file requirements.lock

setup: $(READY) tests/node/node_modules/.package-lock.json

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

$(READY): pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirement requirements.lock --editable .
	@touch $@

# Without npm, the tests that need these servers skip and say so.
tests/node/node_modules/.package-lock.json: tests/node/package-lock.json
	@if command -v npm >/dev/null; then cd tests/node && npm ci --silent --no-audit --no-fund; fi
