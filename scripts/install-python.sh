#!/bin/sh
# Installs CPython 3.14 into .venv-python, for tests/packaging. Needs micromamba. A second run does nothing.
set -eu
cd "$(dirname "$0")/.."

folder="$PWD/.venv-python"
package="python=3.14.*=*_cp314" # not the free-threaded build

if [ "$(cat "$folder/.installed" 2>/dev/null)" = "$package" ]; then
    exit 0
fi
if ! command -v micromamba >/dev/null; then
    echo "micromamba is needed, to install Python 3.14 from conda-forge" >&2
    exit 1
fi

rm -rf "$folder"
micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$package"
printf %s "$package" >"$folder/.installed"
