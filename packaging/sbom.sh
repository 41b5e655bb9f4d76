#!/usr/bin/env bash
# Prints a bill of materials in CycloneDX: the crates that are linked into the programs of the given Cargo packages, and
# with IMAGE set to an archive of image.sh, the Debian packages that this has files of.
source "$(dirname "$0")/common.sh"
(($# >= 2)) || die "usage: sbom.sh NAME CARGO_PACKAGE..."
need jq
name=$1
shift

crates() {
    (cd "$checkout" && "${CARGO:-cargo}" tree --locked --edges normal,no-proc-macro --prefix none --format '{p}|{l}|' \
        "${@/#/--package=}") |
        jq --raw-input 'capture("^(?<name>\\S+) v(?<version>[^ |]+)[^|]*\\|(?<licence>[^|]*)") |
            {type: "library", name, version, purl: "pkg:cargo/\(.name)@\(.version | @uri)",
                licenses: [.licence | select(. != "") | {expression: gsub(" ?/ ?"; " OR ")}]}'
}

debian_packages() {
    local manifest
    blob() { tar --extract --to-stdout --file "$IMAGE" "blobs/sha256/${1#sha256:}"; }
    manifest=$(blob "$(tar --extract --to-stdout --file "$IMAGE" index.json | jq -r '.manifests[0].digest')")
    mkdir "$scratch/image"
    blob "$(jq -r '.layers[0].digest' <<<"$manifest")" | tar --extract --gzip --directory "$scratch/image" ./etc ./var
    # shellcheck disable=SC1091
    source "$scratch/image/etc/os-release"
    for status in "$scratch"/image/var/lib/dpkg/status.d/*; do
        jq --null-input --raw-input --arg system "$ID" --arg release "${VERSION_ID:-}" '
            [inputs | capture("^(?<key>[A-Z]\\w+): (?<value>.*)")] | from_entries |
            {type: "library", name: .Package, version: .Version,
                purl: ("pkg:deb/\($system)/\(.Package)@\(.Version | @uri)?arch=\(.Architecture)&distro=\($system)-\($release)" +
                    "&upstream=\(.Source // .Package | split(" ")[0])")}' "$status"
    done
}

{
    crates "$@"
    [[ -z ${IMAGE:-} ]] || debian_packages
} | bill_of_materials "$name"
