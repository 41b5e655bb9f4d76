#!/usr/bin/env bash
# Makes an image of one architecture's packages as an OCI archive, for a Containerfile to copy from. Nothing runs in it.
source "$(dirname "$0")/common.sh"
(($# == 3)) || die "usage: packages-image.sh DIST_DIRECTORY amd64|arm64 ARCHIVE"
need dpkg-deb
dist=$1 tree=$scratch/tree
case $2 in
amd64) machine=x86_64 ;;
arm64) machine=aarch64 ;;
*) die "$2 is neither amd64 nor arm64" ;;
esac
deb=$dist/bootc-rollout_$version-1_$2.deb

install -D -m644 -t "$tree" "$deb" "$dist/bootc-rollout-$version-1.$machine.rpm"
[[ ! -f $dist/$public_key ]] || install -m644 -t "$tree" "$dist/$public_key"
# The same files, for a build that runs no command. The link does what the packages' scripts would.
dpkg-deb --extract "$deb" "$tree/unpacked"
wanted=$tree/unpacked/usr/lib/systemd/system/multi-user.target.wants
mkdir "$wanted"
ln -s ../bootc-rollout.service "$wanted"

archive "$tree" . >"$scratch/layer.tar"
make_image "$scratch/layout" "$version" "$scratch/layer.tar" --architecture "$2" \
    --config.label=org.opencontainers.image.title=bootc-rollout-packages
archive "$scratch/layout" blobs index.json oci-layout >"$3"
