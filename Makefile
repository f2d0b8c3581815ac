PYTHON ?= python3
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check
NATIVE = $(shell find src/caulk -name '*.[ch]') setup.py pyproject.toml
BIN = .venv/bin

.PHONY: demo test test-unit test-integration corpus test-corpus-live test-cases test-long test-libraries test-sanitizers bench-census test-ray test-gpu wheels test-pythons lint bench bench-remedies bench-replay bench-collector bench-reports bench-verdicts soak

demo: .venv-demo/installed
	.venv-demo/bin/caulk run examples/leaky_dqn.py

test: .venv/installed
	$(BIN)/pytest -n 2 -m 'not slow and not integration' --ignore tests/integration

test-unit: .venv/installed
	$(BIN)/pytest -n 2 tests/unit tests/corpus

test-integration: .venv/installed
	$(BIN)/pytest -n 2 -m 'integration and not slow'

test-corpus-live: .venv/installed
	$(BIN)/pytest -n 2 --live tests/corpus

test-cases: .venv/installed
	$(BIN)/pytest -n 2 -m slow --live tests/corpus/test_cases.py

test-long: .venv/installed
	$(BIN)/pytest -n 2 -m 'slow and not libraries' --live --ignore tests/corpus/test_cases.py --ignore tests/integration/test_ray.py

test-libraries: .venv/installed
	$(BIN)/pytest -n 2 -m libraries -rs tests/integration/test_libraries.py

# One script at a time, so that none is slowed by another.
corpus: .venv/installed
	rm -rf tests/corpus/records
	$(BIN)/pytest --record tests/corpus

test-sanitizers: .venv/installed
	$(BIN)/python tests/sanitizers/run.py

bench-census: .venv/installed
	$(BIN)/python benchmarks/census.py
	$(BIN)/python benchmarks/workers.py

# RLlib pins its own Gymnasium, so it has an environment to itself.
test-ray: .venv-ray/installed
	.venv-ray/bin/pytest -m ray -rs tests/integration/test_ray.py

# With the torch and JAX that PYTHON already has. Offline, what else it lacks comes from `make wheels`, run beforehand.
# NumPy stands apart: a second one would hide the one that they were built for.
GPU_NEEDS = jinja2 lz4 nvidia-ml-py packaging psutil pytest rich 'setuptools>=77' tomli
GPU_PYTHON = PYTHONPATH="$(CURDIR)/src:$(CURDIR)/.gpu-needs" $(PYTHON)
GPU_INSTALL = $(PYTHON) $(PIP_INSTALL) --upgrade --target .gpu-needs $(if $(wildcard .wheels/*),--no-index --find-links .wheels)
test-gpu:
	$(GPU_PYTHON) -c 'import numpy' 2>/dev/null || $(GPU_INSTALL) numpy
	$(GPU_PYTHON) -c 'import jinja2, lz4, packaging, psutil, pynvml, pytest, rich, setuptools; assert int(setuptools.__version__.split(".")[0]) >= 77' \
		2>/dev/null || $(GPU_INSTALL) $(GPU_NEEDS)
	$(GPU_PYTHON) setup.py --quiet build_ext --inplace
	$(GPU_PYTHON) -m pytest -m gpu -rPs tests/integration/test_gpu.py
	$(GPU_PYTHON) benchmarks/gpu.py

# For the version of PYTHON, which must be that of the GPU machine's.
wheels:
	$(PYTHON) -m pip download --quiet --disable-pip-version-check --dest .wheels numpy $(GPU_NEEDS)

# The tests that need no framework, on each interpreter named: make test-pythons PYTHONS="python3.10 python3.14"
# The corpus runs twice: stored, for the diagnosis, and live, since only that tests the C against the interpreter.
PYTHONS ?= python3.10 python3.11 python3.12 python3.13 python3.14
test-pythons:
	set -e; for python in $(PYTHONS); do \
		venv=.venv-$$($$python -c 'import sys; print("%d.%d" % sys.version_info[:2])'); \
		$$python -m venv $$venv; \
		$$venv/bin/python $(PIP_INSTALL) -e . cloudpickle coverage gevent gymnasium hypothesis pytest pytest-xdist; \
		$$venv/bin/pytest -n 2 tests/corpus; \
		$$venv/bin/pytest -n 2 --live -m 'not slow and not frameworks and not gpu'; \
	done

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python $(PIP_INSTALL) memray
	$(BIN)/python benchmarks/step_counter.py
	$(BIN)/python benchmarks/overhead.py

bench-remedies: .venv/installed
	$(BIN)/python benchmarks/scope.py
	$(BIN)/python benchmarks/governor.py

bench-replay: .venv/installed
	$(BIN)/python $(PIP_INSTALL) cpprb
	$(BIN)/python benchmarks/replay.py buffers
	$(BIN)/python benchmarks/replay.py training
	$(BIN)/python benchmarks/replay.py million

bench-collector: .venv/installed
	$(BIN)/python benchmarks/collector.py

bench-reports: .venv/installed
	$(BIN)/python benchmarks/week.py
	$(BIN)/python benchmarks/merge.py

bench-verdicts: .venv/installed
	$(BIN)/python benchmarks/verdicts.py

soak: .venv/installed
	$(BIN)/python benchmarks/soak.py

.venv-ray/installed: $(NATIVE)
	$(PYTHON) -m venv .venv-ray
	.venv-ray/bin/python $(PIP_INSTALL) -e . torch==2.13.0 'ray[rllib]' pytest
	touch $@

.venv-demo/installed: $(NATIVE)
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python $(PIP_INSTALL) -e . gymnasium numpy
	touch $@

.venv/dependencies: requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(PIP_INSTALL) -r requirements-dev.txt
	touch $@

.venv/installed: .venv/dependencies $(NATIVE)
	$(BIN)/python $(PIP_INSTALL) -e .
	$(BIN)/python -m compileall -q src
	touch $@
