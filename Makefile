PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-models test-torch test-iree lint docs

# Partition a small model for a pretend accelerator, then run it.
demo: $(VENV)/installed
	$(BIN)/xrelay partition examples/convnet.onnxtxt --accelerator examples/npu.toml
	$(BIN)/xrelay run examples/convnet.onnxtxt --accelerator examples/npu.toml

test: $(VENV)/installed-test
	$(BIN)/python -m compileall -q analysis api backend dialects formats passes patterns runtime targets tools
	$(BIN)/lit -v --no-progress-bar -s lit_tests
	$(BIN)/pytest -q -n auto --dist worksteal

# Downloads models. Those that need an export are skipped unless torch is installed.
# MODELS=minilm selects by name.
test-models: $(VENV)/installed-test
	$(BIN)/pytest -q -m models -k "$(MODELS)"

# Needs PyTorch: first `$(BIN)/pip install torch==2.13.0`, or its CPU build.
test-torch: $(VENV)/installed-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal -m torch tests/pytorch tests/test_docs.py tests/test_fuzz.py

# Without the `-k`, the ops that only decompose run too, which takes a minute more.
test-iree: $(VENV)/installed-iree
	$(BIN)/pytest -q -m 'iree and not models' tests/passes/test_to_linalg_values.py tests/test_fuzz.py

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff check --preview --select PLC2701 .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/inherited_fields.py
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python .ci/typecheck.py

# The manual's tables of ops.
docs: $(VENV)/installed-test
	$(BIN)/python docs/op_tables.py docs/reference

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
