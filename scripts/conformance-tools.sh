#!/bin/sh
# Installs what tests/conformance needs into .venv-node: Node 22, the official conformance suite,
# the Inspector, mcp-remote, two stdio servers, and the MCP Apps package with a bundler.
# Needs micromamba. A second run does nothing.
set -eu
cd "$(dirname "$0")/.."

folder="$PWD/.venv-node"
node="nodejs=22"
packages="@modelcontextprotocol/conformance@0.2.0-alpha.12
@modelcontextprotocol/client@2.3.1
@modelcontextprotocol/ext-apps@2.2.0
@modelcontextprotocol/inspector@2.12.0
@modelcontextprotocol/server@2.3.1
@modelcontextprotocol/server-everything@2026.8.31
@modelcontextprotocol/server-filesystem@2026.8.31
mcp-remote@0.15.1
rolldown@1.6.0"

if [ "$(cat "$folder/.installed" 2>/dev/null)" = "$node $packages" ]; then
    exit 0
fi
if ! command -v micromamba >/dev/null; then
    echo "micromamba is needed, to install Node 22 from conda-forge" >&2
    exit 1
fi

rm -rf "$folder"
micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$node"
# shellcheck disable=SC2086  # one argument for each package
PATH="$folder/bin:$PATH" npm install --prefix "$folder/tools" --save-exact \
    --no-package-lock --ignore-scripts --no-audit --no-fund --loglevel=error $packages
printf %s "$node $packages" >"$folder/.installed"
