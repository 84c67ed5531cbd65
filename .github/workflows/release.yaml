# docs/internals/releasing.md explains this workflow. Its file name is part of the identity that
# users verify and that npm trusts, so don't rename it.
name: Release

on:
  push:
    tags: ['v[0-9]*']

permissions: {}

concurrency:
  group: release-${{ github.ref }}

env:
  IMAGE_REGISTRY: ghcr.io

# The scripts read the tag and the repository from GitHub's own variables. Only the first two jobs
# install packages, and they can neither write nor sign. What is published comes from no cache.
jobs:
  checks:
    uses: ./.github/workflows/ci.yaml
    permissions:
      contents: read

  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false
      - uses: actions/setup-go@v6
        with:
          go-version: 1.26.3
          cache: false
      - run: npm run release:build
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: release
          if-no-files-found: error

  registry:
    needs: [checks, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
      packages: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false
      - uses: actions/download-artifact@v5
        with:
          name: release
          path: release
      - uses: sigstore/cosign-installer@v4.1.2
      # skopeo and cosign read Docker's credentials, and Helm has its own.
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login "$IMAGE_REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login "$IMAGE_REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - run: node scripts/release/publish.ts registry release

  # A version on npm can never be replaced, so this waits until the registry has taken the release.
  npm:
    needs: registry
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          # Trusted publishing needs npm 11.5.1 or later.
          check-latest: true
          package-manager-cache: false
      - uses: actions/download-artifact@v5
        with:
          name: release
          path: release
      - run: node scripts/release/publish.ts npm release

  github:
    needs: npm
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 24
          package-manager-cache: false
      - uses: actions/download-artifact@v5
        with:
          name: release
          path: release
      - uses: sigstore/cosign-installer@v4.1.2
      - run: node scripts/release/publish.ts github release
        env:
          GH_TOKEN: ${{ github.token }}
