PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock
PHONE := edge_client/phone

.PHONY: demo setup test test-all test-faults test-boot lint phone lock demo-bundle benchmark scale endurance slow-link learning

demo: .venv/plain
	rm -rf runs/demo
	$(BIN)/edgemapo demo --out runs/demo

setup: .venv/full

test: .venv/full
	$(BIN)/pytest -m "not slow and not boot"

test-all: .venv/full
	$(BIN)/pytest -m "not boot" $(TESTS)

test-faults: .venv/full
	EDGEMAPO_SCHEDULES=10000 $(BIN)/pytest tests/faults/test_schedules.py

test-boot: .venv/full
	$(BIN)/pytest -m boot tests/emulation

lint: .venv/full $(PHONE)/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	cd $(PHONE) && npm run --silent lint
	cd $(PHONE) && node build.mjs node_modules/.dist && diff -rq node_modules/.dist dist \
		|| { echo "The phone page is not what its source builds. Run: make phone"; exit 1; }

phone: $(PHONE)/node_modules
	cd $(PHONE) && npm run --silent build

lock: .venv/full
	$(BIN)/python -m pip list --format=freeze --exclude edgemapo --exclude pip > requirements.lock

benchmark: .venv/full
	$(BIN)/python -m benchmarks.against_flower $(OPTIONS)

slow-link: .venv/full
	$(BIN)/python -m benchmarks.slow_link $(OPTIONS)

endurance: .venv/full
	$(BIN)/python -m benchmarks.endurance $(OPTIONS)

scale: .venv/full
	$(BIN)/python -m benchmarks.scale $(OPTIONS)

learning: .venv/full
	$(BIN)/python -m benchmarks.learning $(OPTIONS)

demo-bundle: .venv/full
	$(BIN)/edgemapo export motion --out simulation/demo_data/motion.bundle

$(PHONE)/node_modules: $(PHONE)/package-lock.json
	cd $(PHONE) && npm ci --no-audit --no-fund
	touch $@

.venv/plain: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/full: .venv/plain
	$(INSTALL) --editable '.[export,dev]'
	touch $@
