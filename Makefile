PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INTEL = build/intel

.PHONY: demo test lint device oclgrind intel benchmark docs

demo: device
	$(BIN)/clpick tune --budget 60

test: $(VENV)/.dev device
	$(BIN)/pytest -q -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# PoCL's wheel cannot compile for every processor. Where no device works, Debian's PoCL does.
device: $(VENV)/.installed
	@$(BIN)/clpick devices >/dev/null || .ci/apt-install pocl-opencl-icd
	@$(BIN)/clpick devices

# Every kernel, on several random problems and configs, under the Oclgrind simulator.
oclgrind: $(VENV)/.dev
	@command -v oclgrind >/dev/null || .ci/apt-install oclgrind
	CLPICK_OCLGRIND_SEEDS=4 $(BIN)/pytest -q -n 2 tests/kernels/test_oclgrind.py

# The native half, image and dot-product paths, on Intel's CPU runtime (x86-64, 0.9 GB).
intel: $(VENV)/.dev $(INTEL)/vendors/intel.icd
	OCL_ICD_VENDORS=$(abspath $(INTEL))/vendors LD_LIBRARY_PATH=$(abspath $(INTEL))/lib CLPICK_DEVICE='intel(r) opencl' \
		$(BIN)/pytest -q -n 2 -rs tests/kernels/test_catalogue.py -k 'not random_case'

benchmark: $(VENV)/.dev device
	$(BIN)/pip install -q onnxruntime
	$(BIN)/python -m benchmarks.compare

docs: $(VENV)/.installed
	$(BIN)/python -m tests.kernel_table

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[cpu]'
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

$(INTEL)/vendors/intel.icd:
	$(PYTHON) -m venv $(INTEL)
	$(INTEL)/bin/pip install -q intel-opencl-rt intel-cmplr-lib-rt
	mkdir -p $(@D)
	echo $(abspath $(INTEL))/lib/libintelocl.so > $@
