#!/bin/sh
# Installs Helm and Compose into .venv-deploy, for tests/packaging. Needs micromamba. A second run does nothing.
set -eu
cd "$(dirname "$0")/.."

folder="$PWD/.venv-deploy"
packages="kubernetes-helm=4.2.0 docker-compose=5.5.1"

if [ "$(cat "$folder/.installed" 2>/dev/null)" = "$packages" ]; then
    exit 0
fi
if ! command -v micromamba >/dev/null; then
    echo "micromamba is needed, to install Helm and Compose from conda-forge" >&2
    exit 1
fi

rm -rf "$folder"
# shellcheck disable=SC2086  # one argument for each package
micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge $packages
printf %s "$packages" >"$folder/.installed"
