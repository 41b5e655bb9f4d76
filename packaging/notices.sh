#!/usr/bin/env bash
# Prints the licences of the crates that the shipped programs are built from. Each text appears once.
source "$(dirname "$0")/common.sh"
need jq
cargo=${CARGO:-cargo}
cd "$checkout"

"$cargo" tree --locked --edges normal,no-proc-macro --prefix none --format '{p}' \
    --package bootc-rollout --package bootc-rollout-coordinator | cut -d' ' -f1,2 | sort -u >"$scratch/linked"
"$cargo" metadata --locked --format-version 1 --filter-platform "$("$cargo" -vV | sed -n 's/^host: //p')" |
    jq -r '.packages[] | select(.source) | [.name + " v" + .version, .manifest_path, .license] | @tsv' |
    sort >"$scratch/crates"

declare -A first_seen
while IFS=$'\t' read -r crate manifest licence; do
    grep --quiet --line-regexp --fixed-strings "$crate" "$scratch/linked" || continue
    printf '======== %s: %s\n\n' "$crate" "$licence"
    while read -r digest file; do
        if [[ -v first_seen[$digest] ]]; then
            printf -- '---- %s: the same text as %s\n\n' "${file##*/}" "${first_seen[$digest]}"
        else
            first_seen[$digest]="${file##*/} of $crate"
            printf -- '---- %s\n\n%s\n\n' "${file##*/}" "$(tr -d '\r' <"$file")"
        fi
    done < <(find "${manifest%/*}" -maxdepth 1 -type f -iregex '.*/\(licen[cs]e\|copying\|notice\)[^/]*' \
        -exec sha256sum {} + | sort -k2)
done <"$scratch/crates"
