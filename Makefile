export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)
BIN := .venv/bin
# Python then compiles each module once, when it is first imported. Most of what is installed is never imported,
# so compiling it all at install would cost more.
unexport PYTHONDONTWRITEBYTECODE
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
BENCH ?= *
# More than the cores, since many tests wait on a time limit or a back-off.
WORKERS ?= $(shell echo $$(( $$(getconf _NPROCESSORS_ONLN) + 1 )))

.PHONY: demo install dev lint pytest test quick bench constraints

# Run the sample on scripted models, locate one error step, and write a report. MODEL=PROVIDER/NAME uses a real model.
demo: install
ifdef MODEL
	$(BIN)/hab run --harness bash-loop --model '$(MODEL)' --source sample --out $(DEMO)
	$(BIN)/hab report $(DEMO) --html $(DEMO)/report.html
else
	$(BIN)/hab demo --out $(DEMO)
endif

install: .venv/.installed
	@scripts/get-programs sandbox

dev: .venv/.installed-dev
	@scripts/get-programs sandbox tests

lint: dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# In parallel, since the type check keeps only one core busy.
test: dev
	@$(MAKE) --no-print-directory -j2 lint pytest

pytest: dev
	$(BIN)/pytest -n $(WORKERS) --dist loadscope $(PYTEST_FLAGS)

# Lint, and the tests that are not marked slow.
quick:
	@$(MAKE) --no-print-directory test PYTEST_FLAGS='-m "not slow" -q -rfE --timeout 60'

# All benchmarks, or just one: make bench BENCH=fetch
bench: dev
	@status=0; for script in tests/benchmarks/bench_$(BENCH).py; do PYTHONPATH=tests $(BIN)/python $$script || status=1; done; exit $$status

constraints: dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.12 --extra dev --no-header --no-annotate pyproject.toml -o constraints.txt

$(BIN)/python:
	"$$(scripts/find-python)" -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	scripts/install .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	scripts/install '.[dev]'
	@touch $@ .venv/.installed
