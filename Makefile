# Every target sets up what it needs in .venv. Only Python 3.11+ and make must be installed.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install -qq --disable-pip-version-check --require-hashes -r
# One version of each library must serve every supported Python, since the .pyz holds one copy.
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --fork-strategy fewest \
	--generate-hashes --custom-compile-command "make lock"

.PHONY: help demo test test-console test-packaging test-image conformance clients fuzz soak isolation tokens bench lint pyz peers lock

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "make %-15s %s\n", $$1, $$2}'

demo: .venv/.runtime ## Run the gateway with sample upstreams and accounts
	$(BIN)/python -m gateway demo $(ARGS)

# Many tests start the program, which would otherwise be compiled each time.
# One more worker than cores fills the time in which a test waits.
test: .venv/.dev ## Run the tests
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) -m "not packaging" --ignore tests/console $(ARGS)

test-console: .venv/.dev ## Run the console's tests in a browser (needs Chromium)
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -n auto --dist loadfile tests/console $(ARGS)

test-packaging: .venv/.dev ## Run the .pyz, the wheel, and nodes behind nginx, outside the checkout
	$(if $(CI),scripts/install-python.sh)
	scripts/install-deploy-tools.sh
	$(BIN)/python -m pytest -m packaging tests/packaging --ignore tests/packaging/test_image.py $(ARGS)

test-image: pyz ## Build and run the container images (needs root, podman, runc and debootstrap)
	scripts/build-base-image.sh
	IMAGE_BASE=localhost/mcp-gateway-base:trixie $(BIN)/python -m pytest -m packaging tests/packaging/test_image.py $(ARGS)

conformance: .venv/.dev peers ## Run the official conformance suite, sign real clients in, and connect to Gitea (needs micromamba)
	scripts/conformance-tools.sh
	scripts/install-gitea.sh
	$(BIN)/python -m pytest -n 2 -m packaging tests/conformance $(ARGS)

clients: .venv/.dev ## Run seven agents and agent SDKs against a scripted model (needs npm and Chromium)
	scripts/install-clients.sh
	$(BIN)/python -m pytest -m packaging tests/clients $(ARGS)

fuzz: .venv/.dev ## Fuzz the parsers, for a minute each; ARGS=--help
	$(BIN)/python -m tests.fuzz $(ARGS)

soak: .venv/.runtime ## Load two workers while they are killed and upstreams fail, for 20 minutes; ARGS=--short takes 30 s
	$(BIN)/python -m benchmarks.soak $(ARGS)

isolation: .venv/.runtime ## Check that one caller or upstream cannot stall another; ARGS=--list names the cases
	$(BIN)/python -m benchmarks.isolation $(ARGS)

tokens: .venv/.dev .venv-git/.installed ## Count the tokens of five jobs, directly, with a result budget and in code (needs micromamba)
	scripts/conformance-tools.sh
	scripts/install-gitea.sh
	$(BIN)/python -m benchmarks.tokens

bench: .venv/.dev ## Compare speed with other gateways, for a quarter of an hour (needs wrk); ARGS=--help
	$(BIN)/python -m benchmarks.bench $(ARGS)

lint: .venv/.dev ## Check style, formatting and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pyz: .venv/.dev ## Build dist/gateway.pyz; PLATFORM= picks another entry of shiv.toml
	$(BIN)/python scripts/build_pyz.py $(if $(PLATFORM),--platform $(PLATFORM))

peers: .venv-sdk1/.installed tests/peers/node/node_modules/.installed ## Install the other SDKs that tests use (needs npm)

lock: .venv/.dev ## Bring requirements/ in line with pyproject.toml; ARGS=--upgrade also moves the pins
	$(LOCK) $(ARGS) pyproject.toml -o requirements/runtime.txt
	$(LOCK) $(ARGS) pyproject.toml --group dev -c requirements/runtime.txt -o requirements/dev.txt
	$(LOCK) $(ARGS) --group sdk1 -o requirements/sdk1.txt

.venv/.created .venv-sdk1/.created .venv-git/.created:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed, and $(PYTHON) is %d.%d. Try: make PYTHON=python3.11" % sys.version_info[:2])'
	$(PYTHON) -m venv $(@D)
	@touch $@

.venv/.runtime .venv/.dev: .venv/.%: requirements/%.txt .venv/.created
	$(BIN)/python $(INSTALL) $<
	@touch $@

.venv-sdk1/.installed: requirements/sdk1.txt .venv-sdk1/.created
	.venv-sdk1/bin/python $(INSTALL) $<
	@touch $@

.venv-git/.installed: .venv-git/.created
	.venv-git/bin/python -m pip install -qq --disable-pip-version-check mcp-server-git==2026.10.19
	@touch $@

tests/peers/node/node_modules/.installed: tests/peers/node/package.json
	cd $(<D) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	@touch $@
