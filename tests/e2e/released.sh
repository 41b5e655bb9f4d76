#!/usr/bin/env bash
# Builds the agent of the last release into the directory $1, for the tests that mix versions.
set -euo pipefail
cd "$(dirname "$0")/../.."
commit=740bc0ce052bc3c4db40be7bb3d1494f692e2eb4
directory=$(realpath --canonicalize-missing "$1")

[[ -f $directory/bootc-rollout.service && $(cat "$directory/commit") == "$commit" ]] 2>/dev/null && exit 0
git cat-file -e "$commit" 2>/dev/null || git fetch --no-tags origin "$commit"
rm -rf "$directory"
mkdir -p "$directory/source"
git archive "$commit" | tar --extract --directory "$directory/source"
# A target directory of its own: Cargo would take its crates for today's, which have the same names and paths.
cargo build --locked --manifest-path "$directory/source/Cargo.toml" --target-dir "$directory/source/target" \
    --package bootc-rollout
mv "$directory/source/target/debug/bootc-rollout" "$directory/source/systemd/bootc-rollout.service" "$directory"
rm -r "$directory/source"
echo "$commit" >"$directory/commit"
