#!/usr/bin/env bash
# Fails if a program needs a glibc above the limit.
source "$(dirname "$0")/common.sh"
(($# >= 2)) || die "usage: glibc.sh LIMIT PROGRAM..."
limit=$1
shift

for program; do
    needed=$(glibc_of "$program")
    [[ -n $needed ]] || die "$program is not linked against glibc"
    printf '%s\n' "$needed" "$limit" | sort --version-sort --check=quiet ||
        die "${program##*/} needs glibc $needed, and the limit is $limit; build on an older system, such as Debian 12"
    echo "${program##*/} needs glibc $needed"
done
