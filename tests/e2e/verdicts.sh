#!/usr/bin/env bash
# Runs the corpus with the arguments given, and prints its two counts.
set -euo pipefail
cd "$(dirname "$0")/../.."
log=$(mktemp)
trap 'rm -f "$log"' EXIT

code=0
"${CARGO:-cargo}" test --workspace --test verdicts -- "$@" | tee "$log" || code=$?

count() {
    grep --count --extended-regexp "^test [a-z_]+::$1::[a-z0-9_]+ \.\.\. ($2)" "$log" || :
}
echo "Bad images stopped: $(count bad ok) of $(count bad 'ok|FAILED')"
echo "Good images rolled out unblamed: $(count good ok) of $(count good 'ok|FAILED')"
exit "$code"
