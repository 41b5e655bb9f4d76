#!/usr/bin/env bash
# Installs, with apt, whichever of the tools for making and checking the packages are missing.
source "$(dirname "$0")/common.sh"

missing=()
for package in binutils buildah ca-certificates curl gpg gpg-agent jq lintian rpm rpmlint skopeo systemd umoci; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0
((EUID == 0)) || die "run this as root, or install ${missing[*]}"

# With SYSTEMD_OFFLINE, the packages' scripts start no service.
export DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1
apt-get update --quiet || echo "${0##*/}: going on with the sources that answered" >&2
apt-get install --quiet --yes --no-install-recommends --option DPkg::Lock::Timeout=300 "${missing[@]}"
