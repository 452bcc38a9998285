PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock

.PHONY: demo setup test test-all test-boot lint lock demo-bundle benchmark learning

demo: .venv/plain
	rm -rf runs/demo
	$(BIN)/edgemapo demo --out runs/demo

setup: .venv/full

test: .venv/full
	$(BIN)/pytest -m "not slow and not boot"

test-all: .venv/full
	$(BIN)/pytest -m "not boot" $(TESTS)

test-boot: .venv/full
	$(BIN)/pytest -m boot tests/emulation

lint: .venv/full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

lock: .venv/full
	$(BIN)/python -m pip list --format=freeze --exclude edgemapo --exclude pip > requirements.lock

benchmark: .venv/full
	$(BIN)/python benchmarks/against_flower.py $(OPTIONS)

learning: .venv/full
	$(BIN)/python benchmarks/learning.py $(OPTIONS)

demo-bundle: .venv/full
	$(BIN)/edgemapo export motion --out cli/demo_data/motion.bundle

.venv/plain: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/full: .venv/plain
	$(INSTALL) --editable '.[export,dev]'
	touch $@
