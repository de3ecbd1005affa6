# Each target sets up what it needs in .venv. Pass flags with ARGS: make serve ARGS="--port 9000"
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: serve test lint example-fifo-concurrency example-microservices example-thumbnails

serve: .venv/.installed
	@exec $(BIN)/keepq serve $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

example-fifo-concurrency: .venv/.installed
	@$(BIN)/python examples/fifo_concurrency/run.py $(ARGS)

example-microservices: .venv/.installed
	@$(BIN)/python examples/microservices/run.py

example-thumbnails: .venv/.installed-dev
	@$(BIN)/python examples/thumbnails/run.py $(ARGS)

# pip is the last thing that venv makes, so an attempt that failed half-way is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("keepq needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	@$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing keepq in .venv" >&2
	@$(INSTALL) -e .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing keepq and its development tools in .venv" >&2
	@$(INSTALL) -e '.[dev]'
	@touch .venv/.installed $@
