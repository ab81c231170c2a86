# Each target sets up what it needs in .venv. EXTRAS=dev,peer adds the comparisons with torchvision.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
EXTRAS ?= dev
VOC ?= ../shared/data/voc2007
PHOTOS ?= $(VOC)/JPEGImages
GPU := $(shell nvidia-smi --list-gpus 2>/dev/null | grep -c ^GPU | grep -v ^0)
BIN := $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/.installed
	$(BIN)/tfrcnn demo

test: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)
	$(if $(GPU),$(BIN)/pytest -m gpu tests/gpu)

lint: $(VENV)/.installed-$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: $(VENV)/.installed-bench
	$(if $(GPU)$(wildcard $(VOC)),$(BIN)/python -m benchmarks.gpu_speed $(VOC) $(ARGS))
	$(if $(GPU),,$(BIN)/python -m benchmarks.speed $(PHOTOS) $(ARGS))

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: setup.cfg | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
