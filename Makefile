# Each target installs what it needs in .venv. After that install, none but test-wheel uses the network.
PYTHON ?= python3
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
TORCH := $(shell grep '^torch==' constraints.txt)
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

# The venv's own python3 kernel must win over any that the user has installed.
export JUPYTER_PATH := $(CURDIR)/.venv/share/jupyter
book test test-site test-reader: export HOSTAB_OMNIGLOT_URL :=
book test test-site test-reader: export OMP_NUM_THREADS := 1

.PHONY: book test test-site test-reader test-wheel lab install clean

# Without --all, a second run passes with the first run's broken link still there.
book: install
	$(BIN)/jupyter-book build . -W --keep-going --all

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict --num-workers 2 src
	$(PYTEST) --nbmake --nbmake-timeout=300 notebooks/*.ipynb book/*.ipynb tests src

test-site: book
	$(BIN)/pytest -m site

test-reader: install
	$(PYTEST) -m reader

test-wheel:
	bash scripts/check_wheel.sh

# From the top folder, so that links between book/ and notebooks/ work. LAB_FLAGS go to JupyterLab.
lab: install
	$(BIN)/jupyter-lab --LabApp.default_url=/lab/tree/book/index.ipynb $(LAB_FLAGS)

install: .venv/.ready

clean:
	rm -rf _build build dist .hypothesis .mypy_cache .pytest_cache .ruff_cache

.venv/.ready: .venv/.torch pyproject.toml
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@

# A virtual environment with torch. On Linux PyPI's torch is a CUDA build of several GB,
# so take a CPU wheel from disk if pip knows of one, and else from PyTorch's index.
%/.torch: constraints.txt
	@$(PYTHON) scripts/check_platform.py
	$(PYTHON) -m venv $*
ifeq ($(shell uname -s),Linux)
	$*/bin/pip install -q --no-deps --no-index '$(TORCH)+cpu' 2>/dev/null || \
	$*/bin/pip install -q --no-deps --index-url $(TORCH_CPU_INDEX) '$(TORCH)+cpu'
endif
	touch $@

.PRECIOUS: %/.torch
