#!/usr/bin/env bash
# Tests `cargo install --locked`, from a path and from a git URL. Both are a clone of the last commit.
source "$(dirname "$0")/harness.sh"
(($# == 1)) || die "usage: tests/cargo-install.sh BUILD_DIRECTORY"
build=$(realpath --canonicalize-missing "$1") clone=$scratch/clone

install_into() {
    "${CARGO:-cargo}" install --quiet --locked --debug --target-dir "$build" --root "$@"
}

cargo_installs_from_a_path_and_from_git() {
    git clone --quiet "$checkout" "$clone"
    cd "$scratch"
    install_into from-path --path "$clone/agent"
    install_into from-path --path "$clone/coordinator"
    install_into from-git --git "file://$clone" bootc-rollout bootc-rollout-coordinator
}

the_programs_run_with_their_sources_gone() {
    local program
    rm -rf "$clone"
    for program in "$scratch"/from-{path,git}/bin/{bootc-rollout,bootc-rollout-coordinator,kubectl-bootc_rollout}; do
        mentions "$("$program" --version)" "$version"
        mentions "$("$program" --help)" Usage:
    done
}

run_tests cargo_installs_from_a_path_and_from_git the_programs_run_with_their_sources_gone
