PYTHON ?= python3
BIN := .venv/bin
# Not the uv in .venv, which is emptied when the Python changes.
UV := $(or $(filter-out $(CURDIR)/.venv/%,$(shell command -v uv)),.venv-uv/bin/uv)
# Only wheels, so nothing is compiled. ExecuTorch needs one package that has none, and that one is pure Python.
INSTALL := "$(UV)" pip install --quiet --python $(BIN)/python --constraint requirements.lock \
	--only-binary :all: --no-binary edgemapo --no-binary antlr4-python3-runtime
PHONE := edge_client/phone

.PHONY: demo setup test test-all test-faults test-boot lint phone docs lock demo-bundle benchmark photos scale endurance slow-link suite learning

demo: .venv/plain
	rm -rf runs/demo
	$(BIN)/edgemapo demo --out runs/demo

setup: .venv/full

test: .venv/full
	$(BIN)/pytest -m "not slow and not boot" --numprocesses 2 --dist worksteal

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

docs: .venv/plain
	$(BIN)/python docs/reference/write_settings.py

lock: | $(filter .venv-uv/%,$(UV))
	"$(UV)" pip compile --quiet --upgrade --all-extras --no-header --no-annotate \
		--python-version $$(cat .python-version) --output-file requirements.lock pyproject.toml

benchmark: .venv/full
	$(BIN)/python -m benchmarks.against_flower $(OPTIONS)

photos: .venv/full
	$(BIN)/python -m benchmarks.photos_against_flower $(OPTIONS)

slow-link: .venv/full
	$(BIN)/python -m benchmarks.slow_link $(OPTIONS)

endurance: .venv/full
	$(BIN)/python -m benchmarks.endurance $(OPTIONS)

scale: .venv/full
	$(BIN)/python -m benchmarks.scale $(OPTIONS)

suite: .venv/full
	$(BIN)/python -m benchmarks.learning --studies suite $(OPTIONS)

learning: .venv/full
	$(BIN)/python -m benchmarks.learning $(OPTIONS)

demo-bundle: .venv/full
	$(BIN)/edgemapo export motion --out simulation/demo_data/motion.bundle

$(PHONE)/node_modules: $(PHONE)/package-lock.json
	cd $(PHONE) && npm ci --no-audit --no-fund
	touch $@

# From outside the checkout, where pyenv would obey .python-version and may lack that Python.
.venv-uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet --disable-pip-version-check --only-binary :all: uv

# uv finds the Python that .python-version names, or downloads it.
.venv/empty: .python-version | $(filter .venv-uv/%,$(UV))
	"$(UV)" venv --quiet --clear --no-project --python $$(cat .python-version) .venv
	mkdir .venv/for-editors && ln -s ../.. .venv/for-editors/edgemapo
	touch $@

.venv/plain: .venv/empty pyproject.toml requirements.lock
	$(INSTALL) --editable .
	touch $@

.venv/full: .venv/plain
	$(INSTALL) --editable '.[dev]'
	touch $@
