PYTHON ?= python3
BIN := .venv/bin
# Left empty, it is chosen for this machine: see scripts/install.sh.
TORCH ?=
export PYTHON TORCH

.PHONY: install demo docs test test-full lint pins gpu gpu-speed gpu-learning

install:
	bash scripts/install.sh hf,mining,search,onnx
	@touch .venv/installed

.venv/installed: setup.py constraints.txt
	$(MAKE) install

.venv/installed-dev: setup.py constraints.txt
	bash scripts/install.sh dev
	@touch .venv/installed $@

demo: .venv/installed
	$(BIN)/unicoder demo

docs: .venv/installed
	$(BIN)/python -m scripts.flags_page

# Three workers on two cores: the tests of SLURM mostly wait.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 --dist loadgroup -m "not full"

test-full: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

# The last two tools need the package as it is installed, so they read a copy laid out that way.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint/unicoder && mkdir -p build/lint
	cp -rp unicoder pyproject.toml build/lint && cp -rp trainer model build/lint/unicoder
	cd build/lint && PYTHONPATH=. ../../$(BIN)/lint-imports --no-logo
	cd build/lint && ../../$(BIN)/mypy --strict -p unicoder

# Resolves the pins against PyPI alone, as a user's machine would, whatever this one has on disk.
pins: .venv/installed-dev
	for version in 3.11 3.12 3.13; do \
	  $(BIN)/uv pip compile --quiet --no-config setup.py --extra dev --constraints constraints.txt \
	    --python-version $$version --python-platform x86_64-manylinux_2_28 >/dev/null || exit; \
	done

# Uses the Python at hand. Without DeepSpeed, it needs only torch, Triton and pytest.
gpu:
	! $(PYTHON) -c 'import deepspeed' 2>/dev/null || $(PYTHON) -m unicoder doctor --train
	$(PYTHON) -m pytest tests/model tests/gpu
	$(PYTHON) -m benchmarks.kernels

# CORPUS is raw text, XNLI and TATOEBA are those benchmarks, LINKS has gold word links, and LINES a sentence a line.
XLMR ?= FacebookAI/xlm-roberta-base
LABSE ?= sentence-transformers/LaBSE

runs/gpu/data:
	$(PYTHON) -m unicoder prepare $(CORPUS) --out $@ --vocab-size 95000

gpu-speed: runs/gpu/data
	$(PYTHON) -m benchmarks.kernels --profile
	$(PYTHON) -m benchmarks.kernels --sequences 16
	$(PYTHON) -m benchmarks.speed --data $<
	$(PYTHON) -m benchmarks.speed --data $< --model base --share-allocator
	$(PYTHON) -m benchmarks.finetuning speed --model $(XLMR) --data $(XNLI)
	$(PYTHON) -m benchmarks.inference speed $(LABSE) $(LINES) --precision bf16

runs/gpu/small-data:
	$(PYTHON) -m unicoder prepare $(CORPUS) --out $@ --vocab-size 8000

gpu-learning: runs/gpu/small-data
	$(PYTHON) -m benchmarks.rates $< --widths 512 768 --batch-size 512 --steps 300
	$(PYTHON) -m benchmarks.ablation $< --tatoeba $(TATOEBA) --alignments $(LINKS) --jobs 8
	$(PYTHON) -m unicoder finetune xnli --model $(XLMR) --data $(XNLI) --out runs/gpu/xnli --epochs 1 --seeds 3 \
	  --setting test,translate-train,multilingual --target de,es,fr,sw,tr,vi,zh
