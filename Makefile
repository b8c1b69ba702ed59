PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed
PACKAGES := agents envs experiments models samplers support

.PHONY: run test lint typecheck install

run: $(INSTALLED)
	$(BIN)/ensembayes train deep_sea/5 --stop-when-solved

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy finds modules by path, so the folders are linked under the name that they install as.
typecheck: $(INSTALLED)
	mkdir -p build/typecheck/ensembayes
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/typecheck/ensembayes/$$package; done
	cd build/typecheck && $(BIN)/mypy --config-file ../../pyproject.toml -p ensembayes

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
