#!/bin/sh
# Unpacks Debian's promtool into .cache/promtool, for tests/packaging. Installing its package would start a server.
set -eu
cd "$(dirname "$0")/.."

folder="$PWD/.cache/promtool"
if command -v promtool >/dev/null || [ -x "$folder/promtool" ]; then
    exit 0
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# Newer releases have a package for it alone.
apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus
dpkg-deb -x ./*.deb .
mkdir -p "$folder"
mv usr/bin/promtool "$folder"
