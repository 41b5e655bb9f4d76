#!/usr/bin/env bash
# Signs an RPM in place with a key of the user's GnuPG keyring, and prints the public key.
source "$(dirname "$0")/common.sh"
(($# == 2)) || die "usage: sign.sh KEY RPM"
need gpg rpmkeys rpmsign
key=$1 rpm=$2

gpg --batch --with-colons --list-secret-keys -- "$key" >"$scratch/keys" 2>"$scratch/log" ||
    die "GnuPG has no secret key \"$key\"; set RPM_SIGNING_KEY to one that \`gpg --list-secret-keys\` shows: $(cat "$scratch/log")"
mapfile -t found < <(awk -F: '$1 == "fpr" && previous == "sec" { print $10 } { previous = $1 }' "$scratch/keys")
((${#found[@]} == 1)) || die "\"$key\" names ${#found[@]} secret keys; set RPM_SIGNING_KEY to one fingerprint: ${found[*]}"
# By fingerprint, as the name may also match other people's public keys.
gpg --batch --armor --export-options export-minimal --export "${found[0]}" >"$scratch/key"

# Debian's rpm looks for gpg2, which its gnupg lacks. A _gpg_path in ~/.rpmmacros would name another keyring.
macros=("__gpg $(command -v gpg)" "_gpg_path %{nil}" "_gpg_name ${key//%/%%}" "_gpg_digest_algo sha256")
rpmsign "${macros[@]/#/--define=}" --addsign "$rpm" >"$scratch/log" 2>&1 ||
    die "signing with the key \"$key\" failed; it has to be a valid RSA or Ed25519 key for signing, and a passphrase" \
        "needs a terminal: $(cat "$scratch/log")"

# GnuPG signs with kinds of key that rpm cannot read. That should show here, and not in the build of an OS image.
check=(rpmkeys --dbpath "$scratch/database" --define '_pkgverify_level all')
{ "${check[@]}" --import "$scratch/key" && "${check[@]}" --checksig "$rpm"; } >"$scratch/log" 2>&1 ||
    die "rpm cannot check a signature by the key \"$key\"; use an RSA key: $(cat "$scratch/log")"
cat "$scratch/key"
