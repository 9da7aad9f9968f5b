#!/bin/sh
# Makes a Debian base image without an image registry, for `make test-image`. Needs root, podman, runc and debootstrap.
# A second run does nothing.
set -eu

image=localhost/mcp-gateway-base:trixie

for program in podman runc debootstrap; do
    command -v $program >/dev/null || { echo "$program is needed: apt-get install podman runc debootstrap" >&2; exit 1; }
done
if podman image exists $image; then
    exit 0
fi

folder=$(mktemp -d)
trap 'rm -rf --one-file-system "$folder"' EXIT
debootstrap --variant=minbase trixie "$folder/root" >"$folder/log" 2>&1 || { tail "$folder/log" >&2; exit 1; }
rm -f "$folder"/root/var/cache/apt/archives/*.deb
# A build downloads packages, so it must trust the same private authorities as this host.
if [ -d /usr/local/share/ca-certificates ]; then
    cp -RL /usr/local/share/ca-certificates "$folder/root/usr/local/share/"
fi
tar -C "$folder/root" -c . | podman import --quiet - $image
