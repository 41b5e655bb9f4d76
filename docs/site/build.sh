#!/usr/bin/env bash
# Builds the manual with mdBook. The pages keep their places in the checkout, so that one link works on a forge and in the site.
set -euo pipefail
site=$(realpath --canonicalize-missing "${1:?usage: build.sh DIRECTORY}")
cd "$(dirname "$0")/../.."
mdbook=$(packaging/tool.sh mdbook)

book=$(mktemp -d)
trap 'rm -rf "$book"' EXIT
mkdir "$book/src"
cp docs/site/{book.toml,style.css} "$book"
cp docs/site/SUMMARY.md "$book/src"
# The pages, and the files that they link to
cp --parents --recursive --target-directory="$book/src" \
    ./*.md docs/*.{md,png,svg} docs/{reference,contributing} tests/fake-bootc/README.md \
    LICENSE config packaging/{Containerfile,chart/values.yaml}
"$mdbook" build --dest-dir "$site" "$book"
