PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed
UNCOMPILED_PATHS := /tests?/|/transformers/models/(?!auto/|bert/|roberta/).*/|/graph_objs/.*/|/rllib/

.PHONY: install run test test-unit lint bench
.DELETE_ON_ERROR:

install: $(INSTALLED)

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

$(INSTALLED): .venv/pyvenv.cfg pyproject.toml constraints.txt
	@# pip takes minutes to install torch.
	$(BIN)/python -m pip install --constraint constraints.txt uv
	$(BIN)/uv pip install --system-certs --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	@# Some files are templates, which do not compile. The excluded ones are large and unused.
	$(BIN)/python -W ignore -m compileall -qq -j 0 -x '$(UNCOMPILED_PATHS)' .venv/lib || true
	$(BIN)/python -m compileall -qq cluster dashboards data_prep search stichos trainables
	touch $@

run: install
	$(BIN)/python search/run.py $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

test-unit: install
	$(BIN)/pytest -m "not integration" $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks $(ONLY)
