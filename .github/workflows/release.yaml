name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  slow-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" make page-tools e2e-slow

  check:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: The tag names the version in Cargo.toml
        run: grep --line-regexp --fixed-strings "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - run: make advisories

  # It builds nothing, so no crate's build script runs with these rights.
  publish:
    needs: [ci, slow-tests, check]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
      - run: sudo packaging/setup.sh
      - name: Push and sign the images and the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          packaging/release.sh "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" dist-amd64 dist-arm64 | tee pushed.txt
        shell: bash
      - name: Attach the packages and the plugin
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir assets
          cp dist-*/*.{deb,rpm,tar.gz,yaml,cdx.json} assets
          (cd assets && sha256sum -- * >../SHA256SUMS)
          "$(packaging/tool.sh cosign)" sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
          sed 's/^/    /' pushed.txt >notes.md
          gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file notes.md assets/* SHA256SUMS*
        shell: bash
