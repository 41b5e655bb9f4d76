#!/usr/bin/env bash
# Tests the signing of the RPM, with keys of its own, and the Containerfile's command that installs it.
source "$(dirname "$0")/harness.sh"
(($# == 1)) || die "usage: tests/signing.sh DIST_DIRECTORY"
((EUID == 0)) || die "rpm --root needs root"
need gpg gpgconf rpm rpmlint
dist=$(realpath "$1")
rpm=bootc-rollout-$version-1.$(uname -m).rpm
# Fedora 45 demands signatures, and CentOS Stream 9 only digests.
levels=(all digest)

unset RPM_SIGNING_KEY
# Root may have no cargo, and the crates' licences do not matter here.
export GNUPGHOME=$scratch/gnupg QUICK=1 CARGO=true
mkdir -m700 "$GNUPGHOME"
trap 'gpgconf --kill gpg-agent; rm -rf "$scratch"' EXIT

# Makes a key for $1@keys.example, with the algorithm $2 and the use $3.
new_key() {
    gpg --batch --passphrase '' --quick-generate-key "$1 <$1@keys.example>" "$2" "$3" 2>"$scratch/log" ||
        die "gpg failed: $(cat "$scratch/log")"
}
new_key ours rsa2048 sign
new_key other ed25519 sign
new_key certifier ed25519 cert

# A small program stands in for the three, as only their packing takes time.
mkdir "$scratch/programs" "$scratch/base"
for program in bootc-rollout bootc-rollout-coordinator kubectl-bootc_rollout; do
    cp /bin/true "$scratch/programs/$program"
done

# The rpm of a base image. Its root is empty, so it has no dependencies and no shell for the scriptlets.
cat >"$scratch/base/rpm" <<END
#!/bin/sh
case " \$* " in *" --upgrade "*) set -- "\$@" --nodeps --noscripts ;; esac
exec "$(command -v rpm)" --root "\$ROOT" --dbpath /database --define "_pkgverify_level \$LEVEL" "\$@"
END
chmod +x "$scratch/base/rpm"
install_command=$(sed -z 's/\\\n//g' "$packaging/Containerfile" | sed -n 's|^RUN --mount=[^ ]*target=/run/dist[^ ]* ||p')

# Runs that command, or else $3, on a new root whose rpm has the level $1, with the directory $2 as /run/dist.
build() {
    local root command=${3:-$install_command}
    root=$(mktemp -d -p "$scratch")
    ROOT=$root LEVEL=$1 DIST=$2 PATH=$scratch/base:$PATH sh -c "${command//\/run\/dist/\"\$DIST\"}" >"$scratch/log" 2>&1 ||
        die "the build failed at the level $1: $(cat "$scratch/log")"
    [[ -x $root/usr/bin/bootc-rollout ]] || die "the command succeeded, and installed no agent: $command"
}

# Runs dist.sh with the key $1, or with none if that is empty.
make_dist() {
    RPM_SIGNING_KEY=$1 "$packaging/dist.sh" "$scratch/programs" "$scratch/dist" >/dev/null
}

digests() {
    (cd "$scratch/dist" && find . -type f ! -name SHA256SUMS -printf '%f\0' | sort -z | xargs -0 sha256sum)
}

the_containerfile_installs_what_is_shipped() {
    build all "$dist"
}

rpmlint_accepts_it_when_signed() {
    cp "$dist/$rpm" "$scratch"
    "$packaging/sign.sh" ours@keys.example "$scratch/$rpm" >/dev/null
    rpmlint --config "$packaging/rpm/rpmlint.toml" "$scratch/$rpm" >"$scratch/log" ||
        die "rpmlint failed: $(cat "$scratch/log")"
}

a_signed_dist_has_the_public_key_among_its_checksums() {
    make_dist ours@keys.example
    same "$(cat "$scratch/dist/SHA256SUMS")" "$(digests)"
    same "$(gpg --with-colons --show-keys "$scratch/dist/$public_key" | grep -E '^(pub|sec|uid)' | cut -d: -f1,10)" \
        $'pub:\nuid:ours <ours@keys.example>'
    cp --recursive "$scratch/dist" "$scratch/signed"
}

a_wrong_key_is_named_and_the_earlier_dist_stays() {
    refuses 'no secret key "nobody@keys.example"' make_dist nobody@keys.example
    diff --recursive "$scratch/signed" "$scratch/dist"
}

a_key_that_cannot_sign_or_a_missing_tool_is_named() {
    local copy=$scratch/copy.rpm program
    cp "$scratch/signed/$rpm" "$copy"
    refuses '"keys.example" names 3 secret keys' "$packaging/sign.sh" keys.example "$copy"
    refuses 'signing with the key "certifier" failed' "$packaging/sign.sh" certifier "$copy"
    mkdir "$scratch/path"
    for program in bash date dirname git mktemp rm sed stat uname; do
        ln -s "$(command -v "$program")" "$scratch/path/$program"
    done
    refuses 'gpg is missing' env PATH="$scratch/path" "$packaging/sign.sh" ours "$copy"
}

an_unsigned_dist_leaves_no_key_behind_and_is_reproducible() {
    make_dist ''
    same "$(find "$scratch/dist" -name "$public_key")" ""
    same "$(cat "$scratch/dist/SHA256SUMS")" "$(digests)"
    # rpm.sh alone also removes the key.
    cp --recursive "$scratch/signed" "$scratch/unsigned"
    "$packaging/notices.sh" >"$scratch/programs/THIRD-PARTY"
    "$packaging/rpm.sh" "$scratch/programs" "$scratch/unsigned" >/dev/null
    cmp "$scratch/dist/$rpm" "$scratch/unsigned/$rpm"
    same "$(find "$scratch/unsigned" -name "$public_key")" ""
}

the_containerfile_installs_a_signed_and_an_unsigned_package() {
    local level
    for level in "${levels[@]}"; do
        build "$level" "$scratch/signed"
        build "$level" "$scratch/unsigned"
    done
}

beside_a_key_the_containerfile_refuses_another_signature_and_none() {
    local level
    cp --recursive "$scratch/unsigned" "$scratch/stripped"
    cp "$scratch/signed/$public_key" "$scratch/stripped"
    cp --recursive "$scratch/stripped" "$scratch/foreign"
    "$packaging/sign.sh" other@keys.example "$scratch/foreign/$rpm" >/dev/null
    for level in "${levels[@]}"; do
        refuses 'NOKEY' build "$level" "$scratch/foreign"
        refuses 'does not verify: no signature' build "$level" "$scratch/stripped"
    done
}

a_base_that_demands_signatures_refuses_a_plain_upgrade() {
    local plain="rpm --upgrade /run/dist/$rpm"
    build digest "$scratch/unsigned" "$plain"
    refuses 'does not verify: no signature' build all "$scratch/unsigned" "$plain"
}

run_tests the_containerfile_installs_what_is_shipped \
    rpmlint_accepts_it_when_signed \
    a_signed_dist_has_the_public_key_among_its_checksums \
    a_wrong_key_is_named_and_the_earlier_dist_stays \
    a_key_that_cannot_sign_or_a_missing_tool_is_named \
    an_unsigned_dist_leaves_no_key_behind_and_is_reproducible \
    the_containerfile_installs_a_signed_and_an_unsigned_package \
    beside_a_key_the_containerfile_refuses_another_signature_and_none \
    a_base_that_demands_signatures_refuses_a_plain_upgrade
