#!/usr/bin/env bash
# Prints the path of a tool that Debian lacks: from the PATH, else from conda-forge, else from its makers.
source "$(dirname "$0")/common.sh"
(($# == 1)) || die "usage: tool.sh helm|cargo-deny"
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

cargo_deny_release() {
    "${CARGO:-cargo}" install --locked --debug --root "$scratch" --target-dir "$scratch/target" cargo-deny@0.19.0 &&
        mv "$scratch/bin/$tool" "$scratch"
}

command -v "$tool" && exit 0
mkdir -p "${cache%/*}"
exec 9>"$cache.lock"
flock 9
if [[ ! -x $cache ]]; then
    case $tool in
    helm) from_conda kubernetes-helm || helm_release ;;
    cargo-deny) from_conda cargo-deny || cargo_deny_release ;;
    *) die "$tool is neither helm nor cargo-deny" ;;
    esac >&2 || die "cannot fetch $tool; put it on the PATH"
    mv "$scratch/$tool" "$cache.partial"
    mv "$cache.partial" "$cache"
fi
echo "$cache"
