#!/usr/bin/env bash
# Makes the coordinator's image as an OCI archive, and prints its path. QUICK=1 hardly compresses it.
#
# There is no base image. The program, the libraries that it loads and the certificate authorities are this machine's.
source "$(dirname "$0")/common.sh"
(($# == 2)) || die "usage: image.sh PROGRAMS_DIRECTORY OUTPUT_DIRECTORY"
need dpkg-query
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

# Stores the file $2 as a blob of the type $1, and prints the fields of its descriptor.
blob() {
    local digest
    digest=$(sha256sum <"$2" | cut -d' ' -f1)
    install -D -m644 "$2" "$layout/blobs/sha256/$digest"
    echo "\"mediaType\": \"application/vnd.oci.image.$1\", \"digest\": \"sha256:$digest\", \"size\": $(stat -c %s "$2")"
}

install_program "$1/$name" "$tree/usr/bin/$name"
install_licences "$1" "$tree/usr/share/licenses/$name"
for library in $(ldd "$1/$name" | grep -o '/[^ ]*'); do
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

level=9
[[ -z ${QUICK:-} ]] || level=1
archive "$tree" . >"$scratch/layer.tar"
gzip "-$level" --no-name <"$scratch/layer.tar" >"$scratch/layer.tar.gz"
cat >"$scratch/config" <<END
{
  "architecture": "$architecture",
  "os": "linux",
  "created": "$(date --utc --date="@$SOURCE_DATE_EPOCH" +%FT%TZ)",
  "config": {
    "User": "65532:65532",
    "Entrypoint": ["/usr/bin/$name"],
    "Env": ["SSL_CERT_FILE=$authorities"],
    "Labels": {
      "org.opencontainers.image.title": "$name",
      "org.opencontainers.image.version": "$version",
      "org.opencontainers.image.licenses": "Apache-2.0"
    }
  },
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$scratch/layer.tar" | cut -d' ' -f1)"]}
}
END
cat >"$scratch/manifest" <<END
{
  "schemaVersion": 2,
  "mediaType": "application/vnd.oci.image.manifest.v1+json",
  "config": {$(blob config.v1+json "$scratch/config")},
  "layers": [{$(blob layer.v1.tar+gzip "$scratch/layer.tar.gz")}]
}
END
cat >"$layout/index.json" <<END
{
  "schemaVersion": 2,
  "manifests": [{
    $(blob manifest.v1+json "$scratch/manifest"),
    "annotations": {
      "io.containerd.image.name": "localhost/$name:$version",
      "org.opencontainers.image.ref.name": "localhost/$name:$version"
    }
  }]
}
END
echo '{"imageLayoutVersion": "1.0.0"}' >"$layout/oci-layout"
mkdir -p "$2"
archive "$layout" blobs index.json oci-layout >"$output"
echo "$output"
