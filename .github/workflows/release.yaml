name: Release
on:
  push: {tags: ["v[0-9]+.[0-9]+.[0-9]+", "v[0-9]+.[0-9]+.[0-9]+-*"]}
permissions: {contents: read}
jobs:
  check:
    uses: ./.github/workflows/ci.yaml
  publish:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions: {contents: write, packages: write}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod, cache: false}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends buildah
      - run: .ci/install conda
      - name: Log in to the registry
        env: {TOKEN: "${{ github.token }}"}
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          .tools/bin/helm registry login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
      - name: Build everything, and push the image and the chart
        # A registry takes only lower-case names.
        run: make release VERSION="$GITHUB_REF_NAME" REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
      - name: Attach the archives, SBOMs, chart and checksums to the tag
        env: {GH_TOKEN: "${{ github.token }}", PRERELEASE: "${{ contains(github.ref_name, '-') }}"}
        run: |
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes --prerelease="$PRERELEASE" \
            dist/*.tar.gz dist/*.spdx.json dist/*.tgz dist/checksums.txt
