name: CI
on:
  push: {branches: [main]}
  pull_request:
  workflow_call:
permissions: {contents: read}
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-go@v5
        with: {go-version-file: go.mod}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      # The runner has its own containerd, runc and Chromium, with which Debian's package list would clash.
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends buildah busybox-static haproxy podman prometheus redis-server skopeo
      - run: .ci/install conda
      - run: make lint
      - run: make manifests && git diff --exit-code
      - run: make test TESTFLAGS=-race
      - run: make demo
      # make e2e-cluster is left out: these runners have cgroup v2, on which the test bed is untested.
      - run: make dist
      - run: sudo env "PATH=$PATH" make e2e-programs
