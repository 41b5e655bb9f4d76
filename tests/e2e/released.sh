#!/usr/bin/env bash
# Builds the agent of the last release into the directory $1, for the tests that mix versions.
set -euo pipefail
cd "$(dirname "$0")/../.."
commit=35b0606f6543bb4e46b0dcfdff107a2dc35969e8
directory=$(realpath --canonicalize-missing "$1")
source=$directory/source

[[ -f $directory/agent.toml && $(cat "$directory/commit") == "$commit" ]] 2>/dev/null && exit 0
git cat-file -e "$commit" 2>/dev/null || git fetch --no-tags origin "$commit"
rm -rf "$directory"
mkdir -p "$source/target/debug/deps"
git archive "$commit" | tar --extract --directory "$source"

# A target directory of its own: Cargo would take its crates for today's, which have the same names and paths.
released_cargo() {
    cargo "$@" --locked --workspace --manifest-path "$source/Cargo.toml" --target-dir "$source/target"
}

# The libraries that are built already save minutes. Cargo checks that each still fits, and our own crates are removed.
today=$(dirname "$directory")/debug
if [[ -d $today/.fingerprint ]]; then
    cp --archive "$today/../CACHEDIR.TAG" "$source/target" 2>/dev/null || :
    cp --archive --reflink=auto "$today/.fingerprint" "$today/build" "$source/target/debug"
    cp --archive --reflink=auto "$today"/deps/*.{d,rlib,rmeta,so} "$source/target/debug/deps"
    released_cargo clean
fi
CARGO_INCREMENTAL=0 released_cargo build --bin bootc-rollout
mv "$source/target/debug/bootc-rollout" "$source/systemd/bootc-rollout.service" "$source/config/agent.toml" "$directory"
rm -r "$source"
echo "$commit" >"$directory/commit"
