# shellcheck shell=bash
# What the tests of the packaging share. Each test is a function whose name says what it shows.
source "$(dirname "${BASH_SOURCE[0]}")/../common.sh"

# Runs the named functions, and stops at the first that fails.
run_tests() {
    local test
    for test; do
        echo "test $test"
        "$test"
    done
}

same() {
    diff --unified <(echo "$2") <(echo "$1") >&2 || die "in ${FUNCNAME[1]}, found + and expected -"
}

mentions() {
    local text=$1 part
    shift
    for part; do
        [[ $text == *"$part"* ]] || die "in ${FUNCNAME[1]}, \"$part\" is missing from: $text"
    done
}

# Runs a command that has to fail, with $1 in its message.
refuses() {
    local said
    if said=$("${@:2}" 2>&1); then
        die "in ${FUNCNAME[1]}, \`${*:2}\` succeeded"
    fi
    mentions "$said" "$1"
}
