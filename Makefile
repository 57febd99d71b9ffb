PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# The demo's profile lives in .demo, apart from any of your own.
DEMO := AIIDA_PATH="$(CURDIR)/.demo"

.PHONY: install install-dev demo test test-dadapy lint docs

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

install-dev: .venv/installed-dev

demo: install
	mkdir -p .demo
	$(DEMO) $(BIN)/msml setup
	$(DEMO) $(BIN)/msml run examples/methaniminium.yaml -o .demo/report.html; \
	status=$$?; $(DEMO) $(BIN)/verdi daemon stop > /dev/null; exit $$status

test: install-dev
	$(BIN)/pytest --numprocesses 4 --dist loadgroup

# This installs DADApy in benchmarks/.peers. None of its C code is used, so that need not be optimised.
test-dadapy: install-dev
	CFLAGS=-O0 $(BIN)/pytest tests/dadapy

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install-dev
	mkdir -p .demo
	$(DEMO) $(BIN)/python docs/settings_reference.py > docs/settings.md
	$(BIN)/mkdocs build
