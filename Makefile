PYTHON ?= python3
PIP_INSTALL = -m pip install --quiet --disable-pip-version-check
NATIVE = $(shell find src/caulk -name '*.[ch]') src/caulk/native/recipe.py setup.py pyproject.toml
BIN = .venv/bin

.PHONY: demo dist test-dist test test-unit test-integration corpus test-corpus-live test-cases test-long test-libraries test-platforms runsc test-sanitizers bench-census test-ray test-card bench-card test-gpu gpu-needs wheels test-pythons lint bench bench-profile bench-remedies bench-replay bench-recycling bench-collector bench-reports bench-plan bench-attach bench-verdicts soak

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
	$(BIN)/pytest -n 2 -m slow --live tests/corpus/test_cases.py tests/corpus/test_patches.py

test-long: .venv/installed
	$(BIN)/pytest -n 2 -m 'slow and not libraries and not platforms and not dist' --live --ignore tests/corpus/test_cases.py --ignore tests/corpus/test_patches.py --ignore tests/integration/test_ray.py

test-libraries: .venv/installed
	$(BIN)/pytest -n 2 -m libraries -rs tests/integration/test_libraries.py

# The tests fetch each old glibc themselves, with micromamba.
test-platforms: .venv/installed runsc
	$(BIN)/pytest -n 2 -m platforms -rs --live tests/corpus/test_platform_verdicts.py tests/integration/test_platforms.py

runsc:
	command -v runsc >/dev/null || $$([ "$$(id -u)" = 0 ] || echo sudo) sh -c 'apt-get update -qq && apt-get install -qq runsc'

# One script at a time, so that none is slowed by another.
corpus: .venv/installed .venv-card/installed runsc
	rm -rf tests/corpus/records
	$(BIN)/pytest --record -m 'not slow and not card' tests/corpus
	.venv-card/bin/pytest --record -m card tests/corpus/test_gpu_findings.py

test-sanitizers: .venv/installed
	$(BIN)/python tests/sanitizers/run.py

bench-census: .venv/installed
	$(BIN)/python benchmarks/census.py
	$(BIN)/python benchmarks/workers.py

# RLlib pins its own Gymnasium, so it has an environment to itself.
test-ray: .venv-ray/installed
	.venv-ray/bin/pytest -m ray -rs tests/integration/test_ray.py

# torch's CUDA build on a stand-in for two cards.
CARD_TESTS = tests/corpus/test_gpu_findings.py tests/integration/test_stand_in.py tests/integration/test_gpu.py
test-card: .venv-card/installed
	.venv-card/bin/pytest -n 2 --live -m 'card or gpu' $(CARD_TESTS)

bench-card: .venv-card/installed
	. .venv-card/card.env && python benchmarks/card.py

# With the torch and JAX that PYTHON already has. The rest goes into .gpu-needs/: from .wheels/ if that is there, with
# the pip that is in it. PYTHON's own NumPy stays in force, since they were built for that one.
GPU_NEEDS = gymnasium jinja2 lz4 numpy nvidia-ml-py packaging psutil pytest rich 'setuptools>=77' tomli
GPU_PACKAGES = $(CURDIR)/.gpu-needs/site-packages
GPU_PYTHON = PYTHONPATH="$(CURDIR)/src:$(GPU_PACKAGES)" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(PYTHON)
PIP_WHEEL = $(lastword $(wildcard .wheels/pip-*.whl))
test-gpu: gpu-needs
	status=0; \
	$(GPU_PYTHON) -m pytest -m gpu -rPsf tests/integration/test_gpu.py || status=1; \
	$(GPU_PYTHON) benchmarks/gpu.py || status=1; \
	exit $$status

gpu-needs:
	rm -rf .gpu-needs
	$(if $(PIP_WHEEL),PYTHONPATH=$(PIP_WHEEL)) $(PYTHON) $(PIP_INSTALL) --target "$(GPU_PACKAGES)" --no-warn-conflicts \
		$(if $(PIP_WHEEL),--isolated --no-index --find-links .wheels) $(GPU_NEEDS)
	if $(PYTHON) -c 'import numpy' 2>/dev/null; then rm -rf "$(GPU_PACKAGES)"/numpy*; fi
	$(GPU_PYTHON) setup.py --quiet build_ext --inplace

# The sdist, and a manylinux wheel for each Python, in dist/. micromamba fetches the compiler and the Pythons.
DIST_PYTHONS = 3.10 3.11 3.12 3.13 3.14
dist: .venv-dist/installed
	.venv-dist/bin/python tools/dist.py sdist
	set -e; for version in $(DIST_PYTHONS); do .venv-dist/bin/python tools/dist.py wheel $$version; done
	.venv-dist/bin/python tools/dist.py finish

