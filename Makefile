PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

.PHONY: install demo test test-slow test-gpu lint lint-page

install: .venv/installed

# The dev extra holds every other extra.
.venv/installed: pyproject.toml setup.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[dev]"
	touch $@

demo: install
	$(BIN)/mmsgg demo

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

test-gpu: install
	$(BIN)/python tools/check_gpu.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The page of `mmsgg serve`. Nothing else needs Node.js.
lint-page:
	npm ci --silent
	npm run --silent lint
