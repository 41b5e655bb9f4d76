#!/usr/bin/env bash
# Makes everything that is shipped. It replaces what an earlier run left in the output directory.
source "$(dirname "$0")/common.sh"
(($# == 2)) || die "usage: dist.sh PROGRAMS_DIRECTORY OUTPUT_DIRECTORY"
programs=$scratch/programs new=$scratch/new plugin=kubectl-bootc_rollout
tarball=$plugin-$version-linux-$architecture.tar.gz

mkdir "$programs" "$new"
ln -s -t "$programs" "$(realpath "$1")"/{bootc-rollout,bootc-rollout-coordinator,"$plugin"}
"$packaging/notices.sh" >"$programs/THIRD-PARTY"
for format in rpm deb image; do
    "$packaging/$format.sh" "$programs" "$new" >/dev/null
done
"$packaging/sbom.sh" "bootc-rollout-$architecture" bootc-rollout >"$new/bootc-rollout-$version-$architecture.cdx.json"
image=$new/bootc-rollout-coordinator-$version-$architecture
IMAGE=$image.oci.tar "$packaging/sbom.sh" "bootc-rollout-coordinator-$architecture" bootc-rollout{,-coordinator} >"$image.cdx.json"

# Laid out as a prefix, such as ~/.local.
install_program "$programs/$plugin" "$scratch/plugin/bin/$plugin"
install_licences "$programs" "$scratch/plugin/share/licenses/$plugin"
install -D -m644 -t "$scratch/plugin/share/man/man1" "$packaging"/generated/man1/*
archive "$scratch/plugin" bin share | gzip --no-name ${QUICK:+--fast} >"$new/$tarball"
# krew fetches the archive from where it is published, unless it is given the file.
cat >"$new/bootc-rollout-krew-$architecture.yaml" <<EOF
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: bootc-rollout
spec:
  version: v$version
  shortDescription: Show and steer rollouts of bootc images
  platforms:
    - selector:
        matchLabels: {os: linux, arch: $architecture}
      uri: ${RELEASE_URL:-https://bootc-rollout.example/v$version}/$tarball
      sha256: "$(sha256sum <"$new/$tarball" | cut -d' ' -f1)"
      bin: bin/$plugin
EOF

cp --recursive --dereference --no-preserve=mode "$packaging/chart" "$scratch/bootc-rollout"
install -m644 -t "$scratch/bootc-rollout" "$checkout/LICENSE"
archive "$scratch" bootc-rollout | gzip --no-name >"$new/bootc-rollout-chart-$version.tgz"

(cd "$new" && sha256sum -- * >"$scratch/SHA256SUMS")
mkdir -p "$2"
rm -f "$2"/{bootc-rollout*.{deb,rpm,oci.tar,cdx.json,tgz,yaml},"$plugin"-*.tar.gz,"$public_key"}
mv -t "$2" "$new"/* "$scratch/SHA256SUMS"
(cd "$2" && du --apparent-size --human-readable -- *)
