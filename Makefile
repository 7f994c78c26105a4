# To choose the interpreter: make demo PYTHON=/path/to/python
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
PRINT_VERSION := -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null

# A pyenv shim can exist and fail, so every candidate is run, in every directory of PATH.
FIND_PYTHON = IFS=:; for directory in $$PATH; do \
	for candidate in "$$directory/python$(PYTHON_VERSION)" "$$directory/python3"; do \
	[ "$$("$$candidate" $(PRINT_VERSION))" = $(PYTHON_VERSION) ] && echo "$$candidate" && exit; \
	done; done; \
	command -v uv >/dev/null && uv python install --no-bin $(PYTHON_VERSION) >&2 && \
	uv python find --system $(PYTHON_VERSION)

define MISSING_PYTHON
Python $(PYTHON_VERSION) was not found. ONNX Runtime has no build for a later version.
Install uv, and make will download Python $(PYTHON_VERSION) with it: pipx install uv
Or install Python yourself: pyenv install $(PYTHON_VERSION), or https://www.python.org/downloads/
If it is not on PATH, pass PYTHON=/path/to/python$(PYTHON_VERSION) to make
endef

# .venv is created again if it is missing, has no pip, or has another Python version.
EXPECTED_VERSION := $(if $(PYTHON),$(shell "$(PYTHON)" $(PRINT_VERSION); true),$(PYTHON_VERSION))
VENV_VERSION := $(shell [ -e $(BIN)/pip ] && $(BIN)/python $(PRINT_VERSION) || echo none)
CREATE_VENV := $(if $(filter $(EXPECTED_VERSION),$(VENV_VERSION)),,create-venv)

.PHONY: demo test lint install create-venv

demo: install
	$(BIN)/ulda demo --out runs/demo --overwrite

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

create-venv:
	"$(or $(PYTHON),$(shell $(FIND_PYTHON)),$(error $(MISSING_PYTHON)))" -m venv --clear .venv

.venv/.installed: pyproject.toml $(CREATE_VENV)
	$(BIN)/python -m pip install --editable ".[export]"
	touch $@

.venv/.dev: pyproject.toml $(CREATE_VENV)
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@ .venv/.installed
