#!/bin/sh
# Usage: sh notices.sh [GO]
# Prints the notices of what the compiler links into the guard.
set -eu
go=${1:-go}
root=$("$go" env GOROOT)
version=$("$go" env GOVERSION)
echo "leasehold-guard contains the runtime and standard library of $version (BSD-3-Clause), with"
echo "the parts of golang.org/x that the library includes under the same terms."
for file in LICENSE PATENTS; do
  echo
  cat "$root/$file"
done
