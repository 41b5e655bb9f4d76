#!/usr/bin/env bash
# Prints the path of a tool that Debian lacks: from the PATH, else from conda-forge, else from its makers.
source "$(dirname "$0")/common.sh"
(($# == 1)) || die "usage: tool.sh helm|cargo-deny|cosign|actionlint|mdbook|lychee"
tool=$1
cache=${XDG_CACHE_HOME:-$HOME/.cache}/bootc-rollout/$tool

from_conda() {
    command -v micromamba >/dev/null &&
        MAMBA_ROOT_PREFIX=$scratch/root micromamba create --yes --quiet --override-channels --channel conda-forge \
            --prefix "$scratch/conda" "$1" &&
        cp "$scratch/conda/bin/$tool" "$scratch/$tool"
}

helm_release() {
    local url=https://get.helm.sh/helm-v3.19.0-linux-$architecture.tar.gz
    (cd "$scratch" && curl --fail --silent --show-error --location --retry 3 --remote-name-all "$url" "$url.sha256sum" &&
        sha256sum --check --quiet ./*.sha256sum &&
        tar --extract --strip-components=1 --file "${url##*/}" "linux-$architecture/helm")
}

# Fetches the file $2 of the release $1 on GitHub, and checks it against the list $3.
github_release() {
    local url=https://github.com/$1
    (cd "$scratch" && curl --fail --silent --show-error --location --retry 3 --remote-name-all "$url/$2" "$url/$3" &&
        sha256sum --check --quiet --ignore-missing "$3")
}

cosign_release() {
    github_release sigstore/cosign/releases/download/v3.0.4 "cosign-linux-$architecture" cosign_checksums.txt &&
        install "$scratch/cosign-linux-$architecture" "$scratch/$tool"
}

actionlint_release() {
    local file=actionlint_1.7.12_linux_$architecture.tar.gz
    github_release rhysd/actionlint/releases/download/v1.7.12 "$file" actionlint_1.7.12_checksums.txt &&
        tar --extract --directory "$scratch" --file "$scratch/$file" "$tool"
}

# Builds version $1 of the crate that has the tool's name.
from_crates_io() {
    "${CARGO:-cargo}" install --locked --debug --root "$scratch" --target-dir "$scratch/target" "$tool@$1" &&
        mv "$scratch/bin/$tool" "$scratch"
}

command -v "$tool" && exit 0
mkdir -p "${cache%/*}"
exec 9>"$cache.lock"
flock 9
if [[ ! -x $cache ]]; then
    case $tool in
    helm) from_conda kubernetes-helm || helm_release ;;
    cargo-deny) from_conda cargo-deny || from_crates_io 0.19.0 ;;
    cosign) from_conda 'cosign=3.0' || cosign_release ;;
    actionlint) from_conda actionlint || actionlint_release ;;
    mdbook) from_conda 'mdbook=0.5' || from_crates_io 0.5.2 ;;
    lychee) from_conda 'lychee=0.23' || from_crates_io 0.23.0 ;;
    *) die "$tool is none of helm, cargo-deny, cosign, actionlint, mdbook and lychee" ;;
    esac >&2 || die "cannot fetch $tool; put it on the PATH"
    mv "$scratch/$tool" "$cache.partial"
    mv "$cache.partial" "$cache"
fi
echo "$cache"
