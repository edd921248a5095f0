# `make` sets up .venv and runs the pipeline. README.md has the rest.
PYTHON ?= python3
# These choose the build of torch; docs/hardware.md explains them.
GPU = auto
ROCM_INDEX ?=
TORCH ?=

# Looked up now, as .venv's own is about to hide it.
BASE_PYTHON := $(shell command -v '$(PYTHON)')
export PATH := $(CURDIR)/.venv/bin:$(PATH)
PIP := .venv/bin/python -m pip install --disable-pip-version-check
# pip would compile the packages on one core, which is most of its time. compileall uses all.
# Some packages ship files that are not valid Python, and pip passes over those too.
export PIP_COMPILE := 0
BYTECODE := echo "Compiling the packages to bytecode."; \
	.venv/bin/python -m compileall -qq -j 0 .venv/lib >/dev/null 2>&1 || true
# Most of a test's time is imports and tiny models, so two files at once beat two threads.
PYTEST := OMP_NUM_THREADS=1 .venv/bin/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: run venv test test-slow test-all lint lock sound-venv ask-again

run: .venv/base.done
	.venv/bin/python -m dvc repro
	@.venv/bin/python -m reprolm.cli.main summary

venv: .venv/base.done

test: .venv/dev.done
	$(PYTEST) -m "not slow"

test-slow: .venv/dev.done .peers/transformers4/done
	$(PYTEST) -m slow

test-all: .venv/dev.done .peers/transformers4/done
	$(PYTEST) --durations=25

lint: .venv/dev.done
	.venv/bin/python -m ruff check .
	.venv/bin/python -m ruff format --check .
	.venv/bin/python -m mypy

sound-venv: ANY_PYTHON = $(or $(BASE_PYTHON),$(wildcard .venv/bin/python))
sound-venv:
	@[ -n '$(ANY_PYTHON)' ] || { echo "error: there is no $(PYTHON). Name Python 3.11 or later in PYTHON." >&2; exit 1; }
	@'$(ANY_PYTHON)' requirements/make_venv.py

.venv/packages.done: requirements/base.lock | sound-venv
	@echo "Installing into .venv, which takes minutes: 1.5 GB of packages, then up to 6 GB for torch."
	$(PIP) --no-deps -r $<
	touch $@

# The locks leave torch out, so that one which is already there is never replaced.
.venv/torch.done: $(if $(TORCH)$(filter-out auto,$(GPU)),ask-again) | .venv/packages.done
	@.venv/bin/python requirements/pick_torch.py --base='$(BASE_PYTHON)' --gpu='$(GPU)' \
		--torch='$(TORCH)' --index='$(ROCM_INDEX)'
	touch $@

.venv/base.done: .venv/packages.done | .venv/torch.done
	$(PIP) --quiet --no-deps --editable .
	@$(BYTECODE)
	touch $@

.venv/%.done: requirements/%.lock .venv/base.done
	$(PIP) --no-deps -r $< -r requirements/oracles.txt
	@$(BYTECODE)
	touch $@

.peers/transformers4/done: requirements/transformers4.txt | sound-venv
	rm -rf $(@D)
	$(PIP) --no-deps --target $(@D) -r $<
	touch $@

# Needs uv. Versions that are pinned stay; for newer ones: make lock UPGRADE=--upgrade
COMPILE := uv pip compile --quiet --no-header --no-annotate --universal --python-version 3.11 \
	--excludes requirements/apart.txt $(UPGRADE) pyproject.toml
lock:
	$(COMPILE) --all-extras -o requirements/bench.lock
	$(COMPILE) -c requirements/bench.lock -o requirements/base.lock
	$(COMPILE) -c requirements/bench.lock --extra dev --extra modelscope --extra onnx --extra ray --extra swanlab -o requirements/dev.lock
