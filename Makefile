# PYTHON is any Python with pip, as a name on PATH or an absolute path. It only installs uv and runs
# `gpu-check`. Everything else runs in .venv, on the version in .python-version.
PYTHON ?= python3
UV_VERSION := 0.14.1
UV_DIRECTORY := .tools/uv-$(UV_VERSION)
UV := $(UV_DIRECTORY)/bin/uv
# Trust the operating system's certificates, which include a private CA.
export UV_SYSTEM_CERTS ?= true

BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --python .venv \
	--constraints constraints.txt --build-constraints constraints.txt --editable
TRAIN := $(BIN)/accelerate launch --num_processes 1 -m trainers
SMALL_MODEL := pretrained=HuggingFaceTB/SmolVLM-256M-Instruct,do_image_splitting=False

.PHONY: demo demo-train install install-dev test lint docs cli-reference bench gpu-check pins

demo: install
	$(BIN)/lmms-eval --model hf_vlm --model_args $(SMALL_MODEL) \
		--tasks mmmc_sample,chart_faithfulness_sample --output_path results/demo --verbosity WARNING
	$(BIN)/lmms-faithful report results/demo --output results/demo/report.html

demo-train: install
	$(TRAIN).sft --config smolvlm-sft --output_dir out/demo/sft
	$(TRAIN).dpo --config smolvlm-dpo --peft out/demo/sft --output_dir out/demo/dpo
	$(TRAIN).reinforce_pp --config smolvlm-rl --peft out/demo/dpo --output_dir out/demo/rl
	$(BIN)/lmms-eval --model hf_vlm --model_args peft=out/demo/rl \
		--tasks mmmc_sample --output_path results/demo-train --verbosity WARNING

install: .venv/installed

install-dev: .venv/dev-installed

# Many tests start a process, which would compile torch again wherever bytecode is not written.
test: lint docs
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX='$(CURDIR)/.venv/pycache' \
		$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Builds the manual into site/. A broken link or anchor is an error.
docs: install-dev
	$(BIN)/zensical build --clean --strict

cli-reference: install-dev
	$(BIN)/python -m tests.support.cli_reference

bench: install-dev
	$(BIN)/python -m benchmarks

# Installs nothing and needs no network, so it runs in a GPU host's existing environment.
gpu-check:
	$(PYTHON) -m benchmarks.speed.gpu_check

# Resolves the latest release of every dependency. UPGRADE= keeps the pins that still resolve.
UPGRADE ?= --upgrade
pins: | $(UV)
	$(UV) pip compile pyproject.toml --quiet --extra dev --universal --no-annotate $(UPGRADE) \
		--python-version $$(cat .python-version) --custom-compile-command 'make pins' \
		--output-file constraints.txt

# --target needs neither the venv module nor write access to an externally managed Python. pip runs
# outside the checkout, where pyenv does not insist on a .python-version that it may not have.
$(UV):
	cd / && $(PYTHON) -m pip install --quiet --only-binary :all: \
		--target '$(CURDIR)/$(UV_DIRECTORY)' uv==$(UV_VERSION)

# uv downloads the Python of .python-version if the machine does not have it.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(INSTALL) .
	touch $@

.venv/dev-installed: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(INSTALL) '.[dev]'
	touch $@ .venv/installed
