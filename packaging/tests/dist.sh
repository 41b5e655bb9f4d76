#!/usr/bin/env bash
# Tests what dist.sh has made. Packages are installed only into roots below a temporary directory.
source "$(dirname "$0")/harness.sh"
(($# == 1)) || die "usage: tests/dist.sh DIST_DIRECTORY"
((EUID == 0)) || die "rpm --root and chroot need root"
need jq lintian rpm rpmlint systemd-analyze
dist=$(realpath "$1")
deb=$dist/bootc-rollout_$version-1_$architecture.deb
rpm=$dist/bootc-rollout-$version-1.$(uname -m).rpm
image=$dist/bootc-rollout-coordinator-$version-$architecture.oci.tar
unit=usr/lib/systemd/system/bootc-rollout.service
enabled=etc/systemd/system/multi-user.target.wants/bootc-rollout.service

# Each runs its package manager on the root $1, and keeps the database out of it.
rpm_in() {
    rpm --root "$1" --dbpath /database --nodeps "${@:2}"
}
dpkg_in() {
    mkdir -p "$1" "$1.database"
    dpkg --root="$1" --admindir="$1.database" --log=/dev/null --path-include='*' \
        --force-depends --force-script-chrootless "${@:2}" >"$scratch/log" 2>&1 || die "dpkg failed: $(cat "$scratch/log")"
}

# Every path below /usr with its type, mode and owner, and every file's digest.
listing() {
    (cd "$1" && find usr -printf '%p %y %m %U:%G\n' | sort && find usr -type f -exec sha256sum {} + | sort)
}

# Puts programs of this machine into the root $1, with their libraries.
furnish() {
    local path
    for path in "${@:2}" $(ldd "${@:2}" | grep -o '/[^ ]* (' | cut -d' ' -f1 | sort -u); do
        install -D "$path" "$1$path"
    done
}

the_checksums_cover_every_file() {
    (cd "$dist" && sha256sum --check --quiet SHA256SUMS)
    same "$(cut -d' ' -f3 "$dist/SHA256SUMS")" "$(find "$dist" -type f ! -name SHA256SUMS -printf '%f\n' | sort)"
}

both_packages_install_the_same_files_into_an_empty_root_and_all_below_usr() {
    mkdir "$scratch/rpm"
    # An empty root has no shell for the scriptlets.
    rpm_in "$scratch/rpm" --install --noscripts "$rpm"
    dpkg_in "$scratch/deb" --install "$deb"
    same "$(listing "$scratch/rpm")" "$(listing "$scratch/deb")"
    mentions "$(listing "$scratch/deb")" "$unit " 'usr/bin/bootc-rollout f 755 0:0' /agent.toml /80-bootc-rollout.preset \
        /bootc-fetch-apply-updates.service.d/ /man8/bootc-rollout.8.gz /completions/bootc-rollout /THIRD-PARTY
    same "$(rpm --query --list --package "$rpm" --dbpath "$scratch/none" | cut -d/ -f2 | sort -u)" usr
    same "$(cd "$scratch/deb" && find . -path ./usr -prune -o ! -type d -print)" "./$enabled"
    same "$(ls "$scratch/deb")" $'etc\nusr'
    same "$("$scratch/rpm/usr/bin/bootc-rollout" --version)" "bootc-rollout $version"
}

the_deb_enables_the_unit_once_and_removes_all_it_made() {
    local root=$scratch/deb-cycle
    dpkg_in "$root" --install "$deb"
    same "$(systemctl --root="$root" is-enabled bootc-rollout)" enabled
    mv "$root/$enabled" "$scratch/link"
    dpkg_in "$root" --install "$deb"
    refuses disabled systemctl --root="$root" is-enabled bootc-rollout
    mv "$scratch/link" "$root/$enabled"
    dpkg_in "$root" --purge bootc-rollout
    same "$(find "$root" -name '*bootc*')" ""
}

the_rpm_enables_the_unit_with_no_systemd_running_and_removes_all_it_made() {
    local root=$scratch/rpm-cycle
    furnish "$root" /bin/sh /usr/bin/systemctl
    # As on Fedora and CentOS Stream.
    install -D -m644 <(echo 'disable *') "$root/usr/lib/systemd/system-preset/99-default-disable.preset"
    rpm_in "$root" --install "$rpm"
    same "$(systemctl --root="$root" is-enabled bootc-rollout)" enabled
    same "$(find "$root" -path "$root/var/*" ! -type d)" ""
    rpm_in "$root" --erase bootc-rollout
    same "$(find "$root" -name '*bootc*')" ""
}

the_linters_report_no_errors() {
    rpmlint --config "$packaging/rpm/rpmlint.toml" "$rpm"
    lintian --allow-root --fail-on error "$deb"
}

systemd_accepts_the_unit_and_rates_it_at_most_2_5() {
    local root=$scratch/systemd
    dpkg-deb --extract "$deb" "$root"
    cp --archive --no-clobber /lib/systemd/system/*.target "$root/${unit%/*}"
    # It only warns of a setting that it does not know.
    same "$(systemd-analyze verify --root="$root" --man=no "$root/$unit" 2>&1 || echo failed)" ""
    systemd-analyze security --offline=yes --threshold=25 "$root/$unit" | tail -1
}

the_image_runs_the_coordinator_as_a_user_and_has_the_agent_and_authorities() {
    local root=$scratch/image manifest config
    blob() { tar --extract --to-stdout --file "$image" "blobs/sha256/${1#sha256:}"; }
    manifest=$(blob "$(tar --extract --to-stdout --file "$image" index.json | jq -r '.manifests[0].digest')")
    config=$(blob "$(jq -r .config.digest <<<"$manifest")")
    mkdir "$root"
    blob "$(jq -r '.layers[0].digest' <<<"$manifest")" | tar --extract --gzip --directory "$root"

    same "$(jq -c '.config | [.User, .Entrypoint]' <<<"$config")" '["65532:65532",["/usr/bin/bootc-rollout-coordinator"]]'
    same "$(find "$root" -type f -executable ! -name '*.so*' -printf '%f\n' | sort)" $'bootc-rollout\nbootc-rollout-coordinator'
    same "$(chroot "$root" /usr/bin/bootc-rollout --version)" "bootc-rollout $version"
    same "$(chroot --userspec=65532:65532 "$root" /usr/bin/bootc-rollout-coordinator --version)" \
        "bootc-rollout-coordinator $version"
    (($(grep --count 'BEGIN CERTIFICATE' "$root/etc/ssl/certs/ca-certificates.crt") > 100)) || die "too few authorities"
}

the_bills_of_materials_list_what_is_linked_and_nothing_of_the_tests() {
    local of_agent of_image
    of_agent=$(jq -r '.components[].purl' "$dist/bootc-rollout-$version-$architecture.cdx.json")
    of_image=$(jq -r '.components[].purl' "${image%.oci.tar}.cdx.json")
    mentions "$of_agent" "pkg:cargo/bootc-rollout@$version" pkg:cargo/{rustls,zbus}@
    mentions "$of_image" pkg:cargo/{axum,rustls,zbus}@ /libc6@ '&upstream=glibc' /ca-certificates@
    same "$(grep -e /axum@ -e /proptest@ -e pkg:deb <<<"$of_agent" || true)" ""
}

the_image_of_the_packages_has_both_and_their_files_with_the_unit_enabled() {
    local root=$scratch/packages link=${unit%/*}/multi-user.target.wants/bootc-rollout.service
    "$packaging/packages-image.sh" "$dist" "$architecture" "$root.tar"
    tar --extract --file "$root.tar" --one-top-level="$root.layout"
    umoci raw unpack --image "$root.layout:$version" "$root"
    cmp "$deb" "$root/${deb##*/}"
    cmp "$rpm" "$root/${rpm##*/}"
    cmp "$root/unpacked/$unit" "$root/unpacked/$link"
    rm --recursive "$root/unpacked/${link%/*}"
    same "$(ls "$root/unpacked")" usr
    same "$(listing "$root/unpacked")" "$(listing "$scratch/deb")"
}

# Each is refused before anything is sent.
a_release_without_a_registry_a_key_or_a_whole_dist_is_refused() {
    local release=(env --unset=ACTIONS_ID_TOKEN_REQUEST_URL COSIGN_PASSWORD=) key=$scratch/cosign.key
    (cd "$scratch" && "${release[@]}" "$("$packaging/tool.sh" cosign)" generate-key-pair 2>/dev/null)
    refuses 'name the registry' make --directory "$checkout" release REGISTRY=
    refuses 'with no scheme' "${release[@]}" COSIGN_KEY="$key" "$packaging/release.sh" https://registry.invalid "$dist"
    refuses 'set COSIGN_KEY' "${release[@]}" COSIGN_KEY= "$packaging/release.sh" registry.invalid "$dist"
    refuses COSIGN_PASSWORD "${release[@]}" COSIGN_KEY="$key" COSIGN_PASSWORD=wrong "$packaging/release.sh" registry.invalid "$dist"
    refuses 'has no SHA256SUMS' "${release[@]}" COSIGN_KEY="$key" "$packaging/release.sh" registry.invalid "$scratch"
    refuses 'two of the directories' "${release[@]}" COSIGN_KEY="$key" "$packaging/release.sh" registry.invalid "$dist" "$dist"
}

the_same_program_gives_the_same_image() {
    local first second
    first=$("$packaging/image.sh" "$scratch/image/usr/bin" "$scratch/first")
    second=$("$packaging/image.sh" "$scratch/image/usr/bin" "$scratch/second")
    cmp "$first" "$second"
}

the_plugin_runs_from_its_archive() {
    tar --extract --file "$dist"/kubectl-bootc_rollout-*.tar.gz --one-top-level="$scratch/plugin"
    mentions "$("$scratch/plugin/bin/kubectl-bootc_rollout" --version)" "$version"
}

the_krew_manifest_names_that_archive_its_checksum_and_its_program() {
    local manifest=$dist/bootc-rollout-krew-$architecture.yaml archive
    archive=$dist/$(sed -n 's|^ *uri: .*/||p' "$manifest")
    mentions "$(cat "$manifest")" "sha256: \"$(sha256sum <"$archive" | cut -d' ' -f1)\"" "version: v$version"
    tar --list --file "$archive" "$(sed -n 's/^ *bin: //p' "$manifest")"
}

a_program_that_needs_too_new_a_glibc_is_refused() {
    local agent=$scratch/deb/usr/bin/bootc-rollout
    "$packaging/glibc.sh" "$(glibc_of "$agent")" "$agent"
    refuses 'the limit is 2.9' "$packaging/glibc.sh" 2.9 "$agent"
}

run_tests the_checksums_cover_every_file \
    both_packages_install_the_same_files_into_an_empty_root_and_all_below_usr \
    the_deb_enables_the_unit_once_and_removes_all_it_made \
    the_rpm_enables_the_unit_with_no_systemd_running_and_removes_all_it_made \
    systemd_accepts_the_unit_and_rates_it_at_most_2_5 \
    the_image_runs_the_coordinator_as_a_user_and_has_the_agent_and_authorities \
    the_bills_of_materials_list_what_is_linked_and_nothing_of_the_tests \
    the_image_of_the_packages_has_both_and_their_files_with_the_unit_enabled \
    a_release_without_a_registry_a_key_or_a_whole_dist_is_refused \
    the_same_program_gives_the_same_image \
    the_plugin_runs_from_its_archive \
    the_krew_manifest_names_that_archive_its_checksum_and_its_program \
    a_program_that_needs_too_new_a_glibc_is_refused \
    the_linters_report_no_errors
