PYTHON ?= python3
BIN := .venv/bin
ROWS ?= solve rate share replay collection final scores walker curves mujoco shapes capacity \
	workers crowd load checkpoint cartpole landers a3c on-policy evolution act report search tic-tac-toe \
	connect-four go commands calls
# Stubs refuse a protobuf older than their generator, so it is as old as our declared floor.
PROTOC := .venv-protoc/bin/python -m grpc_tools.protoc -Ireplay_server/stubs=protos protos/*.proto

.PHONY: run install test test-slow cluster-test lint stubs bench chaos study

run: install
	$(BIN)/perilune train $(ARGS)

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv-protoc/installed:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install grpcio-tools==1.71.0
	touch $@

test: install
	$(BIN)/pytest -m 'not slow and not cluster'

test-slow: install
	$(BIN)/pytest -m slow

cluster-test: install
	$(BIN)/pytest -m cluster

lint: install .venv-protoc/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	rm -rf build/stubs && mkdir -p build/stubs
	$(PROTOC) --python_out=build/stubs --pyi_out=build/stubs
	diff -r -x '__*' build/stubs/replay_server/stubs replay_server/stubs

stubs: .venv-protoc/installed
	$(PROTOC) --python_out=. --pyi_out=.

bench: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[mujoco]'
	$(BIN)/python -m benchmarks $(ROWS)

chaos: install
	$(BIN)/python -m benchmarks chaos soak

study: install
	$(BIN)/python -m benchmarks.study $(RUNS)
