name: CI

on:
  push:
    branches: [main]
  pull_request:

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
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: packaging/setup.sh
      - run: make dist test-dist test-cargo-install
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
