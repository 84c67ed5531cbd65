#!/bin/sh
# Checks the GitHub workflows with their shell lines, and the script of the guard's notices.
set -eu
cd "$(dirname "$0")/.."
# actionlint passes over shell lines in silence if it can't run shellcheck.
node scripts/run.js shellcheck guard/notices.sh scripts/lint-workflows.sh
node scripts/run.js actionlint -shellcheck 'node scripts/run.js shellcheck' .github/workflows/*.yaml
