#!/bin/sh
# Checks the format, types and style of every Go module, with its tests.
set -eu
cd "$(dirname "$0")/.."
run="$PWD/scripts/run.js"
# staticcheck runs the go that is on PATH.
PATH="$(node "$run" go env GOROOT)/bin:$PATH"
for module in $(git ls-files --cached --others --exclude-standard '*go.mod'); do
  (
    cd "$(dirname "$module")"
    difference=$(node "$run" gofmt -d .) && [ -z "$difference" ] || {
      printf '%s\n' "$module is not formatted as by gofmt:" "$difference" >&2
      exit 1
    }
    node "$run" go vet ./...
    node "$run" staticcheck ./...
  )
done