test-dist: dist .venv/installed
	$(BIN)/pytest -n 2 -m dist tests/integration/test_dist.py

# For the GPU machine's Python, whichever runs this. pip reads markers for its own, so what 3.10 alone needs is named.
WHEELS_FOR ?= 3.12
wheels:
	rm -rf .wheels
	$(PYTHON) -m pip download --quiet --disable-pip-version-check --dest .wheels --only-binary :all: \
		--implementation cp --python-version $(WHEELS_FOR) \
		$(foreach glibc,_2_28 _2_27 _2_17 2014 2010,--platform manylinux$(glibc)_x86_64) \
		pip exceptiongroup $(GPU_NEEDS)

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
	$(BIN)/python benchmarks/unwinding.py
	$(BIN)/python benchmarks/overhead.py --starts 2 --seconds 20
	$(BIN)/python benchmarks/overhead.py --tool forwarding --starts 2 --warm-up 2 --seconds 12 --peer-seconds 0
	$(BIN)/python benchmarks/whole_run.py dqn sac ppo crossq torchrl atari bare workers --starts 2
	$(BIN)/python benchmarks/whole_run.py workers --turns 10 --starts 2

# It needs Linux's perf.
bench-profile: .venv/installed
	$(BIN)/python benchmarks/overhead_profile.py dqn torchrl bare

bench-remedies: .venv/installed
	$(BIN)/python benchmarks/scope.py
	$(BIN)/python benchmarks/governor.py

bench-replay: .venv/installed
	$(BIN)/python $(PIP_INSTALL) cpprb
	$(BIN)/python benchmarks/replay.py buffers
	$(BIN)/python benchmarks/replay.py training
	$(BIN)/python benchmarks/replay.py million
	$(BIN)/python benchmarks/compact.py

bench-recycling: .venv/installed
	$(BIN)/python $(PIP_INSTALL) --upgrade --no-deps --target .venv/simulators mujoco==3.3.4 pybullet absl-py etils glfw pyopengl
	PYTHONPATH=.venv/simulators $(BIN)/python benchmarks/recycling.py memory
	PYTHONPATH=.venv/simulators $(BIN)/python benchmarks/recycling.py steps

bench-collector: .venv/installed
	$(BIN)/python benchmarks/collector.py

bench-reports: .venv/installed
	$(BIN)/python benchmarks/week.py
	$(BIN)/python benchmarks/merge.py

bench-plan: .venv/installed
	$(BIN)/python benchmarks/plan.py

# On each of PYTHONS, and on a build without libpython of the same version as .venv's, which has no caulk.
STATIC_PYTHON ?= /usr/bin/python3
bench-attach: .venv/installed
	$(BIN)/python benchmarks/attach_cost.py
	$(BIN)/python benchmarks/attach.py torch jax
	$(BIN)/python benchmarks/attach.py --python $(STATIC_PYTHON) threads workers signals blocked
	set -e; for python in $(PYTHONS); do \
		venv=.venv-$$($$python -c 'import sys; print("%d.%d" % sys.version_info[:2])'); \
		$$python -m venv $$venv; \
		$$venv/bin/python $(PIP_INSTALL) -e . gymnasium; \
		$$venv/bin/python benchmarks/attach.py; \
	done

bench-verdicts: .venv/installed
	$(BIN)/python benchmarks/verdicts.py

soak: .venv/installed
	$(BIN)/python benchmarks/soak.py

.venv-ray/installed: $(NATIVE)
	$(PYTHON) -m venv .venv-ray
	.venv-ray/bin/python $(PIP_INSTALL) -e . torch==2.13.0 'ray[rllib]' pytest
	touch $@

.venv-card/dependencies: tests/support/card/requirements.txt
	$(PYTHON) -m venv .venv-card
	.venv-card/bin/python $(PIP_INSTALL) -r $<
	touch $@

.venv-card/installed: .venv-card/dependencies $(NATIVE) $(wildcard tests/support/card/*.[ch]) tests/support/card/build_card.py
	.venv-card/bin/python $(PIP_INSTALL) -e .
	.venv-card/bin/python tests/support/card/build_card.py
	touch $@

.venv-dist/installed:
	$(PYTHON) -m venv .venv-dist
	.venv-dist/bin/python $(PIP_INSTALL) auditwheel build patchelf pipx uv wheel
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
