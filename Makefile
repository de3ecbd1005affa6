# Each target sets up what it needs in .venv. Pass flags with ARGS: make serve ARGS="--port 9000"
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: bench fuzz serve test test-clients test-deploy-tools test-terraform test-install torture torture-slice lint example-cdk example-fifo-concurrency example-microservices example-thumbnails

serve: .venv/.installed .venv/.compiled
	@exec $(BIN)/keepq serve $(ARGS)

test: .venv/.installed-dev .venv/.compiled
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

# conda-forge's OpenTofu and AWS provider, 1.4 GB. Name another folder to share them between clones.
TOFU_PREFIX ?= $(CURDIR)/.venv/tofu

test-terraform: .venv/.installed-dev $(TOFU_PREFIX)/bin/tofu
	TOFU_PREFIX=$(TOFU_PREFIX) $(BIN)/pytest -s tests/terraform $(ARGS)

$(TOFU_PREFIX)/bin/tofu: | $(BIN)/pip
	@command -v micromamba >/dev/null || { echo "Install micromamba, which fetches OpenTofu and the AWS provider" >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(TOFU_PREFIX) --override-channels --channel conda-forge \
		opentofu=1.11 terraform-provider-aws=6.46

test-clients: .venv/.installed-dev .venv/.compiled
	@$(MAKE) --silent --jobs 2 --file tests/clients/Makefile
	$(BIN)/pytest -n 3 --dist worksteal tests/clients tests/benchmarks $(ARGS)

# CDK, SAM, Serverless and the AWS CLI. Name another folder to share them between clones.
DEPLOY_TOOLS ?= $(CURDIR)/.venv/deploy-tools
INSTALL_TOOLS := --silent --jobs 3 --file tests/deploy_tools/Makefile TOOLS="$(DEPLOY_TOOLS)" PYTHON=$(PYTHON)
TOOLS_PATH := $(DEPLOY_TOOLS)/cdkpy/bin:$(DEPLOY_TOOLS)/sam/bin:$(DEPLOY_TOOLS)/node/node_modules/.bin
ONLY_LOOPBACK := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh

test-deploy-tools: .venv/.installed-dev .venv/.compiled
	@$(ONLY_LOOPBACK) true || { echo "The deploy tools run only in a network namespace, which needs Linux, ip and user namespaces" >&2; exit 1; }
	@$(MAKE) $(INSTALL_TOOLS) all
	PATH="$(TOOLS_PATH):$$PATH" $(ONLY_LOOPBACK) $(BIN)/pytest -n 2 --dist worksteal tests/deploy_tools $(ARGS)

test-install: .venv/.installed-dev
	$(BIN)/pytest tests/install $(ARGS)

# Inputs that fail are kept in .venv/fuzz. make fuzz ARGS="--seconds 600 policy"
fuzz: .venv/.installed-dev
	@$(INSTALL) atheris
	$(BIN)/python -m fuzz $(ARGS)

# Real servers under faults, judged by a history checker: docs/contributing/faults.md.
torture: torture-slice
	$(BIN)/python -m torture kills --at-once 2 $(ARGS)
	$(BIN)/python -m torture soak $(ARGS)

torture-slice: .venv/.installed-dev .venv/.compiled
	$(BIN)/python -m torture slice $(ARGS)

# keepq beside other SQS servers and an earlier keepq, which are installed in .peers: docs/contributing/benchmarks.md.
bench: .venv/.installed-dev .venv/.compiled
	$(BIN)/python -m benchmarks.peers $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

example-cdk: .venv/.installed
	@$(MAKE) $(INSTALL_TOOLS) cdk
	@PATH="$(TOOLS_PATH):$$PATH" $(BIN)/python examples/cdk/run.py $(ARGS)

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

# Where Python may not write bytecode, as in many containers, each start would compile keepq anew.
.venv/.compiled: $(shell find src -name '*.py') | $(BIN)/pip
	@$(BIN)/python -m compileall -q src
	@touch $@

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing keepq in .venv" >&2
	@$(INSTALL) -e '.[sam]'
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing keepq and its development tools in .venv" >&2
	@$(INSTALL) -e '.[dev]'
	@touch .venv/.installed $@
