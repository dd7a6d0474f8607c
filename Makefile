# The first of these that is Python 3.11 or later. macOS's own python3 is older.
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python3.14; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
# Python compiles only what gets imported, which halves the install, as long as it may keep the result.
INSTALL := $(BIN)/pip install --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install serve test lint bench settings-page

install: .venv/installed-full

serve: .venv/installed
	$(BIN)/russet serve $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist loadgroup --no-loadscope-reorder --durations 20 $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m tests.benchmarks.serving $(ARGS)

settings-page: .venv/installed-dev
	$(BIN)/python -m tests.support.settings_page

$(BIN)/pip:
	$(if $(PYTHON),,$(error Russet needs Python 3.11 or later. Install it, or name it: make PYTHON=/path/to/python))
	@$(PYTHON) -m inference.machine
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-full: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[full]'
	touch $@ .venv/installed

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[dev,full]'
	touch $@ .venv/installed .venv/installed-full
