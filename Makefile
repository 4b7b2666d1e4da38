# Each target sets up what it needs, in .venv and .tools.
# By default, an interpreter of the version in .python-version.
PYTHON ?=
# An index of PyTorch's CPU builds. On Linux, PyPI's build includes several GB of CUDA.
TORCH_INDEX ?=
# pip or uv, for the development environment. uv is faster, but ignores pip's configuration.
INSTALLER ?= pip
DEMO_FLAGS ?=
PYTEST_FLAGS ?=
CHAOS_FLAGS ?=
BENCH_FLAGS ?=

BIN := .venv/bin
VENV := .venv/.created
INSTALLED := .venv/.installed
INSTALLED_DEV := .venv/.installed-dev
COMPILED_DEV := .venv/.compiled-dev
INSTALLED_BENCH := .venv/.installed-bench
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# The cache is on the environment's file system, so uv can hard-link from it.
UV_INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --cache-dir .venv/.uv-cache -c constraints.txt
DEV_PACKAGES := -e '.[dev,onnx,tensorboard]'
STUBS_OUT := src
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)

.DEFAULT_GOAL := demo
.PHONY: demo install install-bench test chaos tools lint stubs check-stubs settings-table reproduce bench

demo: $(INSTALLED)
	rm -rf runs/demo
	$(BIN)/ringspar train solo --workers 2 --out runs/demo $(DEMO_FLAGS)
	$(BIN)/ringspar evaluate runs/demo
	$(BIN)/ringspar report runs/demo

install: $(INSTALLED)

install-bench: $(INSTALLED_BENCH)

test: $(COMPILED_DEV) tools
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

chaos: $(COMPILED_DEV) tools
	$(BIN)/python -m benchmarks.chaos $(CHAOS_FLAGS)

tools:
	scripts/install-tools.sh

reproduce: $(INSTALLED)
	$(BIN)/python -m benchmarks.reproduce

bench: $(INSTALLED_BENCH)
	$(BIN)/python -m benchmarks.bench $(BENCH_FLAGS)

lint: $(INSTALLED_DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

stubs: $(INSTALLED_DEV)
	$(BIN)/python -m grpc_tools.protoc -I proto proto/ringspar/v1/*.proto \
		--python_out=$(STUBS_OUT) --grpc_python_out=$(STUBS_OUT) \
		--mypy_out=quiet:$(STUBS_OUT) --mypy_grpc_out=quiet:$(STUBS_OUT)

check-stubs: $(INSTALLED_DEV)
	generated=$$(mktemp -d) && trap 'rm -r "$$generated"' EXIT && $(MAKE) -s stubs STUBS_OUT="$$generated" \
		&& diff -r -x __init__.py -x __pycache__ src/ringspar/v1 "$$generated/ringspar/v1"

settings-table: $(INSTALLED)
	$(BIN)/python scripts/settings_table.py

# A change to .python-version recreates the virtual environment.
$(VENV): .python-version
	@python=$(or $(PYTHON),$$(scripts/find-python.sh)) \
		&& "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 14) and "error: ringspar needs Python 3.14 or later, got " + sys.version.split()[0])' \
		&& echo "creating .venv with $$python" && "$$python" -m venv --clear .venv
	@touch $@

INSTALL_TORCH = $(if $(TORCH_INDEX),$(PIP_INSTALL) --no-deps --index-url $(TORCH_INDEX) torch)

define PRECOMPILE
$(BIN)/python -m compileall -q src services workers
$(BIN)/ringspar-worker --compile-only
endef

$(INSTALLED): pyproject.toml constraints.txt $(VENV)
	$(INSTALL_TORCH)
	$(PIP_INSTALL) -e .
	$(PRECOMPILE)
	touch $@

$(INSTALLED_DEV): pyproject.toml constraints.txt $(VENV)
	$(INSTALL_TORCH)
ifeq ($(INSTALLER),uv)
	$(PIP_INSTALL) uv && $(UV_INSTALL) $(DEV_PACKAGES) || $(PIP_INSTALL) $(DEV_PACKAGES)
else
	$(PIP_INSTALL) $(DEV_PACKAGES)
endif
	touch $@

# A separate target, so that it can run beside lint.
$(COMPILED_DEV): $(INSTALLED_DEV)
	$(PRECOMPILE)
	touch $@ $(INSTALLED)

# Box2D has no wheel, and its build cannot import swig from an isolated environment.
$(INSTALLED_BENCH): $(INSTALLED)
	$(PIP_INSTALL) setuptools swig wheel
	$(PIP_INSTALL) --no-build-isolation box2d-py
	$(PIP_INSTALL) -e '.[bench]'
	touch $@

include k8s/deploy.mk
