name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  # On the machine itself, because the lab makes namespaces, mounts and cgroups.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  # On Debian 12, because a program built against a newer glibc does not run on CentOS Stream 9.
  dist:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    container: rust:1.95-bookworm
    timeout-minutes: 90
    env:
      RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: packaging/setup.sh
      # The other job runs these, and all the rest, on amd64.
      - if: matrix.architecture == 'arm64'
        run: cargo test --locked --package 'bootc-rollout*' --lib
      - run: make dist test-dist test-cargo-install
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.architecture }}
          path: dist
