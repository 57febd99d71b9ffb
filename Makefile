PYTHON ?= python3
BIN := .venv/bin
# The demo's profile lives in .demo, apart from any of your own.
DEMO := AIIDA_PATH="$(CURDIR)/.demo"

.PHONY: install demo test test-dadapy lint docs

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	mkdir -p .demo
	$(DEMO) $(BIN)/msml setup
	$(DEMO) $(BIN)/msml run examples/methaniminium.yaml -o .demo/report.html; \
	status=$$?; $(DEMO) $(BIN)/verdi daemon stop > /dev/null; exit $$status

test: install
	$(BIN)/pytest --numprocesses 4 --dist loadgroup

# DADApy pins numpy, so it gets an environment of its own. That borrows from .venv whatever need not differ.
.venv-dadapy/installed: .venv/installed
	$(BIN)/python -m venv --clear .venv-dadapy
	echo $(CURDIR)/.venv/lib/python*/site-packages > "$$(echo .venv-dadapy/lib/python*/site-packages)/base.pth"
	CFLAGS=-O0 .venv-dadapy/bin/pip install --quiet --editable '.[dadapy]'
	touch $@

test-dadapy: .venv-dadapy/installed
	.venv-dadapy/bin/python -m pytest tests/dadapy

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	mkdir -p .demo
	$(DEMO) $(BIN)/python docs/settings_reference.py > docs/settings.md
	$(BIN)/mkdocs build
