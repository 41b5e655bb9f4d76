#!/usr/bin/env bash
# Makes the coordinator's image as an OCI archive, and prints its path.
#
# It also holds the agent, which the chart's bootstrap pod lends to its host. There is no base image: the libraries that
# the programs load and the certificate authorities are this machine's.
source "$(dirname "$0")/common.sh"
(($# == 2)) || die "usage: image.sh PROGRAMS_DIRECTORY OUTPUT_DIRECTORY"
need dpkg-query umoci jq
name=bootc-rollout-coordinator
tree=$scratch/tree layout=$scratch/layout output=$2/$name-$version-$architecture.oci.tar
authorities=/etc/ssl/certs/ca-certificates.crt
# The libraries are under these, and their packages' copyright files only refer to them.
common_licences=(/usr/share/common-licenses/{GPL-2,GPL-3,LGPL-2.1,MPL-2.0})

# Copies a package's licence, and lists the package where image scanners look in an image that has no dpkg.
credit() {
    install -D -m644 -t "$tree/usr/share/doc/$1" "/usr/share/doc/$1/copyright"
    dpkg-query --status "$1:$architecture" 2>/dev/null >"$scratch/status" || dpkg-query --status "$1" >"$scratch/status"
    install -D -m644 "$scratch/status" "$tree/var/lib/dpkg/status.d/$1"
}

install_program "$1/$name" "$tree/usr/bin/$name"
install_program "$1/bootc-rollout" "$tree/usr/bin/bootc-rollout"
install_licences "$1" "$tree/usr/share/licenses/$name"
for library in $(ldd "$1/$name" "$1/bootc-rollout" | grep -o '/[^ ]* (' | cut -d' ' -f1 | sort -u); do
    install -D -m755 "$library" "$tree$library"
    owner=$(dpkg-query --search "*/$(basename "$(dirname "$(realpath "$library")")")/${library##*/}") ||
        die "no package owns $library, so its licence is unknown"
    credit "${owner%%:*}"
done
install -D -m644 -t "$tree/usr/share/common-licenses" "${common_licences[@]}"
install -D -m644 /etc/os-release "$tree/etc/os-release"

# Not this machine's own bundle, which can hold private authorities.
mkdir -p "$tree${authorities%/*}"
awk 1 /usr/share/ca-certificates/mozilla/*.crt >"$tree$authorities"
credit ca-certificates

reference=localhost/$name:$version
archive "$tree" . >"$scratch/layer.tar"
make_image "$layout" "$reference" "$scratch/layer.tar" --config.label="org.opencontainers.image.title=$name" \
    --config.user 65532:65532 --config.entrypoint "/usr/bin/$name" --config.env "SSL_CERT_FILE=$authorities"
# containerd and Docker name an imported image by this.
jq --arg name "$reference" '.manifests[0].annotations["io.containerd.image.name"] = $name' "$layout/index.json" >"$scratch/index"
install -m644 "$scratch/index" "$layout/index.json"
mkdir -p "$2"
archive "$layout" blobs index.json oci-layout >"$output"
echo "$output"
