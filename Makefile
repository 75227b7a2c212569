# Each target builds the environment that it needs, from nothing but Python 3.11 or later.

PYTHON ?= python3
UV = .venv-tools/bin/uv
BIN = .venv/bin
INSTALL = $(UV) pip install --compile-bytecode --constraint constraints/development.txt
EXTRAS = plot,serve,sklearn,river,holidays,kafka
PYTEST_IN_VENV = bin/pytest --numprocesses auto --dist worksteal
# Every core has a worker, so OpenBLAS's idle threads must sleep at once rather than spin.
PYTEST = OPENBLAS_THREAD_TIMEOUT=4 .venv/$(PYTEST_IN_VENV)
QUICK_TESTS = tests/core tests/formula tests/tables tests/models/regression
# Quick ones that reach click and the extras.
HOST_TESTS = tests/cli/test_fit.py tests/cli/test_predict.py tests/hosts/service/test_routes.py
BENCHMARKS = library groups smooths logistic grid routes scaling command_line first_use stream service

.PHONY: example test test-quick test-bounds test-fresh test-avx2 test-lowest
.PHONY: lint docs test-install benchmark constraints

example: .venv/ready
	$(BIN)/python examples/forecast_co2.py

test: .venv/ready-to-develop
	$(PYTEST)

test-quick: .venv/ready-to-develop
	$(PYTEST) $(QUICK_TESTS)

# With the oldest version of each dependency that pyproject.toml allows.
test-lowest: .venv-lowest/ready
	NUMBA_CACHE_DIR="$(CURDIR)/.venv-lowest/kernels" \
		.venv-lowest/$(PYTEST_IN_VENV) $(QUICK_TESTS) $(HOST_TESTS)

# Kernels check no index unless they are compiled again with this setting.
test-bounds: .venv/ready-to-develop
	NUMBA_BOUNDSCHECK=1 $(PYTEST) tests/models/test_laws.py

# To repeat a run that failed, give it the seed that it printed: `make test-fresh SEED=123`.
SEED ?= $(shell date +%s)
test-fresh: .venv/ready-to-develop
	$(PYTEST) tests/models/test_laws.py --hypothesis-profile fresh --hypothesis-seed $(SEED)

# Narrower vectors round differently. Most laptops have these, and most servers wider ones.
test-avx2: .venv/ready-to-develop
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma OPENBLAS_CORETYPE=Haswell \
		NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" \
		$(PYTEST) tests/models/test_laws.py tests/models/test_model_files.py

lint: .venv/ready-to-develop
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/ready-to-develop
	$(BIN)/mkdocs build --strict

test-install: | $(UV)
	UV="$(abspath $(UV))" PYTHON="$(PYTHON)" bash tests/install.sh

# One peer needs Python 3.12 or later: `make benchmark PYTHON=python3.12`.
benchmark: .venv-benchmark/ready
	for name in $(BENCHMARKS); do .venv-benchmark/bin/python benchmarks/$$name.py || exit; done

constraints: | $(UV)
	$(UV) pip compile pyproject.toml --extra $(EXTRAS) --universal --python-version 3.11 \
		--group test --group lint --group docs --group benchmark \
		--no-header --no-annotate --quiet --output-file constraints/development.txt

$(UV):
	$(PYTHON) -m venv .venv-tools
	.venv-tools/bin/pip install --quiet --constraint constraints/tools.txt uv

.venv/ready: pyproject.toml constraints/development.txt | $(UV)
	$(UV) venv --allow-existing --python $(PYTHON) .venv
	$(INSTALL) --python .venv --editable .
	touch $@

.venv/ready-to-develop: .venv/ready
	$(INSTALL) --python .venv --editable ".[$(EXTRAS)]" --group test --group lint --group docs
	touch $@

# River is left out, as it would raise the lowest SciPy.
LOWEST_EXTRAS = plot,serve,sklearn,holidays,kafka
.venv-lowest/ready: pyproject.toml constraints/lowest.txt | $(UV)
	$(UV) venv --clear --python $(PYTHON) .venv-lowest
	$(UV) pip compile pyproject.toml --python .venv-lowest --extra $(LOWEST_EXTRAS) \
		--only-binary :all: --resolution lowest-direct --constraint constraints/lowest.txt \
		--no-deps --quiet --output-file .venv-lowest/lowest.txt
	$(UV) pip install --python .venv-lowest --constraint .venv-lowest/lowest.txt \
		--editable ".[$(LOWEST_EXTRAS)]" --group test
	touch $@

.venv-benchmark/ready: pyproject.toml constraints/development.txt | $(UV)
	$(UV) venv --allow-existing --python $(PYTHON) .venv-benchmark
	$(INSTALL) --python .venv-benchmark --editable ".[serve]" --group benchmark
	touch $@

include engines.mk
