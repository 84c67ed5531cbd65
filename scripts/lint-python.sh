#!/bin/sh
# Checks the format, style and types of the Python client and example. Tests need no types.
set -eu
cd "$(dirname "$0")/.."
ruff() {
  node scripts/run.js ruff "$@" --no-cache --config clients/python/pyproject.toml \
    clients/python examples/python test/conformance
}
ruff format --check
ruff check
node scripts/run.js mypy --strict --python-version 3.11 --cache-dir /dev/null \
  clients/python/src examples/python
