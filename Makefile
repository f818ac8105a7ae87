# Every target sets up .venv first, but for test-windows, gpu-wheels and gpu-check, which do not use it.
PYTHON ?= python3
VENV ?= .venv
# The public data sets, for some tests, the text benchmarks and the experiments: `make data`.
DATA ?= data
# The word vectors of `make reproduce`. Only this default is made when it is missing.
VECTORS ?= data/words.bin
export DATA
# The Python of the machine with the GPU, and the folder that `make gpu-wheels` fills for it.
GPU_PYTHON ?= 3.12
WHEELS ?= build/wheels

BIN := $(VENV)/bin
TORCH := torch==2.13.0
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal
NATIVE := $(shell find csrc -type f) setup.py $(wildcard build_tools/*.py)
CXX_SOURCES := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
# The manual, and the files that it links to.
PAGES := README.md CHANGELOG.md CONTRIBUTING.md CITATION.cff LICENSE NOTICE docs examples hmlgsn_fast/reference.py

.PHONY: demo test test-slow test-all gradcheck docs lint bench bench-docs
.PHONY: test-arm test-windows gpu-wheels gpu-check gpu-rehearse gpu-counts data reproduce bundled-model

demo: $(VENV)/.installed
	@$(BIN)/hmlgsn info
	@$(BIN)/hmlgsn score --input examples/demo.csv

test: $(VENV)/.dev
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow $(ARGS)

test-all: $(VENV)/.dev
	$(PYTEST) $(ARGS)

test-arm: $(VENV)/.installed
	PYTHON=$(BIN)/python tools/test_arm.sh $(ARGS)

test-windows:
	PYTHON=$(PYTHON) tools/test_windows.sh $(ARGS)

gradcheck: $(VENV)/.dev
	$(BIN)/python -m pytest tests/ops tests/nn -v -k gradcheck

docs: $(VENV)/.dev
	rm -rf build/pages && mkdir -p build/pages
	tar -cf - $(PAGES) | tar -xf - -C build/pages
	$(BIN)/mkdocs build --strict

lint: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

bench-docs: PUBLISH = --publish
bench bench-docs: $(VENV)/.bench
	$(BIN)/python -m bench $(PUBLISH) $(ARGS)

gpu-wheels:
	$(PYTHON) tools/wheels.py $(GPU_PYTHON) $(WHEELS)

gpu-check:
	$(PYTHON) tools/gpu_check.py $(ARGS)

gpu-rehearse: $(VENV)/.dev
	$(BIN)/python tools/gpu_check.py --rehearse $(ARGS)

gpu-counts: $(VENV)/.dev
	$(BIN)/python -m pytest tests/cuda -v -k 'inner_loops or own_cases'

data: $(VENV)/.installed
	$(BIN)/python -m experiments.download --data $(DATA) $(ARGS)

data/words.bin: | $(VENV)/.dev
	$(BIN)/python -m experiments.word_vectors $@

data/captions.txt: | $(VENV)/.dev
	$(BIN)/python -m experiments.captions --data $(DATA) $@

reproduce: $(VENV)/.dev $(VECTORS)
	$(BIN)/python -m experiments.reproduce --data $(DATA) --vectors $(VECTORS) $(ARGS)

bundled-model: $(VENV)/.dev
	$(BIN)/python -m experiments.bundled --data $(DATA) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The build tools go into the environment, so that ninja's work is kept between builds.
$(VENV)/.installed: pyproject.toml $(NATIVE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(TORCH) 'setuptools>=77' 'pybind11>=2.13' ninja
	$(BIN)/python -m pip install --quiet --no-build-isolation $(TORCH) --editable .
	touch $@

$(VENV)/.dev: pyproject.toml $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --no-build-isolation $(TORCH) --editable '.[dev]'
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --no-build-isolation $(TORCH) --editable '.[bench]'
	touch $@
