# Each target makes the virtual environment that it needs. They need only Python and a C++ compiler.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
DEMO_VENV ?= .venv-demo

BIN = $(VENV)/bin
NATIVE := CMakeLists.txt $(shell find csrc -type f)
PACKAGE := $(shell find python export -type f -not -path '*/__pycache__/*')
CXX_FILES := $(shell find $(wildcard csrc tests bench examples) -type f \
	\( -name '*.h' -o -name '*.hpp' -o -name '*.c' -o -name '*.cc' -o -name '*.cpp' \
	-o -name '*.cu' -o -name '*.cuh' \))

.PHONY: demo test lint docs format clean
unexport MAKEFLAGS # `make --jobs` must not reach the builds that pip and the tests start
unexport PYTHONDONTWRITEBYTECODE # the dependencies are compiled as they are first imported

demo: $(DEMO_VENV)/.installed
	$(DEMO_VENV)/bin/ldps demo

# A file to a process, since its tests share exports and builds. tests/support/suite_speed.py orders
# the files.
test: $(VENV)/.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n logical --maxprocesses 8 --dist loadfile \
		--no-loadscope-reorder $(PYTEST_ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.installed
	$(BIN)/zensical build --clean --strict

format: $(VENV)/.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

clean:
	rm -rf build dist $(DEMO_VENV) $(VENV)/.built

# The build tools live in the environment. pip's isolated ones move each time, and CMake would
# then compile everything again. tensorrt-rtx needs setuptools and wheel; --only-deps, pip 26.2.
%/.tools: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit( \
		"ldps-engine needs Python 3.14: make PYTHON=python3.14")'
	test -x $*/bin/pip || $(PYTHON) -m venv $*
	$*/bin/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb")) \
		["build-system"]["requires"], "cmake", "ninja", "pip>=26.2", "setuptools", "wheel", \
		sep="\n")' > $@.txt
	$*/bin/python -m pip install --quiet -r $@.txt
	mv $@.txt $@

# What a user gets: an ordinary installation, without PyTorch.
$(DEMO_VENV)/.installed: $(DEMO_VENV)/.tools $(NATIVE) $(PACKAGE)
	$(DEMO_VENV)/bin/python -m pip install --quiet --no-build-isolation -C build-dir=build/demo .
	touch $@

# Two targets, so that `make --jobs` compiles while it downloads.
$(VENV)/.installed: $(VENV)/.dependencies $(VENV)/.built
	touch $@

# pyEMU, which one test compares with, pins an older pandas than it needs for that test, so it is
# installed without dependencies.
$(VENV)/.dependencies: $(VENV)/.tools
	$(BIN)/python -m pip install --quiet --no-compile --no-build-isolation --only-deps '.[dev]'
	$(BIN)/python -m pip install --quiet --no-deps 'pyemu>=1.7'
	touch $@

# Editable, so only a change to the C++ needs another build.
$(VENV)/.built: $(VENV)/.tools $(NATIVE)
	$(BIN)/python -m pip install --quiet --no-build-isolation --no-deps --editable .
	touch $@
