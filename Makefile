# PLUGINS=cpu keeps an install light. By default it is what suits this machine.
PYTHON ?= python3
# CUDA 12 needs driver 525. CUDA 13 needs driver 580, and leaves out the cards before Turing (7.5).
CUDA := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, '$$1+0 >= 525 { v = (v == 12 || $$1+0 < 580 || $$2+0 < 7.5) ? 12 : 13 } END { print v }')
SYCL := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),sycl)
# OpenCL serves the GPUs of other vendors, where one of its drivers is installed.
OPENCL := $(if $(wildcard /etc/OpenCL/vendors/*.icd),opencl)
# Vulkan serves any GPU that is left: one whose vendor has neither CUDA nor an OpenCL driver here.
DRM ?= /sys/class/drm
GPUS := $(foreach node,$(wildcard $(DRM)/renderD*),$(or $(shell cat $(node)/device/vendor 2>/dev/null),other))
SERVED := $(if $(CUDA),0x10de) $(if $(wildcard /etc/OpenCL/vendors/intel.icd),0x8086) \
	$(if $(wildcard /etc/OpenCL/vendors/amdocl*.icd),0x1002)
VULKAN := $(if $(filter-out $(SERVED),$(GPUS))$(filter Darwin,$(shell uname -s)),vulkan)
PLUGINS ?= cpu $(if $(CUDA),cuda) $(OPENCL) $(SYCL) $(VULKAN)

comma := ,
chosen := $(sort $(subst $(comma), ,$(PLUGINS)))
plugin.cpu := -e plugins/cpu
plugin.opencl := -e plugins/opencl
plugin.vulkan := -e plugins/vulkan
plugin.sycl := -e "plugins/sycl[cpu]"
# Without a driver, the tests still compile every CUDA kernel.
plugin.cuda := $(if $(CUDA),-e "plugins/cuda[cu$(CUDA)]",-e "plugins/cuda[compile]")
packages = $(foreach name,$(1),$(or $(plugin.$(name)),$(error no plugin '$(name)': choose from cpu, cuda, opencl, sycl, vulkan)))
tested := $(if $(filter file,$(origin PLUGINS)),$(sort $(chosen) cuda opencl vulkan),$(chosen))

BIN := .venv/bin

.PHONY: install install-dev demo test test-full test-vulkan sanitize soak release-check performance lint docs

$(BIN)/python:
	$(PYTHON) -m venv .venv

install: $(BIN)/python
	$(BIN)/python -m pip install -q -e . $(call packages,$(chosen))

install-dev: $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[dev]" -e "apps/llama[serve]" -e apps/onnx $(call packages,$(tested))

demo: install
	$(BIN)/crosswire demo

# Intel's OpenCL runtime keeps megabytes for each kernel that it has built, so the tests run in four
# sets of processes.
PYTEST = $(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadgroup $(MARKS)
KIT_TESTS = tests/test_conformance.py
KERNEL_TESTS = tests/gpu tests/kernel tests/lang
JIT_TESTS = tests/schedule tests/numpy tests/scipy
# WITH_VULKAN=.ci/lavapipe brings a driver and the validation layer, in place of the machine's own.
VULKAN_TESTS = $(WITH_VULKAN) $(PYTEST) tests/vulkan tests/schedule/test_fast_paths.py

test-full test-vulkan: MARKS = -m "not soak"
test test-full: install-dev
	$(PYTEST) $(addprefix --ignore=,$(KIT_TESTS) $(KERNEL_TESTS) $(JIT_TESTS) tests/vulkan)
	$(PYTEST) $(JIT_TESTS)
	$(PYTEST) $(KERNEL_TESTS)
	$(PYTEST) $(KIT_TESTS)
	$(VULKAN_TESTS)

# With the whole kit on each masked device, and on lavapipe in sub-groups of 4 too. (With 16, its
# own compiler crashes.)
test-vulkan: install-dev
	$(VULKAN_TESTS)
	LP_NATIVE_VECTOR_WIDTH=128 $(VULKAN_TESTS) -k each_op
	CROSSWIRE_DEVICES=vulkan:0 $(WITH_VULKAN) $(PYTEST) tests/llama/test_model.py

# Needs Oclgrind (Debian's oclgrind), which would otherwise fall silent after 1,000 reports.
sanitize: install-dev
	oclgrind --data-races --num-threads 1 --max-errors 1000000000 $(BIN)/python -m pytest -q tests/sanitize

soak: install-dev
	$(BIN)/python -m pytest -q -s -m soak tests/test_soak.py tests/llama/server
	$(BIN)/python benchmarks/scaling.py

release-check: install-dev
	.ci/release-check

performance: install-dev
	$(BIN)/python benchmarks/publish.py

docs: $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[docs]" -e apps/llama -e apps/onnx
	$(BIN)/sphinx-build -q --fresh-env --fail-on-warning docs docs/_build

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=$$(printf %s: core plugins/* apps/*) $(BIN)/lint-imports
