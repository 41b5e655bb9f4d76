#!/usr/bin/env bash
# Makes the agent's RPM, and prints its path. QUICK=1 hardly compresses it.
# With a GnuPG key in RPM_SIGNING_KEY, it signs the package and puts the public key beside it.
source "$(dirname "$0")/common.sh"
(($# == 2)) || die "usage: rpm.sh PROGRAMS_DIRECTORY OUTPUT_DIRECTORY"
need rpmbuild

"$packaging/stage.sh" "$1" "$scratch/tree"
payload=w6.xzdio
[[ -z ${QUICK:-} ]] || payload=w1.gzdio
macros=(
    "_topdir $scratch/rpm" "_tmppath $scratch" "_dbpath $scratch/database" "_binary_payload $payload"
    "_buildhost reproducible" "use_source_date_epoch_as_buildtime 1" "clamp_mtime_to_source_date_epoch 1"
    "staged_tree $scratch/tree" "staged_version $version" "staged_packager $packager"
    "staged_description $packaging/description.txt"
    "staged_date $(date --utc --date="@$SOURCE_DATE_EPOCH" '+%a %b %d %Y')"
)
rpmbuild -bb "${macros[@]/#/--define=}" "$packaging/rpm/bootc-rollout.spec" >"$scratch/log" 2>&1 ||
    die "rpmbuild failed: $(cat "$scratch/log")"

rpm=$(find "$scratch/rpm/RPMS" -name '*.rpm')
if [[ -n ${RPM_SIGNING_KEY:-} ]]; then
    "$packaging/sign.sh" "$RPM_SIGNING_KEY" "$rpm" >"$scratch/$public_key"
    install -D -m644 -t "$2" "$scratch/$public_key"
else
    rm -f "$2/$public_key"
fi
install -D -m644 -t "$2" "$rpm"
echo "$2/${rpm##*/}"
