# shellcheck shell=bash
# shellcheck disable=SC2034 # The scripts that source this file use the variables.
# What all packaging scripts share.
set -euo pipefail
shopt -s inherit_errexit
umask 022
export LC_ALL=C.UTF-8

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
packaging=$checkout/packaging
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$checkout/Cargo.toml")
# Both formats want an address. Whoever publishes the packages sets their own.
packager=${PACKAGER:-bootc-rollout developers <packages@bootc-rollout.example>}
# The file beside a signed RPM that holds its key. The Containerfile has the name too.
public_key=RPM-GPG-KEY-bootc-rollout
# Every date in an artefact is this one, so that the same programs give the same bytes.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git -C "$checkout" log -1 --format=%ct 2>/dev/null || stat -c %Y "$checkout/Cargo.toml")}
export SOURCE_DATE_EPOCH
created=$(date --utc --date="@$SOURCE_DATE_EPOCH" +%FT%TZ)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

case $(uname -m) in
x86_64) architecture=amd64 ;;
aarch64) architecture=arm64 ;;
*) die "there are packages only for x86_64 and aarch64, and this machine is $(uname -m)" ;;
esac

need() {
    local program
    for program; do
        command -v "$program" >/dev/null || die "$program is missing; on Debian, packaging/setup.sh installs it"
    done
}

# Copies the program $1 to $2, without its symbols.
install_program() {
    [[ -f $1 ]] || die "$1 is missing; build it first"
    need strip
    mkdir -p "${2%/*}"
    strip --remove-section=.comment -o "$2" "$1"
    chmod 755 "$2"
}

# Copies the licences that go with the programs in $1 to the directory $2. Only dist.sh gathers those of the crates.
install_licences() {
    install -D -m644 -t "$2" "$checkout/LICENSE"
    if [[ -f $1/THIRD-PARTY ]]; then
        install -m644 -t "$2" "$1/THIRD-PARTY"
    fi
}

# The newest version of glibc whose symbols the program $1 uses.
glibc_of() {
    need readelf
    readelf --version-info --wide "$1" | sed -n 's/.*Name: GLIBC_\([0-9.]*\) .*/\1/p' | sort --version-sort | tail -1
}

# A tar of the given files in the directory $1, on stdout.
archive() {
    tar --create --sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0 --numeric-owner --directory "$@"
}

# A bill of materials for $1, of the components on stdin.
bill_of_materials() {
    jq --slurp --arg name "$1" --arg version "$version" --arg created "$created" '{
        bomFormat: "CycloneDX", specVersion: "1.5", version: 1,
        metadata: {timestamp: $created, component: {type: "application", name: $name, version: $version}},
        components: unique_by(.purl)}'
}

# Makes the image $2 in the new layout $1, of the one layer $3. The other arguments are for `umoci config`.
make_image() {
    local layout=$1 which=(--image "$1:$2") layer=$3
    need umoci
    umoci init --layout "$layout"
    umoci new "${which[@]}"
    umoci raw add-layer "${which[@]}" --history.created "$created" "$layer"
    umoci config "${which[@]}" --no-history --created "$created" \
        --config.label=org.opencontainers.image.{"version=$version",licenses=Apache-2.0} "${@:4}"
    umoci gc --layout "$layout"
}
