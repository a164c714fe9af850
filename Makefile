# Each target makes the virtual environment and installs what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-platforms clients lowest lint bench clean

demo: $(VENV)/has-core
	$(BIN)/bevel demo

test: $(VENV)/has-test
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

# Other processors and systems, under qemu and Wine. They need micromamba, and what .ci/run lists.
# ARGS="-m 'not slow'" leaves out the kernels' own tests, which take hours under qemu.
test-platforms: $(VENV)/platforms/arm/ready $(VENV)/platforms/windows/ready
	PLATFORM_PYTHONS=$(VENV)/platforms $(BIN)/pytest -n 2 --dist worksteal tests/platforms $(ARGS)

# Optimum, sentence-transformers, fastembed and skl2onnx, on Bevel and on ONNX Runtime.
clients: $(VENV)/clients/ready
	$(VENV)/clients/bin/pytest --noconftest tests/clients $(ARGS)

# The tests that lean most on other libraries, with each at the lowest version that it may have.
lowest: $(VENV)/lowest/ready
	$(VENV)/lowest/bin/pytest -k "not real_model" tests/cli tests/formats/onnx tests/ops/test_meanings.py \
		tests/runtime/test_session.py tests/compat/test_litert.py tests/backends/onnxruntime \
		tests/backends/opencl/test_backend.py $(ARGS)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) build dist .*_cache .hypothesis

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@

$(VENV)/platforms/%/ready: tests/platforms/install.py $(VENV)/has-test
	$(BIN)/python tests/platforms/install.py $* $(@D)
	touch $@

$(VENV)/clients/ready: pyproject.toml tests/clients/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable . --requirement tests/clients/requirements.txt
	touch $@

$(VENV)/lowest/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable . hypothesis openvino pytest $$($(PYTHON) tests/lowest.py)
	touch $@
